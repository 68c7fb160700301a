"""Answers to a paused run's questions. All are stored in the session that was resumed, and passed inwards later."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from msgspec.structs import replace

from ferrule.errors import ConfigError, ToolError
from ferrule.journal.codec import Values
from ferrule.journal.open_call import OpenCall
from ferrule.journal.records import AnyRecord, Pending
from ferrule.journal.step import Answer, Phase, Step
from ferrule.text.safe import storable

if TYPE_CHECKING:
    from ferrule.run.run import Run


@dataclass(frozen=True, slots=True)
class Approve:
    """Run the call. `args` replaces the arguments that it names and keeps the others."""

    args: Mapping[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Deny:
    """Skip the call. The model is told `reason`."""

    reason: str = ""


Decision: TypeAlias = bool | Approve | Deny


def decision_records(run: Run[Any]) -> list[AnyRecord]:
    """Every decision is checked before any is stored. One that repeats a stored decision changes nothing."""
    fold, spec = run.fold, run.spec
    decisions = spec.decisions(fold.pending) if callable(spec.decisions) else spec.decisions
    waiting = _open_questions(run) if decisions else {}
    records = []
    for id, decision in decisions.items():
        if id in waiting:
            step, question = waiting[id]
            answer = _read(decision, question, run.values)
            if spec.parent is None:  # The outermost run has checked those that it passes on.
                _check(run, step, question, answer)
            record: Any = step.decide_record(id, answer, spec.user)
            records.append(replace(record, checked=True) if run.is_checked else record)
        elif id in fold.answered and spec.parent is None:
            _check_repeat(id, fold.answered[id], decision, run.values)
        elif spec.parent is None and not (
            id in fold.asked and "/" in id
        ):  # Format 1 stored those further in.
            pending = ", ".join(question.id for question in fold.pending) or "none"
            raise ConfigError(f"Nothing waits for a decision under the id {id!r}. Pending: {pending}.")
    return records


def as_decision(answer: Answer, values: Values) -> Any:
    """A stored answer as it was given, for the nested run that asked."""
    if answer.denial is not None:
        return Deny(answer.denial)
    return values.load(answer.value, "an answer") if answer.args is None else Approve(answer.args)


def _open_questions(run: Run[Any]) -> dict[str, tuple[Step, Pending]]:
    """A call may also be decided before it asks, which is how to get past one whose tool is gone."""
    found: dict[str, tuple[Step, Pending]] = {}
    for step in run.fold.steps.values():
        if isinstance(step, OpenCall) and step.phase not in (Phase.APPROVED, Phase.DENIED):
            found[step.question_id] = (step, Pending(step.question_id, step.name, step.args, "approval"))
        found.update({question.id: (step, question) for question in step.pending})
    return found


def _read(decision: Any, question: Pending, values: Values) -> Answer:
    if isinstance(decision, Deny):
        return Answer(False, storable(str(decision.reason or "")))
    if isinstance(decision, Approve):
        changes_args = decision.args and question.reason != "input"
        return Answer(True, None, {**question.args, **(decision.args or {})} if changes_args else None)
    if question.reason == "input":
        return Answer(values.dump(decision, f"The answer to {question.id!r}"))
    if not isinstance(decision, bool):
        raise ConfigError(
            f"The decision for {question.id!r} is {decision!r}. Use True, False, Approve or Deny."
        )
    return Answer(decision, None if decision else "")


def _check(run: Run[Any], step: Step, question: Pending, answer: Answer) -> None:
    if answer.denial is not None:
        return
    is_own = question.id == step.question_id
    if is_own and answer.args is not None and not isinstance(step, OpenCall):
        raise ConfigError(
            f"{question.id!r} is a node, which has no arguments to change. Answer without args."
        )
    if is_own:
        run.check_can_run(step)
    lacks_deps = run.fold.run and run.fold.run.had_deps and run.spec.deps is None and not run.is_submitting
    if lacks_deps and run.takes_context(question.name):
        raise ConfigError(
            f"This run began with deps, which are never stored, and {question.name} may need them. "
            "Pass deps= to resume. Nothing was decided."
        )
    if answer.args is None:
        return
    problems = []
    for tool in run.tools_named(question.name):
        try:
            tool.validate(answer.args)
        except ToolError as error:
            problems.append(error)
        else:
            return
    if problems:
        raise ConfigError(f"{problems[0]} Nothing was decided.") from problems[0]


def _check_repeat(id: str, stored: Answer, decision: Any, values: Values) -> None:
    value = isinstance(decision, Approve) if isinstance(decision, Approve | Deny) else decision
    if (earlier := values.load(stored.value, "an answer")) != value:
        verdict = "approved" if earlier is True else "denied" if earlier is False else "answered otherwise"
        raise ConfigError(f"{id!r} was already {verdict}. Resume without this decision.")
