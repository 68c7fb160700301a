"""The fold: everything a run needs to know, from records alone. No I/O happens here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from zlib import crc32

import msgspec

from ferrule.journal.graph_records import GraphStarted
from ferrule.journal.records import (
    AnyRecord,
    ApprovalAsked,
    CallFinished,
    CallStarted,
    Compacted,
    Configured,
    Decided,
    ModelReplied,
    Pending,
    ReplyRejected,
    Rewound,
    RunEnded,
    RunStarted,
    Status,
)
from ferrule.journal.store import live_records
from ferrule.journal.view import compacted_view, tokens
from ferrule.messages import (
    UNKNOWN_OUTCOME,
    AIMessage,
    AnyMessage,
    HumanMessage,
    SystemMessage,
    ToolCall,
    ToolMessage,
)
from ferrule.usage import Usage

NEVER_RAN = "Not run: the conversation moved on before this call started."


@dataclass(slots=True)
class OpenCall:
    """A call of the latest reply, until every call of that reply has a result."""

    call: ToolCall
    origin: tuple[str, float, int, int]
    """The run, the reply's time and place in the history, and the call's place in the reply."""
    args: dict[str, Any]
    """The model's arguments, unless a decision replaced them."""
    started_at: int | None = None
    """The position of its first start. With no result, the outcome is unknown."""
    decision: Decided | None = None
    """A decision not yet acted on. Starting the call uses it up."""
    shown: Pending | None = None
    """The question that `decision` answers."""
    decisions: int = 0
    pending: list[Pending] = field(default_factory=list)
    usage: Usage | None = None
    result: ToolMessage | None = None

    @property
    def key(self) -> str:
        run, at, reply, index = self.origin
        # With changed arguments it is another request, also to a service that has seen the original in a fork.
        changed = "" if self.args == self.call["args"] else f"-{crc32(msgspec.json.encode(self.args)):x}"
        return f"{run}-{int(at * 1e6):x}-{reply}-{index}{changed}"

    @property
    def question_id(self) -> str:
        """Each question about a call has its own id, so that an old answer cannot run the call again."""
        return f"{self.call['id']}#{self.decisions + 1}" if self.decisions else self.call["id"]


@dataclass(slots=True)
class Spent:
    """What counts against a run's limits. Hitting one resets it, so that a resumed run can go on."""

    steps: int = 0
    tokens: int = 0
    seconds: float = 0.0
    usages: list[Usage] = field(default_factory=list)
    rejections: int = 0
    failures: dict[bytes, int] = field(default_factory=dict)
    """How often each call has failed since the last success."""


