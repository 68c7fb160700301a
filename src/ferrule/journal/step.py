"""A step: anything that starts, may wait for someone, and finishes. Tool calls and graph nodes are steps.

A step's start is stored before it does anything, and its end before the run goes on. So whatever became of the
process, the journal puts each step in one of these phases:

    NEW ──ask──▶ ASKING ──approve──▶ APPROVED        ASKING ──deny──▶ DENIED ──▶ finished, unrun
    NEW, APPROVED or READY ──start──▶ RUNNING ──▶ finished
    RUNNING ──pause──▶ PAUSED ──answer──▶ READY
    RUNNING ──raise──▶ FAILED ──a person resumes──▶ READY

A step that is found RUNNING was cut off, and one that is found FAILED raised an error that nobody has been told
of. Either may have had its effect, so it runs again only if it is idempotent; otherwise its outcome is unknown, and
it asks. A step that paused stopped by itself, at a known place, and runs again from its first line. A finished step
leaves the fold, and its result is reused.

Starting uses an approval up. Each question has an id of its own, so no answer can serve twice.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from ferrule.journal.base import Pending
from ferrule.usage import Usage

if TYPE_CHECKING:
    from ferrule.journal.records import AnyRecord


class Phase(Enum):
    NEW = auto()
    ASKING = auto()
    APPROVED = auto()
    DENIED = auto()
    RUNNING = auto()
    PAUSED = auto()
    READY = auto()
    FAILED = auto()


class Action(Enum):
    CHECK = auto()
    """Run it, unless a policy wants approval first."""
    RUN = auto()
    WAIT = auto()
    SKIP = auto()
    DOUBT = auto()
    """Ask whether to run it again."""


_ACTIONS = {
    # phase         not idempotent  idempotent
    Phase.NEW:      (Action.CHECK,  Action.CHECK),
    Phase.ASKING:   (Action.WAIT,   Action.WAIT),
    Phase.APPROVED: (Action.RUN,    Action.RUN),
    Phase.DENIED:   (Action.SKIP,   Action.SKIP),
    Phase.RUNNING:  (Action.DOUBT,  Action.RUN),
    Phase.PAUSED:   (Action.WAIT,   Action.WAIT),
    Phase.READY:    (Action.RUN,    Action.RUN),
    Phase.FAILED:   (Action.DOUBT,  Action.RUN),
}  # fmt: skip


class Answer(NamedTuple):
    """A decision as it is stored."""

    value: Any
    """True or False, or any value for a question whose reason is "input"."""
    denial: str | None = None
    """The reason, perhaps empty, if it was a `Deny`."""
    args: dict[str, Any] | None = None


class Kept(NamedTuple):
    """The result of a `once` call, as it is stored."""

    value: Any
    awaited: bool


class Step(ABC):
    """A subclass says which records write each transition. The defaults stand on the class, as most never change."""

    phase = Phase.NEW
    started_at: int | None = None
    """The position of its first start, which names its nested sessions."""
    pending: Sequence[Pending] = ()
    """Its own question, or those of the runs nested in it."""
    shown: Pending | None = None
    """The question that `verdict` answers."""
    verdict: Answer | None = None
    """While it is APPROVED or DENIED."""
    was_approved = False
    decisions = 0
    answers: Sequence[Answer] = ()
    """To its own requests for input, in order."""
    inner_answers: Sequence[tuple[str, Answer]] = ()
    """For the runs nested in it, by pending id."""
    fresh_answers: Sequence[str] = ()
    """The ids of those that have come since it last paused."""
    kept: dict[int, Kept] | None = None
    usage: Usage | None = None
    """What its nested runs had used when it paused."""
    error = ""
    is_retried = False
    """A person who knew of its failure, or of its unknown outcome, asked for the next try."""

    def __init__(self, id: str, name: str) -> None:
        self.id, self.name = id, name

    def action(self, idempotent: bool) -> Action:
        return _ACTIONS[self.phase][idempotent]

    def start(self, position: int) -> None:
        if self.started_at is None:
            self.started_at = position
        self.phase, self.pending, self.verdict, self.is_retried = Phase.RUNNING, (), None, False
        self.error = ""

    def ask(self, pending: Sequence[Pending], usage: Usage | None) -> None:
        """A question about whether it may run, or the questions at which it stopped by itself."""
        self.pending, self.usage, self.verdict = pending, usage or self.usage, None
        self.fresh_answers = ()
        if not pending:
            self.phase = Phase.READY
        elif pending[0].id == self.question_id and pending[0].reason != "input":
            self.phase = Phase.ASKING
        else:
            self.phase = Phase.PAUSED

    def decide(self, id: str, answer: Answer) -> None:
        shown = next((question for question in self.pending if question.id == id), None)
        self.pending = [question for question in self.pending if question is not shown]
        if id != self.question_id:
            self.phase, self.inner_answers = Phase.READY, [*self.inner_answers, (id, answer)]
            self.fresh_answers = [*self.fresh_answers, id]
            return
        self.decisions += 1
        if shown and shown.reason == "input":
            self.phase, self.answers = Phase.READY, [*self.answers, answer]
        else:
            self.phase = Phase.APPROVED if answer.value else Phase.DENIED
            self.shown, self.verdict, self.pending = shown, answer, ()
            self.was_approved, self.is_retried = bool(answer.value), self.started_at is not None

    def keep(self, call: int, value: Any, awaited: bool) -> None:
        self.kept = self.kept or {}
        self.kept[call] = Kept(value, awaited)

    def fail(self, error: str) -> None:
        self.phase, self.error = Phase.FAILED, error

    def retry(self) -> None:
        """The run failed, and a person has resumed it."""
        if self.phase is Phase.FAILED:
            self.phase = Phase.READY
        self.is_retried = True

    @property
    @abstractmethod
    def question_id(self) -> str:
        """Of its own open question, or else its next."""

    @property
    @abstractmethod
    def key(self) -> str:
        """Its idempotency key: the same for every try."""

    @abstractmethod
    def ask_record(self, pending: list[Pending], usage: Usage | None = None) -> AnyRecord: ...

    @abstractmethod
    def decide_record(self, id: str, answer: Answer, by: str | None) -> AnyRecord: ...

    @abstractmethod
    def keep_record(self, call: int, value: Any, awaited: bool) -> AnyRecord: ...
