"""The agent: fixed configuration, and the ways to run it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypedDict, Unpack

from typing_extensions import TypeForm, TypeVar

from ferrule.agent.compaction import compact
from ferrule.agent.config import Config
from ferrule.agent.loop import Conversation
from ferrule.agent.output import OutputSchema
from ferrule.agent.prompt import (
    Prompt,
    PromptContext,
    Rulesets,
    prompt_messages,
    read_rulesets,
    split_instructions,
    system_text,
)
from ferrule.agent.result import RunResult
from ferrule.agent.teams import Delegation, Handoff, link_handoffs, team_of
from ferrule.errors import ConfigError
from ferrule.hooks import Hook
from ferrule.journal.journal import Journal
from ferrule.journal.records import AnyRecord, RunEnded
from ferrule.journal.state import State
from ferrule.protocols import Model
from ferrule.run.budget import Budget
from ferrule.run.runnable import Runnable
from ferrule.run.spec import RunSpec
from ferrule.runtime.blocking import run_blocking
from ferrule.runtime.streams import AsyncStream, Stream
from ferrule.stores import StoreLike, open_store
from ferrule.tools.approval import NamedRule, Policy, read_policy
from ferrule.tools.base import Tool, ToolOptions
from ferrule.tools.context import RunContext
from ferrule.tools.toolkit import Tools, ToolSet

Deps = TypeVar("Deps", default=Any)
Output = TypeVar("Output", default=Any)
Instruction = str | Callable[[RunContext[Deps]], str | Awaitable[str | None] | None]

_DEFAULT_BUDGET = Budget()
_ANY_OUTPUT: Any = None  # From a plain None, pyright would conclude that the output is always None.


class RunOptions(TypedDict, total=False):
    output_schema: Any
    """For this run alone."""
    run_id: str | None
    """Makes a retried start safe: if the session's latest run has this id, that run is resumed."""
    user: str | int | None
    """Whom the run is for. It is stored with the run, and `context.user` reads it."""
    state: Mapping[str, Any] | None
    """Keys to set in `context.state`."""
    keep_pending: bool
    """Calls of the session that wait for a decision go on waiting, instead of being dropped."""


