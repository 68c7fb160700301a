"""Putting files back as they were before the changes that a journal recorded.

For each path, the recorded writes are walked backwards from what is on the disk now. A write whose result is not
the present state never happened, or was undone by an earlier try, and is passed over. If the walk arrives at the
state before the first write, that is restored. Otherwise somebody else has changed the file. Since this needs
nothing but the records and the disk, a restore that was killed is finished by running it again.
"""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from tempfile import SpooledTemporaryFile, mkdtemp
from typing import IO

from ferrule.errors import FerruleError
from ferrule.journal.records import AnyRecord, Checkpointed, FileChanged
from ferrule.sandbox.git import git_folder_of, staged_files
from ferrule.sandbox.rebuildable import CACHES
from ferrule.text.decoding import decode_text, encoding_of
from ferrule.toolkits.checkpoints import space
from ferrule.toolkits.checkpoints.recording import stop_jobs
from ferrule.toolkits.checkpoints.scanning import (
    FOLDER,
    REBUILDABLE,
    UNSAVED,
    State,
    Unlocked,
    readable,
    unsaved,
)
from ferrule.toolkits.checkpoints.store import Store, open_store
from ferrule.toolkits.files.diff import WINDOW_BYTES, diff_text
from ferrule.toolkits.files.disk import (
    digest,
    open_content,
    read_span,
    remove_leftovers,
    replace_content,
    spliced,
    staging_path,
)
from ferrule.toolkits.files.history import ANY_MODE, History, Write, turn_ends
from ferrule.toolkits.files.paths import is_within, shown

MAX_DIFFED_FILES = 200
_DIFF_CHARS = 20_000
_NAMED_PATHS = 20
_MANY_FILES = 500  # From here on, syncing each one takes longer than syncing the disk.
_GIT_NOTES = ("FETCH_HEAD", "ORIG_HEAD", "COMMIT_EDITMSG")


class FilesChanged(FerruleError):
    """Nothing was restored. `instead` says how to go on, in a front end's own words."""

    def __init__(
        self, paths: Sequence[str], instead: str = "restore only the others with keep_changed=True"
    ) -> None:
        super().__init__(paths, instead)
        self.paths, self._instead = paths, instead

    def __str__(self) -> str:
        more = f" and {len(self.paths) - _NAMED_PATHS:,} more" * (len(self.paths) > _NAMED_PATHS)
        return (
            "No file was restored, because these have changed since the agent wrote them: "
            f"{', '.join(self.paths[:_NAMED_PATHS])}{more}. Undo those changes first, or {self._instead}."
        )


@dataclass
class Undone:
    restored: list[str] = field(default_factory=list)
    """Every file that was put back or removed."""
    removed: list[str] = field(default_factory=list)
    """Those of them that the agent had created."""
    kept: list[str] = field(default_factory=list)
    """Left as they are, since they hold, or may hold, someone's later work."""
    left_out: list[str] = field(default_factory=list)
    """Dependency folders and oversized files, of which there is no copy."""
    set_aside: str | None = None
    """A folder with what was replaced, where it was not certain that the agent had written it."""
    covered: set[str] = field(default_factory=set)
    """The ids of the calls whose every effect was within a checkpoint."""


def undo_changes(*sessions: Sequence[AnyRecord], keep_changed: bool = False) -> Undone:
    """Undo what these records did: those of a session, then those of each nested run.

    If a file has changed since, this raises before it touches one, unless told to `keep_changed`.
    """
    history, undone = History(), Undone()
    stop_jobs(id for session in sessions for id in turn_ends(session))
    with _restore_of(sessions, history, undone) as restore:
        conflicts = restore.plan()
        if keep_changed or not conflicts:
            restore.apply()
    if conflicts and not keep_changed:
        raise FilesChanged(conflicts)
    unclear = (path for path in history.unclear - history.writes.keys() if os.path.isfile(path))
    undone.kept = sorted({*undone.kept, *conflicts, *(git_folder_of(path) or path for path in unclear)})
    return undone


def diff_changes(*sessions: Sequence[AnyRecord]) -> str:
    """What `undo_changes` would take back, as a unified diff. Nothing is touched."""
    with _restore_of(sessions, History(), Undone()) as restore:
        conflicts = restore.plan()
        parts = list(restore.diffs())
    return "\n".join([*parts, *(f"{shown(path, os.getcwd())} has also changed since." for path in conflicts)])


