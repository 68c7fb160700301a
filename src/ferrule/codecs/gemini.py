"""Google's generateContent protocol."""

from typing import Any, ClassVar

import msgspec
from msgspec import Raw, Struct

from ferrule.codecs.base import NOTHING, Codec, system_of
from ferrule.codecs.calls import read_call
from ferrule.codecs.failures import Failure, ended_early, read_failure
from ferrule.codecs.profiles import Profile
from ferrule.codecs.reader import Pause, Reader, layout_of
from ferrule.codecs.schemas import tool_schema, with_items
from ferrule.codecs.wire import FOREIGN_SIGNATURE, Json, base64, decode, encode, present, wire_name
from ferrule.messages import AIMessage, AnyMessage, HumanMessage, Media, SystemMessage, ToolCall, ToolMessage
from ferrule.protocols import Request, ToolSpec

_BUDGETS = {"none": 0, "minimal": 512, "low": 1024, "medium": 8192, "high": 24_576}
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_REFUSALS = (
    "SAFETY",
    "RECITATION",
    "BLOCKLIST",
    "PROHIBITED",
    "SPII",
    "LANGUAGE",
    "ARMOR",
    "PUP_",
    "ESCALATION",
)


class _Content(Struct, gc=False):
    parts: list[Json] | None = None


class _Candidate(Struct, rename="camel", gc=False):
    content: _Content | None = None
    finish_reason: str | None = None
    index: int = 0
    continuation_token: str | None = None
    grounding_metadata: Json | None = None


class _Chunk(Struct, rename="camel", gc=False):
    candidates: list[_Candidate] | None = None
    usage_metadata: Json | None = None
    prompt_feedback: Json | None = None
    error: Any = None


_CHUNK = msgspec.json.Decoder(_Chunk)
_CHUNKS = msgspec.json.Decoder(list[Raw])


