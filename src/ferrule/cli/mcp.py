"""`ferrule mcp`."""

import signal
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

import click

from ferrule.cli import mcp_client
from ferrule.cli.options import AgentFlags, agent_options, parse_tools, store_option
from ferrule.cli.printing import remark
from ferrule.cli.serve import access_options
from ferrule.errors import ConfigError, needs_extra


@click.group("mcp", invoke_without_command=True, subcommand_metavar="[COMMAND]")
@click.option("--http", is_flag=True, help="Serve over HTTP, at /mcp.")
@click.option("--host", help="With --http. Any other needs FERRULE_API_KEY. [default: 127.0.0.1]")
@click.option("--port", type=click.IntRange(0, 65535), help="With --http. 0: any free one. [default: 8000]")
@access_options
@agent_options
@store_option
def command(
    http: bool,
    host: str | None,
    port: int | None,
    allow_host: tuple[str, ...],
    allow_origin: tuple[str, ...],
    store: str | None,
    **options: Any,
) -> None:
    """Serve toolkits or an agent to an MCP client, by default on standard input and output.

    With --tools alone, the client gets those tools. With --agent or --model it gets one tool, which gives the
    agent a task. A call that needs approval is put to the client's user, or refused if the client cannot ask.
    """
    from ferrule.mcp import serve

    flags = AgentFlags(**options)
    has_address = host is not None or port is not None or allow_host or allow_origin
    if subcommand := click.get_current_context().invoked_subcommand:
        if http or has_address or store or flags != AgentFlags():
            raise ConfigError(f"The options before {subcommand} are for serving. Leave them out.")
        return
    if has_address and not http:
        raise ConfigError("--host, --port, --allow-host and --allow-origin go with --http.")
    served: Any
    approval: bool | list[str] | None = None
    with redirect_stdout(sys.stderr):  # An agent's module may print as it loads.
        if flags.agent or flags.model or flags.base_url:
            served = flags.build(store)
        elif store or replace(flags, tools=None, ask=None) != AgentFlags():
            raise ConfigError("Only --tools and --ask apply without an agent. Add --agent or --model.")
        elif served := parse_tools(flags.tools or ""):
            approval = flags.approval
        else:
            raise ConfigError("There is nothing to serve. Try: ferrule mcp --tools files,shell")
    if http:
        with needs_extra("server", "Serving MCP over HTTP"):
            from ferrule.cli.mcp_http import serve_http
        host, port = "127.0.0.1" if host is None else host, 8000 if port is None else port
        serve_http(served, approval, host, port, allow_host, allow_origin)
        return
    if sys.stdin is None:
        raise ConfigError(
            "Standard input is closed, and a client would write to it. Let the client start this."
        )
    if sys.stdin.isatty():
        remark("Waiting for an MCP client on standard input. Ctrl-C ends it.")
    # A read of standard input cannot be cancelled. Child processes end by themselves when this one does.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    serve(served, approval=approval)


for _subcommand in (mcp_client.login, mcp_client.logout, mcp_client.list_offers):
    command.add_command(_subcommand)