@contextlib.contextmanager
def _restore_of(
    sessions: Sequence[Sequence[AnyRecord]], history: History, undone: Undone
) -> Iterator[_Restore]:
    history.add_edits(record for session in sessions for record in session if isinstance(record, FileChanged))
    with contextlib.ExitStack() as stack:
        stores = _add_commands(sessions, history, undone, stack)
        history.order()
        yield _Restore(history, stores, undone, stack.enter_context(Unlocked()))


def _add_commands(
    sessions: Sequence[Sequence[AnyRecord]], history: History, undone: Undone, stack: contextlib.ExitStack
) -> list[Store]:
    ends = {id: end for session in sessions for id, end in turn_ends(session).items()}
    records = [record for session in sessions for record in session if isinstance(record, Checkpointed)]
    stores, found = [], set()
    for root, named in space.by_root(records).items():
        # On its own, since a scan closes the checkpoints of killed commands, which must outlast a failed restore.
        with open_store(root) as store:
            store.update(space.budget())
        stores.append(store := stack.enter_context(open_store(root)))
        for id in named:
            if checkpoint := store.checkpoint(id):
                history.add_command(store, checkpoint, ends[id])
                found.add((root, id))
    uncovered = {r.call_id for r in records if not r.contained or (r.root, r.checkpoint) not in found}
    undone.covered = {record.call_id for record in records} - uncovered
    return stores


class _Changed(Exception):
    """The path is in no state that its writes lead back from."""


@dataclass
class _Step:
    found: State | None
    wanted: State | None
    writes: list[Write]
    """Those that lead from `wanted` to `found`, the latest first."""

    @property
    def has_file(self) -> bool:
        return any(state and not _is_folder(state) for state in (self.found, self.wanted))


