"""The records of a journal. This is a public, stored format: see docs/journal.md before changing it."""

from typing import Any, ClassVar, Literal, TypeAlias

import msgspec
from msgspec import UNSET, Struct

from ferrule.errors import StoreError
from ferrule.journal.base import FORMAT_VERSION as FORMAT_VERSION
from ferrule.journal.base import Pending as Pending
from ferrule.journal.base import Reason as Reason
from ferrule.journal.base import Record as Record
from ferrule.journal.graph_records import GraphRecord
from ferrule.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from ferrule.runtime.protected import redact
from ferrule.usage import Usage

Status: TypeAlias = Literal["completed", "paused", "limited", "failed", "cancelled"]


class RunStarted(Record, frozen=True, tag="run_started"):
    type: ClassVar[Literal["run_started"]] = "run_started"
    run: str
    messages: list[AnyMessage]
    agent: str = ""
    origin: dict[str, Any] | None = None
    """How the command line can rebuild the agent."""
    output_schema: dict[str, Any] | None = None
    """A schema given for this run alone."""
    user: str | None = None
    had_deps: bool = False
    inherited: int = 0
    """How many messages come before `messages`. They are the first of the graph around this run."""
    checked: bool = False
    """The input has passed the agent's guardrails."""
    keeps_pending: bool = False
    """Calls that wait for a decision go on waiting, instead of being dropped."""
    settings: dict[str, Any] | None = None
    """What this run's caller chose for its requests: `tools` of its own, `tool_choice` and `sampling`."""


class Resumed(Record, frozen=True, tag="resumed"):
    """A run that had stopped goes on."""

    type: ClassVar[Literal["resumed"]] = "resumed"
    retries: bool = False
    """A person was told of its failure, so a step that failed runs again unasked."""


class Steered(Record, frozen=True, tag="steered"):
    """The user said more while the run was under way."""

    type: ClassVar[Literal["steered"]] = "steered"
    message: HumanMessage


class Configured(Record, frozen=True, tag="configured"):
    """What the model is told from here on. Written when it differs from the session's last."""

    type: ClassVar[Literal["configured"]] = "configured"
    model: str
    system: str
    tools: list[dict[str, Any]]


class Instructed(Record, frozen=True, tag="instructed"):
    """What an agent's instruction functions gave. Written when it changes, and when it must be said again."""

    type: ClassVar[Literal["instructed"]] = "instructed"
    agent: str
    texts: list[str]
    late: tuple[int, ...] = ()
    """Which of `texts` the model is sent at this point of the history. The others are in the system message."""
    tag: str = ""
    """What the late ones are wrapped in. It is random, so that a user or a tool cannot imitate them."""


class ToolsFound(Record, frozen=True, tag="tools_found"):
    """The tools of a search that are offered from here on."""

    type: ClassVar[Literal["tools_found"]] = "tools_found"
    tools: dict[str, str]
    """By name: the id of the call that found it, or "" if the model called it without a search."""


class ModelReplied(Record, frozen=True, tag="model_replied", gc=False):
    type: ClassVar[Literal["model_replied"]] = "model_replied"
    message: AIMessage
    seconds: float = 0.0


class ModelUsed(Record, frozen=True, tag="model_used"):
    """Requests whose replies are not in the history: a step's own, or one whose answer was blocked."""

    type: ClassVar[Literal["model_used"]] = "model_used"
    usage: Usage


class ReplyRejected(Record, frozen=True, tag="reply_rejected"):
    """The last reply was no usable answer, and `feedback` tells the model why."""

    type: ClassVar[Literal["reply_rejected"]] = "reply_rejected"
    feedback: str


class ApprovalAsked(Record, frozen=True, tag="approval_asked"):
    """What the call waits for: one question about itself, or those of the runs nested in it."""

    type: ClassVar[Literal["approval_asked"]] = "approval_asked"
    call_id: str
    pending: list[Pending]
    usage: Usage | None = None
    """What its nested runs have used so far."""


class Decided(Record, frozen=True, tag="decided"):
    type: ClassVar[Literal["decided"]] = "decided"
    call_id: str
    pending_id: str
    approved: bool
    reason: str = ""
    args: dict[str, Any] | None = None
    """Arguments that replace the model's."""
    answer: Any = UNSET
    """To a question whose reason is "input"."""
    by: str | None = None
    checked: bool = False
    """It has passed the agent's guardrails."""


class CallStarted(Record, frozen=True, tag="call_started", gc=False):
    type: ClassVar[Literal["call_started"]] = "call_started"
    call_id: str
    name: str
    args: dict[str, Any]
    """Those that it runs with, after any hook."""
    effects: list[str] = []  # noqa: RUF012 (msgspec copies an empty default)


class CallKept(Record, frozen=True, tag="call_kept"):
    """The result of a `once` call in a tool."""

    type: ClassVar[Literal["call_kept"]] = "call_kept"
    call_id: str
    call: int
    """Its place among the tool's `once` calls, from 0."""
    value: Any
    awaited: bool = False


