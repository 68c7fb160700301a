"""What the records of agents and of graphs share."""

import time
from typing import Any, Literal, TypeAlias

from msgspec import Struct, field

from ferrule.events import Event

FORMAT_VERSION = 2
"""Format 2 only adds records and fields, so format 1 is read as it is."""

Reason: TypeAlias = Literal["approval", "unknown_outcome", "input"]


class Pending(Struct, frozen=True, omit_defaults=True):
    """A question that a paused run waits on: whether a call or a node may run, or some input that it needs."""

    id: str
    name: str
    args: dict[str, Any]
    reason: Reason
    preview: str = ""
    """What the call would do, for a person: the command, or the diff."""

    @property
    def value(self) -> Any:
        """What was given to `interrupt`."""
        return self.args.get("value")


class Record(Event, frozen=True, kw_only=True):
    # Factories, because a plain default would be left out of the stored form.
    v: int = field(default_factory=lambda: FORMAT_VERSION)
    at: float = field(default_factory=time.time)
