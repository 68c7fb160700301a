"""Live events, which are never stored. A run also emits every record that it writes to its journal."""

from collections.abc import Awaitable, Callable
from typing import Any, ClassVar, TypeAlias

from msgspec import Struct


class Event(Struct, frozen=True, omit_defaults=True, tag_field="type"):
    type: ClassVar[str]


class TextDelta(Event, frozen=True, tag="text_delta"):
    type = "text_delta"
    text: str


class ReasoningDelta(Event, frozen=True, tag="reasoning_delta"):
    type = "reasoning_delta"
    text: str


class PartialOutput(Event, frozen=True, tag="partial_output"):
    """A structured answer as far as it has come: JSON data that grows, and is not validated yet."""

    type = "partial_output"
    value: Any


class Notice(Event, frozen=True, tag="notice"):
    """Something worth telling a person who watches, such as a retry."""

    type = "notice"
    text: str
    status: int | None = None
    """When a request is about to be sent again: the HTTP status that it failed with."""


class Nested(Event, frozen=True, tag="nested"):
    """An event from inside a tool call or a graph's node, kept apart from the outer run's own."""

    type = "nested"
    source: str
    event: Event


Emit: TypeAlias = Callable[[Event], Awaitable[None]]
"""A sink. Awaiting it lets a slow reader hold the run back."""


async def ignore(event: Event) -> None:
    """The sink of a run that nobody watches."""
