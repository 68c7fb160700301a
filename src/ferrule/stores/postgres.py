"""Journals in Postgres, shared by many machines.

A claim is a lease, timed by the database's clock, and a random token in the session's row. Taking over an
expired lease replaces the token, and every write checks the token in the statement that writes.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import sys
import time
import weakref
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, cast

from ferrule.errors import ConfigError, SessionBusy, StoreError, needs_extra
from ferrule.journal.records import AnyRecord, Rewound, decode_record, encode_record
from ferrule.journal.store import CHILD_MARK, SessionInfo, busy, moved, status_of, title_of
from ferrule.runtime.protected import redact
from ferrule.stores import landmarks
from ferrule.stores.landmarks import HEAD, IS_LANDMARK
from ferrule.text.safe import storable

with needs_extra("postgres", "The Postgres store"):
    from ferrule.stores.postgres_pool import Pool, describe, keep_running, read_url, submit
    from ferrule.stores.postgres_schema import HAS_OWNER, OWNER

# The default, the least and the most.
_SETTINGS = {
    "lease_seconds": (15, 0.5, 3600),
    "max_connections": (8, 1, 1000),
    "retry_seconds": (60, 0, 86400),
}
_OWN_PARAMETER = re.compile(rf"(?<=[?&])({'|'.join(_SETTINGS)})=([^&@]*)(?:&|$)")

_LEASE_END = "clock_timestamp() + make_interval(secs => %(lease)s)"
_OURS = "name = %(name)s AND token = %(token)s"
_TAKE = f"""
    INSERT INTO ferrule_sessions AS s (name, token, lease_ends) VALUES (%(name)s, %(token)s, {_LEASE_END})
    ON CONFLICT (name) DO UPDATE SET token = excluded.token, lease_ends = excluded.lease_ends
    WHERE s.token IS NULL OR s.token = excluded.token OR s.lease_ends < clock_timestamp()
    RETURNING length"""
# A length of `end` under our token means that this very write landed before its connection broke.
_APPEND = f"""
    WITH held AS (
        UPDATE ferrule_sessions SET length = %(end)s, status = %(status)s, updated = %(updated)s,
            title = CASE length WHEN 0 THEN %(title)s ELSE title END,
            created = CASE length WHEN 0 THEN %(created)s ELSE created END, lease_ends = {_LEASE_END}
        WHERE {_OURS} AND length IN (%(start)s, %(end)s) RETURNING id
    ), added AS (
        INSERT INTO ferrule_records
        SELECT id, %(start)s + n - 1, line FROM held, unnest(%(lines)b::text[]) WITH ORDINALITY AS new (line, n)
        ON CONFLICT DO NOTHING
    ) SELECT id FROM held"""
# A nested session belongs to whoever holds the outermost one.
_OUTERMOST = "EXISTS (SELECT FROM ferrule_sessions WHERE name = %(outermost)s AND token = %(token)s)"
_TAKE_NESTED = f"""
    INSERT INTO ferrule_sessions (name, token, lease_ends) SELECT %(name)s, %(token)s, {_LEASE_END} WHERE {_OUTERMOST}
    ON CONFLICT (name) DO UPDATE SET token = excluded.token, lease_ends = excluded.lease_ends
    RETURNING length"""
_CONFIRM = f"UPDATE ferrule_sessions SET lease_ends = {_LEASE_END} WHERE {_OURS} RETURNING id"
# A locked row is being written, which renews it too.
_RENEW = f"""
    UPDATE ferrule_sessions SET lease_ends = {_LEASE_END} WHERE id IN (
        SELECT id FROM ferrule_sessions WHERE name = ANY(%(names)s) AND token = ANY(%(tokens)s)
        FOR UPDATE SKIP LOCKED
    ) RETURNING id"""
_OVERWRITE = f"""
    WITH held AS (
        UPDATE ferrule_sessions SET title = CASE %(position)s WHEN 0 THEN %(title)s ELSE title END
        WHERE {_OURS} RETURNING id
    ) UPDATE ferrule_records SET record = %(line)s FROM held
    WHERE session = id AND position = %(position)s RETURNING id"""
_DELETE = f"""
    WITH held AS (UPDATE ferrule_sessions SET length = 0, title = '' WHERE {_OURS} RETURNING id),
        gone AS (DELETE FROM ferrule_records WHERE session = (SELECT id FROM held)),
        unmarked AS (DELETE FROM ferrule_bookmarks WHERE session = (SELECT id FROM held))
    SELECT id FROM held"""
_RELEASE = f"""
    WITH unused AS (DELETE FROM ferrule_sessions WHERE {_OURS} AND length = 0)
    UPDATE ferrule_sessions SET token = NULL, lease_ends = NULL WHERE {_OURS} AND length > 0 RETURNING id"""
_SET_BOOKMARK = """
    INSERT INTO ferrule_bookmarks SELECT id, %(position)s, %(bookmark)s FROM ferrule_sessions
    WHERE name = %(name)s AND length > %(position)s FOR SHARE
    ON CONFLICT (session) DO UPDATE SET position = excluded.position, bookmark = excluded.bookmark RETURNING session"""

_ID = "(SELECT id FROM ferrule_sessions WHERE name = %(name)s)"
_IS_OUTERMOST = f"strpos(name, '{CHILD_MARK}') = 0"
_INFOS = "SELECT name, title, status, length, created, updated FROM ferrule_sessions WHERE length > 0"
_BOOKMARK = f"SELECT bookmark, position FROM ferrule_bookmarks WHERE session = {_ID}"
_READ = """
    SELECT length, record FROM ferrule_sessions JOIN ferrule_records ON session = id
    WHERE name = %(name)s AND position >= %(start)s AND position < %(stop)s ORDER BY position"""
_LANDMARKS = f"""
    FROM ferrule_records WHERE session = {_ID} AND {IS_LANDMARK}
    AND {HEAD} COLLATE "C" >= %(low)s AND {HEAD} COLLATE "C" < %(high)s"""
_USERS = f"""
    SELECT name FROM ferrule_sessions WHERE {_IS_OUTERMOST} AND id IN (
        SELECT session FROM ferrule_records WHERE {IS_LANDMARK} AND strpos(record, %(field)s) > 0
    ) ORDER BY updated DESC"""


class PostgresStore:
    """Each setting can also stand in the URL, as in `postgresql://host/db?lease_seconds=30`.

    Args:
        lease_seconds: How long a dead or frozen process keeps a session from others. Default 15.
        max_connections: For each process, besides one that renews leases. Default 8.
        retry_seconds: How long to wait for a server that has gone away. Default 60.
    """

    durable = True

    def __init__(
        self,
        url: str,
        *,
        lease_seconds: float | None = None,
        max_connections: int | None = None,
        retry_seconds: float | None = None,
    ) -> None:
        in_url = dict(_OWN_PARAMETER.findall(url))
        hint = "After a ? come lease_seconds, max_connections, retry_seconds and libpq's parameters."
        self._settings = read_url(_OWN_PARAMETER.sub("", url).rstrip("?&") if in_url else url, hint)
        self.lease_seconds = _number("lease_seconds", lease_seconds, in_url)
        self.max_connections = int(_number("max_connections", max_connections, in_url))
        self.retry_seconds = _number("retry_seconds", retry_seconds, in_url)
        self._shared: _Database | None = None

    def __repr__(self) -> str:
        return f"PostgresStore({describe(self._settings)!r})"

    @property
    def _database(self) -> _Database:
        """Equal stores share connections, so that an agent built for each request opens no new ones."""
        if self._shared is None or self._shared.pid != os.getpid():
            limits = (self.lease_seconds, self.max_connections, self.retry_seconds)
            key = (os.getpid(), *limits, *sorted(self._settings.items()))
            self._shared = _databases.setdefault(key, _Database(self._settings, *limits))
        return self._shared

    def close(self) -> None:
        """Close the idle connections. The store can still be used."""
        self._database.pool.close()
        self._database.renewals.close()

    async def claim(self, session: str) -> _Claim:
        return await _Claim(self._database, session).taken()

    async def _select(self, sql: str, **values: object) -> list[tuple[Any, ...]]:
        if any(isinstance(value, str) and storable(value) != value for value in values.values()):
            return []  # Nothing stored can match it.
        return await submit(self._database.pool.query(sql, values, writes=False))

    async def read(self, session: str, start: int = 0) -> list[AnyRecord]:
        return await self.read_between(session, start, sys.maxsize)

    async def read_between(self, session: str, start: int, stop: int) -> list[AnyRecord]:
        rows = await self._select(_READ, name=session, start=start, stop=stop)
        if rows and start + len(rows) != min(rows[0][0], stop):
            raise StoreError(
                f"Session {session!r} in {describe(self._settings)} is corrupt: records are missing."
            )
        return [decode_record(row[1]) for row in rows]

    async def read_from_bookmark(self, session: str) -> tuple[str | None, list[AnyRecord]]:
        [(bookmark, start)] = await self._select(_BOOKMARK, name=session) or [(None, 0)]
        return bookmark, await self.read(session, start)

    async def set_bookmark(self, session: str, position: int, bookmark: str) -> None:
        values = {"name": session, "position": position, "bookmark": bookmark}
        await submit(self._database.pool.query(_SET_BOOKMARK, values, patient=False))

    async def may_have_run(self, session: str, run: str) -> bool:
        low, high = landmarks.starts_of_run(run)
        return bool(await self._select(f"SELECT 1 {_LANDMARKS} LIMIT 1", name=session, low=low, high=high))

    async def rewinds(self, session: str) -> list[tuple[int, Rewound]]:
        low, high = landmarks.REWINDS
        rows = await self._select(f"SELECT position, record {_LANDMARKS}", name=session, low=low, high=high)
        return [(position, cast(Rewound, decode_record(line))) for position, line in sorted(rows)]

    async def may_be_users(self, user: str) -> list[str]:
        return [row[0] for row in await self._select(_USERS, field=landmarks.user_field(user))]

    async def info(self, session: str) -> SessionInfo | None:
        rows = await self._select(f"{_INFOS} AND name = %(name)s", name=session)
        return SessionInfo(*rows[0]) if rows else None

    async def sessions(
        self, prefix: str = "", *, status: str | None = None, limit: int | None = None, nested: bool = False
    ) -> list[SessionInfo]:
        # A statement for each kind of question, so that each keeps the plan that suits it.
        sql = _INFOS if nested else f"{_INFOS} AND {_IS_OUTERMOST}"
        if landmarks.is_owner(prefix):
            sql += f" AND {HAS_OWNER} AND {OWNER} = %(owner)s"
        elif prefix:
            sql += " AND name >= %(low)s AND name < %(high)s"
        if status is not None:
            sql += " AND status = %(status)s"
        low, high = landmarks.starting_with(prefix)
        sql += " ORDER BY updated DESC LIMIT %(limit)s"
        rows = await self._select(sql, owner=prefix[:-1], low=low, high=high, status=status, limit=limit)
        return [SessionInfo(*row) for row in rows]


def _number(name: str, given: float | None, in_url: dict[str, str]) -> float:
    default, least, most = _SETTINGS[name]
    with contextlib.suppress(TypeError, ValueError):
        if least <= (value := float(in_url.get(name, default) if given is None else given)) <= most:
            return value
    raise ConfigError(f"The store's {name} must be a number from {least} to {most}.")


class _Database:
    """One process's connections to one database, and the leases that it keeps alive there."""

    def __init__(self, settings: dict[str, Any], lease: float, size: int, retry_seconds: float) -> None:
        self.pid = os.getpid()
        self.lease = lease
        self.pool = Pool(settings, size, retry_seconds)
        self.renewals = Pool(settings, 1, 0)  # Apart, so that a queue of writes cannot cost a lease.
        # Weak, so that a claim that was dropped without a release runs out.
        self.held: weakref.WeakSet[_Claim] = weakref.WeakSet()
        self._renewing: asyncio.Task[None] | None = None

    def hold(self, claim: _Claim) -> None:
        self.held.add(claim)
        if self._renewing is None or self._renewing.done():
            self._renewing = keep_running(self._renew())

    async def _renew(self) -> None:
        while self.held:
            await asyncio.sleep(self.lease / 4)
            if keys := [claim._key for claim in self.held]:
                values = {"names": [k["name"] for k in keys], "tokens": [k["token"] for k in keys]}
                with contextlib.suppress(StoreError):  # The next write reports it, if it lasts.
                    await self.renewals.query(_RENEW, {**values, "lease": self.lease})
        self._renewing = None


