"""`ferrule serve`, and what `ferrule worker` shares with it."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ferrule.cli.options import AgentFlags, agent_options, import_nodes, nodes_option, store_option, together
from ferrule.cli.printing import remark
from ferrule.errors import ConfigError

if TYPE_CHECKING:
    from ferrule.server import Access

_POSITIVE = click.IntRange(1)

access_options = together(
    click.option(
        "--allow-host", metavar="NAME", multiple=True, help="A name by which clients reach the server."
    ),
    click.option(
        "--allow-origin", metavar="URL", multiple=True, help="A site whose pages may call the server."
    ),
)
hosting_options = together(
    click.argument("agents", metavar="[AGENT]...", nargs=-1),
    click.option(
        "--workflow", "workflows", metavar="FILE", multiple=True, help="A workflow file to run too."
    ),
    nodes_option,
    click.option(
        "--task-queue", metavar="NAME", default="ferrule", show_default=True, help="Its name in Temporal."
    ),
    agent_options,
    store_option,
)
"""What a server and its workers are both told."""


@click.command("serve")
@click.option("--host", default="127.0.0.1", show_default=True, help="Any other needs FERRULE_API_KEY.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0: any free one."
)
@access_options
@click.option("--deployment", metavar="NAME", help="Servers that share it pick up each other's runs.")
@click.option("--max-runs", type=_POSITIVE, help="Runs under way at once. [default: 1000]")
@click.option("--max-requests", type=_POSITIVE, help="Open requests and streams. [default: 2000]")
@click.option("--max-body-mb", type=_POSITIVE, help="The largest request. [default: 20]")
@click.option("--rate", type=_POSITIVE, help="Requests a minute for each key. [default: 6000]")
@click.option(
    "--grace", type=click.FloatRange(0), help="Seconds that a shutdown waits for runs. [default: 25]"
)
@click.option("--temporal", metavar="ADDRESS", help="Hand the runs to workers, which share --store.")
@hosting_options
def command(
    agents: tuple[str, ...],
    workflows: tuple[str, ...],
    nodes: tuple[str, ...],
    host: str,
    port: int,
    allow_host: tuple[str, ...],
    allow_origin: tuple[str, ...],
    deployment: str | None,
    max_runs: int | None,
    max_requests: int | None,
    max_body_mb: int | None,
    rate: int | None,
    grace: float | None,
    temporal: str | None,
    task_queue: str,
    store: str | None,
    **options: Any,
) -> None:
    """Serve agents and workflows over HTTP. Each AGENT is an agent file or MODULE:NAME.

    The flags that describe an agent apply to every one. With nothing named, they make one called "agent".
    """
    from ferrule.server import Limits, create_app, serve
    from ferrule.server.jobs import LocalRunner, Runner

    given: dict[str, Any] = {
        "runs": max_runs,
        "open_requests": max_requests,
        "body_bytes": max_body_mb and max_body_mb << 20,
        "requests_per_minute": rate,
        "grace_seconds": grace,
    }
    access = access_for(host, allow_host, allow_origin)
    flags = AgentFlags(**options)
    served, origins = load_agents(agents, flags, store, default=not workflows)
    runner: Runner
    if temporal:
        from ferrule.server.temporal import TemporalRunner

        runner = TemporalRunner(temporal, task_queue=task_queue)
    else:
        runner = LocalRunner(model=flags.build_model() if workflows else None)
    app = create_app(
        served,
        load_workflows(workflows, nodes),
        store=store,
        access=access,
        limits=Limits(**{name: value for name, value in given.items() if value is not None}),
        deployment=deployment,
        runner=runner,
    )
    app.runs.origins = origins

    def ready(url: str) -> None:
        names = ", ".join(name for group in app.runs.targets.values() for name in group)
        remark(f"Serving {names} at {url}")

    show_log("ferrule.server")
    serve(app, host, port, ready)


def access_for(host: str, allowed_hosts: Sequence[str], allowed_origins: Sequence[str]) -> "Access":
    """Who may call a server that listens on `host`. Beyond loopback, this raises unless there is a key."""
    from ferrule.runtime.net import is_loopback
    from ferrule.server import Access
    from ferrule.server.hosting import check_address

    access = Access(hosts=allowed_hosts, origins=allowed_origins)
    check_address(host, access)
    if allowed_hosts or is_loopback(host.strip("[]")):
        return access
    return replace(access, hosts=["*"])  # We do not know its names, and the key keeps other sites out.


def show_log(name: str, format: str = "%(message)s") -> None:
    handler, log = logging.StreamHandler(), logging.getLogger(name)
    handler.setFormatter(logging.Formatter(format, "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False


def hosted_name(agent: Any, flags: AgentFlags) -> str:
    """What servers, workers and batches all call an agent: its own name, else the NAME of MODULE:NAME."""
    return agent.name or (flags.agent or "agent").rpartition(":")[2]


def load_agents(
    agents: tuple[str, ...], flags: AgentFlags, store: str | None, *, default: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The agents and their origins, by name. With `default`, the flags make one if none is named."""
    references: list[str | None] = [*agents, *filter(None, [flags.agent])]
    served, origins = {}, {}
    for reference in references or ([None] if default else []):
        described = replace(flags, agent=reference)
        agent = described.build(store)
        name = hosted_name(agent, described)
        if name in served:
            raise ConfigError(f"Two agents are named {name!r}. Give each a name of its own.")
        served[name], origins[name] = agent, described.origin(attended=False)
    return served, origins


def load_workflows(paths: tuple[str, ...], nodes: tuple[str, ...]) -> dict[str, Any]:
    """By the file's stem, which makes a better part of a URL than the workflow's title."""
    from ferrule.workflow import Workflow

    import_nodes(nodes)
    loaded: dict[str, Any] = {}
    for path in paths:
        if (name := Path(path).stem) in loaded:
            raise ConfigError(f"Two workflow files are named {name!r}. Rename one.")
        loaded[name] = workflow = Workflow.load(path)
        # Only warnings, since a caller may supply the missing inputs.
        for problem in workflow.check():
            remark(f"Warning: {problem}")
    return loaded