class GeminiReader(Reader):
    def __init__(self, codec: Codec, request: Request) -> None:
        super().__init__(codec, request)
        self._slots: list[Json] = []
        self._thought: list[str] = []
        self._calls: list[ToolCall] = []
        self._counts: Json = {}
        self._grounding: Json = {}
        self._token: str | None = None

    def read_document(self, data: bytes) -> None:
        # A gateway that drops `alt=sse` gives the stream as one array.
        is_stream = data.startswith(b"[")
        for chunk in decode(_CHUNKS, data) if is_stream else [data]:
            self.read_event(bytes(chunk))
        if not self.stop and (is_stream or not self._slots):
            raise ended_early()

    def read_event(self, data: bytes) -> None:
        chunk = decode(_CHUNK, data)
        if chunk.error:
            raise read_failure(data)
        self._counts = chunk.usage_metadata or self._counts
        if chunk.prompt_feedback and chunk.prompt_feedback.get("blockReason"):
            self.stop = "refusal"
        for candidate in chunk.candidates or ():
            if candidate.index:
                continue
            for part in (candidate.content and candidate.content.parts) or ():
                self._read_part(part)
            self._grounding.update(candidate.grounding_metadata or {})
            self._token = candidate.continuation_token or self._token
            if candidate.finish_reason:
                self._end(candidate.finish_reason)

    def _end(self, reason: str) -> None:
        if reason in ("STOP", "MAX_TOKENS"):
            self.stop = "stop" if reason == "STOP" else "length"
        elif reason == "CONTINUATION":
            self.stop = "length"
            self.pause = Pause({"continuationToken": self._token}) if self._token else None
        elif any(word in reason for word in _REFUSALS):
            self.stop = "refusal"
        else:
            # Such as MALFORMED_FUNCTION_CALL: a sample that went wrong.
            raise Failure(f"the reply was broken off ({reason})", retryable=True)

    def _read_part(self, part: Json) -> None:
        """A signature belongs to the part that carried it, so only bare parts are joined."""
        if part.get("thought") and "text" in part:
            self.think(part["text"])
            if len(part) == 2:
                self._thought.append(part["text"])
                return
        self._close_thought()
        if function := part.pop("functionCall", None):
            self._calls.append(read_call(function.get("id"), function["name"], function.get("args")))
            if part:
                self._calls[-1]["extra"] = part
            self._slots.append({"call": True})
        elif "text" in part and not part.get("thought"):
            self.say(text := part.pop("text"))
            if part:
                self._slots.append({"text": len(text), "fields": part})
            elif self._slots and self._slots[-1].keys() == {"text"}:
                self._slots[-1]["text"] += len(text)
            elif text:
                self._slots.append({"text": len(text)})
        elif part:
            self._slots.append({"item": part})
            if run := part.get("toolCall"):
                self.provider_called(run.get("toolType", "tool").lower(), run.get("args") or {})
            elif code := part.get("executableCode"):
                self.provider_called("code_execution", code)

    def _close_thought(self) -> None:
        if self._thought:
            self._slots.append({"item": {"text": "".join(self._thought), "thought": True}})
            self._thought.clear()

    def reply(self) -> AIMessage:
        if not self.stop and self.done:
            raise ended_early()
        queries = self._grounding.get("webSearchQueries")
        if queries and not any("toolCall" in slot.get("item", ()) for slot in self._slots):
            self.provider_called("google_search", {"queries": queries})
        for chunk in self._grounding.get("groundingChunks") or ():
            page = chunk.get("web") or {}
            self.cite(page.get("uri"), page.get("title"))
        counts = self._counts
        thoughts = counts.get("thoughtsTokenCount", 0)
        inputs = counts.get("promptTokenCount", 0) + counts.get("toolUsePromptTokenCount", 0)
        outputs = counts.get("candidatesTokenCount", 0) + thoughts
        usage = self.usage(inputs, outputs, counts.get("cachedContentTokenCount"), 0, thoughts)
        if queries:  # Before Gemini 3 the fee is for the reply, however many queries it took.
            searches = len(set(filter(None, queries))) if self.codec.profile.signs_calls else 1
            usage = msgspec.structs.replace(usage, web_searches=searches)
        return self.build(self._calls, usage, layout_of(self._slots))


