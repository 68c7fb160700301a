"""Tools as a node. Order, approvals and recovery are the agent loop's own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from msgspec.structs import replace

from ferrule.agent.calls import settle_calls
from ferrule.agent.config import Config
from ferrule.agent.paging import paging_hint
from ferrule.agent.turns import TurnRun, Turns
from ferrule.errors import ConfigError, StoreError
from ferrule.graph.control import Command, Send
from ferrule.graph.messages import messages_of, with_ids
from ferrule.hooks import Hook
from ferrule.journal.records import AnyRecord, CallFinished, ModelReplied, Pending, RunStarted
from ferrule.journal.store import new_id
from ferrule.messages import AIMessage, ToolCall, ToolMessage
from ferrule.run.attempt import open_attempt
from ferrule.run.decisions import Deny
from ferrule.run.spec import RunSpec
from ferrule.runtime.blocking import run_blocking
from ferrule.tools.approval import Policy, read_policy
from ferrule.tools.result import ToolResult
from ferrule.tools.toolkit import Tools, ToolSet

_NOBODY_TO_ASK = Deny("It needs approval, and a ToolNode can wait for that only inside a graph.")


@dataclass(frozen=True, slots=True)
class Turn:
    status: Literal["completed", "paused"]
    results: list[ToolMessage]
    commands: list[Command]
    """Those that tools returned, in the order of the calls."""
    pending: list[Pending]


class _ToolNodeRun(TurnRun):
    def __init__(self, root: Config, spec: RunSpec, session: str, records: Sequence[AnyRecord]) -> None:
        super().__init__(root, spec, session, records)
        self.values = self.outer.values if self.outer and self.is_nested else self.values

    def start_records(self) -> Sequence[AnyRecord]:
        start = RunStarted(self.spec.run_id or new_id(), [], user=self.spec.user)
        return [start, ModelReplied(AIMessage("", self.spec.input))]

    async def drive(self) -> None:
        await settle_calls(self)

    def finished_record(self, record: CallFinished, result: ToolResult) -> CallFinished:
        """A `Command` is for the graph. The model gets the message for this call in its update, if there is one."""
        if not isinstance(command := result.value, Command):
            return record
        id, update = record.message.tool_call_id, dict(command.update or {})
        try:
            messages = with_ids(update.pop("messages", None))
            own = [m for m in messages if isinstance(m, ToolMessage) and m.tool_call_id == id]
            update |= {"messages": others} if (others := [m for m in messages if m not in own]) else {}
            targets = [[to.node, to.arg] if isinstance(to, Send) else to for to in command.targets]
            stored = self.values.dump([update, targets], f"The Command from {record.message.name}")
        except (ConfigError, StoreError) as error:
            return replace(
                record, message=replace(record.message, content=f"Error: {error}", is_error=True), full=None
            )
        message = replace(record.message, content=own[0].content if own else "Done.")
        return replace(record, message=message, full=None, value=stored)

    def result(self) -> Any:
        state = self.state
        # The graph's model has no tool for paging, so it is not told of one.
        results = [
            replace(message, content=message.content.replace(paging_hint(message.tool_call_id), ""))
            for message in state.messages
            if isinstance(message, ToolMessage)
        ]
        commands: list[Command] = []
        for id in (message.tool_call_id for message in results if message.tool_call_id in state.values):
            update, targets = self.values.load(state.values[id], "a Command")
            commands.append(
                Command(update=update, goto=[to if isinstance(to, str) else Send(*to) for to in targets])
            )
        return Turn("paused" if state.steps else "completed", results, commands, state.pending)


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
        self.toolset = toolset = ToolSet(tools)
        self.tools_by_name = toolset.by_name
        rule = read_policy(approval, None if toolset.late else toolset.by_name)
        hooks = tuple(hooks) if isinstance(hooks, Sequence) else (hooks,)
        self._turns = Turns(_ToolNodeRun, name, toolset, approval=rule, hooks=hooks)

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

    async def settle(self, state: Any, *, deps: Any = None, is_steps_own: bool = False) -> Turn:
        """Run the calls. Inside a node they can wait for approval; outside one, such a call is refused."""
        spec = self._turns.start_spec(self._calls(state), deps)
        spec.is_steps_own = is_steps_own
        if open_attempt() is None:
            spec.session = "tools"
        while (turn := await self._turns.advance(spec)).pending:
            spec.input, spec.decisions = None, {question.id: _NOBODY_TO_ASK for question in turn.pending}
        result: Turn = turn
        return result

    async def ainvoke(self, state: Any, *, deps: Any = None) -> Any:
        """A list of messages gets a list back. If tools returned a `Command`, so does this."""
        turn = await self.settle(state, deps=deps)
        if not turn.commands:
            return turn.results if isinstance(state, list) else {self.messages_key: turn.results}
        update = {key: value for command in turn.commands for key, value in command.update.items()}
        added = [message for command in turn.commands for message in command.update.get("messages", ())]
        goto = [to for command in turn.commands for to in command.targets]
        return Command(update=update | {self.messages_key: [*turn.results, *added]}, goto=goto)

    def invoke(self, state: Any, *, deps: Any = None) -> Any:
        return run_blocking(self.ainvoke(state, deps=deps))
