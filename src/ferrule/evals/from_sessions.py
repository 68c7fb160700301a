"""Stored sessions as cases: what was asked, what came before it, what the tools said, and what was answered."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any

import msgspec

from ferrule.batch.trace import calls_of
from ferrule.journal.records import AnyRecord, CallFinished, CallStarted, RunStarted, Steered
from ferrule.journal.state import State
from ferrule.journal.store import Store, child_sessions, latest_start, live_records
from ferrule.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from ferrule.runtime.blocking import run_blocking
from ferrule.sessions import Sessions
from ferrule.stores import StoreLike


def cases_from_sessions(
    store: StoreLike, sessions: Iterable[str], *, on_note: Callable[[str], None] | None = None
) -> list[dict[str, Any]]:
    """A case for each completed run of these sessions. `on_note` hears of those that are left out."""

    async def collect() -> list[dict[str, Any]]:
        stored, note = Sessions(store), on_note or (lambda text: None)
        names = [sessions] if isinstance(sessions, str) else sessions
        return [case for name in names async for case in _cases(stored, name, note)]

    return run_blocking(collect())


async def _cases(
    stored: Sessions, session: str, note: Callable[[str], None]
) -> AsyncIterator[dict[str, Any]]:
    records = await stored.arecords(session)
    if not isinstance(latest_start(records), RunStarted):
        note(f"{session} is left out: it is no agent's session.")
        return
    runs: list[list[tuple[int, AnyRecord]]] = []
    for position, record in live_records(records):
        runs += [[]] if isinstance(record, RunStarted) or not runs else []
        runs[-1].append((position, record))
    state, children = State(), await child_sessions(stored.store, session)
    for turn, run in enumerate(runs, 1):
        start, name = run[0][1], f"{session}#{turn}"
        for position, record in run:
            state.apply(record, position)
        asked = state.messages[: state.run_index] + (start.messages if isinstance(start, RunStarted) else [])
        if problem := _unfit(state, asked, [record for _, record in run]):
            note(f"{name} is left out: {problem}.")
            continue
        own = {position for position, _ in run}
        nested = [(position, child) for position, child in children if position in own]
        calls = await calls_of(stored.store, [record for _, record in run], [child for _, child in nested])
        case = {
            "id": name,
            "input": asked[-1].content,
            "history": [_turn(message) for message in asked[:-1]],
            "user": state.run and state.run.user,
            "answer": state.reply and state.reply.content,
            "calls": [{"name": call.name, "args": call.args} for call in calls if call.ran],
            "tool_results": await _results(stored.store, run, nested),
        }
        yield {key: value for key, value in case.items() if value or key == "calls"}


def _unfit(state: State, asked: Sequence[AnyMessage], records: Sequence[AnyRecord]) -> str:
    if state.status != "completed":
        return f"its run is {state.status or 'unfinished'}"
    if not asked or not isinstance(asked[-1], HumanMessage):
        return "it does not start with a message from the user"
    if any(getattr(message, "media", ()) for message in asked):
        return "it has images or PDFs, which a case cannot hold"
    return "the user spoke while it ran" if any(isinstance(record, Steered) for record in records) else ""


def _turn(message: AnyMessage) -> dict[str, Any]:
    """Without usage, reasoning and whatever only one provider understands."""
    turn: dict[str, Any] = {"role": message.role, "content": message.content}
    if isinstance(message, AIMessage) and message.tool_calls:
        turn["tool_calls"] = [
            {"id": c["id"], "name": c["name"], "args": c["args"]} for c in message.tool_calls
        ]
    return dict(msgspec.to_builtins(message)) if isinstance(message, ToolMessage) else turn


async def _results(
    store: Store, run: Iterable[tuple[int, AnyRecord]], nested: Sequence[tuple[int, str]]
) -> list[dict[str, Any]]:
    """A delegate's result is not kept, so that it is evaluated too. Those of its own tools are."""
    results, started, delegating = [], {}, {position for position, _ in nested}
    for position, record in run:
        if isinstance(record, CallStarted) and position not in delegating:
            started[record.call_id] = record
        elif isinstance(record, CallFinished) and (start := started.get(record.message.tool_call_id)):
            text = record.full or record.message.content
            outcome = {"error": text.removeprefix("Error: ")} if record.message.is_error else {"result": text}
            results.append({"name": start.name, "args": start.args, **outcome})
    for _, child in nested:
        results += await _results(
            store, live_records(await store.read(child)), await child_sessions(store, child)
        )
    return results
