"""The state of one run. Agents hold none, so any number of runs can share an agent."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import msgspec

from ferrule.agent.config import Config, RunSpec
from ferrule.agent.output import OutputSchema
from ferrule.agent.paging import result_reader
from ferrule.errors import ConfigError, LimitReached
from ferrule.events import Emit
from ferrule.hooks import Hook, wrap
from ferrule.journal.records import AnyRecord, Configured
from ferrule.journal.state import State
from ferrule.journal.store import Journal
from ferrule.journal.view import READ_RESULT
from ferrule.messages import AIMessage, SystemMessage
from ferrule.protocols import Request, ToolSpec, model_name
from ferrule.run.decisions import decision_records
from ferrule.run.lifecycle import Lifecycle
from ferrule.text.safe import one_line
from ferrule.tools.approval import NamedRule, Rule
from ferrule.tools.context import RunContext
from ferrule.tools.toolkit import ToolSet
from ferrule.tracing import with_tracing

T = TypeVar("T")


class Run(Lifecycle):
    def __init__(self, root: Config, spec: RunSpec, journal: Journal, state: State, emit: Emit) -> None:
        super().__init__(journal, state, named=spec.session is not None)
        self.root = root
        self.config = root
        """The agent that has the conversation: `root`, until a hand-off."""
        self.spec = spec
        self.state = state
        self.emit = emit
        self.memo: dict[Any, Any] = {}
        self.delegates: dict[str, Run] = {}
        """Nested runs under way, by session."""
        self.window: int | None = None
        """A window learnt from the provider's refusal, in our own estimate of tokens."""
        self.hooks: Sequence[Hook] = root.hooks
        self.tools: ToolSet = root.tools
        self.sent_tools: Sequence[ToolSpec] | None = None
        """Those of the last request. A hook may have left most of `tools` out."""
        self.output: OutputSchema | None = None
        self.system: SystemMessage | None = None
        self._priced: tuple[object, int, float] = (None, 0, 0.0)

    @property
    def is_open(self) -> bool:
        return super().is_open or (self.state.status == "failed" and self.state.acted)

    async def take_role(self) -> None:
        """Load the tools, hooks and system message of the agent that has the conversation."""
        name = self.state.agent
        if name is not None and name != self.root.name and name not in self.root.handoffs:
            raise ConfigError(f"This session was handed to {name!r}. Use an agent that can hand off to it.")
        self.config = config = self.root.handoffs.get(name or "", self.root)
        self.tools = await config.tools.load()
        if config.tools.late and config.team_tools is not None and isinstance(config.approval, NamedRule):
            config.approval.check({*self.tools.by_name, *config.team_tools})
        # Hooks reach down into delegates, except those that came as toolkits.
        hooks = [hook for run in reversed(self.lineage()) for hook in run.root.hooks]
        hooks += [*config.hooks, *(kit for kit in config.tools.toolkits if isinstance(kit, Hook))]
        self.hooks = with_tracing(list({id(hook): hook for hook in hooks}.values()) if hooks else ())

    async def announce(self) -> None:
        """Settle what the model is told, and note it in the journal if that changed."""
        stored = self.state.run.output_schema if self.state.run else None
        self.output = self.spec.output or (OutputSchema(stored) if stored is not None else None)
        self.output = self.output or self.root.output or self.config.output
        parts = [self.config.system, *self.state.system, self.output.instruction if self.output else ""]
        system = "\n\n".join(filter(None, parts))
        self.system = SystemMessage(system) if system else None
        model = self.config.model
        told = (model_name(model), system, self.tools.definitions)
        last = self.state.configured
        if self.state.status != "completed" and (not last or (last.model, last.system, last.tools) != told):
            self.journal.stage(Configured(*told))
        await self.journal.append()

    async def record_decisions(self) -> None:
        await self.journal.append(*decision_records(self.spec.decisions, self.state, self.tools.by_name))

    def offered_tools(self) -> ToolSet:
        """The agent's tools, and the reader of stored results once there is something to read."""
        hidden = self.state.full_results or self.state.cut
        if hidden and self.tools.tools and READ_RESULT not in self.tools.by_name:
            window = getattr(self.config.model, "context_window", None)
            self.tools = ToolSet([*self.tools.tools, result_reader(self.state, window)])
        return self.tools

    def lineage(self) -> tuple[Run, ...]:
        """This run, the one that delegated to it, and so on outwards."""
        parent = self.spec.parent
        return (self, *parent.lineage()) if parent else (self,)

    def approval_rules(self) -> list[Rule]:
        return [rule for run in self.lineage() for rule in (run.root.approval, run.config.approval) if rule]

    def generate(
        self, request: Request, send: Callable[[Request], Awaitable[AIMessage]]
    ) -> Awaitable[AIMessage]:
        """Every request passes the hooks and keeps to the time budget, a request for a summary too."""
        if self.hooks:
            send = wrap([hook.around_model for hook in self.hooks], self.context(), send)
        return self.in_time(send(request))

    def context(self, call_id: str = "", key: str = "") -> RunContext:
        key = key or (self.state.run.run if self.state.run else "")
        return RunContext(self.journal.session, self.spec.deps, call_id, key, True, self.config.name, self)

    async def record(self, record: AnyRecord) -> None:
        await self.journal.append(record)

    def check_limits(self) -> None:
        """Called before each request to the model."""
        spent, budget = self.state.spent, self.root.budget
        if spent.steps >= self.root.max_steps:
            raise _limit(
                "steps", f"The run made {spent.steps} model requests, its max_steps, without an answer."
            )
        for call, count in spent.failures.items():
            if budget.repeated_failures and count >= budget.repeated_failures:
                name, args = msgspec.json.decode(call)
                why = one_line(self.state.messages[-1].content, 200)
                raise _limit(
                    "repeated_failures",
                    f"The model repeated {name}({one_line(str(args))}) {count} times: {why}",
                )
        for run in self.lineage():
            budget = run.root.budget
            if budget.tokens and (used := run._tokens()) >= budget.tokens:
                raise _limit("tokens", f"The run used {used:,} tokens of a budget of {budget.tokens:,}.")
            if budget.cost and (cost := run._cost()) >= budget.cost:
                raise _limit("cost", f"The run cost ${cost:.4f} of a budget of ${budget.cost:g}.")
        self.check_time()

    def _tokens(self) -> int:
        return self.state.spent.tokens + sum(delegate._tokens() for delegate in self.delegates.values())

    def _cost(self) -> float:
        usages = self.state.spent.usages
        counted, total = self._priced[1:] if self._priced[0] is usages else (0, 0.0)
        for usage in usages[counted:]:
            if (cost := usage.cost) is None:
                raise ConfigError(
                    f"The price of {usage.model or 'this model'} is unknown, so Budget(cost=) cannot be kept. "
                    "Use Budget(tokens=) instead."
                )
            total += cost
        self._priced = (usages, len(usages), total)
        return total + sum(delegate._cost() for delegate in self.delegates.values())

    def _seconds_left(self) -> float | None:
        """By the tightest budget of time among this run's and the outer runs'."""
        parent, allowed = self.spec.parent, self.root.budget.seconds
        outer = parent._seconds_left() if parent else None
        if not allowed:
            return outer
        own = allowed - self.state.spent.seconds - (time.monotonic() - self.began)
        return own if outer is None else min(own, outer)

    def check_time(self) -> None:
        if (left := self._seconds_left()) is not None and left <= 0:
            raise _out_of_time()

    def in_time(self, work: Awaitable[T]) -> Awaitable[T]:
        left = self._seconds_left()
        return work if left is None else _within(left, work)


async def _within(seconds: float, work: Awaitable[T]) -> T:
    timer = asyncio.timeout(seconds)
    try:
        async with timer:
            return await work
    except TimeoutError:
        if timer.expired():
            raise _out_of_time() from None
        raise


def _limit(name: str, message: str) -> LimitReached:
    return LimitReached(f"{message.rstrip('.')}.", limit=name)


def _out_of_time() -> LimitReached:
    return _limit("seconds", "The run used up its budget of time.")
