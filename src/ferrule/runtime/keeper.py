"""The parent of a command that has no process namespace: `keeper.py LIFELINE PROGRAM ARGUMENTS...`.

It exits with the command's status once everything that the command started has gone. It ends them all when
the command exits, or when the lifeline closes, which also happens when Ferrule's process is killed.
With `parent=PID` for a lifeline, it ends them when that process has gone, and reports a failure on stderr.
It runs as a script, once for each command, so it imports little.
"""

import os
import select
import signal
import sys
import time

GRACE_SECONDS = 0.5
GIVE_UP_SECONDS = 2
WATCH_MILLISECONDS = 250
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """A process that leaves its group or loses its parent then still descends from this one."""
    if sys.platform == "linux":
        try:
            import ctypes
        except ImportError:
            return
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        children.setdefault(parent, []).append(int(name))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found.extend(children.pop(pid, []))
    return found


class Command:
    def __init__(self, argv: list[str]) -> None:
        # Python ignores these two signals, and a command would inherit that.
        defaults = (signal.SIGPIPE, signal.SIGXFSZ)
        self.pid = os.posix_spawn(argv[0], argv, os.environ, setpgroup=0, setsigdef=defaults)
        self.status: int | None = None

    def reap(self) -> bool:
        """Collect the children that have exited. True while some have not."""
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self.pid:
                    code = os.waitstatus_to_exitcode(child[1])
                    self.status = code if code >= 0 else 128 - code
        except ChildProcessError:
            return False
        return True

    def send(self, number: int) -> bool:
        """Signal whatever is left. False when that is nothing, or nothing that we may signal."""
        has_children = self.reap()
        targets = [-self.pid]
        if os.path.exists("/proc/self/stat"):
            targets = descendants() if has_children else targets
        reached = False
        for target in targets:
            try:
                os.kill(target, number)
            except OSError:
                continue
            reached = True
        return reached

    def end(self) -> None:
        """SIGTERM comes first, so that a program can remove its lock files."""
        deadline = time.monotonic() + GRACE_SECONDS
        number: int = signal.SIGTERM
        while self.send(number) and time.monotonic() < deadline + GIVE_UP_SECONDS:
            time.sleep(0.01)
            number = 0 if time.monotonic() < deadline else signal.SIGKILL


def main(lifeline: str, argv: list[str]) -> int:
    poll = select.poll()
    parent = int(lifeline.removeprefix("parent=")) if lifeline.startswith("parent=") else None
    if parent is None:
        os.set_inheritable(int(lifeline), False)
        poll.register(int(lifeline), select.POLLIN)
    adopt_orphans()
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    try:
        command = Command(argv)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        return 127
    poll.register(signals, select.POLLIN)
    while command.status is None and parent in (None, os.getppid()):
        ready = set(dict(poll.poll(parent and WATCH_MILLISECONDS)))
        if ready - {signals} or (ready and set(os.read(signals, 4096)) != {signal.SIGCHLD}):
            break
        command.reap()
    failure = command.status
    command.end()
    if parent and failure:
        print(f"[exit code {failure}]", file=sys.stderr, flush=True)
    return 128 + signal.SIGKILL if command.status is None else command.status


if __name__ == "__main__":
    os._exit(main(sys.argv[1], sys.argv[2:]))
