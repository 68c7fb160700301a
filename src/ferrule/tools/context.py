"""What a tool or a hook may know of the run that called it."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Generic, Protocol, get_args, get_origin

from typing_extensions import TypeVar

if TYPE_CHECKING:
    from ferrule.events import Event
    from ferrule.journal.records import AnyRecord

Deps = TypeVar("Deps", default=Any)
Cleanup = Callable[[], Awaitable[None] | None]


class RunHandle(Protocol):
    """The part of a run that a context reaches."""

    @property
    def id(self) -> str: ...
    @property
    def user(self) -> str | None: ...
    @property
    def data(self) -> dict[str, Any]: ...
    @property
    def kept(self) -> bool: ...
    async def record(self, record: AnyRecord) -> None: ...
    async def records(self, *, nested: bool = True) -> list[AnyRecord]: ...
    def emit(self, event: Event, /) -> Awaitable[None]: ...
    def on_discard(self, cleanup: Cleanup) -> None: ...


@dataclass(slots=True)
class RunContext(Generic[Deps]):
    """Annotate a parameter with this type to receive it. The model never sees that parameter."""

    session: str | None = None
    """None outside a run."""
    deps: Deps = None  # type: ignore[assignment]
    call_id: str = ""
    idempotency_key: str = field(default_factory=lambda: os.urandom(16).hex())
    """The same each time this call is tried, also after a crash. Pass it to the service that you call."""
    from_model: bool = False
    """False when the program itself called `execute`."""
    agent: str = ""
    run: RunHandle | None = field(default=None, repr=False)
    approved: bool = False
    """A person approved this call."""
    _own_state: dict[str, Any] | None = field(default=None, init=False, repr=False)

    @property
    def user(self) -> str | None:
        """Whom the run is for, as given with `user=`."""
        return None if self.run is None else self.run.user

    @property
    def state(self) -> dict[str, Any]:
        """JSON values that the session keeps. A change is stored together with the result of the step that made it."""
        if self.run is not None:
            return self.run.data
        if self._own_state is None:
            self._own_state = {}
        return self._own_state

    @state.setter
    def state(self, values: dict[str, Any]) -> None:
        if values is not (own := self.state):
            own.clear()
            own.update(values)

    @property
    def kept(self) -> bool:
        """Whether the session stays after the run, so that it can be rewound."""
        return self.run is not None and self.run.kept

    async def records(self, *, nested: bool = True) -> list[AnyRecord]:
        """The records of the outermost session, and then of the runs nested in it."""
        return [] if self.run is None else await self.run.records(nested=nested)

    async def record(self, record: AnyRecord) -> None:
        """Write a change of files, or a summary, to the journal, durably. Outside a run this does nothing."""
        if self.run is not None:
            await self.run.record(record)

    async def emit(self, event: Event) -> None:
        """Show a live event, such as a `Notice`, to whoever watches the run."""
        if self.run is not None:
            await self.run.emit(event)

    def on_discard(self, cleanup: Cleanup) -> None:
        """Call `cleanup` once this process is done with the session.

        That is when an unnamed session has nothing left to resume, and when any session is deleted. It is also
        after 30 idle minutes on a server or a worker, and once 1,024 other sessions have asked since.
        """
        if self.run is not None:
            self.run.on_discard(cleanup)


def is_context(annotation: Any) -> bool:
    origin = get_origin(annotation)
    if origin is Annotated or type(None) in get_args(annotation):
        return any(is_context(member) for member in get_args(annotation))
    return (origin or annotation) is RunContext
