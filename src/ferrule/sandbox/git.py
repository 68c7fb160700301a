"""Questions to git about a folder. A command may have written the repository's settings, so none may run."""

import os
import shutil
import tempfile
from functools import lru_cache
from pathlib import Path

from ferrule.sandbox.environment import child_environment

_MAX_LINK_BYTES = 8192
_INERT = ("-c", "core.fsmonitor=false", "-c", "protocol.allow=never", "--no-optional-locks")
_SETTINGS_VARIABLES = (
    "HOME",
    "XDG_CONFIG_HOME",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM",
)
# Not all of PATH, which may hold a folder of the workspace.
_FOLDERS = "/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin"


def git(folder: str | Path, *arguments: str, **variables: str) -> bytes | None:
    """What it prints. None if it fails, or is not installed."""
    from ferrule.runtime.process import ask  # The search process starts more quickly without asyncio.

    program = shutil.which("git", path=_FOLDERS if os.name == "posix" else None)
    if program is None:
        return None
    env = child_environment(minimal=True) | {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
    env |= {name: os.environ[name] for name in _SETTINGS_VARIABLES if name in os.environ}
    done = ask([program, *_INERT, *arguments], cwd=str(folder), env=env | variables)
    return None if done.returncode else done.stdout


def git_text(folder: str | Path, *arguments: str) -> str:
    return os.fsdecode(git(folder, *arguments) or b"").removesuffix("\n")


def status_lines(folder: str) -> list[str] | None:
    """None outside a repository. `git status` would run a repository's filters, so they are turned off."""
    keys = git_text(folder, "config", "--name-only", "-z", "--get-regexp", r"^filter\.").split("\0")[:-1]
    blanks = {"GIT_CONFIG_COUNT": str(len(keys))}
    for number, key in enumerate(keys):
        blanks |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": ""}
    options = ("--porcelain", "--branch", "--ignore-submodules=all")
    status = git(folder, "-c", "core.quotePath=false", "status", *options, **blanks)
    return None if status is None else os.fsdecode(status).splitlines()


def staged_files(index: bytes) -> bytes | None:
    """What an index stages, without the file times that any `git status` refreshes."""
    with tempfile.TemporaryDirectory() as folder:
        git(folder, "init", "--quiet", "--template=")
        Path(folder, "index").write_bytes(index)
        return git(folder, "ls-files", "--stage", "-z", GIT_INDEX_FILE=os.path.join(folder, "index"))


def repository_top(folder: Path) -> Path | None:
    """The nearest folder, from this one upwards, that has a `.git`."""
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


def has_tracked_files(folder: str) -> bool:
    """Placeholders such as `.gitkeep` do not count. Git is asked again only when its index has changed."""
    top = repository_top(Path(folder).parent)
    if top is None:
        return False
    try:
        git_folder = top / ".git"
        if git_folder.is_file():  # A worktree or a submodule.
            with git_folder.open("rb") as file:
                git_folder = top / os.fsdecode(file.readline(_MAX_LINK_BYTES)).removeprefix("gitdir:").strip()
        index = (git_folder / "index").stat()
    except (OSError, ValueError):
        return False
    return _has_tracked_files(folder, (index.st_ino, index.st_size, index.st_ctime_ns))


@lru_cache(maxsize=4096)
def _has_tracked_files(folder: str, index_version: tuple[int, ...]) -> bool:
    parent, name = os.path.split(folder)
    paths = (git(parent, "--literal-pathspecs", "ls-files", "-z", "--", name) or b"").split(b"\0")[:-1]
    return any(os.path.basename(path) not in (b".gitignore", b".gitkeep", b".keep") for path in paths)


def git_folder_of(path: str) -> str | None:
    """The `.git` that `path` is, or lies in."""
    head, found, _ = f"{os.sep}{path}{os.sep}".rpartition(f"{os.sep}.git{os.sep}")
    return f"{head}{os.sep}.git"[1:] if found else None
