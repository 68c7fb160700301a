"""Which paths a call may reach, and how they are shown."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import TypeAlias
from unicodedata import normalize

from ferrule.errors import ConfigError, ToolError
from ferrule.sandbox.run_later import runs_later
from ferrule.sandbox.secret_files import Allowed, Secrets
from ferrule.toolkits.settings import require_positive

PathLike: TypeAlias = str | os.PathLike[str]
AllowedPaths: TypeAlias = PathLike | Iterable[PathLike] | None

MAX_PATH_CHARS = 4096


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def shown(path: str, base: str) -> str:
    return os.path.relpath(path, base) if is_within(path, base) else path


@contextlib.contextmanager
def explained(action: str, path: str) -> Iterator[None]:
    """Turn the operating system's refusal into a message for the model."""
    try:
        yield
    except FileNotFoundError:
        raise ToolError(f"Cannot {action} {path}: not found. Check the path, or list its folder.") from None
    except (NotADirectoryError, FileExistsError):
        raise ToolError(f"Cannot {action} {path}: a part of that path is a file, not a folder.") from None
    except OSError as error:
        raise ToolError(f"Cannot {action} {path}: {error.strerror or error}.") from error


class Scope:
    """The allowed roots and the size limit. With `guarded` off, every path is allowed."""

    def __init__(
        self,
        allowed_paths: AllowedPaths,
        max_file_size: int | None,
        guarded: bool = True,
        *,
        allow_secrets: Allowed = False,
        asks: bool = False,
    ) -> None:
        if max_file_size is not None:
            require_positive(int, max_file_size=max_file_size)
        self.max_file_size = max_file_size
        self.guarded = guarded
        self.base = os.getcwd()
        given = [self.base] if allowed_paths is None else allowed_paths
        given = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if not given or not all(isinstance(path, str | os.PathLike) and path != "" for path in given):
            raise ConfigError(
                f"allowed_paths must list one or more paths, not {allowed_paths!r}. "
                "Leave it out to allow the working directory."
            )
        self._as_given = [os.path.abspath(os.path.expanduser(path)) for path in given]
        self.roots = list(dict.fromkeys(map(os.path.realpath, self._as_given)))
        self.asks = asks
        """Whether a sensitive file is asked about, or refused."""
        self.secrets = Secrets(
            allow_secrets is True or not guarded or [*self._listed(allow_secrets)], self.base
        )

    def _listed(self, allow_secrets: Allowed) -> Iterator[str]:
        """Naming a file in `allowed_paths` allows it too."""
        yield from Secrets(allow_secrets, self.base).allowed
        yield from filter(os.path.isfile, self.roots)

    def sensitivity(self, path: str, real: str, *, changing: bool) -> tuple[str, str] | None:
        """Why a call may not simply go ahead, and the setting that would allow it."""
        if self.secrets.withholds(real, os.path.basename(path)):
            return f"{self.show(real)} holds secrets", "allow_secrets"
        if changing and self.guarded and (found := runs_later(real)):
            runner, folder = found
            if not any(is_within(root, folder) and is_within(real, root) for root in self.roots):
                return f"{self.show(real)} is no ordinary file: {runner}, as the user", "allowed_paths"
        return None

    def admit(self, path: str, real: str, *, changing: bool, approved: bool) -> None:
        if not (self.asks and approved) and (found := self.sensitivity(path, real, changing=changing)):
            how = (
                "Call again, and the user will be asked"
                if self.asks
                else f"The user can name it in {found[1]}"
            )
            raise ToolError(f"{found[0]}, so it is withheld. Ask the user if you need it. {how}.")

    def show(self, path: str) -> str:
        return shown(path, self.base)

    def resolve(self, path: str, *, changing: bool = False, follow: bool = True) -> str:
        """The real path. With `follow` off, a link in the last place stands for itself."""
        if not path or "\0" in path or len(path) > MAX_PATH_CHARS:
            raise ToolError(f"{path[:80]!r} is not a path. Give the path of a file, such as notes/todo.txt.")
        if changing and path.endswith(("/", os.sep)):
            raise ToolError(f"{path} names a directory. Give the path of a file.")
        full = _as_stored(self._anchored(os.path.expanduser(path)))
        folder, name = os.path.split(full)
        real = _real(full) if follow or name in ("", ".", "..") else os.path.join(_real(folder), name)
        if not self.guarded:
            return real
        if not self._allows(real):
            allowed = ", ".join(self.roots)
            raise ToolError(
                f"{path} is outside the allowed paths, so access is denied. Stay within: {allowed}"
            )
        if changing and (self._in_git_folder(real) or self._in_git_folder(os.path.normpath(full))):
            raise ToolError(
                f"{path} is inside .git, which file tools do not change: Git runs its hooks and settings as "
                "code. Use a git command, or ask the user."
            )
        return real

    def starts(self, path: str) -> list[str]:
        """Where a search of `path` begins. "." means every root, if it is not itself allowed."""
        if path in ("", ".", "./"):
            return [self.base] if self._allows(self.base) else self.roots
        return [self.resolve(path)]

    def check_size(self, path: str, size: int, verb: str = "is") -> None:
        if self.max_file_size is not None and size > self.max_file_size:
            raise ToolError(
                f"{self.show(path)} {verb} too large: {size:,} bytes, over the size limit of "
                f"{self.max_file_size:,} (max_file_size). Use a smaller file."
            )

    def _allows(self, path: str) -> bool:
        return any(is_within(path, root) for root in self.roots)

    def _anchored(self, path: str) -> str:
        """With ./data allowed, both "data/report.txt" and "report.txt" name the same file."""
        full = os.path.join(self.base, path)
        plain = os.path.normpath(full)
        reachable = any(is_within(plain, root) for root in (*self.roots, *self._as_given))
        if not self.guarded or reachable or os.path.isabs(path) or not is_within(plain, self.base):
            return full
        folders = [root for root in self.roots if not os.path.isfile(root)]
        for root in folders:
            if os.path.lexists(os.path.join(root, path)):
                return os.path.join(root, path)
        # A name that the working directory has, and the root lacks, means the former and is refused.
        first = os.path.normpath(path.removeprefix("./").split("/")[0])
        for root in folders:
            beside_root = is_within(root, self.base) and os.path.lexists(os.path.join(self.base, first))
            if not beside_root or os.path.lexists(os.path.join(root, first)):
                return os.path.join(root, path)
        return full

    def _in_git_folder(self, path: str) -> bool:
        # Only the part below a root counts, so naming .git/hooks in allowed_paths permits it.
        root = max((root for root in self.roots if is_within(path, root)), key=len, default="")
        return any(part.lower().rstrip(". ") == ".git" for part in PurePath(path[len(root) :]).parts)


def _as_stored(path: str) -> str:
    """The same letters can be encoded in two ways, and names from macOS use the one that no model writes."""
    folder, name = os.path.split(path)
    if path.isascii() or folder == path or os.path.lexists(path):
        return path
    found = _as_stored(folder)
    with contextlib.suppress(OSError):
        same = (each for each in os.listdir(found) if normalize("NFC", each) == normalize("NFC", name))
        name = name if os.path.lexists(os.path.join(found, name)) else next(same, name)
    return os.path.join(found, name)


def _real(path: str) -> str:
    real = os.path.realpath(path)
    # At a loop, realpath stops resolving but still drops "..", which could leave a link unchecked.
    if os.path.islink(real) or any(map(os.path.islink, PurePath(real).parents)):
        raise ToolError(f"{path} leads through a loop of symbolic links. Use the file's real path.")
    return real
