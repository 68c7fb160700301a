"""OpenAI's Responses protocol, without server-side state: every item is sent again."""

from typing import Any, ClassVar

import msgspec
from msgspec import Raw, Struct

from ferrule.codecs.base import CHOICES, Codec, system_of
from ferrule.codecs.caching import BREAKPOINT, is_worth_caching, marked, marks_before, with_marked_content
from ferrule.codecs.calls import read_call
from ferrule.codecs.failures import ended_early, read_failure
from ferrule.codecs.found import Introduction
from ferrule.codecs.reader import Reader, layout_of
from ferrule.codecs.schemas import openai_format, tool_schema
from ferrule.codecs.wire import ANY_JSON, Json, decode, encode, media_url, present, wire_id, wire_name
from ferrule.messages import (
    AIMessage,
    AnyMessage,
    HumanMessage,
    Instructions,
    Media,
    SystemMessage,
    ToolCall,
    ToolMessage,
)
from ferrule.protocols import Request, ToolSpec

_CALL_IDS = "[A-Za-z0-9_-]{1,64}"


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    output_index: int = 0
    item: Json | None = None
    response: Json | None = None
    error: Any = None


_EVENT = msgspec.json.Decoder(_Event)


class ResponsesReader(Reader):
    def __init__(self, codec: Codec, request: Request) -> None:
        super().__init__(codec, request)
        self._items: dict[int, Json] = {}
        self._response: Json | None = None

    def read_document(self, data: bytes) -> None:
        response = decode(ANY_JSON, data)
        if "output" not in response:
            raise read_failure(data)
        self._end(response)

    def read_event(self, data: bytes) -> None:
        event = decode(_EVENT, data)
        match event.type.removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                self.say(event.delta)
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                self.think(event.delta)
            case "reasoning_summary_part.added" if self.reasoning:
                self.think("\n\n")
            case "output_item.done" if event.item:
                self._items[event.output_index] = event.item
                self._note_provider_call(event.item)
            case "keepalive":
                self.progress -= 1
            case "completed" | "incomplete" | "failed" if event.response is not None:
                self._end(event.response)
            case kind if kind == "error" or event.error:
                raise read_failure(data)

    def _note_provider_call(self, item: Json) -> None:
        if item["type"].endswith("_call") and item["type"] != "function_call":
            args = item.get("action") or _without(
                item, "type", "id", "status", "result", "results", "outputs", "output"
            )
            self.provider_called(item["type"].removesuffix("_call"), _without(args, "sources"))

    def _end(self, response: Json) -> None:
        if response.get("error") or response.get("status") in ("failed", "cancelled"):
            raise read_failure(response.get("error") or f"the response was {response['status']}")
        reason = (response.get("incomplete_details") or {}).get("reason")
        cut_off = reason or response.get("status") == "incomplete"
        self.stop = "refusal" if reason == "content_filter" else "length" if cut_off else "stop"
        self.done = True
        self._response = response

    def reply(self) -> AIMessage:
        if self._response is None:
            raise ended_early()
        # An item's own `done` event outranks the final list, which encrypts its reasoning anew.
        found = dict(enumerate(self._response.get("output") or ())) | self._items
        slots: list[Json] = []
        calls: list[ToolCall] = []
        texts: list[str] = []
        thoughts: list[str] = []
        for index in sorted(found):
            item = found[index]
            parts = item.get("content") or ()
            if item["type"] == "function_call":
                cut_off = self.stop == "length" and index == max(found) and item.get("status") != "completed"
                calls.append(
                    read_call(item.get("call_id"), item["name"], item.get("arguments"), cut_off=cut_off)
                )
                if extra := _without(item, "type", "call_id", "name", "arguments", "status"):
                    calls[-1]["extra"] = extra
                slots.append({"call": True})
            elif item["type"] == "message":
                texts.append("".join(part.get("text") or part.get("refusal") or "" for part in parts))
                slots.append({"text": len(texts[-1]), "fields": _without(item, "content", "role", "type")})
                if notes := [note for part in parts for note in part.get("annotations") or ()]:
                    slots[-1]["fields"]["annotations"] = notes
                    for note in notes:
                        self.cite(note.get("url"), note.get("title"))
                if any(part.get("type") == "refusal" for part in parts):
                    self.stop = "refusal"
            elif item["type"] == "reasoning":
                thoughts += [part["text"] for part in item.get("summary") or parts]
                # With nothing stored at the host, an id alone would refer to nothing.
                if item.get("encrypted_content") or parts:
                    slots.append({"item": _without(item, "status", *([] if parts else ["content"]))})
            else:
                slots.append({"item": item})
                if index not in self._items:
                    self._note_provider_call(item)
        self.say("".join(texts)[sum(map(len, self.text)) :])
        if not self.reasoning:
            self.think("\n\n".join(thoughts))
        counts = self._response.get("usage") or {}
        cache = counts.get("input_tokens_details") or {}
        usage = self.usage(
            counts.get("input_tokens"),
            counts.get("output_tokens"),
            cache.get("cached_tokens"),
            cache.get("cache_write_tokens"),
            (counts.get("output_tokens_details") or {}).get("reasoning_tokens"),
            model=self._response.get("model"),
            billed=counts.get("cost"),
        )
        if self._provider_calls:
            # Opening a page that a search found, or looking in it, has no fee.
            names = [
                call.name for call in self._provider_calls if call.args.get("type", "search") == "search"
            ]
            usage = msgspec.structs.replace(
                usage, web_searches=names.count("web_search"), file_searches=names.count("file_search")
            )
        return self.build(calls, usage, layout_of(slots))


