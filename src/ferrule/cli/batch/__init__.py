"""`ferrule batch`."""

import sys
from dataclasses import asdict, replace
from typing import IO, Any, cast

import click

from ferrule.batch import BatchOptions, read_results
from ferrule.batch.job import run_job
from ferrule.batch.options import JobSetup
from ferrule.batch.output import journal_path
from ferrule.batch.scoring.files import score_outcomes
from ferrule.batch.scoring.wording import below_threshold
from ferrule.cli import EXIT_PAUSED
from ferrule.cli.batch import scores
from ferrule.cli.batch.progress import Display, summarise
from ferrule.cli.options import MAX_INPUT_BYTES, AgentFlags, agent_options
from ferrule.cli.outcome import resume_command
from ferrule.cli.printing import print_json, remark
from ferrule.errors import ConfigError
from ferrule.runtime.blocking import run_blocking
from ferrule.text.decoding import decode_text

EXIT_ROWS_FAILED = 5

# These two of the agent's flags are the job's here, and not each run's.
_BUDGETS = {"max_tokens": "of tokens", "max_cost": "in US dollars"}


class WithSubcommands(click.Command):
    subcommands: tuple[click.Command, ...] = ()

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        """A group cannot also take a file, so their names are picked out here."""
        for other in (one for one in self.subcommands if args[:1] == [one.name]):
            return other.make_context(f"{info_name} {args[0]}", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


class _Batch(WithSubcommands):
    subcommands = (scores.score_command, scores.compare_command)


@click.command("batch", cls=_Batch)
@click.argument("file")
@click.option("--prompt", metavar="TEXT", help="With {{column}} where a row's cell goes.")
@click.option("--prompt-file", type=click.File("rb"), help="A file that holds the prompt.")
@click.option(
    "-o", "--out", metavar="FILE", required=True, help="JSON Lines, unless it ends in .xlsx, .csv or .tsv."
)
@click.option("--sheet", metavar="NAME", help="The sheet of an xlsx file.")
@click.option("--encoding", metavar="NAME", help="Of a text file, such as cp1252. [default: detected]")
@click.option("--odd-rows", type=click.Choice(["skip", "keep"]), help="For rows of totals or of units.")
@click.option("--history-column", metavar="NAME", help="The column with each row's earlier turns, as JSON.")
@click.option("--user-column", metavar="NAME", help="The column with each row's user.")
@click.option("--deps-column", metavar="NAME", help="The column with each row's deps, as JSON.")
@click.option("--limit", type=int, metavar="N", help="A trial: only the first N rows, with an estimate.")
@click.option("--concurrency", type=int, metavar="N", help="Rows at once. [default: 8; embedded model: 1]")
@click.option("--rate", type=float, metavar="N", help="The most requests a minute.")
@click.option("--retry-failed", is_flag=True, help="Run the failed rows again.")
@click.option(
    "--redo-changed", is_flag=True, help="Run again the rows whose input, prompt or agent has changed."
)
@agent_options
@click.option(
    "--store", metavar="PATH", help="Where the rows' sessions are kept. [default: beside the output]"
)
@click.option("--temporal", metavar="ADDRESS", help="Hand the rows to workers, which share --store.")
@click.option("--task-queue", metavar="NAME", help="With --temporal. [default: ferrule]")
@scores.scoring_options
def command(
    file: str,
    prompt: str | None,
    prompt_file: IO[bytes] | None,
    out: str,
    store: str | None,
    scorer: str | None,
    field: str | None,
    threshold: float | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Answer a prompt for each row of FILE: CSV, TSV, xlsx, JSON, JSON Lines or a folder of documents.

    The same command again goes on where it stopped, even after a kill.

    \b
      ferrule batch reviews.csv --prompt "Good or bad? {{review}}" --out results.jsonl
      ferrule batch score results.jsonl --expected label
      ferrule batch compare old.jsonl new.jsonl --expected label

    \b
    Exit codes: 0 done, 1 stopped by an error, 2 a mistake in the command or the input,
    3 rows wait for a decision, 4 the budget is spent, 5 rows failed, 6 the score is under
    the threshold, 130 interrupted.
    """
    prompt = _read_prompt(prompt, prompt_file)
    options = cast(
        BatchOptions, {key: given.pop(key) for key in BatchOptions.__optional_keys__ & given.keys()}
    )
    expected = options["expected"]
    against = scores.read_scorer(expected, scorer) if expected or scorer or field or threshold else None
    if options["temporal"]:
        _refuse_agent_flags(given)
    flags = AgentFlags(**given)
    flags = flags if flags.agent or flags.tools else replace(flags, tools="none")
    agent = flags.build(store or (None if options["temporal"] else ":memory:"))
    if options["temporal"]:
        from ferrule.cli.serve import hosted_name

        agent = agent.replace(name=hosted_name(agent, flags))
    display = Display()
    options["on_progress"], options["on_note"] = display.update, remark
    try:
        progress = run_blocking(
            run_job(agent, file, prompt, out, options, JobSetup(flags.origin(attended=False)))
        )
    finally:
        display.close()
        if display.latest:
            kept_in = store if agent.store.durable else journal_path(out)
            summarise(display.latest, out, lambda session: resume_command(session, agent, kept_in))
    current = (outcome for outcome in read_results(out) if outcome.job == progress.job)
    score = run_blocking(score_outcomes(current, out, against, field)) if against else None
    if as_json:
        more = {"remaining": progress.remaining, "estimated_cost": progress.estimated_cost}
        print_json(asdict(progress) | more | {"score": score and score.to_dict()})
    elif score:
        scores.print_score(out, score)
    scores.exit_on(below_threshold(out, score, threshold) if score else [])
    sys.exit(EXIT_ROWS_FAILED if progress.failed else EXIT_PAUSED if progress.paused else 0)


def _refuse_agent_flags(flags: dict[str, Any]) -> None:
    """Otherwise the results would seem to be those of an agent that never ran."""
    given = [f"--{name.replace('_', '-')}" for name, value in flags.items() if value and name != "agent"]
    if given:
        raise ConfigError(
            f"Workers run their own copy of the agent, which {' and '.join(given)} would not change. "
            "Make the change in the agent's file, and restart the workers."
        )


def _read_prompt(text: str | None, file: IO[bytes] | None) -> str:
    if text is not None and file is None:
        return text
    if text is not None or file is None:
        raise ConfigError("Give --prompt or --prompt-file, as in: --prompt 'Translate: {{text}}'")
    data = file.read(MAX_INPUT_BYTES + 1)
    if len(data) > MAX_INPUT_BYTES:
        raise ConfigError(f"The prompt's file is over {MAX_INPUT_BYTES >> 20} MB. Shorten it.")
    return decode_text(data).replace("\r\n", "\n")


for _option in command.params:
    if isinstance(_option, click.Option) and _option.name in _BUDGETS:
        _option.help = f"A budget {_BUDGETS[_option.name]} for the whole job, across restarts."
