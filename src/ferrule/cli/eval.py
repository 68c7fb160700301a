"""`ferrule eval`."""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import click

from ferrule.batch import Progress
from ferrule.cli.batch import EXIT_ROWS_FAILED, WithSubcommands
from ferrule.cli.batch.progress import Display
from ferrule.cli.batch.scores import exit_on, max_drop_option, threshold_option
from ferrule.cli.options import json_option, store_option
from ferrule.cli.printing import counted, print_json, remark, show
from ferrule.documents.tables.tables import Table
from ferrule.errors import ConfigError
from ferrule.evals import cases_from_sessions, load_eval, run_eval
from ferrule.evals.answers import VariantRunner
from ferrule.runtime.paths import default_store
from ferrule.sessions import Sessions
from ferrule.stores import open_store

_STARTER = """\
agent: your_agent.yaml
cases: {cases}
checks:
  - calls: "{{{{calls}}}}"
  - judge: "It gives the same facts and decision as this answer: {{{{answer}}}}"
"""


@click.command("cases")
@click.argument("sessions", nargs=-1)
@click.option(
    "-o", "--out", metavar="FILE", required=True, help="A .jsonl file. New cases are added at its end."
)
@click.option("--last", type=click.IntRange(1), metavar="N", help="Take the latest N sessions.")
@store_option
def cases_command(sessions: tuple[str, ...], out: str, last: int | None, store: str | None) -> None:
    """Turn each completed run of these SESSIONS into a case, with its earlier turns and its tools' results."""
    if bool(sessions) == bool(last):
        raise ConfigError("Name the sessions, or give --last N. `ferrule sessions list` shows them.")
    if not out.lower().endswith(".jsonl"):
        raise ConfigError(f"Cases are written as JSON Lines. End the name {out} in .jsonl.")
    stored = Sessions(store or default_store())
    names = sessions or [info.id for info in reversed(stored.list(last))]
    is_new = not (os.path.exists(out) and os.path.getsize(out))
    known = set() if is_new else {str(case.get("id")) for case in Table(out, (), None, remark)}
    cases = [
        case
        for case in cases_from_sessions(stored.store, dict.fromkeys(names), on_note=remark)
        if case["id"] not in known
    ]
    if cases:
        _append(out, "".join(json.dumps(case, ensure_ascii=False) + "\n" for case in cases))
    remark(f"{out}: {counted(len(cases), 'case')} added.")
    if cases and is_new:
        remark(
            "Correct any answer that was wrong. Then save this as an evaluation, and run `ferrule eval` on it:\n"
        )
        click.echo(_STARTER.format(cases=json.dumps(out)), nl=False)


def _append(path: str, lines: str) -> None:
    # They are people's conversations, so the file is as private as the store.
    with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.seek(0)
        last = b"\n"
        for last in file:
            if b"\0" in last or last.decode(errors="ignore").encode() != last:
                raise ConfigError(f"{path} is not UTF-8, so nothing was added. Save it as UTF-8.")
        file.write(b"\n" * (not last.endswith(b"\n")) + lines.encode())


@click.command("worker")
@click.argument("file")
@click.option("--temporal", metavar="ADDRESS", required=True, help="The server.")
@click.option("--task-queue", metavar="NAME", default="ferrule", show_default=True)
@click.option("--concurrency", default=100, show_default=True, help="Runs at once, for each variant.")
@store_option
def worker_command(file: str, temporal: str, task_queue: str, concurrency: int, store: str | None) -> None:
    """Run the variants of the evaluation in FILE for `ferrule eval --temporal`."""
    from ferrule.cli.serve import show_log
    from ferrule.cli.worker import work_until_signal
    from ferrule.worker import Worker

    definition, shared = load_eval(file), open_store(store or default_store())
    agents = (variant.agent for variant in definition.variants.values() if variant.agent)
    runners = [VariantRunner(agent, definition, shared) for agent in agents]
    targets = {runner.worker_name: runner.agent for runner in runners}
    show_log("ferrule.worker", "%(asctime)s %(message)s")
    asyncio.run(work_until_signal(Worker(targets, temporal, task_queue=task_queue, concurrency=concurrency)))


class _Eval(WithSubcommands):
    subcommands = (cases_command, worker_command)


class _Stages:
    """One progress display for each variant in turn, and one for the judge."""

    def __init__(self) -> None:
        self._name: str | None = None
        self._display: Display | None = None

    def update(self, name: str, now: Progress) -> None:
        if not now.planned:
            return
        if self._display is None or name != self._name:
            self.close()
            remark(f"{name}: {now.planned:,} to run.")
            self._name, self._display = name, Display(says_start=False)
        self._display.update(now)

    def close(self) -> None:
        if self._display is not None:
            self._display.close()


@click.command("eval", cls=_Eval)
@click.argument("file")
@click.option("-o", "--out", metavar="FOLDER", help="For the answers and the page. [default: NAME.results]")
@click.option("--only", metavar="NAME", multiple=True, help="Run this variant alone. It may be repeated.")
@click.option("--limit", type=int, metavar="N", help="Only the first N cases.")
@click.option("--fresh", is_flag=True, help="Discard the answers so far, and run every case again.")
@click.option("--retry-failed", is_flag=True, help="Run again what gave no answer.")
@threshold_option
@max_drop_option
@click.option("--concurrency", type=int, metavar="N", help="Runs at once. [default: 8; embedded model: 1]")
@click.option("--rate", type=float, metavar="N", help="The most requests a minute.")
@click.option("--max-cost", type=float, metavar="USD", help="A budget for this command, the judge included.")
@click.option("--max-tokens", type=int, metavar="N", help="The same in tokens.")
@click.option("--store", metavar="PATH|URL", help="Keep each run's session there.")
@click.option(
    "--temporal", metavar="ADDRESS", help="Hand the runs to `ferrule eval worker`, which shares --store."
)
@click.option("--task-queue", metavar="NAME", help="With --temporal. [default: ferrule]")
@json_option("the report as one JSON object")
def command(file: str, out: str | None, as_json: bool, **options: Any) -> None:
    """Run the cases in FILE on each agent, prompt or model that it names, and score the answers.

    Answers are kept, so the same command again pays only for what is new or changed, even after a kill.

    \b
      ferrule eval support.yaml --threshold 90%
      ferrule eval cases --last 50 --out cases.jsonl      stored sessions as cases
      ferrule eval worker support.yaml --temporal HOST:PORT --store URL

    \b
    Exit codes: 0 done, 1 stopped by an error, 2 a mistake in the command or the files, 4 the budget is spent,
    5 a run or the judge gave no answer, 6 a score is under its limit, 130 interrupted.
    """
    definition, stages = load_eval(file), _Stages()
    if options["temporal"]:
        options["store"] = options["store"] or default_store()
    try:
        report = run_eval(
            definition, out=out or Path(file).with_suffix(".results"), on_progress=stages.update, **options
        )
    finally:
        stages.close()
    if as_json:
        print_json(report.to_dict())
    else:
        show(f"{report}\n\nThe page: {report.page}")
    exit_on(report.shortfalls)
    sys.exit(EXIT_ROWS_FAILED if report.unanswered or report.unjudged else 0)