class StateChanged(Record, frozen=True, tag="state_changed"):
    """Keys of `context.state` that were set or removed."""

    type: ClassVar[Literal["state_changed"]] = "state_changed"
    values: dict[str, Any]
    removed: tuple[str, ...] = ()


class FileChanged(Record, frozen=True, tag="file_changed"):
    """Written before a file tool changes a file. Putting `old` at bytes `start:end` undoes the change."""

    type: ClassVar[Literal["file_changed"]] = "file_changed"
    call_id: str
    path: str
    before: str | None
    """SHA-256 of the content; None where there was no file."""
    after: str | None
    start: int = 0
    end: int = 0
    old: bytes = b""
    mode: int | None = None


class Checkpointed(Record, frozen=True, tag="checkpointed"):
    """Written before a command runs in `root`, and again afterwards if files changed. The copies are kept apart."""

    type: ClassVar[Literal["checkpointed"]] = "checkpointed"
    call_id: str
    root: str
    checkpoint: str
    contained: bool = False
    """The command could reach nothing that checkpoints do not cover."""
    changed: list[str] = []  # noqa: RUF012
    """The first 1,000 paths, relative to `root`."""


class CallFinished(Record, frozen=True, tag="call_finished", gc=False):
    type: ClassVar[Literal["call_finished"]] = "call_finished"
    message: ToolMessage
    seconds: float = 0.0
    full: str | None = None
    """The whole result, when the message holds only a part."""
    usage: Usage | None = None
    """What its nested runs used."""
    excused: int = 0
    """How many of its requests came before a limit was hit, and so do not count against the new budget."""
    handoff: str | None = None
    """The agent that has the conversation from here on."""
    value: Any = None
    """What a script gets of the result, the variables that one left, or the `Command` that a tool gave its graph."""
    no_effect: bool = False
    """The tool was refused before it changed anything, or had nothing to change."""


class HandoffRefused(Record, frozen=True, tag="handoff_refused"):
    """A hook of the agent that was handed the conversation raised, so `agent` has it again."""

    type: ClassVar[Literal["handoff_refused"]] = "handoff_refused"
    agent: str


class Compacted(Record, frozen=True, tag="compacted"):
    """Sets what the model sees of the history. Each number is an index into the session's messages."""

    type: ClassVar[Literal["compacted"]] = "compacted"
    start: int
    """`summary` stands in for the messages before this one."""
    cleared: int
    """Tool output before this message is left out."""
    summary: str = ""
    clip: int = 0
    """When not 0, no message present at this point shows more characters."""
    usage: Usage | None = None


class RunEnded(Record, frozen=True, tag="run_ended"):
    """A run stopped. Unless it completed, resuming adds more records to the same run."""

    type: ClassVar[Literal["run_ended"]] = "run_ended"
    status: Status
    detail: str = ""
    seconds: float = 0.0
    content: str | None = None
    """The text that was delivered, where a hook made it differ from the last reply's.

    Of a run that was cancelled or failed: as much of a reply as had been streamed. The model is not sent it.
    """
    output: Any = UNSET
    """The value that was delivered, as JSON, where a hook changed the answer."""
    error: dict[str, Any] | None = None
    """If one of Ferrule's own errors ended it: its `class`, and its `limit`, `status` and `retryable`."""

    @property
    def is_rejection(self) -> bool:
        """Whether the provider refused the request for what it held."""
        error = self.error or {}
        return error.get("class") == "ModelError" and error.get("status") in (400, 413, 415, 422)


class Rewound(Record, frozen=True, tag="rewound"):
    """The session goes on as if it held only its first `to` records."""

    type: ClassVar[Literal["rewound"]] = "rewound"
    to: int


AnyRecord: TypeAlias = (
    RunStarted
    | Resumed
    | Steered
    | Configured
    | Instructed
    | ToolsFound
    | ModelReplied
    | ModelUsed
    | ReplyRejected
    | ApprovalAsked
    | Decided
    | CallStarted
    | CallKept
    | StateChanged
    | FileChanged
    | Checkpointed
    | CallFinished
    | HandoffRefused
    | Compacted
    | RunEnded
    | Rewound
    | GraphRecord
)


class _Version(Struct):
    v: int


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(AnyRecord).decode


def encode_record(record: AnyRecord) -> str:
    """One line of JSON."""
    try:
        line = redact(_encode(record).decode())
        _decode(line)  # Encoding checks no types, and one unreadable record would cost the whole session.
        return line
    except (TypeError, ValueError, RecursionError) as error:
        raise StoreError(f"A {record.type} record cannot be stored: {error}. Use JSON data only.") from error


def decode_record(data: bytes | str) -> AnyRecord:
    try:
        record: AnyRecord = _decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        try:
            _check_version(msgspec.json.decode(data, type=_Version).v)
        except (msgspec.DecodeError, UnicodeDecodeError):
            error.add_note("The record has no version.")
        raise StoreError(
            f"A journal record is corrupt ({error}). Restore the store from a backup."
        ) from error
    _check_version(record.v)
    return record


def _check_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise StoreError(
            f"This session has records of format {version}, written by a newer Ferrule; "
            f"this one reads up to format {FORMAT_VERSION}. Upgrade Ferrule to open it."
        )
