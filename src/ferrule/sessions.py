"""Looking after stored sessions: list, read, export, fork, rewind, delete and prune."""

from __future__ import annotations

import asyncio
import builtins
import os
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from ferrule.errors import ConfigError, SessionBusy, SessionNotFound, StoreError
from ferrule.journal.cutting import safe_cut
from ferrule.journal.graph_state import fold_of
from ferrule.journal.journal import Journal
from ferrule.journal.queries import read_recent, session_info, sessions_of
from ferrule.journal.records import (
    AnyRecord,
    CallFinished,
    CallStarted,
    Checkpointed,
    FileChanged,
    Pending,
    Rewound,
    decode_record,
    encode_record,
)
from ferrule.journal.state import State
from ferrule.journal.store import (
    CHILD_MARK,
    MAY_WAIT,
    STARTS,
    SessionInfo,
    Store,
    check_session_name,
    child_sessions,
    live_records,
    new_id,
)
from ferrule.messages import AnyMessage
from ferrule.run.holdings import release_with_nested
from ferrule.runtime.blocking import run_blocking
from ferrule.runtime.threads import in_thread
from ferrule.stores import StoreLike, open_store

if TYPE_CHECKING:
    from ferrule.toolkits.files.undo import Undone

T = TypeVar("T")

_PRUNED_AT_ONCE = 64
_FILE_EFFECTS = {"read", "write", "delete"}


@dataclass(frozen=True)
class Rewind:
    to: int
    """How many of the session's records still count."""
    restored: list[str]
    """Files put back as they were, or removed."""
    not_undone: list[CallStarted]
    """Calls that may have had effects which Ferrule cannot take back."""
    removed: list[str] = field(default_factory=list)
    """Those of `restored` that the agent had created."""
    kept: list[str] = field(default_factory=list)
    """Files left as they are, since they hold, or may hold, someone's later work."""
    left_out: list[str] = field(default_factory=list)
    """Dependency folders and oversized files, of which there is no copy."""
    set_aside: str | None = None
    """A folder with what was replaced, where it was not certain that the agent had written it."""


