"""How a file tool changes a file: lock it, plan the change, record how to undo it, check again, and write."""

import asyncio
import contextlib
import io
import os
import stat
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePath
from typing import IO, Literal

from ferrule.errors import ToolError
from ferrule.journal.records import FileChanged
from ferrule.runtime.protected import holds_key
from ferrule.runtime.threads import in_thread
from ferrule.sandbox.secret_files import note_as_own, own_files
from ferrule.toolkits.checkpoints.scanning import FOLDER
from ferrule.toolkits.files.disk import (
    Splice,
    digest,
    open_content,
    read_span,
    remove_leftovers,
    replace_content,
    rescue_path,
    size_of,
    spliced,
)
from ferrule.toolkits.files.paths import Scope, explained
from ferrule.toolkits.files.plans import FilePlan
from ferrule.toolkits.files.seen import SeenFiles, Version, version_of
from ferrule.tools.context import RunContext
from ferrule.tools.result import Refused, ToolResult

MAX_UNDO_BYTES = 10 << 20
RESULT_DIFF_CHARS = 3000
PREVIEW_CHARS = 20_000
# Spans closer than this share one record, which costs less than a second durable write.
_RECORD_GAP = 4096


@dataclass
class _Prepared:
    plan: FilePlan
    version: Version
    stale: bool
    records: list[FileChanged]
    report: str


@dataclass
class FileOperation:
    scope: Scope
    action: Literal["write", "edit", "delete"]
    path: str
    planner: Callable[[Scope, str, IO[bytes] | None], FilePlan]

    async def preview(self) -> str:
        try:
            with explained(self.action, self.path):
                return await in_thread(self._preview)
        except ToolError as error:
            return f"This call would fail: {error}"

    async def apply(self, context: RunContext, seen: SeenFiles) -> str | ToolResult:
        with self._refusing():
            real, identity = await in_thread(self._locate)
        async with _locked(identity):
            with self._refusing():
                prepared = await in_thread(self._prepare, real, context, seen)
            if prepared is None:
                return ToolResult(content=f"{self.scope.show(real)} already has this text.", no_effect=True)
            for record in prepared.records:
                await context.record(record)
            with explained(self.action, self.path):
                writing = in_thread(self._commit, real, prepared, seen)
                try:
                    await asyncio.shield(writing)
                except asyncio.CancelledError:
                    # The thread goes on writing, so the file must stay locked.
                    await asyncio.gather(writing, return_exceptions=True)
                    raise
        return prepared.report

    @contextlib.contextmanager
    def _refusing(self) -> Iterator[None]:
        """Around what comes before the write."""
        try:
            with explained(self.action, self.path):
                yield
        except ToolError as error:
            raise Refused(str(error)) from error

    def _locate(self) -> tuple[str, Hashable]:
        real = self.scope.resolve(self.path, changing=True, follow=self.action != "delete")
        status = os.lstat(real) if os.path.lexists(real) else None
        # Hard links, and names that differ in case on macOS, are one file.
        return real, (status.st_dev, status.st_ino) if status and status.st_nlink > 1 else real.casefold()

    @contextlib.contextmanager
    def _opened(self, real: str) -> Iterator[IO[bytes] | None]:
        if os.path.lexists(rescue := rescue_path(real)):
            raise ToolError(
                f"{self.scope.show(real)} may be partly written, as an earlier write to it was interrupted. All of "
                f"the new content is in {self.scope.show(rescue)}. Ask the user to compare the two and delete that."
            )
        with open_content(real) or contextlib.nullcontext() as file:
            if file is not None and _is_read_only(real):
                raise ToolError(f"{self.scope.show(real)} is read-only. Ask the user to make it writable.")
            yield file

    def _preview(self) -> str:
        real, _ = self._locate()
        remove_leftovers(real)  # A call that was killed is previewed when its run resumes.
        if self.scope.secrets.withholds(real, os.path.basename(self.path)):
            return f"{self.action.title()} {self.scope.show(real)} [its text is clipped, since previews are stored]"
        with self._opened(real) as file:
            plan = self.planner(self.scope, real, file)
            name = self.scope.show(real)
            old, new = name if file else "/dev/null", "/dev/null" if plan.splices is None else name
            diff = plan.diff(PREVIEW_CHARS)
            # An approval lapses when its preview changes, and a diff leaves out what is long or not text.
            stamp = f"\t(sha256 {digest(file)[:16]})" if file and plan.may_lose_unseen_text else ""
            return f"--- {old}{stamp}\n+++ {new}\n{diff}"

    def _prepare(self, real: str, context: RunContext, seen: SeenFiles) -> _Prepared | None:
        """None if the file is already as it should be."""
        name = self.scope.show(real)
        self.scope.admit(self.path, real, changing=True, approved=context.approved)
        remove_leftovers(real)
        with self._opened(real) as file:
            version = version_of(file)
            stale = self.scope.guarded and seen.is_stale(real, version)
            plan = self.planner(self.scope, real, file)
            if stale and plan.may_lose_unseen_text:
                raise ToolError(f"{name} has changed since you read it. Read it again, then retry.")
            report = plan.summary
            if self.action == "write" and file and not seen.knows(real) and self.scope.guarded:
                report += " You had not read it."
            if file and self.action != "delete":
                report += f"\n{plan.diff(RESULT_DIFF_CHARS)}"
            if stale:
                report += "\n[The file has also changed elsewhere since you read it. Read it again.]"
            if file and plan.splices and all(_changes_nothing(file, splice) for splice in plan.splices):
                return None
            records = _records(real, name, file, plan, context.call_id) if context.run else []
            return _Prepared(plan, version, stale, records, report)

    def _commit(self, real: str, prepared: _Prepared, seen: SeenFiles) -> None:
        is_own = prepared.version is None or real in own_files()
        with self._opened(real) as file:
            if version_of(file) != prepared.version:
                raise ToolError(f"{self.path} was changed by something else just now. Read it, then retry.")
            if prepared.plan.splices is None:
                os.unlink(real)
            else:
                replace_content(real, spliced(file or io.BytesIO(), prepared.plan.splices))
        if is_own:
            note_as_own(real)
        # After an edit to a stale file, the caller still has not seen the other changes.
        if not prepared.stale:
            with open_content(real) or contextlib.nullcontext() as file:
                seen.note(real, version_of(file))