class Agent(Runnable[Deps, RunResult[Output]], Generic[Deps, Output]):
    """A model with instructions and tools. It never changes, and runs share nothing through it.

    Args:
        model: A model or "provider:id". Left out: `FERRULE_MODEL`, else the embedded model.
        instructions: Text, or functions of the `RunContext` that are called for each request; one, or a list.
        tools: Functions, tools and toolkits; one, or a list.
        rulesets: `Ruleset` objects or plain text; one, or a list.
        output_schema: A type or a JSON Schema that `result.output` will fit.
        deps_type: The type of `deps`, for type checkers. With it, a run or a resume without deps is refused.
        max_steps: The most requests that one run makes to the model.
        store: Left out, memory. A path is SQLite, and a postgresql:// URL Postgres.
        approval: Calls that wait for a decision: True, names of effects and tools, or a function.
    """

    kind = "agent"

    def __init__(
        self,
        model: Model | str | None = None,
        *,
        name: str = "",
        instructions: Instruction[Deps] | Iterable[Instruction[Deps]] | None = None,
        tools: Tools = None,
        rulesets: Rulesets = None,
        output_schema: TypeForm[Output] | Mapping[str, Any] | None = _ANY_OUTPUT,
        deps_type: type[Deps] | None = None,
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
            "deps_type": deps_type,
            "markdown": markdown,
            "max_steps": max_steps,
            "store": self.store,
            "approval": approval,
            "budget": budget,
            "hooks": hooks,
        }
        team = team_of(toolset)
        texts, functions = split_instructions(instructions)
        guidance = [toolkit.instructions for toolkit in toolset.toolkits]
        self._config = Config(
            name=name or "",
            model=model,
            system=system_text(texts, rulesets, guidance, markdown and not output_schema),
            tools=toolset,
            hooks=hooks,
            approval=read_policy(approval, None),
            output=None if output_schema is None else OutputSchema(output_schema),
            max_steps=max_steps,
            budget=budget or _DEFAULT_BUDGET,
            handoffs={},
            team=[tool.target for tool in team],
            instruction_functions=functions,
            deps_type=deps_type,
        )
        if (
            isinstance(rule := self._config.approval, NamedRule)
            and (names := self._config.tool_names()) is not None
        ):
            rule.check(names)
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

    def replace(self, **changes: Any) -> Agent[Deps, Output]:
        """A new agent with some arguments changed. It shares this one's store unless given another."""
        return Agent(**{**self._settings, **changes})

    def __repr__(self) -> str:
        return f"Agent({self.model!r}, name={self.name!r}, tools={list(self._config.tools.by_name)})"

    def start_spec(
        self,
        prompt: Prompt,
        session: str | None = None,
        context: PromptContext = None,
        deps: Deps | None = None,
        **options: Unpack[RunOptions],
    ) -> RunSpec:
        """Answer `prompt`: text, a list of text and `Media`, or messages. `session` continues a conversation.

        `context` is for the model: text to add, or a mapping that fills `{{name}}` in the prompt.
        `deps` is for tools and hooks, through `RunContext.deps`, and is never sent or stored.
        """
        spec = self._spec(session, deps, dict(options), starts=True)
        spec.input = prompt_messages(prompt, context)
        return spec

    if TYPE_CHECKING:  # They are `Runnable`'s, which cannot know these arguments.

        def run(
            self,
            prompt: Prompt,
            session: str | None = None,
            context: PromptContext = None,
            deps: Deps | None = None,
            **options: Unpack[RunOptions],
        ) -> RunResult[Output]: ...

        async def arun(
            self,
            prompt: Prompt,
            session: str | None = None,
            context: PromptContext = None,
            deps: Deps | None = None,
            **options: Unpack[RunOptions],
        ) -> RunResult[Output]: ...

        def stream(
            self,
            prompt: Prompt,
            session: str | None = None,
            context: PromptContext = None,
            deps: Deps | None = None,
            **options: Unpack[RunOptions],
        ) -> Stream[RunResult[Output]]: ...

        def astream(
            self,
            prompt: Prompt,
            session: str | None = None,
            context: PromptContext = None,
            deps: Deps | None = None,
            **options: Unpack[RunOptions],
        ) -> AsyncStream[RunResult[Output]]: ...

    def print_response(
        self,
        prompt: Prompt,
        session: str | None = None,
        context: PromptContext = None,
        deps: Deps | None = None,
        *,
        stream: bool = True,
        **options: Unpack[RunOptions],
    ) -> RunResult[Output]:
        """Run, showing calls and the answer as they come. On a terminal it also asks for approvals and answers."""
        from ferrule.terminal import Screen
        from ferrule.terminal.inputs import waiting_lines

        spec = self.start_spec(prompt, session, context, deps, **options)
        spec.stream = stream
        screen = Screen()
        result = screen.follow(self.advance, spec)
        if result.status == "paused":
            screen.lines(waiting_lines(result.pending, result.session))
        return result

    async def acompact(self, session: str, deps: Deps | None = None) -> tuple[int, int]:
        """Summarise the session now. Returns the estimated tokens of its history before and after."""
        spec = self.resume_spec(session, None, deps)
        async with await Journal.open(self.store, session) as journal:
            run = Conversation(self._config, spec, session, await journal.read())
            run.attach(journal)
            await run.load_current_agent()
            before, status = run.state.view_tokens, run.state.status
            await compact(run)
            if status and not run.state.status:
                await journal.append(RunEnded(status))
            return before, run.state.view_tokens

    def compact(self, session: str, deps: Deps | None = None) -> tuple[int, int]:
        return run_blocking(self.acompact(session, deps))

    def as_tool(
        self, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
    ) -> Tool:
        """A tool that gives this agent a task. Usage, budgets, approvals and resuming pass through it."""
        return Delegation(self, self._config, name, description, **options)

    def as_handoff(self, description: str | None = None, *, can_return: bool = False) -> Tool:
        """A tool that gives this agent the conversation. With `can_return` it may hand it back."""
        return Handoff(self._config, description, can_return)

    def output_of(self, state: State) -> OutputSchema | None:
        """The schema of the answer in a session's fold."""
        return self._config.output_of(state)

    def toolsets(self) -> list[ToolSet]:
        return self._config.toolsets()

    async def _load_run(self, spec: RunSpec, session: str, records: Sequence[AnyRecord]) -> Conversation:
        return Conversation(self._config, spec, session, records)

    def _spec(self, session: Any, deps: Any, options: dict[str, Any], *, starts: bool) -> RunSpec:
        spec = self._common_spec(session, deps, options, ("output_schema", "keep_pending")[: 1 + starts])
        if options.get("output_schema") is not None:
            spec.options["output"] = OutputSchema(options["output_schema"])
        if options.get("keep_pending"):
            spec.options["keep_pending"] = True
        return spec
