"""The results file, a public format: see docs/batch.md before changing it. It is also the record of what is done."""

import os
from array import array
from collections.abc import Iterator
from typing import IO, Any, Literal

import msgspec

from ferrule.errors import ConfigError
from ferrule.runtime.protected import redact

FORMAT_VERSION = 1
MAX_ROWS = 10_000_000

CUT_OFF = "The answer was cut off at the model's output limit. Raise the model's max_tokens."
EMPTY = "The answer is empty."
BLOCKED = "Blocked: "
"""Starts the error of a row that a guardrail stopped."""


class Call(msgspec.Struct, frozen=True):
    """A tool call of the row's agent, or of an agent that worked for it."""

    name: str
    args: dict[str, Any]
    ran: bool = False
    """False where it was refused, is waiting, or was answered by a hook."""
    failed: bool = False


class Outcome(msgspec.Struct, frozen=True):
    """One line of a results file."""

    row: int
    """From 1, counting neither the header nor blank rows."""
    input: dict[str, Any]
    content: str | None
    output: Any
    error: str | None
    status: Literal["completed", "failed", "paused"] = "completed"
    """The last two have an `error`."""
    truncated: bool = False
    usage: dict[str, int | float | None] = {}
    session: str | None = None
    job: str = ""
    """Digests of what decided the answer, joined by dots."""
    seconds: float | None = None
    calls: list[Call] = []
    v: int = FORMAT_VERSION

    @property
    def answer(self) -> Any:
        """The value under a schema, else the text."""
        return self.content if self.output is None else self.output


def failed_if_no_answer(outcome: Outcome) -> Outcome:
    """A run that completed with a cut-off or empty answer counts as failed."""
    is_empty = outcome.output is None and not (outcome.content or "").strip()
    if outcome.status != "completed" or not (outcome.truncated or is_empty):
        return outcome
    return msgspec.structs.replace(outcome, status="failed", error=CUT_OFF if outcome.truncated else EMPTY)


class LineIndex:
    """Where each row's line starts in a results file: 8 bytes a row, and all that is held in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self._starts = array("q")
        self.end = 0
        """Where the last whole line ends."""

    def scan(self) -> "LineIndex":
        self.file.seek(0)
        for number, line in enumerate(self.file, 1):
            if line.strip():
                try:
                    outcome = _decode(line)
                except (ValueError, RecursionError) as error:
                    # A kill can cut the last line short, and a power cut can leave zeros in its place.
                    if not line.endswith(b"\n") and b'{"row":'.startswith(line.rstrip(b"\0")[:7]):
                        break
                    raise ConfigError(
                        f"Line {number} of {self.file.name} is not a batch's result, so the file is left as it "
                        "is. Name another file, or mend or delete that line."
                    ) from error
                if outcome.v > FORMAT_VERSION:
                    raise ConfigError(f"{self.file.name} was written by a newer Ferrule. Upgrade to open it.")
                self.put(outcome.row, self.end)
            self.end += len(line)
        return self

    def put(self, row: int, start: int) -> None:
        self._starts.extend([-1] * (row - len(self._starts)))
        self._starts[row - 1] = start

    def append(self, outcome: Outcome) -> None:
        start = self.file.seek(0, os.SEEK_END)
        self.file.write(redact(msgspec.json.encode(outcome).decode()).encode() + b"\n")
        self.file.flush()
        self.put(outcome.row, start)

    @property
    def last(self) -> int:
        """No row has a higher number."""
        return len(self._starts)

    def drop(self, row: int) -> None:
        self.put(row, -1)

    def __contains__(self, row: int) -> bool:
        return row <= len(self._starts) and self._starts[row - 1] >= 0

    def rows(self) -> Iterator[int]:
        return (row for row, start in enumerate(self._starts, 1) if start >= 0)

    def line(self, row: int) -> bytes:
        self.file.seek(self._starts[row - 1])
        return self.file.readline().decode("utf-8-sig").rstrip().encode() + b"\n"

    def __getitem__(self, row: int) -> Outcome:
        return _decode(self.line(row))

    def __iter__(self) -> Iterator[Outcome]:
        return (self[row] for row in self.rows())


def _decode(line: bytes) -> Outcome:
    outcome = msgspec.json.decode(line.decode("utf-8-sig"), type=Outcome)
    if not 1 <= outcome.row <= MAX_ROWS:
        raise ValueError("no row has this number")
    return failed_if_no_answer(outcome)


def real_path(out: str | os.PathLike[str]) -> str:
    return os.path.realpath(os.path.expanduser(out))


def work_folder(out: str) -> str:
    return f"{out}.batch"


def is_spreadsheet(out: str) -> bool:
    return out.lower().endswith((".csv", ".tsv", ".xlsx"))


def lines_path(out: str) -> str:
    """A spreadsheet cannot be read back without loss, so it is made from JSON Lines that are kept beside it."""
    return f"{work_folder(out)}/results.jsonl" if is_spreadsheet(out) else out
