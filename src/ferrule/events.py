"""Live events, which are never stored. A run also emits every record that it writes to its journal."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

from msgspec import Struct

if TYPE_CHECKING:
    from ferrule.journal.records import AnyRecord


class Event(Struct, frozen=True, omit_defaults=True, tag_field="type"):
    type: ClassVar[str]


class TextDelta(Event, frozen=True, tag="text_delta"):
    type: ClassVar[Literal["text_delta"]] = "text_delta"
    text: str


class ReasoningDelta(Event, frozen=True, tag="reasoning_delta"):
    type: ClassVar[Literal["reasoning_delta"]] = "reasoning_delta"
    text: str


class PartialOutput(Event, frozen=True, tag="partial_output"):
    """A structured answer as far as it has come: JSON data that grows, and is not validated yet."""

    type: ClassVar[Literal["partial_output"]] = "partial_output"
    value: Any


class Notice(Event, frozen=True, tag="notice"):
    """Something worth telling a person who watches, such as a retry."""

    type: ClassVar[Literal["notice"]] = "notice"
    text: str
    status: int | None = None
    """When a request is about to be sent again: the HTTP status that it failed with."""


class Nested(Event, frozen=True, tag="nested"):
    """An event from inside a tool call or a graph's node, kept apart from the outer run's own."""

    type: ClassVar[Literal["nested"]] = "nested"
    source: str
    event: "AnyEvent"


if TYPE_CHECKING:
    AnyEvent: TypeAlias = TextDelta | ReasoningDelta | PartialOutput | Notice | Nested | AnyRecord
    """What a stream yields. Comparing `.type` narrows it."""
else:
    AnyEvent = Event  # Records are events too, so they cannot be imported here.

Emit: TypeAlias = Callable[[Event], Awaitable[None]]
"""A sink. Awaiting it lets a slow reader hold the run back."""


async def ignore(event: Event) -> None:
    """The sink of a run that nobody watches."""
