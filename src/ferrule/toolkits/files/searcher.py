"""The process that runs one glob or grep. It reads a request and prints rows, all as JSON.

A row is `[kind, path, text]`, where kind is "hit", "context", "encoding", "skipped" or "error".
"""

import json
import os
import re
import signal
import sys
from collections import deque
from collections.abc import Iterator
from itertools import compress, count
from typing import IO, Any, TypeAlias

from ferrule.documents.document import DocumentError
from ferrule.documents.viewing import document_lines
from ferrule.sandbox.secret_files import Secrets
from ferrule.text.decoding import is_unicode
from ferrule.toolkits.files.disk import CHUNK, as_text, open_file, size_of
from ferrule.toolkits.files.encodings import file_encoding
from ferrule.toolkits.files.paths import is_within, shown
from ferrule.toolkits.files.walking import Glob, walk

EXCERPT_CHARS = 500
# A line longer than a chunk is searched in pieces that share this much.
OVERLAP_CHARS = 4096
# Without these, a pattern means the same in a block of lines as in one line, and cannot run across lines.
_LINE_BOUND = re.compile(r"\[\^|\\[sDWAZzBnxuUN0-9]|\(\?(?![:i]|P<)|\\[tab]-|[\0-\n]")

Line: TypeAlias = tuple[int, str, bool]
"""Its number, what to show of it, and whether it matches."""


def main() -> None:
    request = json.load(sys.stdin)
    if hasattr(signal, "alarm"):
        signal.alarm(int(request["seconds"]) + 5)  # Ends this process even if its parent has died.
    try:
        glob = Glob(request["glob"])
        pattern = request["pattern"] and re.compile(request["pattern"], re.M | re.I * request["ignore_case"])
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        _say("error", "", f"The pattern is invalid: {error}. To match a special character, escape it.")
        return
    secrets = Secrets(request["allow_secrets"], request["base"])
    for start in request["starts"]:
        for path, entry in _candidates(start, glob, request):
            name = shown(path, request["base"]).replace("\n", "\\n")
            if not pattern:
                _say("hit", path, name + "/" * bool(entry and entry.is_dir(follow_symlinks=False)))
            elif secrets.withholds(path):
                _say("skipped", path, "withheld: it holds secrets")
            elif entry is None or entry.is_file(follow_symlinks=False):
                _grep_file(path, name, pattern, request, named=entry is None)


def _say(kind: str, path: str, text: str = "") -> None:
    print(json.dumps([kind, path, text]), flush=True)


def _candidates(start: str, glob: Glob, request: Any) -> Iterator[tuple[str, os.DirEntry[str] | None]]:
    if not os.path.isdir(start):
        if os.path.exists(start) and (request["pattern"] or glob.matches(os.path.basename(start))):
            yield start, None
        return
    root = min((root for root in request["roots"] if is_within(start, root)), key=len)
    for entry in walk(
        start, root, glob, request["include_ignored"], lambda f: _say("skipped", f, "unreadable")
    ):
        yield entry.path, entry


def _grep_file(path: str, name: str, pattern: re.Pattern[str], request: Any, named: bool) -> None:
    try:
        with open_file(path) as file:
            if request["max_file_size"] and size_of(file) > request["max_file_size"]:
                _say("skipped", path, "over max_file_size")
            elif not request["encoding"] and (lines := document_lines(file, name, request["seconds"] / 2)):
                for number, line, is_hit in _with_context(lines.open(), pattern, request["context"]):
                    mark, line = ":" if is_hit else "-", lines.label_of(number) + line
                    _say("hit" if is_hit else "context", path, f"{name}{mark}{number}{mark}{line}")
                if lines.document.unread:
                    _say("skipped", path, lines.document.unread)
            elif encoding := file_encoding(file, request["encoding"]):
                guessed = not request["encoding"] and not is_unicode(encoding.codec)
                with as_text(file, encoding) as text:
                    for number, line, is_hit in _with_context(text, pattern, request["context"]):
                        mark = ":" if is_hit else "-"
                        _say("hit" if is_hit else "context", path, f"{name}{mark}{number}{mark}{line}")
                        if guessed:
                            _say("encoding", path, f"{name} as {encoding.codec}")
                            guessed = False
            elif named:
                _say("skipped", path, "binary file")
    except DocumentError as error:
        _say("skipped", path, f"it {error.reason}")
    except OSError as error:
        _say("skipped", path, error.strerror or "unreadable")


def _with_context(text: IO[str], pattern: re.Pattern[str], context: int) -> Iterator[Line]:
    before: deque[Line] = deque(maxlen=context)
    last_hit = -context
    for line in _lines_of_interest(text, pattern, context):
        number, _, is_hit = line
        if is_hit:
            yield from (earlier for earlier in before if earlier[0] >= number - context)
            before.clear()
            last_hit = number
        if number <= last_hit + context:
            yield line
        else:
            before.append(line)


def _lines_of_interest(text: IO[str], pattern: re.Pattern[str], context: int) -> Iterator[Line]:
    """Every matching line, and every line that could be context. Most blocks are never split into lines."""
    by_block = not _LINE_BOUND.search(pattern.pattern)
    number = 1
    while block := text.read(CHUNK):
        rest = text.readline(CHUNK)
        block += rest
        long_line = None
        if len(rest) == CHUNK and not rest.endswith("\n"):
            cut = block.rfind("\n") + 1
            block, long_line = block[:cut], block[cut:]
        if block:
            block = block.removesuffix("\n")
            total = block.count("\n") + 1
            if by_block and total > 2 * context and not pattern.search(block):
                lines = dict(enumerate(block.split("\n", context)[:context]))
                lines.update(enumerate(block.rsplit("\n", context)[1:], total - context))
            else:
                block_lines = block.split("\n")
                hits = compress(count(), map(pattern.search, block_lines))
                near = (
                    range(max(i - context, 0), min(i + context + 1, total)) for i in (0, *hits, total - 1)
                )
                lines = {index: block_lines[index] for span in near for index in span}
            for index, line in sorted(lines.items()):
                found = pattern.search(line)
                yield number + index, _excerpt(line, found), found is not None
            number += total
        if long_line is not None:
            yield number, *_search_long_line(text, long_line, pattern)
            number += 1


def _search_long_line(text: IO[str], piece: str, pattern: re.Pattern[str]) -> tuple[str, bool]:
    result = _excerpt(piece, None), False
    offset = 0
    while True:
        more = "" if piece.endswith("\n") else text.readline(CHUNK)
        if not result[1]:
            # Starting past the first character keeps ^ from matching in the middle of the line.
            found = pattern.search(piece.removesuffix("\n"), EXCERPT_CHARS if offset else 0)
            # One that starts near the cut is judged in the next piece, which holds what follows it.
            if found and (not more or found.start() < len(piece) - OVERLAP_CHARS):
                result = _excerpt(piece.removesuffix("\n"), found, offset), True
        if not more:
            return result
        kept = piece[-OVERLAP_CHARS - EXCERPT_CHARS :]
        offset += len(piece) - len(kept)
        piece = kept + more


def _excerpt(line: str, found: re.Match[str] | None, offset: int = 0) -> str:
    if len(line) <= EXCERPT_CHARS and not offset:
        return line
    start = max(found.start() - EXCERPT_CHARS // 3, 0) if found else 0
    return f"{line[start : start + EXCERPT_CHARS]} [line clipped; shown from column {offset + start + 1}]"
