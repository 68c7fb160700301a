"""What a new input keeps of the step that it abandons. Without it, a model would do the same work again."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any

from msgspec import UNSET

from ferrule.graph.control import START
from ferrule.graph.flow import StateFlow
from ferrule.graph.plan import Update
from ferrule.graph.progress import Progress
from ferrule.journal.graph_records import NodeFinished, NodeKept, StateUpdated
from ferrule.journal.graph_state import fold_of
from ferrule.journal.records import AnyRecord, CallStarted, RunEnded, StateChanged
from ferrule.journal.store import CHILD_MARK, Store, child_session, child_sessions, live_records
from ferrule.run.spec import RunSpec

if TYPE_CHECKING:
    from ferrule.graph.run import GraphRun


async def work_to_keep(run: GraphRun) -> list[AnyRecord]:
    """The updates of the step's finished nodes, and what its unfinished agents had done."""
    flow, schema, store = run.flow, run.flow.wiring.schema, run.spec.store
    updates = finished_updates(flow)
    if not (updates or run.progress.steps):
        return []
    if "messages" in schema.reducers and (
        messages := await unfinished_messages(run.progress, flow, store, run.session)
    ):
        updates.append(schema.read_update({"messages": messages}, "An unfinished node"))
    try:
        schema.merge({key: copy(value) for key, value in flow.values.items()}, [("", one) for one in updates])
    except Exception:  # A reducer refuses them. Stored, they would spoil the session.
        updates = []
    records: list[AnyRecord] = [StateUpdated(run.values.dump_keys(one, "a node")) for one in updates if one]
    started = {task.started_at for task in run.progress.steps.values()}
    return records + await _state_changes(store, run.session, started)


def finished_updates(flow: StateFlow) -> list[Update]:
    return [update for task, outcome in flow.unmerged if task.name != START for update in outcome.updates]


def messages_in(updates: Iterable[Update]) -> list[Any]:
    lists = (update["messages"] for update in updates if update.get("messages"))
    return [message for added in lists for message in (added if isinstance(added, list) else [added])]


async def unfinished_messages(progress: Progress, flow: StateFlow, store: Store, session: str) -> list[Any]:
    nodes, messages = progress.plan.nodes, []
    for task in progress.steps.values():
        read = nodes[task.name].unfinished_messages if task.name in nodes else None
        if read and task.started_at is not None and task.input is UNSET:
            messages += await read(store, child_session(session, task.started_at), flow.values)
    return messages


async def _state_changes(store: Store, session: str, steps: set[int | None]) -> list[AnyRecord]:
    """What the runs nested in the steps that began at these positions have changed in `context.state`."""
    changes: list[AnyRecord] = []
    for position, child in await child_sessions(store, session):
        if position in steps:
            fold = fold_of(await store.read(child))
            changes += [StateChanged(fold.data, tuple(fold.removed))] if fold.data or fold.removed else []
            changes += await _state_changes(store, child, {step.started_at for step in fold.steps.values()})
    return changes


async def before_rejected_run(spec: RunSpec, session: str, records: Sequence[AnyRecord]) -> int:
    """Where the latest run began, if the provider rejected it before it did anything. Otherwise the end.

    Left in the state, its input would have every later request rejected too.
    """
    if not (records and isinstance(end := records[-1], RunEnded) and end.is_rejection):
        return len(records)
    fold = fold_of(records)
    own = [record for position, record in live_records(records) if position >= fold.run_position]
    for position, child in await child_sessions(spec.store, session):
        if position >= fold.run_position:
            names = [info.id for info in await spec.store.sessions(child + CHILD_MARK, nested=True)]
            own += [record for name in (child, *names) for record in await spec.store.read(name)]
    has_acted = any(isinstance(record, NodeFinished | NodeKept | CallStarted) for record in own)
    return len(records) if has_acted or spec.run_id in fold.run_ids else fold.run_position
