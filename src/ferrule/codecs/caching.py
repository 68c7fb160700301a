"""Where a request is marked for the provider's prompt cache.

Claude, and GPT from 5.6 on, cache a prompt only at its marks, and take four. One is at the end, and one after the
system message, for other runs of the agent to share. The other two are placed here.
"""

from collections.abc import Callable, Container, Iterable, Sequence

from msgspec import Raw

from ferrule.codecs.base import Encoded
from ferrule.codecs.wire import ANY_JSON, Json, decode, encode
from ferrule.protocols import Request

CACHE_CONTROL = {"type": "ephemeral"}
BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}

_FREE_MARKS = 2
_LOOK_BACK = 20
"""How many blocks before a mark Claude searches for a prompt that it has cached."""
_SHORTEST_CACHED_BYTES = 4000


def is_worth_caching(system: str, tools: Iterable[Raw]) -> bool:
    return bool(system.strip()) and len(system) + sum(map(len, tools)) >= _SHORTEST_CACHED_BYTES


def marks_before(request: Request, roles: Container[str]) -> list[int]:
    """For each message in `cache_before`, the index of the nearest before it that has one of `roles`."""
    messages, marks = request.messages, []
    for parting in request.cache_before:
        earlier = iter(range(len(messages) - 1, -1, -1))
        if any(messages[at] is parting for at in earlier):
            marks += [next((at for at in earlier if messages[at].role in roles), -1)]
    return [at for at in dict.fromkeys(marks) if at >= 0][:_FREE_MARKS]


def claude_marks(request: Request, encoded: Sequence[Encoded]) -> list[int]:
    """After a turn with many calls, the end of the last request is too far back to be found without a mark."""
    marks = marks_before(request, ("user", "assistant", "tool")) if request.cache_before else []
    blocks = 0
    for at in range(len(encoded) - 1, 0, -1):
        message, items = encoded[at]
        blocks += len(items)
        if message.role == "assistant":
            if blocks >= _LOOK_BACK and at - 1 not in marks:
                marks.insert(0, at - 1)
            break
    return [at for at in marks if encoded[at][1]][:_FREE_MARKS] if marks else marks


def marked(
    encoded: list[Encoded], marks: Sequence[int], mark: Callable[[list[Raw]], list[Raw]]
) -> list[Encoded]:
    """A copy, because the run keeps its encoded messages and the marks move."""
    encoded = [*encoded] if marks else encoded
    for at in marks:
        encoded[at] = encoded[at][0], mark(encoded[at][1])
    return encoded


def with_field(item: Raw, name: str, value: object) -> Raw:
    return Raw(bytes(item)[:-1] + b"," + encode({name: value})[1:])


def with_marked_content(items: list[Raw], text_type: str, mark: Json) -> list[Raw]:
    """OpenAI's protocols take a mark only on a part of a message's content."""
    item = decode(ANY_JSON, bytes(items[0]))
    key = "output" if "output" in item else "content"
    if not (content := item.get(key)):
        return items
    parts = [{"type": text_type, "text": content}] if isinstance(content, str) else content
    item[key] = [*parts[:-1], parts[-1] | mark]
    return [Raw(encode(item)), *items[1:]]
