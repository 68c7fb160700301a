"""Results as CSV, TSV or xlsx, and results read back from such a file after a person has copied or edited it."""

import contextlib
import csv
import hashlib
import io
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from ferrule.batch.results import MAX_ROWS, LineIndex, Outcome
from ferrule.documents.tables.tables import Table
from ferrule.errors import ConfigError
from ferrule.text.safe import clip
from ferrule.text.values import to_text

MAX_XLSX_ROWS = 1_048_575
MAX_XLSX_CELL_CHARS = 32_767

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_OWN_COLUMNS = ("row", "content", "output", "error")


def write_spreadsheet(index: LineIndex, name: str, file: IO[bytes]) -> None:
    """The outcomes, with a column for each field of a structured answer. The end of `name` tells the format."""
    if name.lower().endswith(".xlsx"):
        return _write_xlsx(_table(index), file)
    # Without the byte order mark, Excel reads the file in the machine's code page.
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")
    writer = csv.writer(text, delimiter="\t" if name.lower().endswith(".tsv") else ",", quoting=csv.QUOTE_ALL)
    writer.writerows(map(_without_formula, cells) for cells in _table(index))
    text.detach()
    return None


def file_digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _table(index: LineIndex) -> Iterator[list[Any]]:
    inputs: dict[str, None] = {}
    fields: dict[str, None] = {}
    for outcome in index:
        inputs.update(dict.fromkeys(outcome.input))
        fields.update(dict.fromkeys(_fields(outcome)))
    own = ["content", "output", *(f"output.{name}" for name in fields), "error"]
    yield ["row", *(f"input.{name}" if name in ("row", *own) else name for name in inputs), *own]
    for outcome in index:
        given = map(outcome.input.get, inputs)
        parts = map(_fields(outcome).get, fields)
        yield [outcome.row, *given, outcome.content, outcome.output, *parts, outcome.error]


def _fields(outcome: Outcome) -> dict[str, Any]:
    return outcome.output if isinstance(outcome.output, dict) else {}


def _without_formula(value: Any) -> str:
    text = to_text(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _write_xlsx(rows: Iterator[list[Any]], file: IO[bytes]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("Results")
    sheet.freeze_panes = "A2"

    def as_cell(value: Any) -> Any:
        # A spreadsheet keeps 15 digits of a number.
        if value is None or (isinstance(value, int | float) and abs(value) < 1e15):
            return value
        cell = WriteOnlyCell(sheet, _NOT_IN_XML.sub("\ufffd", clip(to_text(value), MAX_XLSX_CELL_CHARS)))
        cell.data_type, cell.number_format = "s", "@"  # Text, also after someone edits the cell.
        return cell

    for cells in rows:
        sheet.append([as_cell(value) for value in cells])
    book.save(file)


def read_spreadsheet(path: str) -> Iterator[Outcome]:
    """In the file's order. It has no usage, time or calls, and its input is all text."""
    is_xlsx, seen = path.lower().endswith(".xlsx"), bytearray()
    table = Table(path, _OWN_COLUMNS, None, lambda note: None, odd_rows="keep", hidden_rows=True)
    for place, written in enumerate(table, 1):
        cells = (
            written
            if is_xlsx
            else {_without_apostrophe(name): _without_apostrophe(text) for name, text in written.items()}
        )
        number = str(cells.pop("row", place)).strip()
        if "content" not in cells:
            raise ConfigError(f"{path} has no column 'content'. Name the output of a batch, or a copy of it.")
        row = int(number) if re.fullmatch(r"\d{1,8}", number) else 0
        seen += bytes(max(min(row, MAX_ROWS) + 1 - len(seen), 0))
        if not 1 <= row <= MAX_ROWS or seen[row]:
            raise ConfigError(
                f"{path} has {number!r} in the column 'row'. Give each row a number of its own."
            )
        seen[row] = True
        content, output, error = cells.pop("content"), cells.pop("output", ""), cells.pop("error", "")
        given = {_input_name(name): text for name, text in cells.items() if not name.startswith("output.")}
        with contextlib.suppress(ValueError, RecursionError):
            output = json.loads(output or "null")
        yield Outcome(row, given, content, output, error or None, "failed" if error else "completed")


def _without_apostrophe(text: Any) -> Any:
    return text[1:] if isinstance(text, str) and text[:1] == "'" and _FORMULA.match(text, 1) else text


def _input_name(column: str) -> str:
    name = column.removeprefix("input.")
    return name if name in _OWN_COLUMNS or name.startswith("output.") else column
