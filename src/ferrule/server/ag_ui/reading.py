"""What an AG-UI request asks for. A client sends its whole thread each time, and the journal says what is new."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

from ag_ui import core
from msgspec.structs import replace

from ferrule.errors import ConfigError
from ferrule.journal.records import Pending
from ferrule.messages import AnyMessage, HumanMessage, to_message
from ferrule.run.decisions import Approve, Deny
from ferrule.server.bodies import MAX_NAME, check_name, read_media

CLIENT_KEY = "client"
"""The one key of the state that a customer's front end may set."""


def session_of(thread: str) -> str:
    try:
        return check_name(thread) if 0 < len(thread) <= MAX_NAME else check_name("")
    except ValueError:
        return hashlib.sha256(thread.encode()).hexdigest()[:32]


def new_messages(
    body: core.RunAgentInput, stored: Sequence[AnyMessage], *, is_customer: bool
) -> list[AnyMessage]:
    """The user's messages since the last stored one. A new thread also brings whatever came before them."""
    known = {message.id for message in stored}
    given = [m for m in body.messages if m.role in ("system", "developer", "user", "assistant", "tool")]
    start = max((at + 1 for at, m in enumerate(given) if m.role == "user" and m.id in known), default=0)
    if stored and not start:  # The session began elsewhere, so it has none of the client's ids.
        start = max((at + 1 for at, m in enumerate(given) if m.role != "user"), default=0)
    asked = [at for at, message in enumerate(given) if message.role == "user" and at >= start]
    if stored or not asked:
        return [_message(given[at]) for at in asked]
    history = [_message(message) for message in given[: asked[-1] + 1]]
    if is_customer:  # They must not put words in the mouth of the system, or of a tool.
        said = (m for m in history if m.role == "user" or (m.role == "assistant" and m.content))
        return [m if m.role == "user" else replace(m, tool_calls=[]) for m in said]
    return history


def _message(message: Any) -> AnyMessage:
    text, media = _content(message.content)
    if message.role == "user":
        return HumanMessage(text, media, id=message.id)
    return to_message(
        {**message.model_dump(include={"id", "role", "tool_calls", "tool_call_id"}), "content": text}
    )


def _content(content: Any) -> tuple[str, tuple[Any, ...]]:
    if not isinstance(content, list):
        return content or "", ()
    media = []
    for source in (part.source for part in content if part.type != "text"):
        if source.type == "file":
            raise ConfigError("A provider's file id cannot be used here. Send the data, or a URL.")
        media.append(
            read_media(
                f"data:{source.mime_type};base64,{source.value}" if source.type == "data" else source.value
            )
        )
    return "\n".join(part.text for part in content if part.type == "text"), tuple(media)


def decisions(body: core.RunAgentInput, pending: Sequence[Pending], *, is_customer: bool) -> dict[str, Any]:
    """A client must answer every interrupt that it has seen, so one that no longer waits is passed over."""
    waiting = {question.id: question for question in pending}
    found: dict[str, Any] = {}
    for message in body.messages:
        if (
            message.role == "tool"
            and (asked := waiting.get(message.tool_call_id))
            and asked.reason == "input"
        ):
            found[asked.id] = Deny(message.error) if message.error else _content(message.content)[0]
    for entry in body.resume or ():
        if (asked := waiting.get(entry.interrupt_id)) is None:
            continue
        if entry.status == "resolved":
            found[asked.id] = entry.payload if asked.reason == "input" else _verdict(asked.id, entry.payload)
        elif asked.reason == "input" or not is_customer:  # A customer only stops waiting for staff.
            found[asked.id] = Deny()
    return found


def _verdict(id: str, payload: Any) -> Approve | Deny:
    given = payload if isinstance(payload, dict) else {"approved": payload}
    args = given.get("editedArgs")
    if not isinstance(given.get("approved"), bool) or not isinstance(args, dict | None):
        raise ConfigError(f'The payload for {id!r} must be {{"approved": true}} or {{"approved": false}}.')
    return Approve(args) if given["approved"] else Deny(str(given.get("reason") or ""))


def state(body: core.RunAgentInput, *, is_customer: bool) -> dict[str, Any]:
    given = body.state if isinstance(body.state, dict) else {}
    return {
        key: given[key] for key in given if (key == CLIENT_KEY if is_customer else not key.startswith("_"))
    }
