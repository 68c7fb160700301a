"""`ferrule batch`, with `ferrule batch score` and `ferrule batch compare`."""

import os
import pkgutil
import shlex
import sys
import time
from dataclasses import asdict, fields, replace
from datetime import timedelta
from itertools import islice
from typing import Any, cast

import click
from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

from ferrule.batch import BatchOptions, Mark, Progress, Score, compare_results, read_results, score_results
from ferrule.batch.job import Job
from ferrule.batch.scoring import Scorer
from ferrule.cli import EXIT_PAUSED
from ferrule.cli.options import AgentFlags, agent_options, store_hint
from ferrule.cli.outcome import json_option, print_json, print_table
from ferrule.errors import ConfigError
from ferrule.runtime.blocking import run_blocking
from ferrule.text.datafile import MAX_BYTES
from ferrule.text.encoding import decode_text
from ferrule.text.safe import one_line, printable
from ferrule.text.values import to_text

EXIT_ROWS_FAILED = 5

_SHOWN = 10
_SECONDS_BETWEEN_LINES = 10


def _scoring_options(command: Any) -> Any:
    for option in (
        json_option,
        click.option("--scorer", metavar="MODULE:NAME", help="Score with this function of an outcome."),
        click.option("--field", metavar="NAME", help="The part of a structured answer to score."),
        click.option("--expected", metavar="COLUMN", help="Score the answers against this column."),
    ):
        command = option(command)
    return command


