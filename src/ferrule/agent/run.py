"""An agent's run: who has the conversation, with which tools and hooks, and what it has come to."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from typing import Any, cast

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from ferrule.agent import bookmarks
from ferrule.agent.config import Config
from ferrule.agent.guardrails import (
    Guardrail,
    check_decisions,
    check_prompt,
    without_drafts,
)
from ferrule.agent.instructions import instruct
from ferrule.agent.output import OutputSchema
from ferrule.agent.paging import result_reader
from ferrule.agent.queued_input import check_queued_answers, check_queued_prompt
from ferrule.agent.result import RunResult
from ferrule.errors import ConfigError, LimitReached
from ferrule.events import ignore
from ferrule.hooks import Hook, wrap
from ferrule.journal.codec import Codec, Values
from ferrule.journal.records import (
    AnyRecord,
    CallFinished,
    ModelReplied,
    Rewound,
    RunEnded,
    RunStarted,
    Status,
)
from ferrule.journal.state import State
from ferrule.journal.step import Step
from ferrule.journal.store import new_id
from ferrule.journal.view import READ_RESULT
from ferrule.messages import AIMessage, AnyMessage, SystemMessage, to_messages
from ferrule.protocols import Request, ToolSpec
from ferrule.run.run import Run
from ferrule.run.spec import RunSpec
from ferrule.text.safe import one_line
from ferrule.tools.approval import NamedRule, Rule
from ferrule.tools.base import Tool
from ferrule.tools.context import RunContext
from ferrule.tools.result import KeepingResult, ToolResult
from ferrule.tools.toolkit import ToolSet
from ferrule.tracing import with_tracing

_IN_MEMORY = Values(None)


@cache
def _stored() -> Values:
    return Values(Codec())


class AgentRun(Run[RunResult[Any]]):
    """A subclass drives it: by the loop, or through calls that came from elsewhere."""

    window: int | None = None
    """A window learnt from the provider's refusal, in our own estimate of tokens."""
    sent_tools: Sequence[ToolSpec] | None = None
    """Those of the last request. A hook may have left most of `tools` out."""
    system: SystemMessage | None = None
    checks_output = False
    checked: tuple[str, Any] = ("", UNSET)
    """The text and the value that have passed the output checks."""
    misfit = False
    """The last answer did not fit the output schema."""
    held: ModelReplied | None = None
    """The final reply. It is stored only when every hook has had its say, and as they left it."""
    value: Any = UNSET
    """The validated output, once the answer is accepted."""
    changed_content: str | None = None
    changed_value: Any = UNSET
    """As JSON, where a hook has changed the answer."""
    _checked_prompt: Sequence[AnyMessage] = ()
    _rewind: Sequence[Rewound] = ()

    def __init__(self, root: Config, spec: RunSpec, session: str, records: Sequence[AnyRecord]) -> None:
        self.state = self._load(spec, records)
        super().__init__(
            spec, session, self.state, _stored() if spec.store.durable else _IN_MEMORY, root.budget
        )
        self.root = root
        self.config = root
        """The agent that has the conversation: `root`, until a hand-off."""
        self.tools: ToolSet = root.tools
        self.hooks: Sequence[Hook] = root.hooks
        self.shared_hooks = root.hooks
        self.earlier_tools: dict[str, Tool] = {}
        """The whole team's, for calls that have waited since before a hand-off."""
        self.memo: dict[Any, Any] = {}
        self.unstored: dict[int, AnyMessage] = {}
        """By the `id` of a message in the history: what the model is sent in its place during this run."""

    def _load(self, spec: RunSpec, records: Sequence[AnyRecord]) -> State:
        outer = spec.parent.state.get("messages") if spec.parent else None
        try:
            self._inherited = to_messages(outer) if isinstance(outer, list) else []
        except ConfigError:  # That key holds something else.
            self._inherited = []
        state = State(self._inherited)
        state.load(records)
        return state

    async def prepare(self) -> bool:
        spec, state = self.spec, self.state
        needs_deps = self.root.deps_type not in (None, type(None)) and spec.deps is None
        if needs_deps and not self.is_submitting and (self.starts or state.status != "completed"):
            raise ConfigError(
                "This agent has a deps_type, and deps are never stored. Pass deps= to every call."
            )
        if self.starts and state.was_rejected:  # The provider would reject every later request that holds it.
            self._rewind = [Rewound(state.run_position)]
        if self._rewind or (state.skipped and bookmarks.first_sent(self) <= state.skipped):
            state = self.state = self.fold = self._load(spec, [*await self.journal.read(), *self._rewind])
            self.journal.fold = state.apply
        await self.load_current_agent()
        if not self.guardrails or needs_deps:
            return False
        if self.starts:
            self._checked_prompt, self.is_checked = await check_prompt(self, spec.input), True
            return False
        if (
            state.run
            and self.may_have_queued_input
            and (await check_queued_prompt(self, state.run) or await check_queued_answers(self))
        ):
            return True
        await check_decisions(self)
        return False

    def start_records(self) -> Sequence[AnyRecord]:
        spec, options = self.spec, self.spec.options
        messages = self._checked_prompt or spec.input
        shared = 0
        for own, outer in zip(messages[:-1], self._inherited, strict=False) if self.is_nested else ():
            if own is not outer and own != outer:
                break
            shared += 1
        start = RunStarted(
            spec.run_id or new_id(),
            [*messages[shared:]],
            self.root.name,
            spec.origin,
            options["output"].schema if "output" in options else None,
            spec.user,
            spec.deps is not None,
            shared,
            self.is_checked,
            options.get("keep_pending", False),
            options.get("settings"),
        )
        return [*self._rewind, start, *([options["cut"]] if "cut" in options else ())]

    def end_record(self, status: Status, detail: str = "") -> RunEnded:
        end = super().end_record(status, detail)
        if self.changed_content is None and self.changed_value is UNSET:
            return end
        return replace(end, content=self.changed_content, output=self.changed_value)

    async def after_end(self) -> None:
        if self.state.bookmarks:
            await bookmarks.move_on(self)

    def result(self) -> RunResult[Any]:
        return self.result_with(None)

    def result_with(self, held: AIMessage | None) -> RunResult[Any]:
        return RunResult.from_state(
            self.state, self.spec.store, self.kept_session, self.output, self.value, held
        )

    @property
    def is_open(self) -> bool:
        return super().is_open or (self.state.status == "failed" and self.state.acted)

    @property
    def output(self) -> OutputSchema | None:
        options, start = self.spec.options, self.state.run
        if "output" in options:
            return cast(OutputSchema, options["output"])
        output = self.root.output_of(self.state)
        if start and start.output_schema is not None:
            self.spec.options = {**options, "output": output}  # So that it is compiled once.
        return output

    @property
    def settings(self) -> dict[str, Any]:
        return (self.state.run and self.state.run.settings) or {}

    @property
    def current_agent(self) -> Config:
        name = self.state.agent
        if name is not None and name != self.root.name and name not in self.root.handoffs:
            raise ConfigError(f"This session was handed to {name!r}. Use an agent that can hand off to it.")
        return self.root.handoffs.get(name or "", self.root)

    async def load_current_agent(self) -> None:
        """Load the tools and hooks of the agent that has the conversation."""
        self.config = config = self.current_agent
        self.tools = config.tools
        if config.tools.late and not self.is_submitting:
            self.tools = await config.tools.load(self.context())
            others = config.toolsets()[1:]
            if isinstance(config.approval, NamedRule) and not any(tools.late for tools in others):
                config.approval.check({name for tools in (self.tools, *others) for name in tools.by_name})
        self.earlier_tools = {}
        if self.state.steps.keys() - self.state.calls.keys():
            for other in (self.root, *self.root.handoffs.values()):
                is_loaded = other is config or self.is_submitting
                self.earlier_tools = {
                    **(other.tools if is_loaded else await other.tools.load(self.context())).by_name,
                    **self.earlier_tools,
                }
        # Hooks reach into nested runs, except those that came as toolkits. A guardrail is for its own agent.
        own = [
            *self.root.hooks,
            *config.hooks,
            *(kit for kit in self.tools.toolkits if isinstance(kit, Hook)),
        ]
        outer = (
            [hook for run in reversed([*self.lineage()]) for hook in run.shared_hooks] if self.outer else []
        )
        if not (own or outer or self.guardrails):
            self.hooks = with_tracing(())
            return
        self.guardrails = [*{id(hook): hook for hook in own if isinstance(hook, Guardrail)}.values()]
        self.hooks = with_tracing([*{id(hook): hook for hook in (*outer, *own)}.values()])
        self.checks_output = any(guardrail.output for guardrail in self.guardrails)
        if self.checks_output and self._has_callers_schema:
            raise ConfigError(
                "This agent checks its answers, so a request cannot choose their form. Leave out the schema."
            )
        emit = self.journal.emit
        self.emit = without_drafts(emit) if self.checks_output and emit is not ignore else emit

    @property
    def _has_callers_schema(self) -> bool:
        """Whether a server's client chose the output schema. A check would get a value that it does not expect."""
        if self.starts:
            return "output" in self.spec.options and "server" in (self.spec.origin or {})
        start = self.state.run
        return start is not None and start.output_schema is not None and "server" in (start.origin or {})

    async def write_system_message(self) -> None:
        """What depends on the run comes last, so that providers can cache the rest."""
        config, output = self.config, self.output
        parts = [config.system, *self.state.system, output.instruction if output else ""]
        if self.tools.toolkits is not config.tools.toolkits:
            parts += [kit.instructions for kit in self.tools.toolkits if kit not in config.tools.toolkits]
        if config.instruction_functions or self.state.instructed:
            parts += await instruct(self)
        system = "\n\n".join(filter(None, parts))
        if system != (self.system.content if self.system else ""):
            self.system = SystemMessage(system) if system else None

    def offered_tools(self) -> ToolSet:
        """The agent's tools, those of this run's caller, and the reader of stored results once there are any."""
        tools = self.tools
        extra = [
            Tool(given["name"], given.get("description", ""), given.get("parameters"), external=True)
            for given in self.settings.get("tools", ())
            if given["name"] not in tools.by_name
        ]
        if (
            (self.state.has_full_results or self.state.cut)
            and tools.tools
            and READ_RESULT not in tools.by_name
        ):
            extra.append(result_reader(self, getattr(self.config.model, "context_window", None)))
        if extra:
            self.tools = ToolSet([*tools.tools, *extra])
            self.tools.toolkits = tools.toolkits
        return self.tools

    def tools_named(self, name: str) -> Sequence[Tool]:
        known = [
            tools.by_name[name] for tools in (self.tools, *self.root.toolsets()) if name in tools.by_name
        ]
        told = self.state.configured.tools if self.state.configured and not known else ()
        return known or [Tool(name, "", t["parameters"], external=True) for t in told if t["name"] == name]

    def check_can_run(self, step: Step) -> None:
        if not self.is_submitting and step.name not in self.offered_tools().by_name | self.earlier_tools:
            raise missing_tool(step.name)

    def approval_rules(self) -> list[Rule]:
        own = [rule for rule in (self.root.approval, self.config.approval) if rule]
        return own + super().approval_rules() if self.outer else own

    def finished_record(self, record: CallFinished, result: ToolResult) -> CallFinished:
        """What is stored of a result besides its text."""
        return replace(record, value=result.kept) if isinstance(result, KeepingResult) else record

    def generate(
        self, request: Request, send: Callable[[Request], Awaitable[AIMessage]]
    ) -> Awaitable[AIMessage]:
        """Every request passes the hooks and keeps to the time budget, a request for a summary too."""
        if self.hooks:
            send = wrap([hook.around_model for hook in self.hooks], self.context(), send)
        return self.in_time(send(request))

    def context(self, call_id: str = "", key: str = "") -> RunContext:
        key = key or (self.state.run.run if self.state.run else "")
        return RunContext(self.session, self.spec.deps, call_id, key, True, self.config.name, self)

    def check_limits(self) -> None:
        """Called before each request to the model."""
        spent = self.state.spent
        if spent.steps >= self.root.max_steps:
            raise LimitReached(
                f"The run made {spent.steps} model requests, its max_steps, without an answer."
            )
        for call, count in spent.failures.items():
            if self.budget.repeated_failures and count >= self.budget.repeated_failures:
                name, args = msgspec.json.decode(call)
                why = one_line(self.state.messages[-1].content, 200).rstrip(".")
                raise LimitReached(
                    f"The model repeated {name}({one_line(str(args))}) {count} times: {why}.",
                    limit="repeated_failures",
                )
        self.check_budget()


def missing_tool(name: str) -> ConfigError:
    return ConfigError(
        f"This session has an unfinished call of {name!r}, a tool that this agent lacks. "
        "Resume with the agent that began the run, or deny the call."
    )
