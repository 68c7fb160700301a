"""Where a session may be cut for a fork or a rewind. One approval runs one call once, also across copies."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from msgspec import UNSET

from ferrule.errors import ConfigError
from ferrule.journal.graph_records import NodeDecided
from ferrule.journal.graph_state import fold_of
from ferrule.journal.records import AnyRecord, Decided
from ferrule.journal.step import Phase, Step
from ferrule.journal.store import live_records

_ASKS_OR_SKIPS = (Phase.RUNNING, Phase.ASKING, Phase.DENIED)


def safe_cut(records: Sequence[AnyRecord], at: int) -> int:
    """`at`, or just before any approval on which a step could still run there."""
    if not isinstance(at, int) or not 1 <= at <= len(records):
        raise ConfigError(f"The session has records 1 to {len(records)}, so it cannot be cut at {at!r}.")
    while unused := [*_unused_approvals(records[:at])]:
        at = min(unused)
    return at


def _unused_approvals(records: Sequence[AnyRecord]) -> Iterator[int]:
    if not any(isinstance(record, Decided | NodeDecided) for record in records):
        return
    steps = fold_of(records).steps
    for position, record in live_records(records):
        if isinstance(record, Decided) and record.approved and record.answer is UNSET:
            step = steps.get(record.call_id)
        elif isinstance(record, NodeDecided) and record.answer is True:
            step = steps.get(record.task)
        else:
            continue
        if step is not None and _could_run_on(step, record.pending_id):
            yield position


def _could_run_on(step: Step, approval: str) -> bool:
    if not approval.startswith(f"{step.id}/"):
        return step.was_approved and step.phase not in _ASKS_OR_SKIPS
    if step.phase is not Phase.PAUSED:  # Nothing here says how far the nested run had got.
        return True
    # The approved step in there may have paused by itself, and would then run again.
    inner = _step_of(approval)
    return any(
        q.id.startswith(f"{inner}/") or (q.reason == "input" and _step_of(q.id) == inner)
        for q in step.pending
    )


def _step_of(question_id: str) -> str:
    return re.sub(r"#q?\d+$", "", question_id)
