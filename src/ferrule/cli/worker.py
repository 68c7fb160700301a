"""`ferrule worker`."""

from __future__ import annotations

import asyncio
import logging
import signal
from typing import TYPE_CHECKING, Any

import click

from ferrule.cli.options import AgentFlags
from ferrule.cli.serve import hosting_options, load_agents, load_workflows, show_log
from ferrule.errors import ConfigError
from ferrule.runtime.paths import default_store
from ferrule.stores import open_store

if TYPE_CHECKING:
    from ferrule.worker import Worker


@click.command("worker")
@click.option(
    "--temporal",
    metavar="ADDRESS",
    envvar="TEMPORAL_ADDRESS",
    default="127.0.0.1:7233",
    help="The server. [default: TEMPORAL_ADDRESS, else 127.0.0.1:7233]",
)
@click.option(
    "--concurrency", default=100, show_default=True, help="Runs at once, for each agent or workflow."
)
@click.option("--grace", default=20.0, show_default=True, help="Seconds that a shutdown waits for runs.")
@hosting_options
def command(
    agents: tuple[str, ...],
    workflows: tuple[str, ...],
    nodes: tuple[str, ...],
    temporal: str,
    task_queue: str,
    concurrency: int,
    grace: float,
    store: str | None,
    **options: Any,
) -> None:
    """Run agents and workflows from a Temporal task queue. Each AGENT is an agent file or MODULE:NAME.

    The flags that describe an agent apply to every one. With nothing named, they make one called "agent".
    SIGTERM or Ctrl-C lets the runs under way finish, and a second one ends the process at once.
    """
    from ferrule.worker import Worker

    flags = AgentFlags(**options)
    targets = load_agents(agents, flags, store, default=not workflows)[0]
    # As in a server, workflows keep their sessions where the agents do.
    journals = open_store(next((agent.store for agent in targets.values()), store or default_store()))
    for name, workflow in load_workflows(workflows, nodes).items():
        workflow.store = journals
        if targets.setdefault(name, workflow) is not workflow:
            raise ConfigError(f"An agent and a workflow are both named {name!r}. Rename one.")
    model = flags.build_model() if workflows else None
    worker = Worker(
        targets, temporal, task_queue=task_queue, concurrency=concurrency, grace_seconds=grace, model=model
    )
    show_log("ferrule.worker", "%(asctime)s %(message)s")
    # It repeats our warnings, with less to say.
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)
    asyncio.run(work_until_signal(worker))


async def work_until_signal(worker: Worker) -> None:
    loop, signals = asyncio.get_running_loop(), (signal.SIGINT, signal.SIGTERM)

    def stop() -> None:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        worker.stop()

    for number in signals:  # Windows has no add_signal_handler.
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop))
    await worker.run()
