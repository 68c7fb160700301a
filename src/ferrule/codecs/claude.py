"""What Claude needs in either of its protocols, Anthropic's own and Bedrock's."""

from ferrule.codecs.base import Codec
from ferrule.codecs.schemas import tool_schema, with_plain_keys
from ferrule.codecs.wire import Json, present, rename_keys, wire_name
from ferrule.errors import ConfigError
from ferrule.messages import AIMessage, ToolCall, is_from_user
from ferrule.protocols import Request

BINDING_BETA = "thinking-binding-controls-2026-08-01"
UNKNOWN_OUTPUT_LIMIT = 16_000
"""For another maker's model behind Anthropic's protocol, which requires a limit."""

_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_000, "xhigh": 16_000, "max": 16_000}


class ClaudeCodec(Codec):
    max_temperature = 1

    @property
    def output_limit(self) -> int:
        """Thinking counts towards it, so the default is all that the model can write."""
        most = self.profile.max_output
        return self.least(
            "max_output", min(filter(None, (self.max_tokens, most)), default=UNKNOWN_OUTPUT_LIMIT)
        )

    @property
    def drops_stale_thinking(self) -> bool:
        """Otherwise a change of instructions or tools, or a shortened history, would have the request refused."""
        return self.profile.binds_thinking and self.thinks and "binding" not in self.refused

    def thinking(self, request: Request) -> Json:
        """The fields `thinking` and `output_config`, where they are needed."""
        effort = self.effort
        if effort == "none":
            return {"thinking": {"type": self.profile.thinking_off}} if self.profile.thinking_off else {}
        if effort and self.profile.effort_as_budget:
            return self._thinking_budget(request, effort)
        if not effort and not self.drops_stale_thinking:
            return {}
        if not self.profile.family and self._forces_call(request):
            return {}
        thinking = present(
            type="adaptive",
            display="summarized" if effort and "summary" not in self.refused else None,
            block_binding={"prefix_mismatch_behavior": "drop_block"} if self.drops_stale_thinking else None,
        )
        level = {"effort": "low" if effort == "minimal" else effort} if effort else None
        return present(thinking=thinking, output_config=level)

    def _forces_call(self, request: Request) -> bool:
        """Only Claude's adaptive thinking goes together with a forced call."""
        return self.tool_choice(request) not in (None, "auto", "none")

    def _thinking_budget(self, request: Request, effort: str) -> Json:
        if self._forces_call(request) or not self._turn_may_think(request):
            return {}
        if self.output_limit <= _BUDGETS["minimal"]:
            raise ConfigError(
                "Claude needs max_tokens above 1024 to think. Raise it, or drop reasoning_effort."
            )
        limit = min(self.output_limit, (request.sampling or {}).get("max_tokens") or self.output_limit)
        if limit <= _BUDGETS["minimal"]:
            self.notice(request, f"cannot think within {limit} tokens, so it answers without.")
            return {}
        budget = max(min(_BUDGETS[effort], limit // 2), _BUDGETS["minimal"])
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}

    def _turn_may_think(self, request: Request) -> bool:
        """Thinking cannot begin in the middle of a turn, such as one that another model began."""
        first = None
        for message in reversed(request.messages):
            if is_from_user(message):
                break
            if isinstance(message, AIMessage):
                first = message
        return first is None or any("item" in slot for slot in self.native(first).get("layout", ()))


def restore_keys(calls: list[ToolCall], request: Request) -> list[ToolCall]:
    """Give arguments their real names again, where the schema that was sent had stand-ins."""
    tools = {wire_name(tool.name): tool for tool in request.tools} if calls else {}
    for call in calls:
        tool = tools.get(call["name"])
        if stand_ins := tool and with_plain_keys(tool_schema(tool.parameters))[1]:
            call["args"] = rename_keys(call["args"], {sent: real for real, sent in stand_ins.items()})
            call["extra"] = {"stand_ins": stand_ins}
    return calls


def wire_arguments(call: ToolCall, extra: Json) -> Json:
    """A call's arguments as the model wrote them."""
    arguments: Json = rename_keys(call["args"], extra["stand_ins"]) if "stand_ins" in extra else call["args"]
    return arguments
