"""A graph's stream in LangGraph's forms, made from the run's events."""

from collections.abc import Awaitable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from ferrule.errors import ConfigError, StoreError, suggest
from ferrule.events import Emit, Event, Nested, TextDelta
from ferrule.graph.flow import StateFlow
from ferrule.graph.plan import Update
from ferrule.journal.codec import Values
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


def chunked(emit: Emit, flow: StateFlow, stream_mode: str | Sequence[str], inner: Values | None) -> Emit:
    """A sink for the run. With a list of modes, each chunk is (mode, chunk).

    With `inner`, which reads their stored values, subgraphs' updates come too, and a chunk starts with its nodes' path.
    """
    modes, is_paired = read_modes(stream_mode), not isinstance(stream_mode, str)
    has_streamed: set[str] = set()

    def send(mode: str, value: Any, path: tuple[str, ...] = ()) -> Awaitable[None]:
        chunk = (*([] if inner is None else [path]), *([mode] if is_paired else []), value)
        return emit(Chunk(chunk if len(chunk) > 1 else value))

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
        elif isinstance(event, Nested):
            await send_nested(event, ())

    async def send_nested(event: Event, path: tuple[str, ...]) -> None:
        if isinstance(event, Nested):
            await send_nested(event.event, (*path, event.source))
        elif isinstance(event, TextDelta) and "messages" in modes:
            has_streamed.add(path[0])
            await send("messages", (AIMessage(event.text), {"langgraph_node": path[0]}), path[:-1])
        elif isinstance(event, NodeFinished) and "updates" in modes and inner is not None:
            update = event.update
            with suppress(StoreError):  # A class that only the subgraph knows is shown as it is stored.
                update = inner.load_keys(update, "a subgraph")
            await send("updates", {event.node: update}, path)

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
