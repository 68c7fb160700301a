"""A job from start to end: claim the output, read the input, run what is left, and tidy up."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, Unpack

from ferrule.agent import Agent
from ferrule.batch.columns import RowTemplate
from ferrule.batch.options import BatchOptions, Progress, check_options
from ferrule.batch.output import Output, journal_path
from ferrule.batch.plan import Plan, fingerprint
from ferrule.batch.reading.tables import Table
from ferrule.batch.runner import Runner
from ferrule.errors import ConfigError, StoreError
from ferrule.runtime.blocking import on_callers_thread, run_blocking
from ferrule.runtime.threads import in_thread
from ferrule.stores import SqliteStore

Rows: TypeAlias = str | os.PathLike[str] | Iterable[Mapping[str, Any]]


async def arun_batch(
    agent: Agent, rows: Rows, *, prompt: str, out: str | os.PathLike[str], **options: Unpack[BatchOptions]
) -> Progress:
    """Answer `prompt` for each row that has no outcome in `out` yet.

    A row's failure is recorded. What stops the whole job is raised, and the same call goes on from there.
    """
    return await run_job(agent, rows, prompt, out, options)


def run_batch(
    agent: Agent, rows: Rows, *, prompt: str, out: str | os.PathLike[str], **options: Unpack[BatchOptions]
) -> Progress:
    """The blocking form of `arun_batch`."""
    return run_blocking(arun_batch(agent, rows, prompt=prompt, out=out, **options))


async def run_job(
    agent: Agent,
    rows: Rows,
    prompt: str,
    out: str | os.PathLike[str],
    options: BatchOptions,
    origin: dict[str, Any] | None = None,
) -> Progress:
    """`origin` tells `ferrule resume` how to build the agent for a paused row."""
    if not (isinstance(agent, Agent) and isinstance(prompt, str) and isinstance(out, str | os.PathLike)):
        raise ConfigError("Call it as run_batch(Agent(...), rows, prompt='{{text}}', out='results.jsonl').")
    check_options(options)
    output = Output(os.fspath(out))
    plan = Plan(output, RowTemplate(prompt), fingerprint(agent, prompt), options)
    own_store = (
        None if agent.store.durable or options.get("temporal") else SqliteStore(journal_path(output.path))
    )
    runner = Runner(agent.replace(store=own_store or agent.store), plan, origin)

    def prepare() -> None:
        table = _as_rows(rows, plan)
        output.claim()
        plan.read(table)
        output.begin()

    def finish() -> None:
        if own_store is not None:
            own_store.close()
        output.close(complete=0 < plan.progress.completed == plan.progress.total)

    try:
        try:
            await on_callers_thread(prepare)  # There, rows from the caller's own database cursor can be read.
            return await runner.run()
        finally:
            await in_thread(finish)
    except OSError as error:
        raise StoreError(
            f"Cannot use {error.filename or output.path}: {error.strerror or error}. Check the path, "
            "its permissions and the free space, and close any program that has it open. Then start again."
        ) from error


def _as_rows(rows: Rows, plan: Plan) -> Iterable[Any]:
    if isinstance(rows, str | os.PathLike):
        path, out = os.path.expanduser(rows), plan.output.path
        if os.path.exists(path) and os.path.exists(out) and os.path.samefile(path, out):
            raise ConfigError(f"{path} is both the input and the output. Choose another output.")
        note = plan.options.get("on_note") or (lambda text: None)
        return Table(
            path, plan.template.names, plan.options.get("sheet"), note, odd_rows=plan.options.get("odd_rows")
        )
    if hasattr(rows, "iterrows"):
        raise ConfigError("Give a data frame's rows as dicts: frame.to_dict('records').")
    if isinstance(rows, Mapping) or not isinstance(rows, Iterable):
        raise ConfigError(f"Give the rows as a path or a list of dicts, not as {type(rows).__name__}.")
    return rows
