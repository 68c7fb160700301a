"""Connections to one Postgres database. They live on an event loop of their own, which no tool can block."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
import weakref
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import AsyncConnectionPool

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
        self._size = size
        self._opened: asyncio.Task[AsyncConnectionPool[Connection]] | None = None
        self._close_pool: Callable[[], object] = lambda: None
        self._reached = False
        self._prepared = False

    def close(self) -> None:
        """From any thread. The next query connects again."""
        self._opened = None
        self._close_pool()

    async def query(
        self, sql: str, values: Mapping[str, Any], *, writes: bool = True, patient: bool = True
    ) -> list[tuple[Any, ...]]:
        """Waits out a restart. A server that has never answered fails at once: its URL is probably wrong."""
        deadline, pause = None, 0.0
        while True:
            opened = self._opened = self._opened or asyncio.create_task(self._open())
            try:
                async with (await opened).connection() as connection:
                    self._prepared = self._prepared or await prepare(connection, self._where, create=writes)
                    return await (await connection.execute(sql, values)).fetchall() if self._prepared else []
            except (psycopg.Error, UnicodeError) as error:
                code = getattr(error, "sqlstate", None)
                passing = code.startswith(_PASSING) if code else isinstance(error, psycopg.OperationalError)
                if opened is self._opened and (passing or opened.exception()):
                    self.close()  # Its other connections lead to the same server.
                # The first retry is owed to everyone, since an idle connection may have died unnoticed.
                if not (passing and self._reached) or (deadline and time.monotonic() >= deadline):
                    advice = _ADVICE.get(
                        code or "", "Check the URL and the server; what was stored is intact."
                    )
                    said = redact(one_line(str(error).partition("\n")[0], 300)).rstrip(".")
                    raise StoreError(f"Cannot use the store {self._where}: {said}. {advice}") from None
            deadline = deadline or time.monotonic() + (self._retry_seconds if patient else 0)
            await asyncio.sleep(pause)
            pause = min(pause * 2 + 0.05, 1)

    async def _open(self) -> AsyncConnectionPool[Connection]:
        # psycopg's pool reports any failure to connect as a timeout. A direct attempt gives the cause.
        await (await Connection.connect(**self._settings)).close()
        self._reached = True
        settings = {**self._settings, "autocommit": True}
        pool = AsyncConnectionPool(kwargs=settings, min_size=1, max_size=self._size, open=False)
        self._close_pool = closer = weakref.finalize(self, _close, pool, os.getpid())
        closer.atexit = False  # By then the loop has wound down.
        await pool.open()
        return pool


def _close(pool: AsyncConnectionPool[Connection], owner: int) -> None:
    if os.getpid() == owner:  # A forked child must not say goodbye on its parent's sockets.
        _thread.loop.call_soon_threadsafe(keep_running, pool.close())