class GeminiCodec(Codec):
    name = "gemini"
    reader = GeminiReader
    own_tools: ClassVar[Json] = {
        "web_search": {"googleSearch": {}},
        "web_fetch": {"urlContext": {}},
        "code_execution": {"codeExecution": {}},
    }

    @property
    def _signs_calls(self) -> bool:
        """A tuned model or an alias that names no family is taken for a current Gemini."""
        return self.profile.signs_calls or self.profile == Profile()

    def sampling_fields(self) -> dict[str, str]:
        fields = {"temperature": "temperature", "top_p": "topP", "max_tokens": "maxOutputTokens"}
        fields |= {"stop": "stopSequences", "seed": "seed"}
        return {name: f"generationConfig.{field}" for name, field in fields.items()}

    def body(self, request: Request) -> Json:
        system = system_of(request)
        config = present(
            temperature=self.temperature(request),
            maxOutputTokens=self.max_tokens,
            thinkingConfig=self._thinking(),
        )
        schema = self.output_schema(request)
        # Before Gemini 3, JSON mode refuses tools, even ones that may not be called.
        if schema and (self._signs_calls or not request.tools):
            config.update(responseMimeType="application/json", responseJsonSchema=with_items(schema))
        own_tools = self.provider_tools(request)
        functions = [{"functionDeclarations": self.tools(request)}] if request.tools else []
        tool_config: Json = {}
        if choice := self.tool_choice(request):
            named = {"mode": "ANY", "allowedFunctionNames": [wire_name(choice)]}
            tool_config["functionCallingConfig"] = {"mode": _MODES[choice]} if choice in _MODES else named
        # The Gemini API mixes its tools with functions only when asked to show their calls. Vertex has no such field.
        if own_tools and functions and self.target.provider != "vertex":
            tool_config["includeServerSideToolInvocations"] = True
        return present(
            systemInstruction={"parts": [{"text": system}]} if system else None,
            contents=self._turns(request),
            tools=functions + own_tools or None,
            toolConfig=tool_config or None,
            generationConfig=config or None,
        )

    def _thinking(self) -> Json | None:
        if (effort := self.effort) is None:
            return None
        shown = self.target.reasoning_effort != "none"
        if self.profile.effort_as_budget:
            return {"thinkingBudget": _BUDGETS[effort], "includeThoughts": shown}
        return {"thinkingLevel": "minimal" if effort == "none" else effort, "includeThoughts": shown}

    def _turns(self, request: Request) -> list[Json]:
        """Results share one turn, in the order of their calls. Their files follow in a turn of their own."""
        turns: list[tuple[str, list[Raw]]] = []

        def add(role: str, parts: list[Raw]) -> None:
            if turns and turns[-1][0] == role:
                turns[-1][1].extend(parts)
            elif parts:
                turns.append((role, [*parts]))

        files: list[Raw] = []
        calls: list[ToolCall] = []
        results: dict[str, list[Raw]] = {}

        def add_results() -> None:
            for call in calls:
                parts = results.get(call["id"], [])
                add("tool", parts[:1])
                files.extend(parts[1:])
            add("user", files)
            files.clear()

        for message, parts in self.messages(request):
            if isinstance(message, ToolMessage):
                results[message.tool_call_id] = parts if message.name else self._named(message, calls)
                continue
            add_results()
            calls = message.tool_calls if isinstance(message, AIMessage) else []
            add(message.role, parts)
        add_results()
        if not turns or turns[0][0] != "user":
            turns.insert(0, ("user", [Raw(encode({"text": NOTHING}))]))
        return [{"role": "model" if role == "assistant" else "user", "parts": parts} for role, parts in turns]

    def _named(self, result: ToolMessage, calls: list[ToolCall]) -> list[Raw]:
        """Gemini matches a result by name, which one written by hand may lack."""
        name = next((call["name"] for call in calls if call["id"] == result.tool_call_id), "")
        return [Raw(encode(part)) for part in self.message(msgspec.structs.replace(result, name=name))]

    def message(self, message: AnyMessage) -> list[Json]:
        match message:
            case SystemMessage():
                return []
            case HumanMessage():
                text = [{"text": message.content or NOTHING}] if message.content or not message.media else []
                return [*text, *map(_part, message.media)]
            case ToolMessage():
                response = {"error" if message.is_error else "output": message.content}
                result = present(
                    id=self._id(message.tool_call_id), name=wire_name(message.name), response=response
                )
                return [{"functionResponse": result}, *map(_part, message.media)]
            case AIMessage():
                return self._output(message)

    def _id(self, call_id: str) -> str | None:
        """Vertex has refused ids on calls. Results are in the order of their calls, so it needs none."""
        return None if self.target.provider == "vertex" else call_id

    def _output(self, message: AIMessage) -> list[Json]:
        parts: list[Json] = []
        needs_signature = self._signs_calls
        for kind, value, fields in self.arrange(message):
            if kind == "item":
                parts.append(value)
            elif kind == "call":
                call = present(id=self._id(value["id"]), name=wire_name(value["name"]), args=value["args"])
                stand_in = {"thoughtSignature": FOREIGN_SIGNATURE} if needs_signature else {}
                parts.append({"functionCall": call, **stand_in, **fields})
                needs_signature = False
            elif value or fields:
                parts.append({"text": value, **fields})
        return parts

    def tool(self, tool: ToolSpec) -> Json:
        schema = tool_schema(tool.parameters)
        return {"name": wire_name(tool.name), "description": tool.description, "parametersJsonSchema": schema}


def _part(media: Media) -> Json:
    if media.url:
        return {"fileData": {"mimeType": media.mime, "fileUri": media.url}}
    return {"inlineData": {"mimeType": media.mime, "data": base64(media)}}