class Sessions:
    """The sessions of one store. Each method has an async twin whose name starts with `a`.

    Records are numbered from 1, as `ferrule sessions show` prints them, and a cut at N keeps the first N.
    """

    def __init__(self, store: StoreLike) -> None:
        self.store = open_store(store)

    async def alist(self, limit: int | None = None) -> builtins.list[SessionInfo]:
        """The latest first."""
        return await self.store.sessions(limit=limit)

    async def arecords(self, session: str) -> builtins.list[AnyRecord]:
        """All of them, also those that a rewind took back."""
        return _found(session, await self.store.read(session))

    async def amessages(self, session: str) -> builtins.list[AnyMessage]:
        """The full history, however much of it the model still sees, in a form that providers accept."""
        fold = fold_of(await self.arecords(session))
        return fold.history() if isinstance(fold, State) else []

    async def apending(self, session: str) -> builtins.list[Pending]:
        """The questions that a paused session waits on."""
        return fold_of(_found(session, await read_recent(self.store, session))).pending

    async def astate(self, session: str) -> dict[str, Any]:
        """The session's `context.state`."""
        return deepcopy(fold_of(_found(session, await read_recent(self.store, session))).data)

    async def aexport(self, session: str) -> str:
        """JSON Lines, one record a line."""
        return "".join(f"{encode_record(record)}\n" for record in await self.arecords(session))

    async def afork(self, session: str, at: int | None = None, name: str | None = None) -> str:
        """A new session with the first `at` records, or all of them. Returns its name. No file is touched."""
        records = await self.arecords(session)
        name = new_id() if name is None else check_session_name(name)
        await copy_session(
            self.store, session, self.store, name, safe_cut(records, len(records) if at is None else at)
        )
        return name

    async def arewind(
        self, session: str, to: int | None = None, *, files: bool = True, keep_changed: bool = False
    ) -> Rewind:
        """Go back to record `to`, or to before the latest prompt. The later records stay in the journal.

        Files that tools and commands changed since are restored. If one has changed again, nothing happens, unless
        `keep_changed` says to restore the others.
        """
        async with await Journal.open(self.store, session) as journal:
            records = await journal.read()
            live = builtins.list(live_records(_found(session, records)))
            if to is None:
                to = max((at for at, record in live if isinstance(record, STARTS)), default=0)
            elif isinstance(to, int) and 0 < to <= len(records) and to - 1 not in dict(live):
                raise ConfigError(
                    f"Record {to} was already taken back. To return to it, fork the session there."
                )
            to = safe_cut(records, to) if to else 0
            cuts = [cut async for cut in _cuts(self.store, session, tuple(records), to)]
            undone = await in_thread(_undo, cuts if files else [], keep_changed)
            for cut in cuts[1:]:
                if cut.goes_on and cut.at < len(cut.records):
                    async with await Journal.open(self.store, cut.session, within=journal) as nested:
                        await nested.read()
                        await nested.append(Rewound(cut.at))
            await journal.append(Rewound(to))
            lasting = [start for cut in cuts for start in cut.lasting_calls(files, undone.covered)]
            return Rewind(
                to, undone.restored, lasting, undone.removed, undone.kept, undone.left_out, undone.set_aside
            )

    async def adiff(self, session: str) -> str:
        """What the session's tools and commands have changed in files, as a unified diff."""
        from ferrule.toolkits.files.undo import diff_changes

        cuts = [cut async for cut in _cuts(self.store, session, await self.arecords(session), 0)]
        return await in_thread(diff_changes, *([r for _, r in live_records(cut.records)] for cut in cuts))

    async def adelete(self, session: str) -> None:
        """Remove the session and its nested runs for good, also from the file's free space."""
        async with await Journal.open(self.store, session) as journal:
            _found(session, await session_info(self.store, session))
            await _delete(journal)

    async def aprune(
        self, older_than: timedelta, *, waiting: bool = False, dry_run: bool = False
    ) -> builtins.list[str]:
        """Delete the sessions in which nothing has happened for this long, and return their names.

        Those that are unfinished or wait for an answer stay, unless `waiting` is set. One that is in use always stays.
        """
        if not isinstance(older_than, timedelta) or older_than < timedelta():
            raise ConfigError(
                f"older_than takes a length of time, such as timedelta(days=30), not {older_than!r}."
            )
        before, spared = time.time() - older_than.total_seconds(), () if waiting else ("paused", "unfinished")
        old = [
            info
            for info in await self.store.sessions()
            if info.updated < before and info.status not in spared
        ]
        if not waiting:  # A run that failed or was rewound may have questions too.
            old = [info for info in old if info.status not in MAY_WAIT or not await self._waits(info.id)]
        if dry_run:
            return [info.id for info in old]
        pruned = []
        for start in range(0, len(old), _PRUNED_AT_ONCE):  # Deletions that wait together share one sync.
            some = old[start : start + _PRUNED_AT_ONCE]
            done = await asyncio.gather(*map(self._delete_if_unchanged, some))
            pruned += [info.id for info, is_deleted in zip(some, done, strict=True) if is_deleted]
        return pruned

    async def _waits(self, session: str) -> bool:
        with suppress(StoreError):  # Nobody can answer one that is corrupt or gone.
            return bool(await self.apending(session))
        return False

    async def _delete_if_unchanged(self, info: SessionInfo) -> bool:
        with suppress(SessionBusy):
            async with await Journal.open(self.store, info.id) as journal:
                if await session_info(self.store, info.id) == info:
                    await _delete(journal)
                    return True
        return False

    async def aof_user(self, user: str | int) -> builtins.list[str]:
        """The sessions with a run for this user."""
        return await sessions_of(self.store, str(user))

    def of_user(self, user: str | int) -> builtins.list[str]:
        return run_blocking(self.aof_user(user))

    def prune(
        self, older_than: timedelta, *, waiting: bool = False, dry_run: bool = False
    ) -> builtins.list[str]:
        return run_blocking(self.aprune(older_than, waiting=waiting, dry_run=dry_run))

    def list(self, limit: int | None = None) -> builtins.list[SessionInfo]:
        return run_blocking(self.alist(limit))

    def records(self, session: str) -> builtins.list[AnyRecord]:
        return run_blocking(self.arecords(session))

    def messages(self, session: str) -> builtins.list[AnyMessage]:
        return run_blocking(self.amessages(session))

    def pending(self, session: str) -> builtins.list[Pending]:
        return run_blocking(self.apending(session))

    def state(self, session: str) -> dict[str, Any]:
        return run_blocking(self.astate(session))

    def export(self, session: str) -> str:
        return run_blocking(self.aexport(session))

    def fork(self, session: str, at: int | None = None, name: str | None = None) -> str:
        return run_blocking(self.afork(session, at, name))

    def rewind(
        self, session: str, to: int | None = None, *, files: bool = True, keep_changed: bool = False
    ) -> Rewind:
        return run_blocking(self.arewind(session, to, files=files, keep_changed=keep_changed))

    def diff(self, session: str) -> str:
        return run_blocking(self.adiff(session))

    def delete(self, session: str) -> None:
        run_blocking(self.adelete(session))


