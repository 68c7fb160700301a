"""CSV, xlsx and Parquet files copied into the tables of a SQLite file. This runs in the converter's process."""

import datetime
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from decimal import Decimal
from typing import Any

from ferrule.documents.column_types import Column, decimal_commas
from ferrule.documents.document import DocumentError
from ferrule.documents.reader import ZIP
from ferrule.documents.tables.tables import Table
from ferrule.errors import needs_extra
from ferrule.text.safe import one_line, storable
from ferrule.text.values import to_text

MAX_REMARKS = 20


def load(paths: list[str], target: str) -> list[str]:
    """Gives what a reader of the tables should know, such as a file or a row that was left out."""
    remarks: dict[str, None] = {}
    with closing(sqlite3.connect(target, isolation_level=None)) as db:
        db.execute("PRAGMA synchronous = OFF")
        for path in paths:
            name, notes = os.path.basename(path), list[str]()
            try:
                db.execute("BEGIN")
                with db:
                    for table, columns, rows in _tables(path, notes):
                        _create(db, table, columns, rows, notes)
            except BaseException as error:  # A library in Rust raises even what is no Exception.
                reason = one_line(str(error).replace(path, name) or type(error).__name__, 400)
                if len(paths) == 1:
                    raise DocumentError(f"cannot be read as a table: {reason}") from None
                notes = [f"It is left out: {reason}"]
            remarks |= dict.fromkeys(storable(f"{name}: {note.replace(path, 'It')}") for note in notes)
    more = [f"There are {len(remarks) - MAX_REMARKS:,} more remarks."] * (len(remarks) > MAX_REMARKS)
    return [*remarks][:MAX_REMARKS] + more


_Table = tuple[str, list[tuple[str, str]], Iterable[list[Any]]]
"""Its name, the names and types of its columns, and its rows."""


def _tables(path: str, notes: list[str]) -> Iterator[_Table]:
    stem = os.path.splitext(os.path.basename(path))[0]
    with open(path, "rb") as file:
        start = file.read(4)
        sheets: list[Any] = [None]
        if start == ZIP:
            from ferrule.documents.tables.workbook import open_sheets

            with open_sheets(file, path, None) as (every, hidden):
                sheets = [name for name, rows in every.items() if name not in hidden and next(rows, None)]
            notes += [f"The sheet {name!r} is hidden, and is left out." for name in sorted(hidden)]
    if start == b"PAR1":
        yield stem, *_parquet(path)
        return
    for sheet in sheets:
        table = Table(path, (), sheet, notes.append, odd_rows="skip", hidden_rows=True, joins_headers=True)
        yield f"{stem}_{sheet}" if len(sheets) > 1 else stem, *_typed(table, notes)


def _typed(table: Table, notes: list[str]) -> tuple[list[tuple[str, str]], Iterable[list[Any]]]:
    """The file is read twice, since a column's type depends on all its cells."""
    columns: dict[str, Column] = {}
    for row in table:
        for name, cell in row.items():
            (columns.get(name) or columns.setdefault(name, Column(name))).see(to_text(cell))
    commas = decimal_commas(columns.values())
    for column in columns.values():
        notes += column.settle(commas)
    rows = ([one.value(to_text(row.get(name, ""))) for name, one in columns.items()] for row in table)
    return [(name, column.type) for name, column in columns.items()], rows


def _parquet(path: str) -> tuple[list[tuple[str, str]], Iterable[list[Any]]]:
    with needs_extra("documents", "Parquet"):
        from arro3.core import DataType
        from arro3.io import read_parquet

    def type_of(kind: DataType) -> str:
        if DataType.is_integer(kind) or DataType.is_boolean(kind):
            return "INTEGER"
        return "REAL" if DataType.is_floating(kind) or DataType.is_decimal(kind) else "TEXT"

    reader = read_parquet(path)
    columns = list(zip(reader.schema.names, map(type_of, reader.schema.types), strict=True))
    batches = (zip(*(column.to_pylist() for column in batch.columns), strict=True) for batch in reader)
    return columns, (list(map(_plain, row)) for batch in batches for row in batch)


def _plain(value: Any) -> Any:
    match value:
        case None | str() | float() | bytes():
            return value
        case int() | Decimal():
            return value if isinstance(value, int) and value < 1 << 63 else float(value)
        case datetime.date() | datetime.time():
            return str(value)
    return to_text(value)


def _create(
    db: sqlite3.Connection,
    name: str,
    columns: list[tuple[str, str]],
    rows: Iterable[list[Any]],
    notes: list[str],
) -> None:
    if not columns:
        notes.append("It has no rows.")
        return
    # A name that needs no quotes saves the model a failed query.
    plain = re.sub(r"^(?=\d|sqlite_|$)", "t_", re.sub(r"\W+", "_", name).strip("_"), flags=re.IGNORECASE)
    table = _unique(plain, {taken.lower() for [taken] in db.execute("SELECT name FROM sqlite_master")})
    taken: set[str] = set()
    declared = ", ".join(f"{_unique(' '.join(column.split()), taken)} {kind}" for column, kind in columns)
    db.execute(f"CREATE TABLE {table} ({declared})")
    db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", rows)


def _unique(name: str, taken: set[str]) -> str:
    """Quoted. SQLite's names ignore case."""
    chosen, number = name, 1
    while chosen.lower() in taken:
        chosen = f"{name}_{(number := number + 1)}"
    taken.add(chosen.lower())
    return '"' + storable(chosen).replace('"', '""') + '"'
