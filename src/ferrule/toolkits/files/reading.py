"""One page of a file or of a directory."""

import heapq
import io
import os
from collections.abc import Callable, Iterator
from typing import IO

from ferrule.documents.viewing import document_lines, image_in
from ferrule.errors import ToolError
from ferrule.messages import Media
from ferrule.text.decoding import is_unicode
from ferrule.toolkits.files.disk import CHUNK, as_text
from ferrule.toolkits.files.encodings import text_encoding

# Leaves room under the cap on results for a note that says how to go on.
PAGE_CHARS = 28_000
PAGE_LINES = 2000
PAGE_ENTRIES = 1000
MAX_ENTRY_OFFSET = 100_000


def read_page(
    file: IO[bytes],
    name: str,
    *,
    offset: int | None,
    limit: int | None,
    column: int,
    page: int | None,
    encoding: str | None,
) -> str | Media:
    if not encoding and (image := image_in(file, name)):
        return image
    if not encoding and (lines := document_lines(file, name)):
        # A model that goes on with offset tends to repeat page.
        first = max(offset or 1, lines.start_of(page) if page else 1)
        return _numbered(lines.open(), name, first, limit or PAGE_LINES, column)
    if page not in (None, 1):
        raise ToolError(f"{name} has no pages. Use offset.")
    found = text_encoding(file, name, encoding)
    with as_text(file, found) as text:
        rows = _numbered(text, name, offset or 1, limit or PAGE_LINES, column)
    if not encoding and not is_unicode(found.codec):
        return f"{rows}\n[Read as {found.codec}. If the text looks wrong, give its encoding.]"
    if encoding and "\ufffd" in rows:
        return f"{rows}\n[\ufffd stands for bytes that are not {found.codec}. Leave out encoding to have it detected.]"
    if "\ufffd" in rows:
        return f"{rows}\n[\ufffd stands for bytes that are not {found.codec}. If it is in another encoding, give that.]"
    return rows


def _numbered(text: IO[str], name: str, offset: int, limit: int, column: int) -> str:
    rows: list[str] = []
    room = PAGE_CHARS
    for number, line in enumerate(_lines(_pieces(text, offset, name), column - 1), offset):
        row = f"{number}|{line}"
        if rows and (len(rows) == limit or len(row) > room):
            rows.append(f"[More follows. Continue with offset={number}.]")
            break
        if len(line) > PAGE_CHARS:
            return (
                f"{number}|{line[:PAGE_CHARS]}\n[Line {number} is clipped. For more of it use "
                f"offset={number}, column={column + PAGE_CHARS}; to skip it, offset={number + 1}.]"
            )
        rows.append(row)
        room -= len(row) + 1
    return "\n".join(rows) or "(empty file)"


def _pieces(text: IO[str], offset: int, name: str) -> Iterator[str]:
    """The lines from `offset` on, long ones in several pieces."""
    passed, rest, last = 0, "", "\n"
    while passed < offset - 1 and (chunk := text.read(CHUNK)):
        count, last = chunk.count("\n"), chunk[-1]
        if passed + count >= offset - 1:
            rest = chunk.split("\n", offset - 1 - passed)[-1]
        passed += count
    rest += text.readline(CHUNK)
    if not rest and offset > 1:
        total = passed + (last != "\n")
        raise ToolError(f"offset={offset} is past the end of {name}, which has {total:,} lines.")
    yield from io.StringIO(rest)
    while piece := text.readline(CHUNK):
        yield piece


def _lines(pieces: Iterator[str], skip: int) -> Iterator[str]:
    """Lines without their ends, the first without `skip` characters. One that exceeds a page is the last."""
    line = None
    for piece in pieces:
        line = (line or "") + piece.removesuffix("\n")[skip:]
        skip = max(skip - len(piece), 0)
        if len(line) > PAGE_CHARS:
            break
        if piece.endswith("\n"):
            yield line
            line, skip = None, 0
    if line is not None:
        yield line


def list_page(folder: str, name: str, offset: int, is_withheld: Callable[[str], bool]) -> str:
    if os.path.isfile(folder):
        raise ToolError(f"{name} is a file, not a directory. Use read_file.")
    with os.scandir(folder) as scan:
        entries = heapq.nsmallest(offset + PAGE_ENTRIES, scan, key=lambda entry: entry.name)
    rows: list[str] = []
    room = PAGE_CHARS
    for number, entry in enumerate(entries[offset - 1 :], offset):
        row = _describe(entry) + " (withheld: it holds secrets)" * is_withheld(entry.path)
        room -= len(row) + 1
        if room < 0 or len(rows) == PAGE_ENTRIES:
            rows.append(f"[More follows. Continue with offset={number}, or use glob.]")
            break
        rows.append(row)
    return "\n".join(rows) or (f"(only {len(entries):,} entries)" if entries else "(empty directory)")


def _describe(entry: os.DirEntry[str]) -> str:
    name = entry.name.replace("\n", "\\n")
    try:
        if entry.is_symlink():
            return f"{name} -> {os.readlink(entry)}"
        if entry.is_dir():
            return f"{name}/"
        return f"{name} ({entry.stat().st_size:,} bytes)" if entry.is_file() else f"{name} (special file)"
    except OSError:
        return name
