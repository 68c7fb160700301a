"""One writer's hold on one session."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ferrule.errors import SessionBusy
from ferrule.events import Emit, ignore
from ferrule.journal.queries import read_recent
from ferrule.journal.records import AnyRecord
from ferrule.journal.store import CHILD_MARK, Claim, Store
from ferrule.runtime.streams import wait_for_abandoned


def _unfolded(record: AnyRecord, position: int) -> None:
    """The fold of a writer that needs none."""


class Journal:
    """A claimed session. Every record is folded, stored and then emitted."""

    __slots__ = ("_claim", "_outermost", "emit", "fold", "last", "position", "session", "staged", "store")

    def __init__(self, store: Store, session: str, claim: Claim, outermost: Claim) -> None:
        self.store = store
        self.session = session
        self.position = 0
        """How many records the session has, with those that are staged."""
        self.fold: Callable[[AnyRecord, int], None] = _unfolded
        self.emit: Emit = ignore
        self.staged: list[AnyRecord] = []
        self.last: AnyRecord | None = None
        """The last record that this writer has sent to the store."""
        self._claim, self._outermost = claim, outermost

    @classmethod
    async def open(cls, store: Store, session: str, *, within: Journal | None = None) -> Journal:
        """Claim the session. The caller must `close` it, or use `async with`.

        A session `within` another is written only while the outermost one's claim holds.
        """
        if within is not None and (nested := getattr(within._outermost, "nested", None)):
            return cls(store, session, await nested(session), within._outermost)
        try:
            claim = await store.claim(session)
        except SessionBusy:
            if not await wait_for_abandoned():
                raise
            claim = await store.claim(session)
        return cls(store, session, claim, claim)

    async def read(self) -> list[AnyRecord]:
        """What is stored. Read before writing, unless the session is known to be new."""
        records = await self.store.read(self.session)
        self.position = len(records)
        return records

    async def read_recent(self, run: str | None = None) -> Sequence[AnyRecord]:
        """The same, from the session's bookmark on, unless the run with this id lies before it."""
        records = await read_recent(self.store, self.session, run)
        self.position = len(records)
        return records

    @property
    def sent(self) -> int:
        """How many records are stored or on their way."""
        return self.position - len(self.staged)

    def stage(self, record: AnyRecord) -> None:
        """Fold a record now and store it with the next `append`, which must come before any slow work."""
        self.fold(record, self.position)
        self.staged.append(record)
        self.position += 1

    def unstage(self) -> None:
        """Drop what is staged. The fold has seen it, so the run must end."""
        self.position, self.staged = self.sent, []

    async def append(self, *records: AnyRecord) -> None:
        """Store the staged records and these, all or none."""
        batch = [*self.staged, *records]
        if not batch:
            return
        # No await before the position moves on, so that concurrent calls cannot claim the same one.
        written = self._claim.append(self.sent, batch)
        for record in records:
            self.stage(record)
        self.staged, self.last = [], batch[-1]
        await written
        if self.emit is not ignore:
            for record in batch:
                await self.emit(record)

    async def overwrite(self, position: int, record: AnyRecord) -> bool:
        """Erase a stored record by putting another in its place. False if the store cannot."""
        if overwrite := getattr(self._claim, "overwrite", None):
            await overwrite(position, record)
        return overwrite is not None

    async def delete(self, *, children: bool = True) -> None:
        """Remove the session and, unless it is known to have none, its nested runs."""
        for child in await self.store.sessions(self.session + CHILD_MARK, nested=True) if children else ():
            async with await Journal.open(self.store, child.id, within=self) as journal:
                await journal._claim.delete()
        await self._claim.delete()

    async def close(self) -> None:
        await self._claim.release()

    async def __aenter__(self) -> Journal:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()
