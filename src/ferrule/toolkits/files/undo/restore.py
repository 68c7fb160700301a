"""Taking the steps of a plan: first remove what must go, deepest first, and then put back what must be there."""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field

from ferrule.errors import FerruleError
from ferrule.sandbox.git import git_folder_of
from ferrule.toolkits.checkpoints import space
from ferrule.toolkits.checkpoints.scanning import UNSAVED, State, readable
from ferrule.toolkits.checkpoints.updating import update
from ferrule.toolkits.files.disk import digest, remove_leftovers, replace_content, spliced, staging_path
from ferrule.toolkits.files.undo.plan import UndoPlan, UndoStep
from ferrule.toolkits.files.undo.states import is_folder, is_same, tree_of

_MANY_FILES = 500  # From here on, syncing each file takes longer than syncing the whole disk.


@dataclass
class Undone:
    """What a restore did. `sessions.Rewind` explains the fields that it shares."""

    restored: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    set_aside: str | None = None
    covered: set[str] = field(default_factory=set)
    """The ids of the commands whose every effect was within a checkpoint."""


def restore(plan: UndoPlan) -> Undone:
    history = plan.history
    undone = Undone(left_out=plan.left_out, covered=history.covered_calls)
    _Restorer(plan, undone).run()
    for store in history.stores:
        update(store, "after a rewind")
    unclear = (path for path in history.unclear - history.writes.keys() if os.path.isfile(path))
    kept = {*undone.kept, *plan.kept, *plan.conflicts, *(git_folder_of(path) or path for path in unclear)}
    undone.kept = sorted(kept)
    undone.restored.sort()
    undone.removed.sort()
    return undone


class _Restorer:
    def __init__(self, plan: UndoPlan, undone: Undone) -> None:
        self._plan, self._undone, self._unlocked = plan, undone, plan.unlocked
        self._syncs_at_end = len(plan.steps) > _MANY_FILES and hasattr(os, "sync")

    def run(self) -> None:
        remove_leftovers(*self._plan.history.writes)
        for path, home in self._plan.moves.items():
            with _explained(home):
                os.makedirs(os.path.dirname(home), exist_ok=True)
                os.rename(path, home)
                self._undone.restored.append(home)
        steps = sorted(self._plan.steps.values(), key=lambda step: step.path)
        for step in reversed(steps):
            if step.found:
                with _explained(step.path):
                    self._clear(step, step.found)
        for step in steps:
            if step.wanted:
                with _explained(step.path):
                    self._put_back(step, step.wanted)
        if self._syncs_at_end:
            os.sync()
        if self._undone.set_aside:
            os.utime(self._undone.set_aside)  # So that clean-up measures it again, now that it is complete.

    def _clear(self, step: UndoStep, found: State) -> None:
        path = step.path
        if found.content.startswith(UNSAVED) and self._plan.has_lost_files:
            self._undone.kept.append(path)  # It may be a lost file under a new name.
            step.wanted = None
            return
        self._unlocked.open_up(os.path.dirname(path), os.W_OK | os.X_OK)
        if stat.S_ISREG(found.mode) and any(write.is_by_command for write in step.writes):
            self._set_aside(path)
        if step.wanted and is_folder(step.wanted) == is_folder(found):
            return  # It is changed in place later.
        if not is_folder(found):
            os.unlink(path)
            if not step.wanted:
                self._undone.restored.append(path)
                self._undone.removed.append(path)
        elif not self._plan.holds_work(path):
            for inner in tree_of(path):
                self._unlocked.open_up(inner, os.R_OK | os.W_OK | os.X_OK)
            shutil.rmtree(path)
        elif step.found_has_no_copy:
            self._undone.kept.append(path)

    def _set_aside(self, path: str) -> None:
        """The user may have saved this file while the command ran."""
        if (store := self._plan.history.store_of(path)) and not git_folder_of(path):
            folder = self._undone.set_aside = self._undone.set_aside or space.new_set_aside_folder(
                store.folder
            )
            target = os.path.join(folder, os.path.relpath(path, store.root))
            os.makedirs(os.path.dirname(target), 0o700, exist_ok=True)
            with readable(path):
                shutil.copyfile(path, target)

    def _put_back(self, step: UndoStep, wanted: State) -> None:
        path, folder = step.path, os.path.dirname(step.path)
        if os.path.realpath(folder) != folder:
            raise OSError(0, "a folder on its path has become a link")
        os.makedirs(folder, exist_ok=True)
        self._unlocked.open_up(folder, os.W_OK | os.X_OK)
        if is_folder(wanted):
            os.makedirs(path, exist_ok=True)
            # It stays writable until the files in it are back.
            os.chmod(path, stat.S_IMODE(wanted.mode) | stat.S_IRWXU)
            self._unlocked.modes[path] = wanted.mode
            return
        in_place = all(write.in_place for write in step.writes)
        if is_same(step.found, wanted) and in_place and not stat.S_ISLNK(wanted.mode):
            os.chmod(path, stat.S_IMODE(wanted.mode))
        else:
            self._write(step, wanted, in_place=in_place)
        self._undone.restored.append(path)

    def _write(self, step: UndoStep, wanted: State, *, in_place: bool) -> None:
        with step.wanted_content() as content:
            if digest(content) != wanted.content:
                raise OSError(0, "it changed just now, or its copy is damaged")
            chunks = spliced(content)
            if stat.S_ISLNK(wanted.mode):
                os.symlink(os.fsdecode(b"".join(chunks)), staged := staging_path(step.path))
                os.replace(staged, step.path)
            else:
                replace_content(
                    step.path, chunks, wanted.mode, new_file=not in_place, sync=not self._syncs_at_end
                )


@contextlib.contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FerruleError(f"Cannot restore {path}: {error.strerror}. Mend that and rewind again.") from error
