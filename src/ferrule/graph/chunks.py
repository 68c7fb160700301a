"""A graph's stream in LangGraph's forms, made from the run's events."""

from collections.abc import Awaitable, Iterator, Sequence
from typing import Any, TypeVar

from ferrule.errors import ConfigError, suggest
from ferrule.events import Emit, Event, Nested, TextDelta
from ferrule.graph.flow import StateFlow
from ferrule.graph.plan import Update
from ferrule.journal.graph_records import NodeFinished, NodePaused, Routed
from ferrule.messages import AIMessage, AnyMessage
from ferrule.runtime.streams import AsyncStream, Stream

T = TypeVar("T")

INTERRUPT_KEY = "__interrupt__"
_MODES = ("updates", "values", "messages", "events")


class Chunk(Event, frozen=True):
    value: Any


class Chunks(Stream[T]):
    def __iter__(self) -> Iterator[Any]:
        events: Any = super().__iter__()
        try:
            for event in events:
                if type(event) is Chunk:
                    yield event.value
        finally:
            events.close()


class AsyncChunks(AsyncStream[T]):
    async def __anext__(self) -> Any:
        chunk: Any = await super().__anext__()
        return chunk.value


def read_modes(stream_mode: str | Sequence[str]) -> set[str]:
    modes = {stream_mode} if isinstance(stream_mode, str) else set(stream_mode)
    for unknown in modes.difference(_MODES):
        raise ConfigError(f"There is no stream_mode {unknown!r}. {suggest(unknown, _MODES)}")
    return modes


def chunked(emit: Emit, flow: StateFlow, stream_mode: str | Sequence[str]) -> Emit:
    """A sink for the run. With a list of modes, each chunk is (mode, chunk)."""
    modes, is_paired = read_modes(stream_mode), not isinstance(stream_mode, str)
    has_streamed: set[str] = set()

    def send(mode: str, value: Any) -> Awaitable[None]:
        return emit(Chunk((mode, value) if is_paired else value))

    async def sink(event: Event) -> None:
        if "events" in modes:
            await send("events", event)
        if isinstance(event, NodeFinished):
            # From the fold, where the values have their types.
            update = _as_one(
                next(outcome for task, outcome in reversed(flow.done) if task.id == event.task).updates
            )
            for message in _new_messages(update, flow) if "messages" in modes else ():
                if not (isinstance(message, AIMessage) and message.content and event.node in has_streamed):
                    await send("messages", (message, {"langgraph_node": event.node}))
            if "updates" in modes:
                await send("updates", {event.node: update})
        elif isinstance(event, NodePaused) and event.pending and "updates" in modes:
            await send("updates", {INTERRUPT_KEY: event.pending})
        elif isinstance(event, Routed):
            has_streamed.clear()
            if "values" in modes:
                await send("values", flow.values.copy())
        elif isinstance(event, Nested) and "messages" in modes:
            inner = event.event
            while isinstance(inner, Nested):
                inner = inner.event
            if isinstance(inner, TextDelta):
                has_streamed.add(event.source)
                await send("messages", (AIMessage(inner.text), {"langgraph_node": event.source}))

    return sink


def _new_messages(update: Update, flow: StateFlow) -> list[AnyMessage]:
    written, old = update.get("messages"), {id(message) for message in flow.values.get("messages") or ()}
    messages = written if isinstance(written, list) else [written]
    return [message for message in messages if isinstance(message, AnyMessage) and id(message) not in old]


def _as_one(updates: Sequence[Update]) -> Update:
    """A subgraph's several writes, for showing."""
    whole: Update = {}
    for update in updates:
        for key, value in update.items():
            both_lists = isinstance(value, list) and isinstance(whole.get(key), list)
            whole[key] = whole[key] + value if both_lists else value
    return whole
