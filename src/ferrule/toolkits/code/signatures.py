"""Tools as a script sees them: Python names, and signatures written from their JSON Schemas."""

from __future__ import annotations

import keyword
import operator
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from types import UnionType
from typing import Any, get_args, get_type_hints

from ferrule.tools.base import Tool
from ferrule.tools.function import FunctionTool
from ferrule.tools.result import ToolResult

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_MAX_DEPTH = 5


def by_python_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    """A tool's own name where Python allows it."""
    named: dict[str, Tool] = {}
    for tool in sorted(tools, key=lambda tool: not tool.name.isidentifier()):
        name = re.sub(r"\W|^(?=\d)", "_", tool.name)
        while name in named or keyword.iskeyword(name):
            name += "_"
        named[name] = tool
    return named


def signature(name: str, tool: Tool) -> str:
    schema, parameters, notes = tool.parameters, [], []
    for key, field in schema.get("properties", {}).items():
        details = field if isinstance(field, dict) else {}
        default = f" = {details['default']!r}" if "default" in details else " = ..."
        shown = key if key.isidentifier() and not keyword.iskeyword(key) else f"**{{{key!r}}}"
        parameters.append(
            f"{shown}: {_type(field, schema)}{'' if key in schema.get('required', ()) else default}"
        )
        notes += [f"{key}: {details['description']}"] if details.get("description") else []
    text = "\n".join(filter(None, [tool.description, *notes])).replace("\n", "\n    ")
    return f"async def {name}({', '.join(parameters)}) -> {_returns(tool)}" + (
        f':\n    """{text}"""' if text else ""
    )


def _returns(tool: Tool) -> str:
    if not isinstance(tool, FunctionTool):
        return "Any"
    from pydantic import PydanticUserError, TypeAdapter

    from ferrule.tools.typeddicts import portable

    with suppress(KeyError, NameError, TypeError, PydanticUserError):
        hint = get_type_hints(tool.function)["return"]
        if isinstance(hint, UnionType) and ToolResult in get_args(
            hint
        ):  # A script gets only such a result's text.
            hint = reduce(
                operator.or_, (str if member is ToolResult else member for member in get_args(hint))
            )
        if hint is not ToolResult:
            schema = TypeAdapter(portable(hint)).json_schema(mode="serialization")
            return _type(schema, schema)
    return "Any"


def _type(field: Any, root: dict[str, Any], depth: int = 0) -> str:
    """An object is shown as the dict that the script gets or gives."""
    if not isinstance(field, dict) or depth > _MAX_DEPTH:
        return "Any"
    if "$ref" in field:
        return _type(root.get("$defs", {}).get(field["$ref"].rpartition("/")[2]), root, depth + 1)
    if "enum" in field or "const" in field:
        return f"Literal[{', '.join(map(repr, field.get('enum') or [field.get('const')]))}]"
    kind = field.get("type")
    members = field.get("anyOf") or field.get("oneOf")
    if members or isinstance(kind, list):
        members = members or [{**field, "type": one} for one in kind or ()]
        return " | ".join(dict.fromkeys(_type(member, root, depth + 1) for member in members))
    if kind == "array":
        return f"list[{_type(field.get('items'), root, depth + 1)}]"
    if kind == "object" and field.get("properties"):
        keys = (f"{key!r}: {_type(inner, root, depth + 1)}" for key, inner in field["properties"].items())
        return f"{{{', '.join(keys)}}}"
    if kind == "object":
        return f"dict[str, {_type(field.get('additionalProperties'), root, depth + 1)}]"
    return _TYPES.get(kind or "", "Any")
