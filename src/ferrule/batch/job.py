"""A job from start to end: claim the output, read the input, run what is left, and tidy up."""

import os
import sqlite3
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeAlias, Unpack

from ferrule.agent import Agent
from ferrule.batch.fingerprint import fingerprint
from ferrule.batch.options import BatchOptions, JobSetup, Progress, check_options
from ferrule.batch.output import Output, journal_path
from ferrule.batch.plan import BatchPlan
from ferrule.batch.request import RowRequests
from ferrule.batch.runner import Runner
from ferrule.documents.tables.tables import Table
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
    return await run_job(agent, rows, prompt, out, options, JobSetup())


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
    setup: JobSetup,
) -> Progress:
    if not (isinstance(agent, Agent) and isinstance(prompt, str) and isinstance(out, str | os.PathLike)):
        raise ConfigError("Call it as run_batch(Agent(...), rows, prompt='{{text}}', out='results.jsonl').")
    check_options(options)
    output = Output(os.fspath(out), setup.spending)
    requests = RowRequests(prompt, options, setup.state_for)
    job = fingerprint(agent, [prompt, requests.columns] if requests.columns else prompt, setup.code)
    plan = BatchPlan(output, requests, job, options, setup)
    own_store = (
        None if agent.store.durable or options.get("temporal") else SqliteStore(journal_path(output.path))
    )
    runner = Runner(agent.replace(store=own_store or agent.store), plan)

    def prepare() -> None:
        _refuse_own_output(rows, output.path)
        table = as_rows(rows, requests.template.names, options, output.path)
        output.claim()
        plan.read(table)
        output.begin(plan.amended)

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
    except sqlite3.Error as error:
        raise StoreError(
            f"Cannot use the answers set aside in {output.folder}: {error}. Check the free space, "
            "or delete replaced.db there."
        ) from error


def _refuse_own_output(rows: Rows, out: str) -> None:
    path = os.path.expanduser(rows) if isinstance(rows, str | os.PathLike) else ""
    if os.path.exists(path) and os.path.exists(out) and os.path.samefile(path, out):
        raise ConfigError(f"{path} is both the input and the output. Choose another output.")


def as_rows(rows: Rows, wanted: Collection[str], options: BatchOptions, output: str = "") -> Iterable[Any]:
    """`wanted` are names that a table's header is likely to hold."""
    if isinstance(rows, str | os.PathLike):
        path, note = os.path.expanduser(rows), options.get("on_note") or (lambda text: None)
        if os.path.isdir(path):
            from ferrule.documents.tables.folders import folder_rows

            return folder_rows(path, output, note)
        return Table(
            path,
            wanted,
            options.get("sheet"),
            note,
            options.get("encoding"),
            odd_rows=options.get("odd_rows"),
        )
    if hasattr(rows, "iterrows"):
        raise ConfigError("Give a data frame's rows as dicts: frame.to_dict('records').")
    if isinstance(rows, Mapping) or not isinstance(rows, Iterable):
        raise ConfigError(f"Give the rows as a path or a list of dicts, not as {type(rows).__name__}.")
    return rows
