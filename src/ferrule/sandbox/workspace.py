"""The folder in which commands run, and what each command is shown when it starts."""

import os
import shutil
import site
import sys
import tempfile
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from pathlib import Path
from typing import Unpack

from ferrule.errors import ConfigError
from ferrule.runtime.process import Launch, Process, under_keeper
from ferrule.sandbox import bubblewrap, seatbelt
from ferrule.sandbox.environment import child_environment
from ferrule.sandbox.layout import OPT_OUT, Layout, View, real, system_paths
from ferrule.sandbox.options import (
    SandboxOptions,
    StrPath,
    existing_path,
    existing_paths,
    read_network,
    read_variables,
)
from ferrule.sandbox.pythons import environment_for, python_paths
from ferrule.sandbox.rebuildable import is_rebuildable
from ferrule.sandbox.repository import GitSettings, repository_around
from ferrule.sandbox.run_later import hooks_folder
from ferrule.sandbox.secret_files import Secrets, is_git_config, version_in_git, without_logins
from ferrule.sandbox.session import SessionSandbox, end_session_sandbox, session_sandbox
from ferrule.sandbox.toolchains import cargo_cache, toolchains
from ferrule.toolkits.settings import require_switch

_STAND_IN = b"# This file holds secrets, so the sandbox withholds it. Ask the user if you need it.\n"


