"""Replies in Chat Completions, whole or streamed, with the additions of the hosts that speak it."""

from typing import Any

import msgspec
from msgspec import Struct

from ferrule.codecs.base import Codec
from ferrule.codecs.calls import CallAssembler, read_call
from ferrule.codecs.failures import Failure, read_failure
from ferrule.codecs.text_reader import TextReader
from ferrule.codecs.wire import Json, decode
from ferrule.messages import AIMessage, Finish
from ferrule.protocols import Request
from ferrule.usage import Usage

_FINISHES: dict[str, Finish] = {"length": "length", "model_length": "length", "content_filter": "refusal"}
_BROKEN_OFF = ("error", "insufficient_system_resource", "network_error", "abort")


class _Delta(Struct, gc=False):
    content: str | list[Json] | None = None
    tool_calls: list[Json] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    extra_content: Any = None
    annotations: list[Json] | None = None
    executed_tools: list[Json] | None = None


class _Choice(Struct, gc=False):
    index: int | None = 0
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Json | None = None
    x_groq: Json | None = None
    model: str | None = None
    error: Any = None


class _Pieces(list[str]):
    """Text that is joined at the end."""


_CHUNK = msgspec.json.Decoder(_Chunk)


class ChatReader(TextReader):
    def __init__(self, codec: Codec, request: Request) -> None:
        super().__init__(codec, request)
        self._calls = CallAssembler(self.offered)
        self._reasoning_form = ""
        self._details: list[Json] = []
        self._fields: Json = {}
        self._counts: Json = {}
        self._model: str | None = None
        self._answered = False
        self._refused = False

    def read_document(self, data: bytes) -> None:
        self.read_event(data)
        if not self._answered:
            raise read_failure(data)

    def read_event(self, data: bytes) -> None:
        chunk = decode(_CHUNK, data)
        if chunk.error:
            raise read_failure(data)
        if chunk.usage or chunk.x_groq:
            self._counts = chunk.usage or (chunk.x_groq or {}).get("usage") or self._counts
            self._model = chunk.model
        for choice in chunk.choices or ():
            if choice.index and (self.codec.target.extra_body or {}).get("n"):
                continue  # Another sample. Without `n`, it is a host that numbers its chunks.
            if choice.error:
                raise read_failure(choice.error)
            if choice.delta:
                self._read_delta(choice.delta, whole=False)
            elif choice.message and not self._answered:
                self._read_delta(choice.message, whole=True)
            if reason := choice.finish_reason:
                if reason in _BROKEN_OFF:
                    raise Failure(f"the reply was broken off ({reason})", retryable=True)
                self._answered = True
                if self.stop in (None, "stop"):
                    self.stop = _FINISHES.get(reason, "stop")

    def _read_delta(self, delta: _Delta, *, whole: bool) -> None:
        self._answered = True
        if delta.reasoning_content is not None:
            self._reasoning_form = self._reasoning_form or "reasoning_content"
        if thought := delta.reasoning_content or delta.reasoning:
            self._reasoning_form = "reasoning_content" if delta.reasoning_content else "reasoning"
            self.think(thought)
        for detail in delta.reasoning_details or ():
            self._add_detail(detail, whole=whole)
            if not thought:
                self.think(detail.get("text") or detail.get("summary") or "")
        if isinstance(delta.content, str):
            (self.add_whole_text if whole else self.add_text)(delta.content)
        elif delta.content:
            self._add_chunks(delta.content)
        for call in delta.tool_calls or ():
            self._calls.add(call, whole=whole)
        if delta.refusal:
            self._refused = True
            self.say(delta.refusal)
        if delta.extra_content:
            self._fields["extra_content"] = delta.extra_content
        for note in delta.annotations or ():
            if cited := note.get("url_citation"):
                self.cite(cited.get("url"), cited.get("title"))
        for run in delta.executed_tools or ():  # Groq's own tools. A stream names each twice.
            if run.get("output") is not None:
                self.provider_called(
                    run.get("name") or run["type"], read_call("", "", run.get("arguments"))["args"]
                )

    def _add_chunks(self, chunks: list[Json]) -> None:
        """Mistral's content: a list of thinking and text."""
        for chunk in chunks:
            if chunk.get("type") == "thinking":
                self._reasoning_form = "chunks"
                self.think("".join(part.get("text", "") for part in chunk["thinking"]))
            else:
                self.add_text(chunk.get("text", ""))

    def _add_detail(self, detail: Json, *, whole: bool) -> None:
        """OpenRouter streams each block of reasoning in pieces, and wants it back in one."""
        last = self._details[-1] if self._details and not whole else {}
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if not last or not same or "data" in detail:
            self._details.append(last := {})
        for key, value in detail.items():
            if key in ("text", "summary") and isinstance(value, str):
                last[key] = last.get(key) or _Pieces()
                last[key].append(value)
            elif value or key not in last:
                last[key] = value

    def reply(self) -> AIMessage:
        if not self._answered:
            raise Failure("the reply ended before it began", retryable=True)
        calls = self.finish_text(self._calls.finish(cut_off=self.stop == "length"))
        if self._refused:
            self.stop = "refusal"
        return self.build(calls, self._usage(), self._native())

    def _native(self) -> Json:
        native: Json = {}
        if self._details:
            self._fields["reasoning_details"] = [
                {key: "".join(value) if isinstance(value, _Pieces) else value for key, value in block.items()}
                for block in self._details
            ]
        elif form := "think" if self.has_think_tags else self._reasoning_form:
            native["reasoning"] = form
        if self._fields:
            native["fields"] = self._fields
        return native

    def _usage(self) -> Usage:
        counts = self._counts
        inputs, outputs = counts.get("prompt_tokens") or 0, counts.get("completion_tokens") or 0
        cache = counts.get("prompt_tokens_details") or {}
        cached = counts.get("prompt_cache_hit_tokens") or counts.get("num_cached_tokens")
        reasoning = (counts.get("completion_tokens_details") or {}).get("reasoning_tokens")
        # Gemini and xAI bill for reasoning but count it only in the total.
        unlisted = max((counts.get("total_tokens") or 0) - inputs - outputs, 0) if inputs else 0
        return self.usage(
            inputs,
            outputs + unlisted,
            cache.get("cached_tokens") or cached,
            cache.get("cache_write_tokens"),
            reasoning or unlisted,
            model=self._model,
            billed=counts.get("cost"),
        )
