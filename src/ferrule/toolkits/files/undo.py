"""Putting files back as they were before the changes that a journal recorded."""

import contextlib
import io
import os
import stat
from collections.abc import Iterator, Sequence
from tempfile import SpooledTemporaryFile
from typing import IO

from ferrule.errors import FerruleError
from ferrule.journal.records import FileChanged
from ferrule.toolkits.files.disk import Splice, digest, open_content, replace_content, spliced

# The records of one write. An edit in places far apart has one for each, all with the same hashes.
Write = list[FileChanged]


class FilesChanged(FerruleError):
    """Nothing was restored. `instead` says how to leave the files alone, in a front end's own words."""

    def __init__(self, paths: Sequence[str], instead: str = "rewind without restoring files") -> None:
        super().__init__(paths, instead)
        self.paths, self._instead = paths, instead

    def __str__(self) -> str:
        return (
            "No file was restored, because these have changed since the agent wrote them: "
            f"{', '.join(self.paths)}. Undo those changes first, or {self._instead}."
        )


class _Changed(Exception):
    """The file is in no state that its records lead back from."""


def undo_changes(changes: Sequence[FileChanged]) -> list[str]:
    """Undo `changes`, given in journal order, and return the paths that were restored.

    If any file has changed since, this raises before it touches one. It is safe to run again.
    """
    histories = _histories(changes)
    conflicts = []
    for path in histories:
        try:
            _check(path, histories)
        except _Changed:
            conflicts.append(path)
        except OSError as error:
            conflicts.append(f"{path} ({error.strerror})")
    if conflicts:
        raise FilesChanged(conflicts)
    restored = []
    # Created files go first: one of them may stand where a restored file needs its folder.
    for path, writes in sorted(histories.items(), key=lambda item: item[1][0][0].before is not None):
        try:
            if _restore(path, writes):
                restored.append(path)
        except (OSError, _Changed) as error:
            reason = error.strerror if isinstance(error, OSError) else "it changed just now"
            raise FerruleError(f"Cannot restore {path}: {reason}. Mend that and rewind again.") from error
    return sorted(restored)


def _check(path: str, histories: dict[str, list[Write]]) -> None:
    if _is_folder(path) and histories[path][0][0].before is not None:
        # The file made way for a folder, which may hold only what this undo removes.
        inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
        if not all(name in histories for name in inside):
            raise _Changed
    with _original(path, histories[path]):
        pass


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _histories(changes: Sequence[FileChanged]) -> dict[str, list[Write]]:
    histories: dict[str, list[Write]] = {}
    first_names: dict[object, str] = {}
    for change in changes:
        try:
            status = os.lstat(change.path)
            # Hard links share their content, and so their history.
            path = first_names.setdefault((status.st_dev, status.st_ino), change.path)
        except OSError:
            path = change.path
        writes = histories.setdefault(path, [])
        if writes and _continues(writes[-1][-1], change):
            writes[-1].append(change)
        else:
            writes.append([change])
    return histories


def _continues(last: FileChanged, change: FileChanged) -> bool:
    same = (last.call_id, last.before, last.after) == (change.call_id, change.before, change.after)
    return same and change.start > last.end


@contextlib.contextmanager
def _original(path: str, writes: list[Write]) -> Iterator[tuple[IO[bytes] | None, int | None, bool]]:
    """The first content, its mode if the file was deleted on the way, and whether the disk differs."""
    try:
        content = open_content(path)
    except (IsADirectoryError, NotADirectoryError):
        content = None
    try:
        state = found = None if content is None else digest(content)
        mode = None
        for write in reversed(writes):
            # Otherwise this write never happened, or an earlier try has undone it.
            if state == write[0].after:
                earlier = None if write[0].before is None else _reverted(content, write)
                if content is not None:
                    content.close()
                content = earlier
                mode = write[0].mode if state is None else mode
                state = None if content is None else digest(content)
        if found == writes[0][0].before and (state != found or mode is None):
            yield None, None, False
        elif state == writes[0][0].before:
            yield content, mode, state != found or (mode is not None and not _has_mode(path, mode))
        else:
            raise _Changed
    finally:
        if content is not None:
            content.close()


def _has_mode(path: str, mode: int) -> bool:
    return not os.path.lexists(path) or stat.S_IMODE(os.lstat(path).st_mode) == stat.S_IMODE(mode)


def _reverted(content: IO[bytes] | None, write: Write) -> IO[bytes]:
    earlier = SpooledTemporaryFile(1 << 20)  # noqa: SIM115 (the caller closes it)
    for chunk in spliced(content or io.BytesIO(), [Splice(span.start, span.end, span.old) for span in write]):
        earlier.write(chunk)
    return earlier


def _restore(path: str, writes: list[Write]) -> bool:
    with _original(path, writes) as (content, mode, differs):
        if not differs:
            return False
        if _is_folder(path):
            for folder, _, _ in os.walk(path, topdown=False):
                os.rmdir(folder)
        if content is None:
            os.unlink(path)
        elif mode is not None and stat.S_ISLNK(mode):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            os.symlink(os.fsdecode(b"".join(spliced(content))), path)
        else:
            replace_content(path, spliced(content), mode)
        return True
