"""What a call did to files.

A command's checkpoint has each file before and after. For a file tool the journal keeps only what undoes the
change, so its diff is found by working back from the disk.
"""

import hashlib
import io
import os
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import groupby, islice

from ferrule.errors import FerruleError
from ferrule.journal.records import Checkpointed, FileChanged
from ferrule.text.decoding import SAMPLE_BYTES, decode_text, encoding_of
from ferrule.toolkits.checkpoints.scanning import FOLDER
from ferrule.toolkits.checkpoints.store import open_store
from ferrule.toolkits.files.diff import diff_text
from ferrule.toolkits.files.disk import Splice, open_content, spliced

MAX_BYTES = 2 << 20
MAX_DIFF_CHARS = 20_000
MAX_FILES = 100

_UNKNOWN = f"No diff: the file is over {MAX_BYTES >> 20} MB, or no copy of it from then is left."

Change = FileChanged | Checkpointed


def diffs_of(own: Sequence[Change], every: Sequence[Change]) -> list[dict[str, str]]:
    """`every` has all changes of the session and its nested runs in order, with `own` among them. This blocks."""
    return [{"path": path, "diff": diff} for path, diff in islice(_diffs(own, every), MAX_FILES)]


def _diffs(own: Sequence[Change], every: Sequence[Change]) -> Iterator[tuple[str, str]]:
    wanted, roots = set(map(id, own)), {change.root for change in every if isinstance(change, Checkpointed)}
    files = (change.path for change in own if isinstance(change, FileChanged) and change.after != FOLDER)
    for path in dict.fromkeys(files):
        changes = [change for change in every if isinstance(change, FileChanged) and change.path == path]
        yield from ((path, diff) for diff in _of_file_tools(changes, wanted, roots))
    for change in own:
        if isinstance(change, Checkpointed) and change.changed:
            yield from _of_command(change)


def _of_file_tools(changes: Sequence[FileChanged], wanted: set[int], roots: Collection[str]) -> list[str]:
    writes = [[*spans] for _, spans in groupby(changes, lambda c: (c.call_id, c.before, c.after))]
    content, diffs = _on_disk(changes[0].path), []
    for write in reversed(writes):
        digest = write[0].after
        # If a later command changed the file, its checkpoint has it as this write left it.
        after = content if hashlib.sha256(content).hexdigest() == digest else _copy(roots, digest)
        if after is not None:
            content = b"" if write[0].before is None else _before(after, write)
        if id(write[0]) in wanted:
            diffs.append(_diff(content, after))
    return diffs[::-1]


def _of_command(record: Checkpointed) -> Iterator[tuple[str, str]]:
    checkpoint = None
    with suppress(OSError), open_store(record.root) as store:
        checkpoint = store.checkpoint(record.checkpoint)
    for path in record.changed:
        changes = [change for change in checkpoint.changes if change.path == path] if checkpoint else []
        states = (changes[0].before, changes[-1].after) if changes else ()
        if not any(state and stat.S_ISDIR(state.mode) for state in states):
            contents = [_copy([record.root], state and state.content) for state in states]
            yield os.path.join(record.root, path), _diff(*contents) if contents else _UNKNOWN


def _copy(roots: Collection[str], digest: str | None) -> bytes | None:
    """The content with this digest, where no digest means no file. None if no checkpoint has it."""
    if digest is None:
        return b""
    for root in roots:
        content = b""
        with suppress(OSError), open_store(root) as store:
            for part in store.read(digest):
                if len(content := content + part) > MAX_BYTES:
                    return None
        if hashlib.sha256(content).hexdigest() == digest:
            return content
    return None


def _on_disk(path: str) -> bytes:
    """Empty where it cannot be read, which no digest of other content matches."""
    try:
        with open_content(path) or io.BytesIO() as file:
            return file.read(MAX_BYTES)
    except (OSError, FerruleError):
        return b""


def _before(after: bytes, write: Sequence[FileChanged]) -> bytes:
    return b"".join(spliced(io.BytesIO(after), [Splice(span.start, span.end, span.old) for span in write]))


def _diff(before: bytes | None, after: bytes | None) -> str:
    if before is None or after is None:
        return _UNKNOWN
    if any(data and encoding_of(data[:SAMPLE_BYTES]) is None for data in (before, after)):
        return f"A binary file went from {len(before):,} to {len(after):,} bytes."
    return diff_text(decode_text(before), decode_text(after), MAX_DIFF_CHARS)
