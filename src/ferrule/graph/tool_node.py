"""Tools as a node. Order, approvals and recovery are the agent loop's own."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ferrule.agent.config import Config, RunSpec
from ferrule.agent.turn import settle_turn
from ferrule.errors import ConfigError
from ferrule.events import Emit, ignore
from ferrule.graph.messages import messages_of
from ferrule.hooks import Hook
from ferrule.messages import AIMessage, ToolCall
from ferrule.protocols import Request
from ferrule.run.budget import Budget
from ferrule.run.decisions import Deny
from ferrule.runtime.blocking import run_blocking
from ferrule.stores.memory import MemoryStore
from ferrule.tools.approval import Policy, read_policy
from ferrule.tools.toolkit import Tools, ToolSet

_NOBODY_TO_ASK = Deny("It needs approval, and a ToolNode can wait for that only inside a graph.")


class _NoModel:
    async def generate(self, request: Request, emit: Emit) -> AIMessage:
        raise ConfigError("A ToolNode has no model to ask. Use an Agent as the node.")


class ToolNode:
    """Runs the calls of the state's last message, and adds a `ToolMessage` for each, also when it fails."""

    def __init__(
        self,
        tools: Tools,
        *,
        name: str = "tools",
        messages_key: str = "messages",
        approval: Policy | None = None,
        hooks: Hook | Sequence[Hook] = (),
    ) -> None:
        self.name, self.messages_key = name, messages_key
        toolset = ToolSet(tools)
        self.tools_by_name = toolset.by_name
        self._config = Config(
            name=name,
            model=_NoModel(),
            system="",
            tools=toolset,
            hooks=tuple(hooks) if isinstance(hooks, Sequence) else (hooks,),
            approval=read_policy(approval, None if toolset.late else toolset.by_name),
            output=None,
            max_steps=1,
            budget=Budget(),
            handoffs={},
        )

    def _calls(self, state: Any) -> list[ToolCall]:
        last = messages_of(state, self.messages_key, "ToolNode")[-1]
        if not isinstance(last, AIMessage):
            raise ConfigError(
                f"ToolNode needs the last message to be an AIMessage, but it is a {type(last).__name__}. "
                "Put the node that asks the model before it."
            )
        if not last.tool_calls:
            raise ConfigError(
                "ToolNode found no tool_calls in the last AIMessage. "
                "Go to it only when there are some, as tools_condition does."
            )
        if len({call["id"] for call in last.tool_calls}) < len(last.tool_calls):
            raise ConfigError("Two calls of the last AIMessage have the same id. Give each its own.")
        return last.tool_calls

    def advancer(self, state: Any) -> partial[Any]:
        """Like `Agent.advance`, for the calls in `state`."""
        return partial(settle_turn, self._config, self._calls(state))

    async def ainvoke(self, state: Any, *, deps: Any = None) -> Any:
        """Outside a graph. A list of messages gets a list back. A call that needs approval is refused."""
        advance, spec = self.advancer(state), RunSpec(store=MemoryStore(), session=self.name, deps=deps)
        while (turn := await advance(spec, ignore)).pending:
            spec.decisions = {question.id: _NOBODY_TO_ASK for question in turn.pending}
        return turn.results if isinstance(state, list) else {self.messages_key: turn.results}

    def invoke(self, state: Any, *, deps: Any = None) -> Any:
        return run_blocking(self.ainvoke(state, deps=deps))
