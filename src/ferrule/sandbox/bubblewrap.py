"""The Linux sandbox: new namespaces that hold only listed mounts."""

import functools
import os
from collections.abc import Collection
from pathlib import Path

from ferrule.errors import ConfigError
from ferrule.runtime.process import Launch, ask
from ferrule.sandbox.environment import proxy_variables
from ferrule.sandbox.layout import OPT_OUT, Layout, View, system_paths
from ferrule.sandbox.loopback import PROXY_PORT
from ferrule.sandbox.session import HOME, SessionSandbox

_TMP = Path("/tmp")
SETTINGS = "/run/ferrule"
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
shift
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
_PERMIT = """It needs unprivileged user namespaces.
In Docker or Podman, start the container with:
  --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined
On Ubuntu 24.04 and later, run:
  echo 'abi <abi/4.0>, profile bwrap {program} flags=(unconfined) {{ userns, }}' | sudo tee /etc/apparmor.d/bwrap
  sudo apparmor_parser -r /etc/apparmor.d/bwrap
"""


class Bubblewrap:
    """`network` shares the machine's. Otherwise commands enter their session's."""

    def __init__(
        self, program: str | None, nsenter: str | None, bash: str, layout: Layout, *, network: bool
    ) -> None:
        if program is None:
            raise ConfigError(
                f"The sandbox needs bubblewrap (bwrap), which is missing. {_INSTALL}. {OPT_OUT}"
            )
        self._binds_fds = _probe(program)
        if nsenter is None and not network:
            raise ConfigError(f"The sandbox needs nsenter, which is missing. Install util-linux. {OPT_OUT}")
        self._program, self._nsenter = program, None if network else nsenter
        self._bash = bash
        self._layout = layout

    def command(
        self, launch: Launch, view: View, shared: SessionSandbox, given: Collection[str]
    ) -> list[str]:
        """`given` are the names of the variables that the user set, which stay."""
        argv = shared.enter_loopback(self._program, self._nsenter) if self._nsenter else []
        argv = [*argv, self._program, *_ISOLATION, "--share-net", *_KERNEL, "--bind", str(view.tmp), "/tmp"]
        argv += ["--ro-bind", str(view.settings), SETTINGS]
        variables = {"HOME": f"/tmp/{HOME}", "GIT_CONFIG_SYSTEM": f"{SETTINGS}/gitconfig"}
        for name, value in (variables | (proxy_variables(PROXY_PORT) if self._nsenter else {})).items():
            argv += ["--setenv", name, value] if name == "HOME" or name not in given else []
        links = self._layout.links(dict(view.entries))
        sealed = [Path("/"), *self._below_tmp(view, [*dict(view.entries)], links)]
        argv += [word for path in sealed[1:] for word in ("--tmpfs", str(path))]
        for path, access in view.entries:
            if access != "hidden":
                argv += self._bind("--bind" if access == "write" else "--ro-bind", path, launch)
            elif os.path.isdir(path):
                argv += ["--tmpfs", str(path)]
                sealed.append(path)
            else:
                argv += ["--ro-bind", str(view.stand_ins.get(path, os.devnull)), str(path)]
        for path, target in links.items():
            argv += ["--symlink", target, str(path)]
        for path in dict.fromkeys(sealed):
            argv += ["--remount-ro", str(path)]
        return [*argv, "--", self._bash, "--norc", "-c", _INIT, "sandbox", str(launch.lifeline), *launch.argv]

    @staticmethod
    def _below_tmp(view: View, mounted: list[Path], links: Collection[Path]) -> list[Path]:
        """The folders in /tmp that lead to mounts. Each is sealed, so that a write beside a workspace there fails,
        and so that no command can put a link on the way to the next one's mounts.
        """
        if _TMP in mounted:
            return []
        tops = {Path(*path.parts[:3]) for path in (*mounted, *links) if _TMP in path.parents}
        for top in tops:
            if (view.tmp / top.name).is_symlink():
                (view.tmp / top.name).unlink(missing_ok=True)
        return sorted(tops - {*mounted, *links})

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
    raise ConfigError(
        f"bubblewrap cannot make a sandbox here ({reason}). {_PERMIT.format(program=program)}{OPT_OUT}"
    )
