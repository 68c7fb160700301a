"""Rows from CSV, TSV, JSON and xlsx files as people save them, one row in memory at a time."""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import IO, Any, Literal, TypeAlias

from ferrule.documents.tables.columns import fold
from ferrule.documents.tables.doubts import Totals, continues_row, is_units, swallowed_rows
from ferrule.documents.tables.json_rows import ObjectArray, object_lines
from ferrule.documents.tables.two_row_header import is_lower_row, joined, needs_upper_row
from ferrule.errors import ConfigError, suggest
from ferrule.text.decoding import SAMPLE_BYTES, encoding_of, is_unicode, known_codec
from ferrule.text.safe import one_line

MAX_LINE_CHARS = 10_000_000
MAX_TITLE_ROWS = 50

Row: TypeAlias = dict[str, Any]
Cells: TypeAlias = tuple[int, list[str]]
"""A line's number and its cells."""
OddRows: TypeAlias = Literal["skip", "keep"] | None
"""What to do with a row of totals or of units. None refuses the file."""

# For a file of one column, whose commas are nobody's separators. Text does not hold this character.
_NO_SEPARATOR = "\uffff"


class Table:
    """`wanted` are names that the header is likely to hold, which tell it from a title above it.

    `hidden_rows` reads those of a sheet too. `joins_headers` makes one name of each column in a header of two rows.
    """

    def __init__(
        self,
        path: str,
        wanted: Collection[str],
        sheet: str | None,
        note: Callable[[str], None],
        encoding: str | None = None,
        *,
        odd_rows: OddRows = None,
        hidden_rows: bool = False,
        joins_headers: bool = False,
    ) -> None:
        self._odd_rows, self._hidden_rows, self._joins_headers = odd_rows, hidden_rows, joins_headers
        self._path, self._sheet, self._note = path, sheet, note
        self._encoding = encoding and known_codec(encoding, ConfigError)
        self._wanted = {fold(name) for name in wanted}

    def __iter__(self) -> Iterator[Row]:
        try:
            with open(self._path, "rb") as file:
                if not file.seekable():
                    raise ConfigError(f"{self._path} is a pipe. Save the rows to a file first.")
                yield from self._workbook(file) if file.read(4) == b"PK\x03\x04" else self._text(file)
        except OSError as error:
            raise ConfigError(f"Cannot read {self._path}: {error.strerror}. Check the path.") from error

    def _error(self, line: int, message: str) -> ConfigError:
        return ConfigError(f"{self._path}, line {line}: {message}")

    def _text(self, file: IO[bytes]) -> Iterator[Row]:
        file.seek(0)
        sample = file.read(SAMPLE_BYTES)
        encoding = self._encoding or encoding_of(sample)
        if encoding is None or self._sheet is not None:
            raise ConfigError(
                f"{self._path} has no sheets, as it is not an xlsx file. Leave the sheet out."
                if encoding
                else f"{self._path} is neither text nor xlsx. Save it as CSV, or as xlsx without a password."
            )
        if not self._encoding and not is_unicode(encoding):
            self._note(
                f"{self._path} was read as {encoding}, which is a guess: {_guessed_words(sample, encoding)}. "
                "If those words look wrong, save the file as UTF-8."
            )
        file.seek(0)
        with io.TextIOWrapper(file, encoding, "replace") as text:
            if re.match(r"\s*\[\s*[{\]]", text.read(4096)):
                text.seek(0)
                yield from ObjectArray(text, MAX_LINE_CHARS, self._error)
                return
            text.seek(0)
            lines = self._lines(text)
            head = list(itertools.islice(lines, 4 * MAX_TITLE_ROWS))
            if head and head[0][1].startswith("```"):  # Copied from a chat, with its fence.
                head = [line for line in head[1:] if line[1].strip() != "```"]
                lines = (line for line in lines if line[1].strip() != "```")
            first = next((line.strip() for _, line in head if line.strip()), "")
            is_json = self._path.lower().endswith((".json", ".jsonl", ".ndjson"))
            if is_json or re.match(r'\{\s*("|\}|$)|\[\s*(\{|$)', first):
                yield from object_lines(itertools.chain(head, lines), self._error)
                return
            declared = re.fullmatch(r'"?sep=(.)"?[,;\t]*\n?', head[0][1] if head else "", re.IGNORECASE)
            head = head[1:] if declared else head
            dialect = self._dialect(head, [declared[1]] if declared else ["\t", ",", ";", "|", _NO_SEPARATOR])
            yield from self._under_header(self._split(itertools.chain(head, lines), *dialect))

    def _dialect(self, head: list[tuple[int, str]], separators: list[str]) -> tuple[str, bool, int]:
        """The separator, whether the header shows that spaces after it are only for the eye, and its width."""
        samples: dict[str, list[Cells]] = {separator: [] for separator in separators}
        for separator, rows in samples.items():
            with contextlib.suppress(ConfigError):  # The sample may end inside a cell.
                rows.extend(self._split(head, separator, True))
        separator = max(samples, key=lambda one: self._find_header(samples[one])[0])
        rows = samples[separator]
        line, header = rows[self._find_header(rows)[1]] if rows else (0, [])
        if len(header) <= 1:
            return _NO_SEPARATOR, False, 1
        return separator, dict(head)[line].count(f"{separator} ") >= len(header) - 1, len(header)

    def _lines(self, text: IO[str]) -> Iterator[tuple[int, str]]:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARS + 1), ""), 1):
            if len(line) > MAX_LINE_CHARS:
                raise self._error(number, f"it has over {MAX_LINE_CHARS:,} characters. Shorten it.")
            # Old programs end their files with Ctrl-Z.
            yield number, line.removesuffix("\x1a")

    def _split(
        self, lines: Iterable[tuple[int, str]], separator: str, padded: bool, width: int = 0
    ) -> Iterator[Cells]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
        taken: list[tuple[int, str]] = []

        def feed() -> Iterator[str]:
            for line in lines:
                taken.append(line)
                yield line[1]

        reader = csv.reader(feed(), delimiter=separator, strict=True, skipinitialspace=padded)
        while True:
            taken.clear()
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                if len(taken) > 1 or taken[0][1].count('"') % 2:
                    message = "a quote opens a cell and is not closed. Close it, or double it inside quotes."
                    raise self._error(taken[0][0], message) from error
                # Typed by hand, as in: "Dune" is long. Or there is a space after a closing quote.
                parts = re.findall(
                    rf'((?: *"(?:[^"]|"")*+")?[^{re.escape(separator)}\n]*).?', taken[0][1], re.S
                )
                cells = [_unquoted(part.strip()) for part in parts[:-1]]
            if len(taken) > 1 and swallowed_rows([line for _, line in taken], separator, width):
                raise self._error(
                    taken[0][0],
                    f"a quote opens a cell that ends on line {taken[-1][0]}, but each of these lines looks like a "
                    'row. If the quotes are text, write them as in "6"" wide". If not, save the file as xlsx.',
                )
            if any(cell.strip() for cell in cells):
                yield taken[0][0], cells

    def _workbook(self, file: IO[bytes]) -> Iterator[Row]:
        from ferrule.documents.tables.workbook import open_sheets

        left_out: dict[str, int] = {}
        with open_sheets(file, self._path, None if self._hidden_rows else left_out.__setitem__) as (
            sheets,
            hidden,
        ):
            if self._sheet is not None and self._sheet not in sheets:
                raise ConfigError(
                    f"{self._path} has no sheet {self._sheet!r}. {suggest(self._sheet, sheets)}"
                )
            names = [self._sheet] if self._sheet else [name for name in sheets if name not in hidden]
            heads = {name: list(itertools.islice(sheets[name], 2 * MAX_TITLE_ROWS)) for name in names}
            hits = {name: self._find_header(head)[0][0] for name, head in heads.items() if head}
            best = [name for name in hits if hits[name] == max(hits.values())]
            if len(best) > 1:
                raise ConfigError(
                    f"{self._path} has several sheets: {', '.join(best)}. Choose one with --sheet."
                )
            for name in best:
                if len(hits) > 1:
                    self._note(f"Reading the sheet {name!r}, which has the prompt's columns.")
                yield from self._under_header(itertools.chain(heads[name], sheets[name]), ragged=True)
                if name in left_out:
                    self._note(
                        f"Hidden rows are left out: {left_out[name]:,}. Unhide them to have them read."
                    )

    def _find_header(self, rows: list[Cells]) -> tuple[tuple[float, ...], int]:
        """How well the rows read as a table, and which is the header: the first that fits best."""
        if not rows:
            return (-1,), 0
        widths = [_width(cells) for _, cells in rows]
        usual = max(Counter(widths).items(), key=lambda item: (item[1], item[0]))[0]
        fits = [
            (len(self._wanted & {fold(cell) for cell in cells if len(cell) <= 500}), width >= usual)
            for (_, cells), width in zip(rows[: MAX_TITLE_ROWS + 1], widths, strict=False)
        ]
        at = fits.index(max(fits))
        size = len(rows[at][1])
        even = sum(len(cells) == size for _, cells in rows[at:]) / len(rows)
        return (fits[at][0], size > 1, even, size), at

    def _header_rows(self, rows: list[list[str]], at: int) -> tuple[int, int]:
        """The first and the last, given the row that fits best."""
        if at and needs_upper_row(rows[at - 1], rows[at]):
            return at - 1, at
        header, *rest = rows[at:]
        if len(rest) > 1 and is_lower_row(header, rest[0], rest[1:]):
            return at, at + 1
        return at, at

    def _under_header(self, rows: Iterator[Cells], *, ragged: bool = False) -> Iterator[Row]:
        head = list(itertools.islice(rows, 2 * MAX_TITLE_ROWS))
        if not head:
            return
        at = self._find_header(head)[1]
        top, at = self._header_rows([cells for _, cells in head], at) if self._joins_headers else (at, at)
        header = joined(head[top][1], head[at][1]) if top < at else head[at][1]
        if top:  # It may say what the numbers mean, as in "in thousands".
            above = one_line("; ".join(" ".join(cells) for _, cells in head[:top]), 200)
            self._note(f"The header is on line {head[top][0]}. What stands above it is left out: {above}")
        if top < at:
            self._note(f"Lines {head[top][0]} and {head[at][0]} are read as one header.")
        names, width = _column_names(header), _width(header)
        header_rows = [cells for _, cells in head[top : at + 1]]
        first, below = head[at + 1 : at + 2], [cells for _, cells in head[at + 2 :]]
        units = next((line for line, cells in first if is_units(cells, header, below)), None)
        totals, previous = Totals(), None
        for line, cells in itertools.chain(head[at + 1 :], rows):
            if cells in header_rows and width > 1:
                self._note(f"Line {line} repeats the header, and is left out.")
                continue
            odd = self._odd_rows != "keep" and (line == units or totals.sees(cells))
            if odd:
                self._skip_or_refuse(line, cells, "units or more headers" if line == units else "totals")
                continue
            if not ragged and previous and continues_row(previous[1], cells, width):
                raise self._error(
                    line,
                    f"{one_line(cells[0], 40)!r} looks like the rest of line {previous[0]}, as a row has {width} "
                    "cells. Put quotes around a cell that has a line break, give a short row its empty cells, "
                    "or delete a line that is no row.",
                )
            previous = line, cells
            if not ragged and len(cells) > len(header) and _width(cells) > width:
                raise self._error(
                    line,
                    f"it has {len(cells)} cells under {width} headers, ending in {one_line(cells[-1], 40)!r}. "
                    "Put quotes around a cell that holds the separator, or add a header.",
                )
            pairs = enumerate(itertools.zip_longest(names, cells, fillvalue=""), 1)
            yield {name or f"column {place}": cell for place, (name, cell) in pairs if name or cell.strip()}

    def _skip_or_refuse(self, line: int, cells: list[str], kind: str) -> None:
        shown = one_line(", ".join(cell for cell in cells if cell.strip()), 60)
        if self._odd_rows is None:
            raise self._error(
                line,
                f"this looks like a row of {kind}: {shown}. Add --odd-rows skip to leave such rows out, "
                "or --odd-rows keep to have them answered.",
            )
        self._note(f"Line {line} is left out as a row of {kind}: {shown}")


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")*+"', cell) else cell


def _width(cells: list[str]) -> int:
    return max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _column_names(header: list[str]) -> list[str]:
    """Headers that occur twice are all numbered, so that a prompt cannot get the wrong one unawares."""
    counts, seen, names = Counter(header), Counter[str](), []
    for name in header:
        seen[name] += 1
        names.append("" if not name.strip() else f"{name} ({seen[name]})" if counts[name] > 1 else name)
    return names


def _guessed_words(sample: bytes, encoding: str) -> str:
    """The first few that another code page would spell differently."""
    words = re.findall(r'[^\s,;|"]+', sample.decode(encoding, "ignore"))
    distinct = dict.fromkeys(word for word in words if not word.isascii())
    return ", ".join(one_line(word, 20) for word in itertools.islice(distinct, 6))