_databases: weakref.WeakValueDictionary[tuple[Any, ...], _Database] = weakref.WeakValueDictionary()


class _Claim:
    """The public methods queue a step. The steps run one at a time, on the connections' loop."""

    def __init__(self, database: _Database, session: str) -> None:
        self._database = database
        self._session = session
        self._key = {"name": session, "token": os.urandom(16).hex(), "lease": database.lease}
        self._turn = asyncio.Lock()
        self._length = 0
        self._failure: StoreError | None = None

    async def taken(self) -> _Claim:
        try:
            await self._queue(self._take)
        except asyncio.CancelledError:
            self._queue(self._give_up)  # The statement goes on, and may well succeed.
            raise
        return self

    async def nested(self, session: str) -> _Claim:
        claim = _Claim(self._database, session)
        claim._key |= {"token": self._key["token"], "outermost": self._session}
        return await claim.taken()

    def append(self, position: int, records: Sequence[AnyRecord]) -> asyncio.Future[None]:
        first, last = records[0], records[-1]
        values = {
            "start": position,
            "end": position + len(records),
            "lines": [encode_record(record) for record in records],
            "title": "" if position else storable(redact(title_of(first))),
            "status": status_of(last),
            "created": first.at,
            "updated": last.at,
        }

        async def write() -> None:
            if position != self._length and self._failure is None:
                raise moved(self._session, position, self._length)
            await self._write(_APPEND, values)
            self._length = position + len(records)

        return self._queue(write)

    async def overwrite(self, position: int, record: AnyRecord) -> None:
        values = {
            "position": position,
            "line": encode_record(record),
            "title": storable(redact(title_of(record))),
        }
        await self._queue(lambda: self._write(_OVERWRITE, values))

    async def delete(self) -> None:
        async def remove() -> None:
            await self._write(_DELETE, {})
            self._length = 0

        await self._queue(remove)

    async def release(self) -> None:
        await self._queue(self._give_up)

    def _queue(self, step: Callable[[], Awaitable[None]]) -> asyncio.Future[None]:
        async def in_turn() -> None:
            async with self._turn:
                await step()

        return submit(in_turn())

    async def _take(self) -> None:
        is_nested = "outermost" in self._key
        rows = await self._database.pool.query(_TAKE_NESTED if is_nested else _TAKE, self._key)
        if not rows and is_nested:
            raise self._lost()
        if not rows:
            raise SessionBusy(
                f"{busy(self._session)} If that run was killed, its lease ends in about {self._database.lease:g} s."
            )
        self._length = rows[0][0]
        self._database.hold(self)

    async def _write(self, sql: str, values: dict[str, Any]) -> None:
        """After one failure nothing more is written, since the journal's length is no longer known."""
        while self._failure is None:
            began = time.monotonic()
            try:
                fenced = sql.replace(_OURS, f"{_OURS} AND {_OUTERMOST}") if "outermost" in self._key else sql
                if not await self._database.pool.query(fenced, self._key | values):
                    raise self._lost()
            except StoreError as error:
                self._failure = error
                break
            if time.monotonic() - began < self._database.lease:
                return
            # The answer is older than the lease. A call must not start on it without a fresh look.
            sql = _CONFIRM
        raise type(self._failure)(str(self._failure))

    def _lost(self) -> SessionBusy:
        return SessionBusy(
            f"This run lost its claim on session {self._key.get('outermost', self._session)!r}: it stalled for longer "
            f"than its lease of {self._database.lease:g} s, and another run took over. It has stopped."
        )

    async def _give_up(self) -> None:
        if self in self._database.held:
            self._database.held.discard(self)
            self._failure = StoreError(
                f"The claim on session {self._session!r} was released. Claim it again."
            )
            with contextlib.suppress(StoreError):  # Then the lease runs out by itself.
                await self._database.pool.query(_RELEASE, self._key, patient=False)
