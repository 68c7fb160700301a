"""`ferrule batch score` and `ferrule batch compare`."""

from dataclasses import asdict
from typing import Any

import click

from ferrule.agentfile import load_module
from ferrule.batch import Mark, Score, compare_results, score_results
from ferrule.batch.scoring import Scorer
from ferrule.cli.options import json_option, together
from ferrule.cli.printing import counted, print_json, print_table
from ferrule.errors import ConfigError
from ferrule.text.safe import one_line
from ferrule.text.values import to_text

_SHOWN = 10

scoring_options = together(
    click.option("--expected", metavar="COLUMN", help="Score the answers against this column."),
    click.option("--field", metavar="NAME", help="The part of a structured answer to score."),
    click.option("--scorer", metavar="MODULE:NAME", help="Score with this function of an outcome."),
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


def score_dict(score: Score) -> dict[str, Any]:
    return {"score": score.score, **asdict(score), "failures": [mark._asdict() for mark in score.failures]}


def _score_line(score: Score) -> str:
    errors = f", {score.errors:,} had no answer" if score.errors else ""
    return f"{score.score:.1%} ({score.passed:,} of {counted(score.rows, 'row')} passed{errors})"


def _answer(mark: Mark) -> str:
    return one_line(f"(error) {mark.error}" if mark.error else to_text(mark.answer), 40)


def _print_rows(header: list[str], rows: list[list[str]], total: int) -> None:
    if rows:
        print_table([header, *rows])
    if total > len(rows):
        click.echo(f"And {total - len(rows):,} more, which --json lists.")


def print_score(score: Score) -> None:
    click.echo(f"Score: {_score_line(score)}")
    rows = [
        [str(mark.row), f"{mark.score:g}", one_line(to_text(mark.expected), 30), _answer(mark)]
        for mark in score.failures[:_SHOWN]
    ]
    _print_rows(["ROW", "MARK", "EXPECTED", "ANSWER"], rows, score.rows - score.passed)


@click.command("score")
@click.argument("results")
@scoring_options
def score_command(
    results: str, expected: str | None, scorer: str | None, field: str | None, as_json: bool
) -> None:
    """Score the output of a batch, and list the rows that did not pass."""
    score = score_results(results, read_scorer(expected, scorer), field=field)
    if as_json:
        print_json(score_dict(score))
    else:
        print_score(score)


@click.command("compare")
@click.argument("before")
@click.argument("after")
@scoring_options
def compare_command(
    before: str, after: str, expected: str | None, scorer: str | None, field: str | None, as_json: bool
) -> None:
    """Score two outputs on the rows that both have, and list the rows that got worse or better."""
    both = compare_results(before, after, read_scorer(expected, scorer), field=field)
    if as_json:
        changes = [{"before": old._asdict(), "after": new._asdict()} for old, new in both.changes]
        scores = {"before": score_dict(both.before), "after": score_dict(both.after)}
        print_json({**scores, "better": both.better, "worse": both.worse, "changes": changes})
        return
    print_table([[before, _score_line(both.before)], [after, _score_line(both.after)]])
    click.echo(f"{both.better:,} better, {both.worse:,} worse.")
    worst_first = sorted(both.changes, key=lambda pair: pair[1].score - pair[0].score)[:_SHOWN]
    rows = [
        [str(old.row), "better" if new.score > old.score else "worse", _answer(old), _answer(new)]
        for old, new in worst_first
    ]
    _print_rows(["ROW", "CHANGE", "BEFORE", "AFTER"], rows, both.better + both.worse)
