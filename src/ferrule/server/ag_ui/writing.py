"""A run's events as AG-UI's. Ids follow from the journal, so whatever the client already has can be left out."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ag_ui import core

from ferrule.events import Event, Nested, PartialOutput, TextDelta
from ferrule.journal.graph_records import NodeFinished, NodePaused, NodeStarted
from ferrule.journal.records import CallFinished, ModelReplied, Pending, ReplyRejected, RunStarted
from ferrule.journal.store import new_id
from ferrule.messages import AIMessage, AnyMessage, HumanMessage, ToolCall, ToolMessage
from ferrule.server.follow import TextReset
from ferrule.server.summary import Summary
from ferrule.server.wire import public, to_json

_REASONS = {"approval": "tool_call", "unknown_outcome": "confirmation", "input": "input_required"}
_VERDICT = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "editedArgs": {"type": "object"},
        "reason": {"type": "string"},
    },
    "required": ["approved"],
}


class Writer:
    def __init__(self, body: core.RunAgentInput, external: Collection[str], *, is_customer: bool) -> None:
        """A customer is shown the arguments only of `external` tools, which they are to run."""
        self._body, self._is_customer = body, is_customer
        self._front_end = {tool.name for tool in body.tools or ()}
        self._external = {*external, *self._front_end}
        self.messages: list[Any] = list(body.messages)
        """The thread as the client should have it."""
        self.has_retracted = False
        """Some text that was sent no longer counts, so the client needs `messages` at the end."""
        self._known = {message.id for message in body.messages}
        self._answered = {message.tool_call_id for message in body.messages if message.role == "tool"}
        self._run, self._replies = "", 0
        self._open: str | None = None
        self._node_texts: dict[str, str] = {}
        """By node: its text that is streaming. A customer gets none, since it may be a draft or a private note."""
        self._has_node_text = False

    @property
    def _reply_id(self) -> str:
        return f"{self._run}-{self._replies}"

    def translate(self, event: Event | None) -> Iterator[core.BaseEvent]:
        match event:
            case RunStarted():
                self._run, self._replies = event.run, 0
            case TextDelta() if event.text and self._reply_id not in self._known:
                if self._open is None:
                    self._open = f"{self._reply_id}-{new_id()}" if self.has_retracted else self._reply_id
                    yield core.TextMessageStartEvent(message_id=self._open, role="assistant")
                yield core.TextMessageContentEvent(message_id=self._open, delta=event.text)
            case TextReset():
                self.has_retracted = self.has_retracted or self._open is not None
                yield from self._end_text()
            case PartialOutput():
                yield core.CustomEvent(name="partial_output", value=event.value)
            case ModelReplied():
                yield from self._end_text()
                yield from self._reply(event.message)
                self._replies += 1
            case ReplyRejected():
                rejected = f"{self._run}-{self._replies - 1}"
                self.messages = [message for message in self.messages if message.id != rejected]
                self.has_retracted = True
            case CallFinished() if event.message.tool_call_id not in self._answered:
                result = self._message(event.message, f"{event.message.tool_call_id}-result")
                self.messages.append(result)
                yield core.ToolCallResultEvent(
                    message_id=result.id,
                    tool_call_id=result.tool_call_id,
                    content=result.content,
                    role="tool",
                )
            case Nested(event=TextDelta(text=text)) if (
                text and event.source in self._node_texts and not self._is_customer
            ):
                if not self._node_texts[event.source]:
                    self._node_texts[event.source], self._has_node_text = new_id(), True
                    yield core.TextMessageStartEvent(
                        message_id=self._node_texts[event.source], role="assistant"
                    )
                yield core.TextMessageContentEvent(message_id=self._node_texts[event.source], delta=text)
            case NodeStarted():
                self._node_texts.setdefault(event.node, "")
            case NodeFinished() | NodePaused() if self._node_texts.get(event.node):
                yield core.TextMessageEndEvent(message_id=self._node_texts[event.node])
                self._node_texts[event.node] = ""

    def _end_text(self) -> Iterator[core.BaseEvent]:
        if self._open is not None:
            yield core.TextMessageEndEvent(message_id=self._open)
        self._open = None

    def close(self) -> Iterator[core.BaseEvent]:
        yield from self._end_text()
        yield from (core.TextMessageEndEvent(message_id=id) for id in self._node_texts.values() if id)
        self._node_texts = {}

    def _reply(self, reply: AIMessage) -> Iterator[core.BaseEvent]:
        if self._reply_id in self._known:
            return
        self.messages.append(message := self._message(reply, self._reply_id))
        for call in message.tool_calls or ():
            yield core.ToolCallStartEvent(
                tool_call_id=call.id, tool_call_name=call.function.name, parent_message_id=message.id
            )
            yield core.ToolCallArgsEvent(tool_call_id=call.id, delta=call.function.arguments)
            yield core.ToolCallEndEvent(tool_call_id=call.id)

    def _message(self, message: AnyMessage, id: str) -> Any:
        if isinstance(message, AIMessage):
            calls = [self._call(call) for call in message.tool_calls]
            return core.AssistantMessage(id=id, content=message.content, tool_calls=calls or None)
        if isinstance(message, ToolMessage):
            content = ("failed" if message.is_error else "done") if self._is_customer else message.content
            return core.ToolMessage(id=id, content=content, tool_call_id=message.tool_call_id)
        return core.UserMessage(id=id, content=message.content)

    def _call(self, call: ToolCall) -> core.ToolCall:
        args = {} if self._is_customer and call["name"] not in self._external else call["args"]
        return core.ToolCall(
            id=call["id"], function=core.FunctionCall(name=call["name"], arguments=to_json(args))
        )

    def show_history(self, history: Sequence[AnyMessage]) -> Iterator[core.BaseEvent]:
        """A graph's messages are whatever its state holds at the end."""
        sent = {message.id: message for message in self._body.messages if message.role == "user"}
        self.messages = [
            sent.get(message.id or "") or self._message(message, message.id or f"message-{at}")
            for at, message in enumerate(history)
            if isinstance(message, HumanMessage | AIMessage | ToolMessage)
        ]
        self.has_retracted = True
        for said in () if self._has_node_text else self.messages:
            if said.role == "assistant" and said.content and said.id not in self._known:
                yield core.TextMessageStartEvent(message_id=said.id, role="assistant")
                yield core.TextMessageContentEvent(message_id=said.id, delta=said.content)
                yield core.TextMessageEndEvent(message_id=said.id)

    def ending(self, run: Summary) -> core.BaseEvent:
        body = self._body
        if run.status not in ("completed", "paused", "cancelled"):
            return core.RunErrorEvent(message=run.error or f"The run is {run.status}.", code=run.status)
        calls = [q.id for q in run.pending if q.reason == "input" and q.name in self._front_end]
        outcome: Any = core.RunFinishedSuccessOutcome(pending_tool_call_ids=calls or None)
        if interrupts := [self._interrupt(question) for question in run.pending if question.id not in calls]:
            outcome = core.RunFinishedInterruptOutcome(interrupts=interrupts)
        elif run.status == "cancelled":
            outcome = core.RunFinishedCancelledOutcome()
        return core.RunFinishedEvent(
            thread_id=body.thread_id, run_id=body.run_id, result=public(run.output), outcome=outcome
        )

    def _interrupt(self, question: Pending) -> core.Interrupt:
        call = re.split("[/#@]", question.id)[0]
        made = {call.id for m in self.messages if m.role == "assistant" for call in m.tool_calls or ()}
        is_input = question.reason == "input"
        return core.Interrupt(
            id=question.id,
            reason=_REASONS[question.reason],
            message=question.preview
            or f"{question.name} waits for {'an answer' if is_input else 'approval'}.",
            tool_call_id=call if call in made else None,
            response_schema=None if is_input else _VERDICT,
            metadata={"ferrule": public(question)},
        )