def _without(item: Json, *keys: str) -> Json:
    return {key: value for key, value in item.items() if key not in keys and value is not None}


class ResponsesCodec(Codec):
    name = "openai-responses"
    reader = ResponsesReader
    own_tools: ClassVar[Json] = {
        "web_search": {"type": "web_search"},
        "code_execution": {"type": "code_interpreter", "container": {"type": "auto"}},
    }
    min_output = 16

    def sampling_fields(self) -> dict[str, str]:
        return {"temperature": "temperature", "top_p": "top_p", "max_tokens": "max_output_tokens"}

    @property
    def introduces_tools(self) -> bool:
        """Other hosts of this protocol may ignore the item without a word."""
        is_openai = self.target.provider.startswith("openai")
        return (
            is_openai
            and self.profile.family == "gpt"
            and self.profile.defers_tools
            and "deferred_tools" not in self.refused
        )

    def body(self, request: Request) -> Json:
        target = self.target
        system, tools, encoded = system_of(request), self.tools(request), self.messages(request)
        opening = []
        if target.quirks.cache_breakpoints and self.profile.takes_breakpoints and self.marks_cache:
            if request.cache_before:
                encoded = marked(encoded, marks_before(request, ("user", "tool")), _with_breakpoint)
            # `instructions` takes no breakpoint, and some models put it after the input, where nothing is cached.
            if is_worth_caching(system, tools):
                system, opening = (
                    "",
                    _with_breakpoint([Raw(encode({"role": "developer", "content": system}))]),
                )
        body = present(
            model=target.model,
            instructions=system or None,
            input=opening + [item for _, items in encoded for item in items],
            tools=[*tools, *self.provider_tools(request)] or None,
            temperature=self.temperature(request),
            max_output_tokens=self.max_tokens,
            stream=request.stream or None,
            store=False,
        )
        if self.profile.efforts != () and "include" not in self.refused:
            body["include"] = ["reasoning.encrypted_content"]
        if effort := self.effort:
            summary = None if effort == "none" or "summary" in self.refused else "auto"
            body["reasoning"] = present(effort=effort, summary=summary)
        if choice := self.tool_choice(request):
            body["tool_choice"] = (
                choice if choice in CHOICES else {"type": "function", "name": wire_name(choice)}
            )
        if schema := self.output_schema(request):
            body["text"] = {"format": {"type": "json_schema", **openai_format(schema)}}
        return body

    def message(self, message: AnyMessage) -> list[Json]:
        match message:
            case SystemMessage():
                return []
            case Introduction():
                return [
                    {
                        "type": "additional_tools",
                        "role": "developer",
                        "tools": [*map(self.tool, message.tools)],
                    }
                ]
            case Instructions() if self.profile.family == "gpt":
                return [{"role": "developer", "content": message.content}]
            case HumanMessage():
                return [{"role": "user", "content": _content(message.content, message.media)}]
            case ToolMessage():
                call_id = wire_id(message.tool_call_id, _CALL_IDS)
                output = _content(message.content, message.media)
                return [{"type": "function_call_output", "call_id": call_id, "output": output}]
            case AIMessage():
                return self._output(message)

    def _output(self, message: AIMessage) -> list[Json]:
        items: list[Json] = []
        for kind, value, fields in self.arrange(message):
            if kind == "item":
                items.append(value)
            elif kind == "call":
                call_id, arguments = wire_id(value["id"], _CALL_IDS), encode(value["args"]).decode()
                call = {"call_id": call_id, "name": wire_name(value["name"]), "arguments": arguments}
                items.append({**fields, "type": "function_call", **call})
            elif fields:
                content = [
                    {"type": "output_text", "text": value, "annotations": fields.get("annotations", [])}
                ]
                items.append(
                    {
                        **_without(fields, "annotations"),
                        "type": "message",
                        "role": "assistant",
                        "content": content,
                    }
                )
            elif value:
                items.append({"role": "assistant", "content": value})
        # Reasoning is refused without the item that it led to.
        while items and items[-1].get("type") == "reasoning":
            items.pop()
        return items

    def tool(self, tool: ToolSpec) -> Json:
        return {
            "type": "function",
            "name": wire_name(tool.name),
            "description": tool.description,
            "parameters": tool_schema(tool.parameters),
            "strict": False,  # Left out, it would make every optional parameter required.
        }


def _with_breakpoint(items: list[Raw]) -> list[Raw]:
    return with_marked_content(items, "input_text", BREAKPOINT)


def _content(text: str, media: tuple[Media, ...]) -> str | list[Json]:
    if not media:
        return text
    return [*([{"type": "input_text", "text": text}] if text else []), *map(_part, media)]


def _part(media: Media) -> Json:
    if media.mime.startswith("image/"):
        return {"type": "input_image", "image_url": media_url(media), "detail": "auto"}
    if media.url:
        return {"type": "input_file", "file_url": media.url}
    return {"type": "input_file", "filename": media.name or "file.pdf", "file_data": media_url(media)}
