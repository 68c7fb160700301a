"""`ferrule mcp`."""

import signal
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

import click

from ferrule.cli.options import AgentFlags, agent_options, parse_tools, store_option
from ferrule.cli.printing import remark
from ferrule.errors import ConfigError


@click.command("mcp")
@agent_options
@store_option
def command(store: str | None, **options: Any) -> None:
    """Serve toolkits or an agent to an MCP client, on standard input and output.

    With --tools alone, the client gets those tools. With --agent or --model it gets one tool, which gives the
    agent a task. A call that needs approval is put to the client's user, or refused if the client cannot ask.
    """
    from ferrule.mcp import serve

    flags = AgentFlags(**options)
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
    if sys.stdin is None:
        raise ConfigError(
            "Standard input is closed, and a client would write to it. Let the client start this."
        )
    if sys.stdin.isatty():
        remark("Waiting for an MCP client on standard input. Ctrl-C ends it.")
    # A read of standard input cannot be cancelled. Child processes end by themselves when this one does.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    serve(served, approval=approval)
