"""JSON Schema: walking one, tidying a generated one, and checking values against a hand-written one."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from ferrule.errors import ConfigError
from ferrule.text.safe import one_line

if TYPE_CHECKING:
    from pydantic import ValidationError

Schema: TypeAlias = dict[str, Any]

MAX_PROBLEMS = 10
MAX_INLINED_REFS = 200

_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_NESTED = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
}


def map_schema(schema: Any, change: Callable[[Schema], Schema]) -> Any:
    """A copy with `change` applied to a fresh dict for every subschema, innermost first.

    Data is not visited: defaults, enums, and properties that happen to be named like keywords.
    """
    if isinstance(schema, list):
        return [map_schema(item, change) for item in schema]
    if not isinstance(schema, dict):
        return schema
    node: Schema = {}
    for key, value in schema.items():
        if key in _BY_NAME and isinstance(value, dict):
            node[key] = {name: map_schema(item, change) for name, item in value.items()}
        else:
            node[key] = map_schema(value, change) if key in _NESTED else value
    return change(node)


class _KeepRefs(Exception):
    pass


def tidy(schema: Schema) -> Schema:
    """Drop titles, which only cost tokens, and inline references, unless a type is recursive or vast."""

    def untitled(node: Schema) -> Schema:
        node.pop("title", None)
        node.pop("discriminator", None)  # Its mapping points into $defs, and each branch has its own const.
        return node

    plain: Schema = map_schema(schema, untitled)
    body = {key: value for key, value in plain.items() if key != "$defs"}
    inlined = 0

    def inline(node: Schema, within: tuple[str, ...] = ()) -> Schema:
        nonlocal inlined
        if "$ref" not in node:
            return node
        ref = node.pop("$ref")
        inlined += 1
        if ref in within or inlined > MAX_INLINED_REFS:
            raise _KeepRefs
        return {**map_schema(_follow(ref, plain), lambda inner: inline(inner, (*within, ref))), **node}

    try:
        return dict(map_schema(body, inline))
    except _KeepRefs:
        # Providers want a type at the root, where pydantic leaves a recursive model's reference.
        return {**_follow(plain.pop("$ref"), plain), **plain} if "$ref" in plain else plain


def _follow(ref: str, root: Schema) -> Schema:
    node: Any = root
    for step in ref.split("/")[1:]:
        node = node.get(step.replace("~1", "/").replace("~0", "~"), {}) if isinstance(node, dict) else {}
    return node if isinstance(node, dict) else {}


def compile_schema(schema: Mapping[str, Any], owner: str) -> Callable[[Any], list[str]]:
    """A function that lists a value's problems. A remote `$ref` is refused, never fetched."""
    import jsonschema_rs

    try:
        validator = jsonschema_rs.validator_for(dict(schema), offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        where = "/".join(map(str, getattr(error, "instance_path", ())))
        raise ConfigError(
            f"{owner} is not a valid JSON Schema{f' at {where}' if where else ''}: "
            f"{getattr(error, 'message', error)}. Correct it; a $ref must point inside the schema."
        ) from error

    def problems(value: Any) -> list[str]:
        try:
            if validator.is_valid(value):
                return []
            return _describe((error.instance_path, error.message) for error in validator.iter_errors(value))
        except ValueError as error:
            return [f"not JSON data ({error})"]

    return problems


def pydantic_problems(error: "ValidationError") -> list[str]:
    return _describe((item["loc"], item["msg"]) for item in error.errors(include_url=False))


def _describe(problems: Iterable[tuple[Iterable[Any], str]]) -> list[str]:
    lines: list[str] = []
    for path, message in problems:
        if len(lines) == MAX_PROBLEMS:
            return [*lines, "and more"]
        where = ".".join(map(str, path))
        lines.append(f"{one_line(where)}: {one_line(message, 300)}" if where else one_line(message, 300))
    return lines


def repair(value: Any, schema: Any, root: Schema, depth: int = 0) -> Any:
    """Undo two habits of models: other values sent as strings of JSON, and null for "left out"."""
    branches = _branches(schema, root)
    if depth > 32:
        return value
    if isinstance(value, str) and not _allows(branches, "string"):
        try:
            decoded = msgspec.json.decode(value)
        except (ValueError, RecursionError):
            return value
        value = value if decoded is None else decoded
    if isinstance(value, list):
        items: Any = next((branch["items"] for branch in branches if "items" in branch), {})
        return [repair(item, items, root, depth + 1) for item in value]
    shape = next((branch for branch in branches if "properties" in branch), None)
    if not isinstance(value, dict) or shape is None:
        return value
    fields, required = shape["properties"], shape.get("required", ())
    return {
        key: repair(item, fields.get(key, {}), root, depth + 1)
        for key, item in value.items()
        if item is not None or key in required or _allows(_branches(fields.get(key, {}), root), "null")
    }


def _branches(schema: Any, root: Schema, depth: int = 0) -> list[Schema]:
    if not isinstance(schema, dict) or depth > 8:
        return [{}]
    if "$ref" in schema:
        return _branches(_follow(schema["$ref"], root), root, depth + 1)
    options = schema.get("anyOf") or schema.get("oneOf")
    if options and "type" not in schema:
        return [branch for option in options for branch in _branches(option, root, depth + 1)]
    return [schema]


def _allows(branches: list[Schema], kind: str) -> bool:
    return any(kind in branch.get("type", kind) for branch in branches)


_TYPE_NAMES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}


def object_schema(parameters: Mapping[str, Any] | None) -> Schema:
    """Hand-written parameters as JSON Schema. They are one already, or a table with a row for each."""
    parameters = parameters or {}
    rows = all(isinstance(row, Mapping) for row in parameters.values())
    nested = parameters.get("properties")
    if not rows or (nested is not None and all(isinstance(item, Mapping) for item in nested.values())):
        return {"type": "object", "properties": {}, **parameters}
    properties: Schema = {}
    for name, row in parameters.items():
        field = {key: value for key, value in row.items() if key != "required" or isinstance(value, list)}
        kind = getattr(field.get("type"), "__name__", field.get("type"))
        if isinstance(kind, str):
            field["type"] = _TYPE_NAMES.get(kind, kind)
        properties[name] = field
    required = [name for name, row in parameters.items() if row.get("required") is True]
    return {"type": "object", "properties": properties, **({"required": required} if required else {})}
