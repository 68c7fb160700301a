"""Anthropic's Messages protocol."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from ferrule.codecs.base import CHOICES, NOTHING, Codec, Reader, layout_of, system_of
from ferrule.codecs.calls import read_call
from ferrule.codecs.failures import Failure, read_failure
from ferrule.codecs.schemas import anthropic_format
from ferrule.codecs.wire import ANY_JSON, Json, base64, decode, present, wire_id, wire_name
from ferrule.errors import ConfigError, suggest
from ferrule.messages import (
    AIMessage,
    AnyMessage,
    Finish,
    HumanMessage,
    Media,
    SystemMessage,
    ToolCall,
    ToolMessage,
)
from ferrule.protocols import Request, ToolSpec

DEFAULT_MAX_TOKENS = 16_000

_CALL_IDS = "[A-Za-z0-9_-]{1,64}"
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_000, "xhigh": 16_000, "max": 16_000}
# Later models choose their own budget, and refuse to be given one.
_TAKES_BUDGET = r"claude-(3|\w+-4($|[-.][015]\b|[-@]20))"
_CACHED = {"type": "ephemeral"}
_FINISHES: dict[str, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}
_STREAMED_FIELDS = ("text", "thinking", "signature", "partial_json")


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: Json = {}
    content_block: Json | None = None
    message: Any = None
    usage: Json | None = None
    error: Any = None


_EVENT = msgspec.json.Decoder(_Event)


class AnthropicReader(Reader):
    def __init__(self, codec: Codec, request: Request) -> None:
        super().__init__(codec, request)
        self._blocks: dict[int, Json] = {}
        self._pieces_of: dict[tuple[int, str], list[str]] = {}
        self._counts: Json = {}
        self._reason = ""

    def read_document(self, data: bytes) -> None:
        message = decode(ANY_JSON, data)
        if "content" not in message:
            raise read_failure(data)
        for index, block in enumerate(message["content"]):
            self._start(index, block)
        self._update(message, message.get("usage"))

    def read_event(self, data: bytes) -> None:
        event = decode(_EVENT, data)
        match event.type:
            case "content_block_delta":
                self._extend(event.index, event.delta)
            case "content_block_start" if event.content_block:
                self._start(event.index, event.content_block)
            case "message_start":
                self._update({}, event.message.get("usage"))
            case "message_delta":
                self._update(event.delta, event.usage)
            case "message_stop":
                self.done = True
            case kind if kind == "error" or event.error:
                raise read_failure(data)

    def _start(self, index: int, block: Json) -> None:
        self._blocks[index] = block
        self._extend(index, block)

    def _extend(self, index: int, delta: Json) -> None:
        for field in _STREAMED_FIELDS:
            if piece := delta.get(field):
                self._pieces_of.setdefault((index, field), []).append(piece)
                if field == "text":
                    self.say(piece)
                elif field == "thinking":
                    self.think(piece)

    def _update(self, message: Json, counts: Json | None) -> None:
        self._counts.update(present(**counts or {}))
        if reason := message.get("stop_reason"):
            self._reason = reason
            self.stop = _FINISHES.get(reason, "stop")

    def reply(self) -> AIMessage:
        if self._reason == "schema_enforcement_failed":
            raise Failure("the reply did not fit the schema that it was held to", retryable=True)
        for (index, field), pieces in self._pieces_of.items():
            self._blocks[index][field] = "".join(pieces)
        slots: list[Json] = []
        calls: list[ToolCall] = []
        for index, block in self._blocks.items():
            streamed = block.pop("partial_json", None)
            if block["type"] == "text":
                slots.append({"text": len(block["text"])})
            elif block["type"] == "tool_use":
                # A whole reply closes the object of a call that was cut off, so that it looks complete.
                cut_off = self.stop == "length" and index == max(self._blocks)
                arguments = streamed or (None if cut_off else block.get("input"))
                calls.append(read_call(block.get("id"), block["name"], arguments, cut_off=cut_off))
                slots.append({"call": True})
            elif streamed:  # A tool that Anthropic runs itself.
                slots.append({"item": {**block, "input": read_call("", "", streamed)["args"]}})
            elif block["type"] != "thinking" or block.get("signature") or self.stop == "stop":
                slots.append({"item": block})
        counts = self._counts
        cached, written = (
            counts.get("cache_read_input_tokens", 0),
            counts.get("cache_creation_input_tokens", 0),
        )
        thinking = counts.get("output_tokens_details", {}).get("thinking_tokens")
        inputs = counts.get("input_tokens", 0) + cached + written
        usage = self.usage(inputs, counts.get("output_tokens"), cached, written, thinking)
        return self.build(calls, usage, layout_of(slots))


class AnthropicCodec(Codec):
    name = "anthropic"
    reader = AnthropicReader

    def body(self, request: Request) -> Json:
        target = self.target
        cache = _CACHED if target.cache and "cache" not in self.refused else None
        system = system_of(request)
        body = present(
            model=target.model,
            max_tokens=target.max_tokens or _default_limit(target.model),
            # One mark lets other runs share the tools and instructions. The other moves with the history.
            system=[present(type="text", text=system, cache_control=cache)] if system.strip() else None,
            cache_control=cache,
            messages=self._turns(request),
            tools=self.tools(request) or None,
            temperature=target.temperature,
            stream=request.stream or None,
        )
        choice = self.tool_choice(request)
        if choice in CHOICES:
            body["tool_choice"] = {"type": "any" if choice == "required" else choice}
        elif choice:
            body["tool_choice"] = {"type": "tool", "name": wire_name(choice)}
        # A forced call rules thinking out.
        if target.reasoning_effort not in (None, "none") and choice in (None, "auto", "none"):
            self._add_thinking(body, request)
        schema = self.output_schema(request)
        if output := schema and anthropic_format(schema):
            body.setdefault("output_config", {})["format"] = output
        return body

    def _add_thinking(self, body: Json, request: Request) -> None:
        effort = self.target.reasoning_effort or ""
        if not re.search(_TAKES_BUDGET, self.target.model):
            body["thinking"] = {"type": "adaptive", "display": "summarized"}
            body["output_config"] = {"effort": "low" if effort == "minimal" else effort}
        elif self._turn_may_think(request):
            if effort not in _BUDGETS:
                raise ConfigError(f"Claude has no reasoning_effort {effort!r}. {suggest(effort, _BUDGETS)}")
            budget = _BUDGETS[effort]
            if self.target.max_tokens is None:
                body["max_tokens"] += budget
            elif self.target.max_tokens <= _BUDGETS["minimal"]:
                raise ConfigError(
                    "Claude needs max_tokens above 1024 to think. Raise it, or drop reasoning_effort."
                )
            else:
                budget = max(min(budget, self.target.max_tokens // 2), _BUDGETS["minimal"])
            body["thinking"] = {"type": "enabled", "budget_tokens": budget}
        if "thinking" in body:
            body.pop("temperature", None)  # Thinking takes no other than the default.

    def _turn_may_think(self, request: Request) -> bool:
        """Thinking cannot begin in the middle of a turn, such as one that another model began."""
        first = None
        for message in reversed(request.messages):
            if isinstance(message, HumanMessage):
                break
            if isinstance(message, AIMessage):
                first = message
        return first is None or any("item" in slot for slot in self.native(first).get("layout", ()))

    def _turns(self, request: Request) -> list[Json]:
        turns: list[Json] = []
        for message, blocks in self.messages(request):
            role = "assistant" if message.role == "assistant" else "user"
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            elif blocks:
                turns.append({"role": role, "content": [*blocks]})
        if not turns or turns[0]["role"] != "user":
            turns.insert(0, {"role": "user", "content": NOTHING})
        return turns

    def message(self, message: AnyMessage) -> list[Json]:
        match message:
            case SystemMessage():
                return []
            case HumanMessage():
                return _content(message.content, message.media)
            case ToolMessage():
                result = {"type": "tool_result", "tool_use_id": wire_id(message.tool_call_id, _CALL_IDS)}
                content = _content(message.content, message.media)
                plain = content if message.media else content[0]["text"]
                return [{**result, "content": plain, "is_error": message.is_error}]
            case AIMessage():
                return self._output(message)

    def _output(self, message: AIMessage) -> list[Json]:
        blocks: list[Json] = []
        for kind, value, _ in self.arrange(message):
            if kind == "item":
                blocks.append(value)
            elif kind == "call":
                call_id, name = wire_id(value["id"], _CALL_IDS), wire_name(value["name"])
                blocks.append({"type": "tool_use", "id": call_id, "name": name, "input": value["args"]})
            elif value.strip():
                blocks.append({"type": "text", "text": value})
        # A message may not end in thinking.
        while blocks and blocks[-1]["type"] in ("thinking", "redacted_thinking"):
            blocks.pop()
        return blocks

    def tool(self, tool: ToolSpec) -> Json:
        # It refuses these three at the root. The call is still checked against them here.
        schema = {
            key: value for key, value in tool.parameters.items() if key not in ("anyOf", "oneOf", "allOf")
        }
        return {"name": wire_name(tool.name), "description": tool.description, "input_schema": schema}


def _default_limit(model: str) -> int:
    if "claude-3" not in model or "3-7" in model:
        return DEFAULT_MAX_TOKENS
    return 8192 if "3-5" in model else 4096


def _content(text: str, media: tuple[Media, ...]) -> list[Json]:
    blocks: list[Json] = [{"type": "text", "text": text}] if text.strip() else []
    for item in media:
        inline = {"type": "base64", "media_type": item.mime, "data": base64(item)}
        source = {"type": "url", "url": item.url} if item.url else inline
        blocks.append({"type": "image" if item.mime.startswith("image/") else "document", "source": source})
    return blocks or [{"type": "text", "text": NOTHING}]
