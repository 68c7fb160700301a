"""Agents as tools of other agents: delegation, and hand-off of the conversation."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, Unpack

from msgspec.structs import replace

from ferrule.agent.calls import DelegateStopped, TeamResult
from ferrule.agent.config import Config, RunSpec
from ferrule.agent.loop import advance
from ferrule.agent.run import Run
from ferrule.errors import ConfigError, FerruleError, OutputError, ToolError
from ferrule.events import Event, Nested, ignore
from ferrule.journal.store import child_session
from ferrule.messages import HumanMessage
from ferrule.run.decisions import nested_decisions
from ferrule.stores.memory import MemoryStore
from ferrule.tools.base import Tool, ToolOptions
from ferrule.tools.context import RunContext
from ferrule.tools.toolkit import ToolSet
from ferrule.usage import Usage

_TASK = {
    "task": {"type": "string", "description": "The whole task, with all it needs to know.", "required": True}
}


def _tool_name(prefix: str, config: Config) -> str:
    if not config.name:
        raise ConfigError("An agent that works for another needs a name. Build it with Agent(name=...).")
    return prefix + re.sub(r"\W+", "_", config.name).strip("_").lower()


class Delegation(Tool):
    """Runs the agent in a nested session of the caller's store, so that trying again resumes it."""

    def __init__(
        self, config: Config, name: str | None, description: str | None, **options: Unpack[ToolOptions]
    ) -> None:
        self.target = config
        name = name or _tool_name("", config)
        description = description or f"Give a task to the agent {config.name or name} and get its answer."
        # Delegating has no effect of its own: each of the delegate's calls meets the policy by itself.
        own: ToolOptions = {"effects": ["read"], "idempotent": True}
        super().__init__(name, description, _TASK, self._delegate, **(own | options))
        only_reads = not config.tools.late and all(tool.read_only for tool in config.tools.tools)
        self.read_only = options.get("read_only", only_reads and not config.handoffs)

    async def _delegate(self, args: dict[str, Any], context: RunContext) -> TeamResult:
        spec = RunSpec(store=MemoryStore(), messages=[HumanMessage(args["task"])], deps=context.deps)
        outer = context.run if isinstance(context.run, Run) else None
        emit = ignore
        if outer is not None:
            outer.has_children = True
            started_at = outer.state.calls[context.call_id].started_at or 0
            spec.store, spec.session = outer.spec.store, child_session(outer.journal.session, started_at)
            spec.run_id, spec.stream, spec.parent = context.idempotency_key, outer.spec.stream, outer
            spec.decisions = nested_decisions(outer.spec.decisions, context.call_id)

            async def emit(event: Event) -> None:
                await outer.emit(Nested(self.name, event))

        try:
            result = await advance(self.target, spec, emit)
        except FerruleError as error:
            if outer is None:
                raise
            if not isinstance(error, OutputError):
                raise DelegateStopped([], None, error) from error
            answer = TeamResult(False, error=str(error))
        else:
            if result.status == "paused" and outer is None:
                raise ToolError(
                    f"{self.name} needs approval for {result.pending[0].name}. Call it from an agent."
                )
            if result.status == "paused":
                raise DelegateStopped(result.pending, result.usage)
            note = "\n[This answer was cut off at the model's output limit.]" if result.truncated else ""
            answer = TeamResult(content=result.content + note, value=result.output)
        finally:
            inner = outer.delegates.pop(spec.session or "", None) if outer else None
        if inner is not None:
            answer.usage = inner.state.usage
            answer.excused = len(answer.usage.parts) - len(Usage.sum(inner.state.spent.usages).parts)
        return answer


class Handoff(Tool):
    """Gives the conversation, with its history, to another agent for the rest of the session."""

    def __init__(self, target: Config, description: str | None, can_return: bool = False) -> None:
        self.target = target
        self.can_return = can_return
        description = description or f"Hand this conversation over to {target.name}."
        name = _tool_name("transfer_to_", target)
        super().__init__(name, description, {}, self._hand_over, read_only=True)

    async def _hand_over(self, args: dict[str, Any]) -> TeamResult:
        return TeamResult(content=f"{self.target.name} now has the conversation.", handoff=self.target.name)


def team_of(tools: ToolSet) -> list[Delegation | Handoff]:
    return [tool for tool in tools.tools if type(tool) is Delegation or type(tool) is Handoff]


def team_tools(team: Iterable[Delegation | Handoff]) -> frozenset[str] | None:
    """The names of every tool in the team, or None if some are not known yet."""
    names: set[str] = set()
    for tool in team:
        member = tool.target
        if member.tools.late or member.team_tools is None:
            return None
        names.update(member.tools.by_name, member.team_tools)
    return frozenset(names)


def link_handoffs(config: Config, team: Iterable[Delegation | Handoff]) -> None:
    """Fill `config.handoffs`."""
    for tool in team:
        if not isinstance(tool, Handoff):
            continue
        target = tool.target
        if tool.can_return:
            target = replace(target, tools=ToolSet([*target.tools.given, Handoff(config, None)]))
        for other in (target, *target.handoffs.values()):
            known = config.handoffs.setdefault(other.name, other)
            if other.name == config.name or (known.system, known.model) != (other.system, other.model):
                raise ConfigError(f"Two agents in one team are named {other.name!r}. Rename one.")
