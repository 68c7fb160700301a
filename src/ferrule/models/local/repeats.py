"""Calls that show a small model to be stuck. Left to make them, it would go on until the run's steps ran out."""

import json
from collections.abc import Sequence

from ferrule.messages import AIMessage, AnyMessage, ToolCall, ToolMessage
from ferrule.models.local.turns import has_failed, since_user_spoke


def is_going_round(calls: Sequence[ToolCall], messages: Sequence[AnyMessage]) -> bool:
    """Whether `calls` repeat the last step, or have failed before with nothing new tried since."""
    step: dict[str, str] = {}
    made: set[str] = set()
    failed: set[str] = set()
    for message in since_user_spoke(messages):
        if isinstance(message, AIMessage):
            step = {call["id"]: _key(call) for call in message.tool_calls if "error" not in call}
            if not made.issuperset(step.values()):
                failed.clear()
            made.update(step.values())
        elif isinstance(message, ToolMessage) and (key := step.get(message.tool_call_id)):
            (failed.add if has_failed(message) else failed.discard)(key)
    return {*map(_key, calls)} <= {*step.values(), *failed}


def _key(call: ToolCall) -> str:
    return json.dumps([call["name"], call["args"]], sort_keys=True)
