"""Ollama's own protocol. Its Chat Completions route cannot ask for a window, and drops messages without a word."""

from typing import Any

import msgspec
from msgspec import Struct

from ferrule.codecs.base import Codec, Target
from ferrule.codecs.calls import CUT_OFF, failed_call, read_call
from ferrule.codecs.failures import ended_early, read_failure
from ferrule.codecs.framing import LineFramer
from ferrule.codecs.profiles import Profile
from ferrule.codecs.refusals import Refused
from ferrule.codecs.schemas import tool_schema
from ferrule.codecs.text_reader import TextReader
from ferrule.codecs.wire import Json, base64, decode, present, wire_name
from ferrule.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolCall, ToolMessage
from ferrule.protocols import Request, ToolSpec


class _Message(Struct, gc=False):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[Json] | None = None


class _Chunk(Struct, gc=False):
    message: _Message | None = None
    done: bool = False
    done_reason: str = ""
    prompt_eval_count: int = 0
    eval_count: int = 0
    error: Any = None


_CHUNK = msgspec.json.Decoder(_Chunk)


class OllamaReader(TextReader):
    framer = LineFramer
    document_starts = (b"<",)

    def __init__(self, codec: Codec, request: Request) -> None:
        super().__init__(codec, request)
        self._calls: list[ToolCall] = []
        self._last = _Chunk()
        self._forced = _forced_tools(codec, request)
        self._forced_text: list[str] = []

    def read_document(self, data: bytes) -> None:
        self.read_event(data)

    def read_event(self, data: bytes) -> None:
        chunk = self._last = decode(_CHUNK, data)
        if chunk.error or not (chunk.message or chunk.done):
            raise read_failure(data)
        if message := chunk.message:
            self.think(message.thinking or "")
            (self._forced_text.append if self._forced else self.add_text)(message.content or "")
            for call in message.tool_calls or ():
                function = call["function"]
                self._calls.append(read_call(call.get("id"), function["name"], function.get("arguments")))
        if chunk.done:
            self.done = True
            self.stop = "length" if chunk.done_reason == "length" else "stop"

    def reply(self) -> AIMessage:
        if not self.stop:
            raise ended_early()
        calls = self.finish_text(self._calls)
        if self._forced and not calls:
            written = read_call(None, "", "".join(self._forced_text))["args"]
            name = written.get("name") or wire_name(self._forced[0].name)
            calls = [
                read_call(None, name, written.get("arguments"))
                if written
                else failed_call(None, name, CUT_OFF)
            ]
        usage = self.usage(self._last.prompt_eval_count, self._last.eval_count, 0, 0, 0)
        return self.build(calls, usage, {"thinking": True} if self.reasoning else {})


def _forced_tools(codec: Codec, request: Request) -> list[ToolSpec]:
    """The tools of which one must be called. Ollama has no `tool_choice`, so the call is asked for as a format."""
    choice = codec.tool_choice(request)
    return [tool for tool in request.tools if choice in ("required", tool.name)]


class OllamaCodec(Codec):
    name = "ollama"
    reader = OllamaReader
    takes_urls = False

    def __init__(self, target: Target, refused: Refused = frozenset()) -> None:
        super().__init__(target, refused | {"pdfs"})
        self.window = target.context_window and self.least("window", target.context_window)

    def _profile(self) -> Profile:
        """The profiles describe their makers' own services, and only this one holds here too."""
        return super()._profile() if "gpt-oss" in self.target.model else Profile()

    def sampling_fields(self) -> dict[str, str]:
        """Without `stop`, which would take the place of the sequences that end a turn in the model's template."""
        same = {name: f"options.{name}" for name in ("temperature", "top_p", "seed")}
        return {**same, "max_tokens": "options.num_predict"}

    def body(self, request: Request) -> Json:
        options = present(
            num_ctx=self.window, temperature=self.temperature(request), num_predict=self.max_tokens
        )
        offered = [] if self.tool_choice(request) == "none" else self.tools(request)
        return present(
            model=self.target.model,
            messages=[item for _, items in self.messages(request) for item in items],
            tools=[*offered, *self.provider_tools(request)] or None,
            format=self._format(request),
            think=self._think(),
            options=options,
            stream=request.stream,
            # With either left on, what does not fit the window is dropped without a word.
            truncate=False,
            shift=False,
        )

    def _format(self, request: Request) -> Json | None:
        calls = [
            {
                "type": "object",
                "properties": {
                    "name": {"const": wire_name(tool.name)},
                    "arguments": tool_schema(tool.parameters),
                },
                "required": ["name", "arguments"],
                "additionalProperties": False,
            }
            for tool in _forced_tools(self, request)
        ]
        if not calls:
            return self.output_schema(request)
        # References in a tool's schema start at the root.
        shared = {name: one for call in calls for name, one in _definitions(call).items()}
        return {"anyOf": calls, **({"$defs": shared} if shared else {})}

    def _think(self) -> bool | str | None:
        """Only gpt-oss has levels. Other models think or do not."""
        if self.effort is None:
            return None
        return self.effort if "gpt-oss" in self.target.model else self.target.reasoning_effort != "none"

    def message(self, message: AnyMessage) -> list[Json]:
        item: Json = {"role": message.role, "content": message.content}
        match message:
            case SystemMessage():
                pass
            case HumanMessage() | ToolMessage():
                item.update(present(images=[base64(file) for file in message.media] or None))
                if isinstance(message, ToolMessage):
                    name = wire_name(message.name) if message.name else None
                    item.update(present(tool_name=name, tool_call_id=message.tool_call_id))
            case AIMessage():
                calls = [
                    {
                        "id": call["id"],
                        "function": {"name": wire_name(call["name"]), "arguments": call["args"]},
                    }
                    for call in message.tool_calls
                ]
                thinking = message.reasoning if self.native(message) else None
                item.update(present(thinking=thinking, tool_calls=calls or None))
        return [item]

    def tool(self, tool: ToolSpec) -> Json:
        function = {"name": wire_name(tool.name), "description": tool.description}
        return {"type": "function", "function": {**function, "parameters": tool_schema(tool.parameters)}}


def _definitions(call: Json) -> Json:
    return dict(call["properties"]["arguments"].get("$defs", {}))
