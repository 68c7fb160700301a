"""The sources under an answer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ferrule.text.safe import one_line, printable

if TYPE_CHECKING:
    from ferrule.agent.result import RunResult
    from ferrule.terminal.calls import Line


def source_lines(result: RunResult) -> list[Line]:
    cited = result.citations if result.status == "completed" else []
    texts = (f"[{one.id}] {one_line(one.source, 300)}: {one_line(one.text, 70)}" for one in cited)
    return [(printable(text), "dim") for text in texts]
