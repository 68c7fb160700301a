"""The passages that a search found, and the sources under an answer."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from ferrule.citations import SEARCH_TOOL, from_line
from ferrule.terminal.calls import Line, fit
from ferrule.text.safe import one_line, printable

if TYPE_CHECKING:
    from ferrule.agent.result import RunResult
    from ferrule.messages import Citation, ToolMessage

_HEADING = re.compile(r"^#{1,6} (.+)\n\n", re.MULTILINE)


def source_lines(result: RunResult) -> list[Line]:
    return [(_described(one, 70), "dim") for one in result.citations] if result.status == "completed" else []


class SearchDisplay:
    def __init__(self) -> None:
        self._shown_notes: set[str] = set()

    def lines(self, result: ToolMessage, width: int, *, whole: bool) -> list[Line]:
        """A line for each passage, and each warning the first time. Nothing for any other kind of result."""
        is_search = result.name.endswith(SEARCH_TOOL) and not result.is_error
        parts = [from_line(line) or line for line in result.content.split("\n")] if is_search else []
        if not parts or isinstance(parts[0], str):
            return []
        shown: list[Line] = []
        for part in parts:
            if not isinstance(part, str):
                text = _described(part, len(part.text))
                shown.append((text if whole else fit(text, width - 4), "dim"))
            elif part not in self._shown_notes:
                self._shown_notes.add(part)
                shown.append((printable(one_line(part, 500)), "yellow"))
        return [(f"  {' ' if at else '→'} {text}", style) for at, (text, style) in enumerate(shown)]


def _described(passage: Citation, chars: int) -> str:
    text = _HEADING.sub(r"\1 - ", passage.text)  # On one line, it would run into the sentence below it.
    return printable(f"[{passage.id}] {one_line(passage.source, 300)}: {one_line(text, chars)}")
