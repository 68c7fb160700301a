"""`ferrule studio`."""

import os
import socket
import threading
import webbrowser
from dataclasses import replace
from typing import Any

import click

from ferrule.cli.chat.defaults import default_tools
from ferrule.cli.options import AgentFlags, agent_options, import_nodes, nodes_option, store_option
from ferrule.cli.printing import remark
from ferrule.errors import ConfigError, suggest
from ferrule.runtime.paths import default_store

HOST = "127.0.0.1"
USUAL_PORT = 7707
ASKED_BY_DEFAULT = "write,execute"
# These draw in the terminal, where they would cover the link, and run no JavaScript.
_TEXT_BROWSERS = ("www-browser", "links", "elinks", "lynx", "w3m")


@click.command("studio")
@click.argument("folder", default=".", type=click.Path(exists=True, file_okay=False))
@click.option("--port", type=click.IntRange(0, 65535), help=f"[default: {USUAL_PORT}, else any free one]")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@click.option(
    "--graph", "graphs", metavar="MODULE:NAME", multiple=True, help="A compiled graph to run and read."
)
@nodes_option
@agent_options
@store_option
def command(
    folder: str,
    port: int | None,
    no_browser: bool,
    graphs: tuple[str, ...],
    nodes: tuple[str, ...],
    store: str | None,
    **options: Any,
) -> None:
    """Edit and run the workflows in FOLDER, chat with an agent that works there, and read past sessions.

    The flags that describe an agent are for the chat. Its tools are those of `ferrule chat` and ask_user,
    and those that change anything ask first, unless --tools, --ask or --agent says otherwise.
    """
    from ferrule.server import serve
    from ferrule.server.studio import Studio, create_studio
    from ferrule.server.studio.folder import Folder
    from ferrule.server.studio.static import check_page

    check_page()
    import_nodes(nodes)
    loaded = _load_graphs(graphs)
    flags = _with_absolute_paths(AgentFlags(**options))
    store = store or (None if flags.agent else default_store())
    if store and ":" not in store:  # Not a URL, nor :memory:.
        store = _absolute(store)
    try:
        os.chdir(folder)  # Tools, skills and the paths in workflows all start from the working directory.
    except OSError as error:
        raise ConfigError(f"Cannot enter {folder}: {error.strerror}. Choose another folder.") from error
    flags = _with_defaults(flags, store)
    studio = Studio(
        Folder("."),
        flags.build(store, attended=True),
        flags.origin(attended=True),
        lambda origin: AgentFlags().over(origin).build(store, attended=origin.get("attended", False)),
        loaded,
    )

    def ready(url: str) -> None:
        # A browser sends what follows # to no server, so it reaches no log and no Referer.
        remark(f"The studio for {studio.folder.root} is at this private link. Ctrl-C stops it.")
        click.echo(f"{url}/#token={studio.token}")
        if not no_browser:
            threading.Thread(target=_open, args=[f"{url}/#ticket={studio.ticket}"], daemon=True).start()

    serve(create_studio(studio), HOST, _usual_port() if port is None else port, ready)


def _load_graphs(references: tuple[str, ...]) -> dict[str, Any]:
    from ferrule.agentfile import load_module
    from ferrule.graph import CompiledGraph

    graphs = {}
    for reference in references:
        source, _, name = reference.rpartition(":")
        if not source or name in graphs:
            raise ConfigError(
                f"--graph takes MODULE:NAME or FILE.py:NAME, each NAME once, not {reference!r}."
            )
        found = {key: it for key, it in vars(load_module(source)).items() if isinstance(it, CompiledGraph)}
        if name not in found:
            raise ConfigError(f"{source} has no compiled graph named {name!r}. {suggest(name, found)}")
        graphs[name] = found[name]
    return graphs


def _with_absolute_paths(flags: AgentFlags) -> AgentFlags:
    """Files are named from where the command was typed, which may not be FOLDER."""
    is_file = flags.agent and (os.path.exists(flags.agent) or ".py:" in flags.agent)
    agent = _absolute(flags.agent) if flags.agent and is_file else flags.agent
    return replace(flags, agent=agent, schema=flags.schema and _absolute(flags.schema))


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _with_defaults(flags: AgentFlags, store: str | None) -> AgentFlags:
    """They are written out as flags, so that `ferrule resume` builds the same agent."""
    if flags.ask is None and not (flags.agent and flags.build(store).settings["approval"] is not None):
        flags = replace(flags, ask=ASKED_BY_DEFAULT)
    if flags.agent or flags.tools is not None:
        return flags
    return replace(
        flags, tools=",".join(dict.fromkeys([*default_tools(flags.model, remark).split(","), "ask"]))
    )


def _usual_port() -> int:
    """The same one each time, where possible, because a browser keeps a page's settings by port."""
    try:
        socket.create_server((HOST, USUAL_PORT)).close()
    except OSError:
        return 0
    return USUAL_PORT


def _open(link: str) -> None:
    try:
        is_usable = os.path.basename(webbrowser.get().name) not in _TEXT_BROWSERS
    except webbrowser.Error:
        is_usable = False
    if not (is_usable and webbrowser.open(link)):
        remark("No browser could be started. Open the link yourself.")
