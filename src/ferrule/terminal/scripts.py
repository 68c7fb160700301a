"""A CodeMode script on the screen. It may make hundreds of calls, and those that only read get a line or none."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from ferrule.journal.records import CallStarted
from ferrule.messages import ToolMessage
from ferrule.terminal.calls import Line, describe_call, fit, styled_lines
from ferrule.text.safe import one_line, printable

SCRIPT_TOOL = "run_code"
_SCRIPT_LINES = 30
_LISTED_READS = 10


def is_scripts_read(source: str, call: CallStarted) -> bool:
    only_reads = "read" in call.effects and set(call.effects) <= {"read", "network"}
    return only_reads and source.endswith(f"{SCRIPT_TOOL} › ")


class ScriptDisplay:
    """The code and the reads of the script that is running."""

    def __init__(self) -> None:
        self.running: set[tuple[str, str]] = set()
        self._shown: set[tuple[str, str]] = set()
        self._listed = 0
        self._unlisted: Counter[str] = Counter()

    def code_lines(self, key: tuple[str, str], call: CallStarted, width: int) -> list[Line]:
        """Only at its first start. It starts again after each question that one of its calls asks."""
        code = call.args.get("code")
        if call.name != SCRIPT_TOOL or not isinstance(code, str) or key in self._shown:
            return []
        self._shown.add(key)
        lines = styled_lines(code.strip("\n"))
        shown = [(f"  │ {fit(line, width - 4)}", "") for line, _ in lines[:_SCRIPT_LINES]]
        more = len(lines) - _SCRIPT_LINES
        return [*shown, (f"  │ … {more} more lines", "dim")] if more > 0 else shown

    def forget(self, key: tuple[str, str]) -> None:
        """The call has ended, and a later one may get the same id."""
        self._shown.discard(key)

    def finished(self, result: ToolMessage, args: dict[str, Any], width: int) -> Iterator[Line]:
        if self._listed >= _LISTED_READS:
            self._unlisted[result.name + " (failed)" * result.is_error] += 1
            return
        self._listed += 1
        line = f"  · {describe_call(result.name, args)} → {printable(one_line(result.content, width))}"
        yield fit(line, width), "red" if result.is_error else "dim"

    def summary(self) -> Iterator[Line]:
        """When the script has ended or paused."""
        counts = ", ".join(f"{count:,} × {name}" for name, count in self._unlisted.items())
        self._listed, self._unlisted = 0, Counter()
        if counts:
            yield printable(f"  · and {counts}"), "dim"
