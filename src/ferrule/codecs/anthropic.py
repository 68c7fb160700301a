"""Anthropic's Messages protocol."""

from typing import Any, ClassVar

import msgspec
from msgspec import Raw, Struct

from ferrule.codecs.base import CHOICES, NOTHING, Codec, system_of
from ferrule.codecs.caching import CACHE_CONTROL, claude_marks, marked, with_field
from ferrule.codecs.calls import read_call
from ferrule.codecs.claude import BINDING_BETA, ClaudeCodec, restore_keys, wire_arguments
from ferrule.codecs.failures import Failure, read_failure
from ferrule.codecs.found import FoundResult
from ferrule.codecs.reader import Pause, Reader, layout_of
from ferrule.codecs.schemas import anthropic_schema, tool_schema, with_plain_keys
from ferrule.codecs.wire import ANY_JSON, Json, base64, decode, present, wire_id, wire_name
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

_CALL_IDS = "[A-Za-z0-9_-]{1,64}"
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
            self._close(index)
        self._update(message, message.get("usage"))

    def read_event(self, data: bytes) -> None:
        event = decode(_EVENT, data)
        match event.type:
            case "content_block_delta":
                self._extend(event.index, event.delta)
            case "content_block_start" if event.content_block:
                self._start(event.index, event.content_block)
            case "content_block_stop":
                self._close(event.index)
            case "ping":
                self.progress -= 1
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
        if citation := delta.get("citation"):
            self._blocks[index]["citations"] = [*(self._blocks[index].get("citations") or ()), citation]
        for field in _STREAMED_FIELDS:
            if piece := delta.get(field):
                self._pieces_of.setdefault((index, field), []).append(piece)
                if field == "text":
                    self.say(piece)
                elif field == "thinking":
                    self.think(piece)

    def _close(self, index: int) -> None:
        block = self._blocks.get(index, {})
        if block.get("type", "").endswith("_tool_use"):  # A tool that Anthropic runs itself.
            if streamed := self._pieces_of.pop((index, "partial_json"), None):
                block["input"] = read_call("", "", "".join(streamed))["args"]
            self.provider_called(block["name"], block["input"])

    def _update(self, message: Json, counts: Json | None) -> None:
        self._counts.update(present(**counts or {}))
        if reason := message.get("stop_reason"):
            self._reason = reason
            self.stop = _FINISHES.get(reason, "stop")
            self.pause = Pause({}, resend=True) if reason == "pause_turn" else None

    def reply(self) -> AIMessage:
        if self._reason == "schema_enforcement_failed":
            raise Failure("the reply did not fit the schema that it was held to", retryable=True)
        if self._reason == "model_context_window_exceeded" and not self.text:
            raise Failure(f"the window was full before the answer began ({self._reason})")
        for (index, field), pieces in self._pieces_of.items():
            self._blocks[index][field] = "".join(pieces)
        slots: list[Json] = []
        calls: list[ToolCall] = []
        for index, block in self._blocks.items():
            streamed = block.pop("partial_json", None)
            if block["type"] == "text":
                slots.append({"text": len(block["text"])})
                for citation in block.get("citations") or ():
                    slots[-1]["fields"] = {"citations": block["citations"]}
                    self.cite(citation.get("url"), citation.get("title"))
            elif block["type"] == "tool_use":
                # A whole reply closes the object of a call that was cut off, so that it looks complete.
                cut_off = self.stop == "length" and index == max(self._blocks)
                arguments = streamed or (None if cut_off else block.get("input"))
                calls.append(read_call(block.get("id"), block["name"], arguments, cut_off=cut_off))
                slots.append({"call": True})
            elif block["type"] != "thinking" or block.get("signature") or self.stop == "stop":
                slots.append({"item": block})
        counts = self._counts
        cached, written = (
            counts.get("cache_read_input_tokens", 0),
            counts.get("cache_creation_input_tokens", 0),
        )
        thinking = (counts.get("output_tokens_details") or {}).get("thinking_tokens")
        inputs = counts.get("input_tokens", 0) + cached + written
        usage = self.usage(inputs, counts.get("output_tokens"), cached, written, thinking)
        if searches := (counts.get("server_tool_use") or {}).get("web_search_requests"):
            usage = msgspec.structs.replace(usage, web_searches=int(searches))
        return self.build(restore_keys(calls, self.request), usage, layout_of(slots))


