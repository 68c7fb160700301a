"""Where commands run and what they may reach: the settings that the shell and Python tools share."""

import os
import shutil
import site
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, Unpack, cast

from ferrule.errors import ConfigError, refuse_unknown
from ferrule.runtime.process import Process, Supervisor, ask, under_keeper
from ferrule.sandbox import seatbelt
from ferrule.sandbox.bubblewrap import Bubblewrap
from ferrule.sandbox.environment import child_environment
from ferrule.sandbox.layout import OPT_OUT, Layout, real, system_paths
from ferrule.sandbox.pythons import project_environment, python_paths
from ferrule.toolkits.settings import require_switch
from ferrule.tools.toolkit import ToolkitOptions

StrPath: TypeAlias = str | os.PathLike[str]


class SandboxOptions(TypedDict, total=False):
    sandbox: bool
    """False runs commands with all of this program's access."""
    network: bool
    read_paths: StrPath | Iterable[StrPath]
    """Further files and folders that commands may read."""
    write_paths: StrPath | Iterable[StrPath]
    env: Mapping[str, str]
    """Variables to add. These are not filtered."""


class WorkspaceOptions(SandboxOptions, ToolkitOptions, total=False):
    """What a toolkit that runs processes takes."""


def split_options(
    owner: str, options: Mapping[str, Any], *named: str
) -> tuple[SandboxOptions, ToolkitOptions]:
    """The sandbox's options and the toolkit's. `named` are the owner's other parameters, to suggest."""
    refuse_unknown(owner, options, WorkspaceOptions.__optional_keys__, [*named, "workspace"])
    ours = {name: value for name, value in options.items() if name in SandboxOptions.__optional_keys__}
    rest = {name: value for name, value in options.items() if name not in ours}
    return cast(SandboxOptions, ours), cast(ToolkitOptions, rest)


