"""Grammars, in llguidance's Lark, that let the engine write only what fits a JSON Schema.

A schema gets grammars from the strictest down, because the engine cannot compile every schema.
What a looser one lets through is caught by validation.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from ferrule.tools.schema import Schema, map_schema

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


def _one_of(texts: Iterable[str]) -> str:
    return "(" + " | ".join(map(_text, texts)) + ")"


def for_choice(texts: Iterable[str]) -> str:
    return START + _one_of(texts)


def for_text(closing: str) -> str:
    """The rest of a JSON string. It has no \\u escapes, in which a model spells slowly and badly."""
    return START + r'/([^"\\\x00-\x08\x0b-\x1f]|\\["\\nt])+/ ' + _text(f'"{closing}')


def for_value(schema: Schema, opening: str = "", closing: str = "") -> Iterator[str]:
    for keywords in _LEVELS:
        yield f"{START}{_text(opening)} value {_text(closing)}\nvalue: {_json(schema, keywords)}"


def for_arguments(parameters: Schema, closing: str, ends: Iterable[str], short_lists: bool) -> Iterator[str]:
    schema = {**parameters, "type": "object"}
    if schema.get("properties") == {}:
        schema.setdefault("additionalProperties", False)
    start = f'{START}" " value {_text(closing)} {_one_of(ends)}'
    return (f"{start}\nvalue: {_json(schema, keywords, short_lists)}" for keywords in _LEVELS)
