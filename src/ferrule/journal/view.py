"""What the model sees of a history, and how large that is."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from ferrule.journal.records import Compacted, Instructed
from ferrule.messages import AIMessage, AnyMessage, HumanMessage, Instructions, SystemMessage, ToolMessage
from ferrule.text.safe import clip

READ_RESULT = "read_result"
LOAD_SKILL = "load_skill"
_MEDIA_TOKENS = 1500
_NOT_WORTH_CLEARING = 200


def text_tokens(text: str) -> int:
    """A rough count. The loop corrects it by what the provider last reported."""
    return len(text) // 4 if text.isascii() else len(text.encode(errors="replace")) // 3


def tokens(message: AnyMessage) -> int:
    count = 4 + text_tokens(message.content)
    if isinstance(message, AIMessage):
        return count + (len(msgspec.json.encode(message.tool_calls)) // 4 if message.tool_calls else 0)
    return count if isinstance(message, SystemMessage) else count + _MEDIA_TOKENS * len(message.media)


def late_instructions(record: Instructed) -> Instructions:
    text = "\n\n".join(filter(None, (record.texts[at] for at in record.late)))
    return Instructions(f"<{record.tag}>\n{text or 'None at present.'}\n</{record.tag}>")


def is_skill(message: AnyMessage) -> bool:
    """Whether this result holds a skill's instructions. They still apply when the turn that loaded them is old."""
    return isinstance(message, ToolMessage) and message.name.endswith(LOAD_SKILL) and not message.is_error


def skills_in(messages: Sequence[AnyMessage]) -> list[str]:
    return list(dict.fromkeys(message.content for message in messages if is_skill(message)))


def cleared(message: AnyMessage) -> AnyMessage:
    """An old tool result, reduced to a pointer."""
    if not isinstance(message, ToolMessage) or (
        len(message.content) <= _NOT_WORTH_CLEARING and not message.media
    ):
        return message
    if is_skill(message):
        return message
    note = f'[Old output removed to save space. {READ_RESULT}(call_id="{message.tool_call_id}") shows it.]'
    return replace(message, content=note, media=())


def _clipped(message: AnyMessage, limit: int) -> AnyMessage:
    if isinstance(message, AIMessage):
        calls = [{**call, "args": _clip_strings(call["args"], limit)} for call in message.tool_calls]
        return replace(message, content=clip(message.content, limit), tool_calls=calls)
    return (
        replace(message, content=clip(message.content, limit))
        if isinstance(message, ToolMessage)
        else message
    )


def _clip_strings(value: Any, limit: int) -> Any:
    if isinstance(value, dict):
        return {key: _clip_strings(item, limit) for key, item in value.items()}
    if isinstance(value, list):
        return [_clip_strings(item, limit) for item in value]
    return clip(value, limit) if isinstance(value, str) else value


def compacted_view(
    messages: Sequence[AnyMessage], prompt_index: int, cut: Compacted, earlier_skills: Sequence[str]
) -> list[AnyMessage]:
    """The summary, the skills and the user's newest prompt whatever their age, and the messages that were kept."""
    view: list[AnyMessage] = []
    if cut.start:
        opening = [f"[Summary of the earlier part of this conversation]\n{cut.summary}"]
        loaded_again = skills_in(messages[cut.start :])
        for skill in dict.fromkeys([*earlier_skills, *skills_in(messages[: cut.start])]):
            if skill not in loaded_again:
                opening.append(
                    f"[A skill that was loaded then]\n{clip(skill, cut.clip) if cut.clip else skill}"
                )
        view.append(HumanMessage("\n\n".join(opening)))
    if 0 <= prompt_index < cut.start:
        view.append(messages[prompt_index])
    for index in range(cut.start, len(messages)):
        message = cleared(messages[index]) if index < cut.cleared else messages[index]
        view.append(_clipped(message, cut.clip) if cut.clip else message)
    return view