class AnthropicCodec(ClaudeCodec):
    name = "anthropic"
    reader = AnthropicReader
    own_tools: ClassVar[Json] = {
        "web_search": {"type": "web_search_20250305", "name": "web_search"},
        "web_fetch": {"type": "web_fetch_20250910", "name": "web_fetch"},
        "code_execution": {"type": "code_execution_20250825", "name": "code_execution"},
    }

    def headers(self) -> dict[str, str]:
        return {"anthropic-beta": BINDING_BETA} if self.drops_stale_thinking else {}

    def sampling_fields(self) -> dict[str, str]:
        return {name: name for name in ("temperature", "top_p", "max_tokens")} | {"stop": "stop_sequences"}

    def body(self, request: Request) -> Json:
        cache = CACHE_CONTROL if self.marks_cache else None
        system = system_of(request)
        body = present(
            model=self.target.model,
            max_tokens=self.output_limit,
            # One mark lets other runs share the tools and instructions. The other moves with the history.
            system=[present(type="text", text=system, cache_control=cache)] if system.strip() else None,
            cache_control=cache,
            messages=self._turns(request),
            tools=[*self.tools(request), *self.provider_tools(request), *self._deferred(request)] or None,
            temperature=self.temperature(request),
            stream=request.stream or None,
            **self.thinking(request),
        )
        choice = self.tool_choice(request)
        if choice in CHOICES:
            body["tool_choice"] = {"type": "any" if choice == "required" else choice}
        elif choice:
            body["tool_choice"] = {"type": "tool", "name": wire_name(choice)}
        schema = self.output_schema(request)
        if strict := schema and anthropic_schema(schema, self.profile):
            body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": strict}
        return body

    @property
    def introduces_tools(self) -> bool:
        return self.profile.defers_tools and "deferred_tools" not in self.refused

    def _deferred(self, request: Request) -> list[Raw]:
        """These are no part of the cached prompt until a result refers to them."""
        results = (
            (one for one in request.messages if isinstance(one, FoundResult)) if request.found_tools else ()
        )
        return [
            with_field(self._encoded_tool(tool), "defer_loading", True)
            for one in results
            for tool in one.tools
        ]

    def _turns(self, request: Request) -> list[Json]:
        turns: list[Json] = []
        encoded = self.messages(request)
        if self.marks_cache and (marks := claude_marks(request, encoded)):
            encoded = marked(encoded, marks, _with_mark)
        for message, blocks in encoded:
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
                if isinstance(
                    message, FoundResult
                ):  # No text may stand beside these, so it follows the results.
                    names = (wire_name(tool.name) for tool in message.tools)
                    return [
                        {
                            **result,
                            "content": [{"type": "tool_reference", "tool_name": name} for name in names],
                        }
                    ]
                content = _content(message.content, message.media)
                plain = content if message.media else content[0]["text"]
                return [{**result, "content": plain, "is_error": message.is_error}]
            case AIMessage():
                return self._output(message)

    def _output(self, message: AIMessage) -> list[Json]:
        blocks: list[Json] = []
        for kind, value, fields in self.arrange(message):
            if kind == "item":
                blocks.append(value)
            elif kind == "call":
                call_id, name = wire_id(value["id"], _CALL_IDS), wire_name(value["name"])
                blocks.append(
                    {"type": "tool_use", "id": call_id, "name": name, "input": wire_arguments(value, fields)}
                )
            elif value.strip():
                blocks.append({"type": "text", "text": value, **fields})
        # A message may not end in thinking.
        while blocks and blocks[-1]["type"] in ("thinking", "redacted_thinking"):
            blocks.pop()
        return blocks

    def tool(self, tool: ToolSpec) -> Json:
        schema, _ = with_plain_keys(tool_schema(tool.parameters))
        return {"name": wire_name(tool.name), "description": tool.description, "input_schema": schema}


class VertexAnthropicCodec(AnthropicCodec):
    """At Vertex the model is named in the URL, and the protocol's version in the body."""

    takes_urls = False

    def body(self, request: Request) -> Json:
        body = super().body(request)
        del body["model"]
        return {"anthropic_version": "vertex-2023-10-16", **body}


def _with_mark(blocks: list[Raw]) -> list[Raw]:
    return [*blocks[:-1], with_field(blocks[-1], "cache_control", CACHE_CONTROL)]


def _content(text: str, media: tuple[Media, ...]) -> list[Json]:
    blocks: list[Json] = [{"type": "text", "text": text}] if text.strip() else []
    for item in media:
        inline = {"type": "base64", "media_type": item.mime, "data": base64(item)}
        source = {"type": "url", "url": item.url} if item.url else inline
        blocks.append({"type": "image" if item.mime.startswith("image/") else "document", "source": source})
    return blocks or [{"type": "text", "text": NOTHING}]
