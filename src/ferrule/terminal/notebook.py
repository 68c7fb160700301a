"""An answer in a Jupyter cell, rendered while it arrives."""

import os
import time
from importlib import import_module

from ferrule.terminal.markdown import PARSER
from ferrule.text.safe import printable

_SECONDS_BETWEEN_UPDATES = 0.1
_UPDATES_PER_DOUBLING = 20


class CellMarkdown:
    """It is sent as HTML, since the notebook's own Markdown would show a model's tags and fetch its images."""

    def __init__(self) -> None:
        self._display = import_module("IPython.display").display
        self._id = os.urandom(8).hex()
        self._pieces: list[str] = []
        self._length = self._shown = 0
        self._next_update = 0.0

    def add(self, text: str) -> None:
        """Each update sends the whole answer, so a long one is updated less often."""
        self._pieces.append(text)
        self._length += len(text)
        has_grown = self._length - self._shown >= self._shown // _UPDATES_PER_DOUBLING
        if has_grown and time.monotonic() >= self._next_update:
            self._show()

    def close(self) -> None:
        if self._length > self._shown:
            self._show()

    def _show(self) -> None:
        text = printable("".join(self._pieces).replace("\r", ""))
        # Without these classes, what stands between two prices in dollars would be set as a formula.
        html = f'<div class="tex2jax_ignore mathjax_ignore">{PARSER.render(text)}</div>'
        self._display(
            {"text/html": html, "text/plain": text}, raw=True, display_id=self._id, update=self._shown > 0
        )
        self._shown, self._next_update = self._length, time.monotonic() + _SECONDS_BETWEEN_UPDATES
