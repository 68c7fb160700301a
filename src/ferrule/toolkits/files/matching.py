"""Finding text in a file of any size and encoding, as exact byte spans.

The search runs on decoded text, so a match cannot start inside a character.
"""

import codecs
import re
from collections.abc import Iterator
from typing import IO, NamedTuple

from ferrule.toolkits.files.disk import CHUNK, as_text
from ferrule.toolkits.files.encodings import Encoding

LINE_END = re.compile(r"\r\n|\r|\n")
_ANY_LINE_END = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)"
_LOOKAHEAD = 1024
_SEGMENT = 200


class Match(NamedTuple):
    start: int
    end: int
    line: int
    text: str
    line_end: str | None
    """How the line ends on which the match ends, if that is near."""


def lossless(codec: str) -> str:
    """The error handler under which bytes that fit no character keep their length."""
    return "surrogatepass" if codec.startswith(("utf-16", "utf-32")) else "surrogateescape"


def find_matches(file: IO[bytes], encoding: Encoding, old: str, *, overlapping: bool) -> Iterator[Match]:
    """A line feed in `old` matches any line end, unless `old` spells out a carriage return."""
    source = re.escape(old) if "\r" in old else _ANY_LINE_END.join(map(re.escape, old.split("\n")))
    pattern = re.compile(source)
    codec, errors = encoding.codec, lossless(encoding.codec)
    decoder = codecs.getincrementaldecoder(codec)(errors)
    reach = 2 * len(old) + _LOOKAHEAD
    offset, line = file.seek(len(encoding.bom)), 1
    text, counted, position = "", 0, 0

    def count_up_to(index: int) -> None:
        nonlocal offset, line, counted
        passed = text[counted:index]
        offset += len(passed.encode(codec, errors))
        line += passed.count("\n")
        if "\r" in passed:
            line += passed.count("\r") - text.count("\r\n", counted, index + 1)
        counted = index

    chunk = b"..."
    while chunk:
        chunk = file.read(max(CHUNK, 4 * reach))
        # Half a UTF-16 unit at the very end has no lossless form, and nothing can match it.
        text += decoder.decode(chunk, not chunk and errors == "surrogateescape")
        # A match that starts past this point may be cut short, so it waits for the next chunk.
        settled = max(len(text) - reach, counted) if chunk else len(text)
        while (found := pattern.search(text, position)) and found.start() < settled:
            count_up_to(found.start())
            near = LINE_END.search(text, found.end(), found.end() + _LOOKAHEAD)
            ending = near[0] if near and near.end() < found.end() + _LOOKAHEAD else None
            yield Match(offset, offset + len(found[0].encode(codec, errors)), line, found[0], ending)
            position = found.start() + 1 if overlapping else found.end()
        count_up_to(settled)
        cut = max(settled - 1, 0)  # One character stays, for the pattern's look behind.
        text, counted, position = text[cut:], settled - cut, max(position, settled) - cut


def usual_line_end(file: IO[bytes], encoding: Encoding) -> str:
    file.seek(len(encoding.bom))
    endings = LINE_END.findall(file.read(CHUNK).decode(encoding.codec, "replace").removesuffix("\r"))
    return max(("\n", "\r\n", "\r"), key=endings.count)


def nearest_text(file: IO[bytes], encoding: Encoding, old: str) -> str:
    """The numbered lines most like `old`, or nothing when none are alike."""
    first_line, block = _likeliest_block(file, encoding, old[:4000])
    segments = [
        (number, line[start : start + 2 * _SEGMENT])
        for number, line in enumerate(block.split("\n"), first_line)
        for start in range(0, max(len(line) - _SEGMENT, 1), _SEGMENT)
    ]
    wanted = old.strip("\n").split("\n")[:12]
    target = set().union(*map(_pairs, wanted))
    pairs = [_pairs(text) for _, text in segments]

    def pairs_at(index: int) -> set[str]:
        return set().union(*pairs[index : index + len(wanted)])

    def likeness(index: int) -> float:
        found = pairs_at(index)
        # Extra text counts for little, because `old` may be a small part of a line.
        return len(found & target) / (len(target) + len(found - target) / 10 or 1)

    best = max(range(len(segments)), key=likeness)
    if len(pairs_at(best) & target) < len(target) / 3:
        return ""
    return "\n".join(f"{number}|{text}" for number, text in segments[best : best + len(wanted)])


def _likeliest_block(file: IO[bytes], encoding: Encoding, old: str) -> tuple[int, str]:
    lines = sorted({line.strip() for line in old.split("\n")}, key=lambda line: (-len(line), line))
    words = sorted(set(re.findall(r"\w+", old)), key=lambda word: (-len(word), word))
    # Half of a misspelt word is still right.
    clues = lines[:4] + words[:6] + [part for word in words[:2] for part in _halves(word)]
    best, best_score, line = (1, ""), -1, 1
    with as_text(file, encoding) as text:
        while block := text.read(CHUNK) + text.readline(CHUNK):
            score = sum(len(clue) for clue in clues if clue in block)
            if score > best_score:
                best, best_score = (line, block), score
            line += block.count("\n")
    return best


def _halves(word: str) -> tuple[str, str]:
    return word[: len(word) // 2], word[len(word) // 2 :]


def _pairs(text: str) -> set[str]:
    squeezed = f" {' '.join(text.lower().split())} "
    return {squeezed[index : index + 2] for index in range(len(squeezed) - 1)}
