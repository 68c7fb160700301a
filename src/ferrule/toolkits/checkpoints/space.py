"""How much room checkpoints take, and who still needs them."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from ferrule.errors import ConfigError
from ferrule.journal.records import AnyRecord, Checkpointed
from ferrule.toolkits.checkpoints.store import folder_for, is_running, locked, open_store, stores_folder

DEFAULT_CAP_MB = 4096
KEPT_DAYS = 30
REPLACED = "replaced-"
"""Begins the name of each folder in which a rewind has set files aside."""


def cap() -> int:
    """In bytes, for all workspaces together."""
    given = os.environ.get("FERRULE_CHECKPOINT_MB") or str(DEFAULT_CAP_MB)
    if not given.isdecimal() or not int(given):
        raise ConfigError(f"FERRULE_CHECKPOINT_MB must be a whole number of megabytes, not {given!r}.")
    return int(given) << 20


def budget() -> int:
    """For the present files of one workspace. The rest is for their earlier versions."""
    return cap() // 2


def clean_up(root: str) -> None:
    """Other workspaces go first, the longest unused first, and then this one's oldest checkpoints."""
    own, long_ago = folder_for(root), time.time() - KEPT_DAYS * 86_400
    for replaced in own.glob(f"{REPLACED}*"):
        with contextlib.suppress(OSError):
            if replaced.stat().st_mtime < long_ago:
                shutil.rmtree(replaced)
    stores = sorted(_stores())
    excess = sum(size for _, size, _ in stores) - cap()
    for used, size, folder in stores:
        if folder != own and (excess > 0 or used < long_ago):
            with contextlib.suppress(OSError), locked(folder, wait=False):
                if not any(map(is_running, folder.glob("*.running"))):
                    shutil.rmtree(folder)
                    excess -= size
    if excess > 0:
        with open_store(root) as store:
            store.shrink(sum(size for _, size, folder in stores if folder == own) - excess)


def _stores() -> Iterator[tuple[float, int, Path]]:
    for database in stores_folder().glob("*/*.db"):
        with contextlib.suppress(FileNotFoundError):
            status = database.stat()
            yield status.st_mtime, status.st_size, database.parent


def hold(records: Iterable[AnyRecord], session: str) -> None:
    """Keep these records' checkpoints for a fork, also once the original is deleted."""
    for root, checkpoints in by_root(records).items():
        with open_store(root) as store:
            store.hold(checkpoints, session)


def release(records: Iterable[AnyRecord], session: str) -> None:
    """Free what only this session needed."""
    for root, checkpoints in by_root(records).items():
        with open_store(root) as store:
            store.release(checkpoints, session)


def by_root(records: Iterable[AnyRecord]) -> dict[str, dict[str, Checkpointed]]:
    """The checkpoints that the records name, for each workspace that has copies on this machine."""
    roots: dict[str, dict[str, Checkpointed]] = {}
    for record in records:
        if isinstance(record, Checkpointed):
            roots.setdefault(record.root, {}).setdefault(record.checkpoint, record)
    return {root: named for root, named in sorted(roots.items()) if folder_for(root).exists()}
