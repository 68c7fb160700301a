"""Keeping a session's bookmark just before what its model is still sent, so that a turn costs what is sent."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from ferrule.agent.history import KeepLast
from ferrule.errors import SessionNotFound, StoreError
from ferrule.hooks import Hook
from ferrule.journal.bookmark import Bookmark
from ferrule.journal.queries import is_indexed, read_between
from ferrule.journal.state import State
from ferrule.journal.store import CHILD_MARK, Store

if TYPE_CHECKING:
    from ferrule.agent.run import AgentRun

_WORTH_A_WRITE = 64
"""How many records a bookmark must spare each later run."""


def first_sent(run: AgentRun) -> int:
    """The index in the whole history of the oldest message that a hook or the model can be given."""
    state = run.state
    first = state.cut.start if state.cut else 0
    hooks = (hook for each in reversed([*run.lineage()]) for hook in each.shared_hooks)
    outermost = next((hook for hook in hooks if type(hook).around_model is not Hook.around_model), None)
    if type(outermost) is not KeepLast:
        return first
    return max(first, state.skipped + len(state.messages) - outermost.reach(state.view))


async def move_on(run: AgentRun) -> None:
    state, store = run.state, run.spec.store
    if CHILD_MARK in run.session or not is_indexed(store):
        return
    first = first_sent(run)
    if (mark := next((one for one in reversed(state.bookmarks) if one.skipped < first), None)) is None:
        return
    spared = mark.position - (state.opened_at.position if state.opened_at else 0)
    passed = state.messages[: mark.skipped - state.skipped]
    if spared >= _WORTH_A_WRITE or any(getattr(message, "media", ()) for message in passed):
        with suppress(StoreError):  # The run is stored, and the next one only reads more.
            await store.set_bookmark(run.session, mark.position, mark.encode())


async def fold_before(mark: Bookmark, store: Store, session: str) -> State:
    """The part of the session that was not read."""
    records = await read_between(store, session, 0, mark.position + 1)
    if len(records) <= mark.position or records.pop().at != mark.at:
        raise SessionNotFound(f"Session {session!r} has been deleted, and its older messages with it.")
    state = State()
    state.load(records)
    return state
