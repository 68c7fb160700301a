"""A node for each toolkit. What passes along the edge is a description, which the Agent node builds."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from inspect import Parameter
from typing import Annotated, Any

from pydantic import PlainValidator

from ferrule.errors import ConfigError, suggest
from ferrule.runtime.protected import protect_key
from ferrule.text.safe import one_line
from ferrule.toolkits.registry import TOOLKITS, build_toolkit, toolkit_settings
from ferrule.tools.toolkit import Toolkit, as_tool
from ferrule.workflow.cautions import Caution, leaves_working_directory
from ferrule.workflow.nodes import mcp
from ferrule.workflow.ports import NO_DEFAULT, Port, PortOptions
from ferrule.workflow.registry import NodeType, Signature, built_in, register
from ferrule.workflow.secrets import find_secret

# Skills would make a workflow depend on the folder that it runs in. Rulesets do their job here.
NODE_NAMES = {toolkit: name for toolkit, name in TOOLKITS.items() if toolkit != "skills"}

_DESCRIPTIONS = {
    "notes": "Notes that last from one run to the next.",
    "knowledge": "Search your documents, and cite them.",
    "ask": "Let the model ask the user a question, and wait for the answer.",
    "calculator": "Arithmetic.",
    "files": "Read, search and change files, by default in the working directory.",
    "shell": "Run commands in the sandbox.",
    "python": "Run Python in the sandbox.",
    "http": "Fetch from and post to public web addresses.",
    "sql": "Query a SQLite or Postgres database.",
    "search": "Search the web with DuckDuckGo.",
    "finance": "Prices and company figures from Yahoo Finance.",
}
_COMMON = {
    "include": "Only the tools with these names.",
    "exclude": "Not the tools with these names.",
    "approval": "Names of effects and tools whose calls wait for a person.",
}
_UNSTATED_DEFAULTS = {"sandbox": True, "network": False, "checkpoints": True}
_HARMLESS_EMBEDDERS = ("local", "auto", "none")
_LOCATIONS = {"workspace", "read_paths", "write_paths", "allowed_paths", "path", "paths", "index", "url"}
_UNCONFINING = {"sandbox", "python", "allow_secrets"}
_WIDENING = {
    *_LOCATIONS,
    *_UNCONFINING,
    *("network", "env", "allowed_domains", "trust_proxy", "url_env", "embedder", "checkpoints"),
}


@dataclass(frozen=True)
class ToolkitValue:
    toolkit: str
    settings: dict[str, Any] = field(default_factory=dict)

    def build(self, opened: AsyncExitStack | None = None) -> Toolkit:
        """`opened` gets what must be closed when the agent is done."""
        settings = dict(self.settings)
        if self.toolkit == "mcp":
            server = mcp.build(**settings)
            if opened:
                opened.push_async_callback(server.aclose)
            return server
        if self.toolkit == "code":
            from ferrule.toolkits import CodeMode

            inner = [t.build(opened) if isinstance(t, ToolkitValue) else t for t in settings.pop("tools")]
            return CodeMode(inner, **settings)
        if variable := settings.pop("url_env", None):
            settings["url"] = os.environ.get(variable, "").strip()
            if not settings["url"]:
                raise ConfigError(f"The variable {variable} is not set. Put the database's URL in it.")
            protect_key(settings["url"])
        return build_toolkit(self.toolkit, settings)


def _read_tools(value: Any) -> Any:
    if isinstance(value, str):
        for toolkit, name in NODE_NAMES.items():
            if value.strip() in (toolkit, name):
                return ToolkitValue(toolkit)
        raise ValueError(f"Workflows have no such toolkit. {suggest(value, NODE_NAMES)}")
    if isinstance(value, Mapping):
        raise ValueError("This takes a toolkit's name. For one with settings, connect its node")
    return value if isinstance(value, ToolkitValue | Toolkit) else as_tool(value)


Tools = Annotated[
    list[Annotated[Any, PlainValidator(_read_tools, json_schema_input_type=str)]],
    PortOptions("Toolkit nodes, or names such as calculator.", many=True, type="tools"),
]


def _port(name: str, parameter: Parameter) -> Port:
    """Forms and files hold paths as text."""
    hint, default = parameter.annotation, _UNSTATED_DEFAULTS.get(name, parameter.default)
    if name == "embedder":
        hint = str
    elif "Iterable" in str(hint):
        default = None if default is False else default
        hint = Annotated[list[str], PortOptions(many=True)]
    elif "Mapping" in str(hint):
        hint = dict[str, Any]
    elif "PathLike" in str(hint):
        hint = str
    return Port(name, hint, NO_DEFAULT if default is parameter.empty else default)


def _signature(toolkit: str) -> Signature:
    inputs = {name: _port(name, parameter) for name, parameter in toolkit_settings(toolkit).items()}
    inputs.pop("allow", None)  # A function.
    if "url" in inputs:
        inputs["url"] = Port("url", str, None, "A SQLite file, or a URL without a password.")
        inputs["url_env"] = Port("url_env", str, None, "The environment variable that holds the URL.")
    for name, description in _COMMON.items():
        inputs[name] = Port(name, Annotated[list[str], PortOptions(description, many=True)], None)
    return Signature(
        inputs, {"tools": Port("tools", Annotated[ToolkitValue, PortOptions(type="tools")], None)}, "tools"
    )


def _describe(toolkit: str, /, **settings: Any) -> ToolkitValue:
    for port, value in settings.items():
        if problem := find_secret(port, value):  # One that came along an edge.
            raise ConfigError(f"{port}: {problem}")
    described = ToolkitValue(toolkit, settings)
    described.build()  # So that a wrong setting shows on this node.
    return described


def _check_sql(values: Mapping[str, Any], connected: Collection[str]) -> Iterator[tuple[str, str]]:
    if len({"url", "url_env"} & {*values, *connected}) != 1:
        yield "url", "Give either url or url_env."


def _cautions(toolkit: str, values: Mapping[str, Any], connected: Collection[str]) -> Iterator[Caution]:
    for port in (*values, *connected):
        if port in _WIDENING or (toolkit, port) == ("sql", "read_only"):
            if port in connected:
                message = "Another node decides this, and with it what the tools can reach."
                yield Caution(port, message, is_grave=port in _LOCATIONS | _UNCONFINING)
            elif port == "embedder" and values[port] in _HARMLESS_EMBEDDERS:
                continue
            elif values[port] != _UNSTATED_DEFAULTS.get(port, port == "read_only" or None):
                message = f"It is {one_line(repr(values[port]), 200)}, which sets what the tools can reach."
                yield Caution(port, message, _is_grave(port, values[port]))


def _is_grave(port: str, value: Any) -> bool:
    if port in _LOCATIONS:
        return leaves_working_directory(value)
    return port == "sandbox" or (port in _UNCONFINING and bool(value))


@built_in("MCPTools", "Tools", "tools", mcp.check, cautions=mcp.cautions)
def mcp_tools(
    command: Annotated[str, PortOptions("A command line that starts the server.")] = "",
    url: Annotated[str, PortOptions("Or the address of one that is running.")] = "",
    api_key_env: Annotated[str, PortOptions("The environment variable that holds a token for url.")] = "",
    pass_env: Annotated[list[str], PortOptions("Environment variables for the command.", many=True)] = (),  # type: ignore[assignment]
    sign_in: Annotated[bool, PortOptions("Use what `ferrule mcp login` stored for url.")] = False,
    prefix: Annotated[str, PortOptions("Goes before every tool's name.")] = "",
    timeout: Annotated[float, PortOptions("Seconds for one call.")] = 120,
    trust_hints: Annotated[bool, PortOptions("Believe the server about which tools only read.")] = False,
    include: Annotated[list[str], PortOptions(_COMMON["include"], many=True)] = (),  # type: ignore[assignment]
    exclude: Annotated[list[str], PortOptions(_COMMON["exclude"], many=True)] = (),  # type: ignore[assignment]
    approval: Annotated[list[str], PortOptions(_COMMON["approval"], many=True)] = (),  # type: ignore[assignment]
) -> Annotated[ToolkitValue, PortOptions(type="tools")]:
    """The tools of an MCP server."""
    texts = {"command": command, "url": url, "api_key_env": api_key_env, "prefix": prefix, "sign_in": sign_in}
    lists = {"pass_env": pass_env, "include": include, "exclude": exclude, "approval": approval}
    given = {name: value for name, value in (texts | lists).items() if value}
    return _describe("mcp", **given, timeout=timeout, trust_hints=trust_hints)


@built_in("CodeMode", "Tools", "tools")
def code_mode(
    tools: Tools,
    max_seconds: Annotated[float, PortOptions("Of a script's own computing.")] = 30,
    max_memory_mb: int = 256,
    max_calls: Annotated[int, PortOptions("In one script.")] = 1000,
) -> Annotated[ToolkitValue, PortOptions(type="tools")]:
    """Lets the model call these tools from one script, in place of many calls."""
    return _describe(
        "code", tools=list(tools), max_seconds=max_seconds, max_memory_mb=max_memory_mb, max_calls=max_calls
    )


def _register(toolkit: str, name: str) -> None:
    function = partial(_describe, toolkit)
    function.__module__ = __name__
    kind = NodeType(
        name, "Tools", _DESCRIPTIONS.get(toolkit, ""), function, partial(_signature, toolkit), True
    )
    kind.check, kind.cautions = _check_sql if toolkit == "sql" else None, partial(_cautions, toolkit)
    register(kind)


for _toolkit, _name in NODE_NAMES.items():
    _register(_toolkit, _name)
