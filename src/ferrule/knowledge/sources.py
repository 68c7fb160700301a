"""Which files the index follows, for whom, and how one becomes passages."""

import hashlib
import os
import re
import stat
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath
from typing import IO, Any, NamedTuple

from ferrule.documents import DocumentError, is_document, read_document
from ferrule.documents.reader import HEAD_BYTES, MAX_BYTES
from ferrule.errors import ConfigError
from ferrule.knowledge.passages import Splitter
from ferrule.runtime.protected import is_protected_file
from ferrule.runtime.secrets import hide_secrets
from ferrule.sandbox.rebuildable import is_rebuildable
from ferrule.sandbox.secret_files import Secrets
from ferrule.text.decoding import SAMPLE_BYTES, encoding_of
from ferrule.text.safe import storable
from ferrule.toolkits.files.disk import digest as content_digest
from ferrule.toolkits.files.disk import open_file
from ferrule.toolkits.files.paths import is_within
from ferrule.toolkits.files.walking import Glob, walk
from ferrule.toolkits.ranking import terms_of

MAX_FILES = 200_000
MAX_FILE_CHARS = 20_000_000
USER = "{user}"

_SETTLED_NS = (
    50_000_000  # A file's clock is coarse, so a second write this soon may leave its times as they are.
)
# Hidden files, the lock files of Office, backups, and what Windows and macOS leave behind.
_PASSED_OVER = re.compile(
    r"\.|~\$|.*(~|\.(bak|swp|lock|db-(journal|wal|shm)))$|(Thumbs\.db|desktop\.ini|__MACOSX)$"
)


class Source(NamedTuple):
    """A folder or a file."""

    real: str
    shown: str
    """As the caller wrote it."""
    without: tuple[str, ...] = ()
    """Folders in it that are sources of their own, or hold those of users."""
    owner: str | None = None

    @property
    def key(self) -> str:
        return hashlib.sha256(repr((self.real, self.without, self.owner)).encode()).hexdigest()

    def locate(self, name: str) -> str:
        """`name` is a file's path inside the source. A source that is a file has the one name ""."""
        return os.path.join(self.real, name) if name else self.real

    def show(self, name: str) -> str:
        path = (
            name if name and self.shown == "." else f"{self.shown.rstrip('/')}/{name}" if name else self.shown
        )
        return storable(path.replace(os.sep, "/"))


class Sources:
    def __init__(self, paths: object) -> None:
        given: list[Any] = (
            list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
        )
        if not given or not all(isinstance(path, str | os.PathLike) and path != "" for path in given):
            raise ConfigError(f"paths must list one or more folders or files, not {paths!r}.")
        self._per_user: list[tuple[Source, str]] = []
        shared: dict[str, Source] = {}
        for path in map(PurePath, given):
            at = path.parts.index(USER) if USER in path.parts else len(path.parts)
            start, rest = PurePath(*path.parts[:at]), PurePath(*path.parts[at + 1 :])
            if USER in f"{start}{rest}" or ".." in rest.parts:
                raise ConfigError(
                    f"In {path}, {USER} must stand once for a whole folder, as in uploads/{USER}."
                )
            source = Source(os.path.realpath(os.path.expanduser(start)), start.as_posix())
            if USER in path.parts:
                self._per_user.append((source, rest.as_posix()))
            elif os.path.exists(source.real):
                shared.setdefault(source.real, source)
            else:
                raise ConfigError(f"There is no folder or file {path}. Check the path.")
        homes = [home.real for home, _ in self._per_user]
        for real in shared.keys() & homes:
            raise ConfigError(f"{shared[real].shown} holds the users' folders. Keep shared files in another.")
        inner = sorted([*shared, *homes])
        self._shared = [
            source._replace(without=tuple(one for one in inner if one != real and is_within(one, real)))
            for real, source in shared.items()
        ]
        self.key = hashlib.sha256(repr(inner).encode()).hexdigest()[:16]

    def as_shown(self, path: str) -> str:
        """A whole path that lies in a source, as that source's passages have it. Any other stays as it is."""
        if "\0" in path or not os.path.isabs(whole := os.path.expanduser(path)):
            return path
        real = os.path.realpath(whole)
        sources = [*self._shared, *(home for home, _ in self._per_user)]
        for source in sorted(sources, key=lambda source: -len(source.real)):
            if is_within(real, source.real):
                return source.show(real[len(source.real) :].lstrip(os.sep))
        return path

    def of(self, user: str | None) -> list[Source]:
        own = {}
        for home, rest in self._per_user if user is not None else ():
            # Only an exact name will do: not "..", nor "Mina" for "mina" on a disk that ignores case.
            if os.path.isdir(home.real) and user in os.listdir(home.real):
                folder = os.path.realpath(os.path.join(home.real, str(user)))
                real = os.path.realpath(os.path.join(folder, rest))
                if os.path.exists(real) and is_within(real, folder):
                    own[real] = Source(real, PurePath(home.shown, str(user), rest).as_posix(), owner=user)
        return [*self._shared, *own.values()]


