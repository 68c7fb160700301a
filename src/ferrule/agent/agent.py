"""The agent: fixed configuration, and the ways to run it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from ferrule.agent.config import Config, RunSpec
from ferrule.agent.loop import advance, compact
from ferrule.agent.output import OutputSchema
from ferrule.agent.prompt import Prompt, PromptContext, Rulesets, prompt_messages, read_rulesets, system_text
from ferrule.agent.result import RunResult
from ferrule.agent.teams import Delegation, Handoff, link_handoffs, team_of, team_tools
from ferrule.errors import ConfigError, refuse_unknown
from ferrule.events import Emit, ignore
from ferrule.hooks import Hook
from ferrule.journal.state import State
from ferrule.journal.store import check_session_name
from ferrule.protocols import Model
from ferrule.run.budget import Budget
from ferrule.run.decisions import Decisions
from ferrule.runtime.blocking import run_blocking
from ferrule.runtime.streams import AsyncStream, Stream
from ferrule.stores import StoreLike, open_store
from ferrule.tools.approval import Policy, read_policy
from ferrule.tools.base import Tool, ToolOptions
from ferrule.tools.toolkit import Tools, ToolSet

if TYPE_CHECKING:
    from ferrule.sessions import Sessions

_DEFAULT_BUDGET = Budget()


class ResumeOptions(TypedDict, total=False):
    output_schema: Any
    """For this run alone."""


class RunOptions(ResumeOptions, total=False):
    run_id: str | None
    """Makes a retried start safe: if the session's latest run has this id, that run is resumed."""


