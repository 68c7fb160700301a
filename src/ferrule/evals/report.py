"""What an evaluation found, and how that reads in a terminal."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from ferrule.batch.scoring import wording
from ferrule.batch.scoring.statistics import ALPHA, Differences
from ferrule.batch.scoring.tally import Comparison, Graded, Mark, Score
from ferrule.evals.cases import Case
from ferrule.evals.definition import Eval
from ferrule.text.columns import aligned
from ferrule.text.safe import one_line, printable
from ferrule.text.values import to_text

MAX_EXAMPLES = 100
"""For each of `KINDS`."""
MAX_NOTES = 20
KINDS = {"worse": "Worse than the baseline", "better": "Better than the baseline", "failing": "Not passed"}

_SHOWN_IN_TEXT = 5


class CaseResult(NamedTuple):
    case: Case
    asked: dict[str, Any]
    runs: dict[str, list[Graded]]
    """Each variant's, one for each repeat."""

    def to_lines(self) -> bytes:
        lines = (
            {
                "case": self.case.number,
                "variant": name,
                "repeat": repeat,
                "score": graded.score if graded.verdicts else None,
                "checks": {
                    check: {"score": v.score, "reason": v.reason} for check, v in graded.verdicts.items()
                },
                "error": graded.outcome.error,
                "v": 1,
            }
            for name, runs in self.runs.items()
            for repeat, graded in enumerate(runs, 1)
        )
        return b"".join(msgspec.json.encode(line) + b"\n" for line in lines)


