"""Passages as a model is shown them, and the ones that its answer cites."""

import hashlib
import re
from collections.abc import Sequence

import msgspec

from ferrule.messages import AnyMessage, Citation, ToolMessage

SEARCH_TOOL = "search_knowledge"
"""Only the results of a tool whose name ends like this hold passages."""

# Not \b, because Chinese or Korean text may touch the id.
_ID = re.compile(r"(?<![0-9a-z])s[0-9a-f]{6}(?![0-9a-z])")


def passage(path: str, page: int | None, text: str, section: str = "") -> Citation:
    """The id follows from the content, so it is the same in every search and process."""
    digest = hashlib.sha256(msgspec.json.encode([path, page, text])).hexdigest()
    return Citation(f"s{digest[:6]}", path, page, text, section)


def to_line(found: Citation) -> str:
    """JSON escapes line breaks and quotes, so a document's text cannot pass for another passage."""
    return msgspec.json.encode(found).decode()


def cited_ids(answer: str) -> list[str]:
    return list(dict.fromkeys(_ID.findall(answer.lower())))


def from_line(line: str) -> Citation | None:
    """None for a note to the model, or a line that was clipped."""
    try:
        return msgspec.json.decode(line, type=Citation)
    except msgspec.DecodeError:
        return None


def cited(answer: str, messages: Sequence[AnyMessage]) -> list[Citation]:
    """The passages whose ids are in `answer`, in its order. An id that no search returned is left out."""
    wanted = cited_ids(answer)
    found = retrieved(messages) if wanted else {}
    return [found[id] for id in wanted if id in found]


def retrieved(messages: Sequence[AnyMessage]) -> dict[str, Citation]:
    """What the searches in `messages` returned, and what nested runs passed on, by id."""
    found: dict[str, Citation] = {}
    for message in messages:
        if not isinstance(message, ToolMessage) or message.is_error:
            continue
        found.update((one.id, one) for one in message.citations)
        if message.name.endswith(SEARCH_TOOL):
            found.update((one.id, one) for one in map(from_line, message.content.split("\n")) if one)
    return found
