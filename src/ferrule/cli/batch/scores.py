"""`ferrule batch score` and `ferrule batch compare`."""

import sys
from typing import Any

import click

from ferrule.agentfile import load_module
from ferrule.batch import Mark, Score, compare_results, score_results
from ferrule.batch.scoring import wording
from ferrule.batch.scoring.checks import Scorer
from ferrule.batch.scoring.tally import read_share
from ferrule.cli.options import json_option, together
from ferrule.cli.printing import counted, print_json, print_table, remark
from ferrule.errors import ConfigError
from ferrule.text.safe import one_line
from ferrule.text.values import to_text

EXIT_BELOW_THRESHOLD = 6

_SHOWN = 10


def _share(context: click.Context, option: click.Parameter, value: Any) -> float | None:
    return read_share(value, option.opts[0])


threshold_option = click.option(
    "--threshold", metavar="SHARE", callback=_share, help="Exit with 6 under this score, such as 90%."
)
max_drop_option = click.option(
    "--max-drop", metavar="SHARE", callback=_share, help="Exit with 6 if the score fell by more, such as 2%."
)
scoring_options = together(
    click.option("--expected", metavar="COLUMN", help="Score the answers against this column."),
    click.option("--field", metavar="NAME", help="The part of a structured answer to score."),
    click.option("--scorer", metavar="MODULE:NAME", help="Score with this function of an outcome."),
    threshold_option,
    json_option("one JSON object"),
)


def read_scorer(expected: str | None, scorer: str | None) -> str | Scorer:
    if bool(expected) == bool(scorer):
        raise ConfigError("To score, give either --expected COLUMN or --scorer MODULE:NAME.")
    if expected:
        return expected
    source, _, name = (scorer or "").rpartition(":")
    function: Scorer | None = getattr(load_module(source), name, None) if source else None
    if not callable(function):
        raise ConfigError(f"--scorer {scorer} is no function. Name one, as in checks.py:is_right.")
    return function


def exit_on(shortfalls: list[str]) -> None:
    for shortfall in shortfalls:
        remark(shortfall)
    if shortfalls:
        sys.exit(EXIT_BELOW_THRESHOLD)


def _score_line(score: Score) -> str:
    errors = f", {score.errors:,} had no answer" if score.errors else ""
    passed = f"{score.passed:,} of {counted(score.rows, 'row')} passed{errors}"
    return f"{wording.percent(score.score)} ({passed}), 95% interval {wording.interval_text(score)}"


def _warn(name: str, score: Score) -> None:
    if score.left_out:
        remark(f"{name}: {counted(score.left_out, 'row')} without a label left out.")
    if len(score.jobs) > 1:
        counts = " and ".join(f"{count:,}" for count in score.jobs.values())
        remark(
            f"{name} mixes answers from before and after a change ({counts} rows). Finish the batch first."
        )


def _unfinished(name: str, score: Score, *limits: float | None) -> list[str]:
    """The old answers of a half-redone batch would hide a fall, so it meets no limit."""
    if len(score.jobs) > 1 and any(limit is not None for limit in limits):
        return [f"{name} has answers from before a change, so its score cannot pass."]
    return []


def _answer(mark: Mark) -> str:
    return one_line(f"(error) {mark.error}" if mark.error else to_text(mark.answer), 40)


def _print_section(rows: list[list[str]]) -> None:
    if len(rows) > 1:
        click.echo()
        print_table(rows)


def _print_rows(header: list[str], rows: list[list[str]], total: int) -> None:
    _print_section([header, *rows])
    if total > len(rows):
        click.echo(f"And {total - len(rows):,} more, which --json lists.")


def print_score(name: str, score: Score) -> None:
    _warn(name, score)
    click.echo(f"Score: {_score_line(score)}")
    _print_section(wording.checks_table({"SCORE": score}))
    for matrix in score.confusion.values():
        _print_section(wording.confusion_table(matrix))
    rows = [
        [str(mark.row), f"{mark.score:g}", one_line(to_text(mark.expected), 30), _answer(mark)]
        for mark in score.failures[:_SHOWN]
    ]
    _print_rows(["ROW", "MARK", "EXPECTED", "ANSWER"], rows, score.rows - score.passed)


@click.command("score")
@click.argument("results")
@scoring_options
def score_command(
    results: str,
    expected: str | None,
    scorer: str | None,
    field: str | None,
    threshold: float | None,
    as_json: bool,
) -> None:
    """Score the output of a batch, or a copy of it, and list the rows that did not pass."""
    score = score_results(results, read_scorer(expected, scorer), field=field)
    if as_json:
        _warn(results, score)
        print_json(score.to_dict())
    else:
        print_score(results, score)
    exit_on(_unfinished(results, score, threshold) + wording.below_threshold(results, score, threshold))


@click.command("compare")
@click.argument("before")
@click.argument("after")
@scoring_options
@max_drop_option
def compare_command(
    before: str,
    after: str,
    expected: str | None,
    scorer: str | None,
    field: str | None,
    threshold: float | None,
    max_drop: float | None,
    as_json: bool,
) -> None:
    """Score two outputs on the rows that both have, and list the rows that got worse or better."""
    both = compare_results(before, after, read_scorer(expected, scorer), field=field)
    _warn(before, both.before)
    _warn(after, both.after)
    if as_json:
        print_json({"before": both.before.to_dict(), "after": both.after.to_dict(), **both.to_dict()})
    else:
        print_table([[before, _score_line(both.before)], [after, _score_line(both.after)]])
        click.echo(wording.difference_text(both))
        _print_section(wording.checks_table({"BEFORE": both.before, "AFTER": both.after}))
        worst_first = sorted(both.changes, key=lambda pair: pair[1].score - pair[0].score)[:_SHOWN]
        rows = [
            [str(old.row), "better" if new.score > old.score else "worse", _answer(old), _answer(new)]
            for old, new in worst_first
        ]
        _print_rows(["ROW", "CHANGE", "BEFORE", "AFTER"], rows, both.better + both.worse)
    exit_on(
        _unfinished(after, both.after, threshold, max_drop)
        + wording.below_threshold(after, both.after, threshold)
        + wording.fell_too_far(after, both, max_drop)
    )
