"""Working out what a rewind must do to each path, without changing any.

A path's writes are walked backwards from what is on the disk now. A write whose result is not the present state
never happened, or was undone by an earlier try, and is passed over. If the walk arrives at the state before the
first write, that state is to be restored. Otherwise somebody else has changed the path, which is a conflict.
"""

import contextlib
import io
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO

from ferrule.sandbox.git import git_folder_of, staged_files
from ferrule.sandbox.rebuildable import CACHES
from ferrule.toolkits.checkpoints.scanning import FOLDER, State, Unlocked, unsaved
from ferrule.toolkits.checkpoints.store import Store
from ferrule.toolkits.files.disk import digest
from ferrule.toolkits.files.paths import is_within
from ferrule.toolkits.files.undo.history import History, Write
from ferrule.toolkits.files.undo.states import (
    has_no_copy,
    is_file_or_link,
    is_folder,
    is_same,
    kind_of,
    open_whatever_its_mode,
    tree_of,
)

# Git rewrites these in passing, and they hold nobody's work.
_GIT_SCRATCH_FILES = ("FETCH_HEAD", "ORIG_HEAD", "COMMIT_EDITMSG")

_Comparison = Callable[[State | None, State | None], bool]


class _Conflict(Exception):
    """The path's writes do not lead back from its present state."""


@dataclass
class UndoStep:
    path: str
    found: State | None
    wanted: State | None
    writes: list[Write]
    """Those that led from `wanted` to `found`, the latest first."""

    @property
    def found_has_no_copy(self) -> bool:
        return bool(self.writes) and has_no_copy(self.writes[0].after)

    @contextlib.contextmanager
    def wanted_content(self) -> Iterator[IO[bytes]]:
        with contextlib.ExitStack() as stack:
            present = open_whatever_its_mode(self.path) if is_file_or_link(self.found) else None
            content = stack.enter_context(present or io.BytesIO())
            for write in self.writes:
                earlier = stack.enter_context(SpooledTemporaryFile(1 << 20))
                for chunk in write.earlier(content):
                    earlier.write(chunk)
                content.close()
                content = earlier
            yield content


