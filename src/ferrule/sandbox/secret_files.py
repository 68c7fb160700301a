"""Files that hold secrets, which tools withhold until the user allows them.

A file that git already has is shared with everyone who has the repository, so it is no secret. Neither is a file
that the model has just written itself.
"""

import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import PurePath
from typing import TypeAlias

from ferrule.errors import ConfigError
from ferrule.runtime.secrets import hide_secrets, holds_secret, is_secret
from ferrule.sandbox.git import git, git_folder_of
from ferrule.sandbox.rebuildable import is_rebuildable

Allowed: TypeAlias = bool | str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_ALWAYS = (
    r"\.env([._-].*)?|.*\.env|\.dev\.vars|[._]netrc|\.pgpass|\.git-credentials|\.htpasswd|id_(rsa|dsa|ecdsa|ed25519)"
    r"|.*\.(p12|pfx|jks|keystore|kdbx|ppk|tfstate|tfstate\.backup)|(master|credentials)\.key"
    r"|\.?(secrets|credentials)(\.(json|ya?ml|toml|ini|txt|csv))?|client_secret.*\.json|kubeconfig"
    r"|oauth\.sqlite3(-journal)?"
)
# These are as often certificates, public keys or plain settings.
_BY_CONTENT = (
    r".*\.(pem|key|p8|asc|tfvars)|.*(key|rsa|ed25519|ecdsa)|id_\w*"
    r"|\.(envrc|flaskenv|npmrc|pypirc|yarnrc\.yml|my\.cnf|s3cfg)"
    r"|.*(service.?account|adminsdk|key|token|cred|auth|mcp).*\.json|pip\.conf"
)
_SUSPECT = re.compile(f"(?P<always>{_ALWAYS})|{_BY_CONTENT}", re.IGNORECASE)
_TEMPLATE = re.compile(
    r"(?i)(^|[._-])(example|sample|template|tmpl|dist|defaults?|schema)s?([._-]|$)|\.(py|[jt]s|md)$"
)
# What editors, file managers and people add to the name of a copy.
_COPY = re.compile(
    r"(?i)(~|#|\.~\d+~|\.(bak|backup|old|orig|save|sw[op])\d*| (- )?copy( \d+)?| \(\d+\))(?=(\.\w+)?$)|^#"
)
_SETTING = re.compile(r"""([\w.-]{1,100})["']?\s*[=:]\s*["']?([^\s"'$][^\s"']*)""")
_MAX_BYTES = 256 * 1024
_MAX_OWN = 1000

_Stamp: TypeAlias = tuple[str, int, int, int]
_own: dict[_Stamp, None] = {}


class Secrets:
    """`allowed` is True for all, or names files and folders, from `base`."""

    def __init__(self, allowed: Allowed | None, base: str) -> None:
        self.allows_all = allowed is True
        listed = [allowed] if isinstance(allowed, str | os.PathLike) else allowed or []
        try:
            paths = [] if isinstance(listed, bool) else [os.path.expanduser(path) for path in listed]
        except TypeError:
            raise ConfigError(f"allow_secrets= takes True or a list of paths, not {allowed!r}.") from None
        self.allowed = [os.path.realpath(os.path.join(base, path)) for path in paths]

    def withholds(self, real: str, name: str = "") -> bool:
        """`name` is that of a link through which the file was reached."""
        kinds = {_kind(each) for each in (os.path.basename(real), name)} - {None}
        if not (kinds or is_git_config(real)) or self.allows_all:
            return False
        if any(PurePath(real).is_relative_to(path) for path in self.allowed):
            return False
        stamp = _stamp(real)
        return stamp is not None and stamp not in _own and _is_withheld(stamp, "always" in kinds)

    def under(self, root: str) -> Iterator[str]:
        """The real paths of the withheld files in a folder, and of the folders that cannot be searched for them.

        Otherwise one command could lock a folder, and the next unlock it and read what was missed.
        """
        for folder, folders, files in os.walk(root) if not self.allows_all else ():
            if folder != root and is_rebuildable(folder, [*folders, *files]):
                folders.clear()
                continue
            if ".git" in folders:
                folders.remove(".git")
                yield from filter(self.withholds, _git_configs(os.path.join(folder, ".git")))
            yield from filter(_is_locked, (os.path.join(folder, name) for name in folders))
            for name in filter(_kind, files):
                if self.withholds(real := os.path.realpath(os.path.join(folder, name)), name):
                    yield real


def is_git_config(path: str) -> bool:
    return os.path.basename(path) == "config" and git_folder_of(path) is not None


def without_logins(config: bytes) -> bytes:
    """A remote's URL often holds a token, and CI systems keep theirs in a header."""
    return os.fsencode(re.sub(r"(?im)^(\s*extraheader\s*=).*", r"\1", hide_secrets(os.fsdecode(config))))


def _git_configs(git_folder: str) -> Iterator[str]:
    """A repository's, and its submodules', whose names may have slashes."""
    for folder, folders, files in os.walk(git_folder):
        if "HEAD" in files:
            folders[:] = {"modules"}.intersection(folders)
        if "config" in files:
            yield os.path.realpath(os.path.join(folder, "config"))


def _is_locked(folder: str) -> bool:
    return not os.access(folder, os.R_OK | os.X_OK) and os.path.isdir(folder) and not os.path.islink(folder)


def note_as_own(path: str) -> None:
    """The model wrote this file. It is withheld again once anything else changes it."""
    if _kind(os.path.basename(path)) and (stamp := _stamp(path)):
        _own[stamp] = None
        for old in list(_own)[:-_MAX_OWN]:
            _own.pop(old, None)


def own_files() -> list[str]:
    return [stamp[0] for stamp in list(_own) if _stamp(stamp[0]) == stamp]


def version_in_git(path: str) -> bytes | None:
    folder, name = os.path.split(path)
    return git(folder, "cat-file", "blob", f":0:./{name}")


@lru_cache(maxsize=1 << 17)
def _kind(name: str) -> str | None:
    original = _COPY.sub("", name)
    found = _SUSPECT.fullmatch(original) or _SUSPECT.fullmatch(name)
    return None if not found or _TEMPLATE.search(original) else "always" if found["always"] else "by content"


def _stamp(path: str) -> _Stamp | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    is_file = os.path.isfile(path) and not os.path.islink(path)
    return (path, status.st_ino, status.st_ctime_ns, status.st_size) if is_file and status.st_size else None


@lru_cache(maxsize=4096)
def _is_withheld(stamp: _Stamp, by_name: bool) -> bool:
    try:
        with open(stamp[0], "rb") as file:
            data = file.read(_MAX_BYTES)
    except OSError:
        return True
    if is_git_config(stamp[0]):
        return without_logins(data) != data
    if not by_name:
        text = data.replace(b"\0", b"").decode(errors="replace")
        settings = _SETTING.findall(text) if not stamp[0].endswith(".json") else ()
        if not (holds_secret(text) or "PRIVATE KEY" in text or any(is_secret(*pair) for pair in settings)):
            return False
    return (version_in_git(stamp[0]) or b"").splitlines() != data.splitlines()
