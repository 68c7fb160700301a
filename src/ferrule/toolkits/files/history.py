"""Each path's writes, oldest first, from the journal's records of file tools and of commands."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import IO

from ferrule.journal.graph_records import GraphStarted
from ferrule.journal.records import AnyRecord, Checkpointed, FileChanged, RunStarted
from ferrule.toolkits.checkpoints.scanning import FOLDER, State
from ferrule.toolkits.checkpoints.store import Change, Checkpoint, Store
from ferrule.toolkits.files.disk import Splice, spliced

ANY_MODE = 0
"""In a state after a file tool's write, which leaves the mode alone."""


@dataclass
class Write:
    at: float
    before: State | None
    after: State | None
    earlier: Callable[[IO[bytes] | None], Iterator[bytes]]
    """The content before, given the content after."""
    in_place: bool = True
    """It wrote into the file that was there, and so into that file's other hard links."""
    sure: bool = True
    """False if a scan found it. Somebody else may then have saved the file while the command ran."""
    since: float = 0.0
    """When the scan before that one began."""


@dataclass
class History:
    writes: dict[str, list[Write]] = field(default_factory=dict)
    unclear: set[str] = field(default_factory=set)
    """Written after a command was killed, or between turns while a job ran. That may be the user's work."""
    last_seen: float = 0.0
    """When the last command that is being undone had ended."""

    def add_edits(self, records: Iterable[FileChanged]) -> None:
        """An edit in places far apart has a record for each place, all with the same hashes."""
        groups: dict[str, list[list[FileChanged]]] = {}
        for record in sorted(records, key=lambda record: record.at):
            edits = groups.setdefault(record.path, [])
            if edits and _continues(edits[-1][-1], record):
                edits[-1].append(record)
            else:
                edits.append([record])
        for path, edits in groups.items():
            self.writes[path] = [_edit(spans) for spans in edits]

    def add_command(self, store: Store, checkpoint: Checkpoint, turn_end: float) -> None:
        until = min(checkpoint.ended, turn_end) if checkpoint.background else checkpoint.ended
        self.last_seen = max(self.last_seen, until)
        for change in checkpoint.changes:
            path = os.path.join(store.root, change.path)
            edits = [edit for edit in self.writes.get(path, ()) if change.since < edit.at < change.seen]
            if edits and change.after and edits[-1].after == State(ANY_MODE, change.after.content):
                # The scan also saw what file tools did, and they have records of their own.
                change = change._replace(seen=change.since, touched=0.0, after=edits[0].before)
            # Bringing back a deleted file loses nothing, so a deletion counts whenever it was.
            if change.touched > until and not checkpoint.sure:
                self.unclear.add(path)
            elif change.before != change.after:
                self.writes.setdefault(path, []).append(_command_write(store, change))

    def with_linked_edits(self, path: str) -> list[Write]:
        """A path's writes, and the edits that may have reached it through a hard link under another name."""
        own = self.writes[path]
        linked = (edit for name, edit in self._edits if name != path and edit.before and edit.at > own[0].at)
        return sorted([*own, *linked], key=lambda write: write.at)

    @cached_property
    def _edits(self) -> list[tuple[str, Write]]:
        writes = ((path, write) for path, each in self.writes.items() for write in each)
        return [(path, write) for path, write in writes if write.after and write.after.mode == ANY_MODE]

    def order(self) -> None:
        """Also gives hard links that file tools changed one history, since they have one content."""
        names: dict[tuple[int, int], str] = {}
        for path, writes in list(self.writes.items()):
            if os.path.lexists(path) and all(
                write.after and write.after.mode == ANY_MODE for write in writes
            ):
                status = os.lstat(path)
                if (first := names.setdefault((status.st_dev, status.st_ino), path)) != path:
                    self.writes[first] += self.writes.pop(path)
        for writes in self.writes.values():
            writes.sort(key=lambda write: write.at)


def turn_ends(records: Sequence[AnyRecord]) -> dict[str, float]:
    """For each checkpoint among one session's records, the time of its turn's last record."""
    ends, end = {}, None
    for record in reversed(records):
        end = end or record.at
        if isinstance(record, Checkpointed):
            ends[record.checkpoint] = end
        elif isinstance(record, RunStarted | GraphStarted):
            end = None
    return ends


def _continues(last: FileChanged, record: FileChanged) -> bool:
    same = (last.call_id, last.before, last.after) == (record.call_id, record.before, record.after)
    return same and record.start > last.end


def _edit(spans: list[FileChanged]) -> Write:
    first = spans[0]
    before = State(first.mode or stat.S_IFREG | 0o644, first.before) if first.before else None
    after = State(stat.S_IFDIR if first.after == FOLDER else ANY_MODE, first.after) if first.after else None
    splices = [Splice(span.start, span.end, span.old) for span in spans]
    return Write(first.at, before, after, lambda content: spliced(content or io.BytesIO(), splices))


def _command_write(store: Store, change: Change) -> Write:
    copy = partial(store.read, change.before.content if change.before else "")
    return Write(
        change.seen,
        change.before,
        change.after,
        lambda _: copy(),
        change.same_inode,
        sure=False,
        since=change.since,
    )
