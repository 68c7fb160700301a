"""The results file, a public format: see docs/batch.md before changing it. It is also the record of what is done."""

import csv
import io
import os
import re
from array import array
from collections.abc import Iterator
from typing import IO, Any, Literal

import msgspec

from ferrule.errors import ConfigError
from ferrule.text.values import to_text

FORMAT_VERSION = 1
MAX_ROWS = 10_000_000

_BOM = b"\xef\xbb\xbf"
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")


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
    """Digests of the prompt, the model, the schema and the agent, joined by dots."""
    v: int = FORMAT_VERSION


class Index:
    """Where each row's line starts in a results file: 8 bytes a row, and all that is held in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self._starts = array("q")
        self.end = 0
        """Where the last whole line ends."""

    def scan(self) -> "Index":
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
    return outcome


def real_path(out: str | os.PathLike[str]) -> str:
    return os.path.realpath(os.path.expanduser(out))


def work_folder(out: str) -> str:
    return f"{out}.batch"


def is_spreadsheet(out: str) -> bool:
    return out.lower().endswith((".csv", ".tsv"))


def lines_path(out: str) -> str:
    """A CSV file cannot be read back without loss, so it is made from JSON Lines that are kept beside it."""
    return f"{work_folder(out)}/results.jsonl" if is_spreadsheet(out) else out


def read_results(path: str | os.PathLike[str]) -> Iterator[Outcome]:
    """The outcomes in a batch's output, in the order of the input, also while the batch is unfinished."""
    source = lines_path(real_path(path))
    try:
        with open(source, "rb") as file:
            yield from Index(file).scan()
    except OSError as error:
        raise ConfigError(f"Cannot read {source}: {error.strerror}. Name the output of a batch.") from error


def spreadsheet(index: Index, separator: str) -> Iterator[bytes]:
    """The outcomes as CSV, with a column for each field of a structured answer."""
    inputs: dict[str, None] = {}
    fields: dict[str, None] = {}
    for outcome in index:
        inputs.update(dict.fromkeys(outcome.input))
        fields.update(dict.fromkeys(_fields(outcome)))
    own = ["content", "output", *(f"output.{name}" for name in fields), "error"]

    def line(cells: list[Any]) -> bytes:
        text = io.StringIO()
        csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL).writerow(map(_inert, cells))
        return text.getvalue().encode()

    # Without the byte order mark, Excel reads the file in the machine's code page.
    yield _BOM + line(["row", *(f"input.{n}" if n in ("row", *own) else n for n in inputs), *own])
    for outcome in index:
        given = map(outcome.input.get, inputs)
        parts = map(_fields(outcome).get, fields)
        yield line([outcome.row, *given, outcome.content, outcome.output, *parts, outcome.error])


def _fields(outcome: Outcome) -> dict[str, Any]:
    return outcome.output if isinstance(outcome.output, dict) else {}


def _inert(value: Any) -> str:
    text = to_text(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
