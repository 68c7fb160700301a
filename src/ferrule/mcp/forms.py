"""A server's question as a person sees it, and their answer as the server wants it.

A form is plain JSON, because the journal holds it: `message`, and either `schema` or `url`.
"""

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

from ferrule.errors import ConfigError
from ferrule.text.safe import clip, one_line
from ferrule.tools.schema import compile_schema

Form: TypeAlias = dict[str, Any]
Reply: TypeAlias = dict[str, Any]

MAX_FORM_BYTES = 100_000
CANCELLED: Reply = {"action": "cancel"}
_DECLINED: Reply = {"action": "decline"}
_WORDS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


def read_form(params: Mapping[str, Any]) -> Form:
    """From an elicitation's parameters, as they are on the wire."""
    if len(json.dumps(params)) > MAX_FORM_BYTES:
        raise ConfigError(f"The question is over the limit of {MAX_FORM_BYTES:,} bytes.")
    message = str(params.get("message", ""))
    if params.get("mode") == "url":
        if not str(params.get("url")).lower().startswith(("https://", "http://")):
            raise ConfigError("The question's address is not a web address.")
        return {"message": message, "url": params["url"]}
    schema = params.get("requestedSchema") or {}
    compile_schema(schema, "The question's form")
    return {"message": message, "schema": schema}


def wording(form: Form) -> str:
    """`form` also has the `server`, and perhaps the `problem` with the last answer."""
    lines = [f"{form['problem']} Answer again."] if "problem" in form else []
    lines.append(f"From the MCP server {form['server']}: {clip(form['message'], 10_000)}")
    fields, required = _fields(form), form.get("schema", {}).get("required", ())
    lines += [_describe(name, field, name in required) for name, field in fields.items()]
    if "url" in form:
        lines += [f"If you trust it, open {form['url']}", "Answer yes when you are done there, or no."]
    elif len(fields) != 1:
        lines.append("Answer with a JSON object of these fields, or no." if fields else "Answer yes or no.")
    return "\n".join(lines)


def _fields(form: Form) -> dict[str, dict[str, Any]]:
    fields = form.get("schema", {}).get("properties", {})
    return {name: field if isinstance(field, dict) else {} for name, field in fields.items()}


def _describe(name: str, field: dict[str, Any], is_required: bool) -> str:
    among = field["items"] if isinstance(field.get("items"), dict) else field
    options = among.get("oneOf") or among.get("anyOf") or ()
    choices = among.get("enum") or [
        one["const"] for one in options if isinstance(one, dict) and "const" in one
    ]
    facts = [str(field.get("format") or field.get("type", "any"))]
    facts += [" | ".join(map(str, choices))] if choices else []
    facts += [f"default {json.dumps(field['default'], ensure_ascii=False)}"] if "default" in field else []
    facts += ["required"] if is_required else []
    about = field.get("description") or field.get("title")
    return one_line(f"- {name} ({', '.join(facts)})" + (f": {about}" if about else ""), 1000)


def as_yes_or_no(answer: Any) -> bool | None:
    if isinstance(answer, str):
        return _WORDS.get(answer.strip().lower())
    return answer if isinstance(answer, bool) else None


def to_reply(form: Form, answer: Any) -> Reply:
    """Raises `ValueError` with what is wrong. A `Deny` arrives here as False, and an `Approve` as True."""
    fields, agrees = _fields(form), as_yes_or_no(answer)
    takes_no = [field.get("type") for field in fields.values()] in (["string"], ["boolean"])
    if answer is False or answer is None or (agrees is False and not takes_no):
        return _DECLINED
    if not fields:
        if not agrees and answer != {}:
            raise ValueError("That is neither yes nor no.")
        return {"action": "accept"} if "url" in form else {"action": "accept", "content": {}}
    content = {name: field["default"] for name, field in fields.items() if field.get("default") is not None}
    for name, value in _by_field(answer, fields).items():
        if name not in fields:
            raise ValueError(f"There is no field {one_line(repr(name))}.")
        if value is not None:
            content[name] = _typed(value, fields[name].get("type", "string"))
    if problems := compile_schema(form["schema"], "The question's form")(content):
        raise ValueError(f"That answer does not fit: {'; '.join(problems)}.")
    return {"action": "accept", "content": content}


def _by_field(answer: Any, fields: dict[str, dict[str, Any]]) -> Mapping[str, Any]:
    if isinstance(answer, Mapping):
        return answer
    parsed = _parse(answer) if isinstance(answer, str) else None
    if isinstance(parsed, dict) and (len(fields) > 1 or parsed.keys() == fields.keys()):
        return parsed
    if len(fields) == 1:
        [(name, field)] = fields.items()
        return {} if answer is True and field.get("type") != "boolean" else {name: answer}
    if as_yes_or_no(answer):
        return {}
    raise ValueError("That is not a JSON object.")


def _typed(value: Any, kind: Any) -> Any:
    """A terminal gives only text. What cannot be converted is left for the schema to refuse."""
    if not isinstance(value, str) or kind == "string":
        return value
    converted = as_yes_or_no(value) if kind == "boolean" else _parse(value)
    if kind == "array" and not isinstance(converted, list):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value if converted is None else converted


def _parse(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return None
