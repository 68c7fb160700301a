"""An MCP server as a workflow describes it: with the names of variables, and never their values."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ferrule.errors import ConfigError
from ferrule.runtime.protected import protect_key
from ferrule.runtime.secrets import protect_if_secret
from ferrule.workflow.cautions import Caution, given_ports, shown_value

if TYPE_CHECKING:
    from ferrule.mcp import MCPTools


def build(
    api_key_env: str = "", pass_env: Sequence[str] = (), sign_in: bool = False, **settings: Any
) -> MCPTools:
    """Nothing starts until its tools are listed."""
    from ferrule.mcp import MCPTools

    if api_key_env:
        protect_key(token := _variable(api_key_env))
        settings["headers"] = {"Authorization": f"Bearer {token}"}
    env = {name: _variable(name) for name in pass_env}
    for name, value in env.items():
        protect_if_secret(name, value)
    # A file from someone else must not act under the user's sign-in unasked.
    return MCPTools(env=env, oauth=sign_in, **settings)


def _variable(name: str) -> str:
    if not (value := os.environ.get(name, "").strip()):
        raise ConfigError(
            f"The variable {name} is not set. Set it in the environment that Ferrule starts in."
        )
    return value


def check(values: Mapping[str, Any], connected: Collection[str]) -> Iterator[tuple[str, str]]:
    given = given_ports(values, connected)
    if len(given & {"command", "url"}) != 1:
        yield "command", "Give either command or url."
    elif {"command", "api_key_env"} <= given:
        yield "api_key_env", "This goes with url. Name a command's variables in pass_env."
    elif {"url", "pass_env"} <= given:
        yield "pass_env", "This goes with command. Name the variable with the token in api_key_env."


def cautions(values: Mapping[str, Any], connected: Collection[str]) -> Iterator[Caution]:
    shown = partial(shown_value, values=values, connected=connected)
    if shown("command"):
        variables = shown("pass_env") and f", with the values of {shown('pass_env')}"
        yield Caution(
            "command", f"This runs as you, outside the sandbox{variables}: {shown('command')}", is_grave=True
        )
    elif shown("api_key_env"):
        yield Caution(
            "api_key_env", f"The value of {shown('api_key_env')} is sent to {shown('url')}.", is_grave=True
        )
    elif "sign_in" in given_ports(values, connected):
        yield Caution("sign_in", f"This acts under your sign-in at {shown('url')}.", is_grave=True)
    elif shown("url"):
        yield Caution("url", f"The arguments of calls are sent to {shown('url')}.")
