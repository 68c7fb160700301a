"""Files in a project that the user's own programs run without being asked to: git's hooks, and Python's start-up."""

import base64
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from ferrule.sandbox.git import git_text, repository_top

_START_UP = re.compile(r".*\.pth|(site|user)customize\.py", re.IGNORECASE)
_MAX_BYTES = 1 << 20


def hooks_folder(folder: Path) -> Path | None:
    """Where `core.hooksPath` points, if `folder` lies in a repository."""
    top = repository_top(folder)
    named = top and git_text(top, "config", "--type=path", "core.hooksPath")
    if not top or not named:
        return None
    hooks = Path(os.path.realpath(top / named))
    # Husky's generated hooks in .husky/_ run the user's in .husky.
    return hooks.parent if hooks.name == "_" else hooks if hooks != top else None


def runs_later(real: str) -> tuple[str, str] | None:
    """Who runs this file, and the folder that the user must name in order to allow changes."""
    path = Path(real)
    if _START_UP.fullmatch(path.name) and path.parent.name in ("site-packages", "dist-packages"):
        return "Python runs it whenever it starts", str(path.parent)
    hooks = hooks_folder(path.parent)
    return ("git runs it as a hook", str(hooks)) if hooks and path.is_relative_to(hooks) else None


def start_up_files(environment: Path) -> dict[Path, bytes]:
    found = (
        path for path in environment.glob("lib/python*/site-packages/*") if _START_UP.fullmatch(path.name)
    )
    inside = (path for path in found if path.parent.resolve().is_relative_to(environment))
    return {
        path: path.read_bytes()
        for path in inside
        if os.path.isfile(path) and path.stat().st_size < _MAX_BYTES
    }


def revert_start_up_files(
    environment: Path, before: dict[Path, bytes], is_allowed: Callable[[Path], bool]
) -> list[Path]:
    """Take back those that no installer wrote. No mount can guard them: installs need their folder."""
    reverted = []
    for path, content in start_up_files(environment).items():
        if before.get(path) != content and not is_allowed(path) and not _is_installed(path):
            path.unlink()
            if path in before:
                with path.open("xb") as file:
                    file.write(before[path])
            reverted.append(path)
    return reverted


def _is_installed(path: Path) -> bool:
    checksum = base64.urlsafe_b64encode(hashlib.sha256(path.read_bytes()).digest()).rstrip(b"=")
    entry = os.fsencode(path.name) + b",sha256=" + checksum
    records = (record for record in path.parent.glob("*.dist-info/RECORD") if record.is_file())
    return path.name in ("_virtualenv.pth", "easy-install.pth") or any(
        entry in r.read_bytes() for r in records
    )
