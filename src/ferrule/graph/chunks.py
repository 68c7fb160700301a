"""A graph's stream in LangGraph's forms, made from the run's events."""

from collections.abc import Awaitable, Iterator, Sequence
from typing import Any, TypeVar

from ferrule.errors import ConfigError, suggest
from ferrule.events import Emit, Event
from ferrule.graph.flow import StateFlow
from ferrule.graph.plan import Update
from ferrule.graph.stretch import Turns
from ferrule.journal.graph_records import NodeFinished, NodePaused, Routed
from ferrule.runtime.streams import AsyncStream, Stream

T = TypeVar("T")

INTERRUPT_KEY = "__interrupt__"
_MODES = ("updates", "values", "events")


class _Chunk(Event, frozen=True):
    value: Any


class Chunks(Stream[T]):
    def __iter__(self) -> Iterator[Any]:
        events: Any = super().__iter__()
        try:
            for event in events:
                for chunk in event.events if isinstance(event, Turns) else (event,):
                    yield chunk.value  # type: ignore[union-attr]
        finally:
            events.close()


class AsyncChunks(AsyncStream[T]):
    async def __anext__(self) -> Any:
        chunk: Any = await super().__anext__()
        return chunk.value


def read_modes(stream_mode: str | Sequence[str]) -> set[str]:
    modes = {stream_mode} if isinstance(stream_mode, str) else set(stream_mode)
    for unknown in modes.difference(_MODES):
        raise ConfigError(
            f"There is no stream_mode {unknown!r}. {suggest(unknown, _MODES)} Tokens are events."
        )
    return modes


def chunked(emit: Emit, flow: StateFlow, modes: set[str], paired: bool) -> Emit:
    """A sink for the run. With `paired`, each chunk is (mode, chunk)."""

    def send(mode: str, value: Any) -> Awaitable[None]:
        return emit(_Chunk((mode, value) if paired else value))

    async def sink(event: Event) -> None:
        if "events" in modes:
            await send("events", event)
        if isinstance(event, NodeFinished) and "updates" in modes:
            # From the fold, where the values have their types.
            outcome = next(outcome for task, outcome in reversed(flow.done) if task.name == event.task)
            await send("updates", {event.node: _as_one(outcome.updates)})
        elif isinstance(event, NodePaused) and "updates" in modes:
            await send("updates", {INTERRUPT_KEY: event.pending})
        elif isinstance(event, Routed) and "values" in modes:
            await send("values", flow.values.copy())

    return sink


def _as_one(updates: Sequence[Update]) -> Update:
    """A subgraph's several writes, for showing."""
    whole: Update = {}
    for update in updates:
        for key, value in update.items():
            both_lists = isinstance(value, list) and isinstance(whole.get(key), list)
            whole[key] = whole[key] + value if both_lists else value
    return whole
