"""Which labels are mistaken for which."""

from collections import Counter
from typing import Any

from ferrule.batch.scoring.checks import Verdict
from ferrule.batch.scoring.matching import plain

MAX_LABELS = 20
OTHER, NO_ANSWER = "(other)", "(no answer)"

_MAX_LABEL_CHARS = 60
_MAX_PAIRS = 20_000


class Confusion:
    def __init__(self) -> None:
        self._pairs: Counter[tuple[str, str]] = Counter()
        self._labels: set[str] = set()
        self._has_classes = True

    def add(self, verdict: Verdict, *, answered: bool) -> None:
        if not self._has_classes:
            return
        label = _label(verdict.expected)
        answer = label if verdict.score == 1 else _label(verdict.answer) if answered else NO_ANSWER
        self._labels.add(label)
        self._pairs[label, answer] += 1
        if label == OTHER or len(self._labels) > MAX_LABELS or len(self._pairs) > _MAX_PAIRS:
            self._has_classes = False

    def matrix(self, cases: int) -> dict[str, dict[str, int]]:
        """Counts by the expected label and then by the answer. Empty unless a few labels recur among the cases."""
        if not self._has_classes or not 2 <= len(self._labels) <= cases / 2:
            return {}
        labels, counts = sorted(self._labels), Counter[tuple[str, str]]()
        for (label, answer), count in self._pairs.items():
            counts[label, answer if answer in self._labels or answer == NO_ANSWER else OTHER] += count
        extra = [name for name in (OTHER, NO_ANSWER) if any(answer == name for _, answer in counts)]
        return {label: {answer: counts[label, answer] for answer in labels + extra} for label in labels}


def _label(value: Any) -> str:
    text = "" if isinstance(value, dict | list) else plain(value)
    return text if 0 < len(text) <= _MAX_LABEL_CHARS else OTHER
