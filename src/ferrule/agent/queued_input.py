"""Input that a process without the run's guardrails has queued for a worker.

It had to be stored to get here. The worker checks it before anything is sent, and erases what is changed or blocked.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec import UNSET
from msgspec.structs import replace

from ferrule.agent.guardrails import WITHHELD, check_decision, check_prompt
from ferrule.errors import Blocked
from ferrule.journal.graph_records import NodeDecided, NodePaused
from ferrule.journal.queries import read_recent
from ferrule.journal.records import (
    AnyRecord,
    ApprovalAsked,
    Decided,
    Resumed,
    Rewound,
    RunStarted,
    StateChanged,
)
from ferrule.journal.store import latest_first
from ferrule.messages import HumanMessage
from ferrule.run.decisions import Deny
from ferrule.run.ends import end_after

if TYPE_CHECKING:
    from ferrule.agent.run import AgentRun
    from ferrule.run.run import Run


def refuse_blocked_run() -> NoReturn:
    raise Blocked("This run's prompt was blocked. Send another, with a new run_id.")


async def check_queued_prompt(run: AgentRun, start: RunStarted) -> bool:
    """Whether the stored records have changed."""
    state = run.state
    if start.checked and [message.content for message in start.messages] == [WITHHELD] and not state.steps:
        refuse_blocked_run()
    if start.checked or state.usages or state.status == "completed":
        return False
    try:
        messages = await check_prompt(run, start.messages)
    except Blocked as blocked:
        # What waited before this prompt goes on waiting.
        withheld = replace(start, messages=[HumanMessage(WITHHELD)], checked=True, keeps_pending=True)
        await erase(run, {state.run_position: withheld})
        await run.journal.append(end_after(blocked, 0, ""))
        raise
    if has_changed := messages != start.messages:
        await erase(run, {state.run_position: replace(start, messages=messages, checked=True)})
    return has_changed


async def check_queued_answers(run: Run[Any]) -> bool:
    """Whether the stored records have changed. If one answer is blocked, all that came with it are taken back."""
    if run.fold.status is not None or not run.fold.answered:
        return False
    first, answers = await _unchecked_answers(run)
    try:
        checked = {position: await _checked(run, record) for position, record in answers.items()}
    except Blocked as blocked:
        await erase(
            run, {position: _with_answer(run, one, Deny(WITHHELD)) for position, one in answers.items()}
        )
        await run.journal.append(Rewound(first), end_after(blocked, 0, ""))
        raise
    if changed := {
        position: record for position, record in checked.items() if record is not answers[position]
    }:
        await erase(run, changed)
    return bool(changed)


async def _unchecked_answers(run: Run[Any]) -> tuple[int, dict[int, Decided | NodeDecided]]:
    """Where the records of the last resume begin, and those of them that answer a question, by position."""
    first, decided, questions = run.journal.position, {}, set[str]()
    for position, record in latest_first(await read_recent(run.spec.store, run.session)):
        if position == first - 1 and isinstance(record, Decided | NodeDecided | Resumed | StateChanged):
            first = position
            if isinstance(record, Decided | NodeDecided) and not record.checked:
                decided[position] = record
        elif isinstance(record, ApprovalAsked | NodePaused):
            questions.update(question.id for question in record.pending if question.reason == "input")
    return first, {position: record for position, record in decided.items() if record.pending_id in questions}


async def _checked(run: Run[Any], record: Decided | NodeDecided) -> Decided | NodeDecided:
    denial = record.denial if isinstance(record, NodeDecided) else None if record.approved else record.reason
    given = run.values.load(record.answer, "an answer") if denial is None else Deny(denial)
    checked = given if given is UNSET else await check_decision(run, given, run.guardrails)
    return record if checked is given else _with_answer(run, record, checked)


def _with_answer(run: Run[Any], record: Decided | NodeDecided, answer: Any) -> Decided | NodeDecided:
    if not isinstance(answer, Deny):
        return replace(record, answer=run.values.dump(answer, "The answer"), checked=True)
    if isinstance(record, NodeDecided):
        return replace(record, answer=False, denial=answer.reason, checked=True)
    return replace(record, approved=False, reason=answer.reason, answer=UNSET, checked=True)


async def erase(run: Run[Any], replacements: Mapping[int, AnyRecord]) -> None:
    """Put other records at these positions. A store that cannot overwrite has the old ones taken back instead."""
    if all([await run.journal.overwrite(position, record) for position, record in replacements.items()]):
        return
    first = min(replacements)
    later = enumerate(await run.spec.store.read(run.session, first), first)
    run.journal.fold = lambda record, position: None  # The caller folds the session anew, or ends the run.
    await run.journal.append(
        Rewound(first), *(replacements.get(position, record) for position, record in later)
    )
