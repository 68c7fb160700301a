"""The Linux sandbox: new namespaces that hold only listed mounts."""

import functools
import os
from pathlib import Path

from ferrule.errors import ConfigError
from ferrule.runtime.process import Launch, ask
from ferrule.sandbox.layout import OPT_OUT, Layout, system_paths

_HOME = "/tmp/home"
_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--as-pid-1")
# Root needs no capability to write to /proc/sys, so /proc is read-only.
_KERNEL = ("--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev")

# The supervisor. When the first process of a namespace exits, the kernel kills the others, whatever their
# session, and only then does bubblewrap exit. Before that they get SIGTERM and half a second to tidy.
# `kill -1` means every other process of the namespace, hence the first line. `read -t 0` asks whether the
# lifeline has closed, and `read -t 0.5` is a sleep that leaves no process behind.
_INIT = r"""
[ $$ = 1 ] || exit 125
lifeline=$1
[ -z "$2" ] || printf %s "$2" > "$HOME/.gitconfig"
shift 2
exec {errors}>&2 2>/dev/null
{ read -r -u "$lifeline"; kill -TERM -1; read -t 0.5 <> <(:); kill -KILL -1; } &
(read -t 0 -u "$lifeline" || exec "$@" 2>&"$errors" {errors}>&- {lifeline}<&-)
status=$?
kill -KILL $!
wait $!
read -t 0 -u "$lifeline" || kill -TERM -1
for _ in {1..20}; do kill -0 -1 && sleep 0.02 || break; done
exit $status
"""

_INSTALL = "Install it with `apt install bubblewrap`, `dnf install bubblewrap` or `pacman -S bubblewrap`"
_PERMIT = (
    "It needs unprivileged user namespaces: on Ubuntu 24.04 and later an AppArmor profile must allow them "
    "for bwrap, and a container must be started with a seccomp profile that allows them"
)


class Bubblewrap:
    def __init__(
        self, program: str | None, bash: str, layout: Layout, *, network: bool, gitconfig: str
    ) -> None:
        if program is None:
            raise ConfigError(
                f"The sandbox needs bubblewrap (bwrap), which is missing. {_INSTALL}. {OPT_OUT}"
            )
        self._binds_fds = _probe(program)
        self._start = [program, *_ISOLATION, *(["--share-net"] if network else []), *_KERNEL]
        self._bash = bash
        self._layout = layout
        self._gitconfig = gitconfig

    def __call__(self, launch: Launch) -> list[str]:
        argv = [*self._start, "--tmpfs", "/tmp", "--dir", _HOME, "--setenv", "HOME", _HOME]
        entries = self._layout.entries()
        sealed = [Path("/")]
        for path, access in entries:
            if access == "hidden" and not os.path.isdir(path):
                argv += ["--ro-bind", os.devnull, str(path)]
            elif access == "hidden":
                argv += ["--tmpfs", str(path)]
                sealed.append(path)
            else:
                if self._would_lose_writes(path.parent, [*sealed[1:], *dict(entries)]):
                    argv += ["--tmpfs", str(path.parent)]
                    sealed.append(path.parent)
                argv += self._bind("--bind" if access == "write" else "--ro-bind", path, launch)
        for path, target in self._layout.links().items():
            argv += ["--symlink", target, str(path)]
        for path in sealed:
            argv += ["--remount-ro", str(path)]
        init = [self._bash, "--norc", "-c", _INIT, "sandbox", str(launch.lifeline), self._gitconfig]
        return [*argv, "--", *init, *launch.argv]

    @staticmethod
    def _would_lose_writes(folder: Path, mounted: list[Path]) -> bool:
        """Beside a workspace under /tmp, a write would seem to work and then vanish. It should fail."""
        return Path("/tmp") in folder.parents and not any(folder.is_relative_to(path) for path in mounted)

    def _bind(self, option: str, path: Path, launch: Launch) -> list[str]:
        if not (self._binds_fds and self._layout.is_exposed(path)):
            return [f"{option}-try", str(path), str(path)]
        # A running job could swap the path for a link between our look and the mount. A descriptor holds.
        try:
            fd = os.open(path, os.O_PATH)
        except FileNotFoundError:
            return []
        launch.fds.append(fd)
        if os.readlink(f"/proc/self/fd/{fd}") != str(path):
            raise OSError(f"{path} has become a link, so the sandbox cannot guard it")
        return [f"{option}-fd", str(fd), str(path)]


@functools.cache
def _probe(program: str) -> bool:
    """Refuse a bubblewrap that cannot work here. True if it can mount descriptors."""
    mounts = [word for path in map(str, system_paths()) for word in ("--ro-bind-try", path, path)]
    trial = ask([program, *_ISOLATION, *_KERNEL, *mounts, "--", "/bin/sh", "-c", ":"], env={})
    if trial.returncode == 0:
        return b"--ro-bind-fd" in ask([program, "--help"], env={}).stdout
    reason = os.fsdecode(trial.stderr).strip()
    raise ConfigError(f"bubblewrap cannot make a sandbox here ({reason}). {_PERMIT}. {OPT_OUT}")
