"""What a journal says about a run: who it belongs to, how it stands, and what it gave."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from ferrule.agent.output import OutputSchema
from ferrule.journal import graph_records as g
from ferrule.journal.records import AnyRecord, ModelReplied, RunEnded, RunStarted
from ferrule.journal.state import State
from ferrule.journal.store import live_records, paused_nodes, status_of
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
    status: str
    content: str = ""
    output: Any = None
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
        return "agent" if isinstance(self.record, RunStarted) else "workflow"

    @property
    def name(self) -> str:
        own = self.record.agent if isinstance(self.record, RunStarted) else self.record.name
        return str(self.note.get("name", own))


def find_start(records: Sequence[AnyRecord], run: str | None = None) -> Start | None:
    """Of the run with this id, or of the latest."""
    starts = [Start(at, r) for at, r in live_records(records) if isinstance(r, RunStarted | g.GraphStarted)]
    return next((start for start in reversed(starts) if run in (None, start.record.run)), None)


def start_of(session: str, records: Sequence[AnyRecord], run: str | None = None) -> Start:
    if (start := find_start(records, run)) is None:
        raise Problem(404, "run_not_found", f"Session {session!r} has no such run. Read its records.")
    return start


def summarise(session: str, records: Sequence[AnyRecord], start: Start, target: Any) -> Summary:
    """`target` is the agent or workflow, if it is served."""
    records = _without_later_runs(records, start)
    own = [record for position, record in live_records(records) if position >= start.position]
    last = own[-1]
    summary = Summary(
        session=session,
        run=start.record.run,
        kind=start.kind,
        name=start.name,
        status=status_of(last),
        error=(last.detail or None) if isinstance(last, RunEnded) else None,
        records=len(records),
    )
    if isinstance(start.record, g.GraphStarted):
        _add_nodes(summary, own, is_workflow=start.record.kind == "workflow")
    else:
        state = State()
        state.load(records)
        summary.pending, summary.usage = state.pending, state.usage
        if reply := next((r.message for r in reversed(own) if isinstance(r, ModelReplied)), None):
            summary.content = reply.content
            summary.truncated, summary.refused = reply.finish == "length", reply.finish == "refusal"
            stored = start.record.output_schema
            schema = target.output_of(state) if target else None if stored is None else OutputSchema(stored)
            if state.status == "completed" and schema:
                summary.output = schema.parse(reply.content)[0]
    if summary.status == "cancelled":
        summary.pending = ()
    return summary


def _without_later_runs(records: Sequence[AnyRecord], start: Start) -> Sequence[AnyRecord]:
    for position, record in live_records(records):
        if position > start.position and isinstance(record, RunStarted | g.GraphStarted):
            return records[:position]
    return records


def _add_nodes(summary: Summary, records: Sequence[AnyRecord], *, is_workflow: bool) -> None:
    items: dict[str, tuple[int, ...]] = {}
    """By task: which item of each enclosing ForEach it is for."""
    finished: list[g.NodeFinished] = []
    usages: dict[str, Usage] = {}
    for record in records:
        if isinstance(record, g.Routed):
            items |= {
                p.task: tuple(p.input) for p in record.tasks if isinstance(p.input, list) and is_workflow
            }
        elif isinstance(record, g.NodeFinished):
            finished.append(record)
        if isinstance(record, g.NodePaused | g.NodeFinished) and record.usage:
            usages[record.task] = record.usage
    outputs: dict[str, Any] = {}
    for record in sorted(finished, key=lambda record: items.get(record.task, ())):
        if record.task in items:
            for port, value in node_values(record.update).items():
                outputs.setdefault(record.node, {}).setdefault(port, []).append(value)
        else:
            outputs[record.node] = node_values(record.update)
    summary.output, summary.usage = outputs, Usage.sum(usages.values())
    summary.pending = [question for node in paused_nodes(records) for question in node.pending]
