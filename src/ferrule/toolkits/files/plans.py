"""What a call would change, worked out without changing anything. Previews and real calls share this."""

import io
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, pairwise
from typing import IO

from ferrule.errors import ToolError
from ferrule.runtime.protected import redact
from ferrule.toolkits.files.diff import WINDOW_BYTES, diff_splices, diff_text, shared_length
from ferrule.toolkits.files.disk import Splice, read_span, size_of
from ferrule.toolkits.files.encodings import UTF8, Encoding, file_encoding, text_encoding
from ferrule.toolkits.files.matching import LINE_END, find_matches, lossless, nearest_text, usual_line_end
from ferrule.toolkits.files.paths import Scope

MAX_REPLACEMENTS = 100_000
MAX_OLD_CHARS = 200_000
_COUNTED_MATCHES = 1000
_LISTED_LINES = 20


@dataclass
class FilePlan:
    splices: list[Splice] | None
    """None deletes the file."""
    summary: str
    diff: Callable[[int], str]
    """Takes a limit in characters. It reads the file, so it must come before the change."""
    may_lose_unseen_text: bool = True
    """False for a replacement of one exact match, which is safe even if the file has changed since it was read."""
    line: int = 1
    """Where the first splice starts."""


def plan_write(
    scope: Scope, path: str, file: IO[bytes] | None, content: str, codec: str | None = None
) -> FilePlan:
    name, old = scope.show(path), file or io.BytesIO()
    size = size_of(old)
    scope.check_size(path, size)
    encoding = file_encoding(old, codec)
    if encoding is None and scope.guarded:
        raise ToolError(
            f"{name} is a binary file, {size:,} bytes, and text would destroy it. "
            "Write to another path, or delete it first."
        )
    if encoding is not None and "\r" not in content:
        content = content.replace("\n", usual_line_end(old, encoding))
    encoding = encoding or UTF8
    before = _start_of(old, encoding)
    if "[redacted]" in content and redact(before) != before:
        raise ToolError(
            f"{name} holds a key that you were shown as [redacted], and this would erase it. Use edit_file."
        )
    data = _encoded(content, encoding, name)
    data = data if data.startswith(encoding.bom) else encoding.bom + data
    scope.check_size(path, len(data), "would be")
    head = shared_length(read_span(old, 0, len(data)), data)
    rest = min(size, len(data)) - head
    tail = shared_length(read_span(old, size - rest, size)[::-1], data[len(data) - rest :][::-1])
    after = data[len(encoding.bom) : WINDOW_BYTES].decode(encoding.codec, "replace")
    return FilePlan(
        [Splice(head, size - tail, data[head : len(data) - tail])],
        f"{'Created' if file is None else 'Overwrote'} {name} ({len(data):,} bytes).{encoding.remark}",
        lambda limit: diff_text(before, after, limit, partial=max(size, len(data)) > WINDOW_BYTES),
    )


def plan_edit(
    scope: Scope,
    path: str,
    file: IO[bytes] | None,
    old: str,
    new: str,
    replace_all: bool,
    codec: str | None = None,
) -> FilePlan:
    name = scope.show(path)
    if not old:
        raise ToolError("old_str is empty. Give the text to replace, or use write_file for a whole file.")
    if len(old) > MAX_OLD_CHARS:
        raise ToolError(f"old_str is over the limit of {MAX_OLD_CHARS:,} characters. Make smaller edits.")
    if file is None:
        raise FileNotFoundError(path)
    scope.check_size(path, size_of(file))
    encoding = text_encoding(file, name, codec)
    if "\r" in old and not any(find_matches(file, encoding, old, overlapping=False)):
        old = LINE_END.sub("\n", old)
    usual = usual_line_end(file, encoding)

    @lru_cache(maxsize=16)
    def replacement(matched: str, line_end: str | None) -> bytes:
        text = new if "\r" in old else _with_line_ends(new, LINE_END.findall(matched), line_end or usual)
        return _encoded(text, encoding, name)

    splices: list[Splice] = []
    lines: list[int] = []
    matches = find_matches(file, encoding, old, overlapping=not replace_all)
    for match in islice(matches, (MAX_REPLACEMENTS if replace_all else _COUNTED_MATCHES) + 1):
        splices.append(Splice(match.start, match.end, replacement(match.text, match.line_end)))
        if not lines or not replace_all:
            lines.append(match.line)
    if not splices:
        nearest = nearest_text(file, encoding, old)
        advice = f"The nearest text is:\n{nearest}" if nearest else "Read the file again."
        raise ToolError(f"old_str was not found in {name}. It must match exactly, without 'LINE|'. {advice}")
    if len(splices) > 1 and not replace_all:
        raise ToolError(_ambiguous(name, lines))
    if len(splices) > MAX_REPLACEMENTS:
        raise ToolError(
            f"old_str has over {MAX_REPLACEMENTS:,} matches, the limit for one edit. Use a script."
        )
    # A few codes decode to a character that encodes at another length, which would shift every later span.
    if read_span(file, match.start, match.end).decode(encoding.codec, lossless(encoding.codec)) != match.text:
        raise ToolError(f"{name} is not regular {encoding.codec}, so it cannot be edited safely. Convert it.")
    growth = sum(len(data) - (end - start) for start, end, data in splices)
    scope.check_size(path, size_of(file) + growth, "would be")
    count = f"{len(splices):,} occurrence{'s' * (len(splices) > 1)}"
    return FilePlan(
        splices,
        f"Replaced {count} in {name}.{encoding.remark}",
        lambda limit: diff_splices(file, encoding, splices, lines[0], limit),
        may_lose_unseen_text=len(splices) > 1,
        line=lines[0],
    )


