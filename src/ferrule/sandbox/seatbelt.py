"""The macOS sandbox: a deny-by-default profile for `sandbox-exec`. It has never been run on a Mac."""

import os
from collections.abc import Collection
from pathlib import Path

from ferrule.errors import ConfigError
from ferrule.runtime.hosts import is_local
from ferrule.runtime.process import KEEPER, Launch, under_keeper
from ferrule.sandbox.environment import proxy_variables
from ferrule.sandbox.layout import OPT_OUT, View
from ferrule.sandbox.session import HOME, SessionSandbox

PROGRAM = "/usr/bin/sandbox-exec"
SYSTEM_PATHS = [
    Path(path)
    for path in (
        *("/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes", "/Library/Apple"),
        *("/Library/Developer", "/Library/Frameworks", "/Applications/Xcode.app", "/opt/homebrew"),
        *("/private/var/db/timezone", "/private/var/db/dyld", "/private/var/select", KEEPER),
    )
]

# Not every sysctl: kern.procargs2 shows the environments of other processes.
_BASE = """(version 1)
(deny default)
(allow process-exec process-fork file-read-metadata ipc-posix-sem ipc-posix-shm)
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name "kern.argmax" "kern.boottime" "kern.hostname" "kern.maxfilesperproc" "kern.maxproc" "kern.ngroups"
    "kern.secure_kernel" "kern.usrstack64" "kern.version" "sysctl.proc_translated" "vm.loadavg"))
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom") (literal "/dev/zero"))
(allow file-read* file-write-data (literal "/dev/null") (subpath "/dev/fd"))
(allow file-read* file-write* (subpath (param "SCRATCH")))
(allow file-read* (subpath (param "SETTINGS")))"""
_PORT = """(allow network-outbound (remote ip "localhost:{0}"))
(allow network-bind network-inbound (local ip "localhost:{0}"))"""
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
    def __init__(self, *, network: bool) -> None:
        if not os.path.exists(PROGRAM):
            raise ConfigError(f"The sandbox needs {PROGRAM}, which is missing. {OPT_OUT}")
        self._network = network

    def command(
        self, launch: Launch, view: View, shared: SessionSandbox, given: Collection[str]
    ) -> list[str]:
        variables = {"TMPDIR": str(view.tmp), "GIT_CONFIG_SYSTEM": f"{view.settings}/gitconfig"}
        rules = [_BASE, _NETWORK]
        if not self._network:
            # There is one loopback for the whole machine, so only the ports that the user named are open.
            ports = [
                shared.proxy_port(),
                *(site.port or "*" for site in shared.proxy.sites if is_local(site.host)),
            ]
            rules = [_BASE, *map(_PORT.format, ports)]
            variables |= proxy_variables(shared.proxy_port())
        # Paths travel as parameters, so that no name can be read as a rule.
        parameters = ["-D", f"SCRATCH={view.tmp}", "-D", f"SETTINGS={view.settings}"]
        for number, (path, access) in enumerate(view.entries):
            parameters += ["-D", f"PATH{number}={path}"]
            rules.append(_RULES[access].format(f'(param "PATH{number}")'))
        env = [f"{name}={value}" for name, value in variables.items() if name not in given]
        env = ["/usr/bin/env", f"HOME={view.tmp / HOME}", *env]
        return [PROGRAM, "-p", "\n".join(rules), *parameters, *env, *under_keeper(launch)]
