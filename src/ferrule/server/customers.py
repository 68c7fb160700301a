"""What a customer is shown of a run: the conversation and its questions, and nothing of how the agent works.

Everything here names what may be seen, so that a new record or field stays hidden until someone adds it.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from ferrule.agent.guardrails import WITHHELD
from ferrule.events import Event, PartialOutput, TextDelta
from ferrule.journal import graph_records as g
from ferrule.journal import records as r
from ferrule.journal.state import HANDOFF_REFUSED, NO_LONGER_WAITING
from ferrule.messages import AIMessage, AnyMessage, HumanMessage, ToolCall, ToolMessage, to_message


class Hidden(Event, frozen=True, tag="hidden"):
    """Stands where a record is not for this caller."""

    type = "hidden"


def question(pending: r.Pending) -> r.Pending:
    return pending if pending.reason == "input" else r.Pending(pending.id, pending.name, {}, pending.reason)


def messages(history: Iterable[AnyMessage]) -> list[AnyMessage]:
    return [shown for message in history if (shown := _message(message))]


def conversation(history: Iterable[AnyMessage], records: Iterable[r.AnyRecord]) -> list[AnyMessage]:
    """Without what the loop itself has said to the model, such as a check's reason for sending it back."""
    own = {WITHHELD, NO_LONGER_WAITING, HANDOFF_REFUSED}
    own.update(record.feedback for record in records if isinstance(record, r.ReplyRejected))
    return messages(message for message in history if message.content not in own)


def _message(message: AnyMessage) -> AnyMessage | None:
    if isinstance(message, AIMessage):
        calls: list[ToolCall] = [
            {"id": call["id"], "name": call["name"], "args": {}} for call in message.tool_calls
        ]
        return AIMessage(message.content, calls, finish=message.finish, id=message.id)
    if isinstance(message, ToolMessage):
        return ToolMessage("", message.tool_call_id, message.name, message.is_error, id=message.id)
    return message if isinstance(message, HumanMessage) else None


def error(end: r.RunEnded | None) -> str:
    """A guardrail's message is written for the user. Any other may quote a tool, a prompt or a path."""
    if end and end.error and end.error["class"] == "Blocked":
        return end.detail
    return "The run could not be finished."


def output(kind: str, target: Any, value: Any) -> Any:
    """An agent's answer, a graph's result without the workings of its conversation, or a workflow's last nodes."""
    if target is None or target.kind == "agent":
        return value if target else None
    if target.kind == "workflow":
        feeding = {source.rpartition(".")[0] for source, _ in target.edges}
        last = {id: ports for id, ports in value.items() if id not in feeding}
        return {id: {port: ports[port] for port in ports if port != "agent"} for id, ports in last.items()}
    if kind == "agent":
        return value.get("structured_response")
    return value | ({"messages": messages(map(to_message, value["messages"]))} if "messages" in value else {})


def event(event: Event) -> Event | None:
    match event:
        case TextDelta() | PartialOutput() | r.Rewound() | r.Resumed() | r.Steered():
            return event
        case r.RunStarted():
            return r.RunStarted(event.run, messages(event.messages), event.agent, at=event.at)
        case r.ModelReplied():
            return replace(event, message=messages([event.message])[0])
        case r.ReplyRejected():
            return replace(event, feedback="")
        case r.CallStarted():
            return replace(event, args={}, effects=[])
        case r.CallFinished():
            return r.CallFinished(messages([event.message])[0], event.seconds, at=event.at)  # type: ignore[arg-type]
        case r.ApprovalAsked() | g.NodePaused():
            return replace(event, pending=[*map(question, event.pending)], usage=None)
        case r.Decided():
            return r.Decided(event.call_id, event.pending_id, event.approved, at=event.at)
        case r.RunEnded():
            return replace(event, detail=event.detail and error(event), error=None)
        case g.GraphStarted():
            return g.GraphStarted(event.run, event.kind, event.name, "", {}, at=event.at)
        case g.NodeStarted():
            return event
        case g.NodeFinished():
            return g.NodeFinished(event.task, event.node, {}, event.seconds, denied=event.denied, at=event.at)
    return None
