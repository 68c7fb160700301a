"""Amazon Bedrock's Converse protocol."""

from base64 import b64decode, b64encode
from typing import Any, ClassVar

from msgspec import Raw

from ferrule.codecs.base import NOTHING, Codec, system_of
from ferrule.codecs.caching import claude_marks
from ferrule.codecs.calls import read_call
from ferrule.codecs.claude import BINDING_BETA, ClaudeCodec, restore_keys, wire_arguments
from ferrule.codecs.failures import Failure, ended_early, read_failure
from ferrule.codecs.framing import AwsFramer
from ferrule.codecs.media import PDF, Unfit
from ferrule.codecs.profiles import Profile
from ferrule.codecs.reader import Reader, layout_of
from ferrule.codecs.schemas import anthropic_schema, tool_schema, with_plain_keys
from ferrule.codecs.wire import ANY_JSON, Json, base64, decode, digest, encode, present, wire_id, wire_name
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
_CACHE_POINT = Raw(encode({"cachePoint": {"type": "default"}}))
_FINISHES: dict[str, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "guardrail_intervened": "refusal",
    "content_filtered": "refusal",
}
# Converse refuses a history with calls unless some tool is offered.
_NO_TOOL = {
    "toolSpec": {
        "name": "no_tool",
        "description": "No tool is available now. Do not call this.",
        "inputSchema": {"json": {"type": "object", "properties": {}}},
    }
}


class _Block:
    """One block of a reply, in the pieces in which it came."""

    def __init__(self) -> None:
        self.start: Json = {}
        self.pieces: dict[str, list[Any]] = {}

    def joined(self, field: str) -> str:
        return "".join(self.pieces.get(field, ()))


class BedrockReader(Reader):
    framer = AwsFramer

    def __init__(self, codec: Codec, request: Request) -> None:
        super().__init__(codec, request)
        self._blocks: dict[int, _Block] = {}
        self._counts: Json = {}

    def read_document(self, data: bytes) -> None:
        response = decode(ANY_JSON, data)
        if "output" not in response:
            raise read_failure(data)
        for index, content in enumerate(response["output"]["message"]["content"]):
            block = self._blocks[index] = _Block()
            if "text" in content:
                self._extend(block, content)
            elif thought := content.get("reasoningContent"):
                self._extend(block, {"reasoningContent": thought.get("reasoningText", thought)})
            elif cited := content.get("citationsContent"):
                self._extend(block, {"text": "".join(part["text"] for part in cited.get("content", ()))})
                for citation in cited.get("citations", ()):
                    self._extend(block, {"citation": citation})
            else:
                block.start = content
        self._counts = response.get("usage") or {}
        self._end(response["stopReason"])

    def read_event(self, data: bytes) -> None:
        [(kind, event)] = decode(ANY_JSON, data).items()
        match kind:
            case "contentBlockStart":
                self._blocks.setdefault(event["contentBlockIndex"], _Block()).start = event["start"]
            case "contentBlockDelta":
                self._extend(self._blocks.setdefault(event["contentBlockIndex"], _Block()), event["delta"])
            case "messageStop":
                self._end(event["stopReason"])
            case "metadata":
                self._counts = event.get("usage") or {}
                self.done = True

    def _extend(self, block: _Block, delta: Json) -> None:
        if "text" in delta:
            self.say(delta["text"])
            block.pieces.setdefault("text", []).append(delta["text"])
        elif thought := delta.get("reasoningContent"):
            self.think(thought.get("text", ""))
            for field, piece in thought.items():
                block.pieces.setdefault("thought" if field == "text" else field, []).append(piece)
        elif "toolUse" in delta:
            block.pieces.setdefault("input", []).append(delta["toolUse"].get("input", ""))
        elif "toolResult" in delta:
            block.pieces.setdefault("result", []).extend(delta["toolResult"])
        elif citation := delta.get("citation"):
            self.cite(citation.get("location", {}).get("web", {}).get("url"), citation.get("title"))

    def _end(self, reason: str) -> None:
        if reason.startswith("malformed"):
            raise Failure(f"the reply was broken off ({reason})", retryable=True)
        if reason == "model_context_window_exceeded" and not self.text:
            raise Failure(f"the window was full before the answer began ({reason})")
        self.stop = _FINISHES.get(reason, "stop")

    def reply(self) -> AIMessage:
        if not self.stop:
            raise ended_early()
        slots: list[Json] = []
        calls: list[ToolCall] = []
        for index, block in self._blocks.items():
            if use := block.start.get("toolUse"):
                cut_off = self.stop == "length" and index == max(self._blocks)
                arguments = block.joined("input") or (None if cut_off else use.get("input"))
                call = read_call(use.get("toolUseId"), use["name"], arguments, cut_off=cut_off)
                if use.get("type") == "server_tool_use":
                    self.provider_called(call["name"], call["args"])
                    slots.append({"item": {"toolUse": {**use, "input": call["args"]}}})
                else:
                    calls.append(call)
                    slots.append({"call": True})
            elif "text" in block.pieces:
                slots.append({"text": len(block.joined("text"))})
            elif item := self._item(block):
                slots.append({"item": item})
        counts = self._counts
        cached, written = counts.get("cacheReadInputTokens", 0), counts.get("cacheWriteInputTokens", 0)
        inputs = counts.get("inputTokens", 0) + cached + written
        usage = self.usage(inputs, counts.get("outputTokens"), cached, written, 0)
        return self.build(restore_keys(calls, self.request), usage, layout_of(slots))

    @staticmethod
    def _item(block: _Block) -> Json:
        """What must go back unchanged. Reasoning without a signature is refused there."""
        if hidden := block.pieces.get("redactedContent"):
            return {
                "reasoningContent": {"redactedContent": b64encode(b"".join(map(b64decode, hidden))).decode()}
            }
        if signature := block.joined("signature"):
            return {
                "reasoningContent": {
                    "reasoningText": {"text": block.joined("thought"), "signature": signature}
                }
            }
        if "result" in block.pieces:
            return {"toolResult": {**block.start["toolResult"], "content": block.pieces["result"]}}
        return block.start


