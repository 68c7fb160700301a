"""The fold of an agent's session: its conversation, and the calls that have not finished."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from ferrule.journal.bookmark import Bookmark, Tail
from ferrule.journal.fold import Fold
from ferrule.journal.open_call import OpenCall
from ferrule.journal.records import (
    AnyRecord,
    ApprovalAsked,
    CallFinished,
    CallKept,
    CallStarted,
    Checkpointed,
    Compacted,
    Configured,
    Decided,
    FileChanged,
    HandoffRefused,
    Instructed,
    ModelReplied,
    ReplyRejected,
    Rewound,
    RunEnded,
    RunStarted,
    Steered,
    ToolsFound,
)
from ferrule.journal.step import Answer
from ferrule.journal.view import compacted_view, is_skill, late_instructions, tokens
from ferrule.messages import (
    UNKNOWN_OUTCOME,
    AIMessage,
    AnyMessage,
    HumanMessage,
    Instructions,
    SystemMessage,
    ToolCall,
    ToolMessage,
)

NEVER_RAN = "Not run: the conversation moved on before this call started."
STILL_WAITING = "This call is waiting for a person, and its result will come later. Do not make it again."
NO_LONGER_WAITING = "[A call that was waiting has been decided. Its result follows.]"
HANDOFF_REFUSED = "[The other agent did not accept the conversation.]"


class State(Fold[OpenCall]):
    run: RunStarted | None

    def __init__(self, inherited: Sequence[AnyMessage] = ()) -> None:
        """`inherited` are the messages of the graph around this run, to which its start may refer."""
        super().__init__()
        self.messages: list[AnyMessage] = []
        """The history, without system messages and the results of an open turn."""
        self.opened_at: Bookmark | None = None
        self.skipped = 0
        """How many older messages lie before that bookmark. Indexes here count from it, and those in records from 0."""
        self.bookmarks: list[Bookmark] = []
        """Where a later run could open the session."""
        self.skills: list[str] = []
        """The instructions of the skills that have been loaded."""
        self.view: list[AnyMessage] = []
        self.view_skipped = 0
        """How many entries of the view lie before the bookmark."""
        self.view_tokens = 0
        self.measured: tuple[int, int] | None = None
        """Our estimate of the last request's history, and the provider's count of that whole request."""
        self.cut: Compacted | None = None
        """As it is recorded."""
        self.prompt_index = -1
        self.system: list[str] = []
        self.calls: dict[str, OpenCall] = {}
        """Those of the latest reply, until all have a result. `steps` may also hold some from earlier runs."""
        self.call_ids: set[str] = set()
        self.full_results: dict[str, str] = {}
        self.values: dict[str, Any] = {}
        """By call: what was kept of its result besides the text."""
        self.variables: Any = None
        """What the latest script left for the next."""
        self.configured: Configured | None = None
        self.instructed: Instructed | None = None
        self.found_tools: dict[str, str] | None = None
        self.agent: str | None = None
        """The agent that the conversation was handed to."""
        self.handoff: str | None = None
        """The agent that gets it when the open turn closes."""
        self.run_index = 0
        """Where this run's messages begin."""
        self.prompt_end = 0
        """Where those end that it was started with."""
        self.answer: AIMessage | None = None
        """The model's last reply, if it makes no calls and was not rejected."""
        self.delivered: RunEnded | None = None
        """The end with which the caller got the answer or the questions, if nothing has happened since."""
        self.acted = False
        """Whether any call has ever started."""
        self.was_rejected = False
        """The provider refused the latest run's first request, and the run has done nothing that must be kept."""
        self._inherited = inherited
        self._late: list[AnyMessage] = []
        self._unfinished = 0
        self._decided_at = -1

    def load(self, records: Sequence[AnyRecord]) -> None:
        if type(records) is Tail:
            self._open_at(records.bookmark)
        super().load(records)
        if any(isinstance(record, Rewound) for record in records):
            # Ids that were taken back stay taken, or an old decision could fit a new call.
            replies = (record.message for record in records if isinstance(record, ModelReplied))
            self.call_ids.update(call["id"] for reply in replies for call in reply.tool_calls)

    def _open_at(self, mark: Bookmark) -> None:
        self.opened_at, self.skipped, self.cut = mark, mark.skipped, mark.cut
        self.view_tokens, self.measured, self.skills = mark.view_tokens, mark.measured, mark.skills
        self.system, self.configured, self.agent = mark.system, mark.configured, mark.agent
        self.data, self.removed, self.variables = dict(mark.data), mark.removed, mark.variables
        self.instructed, self.found_tools = mark.instructed, mark.found_tools
        self.acted, self.view_skipped = mark.acted, mark.view_length

    def _bookmark(self, start: RunStarted, position: int) -> Bookmark:
        return Bookmark(
            position=position,
            at=start.at,
            skipped=self.skipped + len(self.messages),
            view_length=self.view_skipped + len(self.view),
            view_tokens=self.view_tokens,
            measured=self.measured,
            cut=self.cut,
            skills=self.skills,
            system=self.system,
            configured=self.configured,
            instructed=self.instructed,
            found_tools=self.found_tools,
            agent=self.agent,
            data=dict(self.data),
            removed=self.removed,
            variables=self.variables,
            acted=self.acted,
            has_full_results=self.has_full_results,
        )

    @property
    def has_full_results(self) -> bool:
        return bool(self.full_results or (self.opened_at and self.opened_at.has_full_results))

    def within(self, cut: Compacted) -> Compacted:
        """A recorded cut, with indexes into `messages`."""
        return replace(
            cut, start=max(cut.start - self.skipped, 0), cleared=max(cut.cleared - self.skipped, 0)
        )

    def to_record(self, cut: Compacted) -> Compacted:
        """The reverse of `within`."""
        old = self.cut or Compacted(0, 0)
        start = cut.start + self.skipped if cut.start else old.start
        return replace(cut, start=start, cleared=cut.cleared + self.skipped if cut.cleared else old.cleared)

    def view_after(self, cut: Compacted) -> list[AnyMessage]:
        """What the model would see. The cut has indexes into `messages`."""
        skills = self.opened_at.skills if self.opened_at else []
        return compacted_view(self.messages, self.prompt_index, cut, skills)

    def apply(self, record: AnyRecord, position: int) -> None:
        self.status = None
        self.was_rejected = False
        match record:
            case ModelReplied():
                self._replied(record)
            case CallStarted():
                call = self.steps[record.call_id]
                call.start(position)
                call.ran_with, self.acted = record.args, True
            case CallFinished():
                self._finished(record)
            case RunStarted():
                self._started(record, position)
            case Configured():
                self.configured = record
            case RunEnded(status="completed" | "paused"):
                super().apply(record, position)
                self.delivered = self.delivered or record
            case RunEnded() if record.is_rejection:
                super().apply(record, position)
                self.was_rejected = not self.usages and self._decided_at < self.run_position
            case ReplyRejected():
                self.spent.rejections += 1
                self._add(HumanMessage(record.feedback))
            case Steered():
                self._add(record.message)
            case ApprovalAsked():
                self._ask(record.call_id, record.pending, record.usage)
            case Decided():
                self._decided_at = position
                value = record.approved if record.answer is UNSET else record.answer
                answer = Answer(value, None if record.approved else record.reason, record.args)
                self._decide(record.call_id, record.pending_id, answer)
                self.delivered = self.delivered if self.answer else None
            case CallKept():
                self.steps[record.call_id].keep(record.call, record.value, record.awaited)
            case HandoffRefused():
                self.agent = record.agent
                self._add(HumanMessage(HANDOFF_REFUSED))
            case Compacted():
                self.cut = record
                self.view = self.view_after(self.within(record))
                self.view_skipped = max(self.skipped - record.start, 0)
                self.view_tokens = sum(map(tokens, self.view))
                self._charge(record.usage)
            case Instructed():
                self._instructed(record)
            case ToolsFound():
                self.found_tools = record.tools
            case _:
                super().apply(record, position)

    def fits(self, record: FileChanged | Checkpointed | Compacted) -> bool:
        if not isinstance(record, Compacted):
            return True
        numbers = (record.start, record.cleared, record.clip)
        are_counts = all(type(number) is int and number >= 0 for number in numbers)
        return (
            are_counts
            and isinstance(record.summary, str)
            and record.start <= self.skipped + len(self.messages)
        )

    def _add(self, message: AnyMessage) -> None:
        self.answer = self.delivered = None
        self.messages.append(message)
        self.view.append(message)
        if type(message) is ToolMessage and is_skill(message) and message.content not in self.skills:
            self.skills = [*self.skills, message.content]
        self.view_tokens += tokens(message)

    def _instructed(self, record: Instructed) -> None:
        if self.instructed and self.instructed.tag not in ("", record.tag):  # They were another agent's.
            self.view = [message for message in self.view if not isinstance(message, Instructions)]
            self.view_tokens = sum(map(tokens, self.view))
        self.instructed = record
        if record.late:
            self.view.append(message := late_instructions(record))
            self.view_tokens += tokens(message)

    def _started(self, record: RunStarted, position: int) -> None:
        if self.messages and not (self.steps or self.calls):
            self.bookmarks.append(self._bookmark(record, position))
        self.steps = {id: call for id, call in self.steps.items() if record.keeps_pending and call.pending}
        self._close_turn()
        self._begin(record, position)
        self.run_index = len(self.messages)
        messages = [*self._inherited[: record.inherited], *record.messages]
        # Those that come with a prompt replace those that came with an earlier one.
        self.system = [m.content for m in messages if isinstance(m, SystemMessage)] or self.system
        for message in messages:
            if isinstance(message, SystemMessage):
                continue
            if isinstance(message, HumanMessage):
                self.prompt_index = len(self.messages)
            elif isinstance(message, AIMessage):
                self.call_ids.update(call["id"] for call in message.tool_calls)
            self._add(message)
        self.prompt_end = len(self.messages)

    def _replied(self, record: ModelReplied) -> None:
        reply = record.message
        if self.calls:  # A hook has answered for a run that was in the middle of a turn.
            self.steps = {id: call for id, call in self.steps.items() if id not in self.calls}
            self._close_turn()
        first = reply.usage.parts[0] if reply.usage.parts else reply.usage
        if (
            first.input_tokens and not reply.provider_calls
        ):  # Search results count as input, and are not in the view.
            self.measured = (self.view_tokens, first.input_tokens)
        self._add(reply)
        self.answer = None if reply.tool_calls else reply
        self._charge(reply.usage)
        self.spent.steps += 1
        self._unfinished = len(reply.tool_calls)
        for index, call in enumerate(reply.tool_calls):
            origin = (self.run.run if self.run else "", record.at, self.skipped + len(self.messages), index)
            self.calls[call["id"]] = self.steps[call["id"]] = OpenCall(call, origin)
            self.call_ids.add(call["id"])

    def _finished(self, record: CallFinished) -> None:
        call = self.steps.pop(record.message.tool_call_id)
        call.result = record.message
        if record.full is not None:
            self.full_results[call.id] = record.full
        if record.value is not None:
            self.values[call.id] = record.value
            if isinstance(record.value, dict) and "variables" in record.value:
                self.variables = record.value["variables"]
        self.handoff = record.handoff or self.handoff
        self._charge(record.usage, record.excused)
        if call.id in self.calls:
            self._unfinished -= 1
        else:
            # Providers want a result right after its call, so the call is shown again.
            again: ToolCall = {"id": f"{call.id}_late", "name": call.name, "args": call.args}
            result = replace(record.message, tool_call_id=again["id"])
            self._late += [HumanMessage(NO_LONGER_WAITING), AIMessage("", [again]), result]
        if not self._unfinished:
            self._count_failures()
            self._close_turn()

    def _count_failures(self) -> None:
        failures = self.spent.failures
        for call in self.calls.values():
            if call.result and not call.result.is_error:
                failures.clear()
                return
        for same in {msgspec.json.encode((c.name, c.args), order="sorted") for c in self.calls.values()}:
            failures[same] = failures.get(same, 0) + 1

    def _close_turn(self) -> None:
        for message in (*self._results(), *self._late) if self.calls else self._late:
            self._add(message)
        self.calls, self._late, self._unfinished = {}, [], 0
        self.agent, self.handoff = self.handoff or self.agent, None

    def _results(self, *, waiting: str = STILL_WAITING) -> list[ToolMessage]:
        """The open turn's results in the model's order. A call that has none gets the truth about it."""
        results = []
        for id, call in self.calls.items():
            note = NEVER_RAN if call.started_at is None else UNKNOWN_OUTCOME
            note = waiting if waiting and id in self.steps else note
            results.append(call.result or ToolMessage(note, id, call.name, note is not waiting))
        return results

    def history(self) -> list[AnyMessage]:
        """Every message, in a form that providers accept even in the middle of a turn."""
        return [*self.messages, *self._results(waiting=""), *self._late]

    @property
    def reply(self) -> AIMessage | None:
        """The latest run's last reply, with the text that its caller got."""
        replies = (m for m in reversed(self.messages[self.run_index :]) if isinstance(m, AIMessage))
        reply = self.answer or next(replies, None)
        if reply and self.delivered and self.delivered.content is not None:
            return replace(reply, content=self.delivered.content)
        return reply
