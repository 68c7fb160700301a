"""What decides a job's answers. Limits, keys and addresses are left out, as people change them midway."""

import hashlib
import inspect
import json
from typing import Any

from ferrule.agent import Agent
from ferrule.agent.output import OutputSchema
from ferrule.models import Fallback, Local

_PARTS = (
    "prompt",
    "model",
    "schema",
    "agent's instructions or tools",
    "model's settings",
    "tools' descriptions or the agents behind them",
    "code of the tools or hooks",
)
_FIRST_PARTS = 4
"""Those that every results file has."""
# Not max_tokens: a row that reached it has failed, and raising it changes no other answer.
_SAMPLING = ("temperature", "reasoning_effort", "tool_choice", "extra_body", "provider_tools")


def digest(value: Any, length: int = 8) -> str:
    return hashlib.sha256(json.dumps(value, default=repr).encode()).hexdigest()[:length]


def fingerprint(agent: Agent, prompt: Any, code: Any = None) -> str:
    settings = agent.settings
    schema, instructions = settings["output_schema"], settings["instructions"]
    if isinstance(instructions, list | tuple):
        instructions = [source_of(item) if callable(item) else item for item in instructions]
    elif callable(instructions):
        instructions = source_of(instructions)
    parts = (
        prompt,
        _model_name(agent.model),
        None if schema is None else OutputSchema(schema).schema,
        [
            sorted(instructions) if isinstance(instructions, set) else instructions,
            settings["rulesets"],
            settings["markdown"],
            sorted(tool.name for tool in agent.tools),
        ],
        _sampling(agent.model),
        _described(agent.tools),
        code,
    )
    return ".".join(map(digest, parts))


def source_of(code: Any) -> str:
    """The source of a function, or of an object's class. Its name stands in where Python has kept none."""
    code = getattr(code, "func", code)  # A partial.
    code = code if inspect.isroutine(code) else type(code)
    try:
        return inspect.getsource(code)
    except (OSError, TypeError):
        return str(code.__qualname__)


def _model_name(model: Any) -> list[Any]:
    # The embedded model's id changes when it is loaded.
    name = model.requested_id if isinstance(model, Local) else getattr(model, "id", "")
    return [type(model).__name__, name]


def model_setting(model: Any, name: str) -> Any:
    return getattr(model, "_settings", {}).get(name, getattr(model, name, None))


def _sampling(model: Any) -> Any:
    if isinstance(model, Fallback):
        return [_sampling(member) for member in model.models]
    values = {name: model_setting(model, name) for name in _SAMPLING}
    given = {name: float(v) if type(v) is int else v for name, v in values.items() if v is not None}
    return json.dumps(given, sort_keys=True, default=lambda value: type(value).__name__)


def _described(tools: Any) -> list[Any]:
    described = []
    for tool in sorted(tools, key=lambda tool: tool.name):
        described.append([tool.name, tool.description, tool.parameters])
        if other := getattr(tool, "target", None):  # A delegate, or an agent that it can hand off to.
            described.append([other.system, _model_name(other.model), _sampling(other.model)])
            described.append(_described(other.tools.tools))
    return described


def split_job(job: str) -> tuple[str, str]:
    """The parts that version 0.1.0 wrote, and the rest."""
    parts = job.split(".")
    return ".".join(parts[:_FIRST_PARTS]), ".".join(parts[_FIRST_PARTS:])


def what_changed(before: str, now: str) -> str:
    pairs = zip(_PARTS, before.split("."), now.split("."), strict=False)
    return " and the ".join(name for name, old, new in pairs if old != new) or "job"
