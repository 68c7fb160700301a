"""What git needs in order to behave in the sandbox as it does for the user."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ferrule.runtime.secrets import may_be_secret
from ferrule.sandbox.git import git, git_text, repository_top
from ferrule.sandbox.layout import Access, real
from ferrule.sandbox.rebuildable import is_rebuildable

MAX_HIDDEN = 500
_MAX_PATTERN_BYTES = 1 << 20
# Logins and signing keys stay outside. Included files are read here, and the two lists of patterns are copied.
_LEFT_OUT = re.compile(
    r"(credential|http|include|includeif|gpg|sendemail|maintenance)\..*|.*\.(gpgsign|signingkey)"
    r"|core\.(excludesfile|attributesfile|fsmonitor|sshcommand|askpass)"
)


class GitSettings:
    """The user's own, as they apply in `workspace`."""

    def __init__(self, workspace: Path, home: Path) -> None:
        words = os.fsdecode(git(workspace, "config", "--list", "--show-scope", "-z") or b"").split("\0")
        self._entries: list[tuple[str, str]] = []
        for scope, entry in zip(words[::2], words[1::2], strict=False):
            if scope in ("system", "global"):
                key, has_value, value = entry.partition("\n")
                self._entries.append((key, value if has_value else "true"))
        usual = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config") / "git"
        self._ignore = self._patterns("core.excludesfile", usual / "ignore")
        self._attributes = self._patterns("core.attributesfile", usual / "attributes")
        self._entries = [
            (key, os.path.expanduser(value) if key == "core.hookspath" else value)
            for key, value in self._entries
            if not _LEFT_OUT.fullmatch(key) and not may_be_secret(key.rpartition(".")[2], f"{key} {value}")
        ]
        hooks = Path(dict(self._entries).get("core.hookspath", ""))
        self.paths = [hooks] if hooks.is_absolute() and not home.is_relative_to(real(hooks)) else []

    def _patterns(self, key: str, usual: Path) -> bytes:
        try:
            with open(os.path.expanduser(dict(self._entries).get(key, usual)), "rb") as file:
                return file.read(_MAX_PATTERN_BYTES)
        except OSError:
            return b""

    def write(self, folder: Path, seen_at: Path, withheld: Iterable[Path]) -> None:
        """Write `gitconfig` for GIT_CONFIG_SYSTEM, which leaves `git config --global` free to work.

        The names of withheld files are ignored too, or `git add -A` would commit their stand-ins.
        """
        names = {re.sub(r"([^\w.])", r"\\\1", path.name) for path in withheld if "\n" not in path.name}
        (folder / "ignore").write_bytes(b"\n".join([self._ignore, *map(os.fsencode, sorted(names))]) + b"\n")
        (folder / "attributes").write_bytes(self._attributes)
        own = [("core.excludesfile", f"{seen_at}/ignore"), ("core.attributesfile", f"{seen_at}/attributes")]
        text = ""
        for key, value in [*self._entries, *own]:
            section, *middle, name = key.split(".")
            heading = f"{section} {_quoted('.'.join(middle))}" if middle else section
            text += f"[{heading}]\n{name} = {_quoted(value)}\n"
        (folder / "gitconfig").write_bytes(os.fsencode(text))


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def repository_around(workspace: Path, home: Path) -> dict[Path, Access]:
    """The rest of the repository, read-only, for a workspace that is a subfolder, a worktree or a submodule.

    Of the rest, only what git tracks and the installed dependencies show.
    """
    top = repository_top(workspace)
    if top is None or home.is_relative_to(top):
        return {}
    shown: dict[Path, Access] = dict.fromkeys(_linked_git_folders(top), "read")
    if top == workspace:
        return shown
    others = git(top, "ls-files", "--others", "--directory", "-z")
    if others is None or git(top, "check-ignore", "--quiet", "--", str(workspace)) is not None:
        return {}  # An ignored folder is somebody's scratch space, and no part of the project.
    untracked = [top / os.fsdecode(name) for name in others.split(b"\0") if name]
    hidden = [path for path in untracked if not path.is_relative_to(workspace) and _is_private(path)]
    if len(hidden) > MAX_HIDDEN:
        return {}
    shown[top] = "read"
    shown.update(dict.fromkeys(hidden, "hidden"))
    return shown


def _is_private(path: Path) -> bool:
    try:
        return not path.is_symlink() and not (
            os.path.isdir(path) and is_rebuildable(str(path), os.listdir(path))
        )
    except OSError:
        return True


def _linked_git_folders(top: Path) -> list[Path]:
    """A command may have written the `.git` file, so the folder that it names must name this one in turn."""
    if not os.path.isfile(top / ".git") or not (named := git_text(top, "rev-parse", "--absolute-git-dir")):
        return []
    folder = real(Path(named))
    if folder.is_relative_to(top):
        return []
    if os.path.isfile(folder / "gitdir"):
        is_ours = real(folder / os.fsdecode((folder / "gitdir").read_bytes()).strip()) == top / ".git"
        return [folder.parent.parent] if is_ours and folder.parent.name == "worktrees" else []
    return [folder] if real(folder / git_text(top, "config", "core.worktree")) == top else []
