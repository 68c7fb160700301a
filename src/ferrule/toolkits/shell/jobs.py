"""Background jobs. There is one table in the process, so tools that were built apart still share it."""

import asyncio
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from ferrule.errors import ToolError
from ferrule.run.holdings import expiring_sessions
from ferrule.runtime.process import Process
from ferrule.sandbox.workspace import Workspace
from ferrule.text.safe import one_line
from ferrule.toolkits.checkpoints.recording import CommandWatch
from ferrule.tools.context import RunContext

MAX_RUNNING_PER_SESSION = 32
MAX_RUNNING = 128
MAX_FINISHED = 128


@dataclass
class BackgroundJob:
    session: str | None
    command: str
    process: Process
    workspace: Workspace
    watch: CommandWatch
    killed: bool = False
    id: str = field(default_factory=lambda: os.urandom(4).hex())
    """Random, so that an id from before a restart never names another job."""


_jobs: dict[str, BackgroundJob] = {}
_lock = threading.Lock()


async def start_job(
    command: str, start: Callable[[], Process], context: RunContext, workspace: Workspace, watch: CommandWatch
) -> BackgroundJob:
    await watch.begin()
    try:
        job = _add(
            context, lambda: BackgroundJob(context.session, one_line(command, 60), start(), workspace, watch)
        )
    except ToolError:
        await watch.end()
        raise
    watch.follow(job.process)
    try:
        await job.process.started()
    except (ToolError, asyncio.CancelledError):
        await _discard(job.id)
        raise
    context.on_discard(partial(_discard, job.id))
    return job


def _add(context: RunContext, start: Callable[[], BackgroundJob]) -> BackgroundJob:
    with _lock:
        running = [job for job in _jobs.values() if job.process.running]
        own = [job for job in running if job.session == context.session]
        if len(own) >= MAX_RUNNING_PER_SESSION or (len(running) >= MAX_RUNNING and not _make_room(running)):
            raise ToolError(
                f"Too many background jobs are running (the limits are {MAX_RUNNING_PER_SESSION} for a "
                f"session and {MAX_RUNNING} in all). End one with bash_kill. {_listing(own)}"
            )
        for old in [job for job in _jobs.values() if not job.process.running][:-MAX_FINISHED]:
            del _jobs[old.id]
        job = start()
        _jobs[job.id] = job
    return job


def _make_room(running: list[BackgroundJob]) -> bool:
    """On a server, callers who have gone must not use up the jobs of those who come after them."""
    first_of = {job.session: job for job in reversed(running)}
    oldest = next((first_of[session] for session in expiring_sessions() if session in first_of), None)
    if oldest is not None:
        _jobs.pop(oldest.id).process.request_stop()
    return oldest is not None


def find_job(bash_id: str, session: str | None) -> BackgroundJob:
    with _lock:
        own = {job.id: job for job in _jobs.values() if job.session == session}
    if bash_id not in own:
        raise ToolError(
            f"There is no background job {one_line(bash_id)!r}. Jobs end with the program that started them, "
            f"and on a server when their session is idle. {_listing(list(own.values()))}"
        )
    return own[bash_id]


def _listing(jobs: list[BackgroundJob]) -> str:
    return f"Your jobs: {', '.join(f'{job.id} ({job.command})' for job in jobs) or 'none'}."


async def _discard(bash_id: str) -> None:
    with _lock:
        job = _jobs.pop(bash_id, None)
    if job is not None:
        await job.process.stop()


def _forget_after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _jobs.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
