"""Grammars, in llguidance's Lark, that let the engine write only what fits a JSON Schema.

Each function gives grammars from the strictest down, because the engine cannot compile every schema.
What a looser one lets through is caught by validation.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from ferrule.protocols import ToolSpec
from ferrule.tools.schema import Schema, map_schema

MAX_CALLS = 8
SHORT_LIST = 4
START = "%llguidance {}\nstart: "

_SHAPE = {
    *("type", "enum", "const", "anyOf", "oneOf", "$ref", "$defs", "definitions"),
    *("properties", "required", "additionalProperties", "items", "prefixItems"),
}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems"}
_TEXT = {"minLength", "maxLength", "pattern", "format"}
_LEVELS = (_SHAPE | _BOUNDS | _TEXT | {"allOf"}, _SHAPE | _BOUNDS, _SHAPE, {"type"})
# Free white space lets a small model write it for ever.
_OPTIONS = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,
}


def _json(schema: dict[str, Any], keywords: set[str], short_lists: bool = False) -> str:
    def reduced(node: Schema) -> Schema:
        kept = {key: value for key, value in node.items() if key in keywords}
        if fields := kept.get("properties"):
            # Left open, an object fills with invented fields.
            kept["properties"] = fields | {
                name: {} for name in kept.get("required", ()) if name not in fields
            }
            kept.setdefault("additionalProperties", False)
        if short_lists and kept.get("type") == "array":
            kept["maxItems"] = max(min(kept.get("maxItems", SHORT_LIST), SHORT_LIST), kept.get("minItems", 0))
        return kept

    return "%json " + json.dumps({**map_schema(schema, reduced), "x-guidance": _OPTIONS})


def _text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def for_value(schema: Schema) -> Iterator[str]:
    return (START + _json(schema, keywords) for keywords in _LEVELS)


def for_calls(tools: Sequence[ToolSpec], *, single: bool, short_lists: bool = False) -> Iterator[str]:
    """The rest of a list of calls whose text so far is `[{"name":`."""
    more = "" if single else f' (", {{\\"name\\":" call){{0,{MAX_CALLS - 1}}} "]"'
    for keywords in _LEVELS:
        lines = [f"{START}call{more}", "call: " + " | ".join(f"call{n}" for n in range(len(tools)))]
        for n, tool in enumerate(tools):
            schema = {**tool.parameters, "type": "object"}
            if schema.get("properties") == {}:
                schema.setdefault("additionalProperties", False)
            opening = _text(f' {_text(tool.name)}, "arguments": ')
            lines += [
                f'call{n}: {opening} arguments{n} "}}"',
                f"arguments{n}: {_json(schema, keywords, short_lists)}",
            ]
        yield "\n".join(lines)
