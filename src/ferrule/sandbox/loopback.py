"""A network namespace that all of a session's commands enter, so that one can reach another's server.

bubblewrap cannot join a namespace, so it makes this one once, and `nsenter` puts each later bubblewrap into it.
No process stays behind: our descriptors keep the namespace alive, and it ends with us.
"""

import os
import socket
from collections.abc import Iterable
from pathlib import Path

from ferrule.runtime.process import BARE_PYTHON, ask

PROXY_PORT = 31280
MAX_FORWARDED_PORTS = 200

# Sends us the namespaces, and a socket that listens inside them on each port that is free.
_SEND = """
import _socket as s, os, sys
fds = [os.open("/proc/self/ns/" + name, os.O_RDONLY) for name in ("user", "net")]
for port in sys.argv[2:]:
    listener = s.socket()
    try:
        listener.bind(("127.0.0.1", int(port)))
    except OSError:
        continue
    listener.listen(128)
    fds.append(listener.detach())
rights = b"".join(fd.to_bytes(4, sys.byteorder) for fd in fds)
s.socket(fileno=int(sys.argv[1])).sendmsg([b"."], [(s.SOL_SOCKET, s.SCM_RIGHTS, rights)])
"""


class Loopback:
    def __init__(self, bubblewrap: str, nsenter: str) -> None:
        unshare = [bubblewrap, "--unshare-user-try", "--unshare-net", "--dev-bind", "/", "/", "--"]
        user, net, listener = _receive(unshare, [PROXY_PORT])
        self._fds = user, net
        self.proxy_listener = socket.socket(fileno=listener)
        ours = f"/proc/{os.getpid()}/fd"
        is_new_user = not os.path.samestat(os.fstat(user), os.stat("/proc/self/ns/user"))
        as_user = [f"--user={ours}/{user}", "--preserve-credentials"] if is_new_user else []
        self.enter = [nsenter, *as_user, f"--net={ours}/{net}", "--"]

    def listen(self, ports: Iterable[int]) -> list[socket.socket]:
        user, net, *listeners = _receive(self.enter, list(ports)[:MAX_FORWARDED_PORTS])
        os.close(user)
        os.close(net)
        return [socket.socket(fileno=fd) for fd in listeners]

    def close(self) -> None:
        for fd in self._fds:
            os.close(fd)


def _receive(prefix: list[str], ports: list[int]) -> list[int]:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        argv = [*prefix, *BARE_PYTHON, "-c", _SEND, str(theirs.fileno()), *map(str, ports)]
        done = ask(argv, env={}, fds=[theirs.fileno()])
        if done.returncode:
            raise OSError(f"the sandbox's network cannot be made: {os.fsdecode(done.stderr).strip()}")
        fds = socket.recv_fds(ours, 1, len(ports) + 2)[1]
    for fd in fds:
        os.set_inheritable(fd, False)
    return fds


def listening_ports() -> set[int]:
    """The ports on which this machine listens, for a `network` that names localhost without a port."""
    tables = (path.read_text().splitlines()[1:] for path in Path("/proc/self/net").glob("tcp*"))
    rows = (row.split() for table in tables for row in table)
    return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == "0A"}
