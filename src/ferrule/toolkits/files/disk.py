"""Opening, hashing and replacing files, a chunk at a time. Paths here are already resolved."""

import contextlib
import errno
import hashlib
import io
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from ferrule.runtime.protected import is_protected_file, protected_files
from ferrule.toolkits.files.encodings import Encoding

CHUNK = 1 << 16
# No following of a link swapped in since the path was checked, and no waiting on a pipe.
_SAFELY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


class Splice(NamedTuple):
    """Put `data` in place of bytes `start:end`."""

    start: int
    end: int
    data: bytes


def check_place(path: str) -> None:
    if is_protected_file(path) or any(_is_same_file(path, other) for other in protected_files()):
        raise OSError(errno.EPERM, "it belongs to the session store, which tools cannot touch", path)
    if os.path.realpath(folder := os.path.dirname(path)) != folder:
        raise OSError(errno.ELOOP, "a folder on its path has become a link", path)


def _is_same_file(path: str, other: str) -> bool:
    """True also for a hard link, and on macOS for the name in another case."""
    try:
        return os.path.samestat(os.lstat(path), os.lstat(other))
    except OSError:
        return False


def open_file(path: str, mode: str = "rb") -> IO[bytes]:
    """Open a regular file. Merely opening a device or a pipe can block or have an effect."""
    check_place(path)
    kind = os.stat(path).st_mode
    if stat.S_ISDIR(kind):
        raise OSError(errno.EISDIR, "it is a directory, not a file", path)
    if not stat.S_ISREG(kind):
        raise OSError(errno.EINVAL, "it is a pipe, socket or device, not a regular file", path)
    return open(path, mode, opener=lambda name, flags: os.open(name, flags | _SAFELY))


def size_of(file: IO[bytes]) -> int:
    return file.seek(0, os.SEEK_END)


def read_span(file: IO[bytes], start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


@contextlib.contextmanager
def as_text(file: IO[bytes], encoding: Encoding) -> Iterator[IO[str]]:
    """The file as a model sees it: no byte order mark, and every line end as a line feed."""
    file.seek(len(encoding.bom))
    text = io.TextIOWrapper(file, encoding.codec, "replace")
    try:
        yield text
    finally:
        text.detach()


def spliced(file: IO[bytes], splices: Iterable[Splice] = ()) -> Iterator[bytes]:
    """The content that `file` would have after `splices`, which are in order."""
    file.seek(0)
    for start, end, data in splices:
        while (gap := start - file.tell()) > 0 and (chunk := file.read(min(gap, CHUNK))):
            yield chunk
        yield data
        file.seek(end)
    while chunk := file.read(CHUNK):
        yield chunk


def digest(file: IO[bytes], splices: Iterable[Splice] = ()) -> str:
    sha = hashlib.sha256()
    for chunk in spliced(file, splices):
        sha.update(chunk)
    return sha.hexdigest()


def open_content(path: str) -> IO[bytes] | None:
    """What a change to `path` would replace: a file's bytes, a link's target, or None for nothing."""
    check_place(path)
    if os.path.islink(path):
        return io.BytesIO(os.fsencode(os.readlink(path)))
    try:
        return open_file(path)
    except FileNotFoundError:
        return None


def _staging_prefix(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".ferrule-{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}")


def staging_path(path: str) -> str:
    return f"{_staging_prefix(path)}{os.urandom(4).hex()}.tmp"


def rescue_path(path: str) -> str:
    """Where the new content is while a file is overwritten in place. After a crash it is the only whole version."""
    return f"{_staging_prefix(path)}.new"


def remove_leftovers(*paths: str) -> None:
    """Remove the copies that a process left beside these files when it was killed while writing them."""
    prefixes = set(map(_staging_prefix, paths))
    for folder in set(map(os.path.dirname, paths)):
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.endswith(".tmp") and entry.path[: -len("12345678.tmp")] in prefixes:
                    os.unlink(entry)


def replace_content(
    path: str, chunks: Iterable[bytes], mode: int | None = None, *, new_file: bool = False, sync: bool = True
) -> None:
    """Write a whole copy beside the file, then swap it in, so that a failure leaves the old content.

    With `new_file`, other hard links to the present file keep its content. Without `sync`, the caller syncs.
    """
    check_place(path)
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    old = os.stat(path) if os.path.isfile(path) and not os.path.islink(path) else None
    old = None if old and new_file and old.st_nlink > 1 else old
    staged = staging_path(path)
    permissions = 0o666 if old is None and mode is None else 0o600
    try:
        with open(staged, "xb", opener=lambda name, flags: os.open(name, flags, permissions)) as file:
            file.writelines(chunks)
            if sync:
                _flush(file)
        if old is not None and not _take_identity(staged, path, old):
            _overwrite(path, staged)
            if mode is not None and mode != old.st_mode:
                os.chmod(path, stat.S_IMODE(mode))
            return
        if mode is not None:
            os.chmod(staged, stat.S_IMODE(mode))
        try:
            os.replace(staged, path)
        except OSError as error:
            if error.errno != errno.EBUSY:  # A single file mounted into a container.
                raise
            _overwrite(path, staged)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(staged)


def _take_identity(staged: str, path: str, old: os.stat_result) -> bool:
    """Whether the copy can stand in for the file, with the same names, owner, mode and attributes."""
    if old.st_nlink > 1:
        return False
    new = os.stat(staged)
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        try:
            os.chown(staged, old.st_uid, old.st_gid)
        except OSError:
            return False
    shutil.copystat(path, staged)
    os.utime(staged)
    return True


def _overwrite(path: str, staged: str) -> None:
    rescue = rescue_path(path)
    with open_file(path, "r+b") as target:
        os.replace(staged, rescue)
        # The file grows first, so that a full disk stops this before any old byte is lost.
        size = size_of(target)
        try:
            with open(rescue, "rb") as source:
                source.seek(size)
                while chunk := source.read(CHUNK):
                    while chunk:
                        chunk = chunk[os.write(target.fileno(), chunk) :]
        except OSError:
            os.ftruncate(target.fileno(), size)
            os.unlink(rescue)
            raise
    with open(rescue, "rb") as source, open_file(path, "r+b") as target:
        shutil.copyfileobj(source, target, CHUNK)
        target.truncate()
        _flush(target)
    os.unlink(rescue)


def _flush(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())