class Agent:
    """A model with instructions and tools. It never changes, and runs share nothing through it.

    Args:
        model: A model or "provider:id". Left out: `FERRULE_MODEL`, else the embedded model.
        tools: Functions, tools and toolkits; one, or a list.
        rulesets: `Ruleset` objects or plain text; one, or a list.
        output_schema: A type or a JSON Schema that `result.output` will fit.
        max_steps: The most requests that one run makes to the model.
        store: Left out, memory. A path is SQLite, and a postgresql:// URL Postgres.
        approval: Calls that wait for a decision: True, names of effects and tools, or a function.
    """

    def __init__(
        self,
        model: Model | str | None = None,
        *,
        name: str = "",
        instructions: str | Iterable[str] | None = None,
        tools: Tools = None,
        rulesets: Rulesets = None,
        output_schema: Any = None,
        markdown: bool = False,
        max_steps: int = 50,
        store: StoreLike = None,
        approval: Policy | None = None,
        budget: Budget | None = None,
        hooks: Hook | Sequence[Hook] = (),
    ) -> None:
        if not isinstance(max_steps, int) or max_steps < 1:
            raise ConfigError(f"max_steps must be a whole number of 1 or more, not {max_steps!r}.")
        if budget is not None and not isinstance(budget, Budget):
            raise ConfigError(f"budget= takes a Budget, such as Budget(tokens=10_000), not {budget!r}.")
        hooks = tuple(hooks) if isinstance(hooks, Sequence) else (hooks,)
        if hooks and not all(isinstance(hook, Hook) for hook in hooks):
            raise ConfigError("hooks= takes instances of ferrule.Hook subclasses.")
        if isinstance(model, type) or not hasattr(model, "generate"):
            from ferrule.models import resolve_model

            model = resolve_model(model)
        assert model is not None and not isinstance(model, str)
        toolset = ToolSet(tools)
        self.store = open_store(store)
        rulesets = read_rulesets(rulesets)
        self._settings: dict[str, Any] = {
            "model": model,
            "name": name,
            "instructions": instructions,
            "tools": toolset.given,
            "rulesets": rulesets,
            "output_schema": output_schema,
            "markdown": markdown,
            "max_steps": max_steps,
            "store": self.store,
            "approval": approval,
            "budget": budget,
            "hooks": hooks,
        }
        team = team_of(toolset)
        others = team_tools(team)
        names = {*toolset.by_name, *others} if approval and not toolset.late and others is not None else None
        guidance = [toolkit.instructions for toolkit in toolset.toolkits]
        self._config = Config(
            name=name or "",
            model=model,
            system=system_text(instructions, rulesets, guidance, markdown and not output_schema),
            tools=toolset,
            hooks=hooks,
            approval=read_policy(approval, names),
            output=None if output_schema is None else OutputSchema(output_schema),
            max_steps=max_steps,
            budget=budget or _DEFAULT_BUDGET,
            handoffs={},
            team_tools=others,
        )
        link_handoffs(self._config, team)

    @property
    def name(self) -> str:
        return self._config.name

    @property
    def model(self) -> Model:
        return self._config.model

    @property
    def tools(self) -> list[Tool]:
        """Without those of toolkits that connect on first use."""
        return list(self._config.tools.tools)

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that build this agent again."""
        return dict(self._settings)

    @property
    def sessions(self) -> Sessions:
        """List, read, fork, rewind and delete the sessions in this agent's store."""
        from ferrule.sessions import Sessions

        return Sessions(self.store)

    def replace(self, **changes: Any) -> Agent:
        """A new agent with some arguments changed. It shares this one's store unless given another."""
        return Agent(**{**self._settings, **changes})

    def __repr__(self) -> str:
        return f"Agent({self.model!r}, name={self.name!r}, tools={list(self._config.tools.by_name)})"

    def run(
        self,
        prompt: Prompt,
        session: str | None = None,
        context: PromptContext = None,
        deps: Any = None,
        **options: Unpack[RunOptions],
    ) -> RunResult:
        """Answer `prompt`: text, a list of text and `Media`, or messages. `session` continues a conversation.

        `context` is for the model: text to add, or a mapping that fills `{{name}}` in the prompt.
        `deps` is for tools and hooks, through `RunContext.deps`, and is never sent or stored.
        """
        return run_blocking(self.advance(self.start_spec(prompt, session, context, deps, **options)))

    async def arun(
        self,
        prompt: Prompt,
        session: str | None = None,
        context: PromptContext = None,
        deps: Any = None,
        **options: Unpack[RunOptions],
    ) -> RunResult:
        return await self.advance(self.start_spec(prompt, session, context, deps, **options))

    def stream(
        self,
        prompt: Prompt,
        session: str | None = None,
        context: PromptContext = None,
        deps: Any = None,
        **options: Unpack[RunOptions],
    ) -> Stream[RunResult]:
        """The run's events as they happen; then read `.result`. Leaving early cancels the run."""
        return Stream(self._streamed(self.start_spec(prompt, session, context, deps, **options)))

    def astream(
        self,
        prompt: Prompt,
        session: str | None = None,
        context: PromptContext = None,
        deps: Any = None,
        **options: Unpack[RunOptions],
    ) -> AsyncStream[RunResult]:
        return AsyncStream(self._streamed(self.start_spec(prompt, session, context, deps, **options)))

    def resume(
        self,
        session: str,
        decisions: Decisions | None = None,
        deps: Any = None,
        **options: Unpack[ResumeOptions],
    ) -> RunResult:
        """Go on with a paused, limited or interrupted run. A completed one returns its result again.

        `decisions` maps a pending call's id to True, False, `Approve(args)` or `Deny(reason)`.
        """
        return run_blocking(self.advance(self.resume_spec(session, decisions, deps, **options)))

    async def aresume(
        self,
        session: str,
        decisions: Decisions | None = None,
        deps: Any = None,
        **options: Unpack[ResumeOptions],
    ) -> RunResult:
        return await self.advance(self.resume_spec(session, decisions, deps, **options))

    def stream_resume(
        self,
        session: str,
        decisions: Decisions | None = None,
        deps: Any = None,
        **options: Unpack[ResumeOptions],
    ) -> Stream[RunResult]:
        return Stream(self._streamed(self.resume_spec(session, decisions, deps, **options)))

    def astream_resume(
        self,
        session: str,
        decisions: Decisions | None = None,
        deps: Any = None,
        **options: Unpack[ResumeOptions],
    ) -> AsyncStream[RunResult]:
        return AsyncStream(self._streamed(self.resume_spec(session, decisions, deps, **options)))

    def print_response(
        self,
        prompt: Prompt,
        session: str | None = None,
        context: PromptContext = None,
        deps: Any = None,
        *,
        stream: bool = True,
        **options: Unpack[RunOptions],
    ) -> RunResult:
        """Run, showing calls and the answer as they come. On a terminal it also asks for approvals."""
        from ferrule.terminal import Screen

        spec = self.start_spec(prompt, session, context, deps, **options)
        spec.stream = stream
        return Screen().follow(self.advance, spec)

    async def acompact(self, session: str) -> tuple[int, int]:
        """Summarise the session now. Returns the estimated tokens of its history before and after."""
        return await compact(self._config, self.resume_spec(session))

    def compact(self, session: str) -> tuple[int, int]:
        return run_blocking(self.acompact(session))

    def as_tool(
        self, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
    ) -> Tool:
        """A tool that gives this agent a task. Usage, budgets, approvals and resuming pass through it."""
        return Delegation(self._config, name, description, **options)

    def as_handoff(self, description: str | None = None, *, can_return: bool = False) -> Tool:
        """A tool that gives this agent the conversation. With `can_return` it may hand it back."""
        return Handoff(self._config, description, can_return)

    def start_spec(
        self,
        prompt: Prompt,
        session: str | None = None,
        context: PromptContext = None,
        deps: Any = None,
        **options: Unpack[RunOptions],
    ) -> RunSpec:
        """With `resume_spec` and `advance`, the level below `run` on which front ends are built."""
        spec = self._spec(session, deps, options, RunOptions.__optional_keys__)
        spec.messages = prompt_messages(prompt, context)
        return spec

    def resume_spec(
        self,
        session: str,
        decisions: Decisions | None = None,
        deps: Any = None,
        **options: Unpack[ResumeOptions],
    ) -> RunSpec:
        spec = self._spec(check_session_name(session), deps, options, ResumeOptions.__optional_keys__)
        if not isinstance(decisions, Mapping | None):
            raise ConfigError("decisions= maps the ids of pending calls to answers, as in {call.id: True}.")
        spec.decisions = decisions or {}
        return spec

    async def advance(self, spec: RunSpec, emit: Emit = ignore) -> RunResult:
        return await advance(self._config, spec, emit)

    def output_of(self, state: State) -> OutputSchema | None:
        """The latest run's own schema, else this agent's, else that of the agent that has the conversation."""
        if state.run and state.run.output_schema is not None:
            return OutputSchema(state.run.output_schema)
        return self._config.output or self._config.handoffs.get(state.agent or "", self._config).output

    def _spec(self, session: str | None, deps: Any, options: Any, known: frozenset[str]) -> RunSpec:
        refuse_unknown("A run", options, known)
        schema = options.get("output_schema")
        return RunSpec(
            store=self.store,
            session=None if session is None else check_session_name(session),
            run_id=None if options.get("run_id") is None else str(options["run_id"]),
            deps=deps,
            output=None if schema is None else OutputSchema(schema),
        )

    def _streamed(self, spec: RunSpec) -> partial[Any]:
        spec.stream = True
        return partial(self.advance, spec)
