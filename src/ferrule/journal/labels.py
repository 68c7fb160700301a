"""The title that a session was given, and where it was forked.

A record in the session itself would not do: one more at the end of a journal changes how its run stands. A label is
kept as a nested session instead, so that whatever deletes the session deletes it too. No step has its position, so
forks and rewinds pass it by.
"""

from typing import NamedTuple

from ferrule.journal.journal import Journal
from ferrule.journal.queries import session_info
from ferrule.journal.records import StateChanged
from ferrule.journal.store import Store, child_session

_SUFFIX = child_session("", -1)


class Label(NamedTuple):
    title: str = ""
    parent: str | None = None
    cut: int = 0
    """How many of its parent's records a fork began with."""
    forked: float = 0


async def read_label(store: Store, session: str) -> Label:
    records = await store.read(session + _SUFFIX)
    values = records[-1].values if records and isinstance(records[-1], StateChanged) else {}
    return Label(**{name: values[name] for name in Label._fields if name in values})


async def write_label(store: Store, session: str, label: Label) -> None:
    """No trace stays of an earlier title, or of this one if the session has been deleted meanwhile."""
    await _remove(store, session)
    async with await Journal.open(store, session + _SUFFIX) as journal:
        await journal.read()
        await journal.append(StateChanged(label._asdict()))
    if await session_info(store, session) is None:
        await _remove(store, session)


async def _remove(store: Store, session: str) -> None:
    async with await Journal.open(store, session + _SUFFIX) as journal:
        if await journal.read():
            await journal.delete(children=False)


async def lately_labelled(store: Store, among: int) -> list[str]:
    """The sessions whose labels are among the latest `among` entries of the store."""
    infos = await store.sessions(limit=among, nested=True)
    return [info.id.removesuffix(_SUFFIX) for info in infos if info.id.endswith(_SUFFIX)]
