"""What a model is told: the system message, and the user's prompt with its context."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from msgspec.structs import replace

from ferrule.agent.config import InstructionFunction
from ferrule.errors import ConfigError
from ferrule.messages import AnyMessage, HumanMessage, Media, MessageLike, to_messages
from ferrule.text.safe import storable
from ferrule.text.values import to_text
from ferrule.tools.base import check_parameters


@dataclass(frozen=True, init=False)
class Ruleset:
    """Named rules for the model to follow. They are instructions; tools' guards do the enforcing."""

    name: str
    rules: tuple[str, ...]

    def __init__(self, name: str, rules: str | Iterable[str]) -> None:
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "rules", _texts(rules, "A ruleset's rules"))


Rulesets: TypeAlias = Ruleset | str | Iterable[Ruleset | str] | None
Prompt: TypeAlias = MessageLike | Iterable[MessageLike | Media]
PromptContext: TypeAlias = str | Mapping[str, Any] | None


def _texts(value: str | Iterable[str] | None, what: str) -> tuple[str, ...]:
    if value is None:
        return ()
    if isinstance(value, set):  # Its order differs in each process, and so would the prompt.
        value = sorted(value, key=str)
    items = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(item, str) for item in items):
        raise ConfigError(f"{what} must be text or a list of texts, not {value!r}.")
    return tuple(text for item in items if (text := str(item).strip()))


def split_instructions(instructions: Any) -> tuple[Any, tuple[InstructionFunction, ...]]:
    """The fixed texts, and the functions that give more for each request."""
    if not callable(instructions) and not isinstance(instructions, list | tuple):
        return instructions, ()
    items = instructions if isinstance(instructions, list | tuple) else [instructions]
    functions = tuple(item for item in items if callable(item))
    for function in functions:
        check_parameters(function, "A function in instructions=", "context")
    return [item for item in items if not callable(item)], functions


def read_rulesets(rulesets: Rulesets) -> tuple[Ruleset, ...]:
    if rulesets is None:
        return ()
    items: Any = rulesets if isinstance(rulesets, list | tuple) else [rulesets]
    return tuple(item if isinstance(item, Ruleset) else Ruleset("", item) for item in items)


def system_text(
    instructions: str | Iterable[str] | None,
    rulesets: Iterable[Ruleset],
    extra: Iterable[str],
    markdown: bool,
) -> str:
    parts = ["\n".join(_texts(instructions, "instructions="))]
    for ruleset in rulesets:
        if ruleset.rules:
            heading = (
                f"Always follow these rules ({ruleset.name}):"
                if ruleset.name
                else "Always follow these rules:"
            )
            parts.append("\n- ".join([heading, *ruleset.rules]))
    parts += [*extra, "Format your answers in Markdown." if markdown else ""]
    return storable("\n\n".join(filter(None, parts)))


def prompt_messages(prompt: Prompt, context: PromptContext) -> list[AnyMessage]:
    """Text, text with media, or messages. The context goes to the last message from the user."""
    messages: list[AnyMessage]
    if isinstance(prompt, list | tuple) and any(isinstance(part, Media) for part in prompt):
        text = "\n".join(
            _texts([part for part in prompt if not isinstance(part, Media)], "A prompt with media")
        )
        messages = [HumanMessage(text, tuple(part for part in prompt if isinstance(part, Media)))]
    else:
        messages = to_messages(prompt)  # type: ignore[arg-type]
    last = max((at for at, message in enumerate(messages) if isinstance(message, HumanMessage)), default=None)
    if last is not None and context is not None:
        messages[last] = replace(messages[last], content=_with_context(messages[last].content, context))
    asked = None if last is None else messages[last]
    if not isinstance(asked, HumanMessage) or not (asked.content.strip() or asked.media):
        raise ConfigError("The prompt is empty. Say what the agent should do, or call resume() to go on.")
    return [m if (text := storable(m.content)) == m.content else replace(m, content=text) for m in messages]


def _with_context(text: str, context: PromptContext) -> str:
    if isinstance(context, Mapping):
        used: set[str] = set()
        if "{{" in text or "{%" in text:
            from ferrule.text.templates import fill

            text, used = fill(text, context)
        context = "\n".join(f"{key}: {to_text(value)}" for key, value in context.items() if key not in used)
    elif not isinstance(context, str):
        raise ConfigError(
            f"context= takes text or a mapping, not a {type(context).__name__}. Objects for tools go in deps=."
        )
    return f"{text}\n\nContext:\n{context}" if context.strip() else text