def plan_edits(
    scope: Scope,
    path: str,
    file: IO[bytes] | None,
    edits: list[tuple[str, str, bool]],
    codec: str | None = None,
) -> FilePlan:
    """All or none. Each is matched against the file as it is now, so they must not overlap."""
    plans = []
    for number, (old, new, replace_all) in enumerate(edits, 1):
        try:
            plans.append(plan_edit(scope, path, file, old, new, replace_all, codec))
        except ToolError as error:
            if len(edits) == 1:
                raise
            raise ToolError(f"No edit was made. Edit {number} of {len(edits)}: {error}") from None
    if len(plans) == 1 or file is None:
        return plans[0]
    name = scope.show(path)
    splices = sorted(splice for plan in plans for splice in plan.splices or ())
    if any(later.start < earlier.end for earlier, later in pairwise(splices)):
        raise ToolError(f"No edit was made, because two of them overlap in {name}. Join those into one.")
    scope.check_size(path, size_of(file) + sum(len(s.data) - (s.end - s.start) for s in splices), "would be")
    encoding = text_encoding(file, name, codec)
    return FilePlan(
        splices,
        f"Made {len(plans)} edits in {name}.{encoding.remark}",
        lambda limit: diff_splices(file, encoding, splices, min(plan.line for plan in plans), limit),
        may_lose_unseen_text=any(plan.may_lose_unseen_text for plan in plans),
    )


def plan_delete(scope: Scope, path: str, file: IO[bytes] | None) -> FilePlan:
    if file is None:
        raise FileNotFoundError(path)
    size = size_of(file)

    def diff(limit: int) -> str:
        if os.path.islink(path):
            return f"(only the link to {os.readlink(path)})"
        if not size or (encoding := file_encoding(file)) is None:
            return f"(binary file, {size:,} bytes)" if size else "(empty file)"
        return diff_text(_start_of(file, encoding), "", limit, partial=size > WINDOW_BYTES)

    return FilePlan(None, f"Deleted {scope.show(path)}.", diff)


def _start_of(file: IO[bytes], encoding: Encoding) -> str:
    return read_span(file, len(encoding.bom), WINDOW_BYTES).decode(encoding.codec, "replace")


def _with_line_ends(text: str, endings: list[str], fallback: str) -> str:
    """Each line break takes the form of the one that it replaces, so mixed files stay as they are."""
    *lines, last = text.replace("\r\n", "\n").split("\n")
    endings = endings + [endings[-1] if endings else fallback] * len(lines)
    return "".join(line + ending for line, ending in zip(lines, endings, strict=False)) + last


def _encoded(text: str, encoding: Encoding, name: str) -> bytes:
    # Some code pages quietly store a look-alike, so success means reading back the same text.
    data = text.encode(encoding.codec, "replace")
    if (stored := data.decode(encoding.codec, "replace")) == text:
        return data
    character = text[shared_length(text, stored)]
    raise ToolError(
        f"{name} is encoded as {encoding.codec}, which cannot hold {character!r} (U+{ord(character):04X}). "
        "Nothing was changed. Use another character or an escape, or give the encoding if this one is wrong."
    )


def _ambiguous(name: str, lines: list[int]) -> str:
    count = f"over {_COUNTED_MATCHES:,}" if len(lines) > _COUNTED_MATCHES else len(lines)
    numbers = [str(line) for line in dict.fromkeys(lines)]
    *first, last = numbers if len(numbers) <= _LISTED_LINES else [*numbers[:_LISTED_LINES], "more"]
    where = f"lines {', '.join(first)} and {last}" if first else f"line {last}"
    return (
        f"old_str has {count} matches in {name}, on {where}. Nothing was changed. "
        "Add surrounding text to make it unique, or set replace_all to true."
    )
