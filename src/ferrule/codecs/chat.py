"""Requests in OpenAI's Chat Completions protocol, which most hosts speak."""

from itertools import chain
from operator import itemgetter

from msgspec import Raw

from ferrule.codecs.base import CHOICES, NOTHING, Codec, Encoded
from ferrule.codecs.caching import (
    BREAKPOINT,
    CACHE_CONTROL,
    is_worth_caching,
    marked,
    marks_before,
    with_marked_content,
)
from ferrule.codecs.chat_reader import ChatReader
from ferrule.codecs.schemas import openai_format, tool_schema
from ferrule.codecs.wire import FOREIGN_SIGNATURE, Json, encode, media_url, present, wire_id, wire_name
from ferrule.messages import AIMessage, AnyMessage, HumanMessage, Media, SystemMessage, ToolMessage
from ferrule.protocols import Request, ToolSpec

_BRIDGE = Raw(encode({"role": "assistant", "content": NOTHING}))
_items = itemgetter(1)


class ChatCodec(Codec):
    name = "openai-chat"
    reader = ChatReader

    def body(self, request: Request) -> Json:
        target, quirks = self.target, self.target.quirks
        body = present(
            model=target.model,
            messages=self._history(request),
            tools=[*self.tools(request), *self.provider_tools(request)] or None,
            temperature=self.temperature(request),
            reasoning_effort=self.effort,
        )
        if choice := self.tool_choice(request):
            named = {"type": "function", "function": {"name": wire_name(choice)}}
            body["tool_choice"] = choice if choice in CHOICES else named
        if self.max_tokens is not None:
            body[self._limit_field] = self.max_tokens
        if request.stream:
            body["stream"] = True
            if quirks.stream_options and "stream_options" not in self.refused:
                body["stream_options"] = {"include_usage": True}
        if schema := self.output_schema(request):
            if quirks.output_format == "json_schema":
                body["response_format"] = {"type": "json_schema", "json_schema": openai_format(schema)}
            elif quirks.output_format == "json_object":
                body["response_format"] = {"type": "json_object"}
        if quirks.cache_marks and self._is_claude and self.marks_cache:
            body["cache_control"] = CACHE_CONTROL
        return body

    @property
    def _is_claude(self) -> bool:
        return "claude" in self.target.model

    def _marked_messages(self, request: Request) -> list[Encoded]:
        encoded, quirks = self.messages(request), self.target.quirks
        if quirks.cache_marks and self._is_claude and self.marks_cache:
            mark = {"cache_control": CACHE_CONTROL}
        elif quirks.cache_breakpoints and self.profile.takes_breakpoints and self.marks_cache:
            mark = BREAKPOINT
        else:
            return encoded
        marks = marks_before(request, ("user", "tool"))
        first = request.messages[0] if request.messages else None
        if isinstance(first, SystemMessage) and is_worth_caching(first.content, self.tools(request)):
            marks = [0, *marks]
        return marked(encoded, marks, lambda items: with_marked_content(items, "text", mark))

    @property
    def _limit_field(self) -> str:
        field = self.target.quirks.max_tokens_field
        if "limit_field" in self.refused:
            return "max_completion_tokens" if field == "max_tokens" else "max_tokens"
        return field

    def sampling_fields(self) -> dict[str, str]:
        extra = self.target.extra_body or {}
        limit = next(
            (key for key in ("max_tokens", "max_completion_tokens") if extra.get(key)), self._limit_field
        )
        same = {name: name for name in ("temperature", "top_p", "stop")}
        return {**same, "max_tokens": limit, "seed": self.target.quirks.seed_field}

    def _history(self, request: Request) -> list[Raw]:
        encoded, alternates = self._marked_messages(request), self.target.quirks.alternates
        history: list[Raw] = [*chain.from_iterable(map(_items, encoded))]
        if len(history) == len(encoded) and not alternates:
            return history
        history = []
        # Results take only text and nothing may stand between them, so their files follow the last one.
        files: list[Raw] = []
        last = ""
        for message, items in encoded:
            if message.role == "tool":
                files += items[1:]
            elif files or (alternates and message.role == "user" and last in ("user", "tool")):
                self._add_user_turns(history, files)
                if alternates and message.role == "user":
                    history.append(_BRIDGE)
                files = []
            history.append(items[0])
            last = message.role
        self._add_user_turns(history, files)
        return history

    def _add_user_turns(self, history: list[Raw], turns: list[Raw]) -> None:
        for turn in turns:
            history += (_BRIDGE, turn) if self.target.quirks.alternates else (turn,)

    def message(self, message: AnyMessage) -> list[Json]:
        match message:
            case SystemMessage():
                return [{"role": "system", "content": message.content} | self._author(message)]
            case HumanMessage():
                return [_user(message.content, message.media) | self._author(message)]
            case ToolMessage():
                call_id = wire_id(message.tool_call_id, self.target.quirks.call_ids)
                result = {"role": "tool", "tool_call_id": call_id, "content": message.content}
                if message.media:
                    return [result, _user(f"The files from call {call_id}:", message.media)]
                return [result]
            case AIMessage():
                return [self._assistant(message) | self._author(message)]

    def _author(self, message: AnyMessage) -> Json:
        is_taken = self.target.quirks.takes_names and "names" not in self.refused
        return {"name": wire_name(message.name)} if message.name and is_taken else {}

    def _assistant(self, message: AIMessage) -> Json:
        native = {} if "reasoning_fields" in self.refused else self.native(message)
        quirks = self.target.quirks
        text = message.content or (None if message.tool_calls else NOTHING)
        item: Json = {"role": "assistant", "content": text, **native.get("fields", {})}
        # Reasoning goes back in the form in which it came.
        match native.get("reasoning"):
            case "think":
                item["content"] = f"<think>{message.reasoning}</think>\n\n{message.content}"
            case "chunks":
                thinking = {"type": "thinking", "thinking": [{"type": "text", "text": message.reasoning}]}
                item["content"] = [thinking, *([{"type": "text", "text": text}] if text else [])]
            case str(field):
                item[field] = message.reasoning
        # Some hosts refuse the field. Others, which name it alike, refuse to be without it.
        if quirks.needs_reasoning or "no_reasoning_field" in self.refused:
            item.setdefault("reasoning_content", "")
        if message.tool_calls:
            item["tool_calls"] = [
                {
                    **(call.get("extra", {}) if native else {}),
                    "id": wire_id(call["id"], quirks.call_ids),
                    "type": "function",
                    "function": {"name": wire_name(call["name"]), "arguments": encode(call["args"]).decode()},
                }
                for call in message.tool_calls
            ]
            if quirks.needs_signature and "extra_content" not in item:
                signature = {"google": {"thought_signature": FOREIGN_SIGNATURE}}
                item["tool_calls"][0].setdefault("extra_content", signature)
        return item

    def tool(self, tool: ToolSpec) -> Json:
        function = {
            "name": wire_name(tool.name),
            "description": tool.description,
            "parameters": tool_schema(tool.parameters),
        }
        return {"type": "function", "function": function}


def _user(text: str, media: tuple[Media, ...]) -> Json:
    if not media:
        return {"role": "user", "content": text}
    return {
        "role": "user",
        "content": [*([{"type": "text", "text": text}] if text else []), *map(_part, media)],
    }


def _part(media: Media) -> Json:
    if media.mime.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": media_url(media)}}
    return {"type": "file", "file": {"filename": media.name or "file.pdf", "file_data": media_url(media)}}
