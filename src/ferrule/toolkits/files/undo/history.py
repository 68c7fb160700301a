"""Each path's writes, oldest first, from the journal's records of file tools and of commands."""

import contextlib
import io
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import IO

from ferrule.journal.graph_records import GraphStarted
from ferrule.journal.records import AnyRecord, Checkpointed, FileChanged, RunStarted
from ferrule.toolkits.checkpoints import space
from ferrule.toolkits.checkpoints.scanning import FOLDER, State
from ferrule.toolkits.checkpoints.store import Change, Checkpoint, Store, open_store
from ferrule.toolkits.checkpoints.updating import update
from ferrule.toolkits.files.disk import Splice, spliced
from ferrule.toolkits.files.paths import is_within
from ferrule.toolkits.files.undo.states import ANY_MODE


@dataclass
class Write:
    at: float
    before: State | None
    after: State | None
    earlier: Callable[[IO[bytes] | None], Iterator[bytes]]
    """Gives the content before, from the content after."""
    in_place: bool = True
    """It wrote into the file that was there, and so into that file's other hard links."""
    since: float | None = None
    """For a command's write, the time of the scan before it."""

    @property
    def is_by_command(self) -> bool:
        """Then it is only known from two scans, and may really be a file that the user saved between them."""
        return self.since is not None

    @property
    def is_edit(self) -> bool:
        """Whether a file tool wrote a file's content."""
        return self.after is not None and self.after.mode == ANY_MODE


@dataclass
class History:
    writes: dict[str, list[Write]] = field(default_factory=dict)
    stores: list[Store] = field(default_factory=list)
    """Those of the workspaces in which commands ran."""
    unclear: set[str] = field(default_factory=set)
    """Paths written after a command was killed, or between turns while a job ran. They may be the user's work."""
    last_command_ended: float = 0.0
    covered_calls: set[str] = field(default_factory=set)
    """The ids of the commands whose every effect is in a checkpoint."""

    def store_of(self, path: str) -> Store | None:
        return next((store for store in self.stores if is_within(path, store.root)), None)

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
        self.last_command_ended = max(self.last_command_ended, until)
        for change in checkpoint.changes:
            path = os.path.join(store.root, change.path)
            edits = [edit for edit in self.writes.get(path, ()) if change.since < edit.at < change.seen]
            if edits and change.after and edits[-1].after == State(ANY_MODE, change.after.content):
                # The scan also saw what file tools did. They have records of their own, so keep only what came first.
                change = change._replace(seen=change.since, touched=0.0, after=edits[0].before)
            # A deletion has no time, so it always counts as the command's. Bringing a file back loses nothing.
            if change.touched > until and not checkpoint.sure:
                self.unclear.add(path)
            elif change.before != change.after:
                self.writes.setdefault(path, []).append(_command_write(store, change))

    def merge_hard_links(self) -> None:
        """Names of one file that only file tools changed get one list of writes, since they have one content."""
        names: dict[tuple[int, int], str] = {}
        for path, writes in list(self.writes.items()):
            if os.path.lexists(path) and all(write.is_edit for write in writes):
                status = os.lstat(path)
                if (first := names.setdefault((status.st_dev, status.st_ino), path)) != path:
                    self.writes[first] += self.writes.pop(path)

    def with_linked_edits(self, path: str) -> list[Write]:
        """A path's writes, and the edits that may have reached it through a hard link under another name."""
        own = self.writes[path]
        linked = (edit for name, edit in self._edits if name != path and edit.before and edit.at > own[0].at)
        return sorted([*own, *linked], key=lambda write: write.at)

    @cached_property
    def _edits(self) -> list[tuple[str, Write]]:
        return [(path, write) for path, writes in self.writes.items() for write in writes if write.is_edit]


@contextlib.contextmanager
def open_history(sessions: Sequence[Sequence[AnyRecord]]) -> Iterator[History]:
    """The stores stay locked meanwhile, so no command starts in their workspaces."""
    history, records = History(), [record for session in sessions for record in session]
    history.add_edits(record for record in records if isinstance(record, FileChanged))
    ends = {id: end for session in sessions for id, end in turn_ends(session).items()}
    found = set()
    with contextlib.ExitStack() as stack:
        for root, ids in space.checkpoints_by_root(records).items():
            # This ends the checkpoints of killed commands. It has its own transaction, to last if the rewind fails.
            with open_store(root) as store:
                update(store, "before a rewind")
            history.stores.append(store := stack.enter_context(open_store(root)))
            for id in ids:
                if checkpoint := store.checkpoint(id):
                    history.add_command(store, checkpoint, ends[id])
                    found.add((root, id))
        commands = [record for record in records if isinstance(record, Checkpointed)]
        uncovered = {c.call_id for c in commands if not c.contained or (c.root, c.checkpoint) not in found}
        history.covered_calls = {command.call_id for command in commands} - uncovered
        history.merge_hard_links()
        for writes in history.writes.values():
            writes.sort(key=lambda write: write.at)
        yield history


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
    return Write(change.seen, change.before, change.after, lambda _: copy(), change.same_inode, change.since)
