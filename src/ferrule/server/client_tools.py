"""Tools that a client offers for one run and runs itself. To the agent they are external tools."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ferrule.errors import ConfigError
from ferrule.run.runnable import Runnable
from ferrule.tools.base import Tool

MAX_CLIENT_TOOLS = 128


def client_settings(
    agent: Runnable[Any, Any], tools: Sequence[dict[str, Any]], **more: Any
) -> dict[str, Any] | None:
    """What is stored with the run's start, so that whichever process goes on with it offers the same."""
    if len(tools) > MAX_CLIENT_TOOLS:
        raise ConfigError(f"A client may offer at most {MAX_CLIENT_TOOLS} tools. Send fewer.")
    taken, definitions = {name for toolset in agent.toolsets() for name in toolset.by_name}, {}
    for given in tools:
        tool = Tool(given["name"], given.get("description") or "", given.get("parameters"), external=True)
        if tool.name in definitions or (tool.name in taken and not _is_external(agent, tool.name)):
            raise ConfigError(f"The name of the client's tool {tool.name!r} is taken. Give it another.")
        definitions[tool.name] = {
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
        }
    settings = {key: value for key, value in {"tools": [*definitions.values()], **more}.items() if value}
    if agent.kind == "graph" and settings.keys() & {"tools", "tool_choice"}:
        raise ConfigError(
            "A graph's nodes have their own tools, and take none from a client. Leave them out."
        )
    return settings or None


def _is_external(agent: Runnable[Any, Any], name: str) -> bool:
    return all(toolset.by_name[name].external for toolset in agent.toolsets() if name in toolset.by_name)
