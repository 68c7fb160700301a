"""What a tool does around a command, so that the command can be undone."""

import asyncio
import concurrent.futures
import contextlib
import os
import stat
import threading
import time
from collections.abc import Iterable

from msgspec.structs import replace

from ferrule.journal.records import Checkpointed
from ferrule.runtime.process import Process
from ferrule.runtime.threads import in_thread
from ferrule.sandbox.git import git_folder_of
from ferrule.sandbox.rebuildable import CACHES
from ferrule.text.safe import one_line, storable
from ferrule.toolkits.checkpoints import space
from ferrule.toolkits.checkpoints.heartbeat import HEARTBEAT_SECONDS, Heartbeat
from ferrule.toolkits.checkpoints.scanning import FOLDER, REBUILDABLE, State, Unlocked, scan, unsaved
from ferrule.toolkits.checkpoints.store import open_store
from ferrule.toolkits.checkpoints.updating import update
from ferrule.tools.context import RunContext
from ferrule.tools.result import Refused

MAX_JOURNALLED_PATHS = 1000
_NAMED_PATHS = 20

_Differences = dict[str, tuple[State | None, State | None]]

_gaps: dict[str, str] = {}
"""What the last scan of each workspace could not cover, so that asking costs no further scan."""
_jobs: dict[str, "CommandWatch"] = {}
"""The background jobs that are running, by their checkpoint."""


async def coverage_caution(root: str, context: RunContext) -> str:
    """Why a command in `root` should wait for approval. Empty if all that it may change can be restored."""
    if not context.kept:
        return ""
    if root not in _gaps:
        _gaps[root] = await in_thread(_look_for_gap, root)
    return _gaps[root] and f"Caution: undo cannot cover {_gaps[root]}."


def _look_for_gap(root: str) -> str:
    try:
        with Unlocked() as unlocked:
            return _too_large(scan(root, unlocked).too_large(space.budget()))
    except OSError as error:
        return f"this folder: {error}"


def _too_large(paths: list[str]) -> str:
    return (
        f"{_listed(sorted(paths))}: too large for FERRULE_CHECKPOINT_MB={space.cap() >> 20}" if paths else ""
    )


def stop_jobs(checkpoints: Iterable[str]) -> None:
    """End the background jobs that are being undone, or they would go on changing files."""
    for watch in filter(None, map(_jobs.get, checkpoints)):
        watch.stop_job()


