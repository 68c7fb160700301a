"""Transactions on a SQLite file or on Postgres, in one dialect, for the index and for notes. They block.

Each transaction has a connection to itself, so any thread or process may share the data.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from ferrule.errors import StoreError

AT_ONCE = 500
"""How many values to put in one `IN (...)`."""


class Schema(NamedTuple):
    name: str
    """What it holds, as in "Give the notes a file of their own"."""
    application_id: int
    steps: Sequence[str]
    """The statements that lead to each format from the one before. {serial}, {bytes}, {vector} and {compact}
    stand for what the two databases spell differently."""


class Sql(Protocol):
    """Values are written as ?."""

    has_pgvector: bool

    def run(self, statement: str, *values: Any) -> list[Any]: ...
    def each(self, statement: str, *values: Any) -> Iterable[Any]: ...
    def many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None: ...


class Database(Protocol):
    def exists(self) -> bool: ...

    def transaction(self, *, write: bool = False) -> AbstractContextManager[Sql]:
        """Writers take turns. A reader sees one moment."""

    def claim(self, name: str) -> AbstractContextManager[bool]:
        """Whether this caller alone holds `name`. It never waits, and a killed holder lets go."""


def marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def in_groups(values: Sequence[Any], size: int = AT_ONCE) -> Iterator[Sequence[Any]]:
    return (values[start : start + size] for start in range(0, len(values), size))


def check_format(where: str, schema: Schema, version: int) -> None:
    if version > len(schema.steps):
        raise StoreError(f"{where} holds {schema.name} in format {version}, which is newer. Upgrade Ferrule.")
