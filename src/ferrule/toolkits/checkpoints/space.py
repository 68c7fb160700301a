"""How much room checkpoints take, and who still needs them."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ferrule.errors import ConfigError
from ferrule.journal.records import AnyRecord, Checkpointed
from ferrule.toolkits.checkpoints.folders import folder_for, locked, stores_folder
from ferrule.toolkits.checkpoints.heartbeat import is_any_running
from ferrule.toolkits.checkpoints.store import open_store

DEFAULT_CAP_MB = 4096
KEPT_DAYS = 30
_SET_ASIDE = "replaced-"


def cap() -> int:
    """In bytes, for all workspaces together."""
    given = os.environ.get("FERRULE_CHECKPOINT_MB") or str(DEFAULT_CAP_MB)
    if not given.isdecimal() or not int(given):
        raise ConfigError(f"FERRULE_CHECKPOINT_MB must be a whole number of megabytes, not {given!r}.")
    return int(given) << 20


def budget() -> int:
    """For the present files of one workspace. The rest is for their earlier versions."""
    return cap() // 2


def new_set_aside_folder(store_folder: Path) -> str:
    """A place for the files that one rewind replaces."""
    return tempfile.mkdtemp(prefix=time.strftime(f"{_SET_ASIDE}%Y%m%d-%H%M%S-"), dir=store_folder)


def clean_up(root: str) -> None:
    """Remove what is too old, and then what it takes to get under the cap.

    Other workspaces go first, then the files that this one's rewinds set aside, then its checkpoints; in each group
    the oldest first. The latest checkpoint and the latest rewind's files stay.
    """
    own, long_ago = folder_for(root), time.time() - KEPT_DAYS * 86_400
    stores = sorted(_stores())
    excess = sum(store.size for store in stores) - cap()
    for used, size, folder in stores:
        if folder != own and (excess > 0 or used < long_ago):
            with contextlib.suppress(OSError), locked(folder, wait=False):
                if not is_any_running(folder):
                    shutil.rmtree(folder)
                    excess -= size
    set_aside = sorted(_set_aside_in(own))
    for used, size, folder in set_aside:
        if used < long_ago or (excess > 0 and folder != set_aside[-1].folder):
            shutil.rmtree(folder, ignore_errors=True)
            excess -= size
    if excess > 0:
        with open_store(root) as store:
            store.shrink_by(excess)


class _Usage(NamedTuple):
    last_used: float
    size: int
    folder: Path


def _stores() -> Iterator[_Usage]:
    for database in stores_folder().glob("*/*.db"):
        with contextlib.suppress(FileNotFoundError):
            status, folder = database.stat(), database.parent
            set_aside = sum(usage.size for usage in _set_aside_in(folder))
            yield _Usage(status.st_mtime, status.st_size + set_aside, folder)


def _set_aside_in(store_folder: Path) -> Iterator[_Usage]:
    for folder in store_folder.glob(f"{_SET_ASIDE}*"):
        with contextlib.suppress(FileNotFoundError):
            modified = folder.stat().st_mtime
            yield _Usage(modified, _size_of(folder, modified), folder)


@lru_cache(maxsize=4096)
def _size_of(folder: Path, modified: float) -> int:
    """Measured once, as clean-up follows every command. A rewind touches the folder when it has filled it."""
    return sum(os.lstat(os.path.join(at, name)).st_size for at, _, names in os.walk(folder) for name in names)


def hold(records: Iterable[AnyRecord], session: str) -> None:
    """Keep these records' checkpoints for a fork, also once the original is deleted."""
    for root, checkpoints in checkpoints_by_root(records).items():
        with open_store(root) as store:
            store.hold(checkpoints, session)


def release(records: Iterable[AnyRecord], session: str) -> None:
    """Free what only this session needed."""
    for root, checkpoints in checkpoints_by_root(records).items():
        with open_store(root) as store:
            store.release(checkpoints, session)


def checkpoints_by_root(records: Iterable[AnyRecord]) -> dict[str, list[str]]:
    """The checkpoints that the records name, for each workspace that has copies on this machine."""
    roots: dict[str, dict[str, None]] = {}
    for record in records:
        if isinstance(record, Checkpointed):
            roots.setdefault(record.root, {})[record.checkpoint] = None
    return {root: list(ids) for root, ids in sorted(roots.items()) if folder_for(root).exists()}