class Workspace:
    """Raises a `ConfigError` when the sandbox that was asked for cannot be had."""

    def __init__(
        self, path: StrPath | None, pythons: Sequence[Path] = (), **options: Unpack[SandboxOptions]
    ) -> None:
        if os.name != "posix":
            raise ConfigError("The shell and Python tools need Linux or macOS. On Windows, use WSL 2.")
        given = existing_path("workspace", "." if path is None else path)
        self.path = real(given)
        if not self.path.is_dir():
            raise ConfigError(f"The workspace {str(self.path)!r} is a file. Pass a folder.")
        self.sandboxed, self.checkpoints = options.get("sandbox", True), options.get("checkpoints", True)
        require_switch(sandbox=self.sandboxed, checkpoints=self.checkpoints)
        network = options.get("network", not self.sandboxed)
        self.has_whole_network = network is True
        self.sites = read_network(network)
        self.ask_host: Callable[[str], bool] | None = None
        """Asks the user about a host that is not listed. The chat sets it, and it is called on a thread."""
        self._env = read_variables(options.get("env") or {})
        self._writable = [given, *existing_paths("write_paths", options.get("write_paths"))]
        readable = existing_paths("read_paths", options.get("read_paths"))
        self._secrets = Secrets(options.get("allow_secrets"), str(self.path))
        self._shown = [real(path) for path in (*self._writable, *readable)]
        if self.sandboxed:
            self._confine(readable, list(pythons))
        elif not self.has_whole_network:
            raise ConfigError(
                f"network={'[...]' if self.sites else False} needs the sandbox to enforce it. "
                "Drop it, or drop sandbox=False."
            )

    def _confine(self, readable: list[Path], pythons: list[Path]) -> None:
        self._home = home = real(Path(os.path.expanduser("~")))
        roots = [real(path) for path in self._writable]
        if Path("/") in self._shown or self.path == home:
            place = "your home folder" if self.path == home else "the whole file system"
            raise ConfigError(
                f"A sandbox that holds {place} would guard nothing. "
                f"Work in a project's folder, or name one with workspace=. {OPT_OUT}"
            )
        self._git = GitSettings(self.path, home)
        tools, self._tool_variables = toolchains(home, roots)
        readable = [*readable, *system_paths(), *python_paths(self.path, roots, pythons), *tools]
        readable += [*self._git.paths, cargo_cache(home)]
        self._sandbox: seatbelt.Seatbelt | bubblewrap.Bubblewrap
        if sys.platform == "darwin":
            self._layout = Layout(self._writable, [*readable, *seatbelt.SYSTEM_PATHS], home)
            self._sandbox = seatbelt.Seatbelt(network=self.has_whole_network)
            return
        self._layout = Layout(self._writable, [*readable, Path(bash := self.bash())], home)
        programs = self._find("bwrap"), self._find("nsenter", "/usr/bin"), bash
        self._sandbox = bubblewrap.Bubblewrap(*programs, self._layout, network=self.has_whole_network)

    @property
    def roots(self) -> list[str]:
        """The folders to checkpoint: the workspace, then the other writable ones that are not caches."""
        folders = [path for path in dict.fromkeys(map(real, self._writable)) if os.path.isdir(path)]
        others = [path for path in folders if not any(map(path.is_relative_to, set(folders) - {path}))]
        work = (path for path in others if ".cache" not in path.parts and not is_rebuildable(str(path)))
        return [str(self.path), *(str(path) for path in work if not self.path.is_relative_to(path))]

    @property
    def writes_only_to_roots(self) -> bool:
        return all(any(map(real(path).is_relative_to, self.roots)) for path in self._writable)

    def allows_change(self, path: Path) -> bool:
        """Whether `write_paths` names this path, or a folder around it within the workspace."""
        return any(
            path.is_relative_to(named) for named in map(real, self._writable[1:]) if named != self.path
        )

    def _find(self, program: str, *fallback: str) -> str | None:
        """Look for a program on PATH, but not in folders where a sandboxed command could have put its own."""
        roots = [real(path) for path in self._writable] if self.sandboxed else []
        folders = [real(Path(each)) for each in (*os.get_exec_path(), *fallback) if os.path.isabs(each)]
        safe = [str(folder) for folder in folders if not any(map(folder.is_relative_to, roots))]
        return shutil.which(program, path=os.pathsep.join(safe))

    def bash(self) -> str:
        if found := self._find("bash", "/bin", "/usr/bin"):
            return found
        raise ConfigError("bash is not on PATH. Install it with your system's package manager.")

    def shared(self, session: str | None) -> SessionSandbox:
        """The session's /tmp and network. Toolkits with the same workspace and the same `network` share them."""
        shared = session_sandbox(self._key(session), self.sites)
        shared.proxy.ask = self.ask_host
        return shared

    def end_session(self, session: str | None) -> None:
        end_session_sandbox(self._key(session))

    def _key(self, session: str | None) -> Hashable:
        return session, self.path, self.sites, self.has_whole_network

    def start(
        self,
        argv: Sequence[str],
        session: str | None = None,
        *,
        outside_sandbox: bool = False,
        with_secrets: bool = False,
        give_fds: Sequence[int] = (),
    ) -> Process:
        """Start `argv` in the workspace."""
        confined = self.sandboxed and not outside_sandbox
        # Unbuffered, or a script that is stopped or polled would seem to have printed nothing.
        env = {"PYTHONUNBUFFERED": "1"} | child_environment(minimal=confined) | {"PWD": str(self.path)}
        env |= self._python_first(env.get("PATH", os.defpath), confined)
        if confined:
            env |= self._tool_variables | {"GIT_OPTIONAL_LOCKS": "0"}
        supervisor = (
            partial(self._in_sandbox, self.shared(session), with_secrets) if confined else under_keeper
        )
        return Process(
            argv, env=env | self._env, cwd=str(self.path), supervisor=supervisor, give_fds=give_fds
        )

    def withheld(self) -> list[Path]:
        """The secret files to hide. Dependency folders are not searched, and a file that an option names is shown."""
        found = {
            Path(path)
            for root in self._shown
            if os.path.isdir(root)
            for path in self._secrets.under(str(root))
        }
        return sorted(found - set(self._shown))

    def _in_sandbox(self, shared: SessionSandbox, with_secrets: bool, launch: Launch) -> list[str]:
        launch.cleanup.enter_context(shared.in_use())
        # Where crates can be downloaded, cargo needs a cache that it can write to.
        is_offline = not (self.sites or self.has_whole_network or self.ask_host)
        own = Path(tempfile.mkdtemp(dir=shared.folder(cargo_cache(self._home) if is_offline else None)))
        launch.cleanup.callback(shutil.rmtree, own, ignore_errors=True)
        (settings := own / "settings").mkdir()
        withheld = [] if with_secrets else self.withheld()
        configs = [path for path in withheld if is_git_config(str(path))]
        withheld = [path for path in withheld if path not in configs]
        self._git.write(
            settings, settings if sys.platform == "darwin" else Path(bubblewrap.SETTINGS), withheld
        )
        # With git's version in its place, a tracked file looks unchanged, and no commit damages it.
        contents = {path: version_in_git(str(path)) or _STAND_IN for path in withheld if os.path.isfile(path)}
        around = repository_around(self.path, self._home)
        if not with_secrets:
            for folder in (self.path, *(path for path, access in around.items() if access == "read")):
                configs.append(folder / ("config" if os.path.isfile(folder / "HEAD") else ".git/config"))
            for config in configs:
                contents |= _config_without_logins(config)
        stand_ins = {path: own / str(number) for number, path in enumerate(contents)}
        for path, stand_in in stand_ins.items():
            stand_in.write_bytes(contents[path])
        hooks = hooks_folder(self.path)
        entries = self._layout.entries(around, [hooks] if hooks else [], [*withheld, *stand_ins])
        tmp = own.parent / "tmp"
        return self._sandbox.command(launch, View(entries, stand_ins, settings, tmp), shared, self._env)

    def _python_first(self, path: str, confined: bool) -> dict[str, str]:
        """`python` and `pip` are the project's, inside the sandbox and outside it."""
        folders, env = [path], {}
        if confined and not os.path.exists(self.path / ".python-version"):
            folders.insert(0, os.path.dirname(sys.executable))
        if confined and site.ENABLE_USER_SITE:
            env["PYTHONUSERBASE"] = site.getuserbase()
        if environment := environment_for(self.path):
            folders.insert(0, str(environment / "bin"))
            env["VIRTUAL_ENV" if os.path.exists(environment / "pyvenv.cfg") else "CONDA_PREFIX"] = str(
                environment
            )
        return env | {"PATH": os.pathsep.join(folders)}


def _config_without_logins(config: Path) -> dict[Path, bytes]:
    """A stand-in for git's settings, if they hold a login. None on macOS, where the file could only be hidden whole."""
    if sys.platform == "darwin" or real(config) != config or not os.path.isfile(config):
        return {}
    hidden = without_logins(content := config.read_bytes())
    return {config: hidden} if hidden != content else {}