class _Batch(click.Command):
    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        """A group cannot also take a file, so the two words are picked out here."""
        if other := {"score": _score, "compare": _compare}.get(args[0] if args else ""):
            return other.make_context(f"{info_name} {args[0]}", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


@click.command("batch", cls=_Batch)
@click.argument("file")
@click.option("--prompt", metavar="TEXT", help="With {{column}} where a row's cell goes.")
@click.option("--prompt-file", type=click.File("rb"), help="A file that holds the prompt.")
@click.option("-o", "--out", metavar="FILE", required=True, help="JSON Lines; or CSV, if it ends in .csv.")
@click.option("--sheet", metavar="NAME", help="The sheet of an xlsx file.")
@click.option("--limit", type=int, metavar="N", help="A trial: only the first N rows, with an estimate.")
@click.option("--concurrency", type=int, metavar="N", help="Rows at once. [default: 8; embedded model: 1]")
@click.option("--rate", type=float, metavar="N", help="The most requests a minute.")
@click.option("--retry-failed", is_flag=True, help="Run the failed rows again.")
@click.option("--redo-changed", is_flag=True, help="Discard answers whose row, prompt or agent has changed.")
@agent_options
@click.option(
    "--store", metavar="PATH", help="Where the rows' sessions are kept. [default: beside the output]"
)
@click.option("--temporal", metavar="ADDRESS", help="Hand the rows to workers, which share --store.")
@click.option("--task-queue", metavar="NAME", help="With --temporal. [default: ferrule]")
@_scoring_options
def command(
    file: str,
    prompt: str | None,
    prompt_file: Any,
    out: str,
    store: str | None,
    scorer: str | None,
    field: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Answer a prompt for each row of FILE: CSV, TSV, JSON Lines or xlsx.

    The same command again goes on where it stopped, even after a kill.

    \b
      ferrule batch reviews.csv --prompt "Good or bad? {{review}}" --out results.jsonl
      ferrule batch score results.jsonl --expected label
      ferrule batch compare old.jsonl new.jsonl --expected label

    \b
    Exit codes: 0 done, 1 stopped by an error, 2 a mistake in the command or the input,
    3 rows wait for a decision, 4 the budget is spent, 5 rows failed, 130 interrupted.
    """
    if (prompt is None) == (prompt_file is None):
        raise ConfigError("Give --prompt or --prompt-file, as in: --prompt 'Translate: {{text}}'")
    prompt = decode_text(prompt_file.read(MAX_BYTES)).replace("\r\n", "\n") if prompt is None else prompt
    against = _against(options["expected"], scorer) if options["expected"] or scorer or field else None
    # The budget flags are the job's here, and not each run's.
    own = {one.name for one in fields(AgentFlags)} - {"max_cost", "max_tokens"}
    flags = AgentFlags(**{name: options.pop(name) for name in own & options.keys()})
    flags = flags if flags.agent or flags.tools else replace(flags, tools="none")
    agent = flags.build(store or (None if options["temporal"] else ":memory:"))
    if options["temporal"]:
        from ferrule.cli.serve import hosted_name

        agent = agent.replace(name=hosted_name(agent, flags))
    display = _Display()
    options |= {"on_progress": display.update, "on_note": _say}
    job = Job(agent, prompt, out, cast(BatchOptions, options), flags.origin(attended=False))
    try:
        progress = run_blocking(job.run(file))
    finally:
        display.close()
        if display.latest:
            _summarise(display.latest, out, store if agent.store.durable else job.output.journal)
    score = score_results(out, against, field=field) if against else None
    if as_json:
        more = {"remaining": progress.remaining, "estimated_cost": progress.estimated_cost}
        print_json(asdict(progress) | more | {"score": score and _score_dict(score)})
    elif score:
        _print_score(score)
    sys.exit(EXIT_ROWS_FAILED if progress.failed else EXIT_PAUSED if progress.paused else 0)


for _option in command.params:
    if isinstance(_option, click.Option) and _option.name in ("max_tokens", "max_cost"):
        _unit = "of tokens" if _option.name == "max_tokens" else "in US dollars"
        _option.help = f"A budget {_unit} for the whole job, across restarts."


def _say(text: str) -> None:
    click.echo(printable(text), err=True)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _dollars(cost: float) -> str:
    return "under $0.0001" if 0 < cost < 0.0001 else f"${cost:,.{4 if 0 < cost < 1 else 2}f}"


class _Display:
    """A bar on a terminal, and elsewhere a line now and then."""

    def __init__(self) -> None:
        self.latest: Progress | None = None
        self._shown, self._most = time.monotonic(), 0
        columns = BarColumn(20), TextColumn("{task.description}", markup=False)
        self._bar = Bar(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4)
        self._task = self._bar.add_task("")

    def update(self, now: Progress) -> None:
        first, self.latest = self.latest is None, now
        done, speed = now.total - now.remaining, now.finished / max(now.seconds, 1e-9)
        if first and done:
            _say(f"Going on: {done:,} of {_count(now.total, 'row')} done before, {now.planned:,} to run.")
        goal = done + now.planned - now.finished
        parts = [f"{done:,}/{goal:,}", *([f"{now.failed:,} failed"] if now.failed else [])]
        if speed:
            parts += [
                f"{speed:.1f} rows/s" if speed >= 1 else f"{speed * 60:.1f} rows/min",
                _count(now.tokens, "token") if now.cost is None else _dollars(now.cost),
                f"{timedelta(seconds=round((goal - done) / speed))} left",
            ]
        self._most = max(self._most, now.concurrency)
        if now.concurrency < self._most:
            parts.append(f"slowed to {now.concurrency} at once")
        if self._bar.console.is_interactive and sys.stderr.isatty():
            self._bar.update(self._task, description="  ".join(parts), completed=done, total=goal)
            self._bar.start()
        elif time.monotonic() - self._shown >= _SECONDS_BETWEEN_LINES:
            self._shown = time.monotonic()
            _say(", ".join(parts))

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


def _summarise(end: Progress, out: str, store: str | None) -> None:
    counts = {"failed": end.failed, "paused": end.paused, "not run": end.remaining}
    others = "".join(f", {count:,} {name}" for name, count in counts.items() if count)
    price = "price unknown" if end.cost is None else _dollars(end.cost)
    _say(
        f"{out}: {end.completed:,} of {_count(end.total, 'row')} completed{others}. {end.tokens:,} tokens, {price}."
    )
    if end.remaining and end.completed:
        tokens = round(end.tokens * (1 + end.remaining / end.completed))
        cost = "" if end.estimated_cost is None else f" and {_dollars(end.estimated_cost)}"
        left = timedelta(seconds=round(end.seconds / (end.finished or 1) * end.remaining))
        time_left = f" The rest would take about {left}." if end.finished else ""
        _say(f"Estimate for all the rows: {tokens:,} tokens{cost}.{time_left}")
    for status, count in (("failed", end.failed), ("paused", end.paused)):
        for outcome in islice((o for o in read_results(out) if o.status == status), min(count, 3)):
            _say(f"Row {outcome.row}: {one_line(outcome.error or '', 300)}")
            if status == "paused":
                words = ["ferrule", "resume", outcome.session or "", *store_hint(store)]
                _say(f"  To decide: {shlex.join(words)}")
    if end.failed:
        _say("To run the failed rows again, add --retry-failed.")
    if end.remaining or end.paused:
        trial = end.remaining and end.finished == end.planned
        _say(f"To go on, run the same command {'without --limit' if trial else 'again'}.")


def _against(expected: str | None, scorer: str | None) -> str | Scorer:
    if bool(expected) == bool(scorer):
        raise ConfigError("To score, give either --expected COLUMN or --scorer MODULE:NAME.")
    if expected:
        return expected
    source, _, name = (scorer or "").rpartition(":")
    folder, module = os.path.split(source.removesuffix(".py"))
    sys.path.append(os.path.abspath(folder))
    try:
        function: Scorer = pkgutil.resolve_name(f"{module}:{name}")
    except Exception as error:
        raise ConfigError(
            f"Cannot load --scorer {scorer}: {error}. Name a function, as in checks:is_right."
        ) from error
    return function


def _score_dict(score: Score) -> dict[str, Any]:
    return {"score": score.score, **asdict(score), "failures": [mark._asdict() for mark in score.failures]}


def _score_line(score: Score) -> str:
    errors = f", {score.errors:,} had no answer" if score.errors else ""
    return f"{score.score:.1%} ({score.passed:,} of {_count(score.rows, 'row')} passed{errors})"


def _answer(mark: Mark) -> str:
    return one_line(f"(error) {mark.error}" if mark.error else to_text(mark.answer), 40)


def _print_rows(header: list[str], rows: list[list[str]], total: int) -> None:
    if rows:
        print_table([header, *rows])
    if total > len(rows):
        click.echo(f"And {total - len(rows):,} more, which --json lists.")


def _print_score(score: Score) -> None:
    click.echo(f"Score: {_score_line(score)}")
    rows = [
        [str(mark.row), f"{mark.score:g}", one_line(to_text(mark.expected), 30), _answer(mark)]
        for mark in score.failures[:_SHOWN]
    ]
    _print_rows(["ROW", "MARK", "EXPECTED", "ANSWER"], rows, score.rows - score.passed)


@click.command("score")
@click.argument("results")
@_scoring_options
def _score(results: str, expected: str | None, scorer: str | None, field: str | None, as_json: bool) -> None:
    """Score the output of a batch, and list the rows that did not pass."""
    score = score_results(results, _against(expected, scorer), field=field)
    if as_json:
        print_json(_score_dict(score))
    else:
        _print_score(score)


@click.command("compare")
@click.argument("before")
@click.argument("after")
@_scoring_options
def _compare(
    before: str, after: str, expected: str | None, scorer: str | None, field: str | None, as_json: bool
) -> None:
    """Score two outputs on the rows that both have, and list the rows that got worse or better."""
    both = compare_results(before, after, _against(expected, scorer), field=field)
    if as_json:
        changes = [{"before": old._asdict(), "after": new._asdict()} for old, new in both.changes]
        scores = {"before": _score_dict(both.before), "after": _score_dict(both.after)}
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
