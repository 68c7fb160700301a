"""What to leave out of a request that a host has refused.

A codec is built with a set of refused parts, each a name or a pair:

| Part | The codec then |
|---|---|
| A key of `_WORDS` | Leaves that part out, or asks for it in another way |
| "chat", "responses" | Is one for the other of OpenAI's two protocols |
| ("effort", name) | Takes the nearest other effort |
| ("max_output", tokens) | Asks for no more output than that |
| ("window", tokens) | Asks Ollama for no larger a window |
| ("schema", hash) | Does not hold the model to that one output schema |
| ("reply", hash) | Sends that one reply without its signed reasoning |
| ("file", hash) | Sends a note in place of that one file |

The last three name a thing by its hash, so that one bad file or stale signature costs no other session anything.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ferrule.codecs.failures import Failure
from ferrule.codecs.profiles import EFFORTS
from ferrule.codecs.wire import fingerprint
from ferrule.messages import AIMessage, AnyMessage, Media
from ferrule.protocols import Request

if TYPE_CHECKING:
    from ferrule.codecs.base import Codec

Part = str | tuple[str, str | int]
Refused = frozenset[Part]

_UNSUPPORTED = r"not support|unsupported|n't support|not enabled|not allowed|only supported|not permitted"
_UNKNOWN_FIELD = rf"{_UNSUPPORTED}|unknown|unrecognized"
# Optional parts of a request, each with the words in which hosts refuse it.
_WORDS = {
    "binding": r"block_binding|thinking-binding|adaptive.{0,12} is not supported",
    "include": r"encrypted content is not supported",
    "summary": r"reasoning\.summary|thinking\.\S*display",
    "no_reasoning_field": r"reasoning_content.*(must be passed back|is missing)|missing .reasoning_content",
    "reasoning_fields": r"reasoning_(content|details)|['\"]reasoning['\"]",
    "stream_options": r"stream_options",
    "limit_field": r"max_completion_tokens",
    "cache": r"cache_control|cachepoint|prompt caching|prompt_cache_breakpoint",
    "deferred_tools": r"defer_loading|tool.reference|additional_tools",
    "temperature": rf"^(?=.*temperature)(?=.*({_UNSUPPORTED}|deprecated|may only be|only 1 is|unknown))",
    "top_p": rf"^(?=.*\btop_?p\b)(?=.*({_UNKNOWN_FIELD}|deprecated|cannot both))",
    "stop": rf"^(?=.*\bstop(_?sequences)?\b)(?=.*({_UNKNOWN_FIELD}))",
    "seed": rf"^(?=.*\bseed\b)(?=.*({_UNKNOWN_FIELD}))",
    "names": r"^(?=.*message)(?=.*[.'\"`]name\b)",
    "forced_calls": r"tool_?choice|forces tool use|forced (tool|function)",
    "streaming": r"tool use in streaming mode",
    "result_status": r"toolresult\.status|the status field",
    "large_images": r"many-image requests",
    # These two hold for every later session, so they must not match a complaint about one file.
    "images": (
        r"unknown variant .image|content must be a string|not a multimodal model|image_url is only supported"
        r"|(support|required for) image input|image inputs? (is|are) not supported|n't support the image content"
        r"|not support (image|vision|multi-?modal)s?\b(?! (format|type|url|size))"
    ),
    "pdfs": (
        r"unknown variant .file|file (content|input)s?( types)? (is|are) not supported"
        r"|(not|n't) support (pdf|document|file)s?\b(?! (format|type|url|size))"
    ),
}
_PROTOCOLS = {
    "responses": r"not supported with the responses api",
    "chat": r"v1/responses|responses api|chatcompletion operation does not work",
}
_FORMAT = (
    r"response_?format|json_?schema|json mode|output_?(config.)?format|output format|mime type|text\.format"
    r"|outputconfig"
)
_THIS_SCHEMA = (
    r"invalid schema|union types|optional parameters|grammar|too complex|too many states|property keys"
)
_SIGNATURE = r"signature|encrypted.content|'rs_|different conversation|thinking. (or|block)"
_EFFORT = r"reasoning.effort|output_config\.effort|effort (level|param)|thinking"
_OUTPUT_LIMIT = re.compile(
    r"max_tokens: \d+ > (\d+)|supports at most (\d+) completion|exceeds the model limit of (\d+)"
    r"|max_\w*tokens. must be less than or equal to .?(\d+)|range of max_tokens is \[1, (\d+)"
)
_OUT_OF_MEMORY = r"requires more system memory|out of memory|unable to allocate|failed to allocate"
_SMALLEST_WINDOW = 4096


def remedies(codec: Codec, request: Request, failure: Failure) -> Iterator[Refused]:
    """Sets of parts whose absence may make the request acceptable, the likeliest first."""
    refused = codec.refused
    if failure.kind not in ("other", "model"):
        return
    if failure.status in (400, 404):
        yield from (refused | {part} for part, words in _PROTOCOLS.items() if failure.mentions(words))
    # Hosts of open models give 404 or 500 for an image that the model cannot see, or a window that does not fit.
    for part in ("images", "pdfs"):
        if failure.mentions(_WORDS[part]):
            yield refused | {part}
    if codec.window and codec.window > _SMALLEST_WINDOW and failure.mentions(_OUT_OF_MEMORY):
        yield refused | {("window", max(codec.window // 2, _SMALLEST_WINDOW))}
    is_rejected = failure.status in (400, 415, 422) and failure.kind == "other"
    if is_rejected:
        yield from (refused | parts for parts in _named_parts(codec, request, failure))
    # Hosts have too many words for a bad file to list them, so any other rejection may be about one.
    if is_rejected or (failure.status == 500 and failure.mentions("image")):
        yield from _without_files(refused, request)


def _named_parts(codec: Codec, request: Request, failure: Failure) -> Iterator[set[Part]]:
    if limit := _OUTPUT_LIMIT.search(failure.message.lower()):
        yield {("max_output", int(limit[limit.lastindex or 0]))}
    for part, words in _WORDS.items():
        if failure.mentions(words):
            yield {part}
    if failure.mentions(_THIS_SCHEMA):
        yield {_schema(request)}
    elif failure.mentions(_FORMAT):
        yield {"format" if failure.mentions(f"{_UNSUPPORTED}|unavailable") else _schema(request)}
    if failure.mentions(_SIGNATURE):
        replies = (message for message in request.messages if isinstance(message, AIMessage))
        yield {("reply", reply_fingerprint(reply)) for reply in replies if reply.native}
    elif failure.mentions(_EFFORT) and (effort := codec.effort):
        # A host that names the value takes others. One that names only the field takes none.
        names_value = failure.mentions(rf"(\b|_){re.escape(effort)}\b|disabled|between_tools|budget 0")
        yield {("effort", effort)} if names_value and effort in EFFORTS else {"effort"}


def _schema(request: Request) -> Part:
    return "schema", fingerprint(request.output_schema)


def reply_fingerprint(reply: AIMessage) -> int:
    return fingerprint([reply.native, [call.get("extra") for call in reply.tool_calls]])


def _without_files(refused: Refused, request: Request) -> Iterator[Refused]:
    """Without the files that no reply has followed yet, then without the earlier ones, then without either."""
    messages = request.messages
    seen = max((at for at, message in enumerate(messages) if isinstance(message, AIMessage)), default=0)
    newest = {("file", hash(file)) for message in messages[seen:] for file in files_of(message)}
    earlier = {("file", hash(file)) for message in messages[:seen] for file in files_of(message)} - newest
    yield (refused - newest) | earlier if newest <= refused and not earlier <= refused else refused | newest


def files_of(message: AnyMessage) -> tuple[Media, ...]:
    return getattr(message, "media", ())
