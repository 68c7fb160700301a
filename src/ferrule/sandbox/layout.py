"""What a sandbox shows of the file system, whichever program enforces it."""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from ferrule.runtime.paths import data_folder
from ferrule.runtime.protected import protected_files

Access: TypeAlias = Literal["write", "read", "hidden"]

OPT_OUT = "To run with no sandbox, and all of your own access, pass sandbox=False."

_MAX_LINKS = 40
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
# Not all of /etc: to root, it offers password hashes, private keys and the logins of package registries.
_ETC = """
    alternatives ca-certificates crypto-policies debian_version fonts gai.conf group host.conf hosts java*
    ld.so.* ld-musl* locale.alias localtime magic mime.types nsswitch.conf os-release passwd perl
    pki/ca-trust pki/tls/cert.pem pki/tls/certs pki/tls/openssl.cnf protocols python3* R resolv.conf services
    ssl/cert.pem ssl/certs ssl/openssl.cnf terminfo texmf timezone
"""
# Git runs what these name, and it does so later, outside the sandbox.
_GIT_SETTINGS = ("hooks", "config", "config.worktree", "commondir")


@dataclass
class View:
    """What one command is shown."""

    entries: list[tuple[Path, Access]]
    stand_ins: dict[Path, Path]
    """For some hidden files, another to show in their place."""
    settings: Path
    """A folder of ours with git's settings, to show read-only."""
    tmp: Path


def real(path: Path) -> Path:
    """Unlike `Path.resolve`, this does not raise on a loop of links."""
    return Path(os.path.realpath(path))


def system_paths() -> list[Path]:
    settings = [found for name in _ETC.split() for found in glob.glob(f"/etc/{name}")]
    return [Path(path) for path in (*_SYSTEM, *settings)]


class Layout:
    """Real paths and their access. The deepest entry above a path decides, and the rest does not exist."""

    def __init__(self, writable: Iterable[Path], readable: Iterable[Path], home: Path) -> None:
        self._access: dict[Path, Access] = {}
        self._links: dict[Path, str] = {}
        for path in writable:
            self._add(path, "write")
        self._writable = list(self._access)
        for path in readable:
            self._add(path, "read")
        if home not in self._access and os.path.isdir(home) and _inherited(self._access, home):
            self._access[home] = "hidden"
        for path, access in list(self._access.items()):
            if access == "read" and _inherited(self._access, path) == "read":
                del self._access[path]

    def _add(self, path: Path, access: Access) -> None:
        if os.path.exists(path):
            self._access.setdefault(real(path), access)
            self._links.update(_links_on_the_way(path))

    def links(self, entries: dict[Path, Access]) -> dict[Path, str]:
        """Links that lead to the shown paths and lie in none of them, such as /bin to usr/bin."""
        shown = ("read", "write")
        return {at: to for at, to in self._links.items() if _inherited(entries, at) not in shown}

    def is_exposed(self, path: Path) -> bool:
        """Whether a command could put something else at `path`."""
        return any(root in path.parents for root in self._writable)

    def entries(
        self,
        around: Mapping[Path, Access] | None = None,
        guarded: Iterable[Path] = (),
        hidden: Iterable[Path] = (),
    ) -> list[tuple[Path, Access]]:
        """Parents first. Journals, secrets and repositories come and go, so each command asks anew.

        `around` adds what would not be shown otherwise, and `guarded` paths become read-only.
        """
        entries = dict(self._access)
        for path, access in (around or {}).items():
            if _inherited(self._access, path) in (None, "hidden"):
                entries.setdefault(path, access)
        for path in (*guarded, *(path for root in self._writable for path in _git_settings(root))):
            if os.path.exists(path) and _inherited(entries, real(path)) == "write":
                entries.setdefault(real(path), "read")
        for path in (*map(Path, protected_files()), real(data_folder() / "checkpoints"), *hidden):
            if os.path.exists(path) and _inherited(entries, path) in ("read", "write"):
                entries[path] = "hidden"
        # Renaming a folder would carry a guarded path out from under its guard. An entry cannot be renamed.
        for path in list(entries):
            for parent in path.parents:
                if _inherited(entries, parent) == "write":
                    entries.setdefault(parent, "write")
        return sorted(entries.items())


def _inherited(entries: dict[Path, Access], path: Path) -> Access | None:
    return next((entries[parent] for parent in path.parents if parent in entries), None)


def _git_settings(root: Path) -> Iterator[Path]:
    git = root if root.name == ".git" else root / ".git"
    if os.path.isfile(git):  # A worktree or a submodule: the file names the real folder.
        yield git
    elif os.path.isdir(git):
        for folder in (git, *git.glob("modules/*"), *git.glob("worktrees/*")):
            yield from (folder / name for name in _GIT_SETTINGS)


def _links_on_the_way(path: Path) -> Iterator[tuple[Path, str]]:
    pending = [path]
    for _ in range(_MAX_LINKS):
        if not pending:
            return
        current = pending.pop()
        for step in (current, *current.parents):
            if os.path.islink(step):
                folder, target = real(step.parent), os.readlink(step)
                yield folder / step.name, target
                pending.append(folder / target)
