"""The tools that a model gets for a server."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any, get_args

import msgspec

from ferrule.errors import ConfigError
from ferrule.mcp.catalog import Resource, to_resource
from ferrule.mcp.connection import Connection
from ferrule.mcp.dialogue import Dialogue
from ferrule.mcp.exchanges import Request
from ferrule.mcp.results import read_contents, read_result
from ferrule.run.attempt import current
from ferrule.text.safe import clip, storable
from ferrule.tools.base import Arguments, Effect, Tool, ToolOptions
from ferrule.tools.context import RunContext
from ferrule.tools.result import ToolResult

MAX_DESCRIPTION_CHARS = 10_000
MAX_SCHEMA_BYTES = 200_000


class _AskingTool(Tool):
    """Passes the context to its function without setting `takes_context`, which would make a resume require deps."""

    def _call(self, arguments: Arguments, context: RunContext) -> Any:
        return self.function(arguments, context)


def _handler(
    connection: Connection, request: Callable[[Arguments], Request], read: Callable[[Any, str], ToolResult]
) -> Callable[..., Any]:
    async def call(arguments: Arguments, context: RunContext | None = None) -> ToolResult:
        attempt = current.get()
        # Called by another tool or a node, it must not pause: that code would run again, with its earlier calls.
        is_own_step = attempt and context and attempt.step.key == context.idempotency_key
        finished = await Dialogue(connection, request(arguments), attempt if is_own_step else None).finish()
        return read(finished.result, finished.note)

    return call


def server_tool(
    connection: Connection, entry: dict[str, Any], prefix: str, trust_hints: bool, limits: ToolOptions
) -> Tool:
    name, schema = entry["name"], entry.get("inputSchema") or {}
    if not isinstance(schema, dict) or len(msgspec.json.encode(schema)) > MAX_SCHEMA_BYTES:
        raise ConfigError(f"Its inputSchema must be a JSON object of at most {MAX_SCHEMA_BYTES:,} bytes.")
    hints = entry.get("annotations")
    hints = hints if trust_hints and isinstance(hints, dict) else {}
    read_only = hints.get("readOnlyHint") is True
    options: ToolOptions = {
        "read_only": read_only,
        # Its results are outside text, and without trusted hints it could do anything.
        "effects": ["network"] if read_only else get_args(Effect),
        "idempotent": read_only or hints.get("idempotentHint") is True,
    }
    return _AskingTool(
        prefix + name,
        clip(storable(str(entry.get("description") or entry.get("title") or "")), MAX_DESCRIPTION_CHARS),
        # Servers written in Go send null for what is empty.
        {"type": "object", **{key: value for key, value in schema.items() if value is not None}},
        _handler(connection, lambda arguments: Request("call_tool", (name, arguments)), read_result),
        **(limits | options),
    )


async def list_resources(connection: Connection) -> list[Resource]:
    kinds = ("resources", "resource_templates")
    return [to_resource(entry) for kind in kinds for entry in await connection.list_entries(kind)]


def resource_tools(connection: Connection, prefix: str, limits: ToolOptions) -> dict[str, Tool]:
    """By their names without the prefix."""

    async def listing(arguments: Arguments) -> list[dict[str, Any]]:
        found = map(asdict, await list_resources(connection))
        return [{key: value for key, value in resource.items() if value} for resource in found]

    options: ToolOptions = {**limits, "read_only": True, "effects": ["network"]}
    about = "List the documents and data that this server offers to read."
    read = _AskingTool(
        f"{prefix}read_resource",
        "Read a resource of this server. Fill in the {placeholders} of a template first.",
        {"uri": {"type": "string", "required": True}},
        _handler(connection, lambda arguments: Request("read_resource", (arguments["uri"],)), read_contents),
        **options,
    )
    return {
        "list_resources": Tool(f"{prefix}list_resources", about, None, listing, **options),
        "read_resource": read,
    }