class _Restore:
    def __init__(self, history: History, stores: list[Store], undone: Undone, unlocked: Unlocked) -> None:
        self._history, self._stores, self._undone, self._unlocked = history, stores, undone, unlocked
        self._steps: dict[str, _Step] = {}
        self._obstacles: dict[str, str | None] = {}
        self._has_losses = False
        self._moves: dict[str, str] = {}
        """Where each renamed dependency folder is now, and where it belongs."""

    def plan(self) -> list[str]:
        """Work out every step, touching nothing. Returns the paths that someone else has changed."""
        conflicts = []
        unknown: list[str] = []
        for path, writes in sorted(self._history.writes.items()):
            if any(is_within(path, folder) for folder in unknown):
                continue
            if any(_is_left_out(write.before) and _is_folder(write.after) for write in writes):
                unknown += [path] * (writes[-1].after is not None and writes[-1].after.content == FOLDER)
            try:
                self._plan_path(path, writes)
            except _Changed:
                if not (git_folder_of(path) and os.path.basename(path) in _GIT_NOTES):
                    conflicts.append(path)
            except OSError as error:
                conflicts.append(f"{path} ({error.strerror})")
        self._plan_moves()
        conflicts += self._drop_blocked()
        conflicts += self._guard_repositories(conflicts)
        left_out = (os.path.join(store.root, path) for store in self._stores for path in store.left_out())
        self._undone.left_out += [
            path for path in left_out if path not in self._steps and path not in self._moves
        ]
        self._undone.left_out = sorted(
            {p for p in self._undone.left_out if os.path.basename(p) not in CACHES}
        )
        return conflicts

    def _plan_path(self, path: str, writes: list[Write]) -> None:
        first, last = writes[0].before, writes[-1].after
        found = self._look(path, writes)
        # A restore that was killed may have removed the folder and not yet written the file, or the reverse.
        is_between = found is None and first and last and _is_folder(first) != _is_folder(last)
        start = last if is_between else found
        state, undone = _walk_back(start, writes, _is_same)
        if not _is_same(state, first) and path.endswith("/index") and git_folder_of(path):
            state, undone = _walk_back(start, writes, self._index_comparison(path))
            if not self._index_comparison(path)(state, first):
                raise _Changed
        elif not _is_same(state, first):
            state, undone = _walk_back(start, self._history.with_linked_edits(path), _is_same)
            if not _is_same(state, first):
                raise _Changed
        if _is_left_out(state) and not _is_same(state, found):
            self._undone.left_out.append(path)
            self._has_losses |= not _is_folder(state)
            if not _is_folder(state):
                return
            state = None
        if state != found and (undone or is_between):
            self._steps[path] = _Step(found, state, undone)

    def _plan_moves(self) -> None:
        """There is no copy of a dependency folder, so one that was renamed must go back, and not be removed."""
        writes = (write for each in self._history.writes.values() for write in each if write.since)
        start = min((write.since for write in writes), default=time.time())
        departures = [each for store in self._stores for each in store.departures(start)]
        created = {
            os.lstat(path).st_ino: path
            for path, step in (self._steps.items() if departures else ())
            if _is_folder(step.found) and not step.wanted
        }
        for inode, home, last_seen in departures:
            path = created.get(inode)
            # A new folder can get a deleted one's inode, but then nothing in it is older than the command.
            if not path or not any(os.lstat(inner).st_ctime < last_seen for inner in _inside(path)):
                continue
            del created[inode]
            self._steps = {name: step for name, step in self._steps.items() if not is_within(name, path)}
            if (
                home not in self._undone.left_out
                or os.path.lexists(home)
                or self._obstacle(os.path.dirname(home))
            ):
                self._undone.kept.append(path)
            else:
                self._moves[path] = home
                self._undone.left_out.remove(home)

    def _look(self, path: str, writes: list[Write]) -> State | None:
        if self._obstacle(os.path.dirname(path)) or not os.path.lexists(path):
            return None
        status = os.lstat(path)
        mode = self._unlocked.modes.get(path, status.st_mode)
        if stat.S_ISDIR(mode):
            return State(mode, FOLDER)
        stamp = unsaved(status.st_size, status.st_mtime_ns)
        if any(state and state.content == stamp for write in writes for state in (write.before, write.after)):
            return State(mode, stamp)
        with _open(path) or contextlib.nullcontext() as content:
            return State(mode, digest(content)) if content else None

    def _obstacle(self, folder: str) -> str | None:
        """The file or link that stands where `folder`, or one above it, should be."""
        if folder not in self._obstacles:
            parent = os.path.dirname(folder)
            obstacle = self._obstacle(parent) if parent != folder else None
            if obstacle is None and os.path.lexists(folder):
                if not stat.S_ISDIR(os.lstat(folder).st_mode):
                    obstacle = folder
                elif folder in self._history.writes or self._store_of(folder):
                    self._unlocked.open_up(folder, os.R_OK | os.X_OK)
            self._obstacles[folder] = obstacle
        return self._obstacles[folder]

    def _store_of(self, path: str) -> Store | None:
        return next((store for store in self._stores if is_within(path, store.root)), None)

    def _index_comparison(self, path: str) -> Callable[[State | None, State | None], bool]:
        """Every `git status`, and so every editor, rewrites the index. That is nobody's work."""
        store = self._store_of(path)

        def is_same(one: State | None, other: State | None) -> bool:
            if _is_same(one, other) or not (one and other and store):
                return _is_same(one, other)
            first, second = (staged_files(b"".join(store.read(state.content))) for state in (one, other))
            return first is not None and first == second

        return is_same

    def _drop_blocked(self) -> list[str]:
        """A file cannot take the place of a folder with someone's work in it, nor lie below their file."""
        conflicts = []
        for path, step in list(self._steps.items()):
            obstacle = self._obstacle(os.path.dirname(path))
            if step.wanted and obstacle and obstacle not in self._steps:
                conflicts.append(f"{path} ({obstacle} is now a file or a link)")
            elif (
                step.wanted
                and not _is_folder(step.wanted)
                and _is_folder(step.found)
                and self._holds_work(path)
            ):
                conflicts.append(path)
            else:
                continue
            del self._steps[path]
        return conflicts

    def _holds_work(self, folder: str) -> bool:
        """Whether anything in it is neither removed by a step, nor part of a dependency that the agent made."""
        step = self._steps.get(folder)
        if step and step.writes and _is_left_out(step.writes[0].after):
            later = (os.lstat(path).st_ctime > self._history.last_seen for path in _inside(folder))
            return self._has_losses or (os.path.basename(folder) not in CACHES and any(later))
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                if self._holds_work(entry.path):
                    return True
            elif entry.path not in self._steps and (entry.is_file() or entry.is_symlink()):
                return True
        return False

    def _guard_repositories(self, conflicts: list[str]) -> list[str]:
        """A `.git` is restored whole or not at all, and keeps the objects that later commits may rest on."""
        repositories: dict[str, list[str]] = {}
        for path in self._steps:
            if folder := git_folder_of(path):
                repositories.setdefault(folder, []).append(path)
        disputed, more = {git_folder_of(path) for path in conflicts}, []
        for folder, paths in repositories.items():
            if not (store := self._store_of(folder)):
                continue
            since = min(self._history.writes[path][0].at for path in paths)
            name = os.path.relpath(folder, store.root)
            is_used = store.last_use(name) >= since
            if is_used and f"{folder}/HEAD" in paths and not self._steps[f"{folder}/HEAD"].wanted:
                more.append(folder)
            is_staged = is_used or store.last_use(f"{name}/index") >= since
            for path in paths:
                is_new_object = "/objects/" in path[len(folder) :] and not self._steps[path].wanted
                if (
                    folder in disputed
                    or folder in more
                    or (is_staged and is_new_object and folder not in paths)
                ):
                    del self._steps[path]
        return more

    def diffs(self) -> Iterator[str]:
        files = [
            (path, step)
            for path, step in sorted(self._steps.items())
            if step.has_file and not git_folder_of(path)
        ]
        for path, step in files[:MAX_DIFFED_FILES]:
            name, old, new = shown(path, os.getcwd()), b"", b""
            if has_old := step.wanted and not _is_folder(step.wanted):
                with _earlier_content(path, step.writes, step.found) as content:
                    old = read_span(content, 0, WINDOW_BYTES)
            if has_new := step.found and not _is_folder(step.found):
                with _open(path) or io.BytesIO() as content:
                    new = content.read(WINDOW_BYTES)
            yield f"--- {name if has_old else '/dev/null'}\n+++ {name if has_new else '/dev/null'}"
            if None in map(encoding_of, (old, new)):
                yield "(binary file)"
            else:
                is_partial = WINDOW_BYTES in map(len, (old, new))
                yield diff_text(decode_text(old), decode_text(new), _DIFF_CHARS, partial=is_partial)
        if len(files) > MAX_DIFFED_FILES:
            yield f"{len(files) - MAX_DIFFED_FILES:,} more files have changed."

    @property
    def _syncs_once(self) -> bool:
        return len(self._steps) > _MANY_FILES and hasattr(os, "sync")

    def apply(self) -> None:
        remove_leftovers(*self._history.writes)
        for path, home in self._moves.items():
            with self._attempt(home):
                os.makedirs(os.path.dirname(home), exist_ok=True)
                os.rename(path, home)
                self._undone.restored.append(home)
        for path in sorted(self._steps, reverse=True):
            with self._attempt(path):
                self._clear(path, self._steps[path])
        for path, step in sorted(self._steps.items()):
            with self._attempt(path):
                if step.wanted:
                    self._put(path, step, step.wanted)
        if self._syncs_once:
            os.sync()
        for store in self._stores:
            store.update(space.budget(), after_restore=True)
        self._undone.restored.sort()
        self._undone.removed.sort()

    @contextlib.contextmanager
    def _attempt(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FerruleError(
                f"Cannot restore {path}: {error.strerror}. Mend that and rewind again."
            ) from error

    def _clear(self, path: str, step: _Step) -> None:
        """Remove what must not be there. What lies inside has been dealt with."""
        found, wanted = step.found, step.wanted
        if found is None:
            return
        if found.content.startswith(UNSAVED) and self._has_losses:  # It may be a lost file under a new name.
            self._undone.kept.append(path)
            step.wanted = None
            return
        self._unlocked.open_up(os.path.dirname(path), os.W_OK | os.X_OK)
        if stat.S_ISREG(found.mode) and not all(write.sure for write in step.writes):
            self._set_aside(path)
        if wanted and _is_folder(wanted) == _is_folder(found):
            return
        if not _is_folder(found):
            os.unlink(path)
            if not wanted:
                self._undone.restored.append(path)
                self._undone.removed.append(path)
        elif not self._holds_work(path):
            for inner in _inside(path):
                self._unlocked.open_up(inner, os.R_OK | os.W_OK | os.X_OK)
            shutil.rmtree(path)
        elif _is_left_out(step.writes[0].after):
            self._undone.kept.append(path)

    def _set_aside(self, path: str) -> None:
        if (store := self._store_of(path)) and not git_folder_of(path):
            prefix = time.strftime(f"{space.REPLACED}%Y%m%d-%H%M%S-")
            folder = self._undone.set_aside or mkdtemp(prefix=prefix, dir=store.folder)
            target = os.path.join(folder, os.path.relpath(path, store.root))
            os.makedirs(os.path.dirname(target), 0o700, exist_ok=True)
            with readable(path):
                shutil.copyfile(path, target)
            self._undone.set_aside = folder

    def _put(self, path: str, step: _Step, wanted: State) -> None:
        folder = os.path.dirname(path)
        if os.path.realpath(folder) != folder:
            raise OSError(0, "a folder on its path has become a link")
        os.makedirs(folder, exist_ok=True)
        self._unlocked.open_up(folder, os.W_OK | os.X_OK)
        if _is_folder(wanted):
            os.makedirs(path, exist_ok=True)
            os.chmod(path, stat.S_IMODE(wanted.mode) | stat.S_IRWXU)
            self._unlocked.modes[path] = wanted.mode
            return
        in_place = all(write.in_place for write in step.writes)
        if _is_same(step.found, wanted) and in_place and not stat.S_ISLNK(wanted.mode):
            os.chmod(path, stat.S_IMODE(wanted.mode))
        else:
            with _earlier_content(path, step.writes, step.found) as content:
                if digest(content) != wanted.content:
                    raise OSError(0, "it changed just now, or its copy is damaged")
                if stat.S_ISLNK(wanted.mode):
                    os.symlink(os.fsdecode(b"".join(spliced(content))), staged := staging_path(path))
                    os.replace(staged, path)
                else:
                    replace_content(
                        path, spliced(content), wanted.mode, new_file=not in_place, sync=not self._syncs_once
                    )
        self._undone.restored.append(path)


def _walk_back(
    state: State | None, writes: list[Write], is_same: Callable[[State | None, State | None], bool]
) -> tuple[State | None, list[Write]]:
    undone = []
    for write in reversed(writes):
        before, after = write.before, write.after
        if is_same(state, after):
            undone.append(write)
            # A mode that somebody else has set since then stays.
            if state and before and after and after.mode != state.mode and _kind(before) == _kind(state):
                before = before._replace(mode=state.mode)
            state = before
    return state, undone


def _kind(state: State) -> int:
    return stat.S_IFMT(state.mode) if state.mode != ANY_MODE else stat.S_IFREG


def _is_same(one: State | None, other: State | None) -> bool:
    """Modes apart."""
    if one is None or other is None:
        return one is other
    return _kind(one) == _kind(other) and (one.content == other.content or _is_folder(one))


def _is_folder(state: State | None) -> bool:
    return state is not None and stat.S_ISDIR(state.mode)


def _is_left_out(state: State | None) -> bool:
    return state is not None and state.content.startswith((REBUILDABLE, UNSAVED))


def _open(path: str) -> IO[bytes] | None:
    with readable(path):
        return open_content(path)


def _inside(folder: str) -> Iterator[str]:
    yield folder
    for parent, folders, files in os.walk(folder):
        yield from (os.path.join(parent, name) for name in (*folders, *files))


@contextlib.contextmanager
def _earlier_content(path: str, writes: list[Write], found: State | None) -> Iterator[IO[bytes]]:
    with contextlib.ExitStack() as stack:
        present = _open(path) if found and not _is_folder(found) else None
        content = stack.enter_context(present or io.BytesIO())
        for write in writes:
            earlier = stack.enter_context(SpooledTemporaryFile(1 << 20))
            for chunk in write.earlier(content):
                earlier.write(chunk)
            content.close()
            content = earlier
        yield content