class Workspace:
    """Raises a `ConfigError` when the sandbox that was asked for cannot be had."""

    def __init__(
        self, path: StrPath | None, pythons: Sequence[Path] = (), **options: Unpack[SandboxOptions]
    ) -> None:
        if os.name != "posix":
            raise ConfigError("The shell and Python tools need Linux or macOS. On Windows, use WSL 2.")
        given = _existing("workspace", "." if path is None else path)
        self.path = real(given)
        if not self.path.is_dir():
            raise ConfigError(f"The workspace {str(self.path)!r} is a file. Pass a folder.")
        self.sandboxed = options.get("sandbox", True)
        self.network = options.get("network", not self.sandboxed)
        require_switch(sandbox=self.sandboxed, network=self.network)
        self._env = _variables(options.get("env") or {})
        self._writable = [given, *_paths("write_paths", options.get("write_paths"))]
        readable = _paths("read_paths", options.get("read_paths"))
        self._supervisor: Supervisor = under_keeper
        if self.sandboxed:
            self._supervisor = self._confine(readable, list(pythons))
        elif not self.network:
            raise ConfigError(
                "network=False needs the sandbox to enforce it. Drop it, or drop sandbox=False."
            )

    def _confine(self, readable: list[Path], pythons: list[Path]) -> Supervisor:
        home = real(Path(os.path.expanduser("~")))
        roots = [real(path) for path in self._writable]
        if Path("/") in (*roots, *map(real, readable)) or self.path == home:
            place = "your home folder" if self.path == home else "the whole file system"
            raise ConfigError(
                f"A sandbox that holds {place} would guard nothing. "
                f"Work in a project's folder, or name one with workspace=. {OPT_OUT}"
            )
        readable = [*readable, *system_paths(), *python_paths(self.path, roots, pythons)]
        if sys.platform == "darwin":
            layout = Layout(self._writable, [*readable, *seatbelt.SYSTEM_PATHS], home)
            return seatbelt.Seatbelt(layout, network=self.network, gitconfig=self._git_identity())
        layout = Layout(self._writable, [*readable, Path(bash := self.bash())], home)
        return Bubblewrap(
            self._find("bwrap"), bash, layout, network=self.network, gitconfig=self._git_identity()
        )

    def _find(self, program: str, *fallback: str) -> str | None:
        """Never from a folder that a sandboxed command could have put its own copy in."""
        roots = [real(path) for path in self._writable] if self.sandboxed else []
        folders = [real(Path(each)) for each in (*os.get_exec_path(), *fallback) if os.path.isabs(each)]
        safe = [str(folder) for folder in folders if not any(map(folder.is_relative_to, roots))]
        return shutil.which(program, path=os.pathsep.join(safe))

    def bash(self) -> str:
        if found := self._find("bash", "/bin", "/usr/bin"):
            return found
        raise ConfigError("bash is not on PATH. Install it with your system's package manager.")

    def _git_identity(self) -> str:
        """The name and address from the user's hidden git settings, without which git refuses to commit."""
        git = self._find("git")
        if git is None:
            return ""
        query = [git, "config", "--global", "--includes", "-z", "--get-regexp", r"^user\.(name|email)$"]
        found = ask(query, cwd=str(self.path), env=child_environment())
        text = ""
        for entry in filter(None, os.fsdecode(found.stdout).split("\0")):
            key, _, value = entry.partition("\n")
            quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            text += f'[user]\n{key.removeprefix("user.")} = "{quoted}"\n'
        return text

    def start(self, argv: Sequence[str], *, leave: bool = False, give_fds: Sequence[int] = ()) -> Process:
        """Start `argv` in the workspace, and in the sandbox unless it is to `leave`."""
        confined = self.sandboxed and not leave
        # Unbuffered, or a script that is stopped or polled would seem to have printed nothing.
        env = {"PYTHONUNBUFFERED": "1"} | child_environment(minimal=confined) | {"PWD": str(self.path)}
        if confined:
            env |= self._python_first(env.get("PATH", os.defpath))
        supervisor = self._supervisor if confined else under_keeper
        return Process(
            argv, env=env | self._env, cwd=str(self.path), supervisor=supervisor, give_fds=give_fds
        )

    def _python_first(self, path: str) -> dict[str, str]:
        """Shims such as pyenv's are hidden with the home folder, so `python` must be found another way."""
        folders = [os.path.dirname(sys.executable), path]
        env = {"PYTHONUSERBASE": site.getuserbase()} if site.ENABLE_USER_SITE else {}
        if project := project_environment(self.path):
            folders.insert(0, str(project / "bin"))
            env["VIRTUAL_ENV"] = str(project)
        return env | {"PATH": os.pathsep.join(folders)}


def describe_sandbox(options: SandboxOptions) -> str:
    """The end of a tool's description."""
    if not options.get("sandbox", True):
        return ""
    offline = " There is no network, and one process cannot reach another call's ports."
    return (
        " It runs in a sandbox: only the working directory is writable, other user files are hidden, "
        f"and /tmp is private to each process.{'' if options.get('network') else offline}"
    )


def _existing(option: str, path: StrPath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"{option}= takes a path, not {path!r}.")
    full = Path(os.path.expanduser(path)).absolute()
    if not os.path.exists(full):
        raise ConfigError(f"{option}= names {str(full)!r}, which does not exist. Create it, or fix the path.")
    return full


def _paths(option: str, paths: StrPath | Iterable[StrPath] | None) -> list[Path]:
    if paths is None:
        return []
    several = isinstance(paths, Iterable) and not isinstance(paths, str)
    listed: Any = paths if several else [paths]
    return [_existing(option, path) for path in listed]


def _variables(env: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(env, Mapping):
        raise ConfigError('env= takes a dict of names and values, such as {"DEBUG": "1"}.')
    for name, value in env.items():
        if not isinstance(name, str) or not isinstance(value, str) or "=" in name or "\0" in name + value:
            raise ConfigError(f"env= cannot pass {name!r}. Give a name without '=' and a value that is text.")
    return dict(env)
