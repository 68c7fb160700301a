"""One scan of a workspace: copy what is new, and give each difference to the command that made it."""

import os
import stat
import time
from typing import Literal

from ferrule.sandbox.git import git_folder_of, has_tracked_files
from ferrule.toolkits.checkpoints import heartbeat, space
from ferrule.toolkits.checkpoints.last_scan import Entry, LastScan
from ferrule.toolkits.checkpoints.scanning import (
    FOLDER,
    REBUILDABLE,
    UNSAVED,
    Status,
    Unlocked,
    scan,
    unsaved,
)
from ferrule.toolkits.checkpoints.store import Change, Store

Occasion = Literal["before a command", "after a command", "before a rewind", "after a rewind"]


def update(store: Store, occasion: Occasion) -> list[str]:
    """Returns the files that are too large to copy."""
    last, now = store.last_scan, time.time()
    coverage = _Coverage(store.root, last, may_widen=occasion == "before a command")
    differences, too_large = _scan_and_copy(store, coverage, now)
    if last.at and occasion != "after a rewind":
        compared = (path for path in differences if not coverage.is_new(path))
        changes = (_change(path, last, differences[path], now) for path in compared)
        _attribute(store, [change for change in changes if change], now)
        for path, new in differences.items():
            old = last.entries.get(path)
            if old and old.content == REBUILDABLE and not (new and new.status.inode == old.status.inode):
                store.note_departure(old.status.inode, path, last.at)
    store.save_scan(now, differences)
    return too_large


class _Coverage:
    """Decides whether a folder that looks rebuildable holds someone's work, and so is copied after all.

    If the answer changed during a command, the command would seem to have created or deleted every file in the
    folder. So a folder that is covered stays covered, and one that is not becomes covered only before a command.
    """

    def __init__(self, root: str, last: LastScan, *, may_widen: bool) -> None:
        self._root, self._entries, self._may_widen = root, last.entries, may_widen
        self._new: tuple[str, ...] = ()

    def holds_work(self, folder: str) -> bool:
        path = os.path.relpath(folder, self._root)
        known = self._entries.get(path)
        if known is None:
            return has_tracked_files(folder)
        if known.content != REBUILDABLE:
            inside = (entry for name, entry in self._entries.items() if name.startswith(path + os.sep))
            return any(entry.content != FOLDER for entry in inside) or has_tracked_files(folder)
        if self._may_widen and has_tracked_files(folder):
            self._new += (path + os.sep,)
            return True
        return False

    def is_new(self, path: str) -> bool:
        """Whether the path is in a folder that this scan is the first to cover."""
        return (path + os.sep).startswith(self._new)


def _scan_and_copy(
    store: Store, coverage: _Coverage, now: float
) -> tuple[dict[str, Entry | None], list[str]]:
    """The entries that differ from the last scan's, with None for a path that has gone, and the files left out."""
    entries = store.last_scan.entries
    differences: dict[str, Entry | None] = {}
    with Unlocked() as unlocked:
        result = scan(store.root, unlocked, coverage.holds_work)
        too_large = dict.fromkeys(result.too_large(space.budget()))
        for path, status in result.found.items():
            known = entries.get(path)
            if stat.S_ISDIR(status.mode):
                entry = Entry(status, REBUILDABLE if path in result.rebuildable else FOLDER, settled=True)
            elif known and known.settled and known.status == status:
                too_large.pop(path, None)  # It has a copy already.
                continue
            elif path not in too_large and (
                content := store.copies.add(os.path.join(store.root, path), status)
            ):
                entry = Entry(status, content, _is_settled(status, now))
            else:
                entry = Entry(status, unsaved(status.size, status.modified_ns), settled=False)
            if entry != known:
                differences[path] = entry
    differences.update(dict.fromkeys(entries.keys() - result.found.keys()))
    return differences, list(too_large)


def _is_settled(status: Status, now: float) -> bool:
    """File times advance in ticks, so a second write within the same tick would leave the status as it is."""
    tick = 0.02 if status.changed_ns % 10**9 else 2  # Some file systems keep whole seconds.
    return status.changed_ns / 1e9 < now - tick


def _change(path: str, last: LastScan, new: Entry | None, now: float) -> Change | None:
    """None if only the times differ, or if an unchanged file has just got its first copy."""
    old = last.entries.get(path)
    if (
        old
        and new
        and (old.state == new.state or (old.content.startswith(UNSAVED) and old.status == new.status))
    ):
        return None
    same_inode = bool(old and new and old.status.inode == new.status.inode)
    touched = new.status.changed_ns / 1e9 if new else 0.0
    before, after = old.state if old else None, new.state if new else None
    return Change(path, last.at, now, touched, same_inode, before, after)


def _attribute(store: Store, changes: list[Change], now: float) -> None:
    """Add the changes to the open checkpoints, and end those whose process was killed."""
    checkpoints = store.open_checkpoints()
    killed = {id for id in checkpoints if not heartbeat.is_running(store.folder, id)}
    # Beside a background job, a change is far more likely the work of the command in the foreground.
    foreground = {id for id, is_background in checkpoints.items() if not is_background}
    for id in foreground or checkpoints:
        outlasted = heartbeat.paths_after_kill(store.folder, id) if id in killed else set()
        store.add_changes(id, (change for change in changes if change.after or change.path not in outlasted))
    kills = {id: heartbeat.time_of_kill(store.folder, id) for id in killed}
    for id, at in kills.items():
        store.end(id, at, was_killed=True)
    heartbeat.remove_heartbeats(store.folder, keep=checkpoints)
    if not foreground - killed:
        _note_use_of_git(store, changes, since=max(kills.values(), default=0.0), now=now)


def _note_use_of_git(store: Store, changes: list[Change], *, since: float, now: float) -> None:
    """No command ran after `since`, so what was written to a repository from then on is the user's work."""
    used = set()
    for change in changes:
        is_written = change.touched > since and change.after and change.after.content != FOLDER
        if is_written and (git := git_folder_of(change.path)):
            used.add(change.path if change.path == f"{git}/index" else git)
    for path in used:
        store.note_use(path, now)
