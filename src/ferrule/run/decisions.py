"""Answers to a paused run's questions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from ferrule.errors import ConfigError, ToolError
from ferrule.journal.records import Decided
from ferrule.journal.state import State
from ferrule.text.safe import storable
from ferrule.tools.base import Tool


@dataclass(frozen=True, slots=True)
class Approve:
    """Run the call. `args` replaces the arguments that it names and keeps the others."""

    args: Mapping[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Deny:
    """Skip the call. The model is told `reason`."""

    reason: str = ""


Decision: TypeAlias = bool | Approve | Deny
Decisions: TypeAlias = Mapping[str, Decision]


def nested_decisions(decisions: Decisions, prefix: str) -> dict[str, Decision]:
    """Those meant for the nested run whose questions are listed as `prefix/id`."""
    start = f"{prefix}/"
    return {id.removeprefix(start): decision for id, decision in decisions.items() if id.startswith(start)}


def decision_records(decisions: Decisions, state: State, tools: Mapping[str, Tool]) -> list[Decided]:
    """Check every decision before any is stored. One that repeats a stored decision changes nothing."""
    waiting = {
        call.question_id: call for call in state.calls.values() if not call.result and not call.decision
    }
    records = []
    for id, decision in decisions.items():
        if not isinstance(decision, Decision):
            raise ConfigError(f"The decision for {id!r} is {decision!r}. Use True, False, Approve or Deny.")
        approved = decision is True or isinstance(decision, Approve)
        if id not in waiting:
            if id in state.answered and state.answered[id] != approved:
                verdict = "approved" if state.answered[id] else "denied"
                raise ConfigError(f"{id!r} was already {verdict}. Resume without this decision.")
            # A delegate checks and stores its own decisions.
            if id in state.answered or (id in state.asked and "/" in id):
                continue
            pending = ", ".join(question.id for question in state.pending) or "none"
            raise ConfigError(f"Nothing waits for a decision under the id {id!r}. Pending: {pending}.")
        call = waiting[id]
        name = call.call["name"]
        args = {**call.args, **decision.args} if isinstance(decision, Approve) and decision.args else None
        if approved and name not in tools:
            raise missing_tool(name)
        if args is not None:
            try:
                tools[name].validate(args)
            except ToolError as error:
                raise ConfigError(f"{error} Nothing was decided.") from error
        reason = storable(str(decision.reason or "")) if isinstance(decision, Deny) else ""
        records.append(Decided(call.call["id"], id, approved, reason, args))
    return records


def missing_tool(name: str) -> ConfigError:
    return ConfigError(
        f"This session has an unfinished call of {name!r}, a tool that this agent lacks. "
        "Resume with the agent that began the run, or deny the call."
    )