class Report:
    """The `scores` of the variants and their `comparisons` with the first, by name. Print it for a summary."""

    def __init__(self, definition: Eval) -> None:
        self._definition, self.name = definition, definition.name
        self.scores = {name: Score() for name in definition.variants}
        self.baseline, *others = self.scores
        # The more comparisons, the likelier that one stands out by chance.
        alpha = ALPHA / max(len(others), 1)
        self.comparisons = {
            name: Comparison(self.scores[self.baseline], self.scores[name], difference=Differences(alpha))
            for name in others
        }
        self.examples: dict[str, list[CaseResult]] = {kind: [] for kind in KINDS}
        self.example_counts: Counter[str] = Counter()
        self.models: dict[str, str] = {}
        self.cases = self.all_cases = self.new_runs = self.spent_tokens = 0
        self.spent_cost: float | None = 0.0
        self.unjudged = 0
        """Verdicts that the judge failed to give. Their runs are left out."""
        self.judge = self.judge_error = ""
        self.stock_results: Counter[str] = Counter()
        """The calls of each tool that did not run and had no result given."""
        self.page: str | None = None
        self._notes: list[str] = []

    def note(self, text: str) -> None:
        if len(self._notes) < MAX_NOTES:
            self._notes.append(text)

    def add(self, result: CaseResult) -> None:
        self.cases += 1
        added = {name: self.scores[name].add(result.case.number, runs) for name, runs in result.runs.items()}
        marks: dict[str, Mark] = {name: mark for name, mark in added.items() if mark}
        changes = []
        for name in self.comparisons.keys() & marks.keys() if self.baseline in marks else ():
            self.comparisons[name].add(marks[self.baseline], marks[name])
            changes.append(marks[name].score - marks[self.baseline].score)
        if any(mark.score < 1 for mark in marks.values()):
            kind = "worse" if min(changes, default=0) < 0 else "better" if any(changes) else "failing"
            self.example_counts[kind] += 1
            if len(self.examples[kind]) < MAX_EXAMPLES:
                self.examples[kind].append(result)

    @property
    def shortfalls(self) -> list[str]:
        """Where the threshold or `max_drop` does not hold."""
        definition, found = self._definition, []
        for name, score in self.scores.items():
            found += wording.below_threshold(name, score, definition.threshold) if name in self.models else []
        for name, both in self.comparisons.items():
            found += wording.fell_too_far(name, both, definition.max_drop)
        return found

    @property
    def unanswered(self) -> int:
        """Cases in which a run of this evaluation gave no answer, counted for each variant."""
        return sum(self.scores[name].errors for name in self.models)

    @property
    def headline(self) -> str:
        cases = f"{self.cases:,} case{'s' * (self.cases != 1)}"
        cases = cases if self.cases == self.all_cases else f"The first {cases} of {self.all_cases:,}"
        repeats = f", {self._definition.repeat} runs each" if self._definition.repeat > 1 else ""
        runs = sum(self.scores[name].runs for name in self.models)
        spent = f"{self.spent_tokens:,} tokens spent now, {wording.dollars(self.spent_cost)}"
        return f"{cases}{repeats}. Runs: {self.new_runs:,} new, {runs - self.new_runs:,} kept from before. {spent}."

    @property
    def notes(self) -> list[str]:
        """What a reader must know before trusting the scores."""
        return [*self._notes, *self._caveats()]

    def _caveats(self) -> Iterator[str]:
        for name, score in self.scores.items():
            if score.errors:
                retry = " Add --retry-failed to run them again." * (name in self.models)
                yield f"{name}: no answer in {score.errors:,} of the cases, which counts as a fail.{retry}"
            if score.left_out:
                yield f"{name}: {score.left_out:,} of the cases are left out, for want of a label, a run or a verdict."
        if self.stock_results:
            calls = ", ".join(f"{name} ({count:,})" for name, count in self.stock_results.most_common(10))
            yield (
                f'These calls did not really run, and were answered "Done.": {calls}. '
                "If one looks something up, give it tool_results, mark it read_only, or allow it."
            )
        if self.unjudged:
            yield f"The judge gave no verdict {self.unjudged:,} times: {one_line(self.judge_error, 200)} Run it again."
        if self.judge:
            yield f"The judge is a model, {self.judge}. Read some of its reasons before you trust its marks."

    def score_table(self) -> list[list[str]]:
        repeats = self._definition.repeat > 1
        rows = [
            [
                "VARIANT",
                "SCORE",
                "95% INTERVAL",
                "PASSED",
                *["FLAKY"] * repeats,
                "TOKENS/RUN",
                "COST",
                "MEDIAN",
                "P95",
            ]
        ]
        for name, score in self.scores.items():
            rate = [wording.percent(score.score), wording.interval_text(score)] if score.rows else ["-", "-"]
            usage = [f"{score.tokens / max(score.runs, 1):,.0f}", wording.dollars(score.cost)]
            times = [f"{seconds:.2f} s" for seconds in score.latency or ()] or ["-", "-"]
            passed = f"{score.passed:,} of {score.rows:,}"
            rows.append([name, *rate, passed, *[f"{score.flaky:,}"] * repeats, *usage, *times])
        return rows

    def confusion_tables(self) -> Iterator[tuple[str, list[list[str]]]]:
        for name, score in self.scores.items():
            for check, matrix in score.confusion.items():
                yield f"{name}, {check}", wording.confusion_table(matrix)

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "cases": self.cases,
            "scores": {name: score.to_dict() for name, score in self.scores.items()},
            "baseline": self.baseline,
            "comparisons": {name: both.to_dict() for name, both in self.comparisons.items()},
            **{key: getattr(self, key) for key in ("new_runs", "spent_tokens", "spent_cost", "unjudged")},
            **{key: getattr(self, key) for key in ("shortfalls", "notes", "page")},
            "v": 1,
        }

    def write_page(self, path: str | os.PathLike[str]) -> None:
        """One HTML file that loads nothing and runs no script."""
        from ferrule.evals.page import render

        with open(path, "w", encoding="utf-8") as file:
            file.write(render(self, KINDS))

    def __str__(self) -> str:
        sections = [f"{self.name}: {self.headline}", _aligned(self.score_table())]
        pairs = self.comparisons.items()
        sections.append(
            "\n".join(f"{n} against {self.baseline}: {wording.difference_text(c)}" for n, c in pairs)
        )
        sections.append(_aligned(wording.checks_table(self.scores)))
        sections += [f"{title}\n{_aligned(rows)}" for title, rows in self.confusion_tables()]
        sections += [self._examples_text(kind) for kind in KINDS if self.examples[kind]]
        return printable("\n\n".join(filter(None, [*sections, "\n".join(self.notes)])))

    def _examples_text(self, kind: str) -> str:
        count, shown = self.example_counts[kind], self.examples[kind][:_SHOWN_IN_TEXT]
        lines = [f"{KINDS[kind]}: {count:,}" + (f", the first {len(shown)}" if count > len(shown) else "")]
        for result in shown:
            asked = " | ".join(value for value in result.asked.values() if isinstance(value, str))
            lines.append(
                f"  {one_line(result.case.label, 60)}: {one_line(asked or to_text(result.asked), 80)}"
            )
            for name, runs in result.runs.items():
                failed = [graded for graded in runs if graded.verdicts and graded.score < 1]
                share = f" ({len(failed)} of {len(runs)} runs)" if len(runs) > 1 else ""
                lines += [f"    {name}{share}: {one_line(_why(failed[0]), 240)}"] if failed else []
        return "\n".join(lines)


def _why(graded: Graded) -> str:
    if graded.outcome.error is not None:
        return f"No answer. {graded.outcome.error}"
    return " ".join(
        f"[{name}] {verdict.reason}" for name, verdict in graded.verdicts.items() if verdict.score < 1
    )


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(aligned([[one_line(printable(cell), 60) for cell in row] for row in rows]))
