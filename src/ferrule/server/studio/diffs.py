"""What a call did to files. A journal keeps only what undoes a change, so this works back from the disk."""

import hashlib
import io
from collections.abc import Sequence
from itertools import groupby

from ferrule.errors import FerruleError
from ferrule.journal.records import FileChanged
from ferrule.text.decoding import SAMPLE_BYTES, decode_text, encoding_of
from ferrule.toolkits.files.diff import diff_text
from ferrule.toolkits.files.disk import Splice, open_content, spliced

MAX_BYTES = 2 << 20
MAX_DIFF_CHARS = 20_000
MAX_FILES = 100

_UNKNOWN = f"No diff: the file has since been changed outside this session, or is over {MAX_BYTES >> 20} MB."


def diffs_of(own: Sequence[FileChanged], every: Sequence[FileChanged]) -> list[dict[str, str]]:
    """`every` has all changes of the session and its nested runs in order, with `own` among them. This blocks."""
    wanted = set(map(id, own))
    found: list[dict[str, str]] = []
    for path in [*dict.fromkeys(change.path for change in own)][:MAX_FILES]:
        changes = (change for change in every if change.path == path)
        writes = [[*spans] for _, spans in groupby(changes, lambda c: (c.call_id, c.before, c.after))]
        content, diffs = _on_disk(path), []
        for write in reversed(writes):
            after = b"" if write[0].after is None else content
            is_known = write[0].after in (None, hashlib.sha256(after).hexdigest())
            if is_known:
                content = b"" if write[0].before is None else _before(after, write)
            if id(write[0]) in wanted:
                diffs.append({"path": path, "diff": _diff(content, after) if is_known else _UNKNOWN})
        found += reversed(diffs)
    return found


def _on_disk(path: str) -> bytes:
    """Empty where it cannot be read, which no digest of other content matches."""
    try:
        with open_content(path) or io.BytesIO() as file:
            return file.read(MAX_BYTES)
    except (OSError, FerruleError):
        return b""


def _before(after: bytes, write: Sequence[FileChanged]) -> bytes:
    return b"".join(spliced(io.BytesIO(after), [Splice(span.start, span.end, span.old) for span in write]))


def _diff(before: bytes, after: bytes) -> str:
    if any(data and encoding_of(data[:SAMPLE_BYTES]) is None for data in (before, after)):
        return f"A binary file went from {len(before):,} to {len(after):,} bytes."
    return diff_text(decode_text(before), decode_text(after), MAX_DIFF_CHARS)
