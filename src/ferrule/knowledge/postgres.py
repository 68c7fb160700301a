"""`database.Database` on Postgres."""

import hashlib
import os
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool

from ferrule.errors import StoreError
from ferrule.knowledge.database import Schema, Sql, check_format
from ferrule.runtime.protected import redact
from ferrule.stores.postgres_pool import describe, read_url
from ferrule.text.safe import one_line

MAX_CONNECTIONS = 8
KEPT_CONNECTIONS = 2
"""A search has several transactions, and opening a connection takes longer than any of them."""

_WORDS = {"serial": "bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "bytes": "bytea", "vector": "vector"}
_NEEDS_PGVECTOR = "Install pgvector on the server, and have an administrator run CREATE EXTENSION vector."


class Postgres:
    def __init__(self, url: str, schema: Schema) -> None:
        self._settings = read_url(url)
        self._where = describe(self._settings)
        self._schema = schema
        self._is_ready = False
        self._turn = threading.Semaphore(MAX_CONNECTIONS)
        self._idle: dict[int, list[psycopg.Connection[Any]]] = {}
        """By process, since a forked child must leave its parent's alone."""
        weakref.finalize(self, _close, self._idle)

    def exists(self) -> bool:
        return True

    @contextmanager
    def _connection(self) -> Iterator[psycopg.Connection[Any]]:
        try:
            idle = self._idle.setdefault(os.getpid(), [])
            # Without prepared statements it also works through PgBouncer.
            connection = _take_live(idle) or psycopg.connect(**self._settings, prepare_threshold=None)
            try:
                connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
                yield connection
                connection.commit()
            except BaseException:
                connection.close()
                raise
            if len(idle) < KEPT_CONNECTIONS:
                idle.append(connection)
            else:
                connection.close()
        except psycopg.Error as error:
            self._is_ready = False
            said = redact(one_line(str(error).partition("\n")[0], 300)).rstrip(".")
            advice = (
                _NEEDS_PGVECTOR if '"vector"' in said else "Check the URL, the server and this role's rights."
            )
            raise StoreError(
                f"Cannot keep the {self._schema.name} in {self._where}: {said}. {advice}"
            ) from None

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[Sql]:
        with self._turn, self._connection() as connection:
            if not self._is_ready:
                self._upgrade(connection)
                connection.commit()
                self._is_ready = True
            if write:
                connection.execute("SELECT pg_advisory_xact_lock(%s)", [self._schema.application_id])
            else:
                connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            yield _Postgres(connection)

    def _upgrade(self, connection: psycopg.Connection[Any]) -> None:
        sql, schema = _Postgres(connection), self._schema
        if self._version(sql) == len(schema.steps):
            return
        sql.run("SELECT pg_advisory_xact_lock(?)", _number("ferrule_formats"))
        sql.run(
            "CREATE TABLE IF NOT EXISTS ferrule_formats (name text PRIMARY KEY, version integer NOT NULL)"
        )
        for step in schema.steps[self._version(sql) :]:
            if "{vector}" in step:
                sql.run("CREATE EXTENSION IF NOT EXISTS vector")
            connection.execute(step.format(**_WORDS, compact=""))
        sql.run("DELETE FROM ferrule_formats WHERE name = ?", schema.name)
        sql.run("INSERT INTO ferrule_formats VALUES (?, ?)", schema.name, len(schema.steps))

    def _version(self, sql: Sql) -> int:
        if sql.run("SELECT to_regclass('ferrule_formats')") == [(None,)]:
            return 0
        [[version]] = sql.run("SELECT version FROM ferrule_formats WHERE name = ?", self._schema.name) or [
            [0]
        ]
        check_format(self._where, self._schema, version)
        return int(version)

    @contextmanager
    def claim(self, name: str) -> Iterator[bool]:
        with self._connection() as connection:
            yield _Postgres(connection).run("SELECT pg_try_advisory_xact_lock(?)", _number(name))[0][0]


def _take_live(idle: list[psycopg.Connection[Any]]) -> psycopg.Connection[Any] | None:
    """The server may have closed any of them meanwhile."""
    with suppress(IndexError):
        while True:
            connection = idle.pop()
            try:
                ConnectionPool.check_connection(connection)
                return connection
            except psycopg.Error:
                connection.close()
    return None


def _close(idle: dict[int, list[psycopg.Connection[Any]]]) -> None:
    for connection in idle.get(os.getpid(), ()):
        connection.close()


def _number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:7])


class _Postgres:
    has_pgvector = True

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection

    def run(self, statement: str, *values: Any) -> list[Any]:
        cursor = self._connection.execute(statement.replace("?", "%s"), values, binary=True)
        return cursor.fetchall() if cursor.description else []

    each = run

    def many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        self._connection.cursor().executemany(statement.replace("?", "%s"), rows)
