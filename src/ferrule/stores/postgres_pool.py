"""Connections to one Postgres database. They live on an event loop of their own, which no tool can block.

psycopg's pool is not used: it reports every failure to connect as a timeout, without the cause.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
import weakref
from collections.abc import Coroutine, Mapping
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ferrule.errors import ConfigError, StoreError
from ferrule.runtime.loops import LoopThread
from ferrule.runtime.protected import protect_key, redact
from ferrule.runtime.threads import settle
from ferrule.stores.postgres_schema import prepare
from ferrule.text.safe import one_line

T = TypeVar("T")
Connection = psycopg.AsyncConnection[tuple[Any, ...]]

# Without these, a server that vanishes is waited for as long as the system's TCP likes: hours.
_DEFAULTS = {
    "application_name": "ferrule",
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
}
# Lost connections, conflicts between transactions, shutdowns, and a primary that has become a standby.
_PASSING = ("08", "40", "57P", "25006")
_ADVICE = {
    "53100": "Its disk is full. Free some space, then resume; what was stored before is intact.",
    "42501": "Grant this role CREATE on the schema, and all rights on the tables named ferrule_*.",
    "42P01": "Its tables were removed while in use. Restore them from a backup.",
}

_thread = LoopThread("ferrule-postgres")
_tasks: set[asyncio.Task[None]] = set()


def submit(work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
    """Start `work` on the connections' loop, in call order. Cancelling the wait does not stop it."""
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()

    async def run() -> None:
        try:
            settle(future, await work)
        except asyncio.CancelledError:
            settle(future, error=StoreError("The process is exiting. Resume the session in another."))
        except Exception as error:
            settle(future, error=error)

    _thread.loop.call_soon_threadsafe(keep_running, run())
    return future


def keep_running(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


def read_url(url: str, hint: str = "") -> dict[str, Any]:
    """libpq's settings. Its own errors quote the URL, so none is passed on, even as a cause."""
    settings: dict[str, Any] = {}
    with contextlib.suppress(psycopg.Error, UnicodeError):
        if url.startswith(("postgresql://", "postgres://")):
            settings = {**_DEFAULTS, **conninfo_to_dict(url), "client_encoding": "utf8"}
    # An unescaped @ or / moves part of the password into a field that errors show.
    if not settings or "@" in "".join(settings.get(field, "") for field in ("host", "port", "dbname")):
        raise ConfigError(
            "The Postgres URL cannot be read. Write postgresql://user:password@host:port/database, "
            f"and percent-encode any @, / or % in the password. {hint}".strip()
        )
    protect_key(settings.get("password"))
    return settings


def describe(settings: Mapping[str, Any]) -> str:
    """The database's URL without anything secret."""
    user = f"{settings['user']}@" if "user" in settings else ""
    port = f":{settings['port']}" if "port" in settings else ""
    return f"postgresql://{user}{settings.get('host', '')}{port}/{settings.get('dbname', '')}"


class Pool:
    """Belongs to the process that made it. Every statement commits by itself and must be safe to repeat."""

    def __init__(self, settings: Mapping[str, Any], size: int, retry_seconds: float) -> None:
        self._settings = settings
        self._where = describe(settings)
        self._retry_seconds = retry_seconds
        self._places = asyncio.Semaphore(size)
        self._idle: list[Connection] = []
        self._reached = False
        self._prepared = False
        weakref.finalize(self, _hang_up, self._idle, os.getpid())

    def close(self) -> None:
        _hang_up(self._idle, os.getpid())

    async def query(
        self, sql: str, values: Mapping[str, Any], *, writes: bool = True, patient: bool = True
    ) -> list[tuple[Any, ...]]:
        """Waits out a restart. A server that has never answered fails at once: its URL is probably wrong."""
        deadline, pause = None, 0.0
        while True:
            try:
                async with self._places:
                    return await self._attempt(sql, values, writes)
            except (psycopg.Error, UnicodeError) as error:
                code = getattr(error, "sqlstate", None)
                passing = code.startswith(_PASSING) if code else isinstance(error, psycopg.OperationalError)
                # The first retry is owed to everyone, since an idle connection may have died unnoticed.
                if not (passing and self._reached) or (deadline and time.monotonic() >= deadline):
                    advice = _ADVICE.get(
                        code or "", "Check the URL and the server; what was stored is intact."
                    )
                    said = redact(one_line(str(error).partition("\n")[0], 300)).rstrip(".")
                    raise StoreError(f"Cannot use the store {self._where}: {said}. {advice}") from None
            self.close()
            deadline = deadline or time.monotonic() + (self._retry_seconds if patient else 0)
            await asyncio.sleep(pause)
            pause = min(pause * 2 + 0.05, 1)

    async def _attempt(self, sql: str, values: Mapping[str, Any], writes: bool) -> list[tuple[Any, ...]]:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = await Connection.connect(autocommit=True, **self._settings)
            self._reached = True
        try:
            ready = self._prepared or await prepare(connection, self._where, create=writes)
            self._prepared |= ready
            rows = await (await connection.execute(sql, values)).fetchall() if ready else []
        except BaseException:
            await connection.close()
            raise
        self._idle.append(connection)
        return rows


def _hang_up(idle: list[Connection], owner: int) -> None:
    """From any thread. A forked child must not say goodbye on its parent's sockets."""
    with contextlib.suppress(IndexError):
        while os.getpid() == owner:
            connection = idle.pop()
            connection.pgconn.finish()
