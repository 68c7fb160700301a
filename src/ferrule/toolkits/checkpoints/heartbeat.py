"""What is known of a command whose process was killed before it could scan the workspace.

The next scan may come days later, and finds the command's changes mixed with the user's. Two files tell them apart:

- `ID.running` is locked and touched while the command runs. A file that changed after the last touch is the user's.
- `ID.listing` names what the workspace held just after the kill. A deleted file has no time to compare, but if it
  is in this list, the command did not delete it. After a power cut there is no list.
"""

import os
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path

from ferrule.toolkits.checkpoints.folders import unlock_and_close

if sys.platform != "win32":  # No command runs there.
    import fcntl

HEARTBEAT_SECONDS = 0.05

# `read` fails if our end of the pipe closes with nothing sent, which means that this process has died.
# The command's own processes are ended within the next second.
_LIST_IF_KILLED = 'read -r _ || { sleep 1; umask 077; find . -print0 >"$1"; }'


class Heartbeat:
    """Held from the scan before a command to the scan after it. `folder` is that of the workspace's store."""

    def __init__(self, root: str, folder: Path, checkpoint: str) -> None:
        self._fd = os.open(folder / f"{checkpoint}.running", os.O_CREAT | os.O_WRONLY, 0o600)
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX)
            # Not a `Process`, since those end when we do.
            self._lister = subprocess.Popen(
                ["/bin/sh", "-c", _LIST_IF_KILLED, "sh", folder.absolute() / f"{checkpoint}.listing"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=root,
                env={"PATH": os.defpath},
                start_new_session=True,
            )
        except OSError:
            unlock_and_close(self._fd)
            raise

    def beat(self) -> None:
        os.utime(self._fd)

    def close(self) -> None:
        unlock_and_close(self._fd)
        self._lister.communicate(b"\n")


def is_running(folder: Path, checkpoint: str) -> bool:
    """Whether the process that opened the checkpoint still holds it."""
    try:
        with (folder / f"{checkpoint}.running").open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def is_any_running(folder: Path) -> bool:
    return any(is_running(folder, path.stem) for path in folder.glob("*.running"))


def time_of_kill(folder: Path, checkpoint: str) -> float:
    """The last moment at which the command can have run, or 0 if that is not known."""
    try:
        return (folder / f"{checkpoint}.running").stat().st_mtime + 2 * HEARTBEAT_SECONDS
    except FileNotFoundError:
        return 0.0


def paths_after_kill(folder: Path, checkpoint: str) -> set[str]:
    """Paths that are known to have outlasted the command, relative to the workspace."""
    try:
        listing = (folder / f"{checkpoint}.listing").read_bytes()
    except FileNotFoundError:
        return set()
    return {os.fsdecode(path).removeprefix("./") for path in listing.split(b"\0")[:-1]}


def remove_heartbeats(folder: Path, keep: Collection[str]) -> None:
    for path in (*folder.glob("*.running"), *folder.glob("*.listing")):
        if path.stem not in keep:
            path.unlink()