class BedrockCodec(ClaudeCodec):
    name = "bedrock"
    reader = BedrockReader
    takes_urls = False
    own_tools: ClassVar[Json] = {"web_search": {"systemTool": {"name": "nova_grounding"}}}

    def _profile(self) -> Profile:
        """Converse has limits of its own on images, whatever the model."""
        return super()._profile()._replace(max_image_pixels=8000, max_image_bytes=3_750_000)

    def sampling_fields(self) -> dict[str, str]:
        fields = {
            "temperature": "temperature",
            "top_p": "topP",
            "max_tokens": "maxTokens",
            "stop": "stopSequences",
        }
        return {name: f"inferenceConfig.{field}" for name, field in fields.items()}

    def body(self, request: Request) -> Json:
        is_claude = self.profile.family == "claude"
        caches = self.marks_cache and (is_claude or "nova" in self.target.model)
        system = system_of(request)
        limit = self.output_limit if is_claude else self.max_tokens
        body = present(
            messages=self._turns(request, caches=caches),
            system=[{"text": system}, *[_CACHE_POINT] * caches] if system.strip() else None,
            inferenceConfig=present(maxTokens=limit, temperature=self.temperature(request)),
            toolConfig=self._tool_config(request),
            additionalModelRequestFields=self._model_fields(request) or None,
        )
        schema = self.output_schema(request)
        if strict := schema and anthropic_schema(schema, self.profile):
            structure = {"jsonSchema": {"name": "output", "schema": encode(strict).decode()}}
            body["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": structure}}
        return body

    def _model_fields(self, request: Request) -> Json:
        """Converse passes these to the model, in the model's own protocol."""
        if self.profile.family != "claude":
            if self.effort in (None, "none"):
                return {}
            if "nova" in self.target.model:
                return {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": self.effort}}
            return {"reasoning_effort": self.effort}
        forbidden = self.tool_choice(request) == "none" and "forced_calls" not in self.refused
        return present(
            **self.thinking(request),
            anthropic_beta=[BINDING_BETA] if self.drops_stale_thinking else None,
            tool_choice={"type": "none"} if forbidden else None,
        )

    def _tool_config(self, request: Request) -> Json | None:
        choice = self.tool_choice(request)
        has_calls = any(isinstance(message, ToolMessage) for message in request.messages)
        tools: list[Any] = [*self.tools(request), *self.provider_tools(request)]
        if choice == "none" and self.profile.family != "claude":  # Converse has no such choice.
            tools = []
        if not tools:
            return {"tools": [_NO_TOOL]} if has_calls else None
        if choice in (None, "auto", "none"):
            return {"tools": tools}
        forced: Json = {"any": {}} if choice == "required" else {"tool": {"name": wire_name(choice or "")}}
        return {"tools": tools, "toolChoice": forced}

    def _turns(self, request: Request, *, caches: bool) -> list[Json]:
        turns: list[Json] = []
        # Only Claude and Nova take files inside a result, so they follow the turn's last one.
        files: list[Raw] = []
        encoded = self.messages(request)
        marks = claude_marks(request, encoded) if caches and self.profile.family == "claude" else ()
        for at, (message, blocks) in enumerate(encoded):
            role = "assistant" if message.role == "assistant" else "user"
            if files and message.role != "tool":
                turns[-1]["content"] += files
                files = []
            if at - 1 in marks:
                turns[-1]["content"].append(_CACHE_POINT)
            if message.role == "tool":
                blocks, files = blocks[:1], files + blocks[1:]
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            elif blocks:
                turns.append({"role": role, "content": [*blocks]})
        if not turns or turns[0]["role"] != "user":
            turns.insert(0, {"role": "user", "content": [{"text": NOTHING}]})
        turns[-1]["content"] += [*files, *[_CACHE_POINT] * caches]
        return turns

    def fit_file(self, file: Media) -> Media:
        file = super().fit_file(file)
        if file.mime != PDF and not file.mime.startswith("image/"):
            raise Unfit(f"the model takes no {file.mime}")
        return file

    def message(self, message: AnyMessage) -> list[Json]:
        match message:
            case SystemMessage():
                return []
            case HumanMessage():
                # A document needs text beside it, and a cache point cannot follow one directly.
                return [*map(_file, message.media), _text(message.content)]
            case ToolMessage():
                call_id = wire_id(message.tool_call_id, _CALL_IDS)
                status = "error" if message.is_error else "success"
                result = present(
                    toolUseId=call_id,
                    content=[_text(message.content)],
                    status=None if "result_status" in self.refused else status,
                )
                caption = [_text(f"Those are the files from call {call_id}.")] if message.media else []
                return [{"toolResult": result}, *map(_file, message.media), *caption]
            case AIMessage():
                return self._output(message)

    def _output(self, message: AIMessage) -> list[Json]:
        blocks: list[Json] = []
        for kind, value, extra in self.arrange(message):
            if kind == "item":
                blocks.append(value)
            elif kind == "call":
                use = {"toolUseId": wire_id(value["id"], _CALL_IDS), "name": wire_name(value["name"])}
                blocks.append({"toolUse": {**use, "input": wire_arguments(value, extra)}})
            elif value.strip():
                blocks.append({"text": value})
        while blocks and "reasoningContent" in blocks[-1]:
            blocks.pop()
        return blocks

    def tool(self, tool: ToolSpec) -> Json:
        schema, _ = with_plain_keys(tool_schema(tool.parameters))
        name, description = wire_name(tool.name), tool.description or None
        return {"toolSpec": present(name=name, description=description, inputSchema={"json": schema})}


def _text(text: str) -> Json:
    return {"text": text if text.strip() else NOTHING}


def _file(media: Media) -> Json:
    source = {"bytes": base64(media)}
    if media.mime != PDF:
        return {"image": {"format": media.mime.removeprefix("image/"), "source": source}}
    # Names must differ within a request, and may hold few characters.
    return {"document": {"format": "pdf", "name": f"Document {digest(source['bytes'])}", "source": source}}
