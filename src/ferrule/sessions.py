"""Looking after stored sessions: list, read, export, fork, rewind and delete."""

from __future__ import annotations

import builtins
import heapq
import os
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ferrule.errors import ConfigError, SessionNotFound, StoreError
from ferrule.journal.graph_records import GraphStarted, NodeDecided, NodeStarted
from ferrule.journal.records import (
    AnyRecord,
    CallStarted,
    Decided,
    FileChanged,
    Pending,
    Rewound,
    RunStarted,
    decode_record,
    encode_record,
)
from ferrule.journal.state import State
from ferrule.journal.store import (
    CHILD_MARK,
    Journal,
    SessionInfo,
    Store,
    check_session_name,
    child_session,
    live_records,
    new_id,
    paused_nodes,
)
from ferrule.messages import AnyMessage
from ferrule.runtime.blocking import run_blocking
from ferrule.runtime.threads import in_thread
from ferrule.stores import StoreLike, open_store

T = TypeVar("T")

_STARTS = (RunStarted, GraphStarted)
_FILE_EFFECTS = {"read", "write", "delete"}


@dataclass(frozen=True)
class Rewind:
    to: int
    """How many of the session's records still count."""
    restored: list[str]
    """Files put back as they were."""
    not_undone: list[CallStarted]
    """Calls that may have had effects which Ferrule cannot take back."""


class _Records:
    """The plainest fold: the records themselves."""

    def __init__(self) -> None:
        self.records: list[AnyRecord] = []

    def load(self, records: Sequence[AnyRecord]) -> None:
        self.records = list(records)

    def apply(self, record: AnyRecord, position: int) -> None:
        self.records.append(record)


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
        return _fold(await self.arecords(session)).history()

    async def apending(self, session: str) -> builtins.list[Pending]:
        """The questions that a paused session waits on."""
        records = await self.arecords(session)
        paused = paused_nodes(record for _, record in live_records(records))
        return [*_fold(records).pending, *(question for node in paused for question in node.pending)]

    async def aexport(self, session: str) -> str:
        """JSON Lines, one record a line."""
        return "".join(f"{encode_record(record)}\n" for record in await self.arecords(session))

    async def afork(self, session: str, at: int | None = None, name: str | None = None) -> str:
        """A new session with the first `at` records, or all of them. Returns its name. No file is touched."""
        records = await self.arecords(session)
        name = new_id() if name is None else check_session_name(name)
        await copy_session(
            self.store, session, self.store, name, _cut(records, len(records) if at is None else at)
        )
        return name

    async def arewind(self, session: str, to: int | None = None, *, files: bool = True) -> Rewind:
        """Go back to record `to`, or to before the latest prompt. The later records stay in the journal.

        Files that file tools changed since are restored. If one has changed again, nothing happens.
        """
        fold = _Records()
        async with await Journal.open(self.store, session, fold) as journal:
            live = builtins.list(live_records(_found(session, fold.records)))
            if to is None:
                to = max((at for at, record in live if isinstance(record, _STARTS)), default=0)
            elif isinstance(to, int) and 0 < to <= len(fold.records) and to - 1 not in dict(live):
                raise ConfigError(
                    f"Record {to} was already taken back. To return to it, fork the session there."
                )
            to = _cut(fold.records, to) if to else 0
            cuts = [cut async for cut in _cuts(self.store, session, tuple(fold.records), to)]
            changes = builtins.list(
                heapq.merge(*(cut.undone(FileChanged) for cut in cuts), key=lambda r: r.at)
            )
            restored: builtins.list[str] = []
            if files and changes:
                from ferrule.toolkits.files.undo import undo_changes

                restored = await in_thread(undo_changes, changes)
            for cut in cuts[1:]:
                if cut.goes_on and cut.at < len(cut.records):
                    async with await Journal.open(self.store, cut.session, _Records()) as nested:
                        await nested.append(Rewound(cut.at))
            await journal.append(Rewound(to))
            return Rewind(to, restored, [start for cut in cuts for start in cut.lasting_calls(files)])

    async def adelete(self, session: str) -> None:
        """Remove the session and its nested runs for good, also from the file's free space."""
        # Nothing is read, so that a corrupt session can be deleted too.
        async with await Journal.open(self.store, session, _Records(), new=True) as journal:
            named = await self.store.sessions(session, nested=True)
            _found(session, [info for info in named if info.id == session])
            await journal.delete()

    def list(self, limit: int | None = None) -> builtins.list[SessionInfo]:
        return run_blocking(self.alist(limit))

    def records(self, session: str) -> builtins.list[AnyRecord]:
        return run_blocking(self.arecords(session))

    def messages(self, session: str) -> builtins.list[AnyMessage]:
        return run_blocking(self.amessages(session))

    def pending(self, session: str) -> builtins.list[Pending]:
        return run_blocking(self.apending(session))

    def export(self, session: str) -> str:
        return run_blocking(self.aexport(session))

    def fork(self, session: str, at: int | None = None, name: str | None = None) -> str:
        return run_blocking(self.afork(session, at, name))

    def rewind(self, session: str, to: int | None = None, *, files: bool = True) -> Rewind:
        return run_blocking(self.arewind(session, to, files=files))

    def delete(self, session: str) -> None:
        run_blocking(self.adelete(session))