class UndoPlan:
    def __init__(self, history: History, unlocked: Unlocked) -> None:
        self.history, self.unlocked = history, unlocked
        self.steps: dict[str, UndoStep] = {}
        self.conflicts: list[str] = []
        """Paths that somebody else has changed, some with a reason after them."""
        self.moves: dict[str, str] = {}
        """Where each renamed dependency folder is now, and where it belongs."""
        self.kept: list[str] = []
        """Renamed dependency folders whose old place is taken."""
        self.left_out: list[str] = []
        """Folders and files that cannot be restored, as they have no copy."""
        self.has_lost_files = False
        """Whether a file without a copy was changed or deleted. If it was only renamed, its new name must stay."""
        self._obstacles: dict[str, str | None] = {}

        self._plan_paths()
        self._plan_moves()
        self._drop_blocked_steps()
        self._keep_repositories_whole()
        uncopied = {path for store in history.stores for path in store.left_out()}
        left_out = (uncopied - self.steps.keys() - self.moves.keys()).union(self.left_out)
        self.left_out = sorted(path for path in left_out if os.path.basename(path) not in CACHES)

    def _plan_paths(self) -> None:
        skipped_folders: list[str] = []
        for path, writes in sorted(self.history.writes.items()):
            if any(is_within(path, folder) for folder in skipped_folders):
                continue
            if _was_covered_late(writes):
                skipped_folders.append(path)
            try:
                self._plan_path(path, writes)
            except _Conflict:
                if not (git_folder_of(path) and os.path.basename(path) in _GIT_SCRATCH_FILES):
                    self.conflicts.append(path)
            except OSError as error:
                self.conflicts.append(f"{path} ({error.strerror})")

    def _plan_path(self, path: str, writes: list[Write]) -> None:
        first, last = writes[0].before, writes[-1].after
        found = self._present_state(path, writes)
        # A rewind that was killed may have removed a folder and not yet put the file in its place, or the reverse.
        is_half_done = found is None and first and last and is_folder(first) != is_folder(last)
        wanted, undone = self._way_back(path, last if is_half_done else found)
        if has_no_copy(wanted) and not is_same(wanted, found):
            self.left_out.append(path)
            if not is_folder(wanted):
                self.has_lost_files = True
                return
            wanted = None
        if wanted != found and (undone or is_half_done):
            self.steps[path] = UndoStep(path, found, wanted, undone)

    def _way_back(self, path: str, start: State | None) -> tuple[State | None, list[Write]]:
        """The state before the first write, and the writes to undo in order to get there."""
        writes = self.history.writes[path]
        first = writes[0].before
        state, undone = _walk_back(start, writes, is_same)
        if is_same(state, first):
            return state, undone
        same: _Comparison = is_same
        if path.endswith("/index") and git_folder_of(path) and (store := self.history.store_of(path)):
            same = partial(_stage_the_same, store)
        else:
            writes = self.history.with_linked_edits(path)
        state, undone = _walk_back(start, writes, same)
        if not same(state, first):
            raise _Conflict
        return state, undone

    def _present_state(self, path: str, writes: list[Write]) -> State | None:
        if self._obstacle(os.path.dirname(path)) or not os.path.lexists(path):
            return None
        status = os.lstat(path)
        mode = self.unlocked.modes.get(path, status.st_mode)
        if stat.S_ISDIR(mode):
            return State(mode, FOLDER)
        stamp = unsaved(status.st_size, status.st_mtime_ns)
        if any(state and state.content == stamp for write in writes for state in (write.before, write.after)):
            return State(mode, stamp)
        with open_whatever_its_mode(path) or contextlib.nullcontext() as content:
            return State(mode, digest(content)) if content else None

    def _obstacle(self, folder: str) -> str | None:
        """The file or link that stands where `folder`, or one above it, should be."""
        if folder not in self._obstacles:
            parent = os.path.dirname(folder)
            obstacle = self._obstacle(parent) if parent != folder else None
            if obstacle is None and os.path.lexists(folder):
                if not stat.S_ISDIR(os.lstat(folder).st_mode):
                    obstacle = folder
                elif folder in self.history.writes or self.history.store_of(folder):
                    self.unlocked.open_up(folder, os.R_OK | os.X_OK)
            self._obstacles[folder] = obstacle
        return self._obstacles[folder]

    def _plan_moves(self) -> None:
        """A dependency folder that was renamed looks like a new folder. It has no copy, so it must be renamed back."""
        scans = [write.since for writes in self.history.writes.values() for write in writes if write.since]
        departures = [one for store in self.history.stores if scans for one in store.departures(min(scans))]
        if not departures:
            return
        new = (step.path for step in self.steps.values() if is_folder(step.found) and not step.wanted)
        new_by_inode = {os.lstat(path).st_ino: path for path in new}
        for inode, home, last_seen in departures:
            path = new_by_inode.get(inode)
            # A new folder can get a deleted one's inode, but then nothing in it is older than the command.
            if not path or not any(os.lstat(inner).st_ctime < last_seen for inner in tree_of(path)):
                continue
            del new_by_inode[inode]
            self.steps = {name: step for name, step in self.steps.items() if not is_within(name, path)}
            is_home_free = not os.path.lexists(home) and not self._obstacle(os.path.dirname(home))
            if home in self.left_out and is_home_free:
                self.moves[path] = home
                self.left_out.remove(home)
            else:
                self.kept.append(path)

    def _drop_blocked_steps(self) -> None:
        """Nothing is restored below the user's file or link, and no file replaces a folder that holds their work."""
        for path, step in list(self.steps.items()):
            obstacle = self._obstacle(os.path.dirname(path))
            if step.wanted and obstacle and obstacle not in self.steps:
                self.conflicts.append(f"{path} ({obstacle} is now a file or a link)")
                del self.steps[path]
            elif is_file_or_link(step.wanted) and is_folder(step.found) and self.holds_work(path):
                self.conflicts.append(path)
                del self.steps[path]

    def holds_work(self, folder: str) -> bool:
        """Whether the folder has a file that the agent may not have put there."""
        step = self.steps.get(folder)
        if step and step.found_has_no_copy:
            # The agent made this dependency folder. Its files were not scanned, so only their times can tell.
            is_later = (os.lstat(path).st_ctime > self.history.last_command_ended for path in tree_of(folder))
            return self.has_lost_files or (os.path.basename(folder) not in CACHES and any(is_later))
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                if self.holds_work(entry.path):
                    return True
            elif entry.path not in self.steps and (entry.is_file() or entry.is_symlink()):
                return True
        return False

    def _keep_repositories_whole(self) -> None:
        """A `.git` that is restored in part is corrupt, so one conflict in it stops all of its steps."""
        repositories: dict[str, list[UndoStep]] = {}
        for step in self.steps.values():
            if git := git_folder_of(step.path):
                repositories.setdefault(git, []).append(step)
        in_conflict = {git_folder_of(path) for path in self.conflicts}
        for git, steps in repositories.items():
            if store := self.history.store_of(git):
                for step in self._steps_to_drop(git, steps, store, is_in_conflict=git in in_conflict):
                    del self.steps[step.path]

    def _steps_to_drop(
        self, git: str, steps: list[UndoStep], store: Store, *, is_in_conflict: bool
    ) -> list[UndoStep]:
        since = min(self.history.writes[step.path][0].at for step in steps)
        name = os.path.relpath(git, store.root)
        user_has_used = store.last_use(name) >= since
        head = self.steps.get(f"{git}/HEAD")
        if user_has_used and head and not head.wanted:  # The agent created it, and the user has worked in it.
            self.conflicts.append(git)
            return steps
        if is_in_conflict:
            return steps
        if (user_has_used or store.last_use(f"{name}/index") >= since) and git not in self.steps:
            # What the user has staged or committed since may need the objects that the agent added.
            return [step for step in steps if "/objects/" in step.path[len(git) :] and not step.wanted]
        return []


def _was_covered_late(writes: list[Write]) -> bool:
    """Whether this is a dependency folder whose files were scanned only after the agent had begun to change it.

    What the scans say of those files is then incomplete, so the folder is dealt with as a whole.
    """
    is_ordinary = [write.after is not None and write.after.content == FOLDER for write in writes]
    if writes[0].before is None and is_folder(writes[0].after) and not any(is_ordinary):
        return True  # The agent created it, and git may have begun to track it since.
    return is_ordinary[-1] and any(has_no_copy(write.before) and is_folder(write.after) for write in writes)


def _walk_back(
    state: State | None, writes: list[Write], same: _Comparison
) -> tuple[State | None, list[Write]]:
    undone = []
    for write in reversed(writes):
        before, after = write.before, write.after
        if same(state, after):
            undone.append(write)
            # A mode that somebody else has set since then stays.
            if state and before and after and after.mode != state.mode and kind_of(before) == kind_of(state):
                before = before._replace(mode=state.mode)
            state = before
    return state, undone


def _stage_the_same(store: Store, one: State | None, other: State | None) -> bool:
    """Compares two versions of git's index. Every `git status` rewrites it, and that is nobody's work."""
    if is_same(one, other):
        return True
    if not (one and other):
        return False
    first, second = (staged_files(b"".join(store.read(state.content))) for state in (one, other))
    return first is not None and first == second