def _is_read_only(path: str) -> bool:
    """Replacing or deleting needs no right to the file itself, and root has every right. So ask the mode."""
    mode = os.lstat(path).st_mode
    return stat.S_ISREG(mode) and not (mode & 0o222 and os.access(path, os.W_OK))


def _changes_nothing(file: IO[bytes], splice: Splice) -> bool:
    start, end, data = splice
    return len(data) == end - start and read_span(file, start, end) == data


def _records(path: str, name: str, file: IO[bytes] | None, plan: FilePlan, call_id: str) -> list[FileChanged]:
    old = file or io.BytesIO()
    splices = [Splice(0, size_of(old), b"")] if plan.splices is None else plan.splices
    spans: list[tuple[int, int, int, int]] = []  # Start and end in the old content, then in the new.
    growth = 0
    for start, end, data in splices:
        new_start = start + growth
        growth += len(data) - (end - start)
        if spans and start - spans[-1][1] < _RECORD_GAP:
            start, _, new_start, _ = spans.pop()
        spans.append((start, end, new_start, end + growth))
    if sum(end - start for start, end, _, _ in spans) + (len(spans) - 1) * _RECORD_GAP > MAX_UNDO_BYTES:
        raise ToolError(
            f"This would discard more of {name} than the {MAX_UNDO_BYTES >> 20} MB that a session keeps for "
            "undoing one change. Nothing was changed. Make a smaller change, or ask the user to do it."
        )
    before = digest(old) if file else None
    after = None if plan.splices is None else digest(old, splices)
    mode = os.lstat(path).st_mode if file else None
    new_folders = takewhile(lambda folder: not os.path.lexists(folder), map(str, PurePath(path).parents))
    changes = [
        FileChanged(call_id, path, before, after, new_start, new_end, read_span(old, start, end), mode)
        for start, end, new_start, new_end in spans
    ]
    if any(holds_key(change.old) for change in changes):
        raise ToolError(
            f"This would remove an API key from {name}. Keys are never stored, so that could not be undone. "
            "Nothing was changed. Edit only other lines, or ask the user to do it."
        )
    return [*(FileChanged(call_id, folder, None, FOLDER) for folder in new_folders), *changes]


_locks: dict[Hashable, Future[None]] = {}


@contextlib.asynccontextmanager
async def _locked(identity: Hashable) -> AsyncIterator[None]:
    """A lock on one file, across the threads and event loops of this process."""
    mine: Future[None] = Future()
    mine.set_running_or_notify_cancel()  # So that a waiter's cancellation cannot reach it.
    while (holder := _locks.setdefault(identity, mine)) is not mine:
        await asyncio.wrap_future(holder)
    try:
        yield
    finally:
        _locks.pop(identity, None)
        mine.set_result(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_locks.clear)
