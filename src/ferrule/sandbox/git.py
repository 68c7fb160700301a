"""Questions to git about a folder. A command may have written the repository's settings, so none may run."""

import os
import shutil
import tempfile
from pathlib import Path

from ferrule.sandbox.environment import child_environment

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


def git_folder_of(path: str) -> str | None:
    """The `.git` that `path` is, or lies in."""
    head, found, _ = f"{os.sep}{path}{os.sep}".rpartition(f"{os.sep}.git{os.sep}")
    return f"{head}{os.sep}.git"[1:] if found else None
