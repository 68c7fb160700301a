"""A document cut into passages: each lies on one page, knows its headings, and keeps a table's header.

Sizes are in bytes of UTF-8, which follow the amount of meaning across scripts better than characters do.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

MAX_BYTES = 1600
MAX_SECTION_CHARS = 200
_SHORT_BYTES = 300  # A heading does not end a passage that is shorter than this.

_HEADING = re.compile(r"(#{1,6}) +(\S.*)")
_FENCE = re.compile(r" {0,3}(```|~~~)")
_TABLE_HEAD = re.compile(r"[^\n|]*\|[^\n]*\n(?=[^\n]*-)[-: ]*\|[-:| ]*\n")
# Where to cut, best first: after a sentence, a line, a clause, a word.
_BREAKS = [
    re.compile(mark) for mark in (r"[.!?।؟][\"')”]?\s+|[。！？]\s*", r"\n", r"[,;:]\s+|[，、；]", r"\s+")
]


class Piece(NamedTuple):
    section: str
    """The headings above it, outermost first."""
    text: str


class Splitter:
    """Give it a document's pages in order, since a section goes on from one to the next."""

    def __init__(self, *, markdown: bool, header: str = "") -> None:
        """`header` is the first line of a CSV file, which every passage repeats."""
        self._markdown = markdown
        self._header = header
        self._headings: dict[int, str] = {}

    def split(self, page: str) -> Iterator[Piece]:
        section, parts, size, has_body = "", [""], 0, False
        for block, heading in self._blocks(page):
            for part in self._cut(block):
                full = size + _size(part) > MAX_BYTES or (heading and size > _SHORT_BYTES)
                if full and (has_body or size > MAX_BYTES // 4):
                    yield Piece(section, "\n\n".join(parts))
                    size, has_body = 0, False
                if heading:
                    level = len(heading[1])
                    self._headings = {at: text for at, text in self._headings.items() if at < level}
                if not size:
                    section, parts = " > ".join(self._headings.values())[-MAX_SECTION_CHARS:], []
                if heading:
                    self._headings[level] = heading[2][:MAX_SECTION_CHARS].strip("# ")
                parts.append(part)
                size += _size(part) + 2
                has_body = has_body or not heading
        if size:
            yield Piece(section, "\n\n".join(parts))

    def _blocks(self, page: str) -> Iterator[tuple[str, re.Match[str] | None]]:
        """Paragraphs, tables and headings."""
        lines: list[str] = []
        in_code = False
        for line in [*page.split("\n"), ""]:
            in_code ^= bool(_FENCE.match(line))
            heading = _HEADING.match(line) if self._markdown and not in_code else None
            if line.strip() and not heading:
                lines.append(line.rstrip())
                continue
            if lines:
                yield "\n".join(lines), None
                lines = []
            if heading:
                yield line.rstrip(), heading

    def _cut(self, block: str) -> Iterator[str]:
        table = _TABLE_HEAD.match(block[:MAX_BYTES])
        header = table[0] if table else self._header
        if not header or _size(header) > MAX_BYTES // 2:
            return _parts(block, MAX_BYTES, _BREAKS)
        rows = _parts(block.removeprefix(header), MAX_BYTES - _size(header), [_BREAKS[1], *_BREAKS])
        return (header + part for part in rows)


def _parts(text: str, limit: int, breaks: list[re.Pattern[str]]) -> Iterator[str]:
    """Parts of about the same size, so that the last is no scrap."""
    start, left = 0, _size(text)
    while left > limit:
        share = left // -(-left // limit)
        window = text[start : start + limit].encode()[: min(share * 5 // 4, limit)].decode(errors="ignore")
        found = ([cut.end() for cut in pattern.finditer(window, len(window) // 2)] for pattern in breaks)
        end = next(filter(None, found), [len(window)])[-1]
        if part := window[:end].strip():
            yield part
        start, left = start + end, left - _size(window[:end])
    if text[start:].strip():
        yield text[start:]


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())
