"""Runs whose calls come from elsewhere than a model: a graph's last message, or a script."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ferrule.agent.config import Config
from ferrule.agent.run import AgentRun
from ferrule.errors import ConfigError
from ferrule.events import Emit
from ferrule.hooks import Hook
from ferrule.journal.records import AnyRecord
from ferrule.messages import AIMessage
from ferrule.protocols import Request
from ferrule.run.budget import Budget
from ferrule.run.runnable import Runnable
from ferrule.run.spec import RunSpec
from ferrule.stores.memory import MemoryStore
from ferrule.tools.approval import Rule
from ferrule.tools.toolkit import ToolSet


class TurnRun(AgentRun):
    """A subclass writes each turn as a reply, and has `settle_calls` do the rest, as in the loop."""

    async def prepare(self) -> bool:
        await self.load_current_agent()  # There is no prompt for a guardrail to check.
        return False


class _NoModel:
    async def generate(self, request: Request, emit: Emit) -> AIMessage:
        raise ConfigError("These calls have no model to ask.")


class Turns(Runnable[Any, Any]):
    """It runs inside a step, or else in memory, and is resumed only with the run around it."""

    kind = "agent"

    def __init__(
        self,
        run: type[TurnRun],
        name: str,
        tools: ToolSet,
        *,
        approval: Rule | None,
        hooks: Sequence[Hook] = (),
    ) -> None:
        self._run = run
        self._config = Config(name, _NoModel(), "", tools, hooks, approval, None, 1, Budget(), {})

    def start_spec(self, input: Any, deps: Any = None) -> RunSpec:
        return RunSpec(store=MemoryStore(), input=input, deps=deps)

    def _spec(self, session: Any, deps: Any, options: dict[str, Any], *, starts: bool) -> RunSpec:
        raise ConfigError("Resume the run around these calls instead.")

    async def _load_run(self, spec: RunSpec, session: str, records: Sequence[AnyRecord]) -> TurnRun:
        return self._run(self._config, spec, session, records)
