"""Text from tools and models, made safe to store, send and show."""

import re

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SURROGATES = re.compile("[\ud800-\udfff]")


def storable(text: str) -> str:
    """Replace what UTF-8 JSON or a database would refuse: lone surrogates and NUL."""
    if not text.isascii():
        text = _SURROGATES.sub("\ufffd", text)
    return text.replace("\0", "\u2400")


def printable(text: str) -> str:
    """Show control characters as symbols, so that text cannot drive a terminal or reorder a line."""
    return _CONTROLS.sub(_symbol, storable(text).replace("\r\n", "\n"))


def _symbol(match: re.Match[str]) -> str:
    code = ord(match[0])
    return chr(0x2400 + code) if code < 0x20 else f"\\u{code:04x}"


def clip(text: str, limit: int) -> str:
    """At most `limit` characters: the head and the tail, around a note of what was left out."""
    if len(text) <= limit:
        return text
    room = max(limit - len(_omission(len(text), len(text))), 0)
    tail = room // 3
    return text[: room - tail] + _omission(len(text) - room, len(text)) + text[len(text) - tail :]


def _omission(omitted: int, total: int) -> str:
    return f"\n[... clipped: {omitted:,} of {total:,} characters omitted ...]\n"


def one_line(text: str, limit: int = 80) -> str:
    """The start of `text`, for a list row or an error message."""
    line = " ".join(text[: limit * 8].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"
