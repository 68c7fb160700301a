"""A graph's session at a point in time. A checkpoint's id is the number of records up to that point."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from ferrule.errors import ConfigError
from ferrule.graph.control import START
from ferrule.graph.flow import StateFlow
from ferrule.graph.plan import Update
from ferrule.graph.progress import Progress
from ferrule.journal.graph_records import GraphStarted, Routed
from ferrule.journal.records import AnyRecord, Pending, Rewound
from ferrule.journal.store import live_records


class NextTask(NamedTuple):
    id: str
    name: str
    interrupts: tuple[Pending, ...]


@dataclass(frozen=True)
class Snapshot:
    values: Update
    next: tuple[str, ...]
    """The nodes that a resumed run would go on with."""
    pending: list[Pending]
    config: dict[str, Any] = field(default_factory=dict)
    """Give it to `invoke`, `get_state` or `update_state` to return to this point."""
    tasks: tuple[NextTask, ...] = ()
    metadata: dict[str, Any] = field(default_factory=dict)
    created_at: str | None = None

    @property
    def interrupts(self) -> tuple[Pending, ...]:
        return tuple(self.pending)


def checkpoint_config(session: str, records: int) -> dict[str, Any]:
    return {"configurable": {"thread_id": session, "checkpoint_id": str(records)}}


def find_checkpoint(records: Sequence[AnyRecord], id: object) -> int:
    """How many records count there. An earlier point is the start of a step, so no approval serves twice."""
    count = int(str(id)) if str(id).isdecimal() and len(str(id)) < 20 else 0
    if id is None or count == len(records) > 0:
        return len(records)
    if count < len(records) and (start := _step_start(records[:count])):
        return start
    raise ConfigError(
        f"This session has no checkpoint {id!r}. Use the .config of one from get_state_history()."
    )


def _step_start(records: Sequence[AnyRecord]) -> int:
    return max((at + 1 for at, r in live_records(records) if isinstance(r, Routed | GraphStarted)), default=0)


def snapshot(progress: Progress, session: str, records: Sequence[AnyRecord], count: int) -> Snapshot:
    """Of the first `count` records, which `progress` has folded."""
    flow = progress.flow
    assert isinstance(flow, StateFlow)
    if progress.run is None:
        return Snapshot({}, (), [], {"configurable": {"thread_id": session}})
    is_start = isinstance(records[count - 1], GraphStarted)
    nodes = [START] if is_start else [*(task.name for task in progress.steps.values()), *flow.waiting]
    return Snapshot(
        flow.values.copy(),
        tuple(dict.fromkeys(nodes)),
        progress.pending,
        checkpoint_config(session, count),
        tuple(NextTask(task.id, task.name, tuple(task.pending)) for task in progress.steps.values()),
        {"step": flow.step, "source": "input" if is_start else "loop"},
        datetime.fromtimestamp(records[count - 1].at, UTC).isoformat(),
    )


def history(
    new_progress: Callable[[], Progress], session: str, records: Sequence[AnyRecord]
) -> Iterator[Snapshot]:
    """One for each start and each step, also on branches that were left, the latest first."""
    progress, found = new_progress(), []
    for at, record in enumerate(records):
        if isinstance(record, Rewound):
            progress = new_progress()
            progress.load(records[: at + 1])
        else:
            progress.apply(record, at)
        if isinstance(record, Routed | GraphStarted):
            found.append(snapshot(progress, session, records, at + 1))
    if found and progress.run:
        latest = snapshot(progress, session, records, len(records))
        is_same_step = found[-1].config == checkpoint_config(session, _step_start(records))
        found[len(found) - is_same_step :] = [latest]
    return reversed(found)
