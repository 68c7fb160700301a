"""The path that a row's run took, read from its journal and those of the runs nested in it."""

from collections.abc import Sequence

from msgspec.structs import replace

from ferrule.batch.results import Call
from ferrule.journal.records import AnyRecord, CallFinished, CallStarted, ModelReplied
from ferrule.journal.store import Store, child_sessions, live_records


async def calls_of(store: Store, records: Sequence[AnyRecord], children: Sequence[str]) -> list[Call]:
    """Those in `records` and in the `children` sessions, in the order in which they were asked for."""
    timed, waiting = _calls(records), [*children]
    for child in waiting:
        timed += _calls(await store.read(child))
        waiting += [name for _, name in await child_sessions(store, child)]
    return [call for _, call in sorted(timed, key=lambda pair: pair[0])]


def _calls(records: Sequence[AnyRecord]) -> list[tuple[float, Call]]:
    """A call's time is that of its start, so that what a delegate does comes before the call that follows it."""
    calls: dict[str, tuple[float, Call]] = {}
    for position, record in live_records(records):
        if isinstance(record, ModelReplied):
            for place, hosted in enumerate(record.message.provider_calls):
                calls[f"{position}#{place}"] = record.at, Call(hosted.name, hosted.args, ran=True)
            for asked in record.message.tool_calls:
                calls[asked["id"]] = float("inf"), Call(asked["name"], asked["args"])
        elif isinstance(record, CallStarted):
            first = calls[record.call_id][0] if record.call_id in calls else record.at  # It may start again.
            calls[record.call_id] = min(first, record.at), Call(record.name, record.args, ran=True)
        elif isinstance(record, CallFinished) and (id := record.message.tool_call_id) in calls:
            at, call = calls[id]
            calls[id] = min(at, record.at), replace(call, failed=record.message.is_error)
    # Calls that run side by side start in any order, and the model's own order is the one to report.
    ordered, earliest = [], float("inf")
    for at, call in reversed(calls.values()):
        earliest = min(earliest, at)
        ordered.append((earliest, call))
    return ordered[::-1]


def seconds_of(records: Sequence[AnyRecord]) -> float:
    """The time during which a request or a call was under way. Pauses, queues and restarts do not count."""
    steps = (record for _, record in live_records(records) if isinstance(record, ModelReplied | CallFinished))
    total = reached = 0.0
    for start, end in sorted((step.at - step.seconds, step.at) for step in steps):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