class State:
    def __init__(self) -> None:
        self.messages: list[AnyMessage] = []
        """The whole history, without system messages and the results of an open turn."""
        self.view: list[AnyMessage] = []
        self.view_tokens = 0
        self.measured: tuple[int, int] | None = None
        """Our estimate of the last request's history, and the provider's count of that whole request."""
        self.cut: Compacted | None = None
        self.prompt_index = -1
        self.system: list[str] = []
        self.calls: dict[str, OpenCall] = {}
        self.call_ids: set[str] = set()
        self.asked: set[str] = set()
        self.answered: dict[str, bool] = {}
        self.full_results: dict[str, str] = {}
        self.configured: Configured | None = None
        self.agent: str | None = None
        """The agent that the conversation was handed to."""
        self.run: RunStarted | None = None
        self.run_ids: set[str] = set()
        self.run_index = 0
        """Where this run's messages begin."""
        self.answer: AIMessage | None = None
        """The model's last reply, if it makes no calls and was not rejected."""
        self.status: Status | None = None
        self.usages: list[Usage] = []
        self.spent = Spent()
        self.acted = False
        """Whether any call has ever started."""
        self.other_kind = ""
        """"graph" or "workflow", where the session is not an agent's."""
        self._handoff: str | None = None
        self._unfinished = 0

    def load(self, records: Sequence[AnyRecord]) -> None:
        for position, record in live_records(records):
            self.apply(record, position)
        if any(isinstance(record, Rewound) for record in records):
            # Ids that were taken back stay taken, or an old decision could fit a new call.
            replies = (record.message for record in records if isinstance(record, ModelReplied))
            self.call_ids.update(call["id"] for reply in replies for call in reply.tool_calls)

    def apply(self, record: AnyRecord, position: int) -> None:
        self.status = None
        match record:
            case ModelReplied():
                self._replied(record)
            case CallStarted():
                call = self.calls[record.call_id]
                call.started_at = position if call.started_at is None else call.started_at
                call.decision, call.pending, self.acted = None, [], True
            case CallFinished():
                self._finished(record)
            case RunStarted():
                self._started(record)
            case RunEnded():
                self.status = record.status
                self.spent.seconds += record.seconds
                if record.status == "limited":
                    self.spent = Spent()
                elif record.status == "failed":
                    self.spent.rejections = 0
            case GraphStarted():
                self.other_kind = record.kind
            case Configured():
                self.configured = record
            case ReplyRejected():
                self.spent.rejections += 1
                self._add(HumanMessage(record.feedback))
            case ApprovalAsked():
                call = self.calls[record.call_id]
                call.decision, call.pending, call.usage = None, record.pending, record.usage
                self.asked.update(question.id for question in record.pending)
            case Decided():
                call = self.calls[record.call_id]
                call.shown = next((asked for asked in call.pending if asked.id == record.pending_id), None)
                call.decision, call.pending = record, []
                call.decisions += 1
                call.args = call.args if record.args is None else record.args
                self.answered[record.pending_id] = record.approved
            case Compacted():
                self.cut = record
                self.view = compacted_view(self.messages, self.prompt_index, record)
                self.view_tokens = sum(map(tokens, self.view))
                self._charge(record.usage)

    def _add(self, message: AnyMessage) -> None:
        self.answer = None
        self.messages.append(message)
        self.view.append(message)
        self.view_tokens += tokens(message)

    def _charge(self, usage: Usage | None, excused: int = 0) -> None:
        if usage is not None:
            self.usages.append(usage)
            usage = Usage.sum(usage.parts[excused:]) if excused else usage
            self.spent.usages.append(usage)
            self.spent.tokens += usage.input_tokens + usage.output_tokens

    def _started(self, record: RunStarted) -> None:
        self._close_turn()
        self.run, self.run_index = record, len(self.messages)
        self.run_ids.add(record.run)
        self.usages, self.spent = [], Spent()
        # Those that come with a prompt replace those that came with an earlier one.
        self.system = [m.content for m in record.messages if isinstance(m, SystemMessage)] or self.system
        for message in record.messages:
            if isinstance(message, SystemMessage):
                continue
            if isinstance(message, HumanMessage):
                self.prompt_index = len(self.messages)
            elif isinstance(message, AIMessage):
                self.call_ids.update(call["id"] for call in message.tool_calls)
            self._add(message)

    def _replied(self, record: ModelReplied) -> None:
        reply = record.message
        if reply.usage.input_tokens:
            self.measured = (self.view_tokens, reply.usage.input_tokens)
        self._add(reply)
        self.answer = None if reply.tool_calls else reply
        self._charge(reply.usage)
        self.spent.steps += 1
        self._unfinished = len(reply.tool_calls)
        for index, call in enumerate(reply.tool_calls):
            origin = (self.run.run if self.run else "", record.at, len(self.messages), index)
            self.calls[call["id"]] = OpenCall(call, origin, call["args"])
            self.call_ids.add(call["id"])

    def _finished(self, record: CallFinished) -> None:
        call = self.calls[record.message.tool_call_id]
        call.result, call.pending, call.usage = record.message, [], None
        if record.full is not None:
            self.full_results[record.message.tool_call_id] = record.full
        self._handoff = record.handoff or self._handoff
        self._charge(record.usage, record.excused)
        self._unfinished -= 1
        if not self._unfinished:
            self._count_failures()
            self._close_turn()

    def _count_failures(self) -> None:
        failures = self.spent.failures
        for call in self.calls.values():
            if call.result and not call.result.is_error:
                failures.clear()
                return
        for same in {
            msgspec.json.encode((c.call["name"], c.args), order="sorted") for c in self.calls.values()
        }:
            failures[same] = failures.get(same, 0) + 1

    def _close_turn(self) -> None:
        for result in self._results():
            self._add(result)
        self.calls = {}
        self.agent, self._handoff = self._handoff or self.agent, None

    def _results(self) -> list[ToolMessage]:
        """The open turn's results in the model's order. A call that has none gets the truth about it."""
        return [
            call.result
            or ToolMessage(
                NEVER_RAN if call.started_at is None else UNKNOWN_OUTCOME, id, call.call["name"], True
            )
            for id, call in self.calls.items()
        ]

    def history(self) -> list[AnyMessage]:
        """Every message, in a form that providers accept even in the middle of a turn."""
        return [*self.messages, *self._results()]

    @property
    def pending(self) -> list[Pending]:
        return [question for call in self.calls.values() for question in call.pending]

    @property
    def usage(self) -> Usage:
        """Of the latest run, with its delegates."""
        return Usage.sum([*self.usages, *(call.usage for call in self.calls.values() if call.usage)])
