"""The macOS sandbox: a deny-by-default profile for `sandbox-exec`. It has never been run on a Mac."""

import os
import tempfile
from pathlib import Path

from ferrule.errors import ConfigError
from ferrule.runtime.process import KEEPER, Launch, under_keeper
from ferrule.sandbox.layout import OPT_OUT, Layout

PROGRAM = "/usr/bin/sandbox-exec"
SYSTEM_PATHS = [
    Path(path)
    for path in (
        *("/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes", "/Library/Apple"),
        *("/Library/Developer", "/Library/Frameworks", "/Applications/Xcode.app", "/opt/homebrew"),
        *("/private/var/db/timezone", "/private/var/db/dyld", "/private/var/select", KEEPER),
    )
]

_BASE = """(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read-metadata ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom") (literal "/dev/zero"))
(allow file-read* file-write-data (literal "/dev/null") (subpath "/dev/fd"))
(allow file-read* file-write* (subpath (param "SCRATCH")))"""
_NETWORK = """(allow system-socket)
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip "*:*"))
(allow mach-lookup (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration") (global-name "com.apple.trustd.agent"))"""
# A later rule wins over an earlier one.
_RULES = {
    "write": "(allow file-read* file-write* (subpath {0}))\n(deny file-write-unlink (literal {0}))",
    "read": "(allow file-read* (subpath {0}))\n(deny file-write* (subpath {0}))",
    "hidden": "(deny file-read-data file-write* (subpath {0}))",
}


class Seatbelt:
    def __init__(self, layout: Layout, *, network: bool, gitconfig: str) -> None:
        if not os.path.exists(PROGRAM):
            raise ConfigError(f"The sandbox needs {PROGRAM}, which is missing. {OPT_OUT}")
        self._layout = layout
        self._network = network
        self._gitconfig = gitconfig

    def __call__(self, launch: Launch) -> list[str]:
        folder = tempfile.TemporaryDirectory(prefix="ferrule-", ignore_cleanup_errors=True)
        scratch = os.path.realpath(launch.cleanup.enter_context(folder))
        Path(scratch, ".gitconfig").write_text(self._gitconfig)
        rules = [_BASE, _NETWORK] if self._network else [_BASE]
        # Paths travel as parameters, so that no name can be read as a rule.
        parameters = ["-D", f"SCRATCH={scratch}"]
        for number, (path, access) in enumerate(self._layout.entries()):
            parameters += ["-D", f"PATH{number}={path}"]
            rules.append(_RULES[access].format(f'(param "PATH{number}")'))
        env = ["/usr/bin/env", f"HOME={scratch}", f"TMPDIR={scratch}"]
        return [PROGRAM, "-p", "\n".join(rules), *parameters, *env, *under_keeper(launch)]