class CommandWatch:
    """Finds what one command changes, and keeps checkpoints of it if the session can be rewound.

    `roots[0]` is the workspace, and the rest are further writable folders. `contained` means that the command can
    change nothing outside them, so that a rewind takes back all that it did.
    """

    def __init__(
        self,
        roots: list[str],
        context: RunContext,
        *,
        sandboxed: bool,
        contained: bool,
        background: bool = False,
    ) -> None:
        self._roots, self._context = roots if context.run else [], context
        self._sandboxed, self._contained, self._background = sandboxed, contained, background
        self._id = os.urandom(12).hex()
        self._heartbeats: dict[str, Heartbeat] = {}
        self._scans_without_copies: dict[str, dict[str, State]] = {}
        self._changed: dict[str, _Differences] = {}
        self.created: list[str] = []
        """The full paths of what the command made, once it has ended."""
        self._job: Process | None = None
        self._is_over = threading.Event()
        self._closed: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._closed.set_running_or_notify_cancel()  # A waiter that is cancelled can then not cancel it.

    async def begin(self) -> None:
        if not self._roots:
            self._closed.set_result(None)
            return
        opened: concurrent.futures.Future[None] = concurrent.futures.Future()
        opened.set_running_or_notify_cancel()
        threading.Thread(target=self._watch, args=(opened,), name="ferrule-checkpoint", daemon=True).start()
        try:
            await asyncio.wrap_future(opened)
            if self._context.kept and (gap := _gaps.get(self._roots[0])):
                if not self._context.approved:
                    raise Refused(
                        f"Not run: undo cannot cover {gap}. Call again, and the user will be asked."
                    )
                self._contained = False
            for root in list(self._heartbeats):
                await self._context.record(self._record(root))
        except BaseException:
            self._is_over.set()
            raise

    def follow(self, job: Process) -> None:
        """Keep watching until this background job ends."""
        self._job = job
        if self._heartbeats:
            _jobs[self._id] = self

    def stop_job(self) -> None:
        if self._job is not None:
            self._job.request_stop()
            self._closed.result()

    async def end(self, *, has_connected: bool = False) -> str:
        """Returns a note for the model on what changed. A second call returns no note."""
        self._is_over.set()
        await asyncio.wrap_future(self._closed)
        changed, self._changed = self._changed, {}
        self._contained &= not has_connected
        for root in self._heartbeats if not self._background else ():
            paths = sorted(changed.get(root, ()))[:MAX_JOURNALLED_PATHS]
            if paths or has_connected:
                await self._context.record(replace(self._record(root), changed=list(map(storable, paths))))
        for root, differences in changed.items():
            self.created += [
                os.path.join(root, path) for path, (before, _) in differences.items() if not before
            ]
        return _describe(
            {
                path if root == self._roots[0] else os.path.join(root, path): states
                for root, differences in changed.items()
                for path, states in differences.items()
            }
        )

    @property
    def _session(self) -> str:
        return self._context.session or ""

    def _record(self, root: str) -> Checkpointed:
        return Checkpointed(self._context.call_id, root, self._id, self._contained)

    def _watch(self, opened: concurrent.futures.Future[None]) -> None:
        """Runs on a thread of its own, since it must outlast a cancelled call, and the event loop that began a job."""
        try:
            for root in self._roots:
                self._open(root)
            opened.set_result(None)
            while not self._is_over.wait(HEARTBEAT_SECONDS) and (self._job is None or self._job.running):
                for heartbeat in self._heartbeats.values():
                    heartbeat.beat()
            for root in self._roots:
                # If this fails, the checkpoint is closed later, as one that was killed.
                with contextlib.suppress(OSError):
                    if differences := self._close(root):
                        self._changed[root] = differences
        except Exception as error:
            if not opened.done():
                opened.set_exception(error)
        finally:
            for heartbeat in self._heartbeats.values():
                heartbeat.close()
            _jobs.pop(self._id, None)
            self._closed.set_result(None)

    def _open(self, root: str) -> None:
        try:
            if not self._context.kept:
                self._scans_without_copies[root] = _states(root)
                return
            with open_store(root) as store:
                _gaps[root] = _too_large(update(store, "before a command"))
                sure = self._sandboxed and not self._background
                store.begin(self._id, self._session, background=self._background, sure=sure)
                self._heartbeats[root] = Heartbeat(root, store.folder, self._id)
        except OSError as error:
            _gaps[root] = f"this folder: {error}"
        if _gaps.get(root):
            self._contained = False

    def _close(self, root: str) -> _Differences:
        net: _Differences = {}
        if root in self._scans_without_copies:
            before, after = self._scans_without_copies[root], _states(root)
            net = {path: (before.get(path), after.get(path)) for path in before.keys() | after.keys()}
        elif root in self._heartbeats:
            with open_store(root) as store:
                _gaps[root] = _too_large(update(store, "after a command"))
                store.end(self._id, time.time())
                checkpoint = store.checkpoint(self._id)
            for change in checkpoint.changes if checkpoint else ():
                first = net[change.path][0] if change.path in net else change.before
                net[change.path] = (first, change.after)
            space.clean_up(root)
        return {path: (before, after) for path, (before, after) in net.items() if before != after}


def _states(root: str) -> dict[str, State]:
    """For a session that nobody can rewind, nothing is copied."""
    with Unlocked() as unlocked:
        result = scan(root, unlocked, holds_work=lambda folder: False)
    return {
        path: State(status.mode, unsaved(status.size, status.changed_ns))
        if not stat.S_ISDIR(status.mode)
        else State(status.mode, REBUILDABLE if path in result.rebuildable else FOLDER)
        for path, status in result.found.items()
    }


def _describe(differences: _Differences) -> str:
    """A folder that was created or deleted is named without its files, and so is `.git`."""
    groups: dict[str, dict[str, None]] = {"Created": {}, "Changed": {}, "Deleted": {}}
    for path, (before, after) in sorted(differences.items()):
        parent = differences.get(os.path.dirname(path))
        if (parent and None in parent) or os.path.basename(path) in CACHES:
            continue
        git = git_folder_of(path)
        if git and git != path:
            groups["Changed"][f"{git}/"] = None
            continue
        state = after or before
        name = path + "/" * bool(state and stat.S_ISDIR(state.mode))
        name += " (left out of undo)" * bool(before and before.content == REBUILDABLE)
        groups["Changed" if before and after else "Created" if after else "Deleted"][name] = None
    parts = [f"{verb}: {_listed(list(paths))}." for verb, paths in groups.items() if paths]
    return f"[{' '.join(parts)}]" if parts else ""


def _listed(paths: list[str]) -> str:
    more = f" and {len(paths) - _NAMED_PATHS:,} more" if len(paths) > _NAMED_PATHS else ""
    return ", ".join(one_line(storable(path), 120) for path in paths[:_NAMED_PATHS]) + more