class _Wanted(Glob):
    def __init__(self, source: Source) -> None:
        self._source = source

    def matches(self, path: str, *, as_prefix: bool = False) -> bool:
        if _PASSED_OVER.match(path.rpartition(os.sep)[2]):
            return False
        if not as_prefix:
            return True
        folder = self._source.locate(path)
        names = os.listdir(folder) if os.access(folder, os.R_OK) else ()
        return folder not in self._source.without and not is_rebuildable(folder, names)


def stamp_of(status: os.stat_result) -> str:
    # The time of the last change of status tells on a copy that kept the old time of modification.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def scan(source: Source) -> dict[str, str]:
    """The stamp of each file, by name."""
    try:
        if not stat.S_ISDIR((status := os.stat(source.real)).st_mode):
            return {"": stamp_of(status)}
        os.scandir(source.real).close()
    except OSError as error:  # A drive that is not mounted must not empty the index.
        raise ConfigError(f"Cannot read {source.shown}: {error.strerror}. Check the path.") from None
    stamps: dict[str, str] = {}
    start = len(os.path.join(source.real, ""))
    for entry in walk(
        source.real, source.real, _Wanted(source), False, lambda path: stamps.update({path[start:]: ""})
    ):
        if not (
            entry.is_dir(follow_symlinks=False)
            or is_protected_file(entry.path)
            or entry.path in source.without
        ):
            try:
                stamps[entry.path[start:]] = stamp_of(entry.stat(follow_symlinks=False))
            except OSError:
                continue
        if len(stamps) > MAX_FILES:
            raise ConfigError(
                f"{source.shown} has over {MAX_FILES:,} files. Name the folders that hold documents."
            )
    return stamps


class Passage(NamedTuple):
    page: int | None
    section: str
    text: str


class Reading(NamedTuple):
    """What a file holds now."""

    name: str
    stamp: str
    digest: bytes = b""
    unread: str = ""
    passages: list[Passage] | None = None
    """None if the content is what the index has already."""


def with_section(section: str, text: str) -> str:
    """What the embedder reads."""
    return f"{section}\n{text}" if section else text


def searchable(source: Source, name: str, section: str, text: str) -> Counter[str]:
    """A passage is also found by its file's name."""
    return terms_of(f"{os.path.splitext(name or os.path.basename(source.real))[0]}\n{section}\n{text}")


def read(source: Source, name: str, stamp: str, known_digest: bytes) -> Reading:
    path = source.locate(name)
    try:
        if os.path.islink(path):
            return Reading(
                name, stamp, unread="is a link, which is not followed. List its target.", passages=[]
            )
        if os.path.isdir(path):
            raise PermissionError(0, "no permission to list it")
        if Secrets(False, "").withholds(path):
            return Reading(name, stamp, unread="" if name else "holds secrets.", passages=[])
        with open_file(path) as file:
            status = os.fstat(file.fileno())
            is_settled = abs(time.time_ns() - status.st_ctime_ns) > _SETTLED_NS
            stamp = stamp_of(status) if is_settled else "unsettled"
            head = file.read(SAMPLE_BYTES)
            file.seek(0)
            if name and not is_document(head[:HEAD_BYTES], path) and not _is_text(head):
                return Reading(name, stamp, passages=[])
            digest = content_digest(file).encode() if status.st_size <= MAX_BYTES else b""
            if digest and digest == known_digest:
                return Reading(name, stamp, digest)
            return Reading(name, stamp, digest, *_passages(file, path))
    except DocumentError as error:
        return Reading(name, stamp, unread=error.reason, passages=[])
    except OSError as error:
        return Reading(name, stamp, unread=f"cannot be read: {error.strerror}.", passages=[])


def _is_text(head: bytes) -> bool:
    return (head.isascii() and b"\0" not in head) or encoding_of(head) is not None


def _passages(file: IO[bytes], path: str) -> tuple[str, list[Passage]]:
    document = read_document(file, path)
    if sum(len(page.text) for page in document.pages) > MAX_FILE_CHARS:
        raise DocumentError(f"has over {MAX_FILE_CHARS:,} characters. Split it, or list it in .gitignore.")
    texts = [(page.number, hide_secrets(storable(page.text))) for page in document.pages]
    is_table = path.lower().endswith((".csv", ".tsv")) and not document.markdown
    header = "".join(texts[0][1].lstrip().partition("\n")[:2]) if is_table else ""
    splitter = Splitter(markdown=document.markdown, header=header)
    passages = [Passage(number, *piece) for number, text in texts for piece in splitter.split(text)]
    return document.unread and f"is read without {document.unread}.", passages