def _found(session: str, items: list[T]) -> list[T]:
    if not items:
        raise SessionNotFound(f"There is no session {session!r} in this store. List the sessions to find it.")
    return items


def _fold(records: Sequence[AnyRecord]) -> State:
    state = State()
    state.load(records)
    return state


def _cut(records: Sequence[AnyRecord], at: int) -> int:
    """`at`, or just before an approval that was used after it: one approval runs one call, once."""
    if not isinstance(at, int) or not 1 <= at <= len(records):
        raise ConfigError(f"The session has records 1 to {len(records)}, so it cannot be cut at {at!r}.")
    unused: dict[str, int] = {}
    for position, record in live_records(records[:at]):
        if isinstance(record, Decided) and record.approved:
            unused[record.call_id] = position
        elif isinstance(record, NodeDecided) and record.answer is True:
            unused[record.task] = position
        elif isinstance(record, CallStarted | NodeStarted):
            unused.pop(record.call_id if isinstance(record, CallStarted) else record.task, None)
        elif isinstance(record, _STARTS):
            unused.clear()
    return _cut(records, min(unused.values())) if unused else at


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

    def lasting_calls(self, files: bool) -> list[CallStarted]:
        restored = {change.call_id for change in self.undone(FileChanged)} if files else set()
        return [
            start
            for start in {start.call_id: start for start in self.undone(CallStarted)}.values()
            if not ("read" in start.effects and set(start.effects) <= {"read", "network"})
            and not (start.call_id in restored and set(start.effects) <= _FILE_EFFECTS)
        ]


async def _cuts(
    store: Store, session: str, records: Sequence[AnyRecord], at: int, goes_on: bool = True
) -> AsyncIterator[_Cut]:
    """The session cut at `at`, then its nested runs, each cut where it stood at that moment."""
    yield _Cut(session, records, at, goes_on)
    children = {info.id for info in await store.sessions(session + CHILD_MARK, nested=True)}
    for position in (
        sorted({*dict(live_records(records)), *dict(live_records(records[:at]))}) if children else ()
    ):
        if (child := child_session(session, position)) in children:
            inner = await store.read(child)
            kept = len(inner) if position < at else 0
            if kept and at < len(records):
                kept = sum(record.at <= records[at - 1].at for record in inner)
            async for cut in _cuts(store, child, inner, kept, goes_on and position < at):
                yield cut


async def copy_session(source: Store, session: str, target: Store, name: str, at: int | None = None) -> None:
    """Copy the first `at` records and the nested runs begun in them. The target must not exist."""
    records = _found(session, await source.read(session))
    async with await Journal.open(target, name, _Records()) as journal:
        if journal.position:
            raise StoreError(f"There is already a session {name!r}. Choose another name, or delete it.")
        cuts = [cut async for cut in _cuts(source, session, records, len(records) if at is None else at)]
        # Children first: a parent without them would start their work again.
        for cut in cuts[:0:-1]:
            child = name + cut.session.removeprefix(session)
            async with await Journal.open(target, child, _Records()) as twin:
                await twin.append(*(() if twin.position else cut.records[: cut.at]))
        await journal.append(*records[:at])


def read_export(path: str | os.PathLike[str]) -> list[AnyRecord]:
    """The records in a file from `export`, also after an editor or a shell has saved it its own way."""
    from ferrule.text.decoding import decode_text

    try:
        with open(path, "rb") as file:
            lines = decode_text(file.read()).replace("\r", "\n").split("\n")
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    return [decode_record(line) for line in lines if line.strip()]
