"""What an Agent node may pass on. The nodes after it cannot tell a part of an answer from a whole one."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from ferrule.errors import ModelError
from ferrule.hooks import Hook
from ferrule.text.safe import one_line
from ferrule.tools.context import RunContext

# With one of these, keys may be declared in some other place than `properties`.
_OPENING = {"patternProperties", "unevaluatedProperties", "dependentSchemas", "allOf", "oneOf", "$ref", "if"}


class WholeAnswers(Hook):
    """The reply stays out of the history, so a resumed node asks again."""

    async def around_run(self, context: RunContext, proceed: Callable[[], Awaitable[Any]]) -> Any:
        result = await proceed()
        if result.status == "completed" and result.truncated:
            raise ModelError(
                "The answer was cut off at the model's output limit. "
                "Raise this node's max_tokens, or ask for a shorter answer."
            )
        if result.status == "completed" and result.refused:
            reason = one_line(result.content, 200) or "no reason given"
            raise ModelError(f"The model or its provider declined to answer ({reason}). Reword the prompt.")
        return result


def declared_part(value: Any, schema: Any) -> Any:
    """Without the keys that a model added. A provider that enforces schemas would have allowed none."""
    if not isinstance(schema, Mapping) or schema.keys() & _OPENING or not isinstance(value, dict | list):
        return value
    if "anyOf" in schema:
        kind = "object" if isinstance(value, dict) else "array"
        fitting = [option for option in schema["anyOf"] if _may_be(kind, option)]
        is_plain = len(fitting) == 1 and "properties" not in schema
        return declared_part(value, fitting[0]) if is_plain else value
    if isinstance(value, list):
        return value if "prefixItems" in schema else [declared_part(v, schema.get("items")) for v in value]
    properties, required = schema.get("properties") or {}, schema.get("required", ())
    is_open = not properties or "additionalProperties" in schema
    return {
        key: declared_part(item, properties.get(key))
        for key, item in value.items()
        if is_open or key in properties or key in required
    }


def _may_be(kind: str, schema: Any) -> bool:
    return not isinstance(schema, Mapping) or kind in schema.get("type", kind)
