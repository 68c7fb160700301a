"""The rows of one statement as JSON, kept small enough to reach the model whole."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from ferrule.runtime.protected import redact
from ferrule.text.values import to_text
from ferrule.tools.result import MAX_RESULT_CHARS

Scalar: TypeAlias = str | int | float | bool | None
Parameters: TypeAlias = Sequence[Scalar] | Mapping[str, Scalar]

_SHOWN_BYTES = 64
_NOTE_CHARS = 500


class Rows:
    def __init__(self, max_rows: int, max_value_chars: int) -> None:
        self.max_rows = max_rows
        self.max_value_chars = max_value_chars
        self.columns: list[str] = []
        self.rows: list[list[Any]] = []
        self.changed: int | None = None
        self.left_out = False
        self._room = MAX_RESULT_CHARS - _NOTE_CHARS

    def start(self, columns: Iterable[str]) -> None:
        self.columns = list(columns)
        self._room -= len(to_text(self.columns))

    def add(self, row: Iterable[Any]) -> bool:
        """False when there is no room for this row, so that the caller can stop reading."""
        values = [self._show(value) for value in row]
        self._room -= len(to_text(values)) + 1
        if len(self.rows) == self.max_rows or (self.rows and self._room < 0):
            self.left_out = True
        else:
            self.rows.append(values)
        return not self.left_out

    def _show(self, value: Any) -> Any:
        if isinstance(value, bytes):
            return f"x'{value[:_SHOWN_BYTES].hex()}'" + ("... (cut)" if len(value) > _SHOWN_BYTES else "")
        if isinstance(value, float) and not math.isfinite(value):
            return repr(value)  # JSON would show it as null.
        text = to_text(value)
        if len(text) > self.max_value_chars:
            return f"{redact(text)[: self.max_value_chars]}... (cut at {self.max_value_chars:,} characters)"
        return value

    def report(self) -> dict[str, Any]:
        report: dict[str, Any] = {"columns": self.columns, "rows": self.rows} if self.columns else {}
        if self.left_out:
            report["note"] = (
                f"Only the first {len(self.rows):,} rows are shown; there are more. "
                "Filter, aggregate, select fewer columns, or page with ORDER BY, LIMIT and OFFSET."
            )
        return report
