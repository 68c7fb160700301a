"""Agents as tools of other agents: delegation, and hand-off of the conversation."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, Unpack

from msgspec.structs import replace

from ferrule.agent.calls import HandoffResult
from ferrule.agent.config import Config
from ferrule.agent.history import kept_by
from ferrule.agent.run import AgentRun
from ferrule.errors import Blocked, ConfigError, OutputError, ToolError
from ferrule.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from ferrule.run.attempt import open_attempt
from ferrule.run.runnable import Runnable
from ferrule.run.spec import RunSpec
from ferrule.stores.memory import MemoryStore
from ferrule.tools.base import RunInterrupt, Tool, ToolOptions
from ferrule.tools.context import RunContext
from ferrule.tools.result import ToolResult
from ferrule.tools.toolkit import ToolSet

_HANDED = " now has the conversation."
TASK = {
    "task": {"type": "string", "description": "The whole task, with all it needs to know.", "required": True}
}


def tool_name(prefix: str, name: str) -> str:
    if not name:
        raise ConfigError("An agent or a graph that works for another needs a name. Build it with name=...")
    return prefix + re.sub(r"\W+", "_", name).strip("_").lower()


async def delegate(runnable: Runnable[Any, Any], input: Any, context: RunContext, **options: Any) -> Any:
    """Run it as the child of the call at hand, and return its result.

    The model is told of an answer that was refused. Any other error ends the outer run too, which can be resumed.
    """
    try:
        return await runnable.advance(
            RunSpec(store=MemoryStore(), input=input, deps=context.deps, options=options, is_steps_own=True)
        )
    except (OutputError, Blocked):
        raise
    except Exception as error:
        if open_attempt() is None:
            raise
        raise RunInterrupt(error) from error


def completed(result: Any, name: str) -> Any:
    """Only outside a run does a pause come back as a result."""
    if result.status == "paused":
        raise ToolError(f"{name} needs approval for {result.pending[0].name}. Call it from an agent.")
    return result


class Delegation(Tool):
    def __init__(
        self,
        agent: Runnable[Any, Any],
        config: Config,
        name: str | None,
        description: str | None,
        **options: Unpack[ToolOptions],
    ) -> None:
        self._agent, self.target = agent, config
        name = name or tool_name("", config.name)
        description = description or f"Give a task to the agent {config.name or name} and get its answer."
        # Delegating has no effect of its own: each of the delegate's calls meets the policy by itself.
        own: ToolOptions = {"effects": ["read"], "idempotent": True}
        super().__init__(name, description, TASK, self._delegate, **(own | options))
        only_reads = not config.tools.late and all(tool.read_only for tool in config.tools.tools)
        self.read_only = options.get("read_only", only_reads and not config.handoffs)

    async def _delegate(self, args: dict[str, Any], context: RunContext) -> ToolResult:
        result = completed(await delegate(self._agent, [HumanMessage(args["task"])], context), self.name)
        note = "\n[This answer was cut off at the model's output limit.]" if result.truncated else ""
        return ToolResult(content=result.content + note, value=result.output)


class Handoff(Tool):
    """Gives the conversation, with its history, to another agent for the rest of the session."""

    def __init__(self, target: Config, description: str | None, can_return: bool = False) -> None:
        self.target = target
        self.can_return = can_return
        description = description or f"Hand this conversation over to {target.name}."
        name = tool_name("transfer_to_", target.name)
        super().__init__(name, description, {}, self._hand_over, read_only=True)

    async def _hand_over(self, args: dict[str, Any]) -> HandoffResult:
        return HandoffResult(content=self.target.name + _HANDED, handoff=self.target.name)


def left_off(run: AgentRun) -> list[AnyMessage]:
    """If the conversation has just come back to an agent: the reply with which it gave it away.

    The provider still holds that agent's prompt up to there, but Claude looks only near a mark for it.
    """
    view = run.state.view
    has_arrived, giving = False, None
    for at in range(len(view) - 1, kept_by(run.hooks, run.state) - 1, -1):
        message = view[at]
        if isinstance(message, AIMessage):
            if not has_arrived:
                return []
            giving = giving or message
        elif isinstance(message, ToolMessage) and message.content.endswith(_HANDED):
            if giving and message.content == run.config.name + _HANDED:
                return [giving]
            has_arrived, giving = True, None
    return [giving] if giving and run.config is run.root else []


def team_of(tools: ToolSet) -> list[Delegation | Handoff]:
    return [tool for tool in tools.tools if type(tool) is Delegation or type(tool) is Handoff]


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
