"""Checks of what goes into a run and what comes out, made before anything is stored, sent or shown."""

from __future__ import annotations

import dataclasses
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, TypeAlias

import msgspec
from msgspec.structs import replace
from typing_extensions import TypeVar

from ferrule.errors import Blocked, ConfigError
from ferrule.events import Emit, Event, Nested, PartialOutput, ReasoningDelta, TextDelta
from ferrule.hooks import Hook
from ferrule.journal.codec import to_json
from ferrule.messages import AnyMessage, HumanMessage
from ferrule.run.decisions import Approve, Deny
from ferrule.runtime.blocking import call_user_function
from ferrule.text.safe import storable
from ferrule.tools.base import check_parameters
from ferrule.tools.context import RunContext

if TYPE_CHECKING:
    from ferrule.agent.run import AgentRun
    from ferrule.run.run import Run

Deps = TypeVar("Deps", default=Any)
Value = TypeVar("Value", default=Any)
Check: TypeAlias = Callable[[Value, RunContext[Deps]], Value | Awaitable[Value | None] | None]

WITHHELD = "[Withheld by a guardrail.]"


class Guardrail(Hook, Generic[Deps, Value]):
    """A check takes `(value, context)`, and may be async. It returns None or a changed value, or raises `Blocked`.

    Args:
        input: Gets the text of each of the user's messages, and of their answers to questions.
        output: Gets the answer's text, or its validated value. Raising `Retry` sends the model back.
    """

    def __init__(
        self, *, input: Check[str, Deps] | None = None, output: Check[Value, Deps] | None = None
    ) -> None:
        if input is None and output is None:
            raise ConfigError("A Guardrail needs input=, output= or both.")
        for name, check in (("input", input), ("output", output)):
            if check is not None:
                check_parameters(check, f"Guardrail({name}=)", "value", "context")
        self.input, self.output = input, output


async def check_prompt(run: Run[Any], messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """A blocked message in a history that the caller replays is left out. Only the newest one stops the run."""
    checked = list(messages)
    asked = [at for at, message in enumerate(messages) if isinstance(message, HumanMessage)]
    for at in reversed(asked):
        try:
            checked[at] = await check_message(run, messages[at], run.guardrails)
        except Blocked:
            if at == asked[-1]:
                raise
            checked[at] = HumanMessage(WITHHELD)
    return checked


async def check_message(
    run: Run[Any], message: AnyMessage, guardrails: Sequence[Guardrail[Any, Any]]
) -> AnyMessage:
    given = message.content
    for guardrail in guardrails:
        if any(outer.has_checked(guardrail, given) for outer in run.lineage() if outer is not run):
            continue
        text = guardrail.input and await call_user_function(guardrail.input, message.content, run.context())
        if not isinstance(text, str | None):
            raise ConfigError(
                f"An input check returned {text!r}. Return None or the changed text, or raise Blocked."
            )
        if text is not None and text != message.content:
            message = replace(message, content=storable(text))
    return message


async def check_decisions(run: Run[Any]) -> None:
    """What answers a question is the user's input too."""
    spec, pending = run.spec, run.fold.pending
    decisions = dict(spec.decisions(pending) if callable(spec.decisions) else spec.decisions)
    # Answers pass through the runs around this one first.
    guardrails = [
        g for g in run.guardrails if not any(g in outer.guardrails for outer in [*run.lineage()][1:])
    ]
    for id in (question.id for question in pending if question.reason == "input"):
        if id in decisions:
            decisions[id] = await check_decision(run, decisions[id], guardrails)
    run.spec, run.is_checked = dataclasses.replace(spec, decisions=decisions), True


async def check_decision(run: Run[Any], answer: Any, guardrails: Sequence[Guardrail[Any, Any]]) -> Any:
    """`answer` itself, unless a check changes it. A check gets one that is no text as JSON."""
    if isinstance(answer, bool | Approve | None):
        return answer
    text = answer.reason if isinstance(answer, Deny) else answer
    text = text if isinstance(text, str) else msgspec.json.encode(to_json(answer)).decode()
    checked = (await check_message(run, HumanMessage(text), guardrails)).content if text else text
    if checked == text:
        return answer
    return Deny(checked) if isinstance(answer, Deny) else _like(answer, checked)


def _like(answer: Any, text: str) -> Any:
    with suppress(msgspec.DecodeError):
        return text if isinstance(answer, str) else msgspec.json.decode(text)
    return text


async def check_answer(run: AgentRun, value: Any) -> Any:
    for guardrail in run.guardrails:
        changed = guardrail.output and await call_user_function(guardrail.output, value, run.context())
        if changed is not None and run.output is None and not isinstance(changed, str):
            raise ConfigError(
                f"An output check returned {changed!r}. Return None or the changed text, or raise Blocked or Retry."
            )
        value = value if changed is None else changed
    return value


def without_drafts(emit: Emit) -> Emit:
    """Under an output check, no model's text is shown as it comes, not even that of a nested run."""

    async def filtered(event: Event) -> None:
        inner = event
        while isinstance(inner, Nested):
            inner = inner.event
        if not isinstance(inner, TextDelta | ReasoningDelta | PartialOutput):
            await emit(event)

    return filtered
