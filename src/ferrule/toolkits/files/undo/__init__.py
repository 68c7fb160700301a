"""Putting files back as they were before the changes that a journal recorded.

`history` lists each path's writes, by file tools and by commands. `plan` compares them with the disk and works out
the steps, which `restore` takes and `preview` shows as a diff. A plan needs nothing but the records and the disk,
so a rewind that was killed is finished by running it again.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence

from ferrule.errors import FerruleError
from ferrule.journal.records import AnyRecord
from ferrule.toolkits.checkpoints import space
from ferrule.toolkits.checkpoints.recording import stop_jobs
from ferrule.toolkits.checkpoints.scanning import Unlocked
from ferrule.toolkits.files.undo.history import open_history, turn_ends
from ferrule.toolkits.files.undo.plan import UndoPlan
from ferrule.toolkits.files.undo.preview import diff_of
from ferrule.toolkits.files.undo.restore import Undone, restore

__all__ = ["FilesChanged", "Undone", "diff_changes", "undo_changes"]

_NAMED_PATHS = 20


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


def undo_changes(*sessions: Sequence[AnyRecord], keep_changed: bool = False) -> Undone:
    """Undo what these records did: those of a session, then those of each nested run.

    If a file has changed since, this raises before it touches one, unless told to `keep_changed`.
    """
    stop_jobs(id for session in sessions for id in turn_ends(session))
    with _planned(sessions) as plan:
        undone = restore(plan) if keep_changed or not plan.conflicts else None
    if undone is None:
        raise FilesChanged(plan.conflicts)
    for store in plan.history.stores if undone.set_aside else ():
        with contextlib.suppress(OSError):  # The files are back, and the next command cleans up too.
            space.clean_up(store.root)
    return undone


def diff_changes(*sessions: Sequence[AnyRecord]) -> str:
    """What `undo_changes` would take back, as a unified diff. Nothing is touched."""
    with _planned(sessions) as plan:
        return diff_of(plan, os.getcwd())


@contextlib.contextmanager
def _planned(sessions: Sequence[Sequence[AnyRecord]]) -> Iterator[UndoPlan]:
    with open_history(sessions) as history, Unlocked() as unlocked:
        yield UndoPlan(history, unlocked)
