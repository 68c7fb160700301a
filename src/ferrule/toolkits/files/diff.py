"""Short diffs, for a model's result and a person's approval.

difflib makes them. It is quadratic and wants whole texts, so it is given only a window around the change.
"""

import difflib
import io
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import IO

from ferrule.toolkits.files.disk import Splice, read_span, size_of, spliced
from ferrule.toolkits.files.encodings import Encoding
from ferrule.toolkits.files.matching import LINE_END

WINDOW_BYTES = 256 * 1024
_MARGIN_BYTES = 600
_SHOWN_SPLICES = 200
_CONTEXT = 2
_COMPARED_LINES = 2000
_LINE_CHARS = 1000
_CLIPPED = "[The diff is clipped here. There may be more changes.]"


def diff_splices(
    file: IO[bytes], encoding: Encoding, splices: Sequence[Splice], line: int, limit: int
) -> str:
    """The diff of splices that lie on character boundaries. The first one starts on `line`."""
    first = splices[0].start
    start = max(first - _MARGIN_BYTES, len(encoding.bom))
    lead = _ending_text(read_span(file, start, first), encoding.codec)
    if start > len(encoding.bom):
        lead = LINE_END.split(lead, maxsplit=1)[-1]
    near = [splice for splice in splices[:_SHOWN_SPLICES] if splice.start < first + WINDOW_BYTES]
    end = near[-1].end + _MARGIN_BYTES
    old = read_span(file, first, end)
    new = b"".join(spliced(io.BytesIO(old), [Splice(s.start - first, s.end - first, s.data) for s in near]))
    before, after = (lead + data.decode(encoding.codec, "replace") for data in (old, new))
    if end < size_of(file):
        # Both sides stop in the middle of the same line, which is better not shown.
        unfinished = len(LINE_END.split(before[-_MARGIN_BYTES:])[-1])
        drop = unfinished if unfinished < _MARGIN_BYTES // 4 else 1
        before, after = before[: len(before) - drop], after[: len(after) - drop]
    return diff_text(before, after, limit, line - len(LINE_END.findall(lead)), len(near) < len(splices))


def _ending_text(data: bytes, codec: str) -> str:
    """Decode bytes that end with a whole character but may not start with one."""
    readings = (data[skip:].decode(codec, "replace") for skip in range(4))
    return min(readings, key=lambda text: text.count("\ufffd"))


def diff_text(before: str, after: str, limit: int, first_line: int = 1, partial: bool = False) -> str:
    """A unified diff of about `limit` characters at the most. It says so when it leaves anything out."""
    old, new = (io.StringIO(text, None).readlines() for text in (before, after))
    skipped = max(shared_length(old, new) - _CONTEXT, 0)
    old, new = old[skipped:], new[skipped:]
    tail = max(shared_length(old[_CONTEXT:][::-1], new[_CONTEXT:][::-1]) - _CONTEXT, 0)
    old, new = old[: len(old) - tail], new[: len(new) - tail]
    partial = partial or max(len(old), len(new)) > _COMPARED_LINES
    rows = []
    for row in _hunks(old[:_COMPARED_LINES], new[:_COMPARED_LINES], first_line + skipped):
        limit -= len(row) + 1
        if limit < 0:
            partial = True
            break
        rows.append(row)
    return "\n".join([*rows, _CLIPPED] if partial else rows) or "(the text stays the same)"


def shared_length(one: Sequence[object], other: Sequence[object]) -> int:
    """How far the two start alike. Comparing slices is far quicker than a loop over their items."""
    sizes = range(1, min(len(one), len(other)) + 1)
    return bisect_left(sizes, True, key=lambda size: one[:size] != other[:size])


def _hunks(old: list[str], new: list[str], first_line: int) -> Iterator[str]:
    """difflib's, numbered as in the whole file, and with a long line shown from where it changes."""
    rows = list(difflib.unified_diff(old, new, n=_CONTEXT))[2:]
    removed, added = ([row[1:] for row in rows if row[0] == sign] for sign in "-+")
    counterparts = {"-": iter(added), "+": iter(removed), " ": iter(())}
    for row in rows:
        if row.startswith("@@"):
            yield re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + first_line - 1), row.strip())
        else:
            yield row[0] + _excerpt(row[1:], shared_length(row[1:], next(counterparts[row[0]], "")))


def _excerpt(line: str, focus: int) -> str:
    line = line.removesuffix("\n")
    if len(line) <= _LINE_CHARS:
        return line
    start = max(focus - _LINE_CHARS // 4, 0)
    hidden = len(line) - start - _LINE_CHARS
    end = f"… [{hidden:,} characters clipped]" if hidden > 0 else ""
    return ("…" if start else "") + line[start : start + _LINE_CHARS] + end
