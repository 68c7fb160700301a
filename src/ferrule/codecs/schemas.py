"""Schemas as each provider takes them. Values are always checked against the original."""

from ferrule.codecs.profiles import Profile
from ferrule.codecs.wire import encode, wire_key
from ferrule.tools.schema import Schema, map_schema

_NOTES = {"title", "description", "default", "examples", "$schema", "$comment"}
_SHAPE = {"type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_NOT_AT_THE_ROOT = ("allOf", "anyOf", "oneOf", "not", "enum", "const")

_ANTHROPIC_KEYWORDS = _NOTES | _SHAPE | {"format"}
_OPENAI_KEYWORDS = _ANTHROPIC_KEYWORDS | _BOUNDS | {"$defs", "$ref"}


def _is(node: Schema, kind: str) -> bool:
    declared = node.get("type")
    return declared == kind or (isinstance(declared, list) and kind in declared)


def with_items(schema: Schema) -> Schema:
    """Give every array its `items`. Gemini and OpenAI refuse the whole request without."""

    def complete(node: Schema) -> Schema:
        node.pop("$schema", None)
        if _is(node, "array"):
            node.setdefault("items", {})
        return node

    return dict(map_schema(schema, complete))


def tool_schema(schema: Schema) -> Schema:
    """A tool's parameters as one plain object, since OpenAI and Claude refuse alternatives at the root.

    The fields of every alternative are offered, and the description says how they go together.
    """
    schema = with_items(schema)
    rules = {key: schema.pop(key) for key in _NOT_AT_THE_ROOT if key in schema}
    if not rules:
        return {"type": "object", "properties": {}, **schema}
    variants = {name: [field] for name, field in schema.get("properties", {}).items()}
    required = list(schema.get("required", ()))
    for key in ("allOf", "anyOf", "oneOf"):
        branches = [_resolved(branch, schema) for branch in rules.get(key, ()) if isinstance(branch, dict)]
        for branch in branches:
            for name, field in branch.get("properties", {}).items():
                if name not in schema.get("properties", ()) and field not in variants.setdefault(name, []):
                    variants[name].append(field)
            needed = branch.get("required", ())
            required += [
                n for n in needed if key == "allOf" or all(n in b.get("required", ()) for b in branches)
            ]
        if branches:
            rules[key] = [_outline(branch) for branch in branches]
    note = f"The arguments must also fit: {encode(rules).decode()}"
    return {
        **schema,
        "type": "object",
        "description": f"{schema.get('description', '')} {note}".strip(),
        "properties": {name: one[0] if len(one) == 1 else {"anyOf": one} for name, one in variants.items()},
        "required": list(dict.fromkeys(required)),
    }


def _resolved(branch: Schema, root: Schema) -> Schema:
    match str(branch.get("$ref")).split("/"):
        case ["#", "$defs" | "definitions" as table, name] if isinstance(root.get(table, {}).get(name), dict):
            return dict(root[table][name])
    return branch


def _outline(branch: Schema) -> Schema:
    """An alternative without the descriptions of its fields, which are sent once already."""
    outline: Schema = map_schema(branch, lambda node: {k: v for k, v in node.items() if k not in _NOTES})
    return outline


def with_plain_keys(schema: Schema) -> tuple[Schema, dict[str, str]]:
    """`schema` with stand-ins for the names of fields that Claude refuses, and the stand-in of each."""
    stand_ins: dict[str, str] = {}

    def rename(node: Schema) -> Schema:
        fields = node.get("properties", {})
        if odd := {name: wire_key(name) for name in fields if wire_key(name) != name}:
            stand_ins.update(odd)
            node["properties"] = {
                odd.get(name, name): _named(field, name) if name in odd else field
                for name, field in fields.items()
            }
            if "required" in node:
                node["required"] = [odd.get(name, name) for name in node["required"]]
        return node

    return map_schema(schema, rename), stand_ins


def _named(field: Schema | bool, name: str) -> Schema:
    field = field if isinstance(field, dict) else {}
    return {**field, "description": f"The field `{name}`. {field.get('description', '')}".strip()}


class _Unfit(Exception):
    pass


def _strict(schema: Schema, keywords: set[str], *, optional_fields: bool) -> Schema | None:
    def close(node: Schema) -> Schema:
        if (
            not node.keys() <= keywords
            or not node.keys() & {"type", "anyOf", "$ref"}
            or ("$ref" in node and len(node) > 1)
            or node.get("format", "date") not in _FORMATS
            or (_is(node, "array") and not isinstance(node.get("items"), dict))
        ):
            raise _Unfit
        if _is(node, "object"):
            fields, required = set(node.get("properties", ())), set(node.get("required", ()))
            # Closing an object that lists no fields, or that invites others, would forbid real answers.
            is_open = node.get("additionalProperties", not fields) is not False
            if is_open or required - fields or (fields - required and not optional_fields):
                raise _Unfit
            node.setdefault("properties", {})
            node["additionalProperties"] = False
        return {key: value for key, value in node.items() if key not in _NOTES or key == "description"}

    try:
        return None if "anyOf" in schema else dict(map_schema(schema, close))
    except _Unfit:
        return None


def openai_format(schema: Schema) -> Schema:
    """The name, schema and `strict` of an output format: strict where that keeps its meaning."""
    strict = _strict(schema, _OPENAI_KEYWORDS, optional_fields=False)
    return {"name": "output", "schema": strict or with_items(schema), "strict": strict is not None}


def anthropic_schema(schema: Schema, profile: Profile) -> Schema | None:
    """Claude has only a strict mode, so a schema that it cannot be held to is not sent."""
    optional = unions = 0

    def count(node: Schema) -> Schema:
        nonlocal optional, unions
        optional += len(node.get("properties", {}).keys() - node.get("required", ()))
        unions += "anyOf" in node or isinstance(node.get("type"), list)
        return node

    map_schema(schema, count)
    if optional > (profile.max_optional_fields or optional) or unions > (profile.max_union_fields or unions):
        return None
    return _strict(schema, _ANTHROPIC_KEYWORDS, optional_fields=True)
