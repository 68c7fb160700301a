"""`ferrule mcp login`, `logout` and `list`: the commands about other people's servers."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from ferrule.cli.options import together
from ferrule.cli.printing import print_table, remark
from ferrule.errors import ConfigError, suggest
from ferrule.text.safe import one_line

if TYPE_CHECKING:
    from ferrule.mcp import MCPTools

_config = click.option(
    "--config", metavar="FILE", help="The mcpServers file, or agent file, that names SERVER."
)
_server = together(click.argument("server"), _config)


def _find(server: str, config: str | None) -> MCPTools:
    from ferrule.mcp import MCPTools

    if config is None:
        if "://" not in server:
            raise ConfigError(
                "Give an address such as https://example.com/mcp, or a name with --config FILE."
            )
        return MCPTools(url=server)
    named = {toolkit.name: toolkit for toolkit in MCPTools.from_config(config)}
    if server not in named:
        raise ConfigError(f"{config} has no server {server!r}. {suggest(server, named)}")
    return named[server]


def _list_servers(config: str) -> None:
    """None of them is started or contacted."""
    from ferrule.mcp import MCPTools

    rows = [[one_line(toolkit.name), one_line(toolkit.location)] for toolkit in MCPTools.from_config(config)]
    if not rows:
        raise ConfigError(f"{config} has no server that is switched on. Add one under mcpServers.")
    print_table(rows)
    remark("To see what one of them offers, add its name to this command.")


def _paste(url: str) -> str:
    remark(f"Open this address in any browser, and sign in:\n\n{url}\n")
    remark("The browser then goes to a page that does not load. Paste that page's address here.")
    return str(click.prompt("Address", err=True))


@click.command()
@_server
@click.option("--scope", multiple=True, help="A permission to ask for, on top of the usual ones.")
@click.option("--no-browser", is_flag=True, help="Sign in on another machine, and paste an address here.")
def login(server: str, config: str | None, scope: tuple[str, ...], no_browser: bool) -> None:
    """Sign in to SERVER, an address or a name, and keep the tokens."""
    toolkit = _find(server, config)
    try:
        toolkit.login(scopes=scope, browser=_paste if no_browser else None)
    finally:
        toolkit.close()
    remark("Signed in.")


@click.command()
@_server
def logout(server: str, config: str | None) -> None:
    """Delete the tokens for SERVER."""
    remark("Signed out." if _find(server, config).logout() else "There was no sign-in for that address.")


@click.command("list")
@click.argument("server", required=False)
@_config
def list_offers(server: str | None, config: str | None) -> None:
    """Show the tools, resources and prompts of SERVER. With --config alone, show the file's servers."""
    if server is None and config is not None:
        _list_servers(config)
        return
    with _find(server or "", config) as toolkit:
        rows = [("tool", tool.name, tool.description) for tool in toolkit]
        rows += [("resource", one.uri, one.description or one.name) for one in toolkit.list_resources()]
        for prompt in toolkit.list_prompts():
            rows.append(("prompt", f"{prompt.name}({', '.join(prompt.arguments)})", prompt.description))
    print_table([[kind, one_line(name, 200), one_line(about)] for kind, name, about in rows])
    for problem in toolkit.problems:
        remark(problem)