def _found(session: str, items: T | None) -> T:
    if not items:
        raise SessionNotFound(f"There is no session {session!r} in this store. List the sessions to find it.")
    return items


@dataclass(frozen=True)
class _Cut:
    session: str
    records: Sequence[AnyRecord]
    at: int
    goes_on: bool
    """False for a nested run that began after the cut, and so is not taken up again."""

    def undone(self, kind: type[T]) -> list[T]:
        return [
            r for position, r in live_records(self.records) if position >= self.at and isinstance(r, kind)
        ]

    def lasting_calls(self, files: bool, covered: set[str]) -> list[CallStarted]:
        restored = {change.call_id for change in self.undone(FileChanged)} if files else set()
        # Of a call that started twice, the result speaks only for the second try.
        tries = Counter(start.call_id for start in self.undone(CallStarted))
        ends = (end.message.tool_call_id for end in self.undone(CallFinished) if end.no_effect)
        covered = covered | {id for id in ends if tries[id] == 1}
        return [
            start
            for start in {start.call_id: start for start in self.undone(CallStarted)}.values()
            if start.call_id not in covered
            and not ("read" in start.effects and set(start.effects) <= {"read", "network"})
            and not (start.call_id in restored and set(start.effects) <= _FILE_EFFECTS)
        ]


def _undo(cuts: list[_Cut], keep_changed: bool) -> Undone:
    from ferrule.toolkits.files.undo import undo_changes

    undone = ([r for at, r in live_records(cut.records) if at >= cut.at] for cut in cuts)
    return undo_changes(*undone, keep_changed=keep_changed)


async def _delete(journal: Journal) -> None:
    store, session = journal.store, journal.session
    for name in (session, *(info.id for info in await store.sessions(session + CHILD_MARK, nested=True))):
        with suppress(StoreError):  # A corrupt session can be deleted too. Its copies go by their age.
            await _hold_checkpoints(await store.read(name), name, held=False)
    await journal.delete()
    await release_with_nested(session)


async def _hold_checkpoints(records: Sequence[AnyRecord], session: str, *, held: bool) -> None:
    if any(isinstance(record, Checkpointed) for record in records):
        from ferrule.toolkits.checkpoints.space import hold, release

        await in_thread(hold if held else release, records, session)


async def _cuts(
    store: Store, session: str, records: Sequence[AnyRecord], at: int, goes_on: bool = True
) -> AsyncIterator[_Cut]:
    """The session cut at `at`, then its nested runs, each cut where it stood at that moment."""
    yield _Cut(session, records, at, goes_on)
    children = await child_sessions(store, session)
    counted = {*dict(live_records(records)), *dict(live_records(records[:at]))} if children else set()
    for position, child in children:
        if position in counted:
            inner = await store.read(child)
            kept = len(inner) if position < at else 0
            if kept and at < len(records):
                kept = sum(record.at <= records[at - 1].at for record in inner)
            async for cut in _cuts(store, child, inner, kept, goes_on and position < at):
                yield cut


async def copy_session(source: Store, session: str, target: Store, name: str, at: int | None = None) -> None:
    """Copy the first `at` records and the nested runs begun in them. The target must not exist."""
    records = _found(session, await source.read(session))
    async with await Journal.open(target, name) as journal:
        if await journal.read():
            raise StoreError(f"There is already a session {name!r}. Choose another name, or delete it.")
        cuts = [cut async for cut in _cuts(source, session, records, len(records) if at is None else at)]
        # Children first: a parent without them would start their work again.
        for cut in cuts[:0:-1]:
            child = name + cut.session.removeprefix(session)
            async with await Journal.open(target, child, within=journal) as twin:
                await twin.append(*(() if await twin.read() else cut.records[: cut.at]))
        await journal.append(*records[:at])
        for cut in cuts:
            await _hold_checkpoints(
                cut.records[: cut.at], name + cut.session.removeprefix(session), held=True
            )


def read_export(path: str | os.PathLike[str]) -> list[AnyRecord]:
    """The records in a file from `export`, also after an editor or a shell has saved it its own way."""
    from ferrule.text.decoding import decode_text

    try:
        with open(path, "rb") as file:
            lines = decode_text(file.read()).replace("\r", "\n").split("\n")
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    return [decode_record(line) for line in lines if line.strip()]
