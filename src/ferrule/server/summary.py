"""What a journal says about a run: who it belongs to, how it stands, and what it gave."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from ferrule.agent.output import OutputSchema, as_json
from ferrule.agent.result import RunResult
from ferrule.errors import OutputError
from ferrule.journal import graph_records as g
from ferrule.journal.graph_state import fold_of
from ferrule.journal.records import AnyRecord, RunEnded, RunStarted
from ferrule.journal.state import State
from ferrule.journal.store import STARTS, Store, latest_first, live_records, records_of_run, status_of
from ferrule.messages import AIMessage, to_message
from ferrule.server.jobs import Kind
from ferrule.server.problems import Problem
from ferrule.server.wire import node_values
from ferrule.usage import NO_USAGE, Usage


class Summary(Struct, kw_only=True):
    """A run as clients see it. `bodies.Run` describes the same to OpenAPI."""

    session: str
    run: str
    kind: Kind
    name: str
    user: str | None
    status: str
    content: str = ""
    output: Any = None
    citations: Sequence[Any] = ()
    truncated: bool = False
    refused: bool = False
    error: str | None
    pending: Sequence[Any] = ()
    usage: Usage = NO_USAGE
    records: int
    """How many the session has, without those of later runs."""

    @property
    def goes_on(self) -> bool:
        return self.status in ("running", "unfinished")


class Start(NamedTuple):
    position: int
    record: RunStarted | g.GraphStarted

    @property
    def note(self) -> dict[str, Any]:
        """What a server wrote when it began the run."""
        return dict((self.record.origin or {}).get("server", {}))

    @property
    def kind(self) -> Kind:
        return "agent" if self.note.get("kind", self.runnable_kind) == "agent" else "workflow"

    @property
    def runnable_kind(self) -> str:
        return "agent" if isinstance(self.record, RunStarted) else self.record.kind

    @property
    def name(self) -> str:
        own = self.record.agent if isinstance(self.record, RunStarted) else self.record.name
        return str(self.note.get("name", own))


def find_start(records: Sequence[AnyRecord], run: str | None = None) -> Start | None:
    """Of the run with this id, or of the latest."""
    starts = (Start(at, r) for at, r in latest_first(records) if isinstance(r, STARTS))
    return next((start for start in starts if run in (None, start.record.run)), None)


def start_of(session: str, records: Sequence[AnyRecord], run: str | None = None) -> Start:
    if (start := find_start(records, run)) is None:
        raise Problem(404, "run_not_found", f"Session {session!r} has no such run. Read its records.")
    return start


def summarise(session: str, records: Sequence[AnyRecord], start: Start, target: Any, store: Store) -> Summary:
    """`target` is the agent, graph or workflow, if it is served."""
    records = records_of_run(records, start.record.run)
    own = [record for position, record in live_records(records) if position >= start.position]
    last, fold = own[-1], fold_of(records)
    summary = Summary(
        session=session,
        run=start.record.run,
        kind=start.kind,
        name=start.name,
        user=start.record.user,
        status=status_of(last),
        error=(last.detail or None) if isinstance(last, RunEnded) else None,
        pending=() if fold.status == "cancelled" else fold.pending,
        usage=fold.usage,
        records=len(records),
    )
    if isinstance(fold, State):
        _add_answer(summary, fold, target, store)
    elif start.runnable_kind == "graph" and target:
        _add_state(summary, target, target.snapshot(session, records, durable=store.durable).values)
    else:
        _add_nodes(summary, own, is_workflow=start.runnable_kind == "workflow")
    return summary


def _add_answer(summary: Summary, state: State, agent: Any, store: Store) -> None:
    stored = state.run.output_schema if state.run else None
    schema = agent.output_of(state) if agent else None if stored is None else OutputSchema(stored)
    try:
        result = RunResult.from_state(state, store, summary.session, schema)
    except OutputError:  # The agent has another schema by now.
        result = RunResult.from_state(state, store, summary.session, None)
    summary.content, summary.output = result.content, as_json(result.output)
    summary.truncated, summary.refused = result.truncated, result.refused
    summary.citations = result.citations if state.answer else ()


def _add_state(summary: Summary, graph: Any, values: dict[str, Any]) -> None:
    shown = graph.wiring.shown
    summary.output = {key: value for key, value in values.items() if shown is None or key in shown}
    last = to_message(values["messages"][-1]) if graph.has_messages and values.get("messages") else None
    if isinstance(last, AIMessage) and summary.status == "completed":
        summary.content, summary.truncated = last.content, last.finish == "length"


def _add_nodes(summary: Summary, records: Sequence[AnyRecord], *, is_workflow: bool) -> None:
    items: dict[str, tuple[int, ...]] = {}
    """By task: which item of each enclosing ForEach it is for."""
    finished: list[g.NodeFinished] = []
    for record in records:
        if isinstance(record, g.Routed):
            items |= {
                p.task: tuple(p.input) for p in record.tasks if isinstance(p.input, list) and is_workflow
            }
        elif isinstance(record, g.NodeFinished):
            finished.append(record)
    outputs: dict[str, Any] = {}
    for record in sorted(finished, key=lambda record: items.get(record.task, ())):
        if record.task in items:
            for port, value in node_values(record.update).items():
                outputs.setdefault(record.node, {}).setdefault(port, []).append(value)
        else:
            outputs[record.node] = node_values(record.update)
    summary.output = outputs
