"""Checks of what goes into a run and what comes out, made before anything is stored, sent or shown."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeAlias

from msgspec.structs import replace
from typing_extensions import TypeVar

from ferrule.errors import Blocked, ConfigError
from ferrule.events import Emit, Event, Nested, PartialOutput, ReasoningDelta, TextDelta
from ferrule.hooks import Hook
from ferrule.journal.records import Rewound, RunStarted
from ferrule.messages import AnyMessage, HumanMessage
from ferrule.run.ends import end_after
from ferrule.runtime.blocking import call_user_function
from ferrule.text.safe import storable
from ferrule.tools.base import check_parameters
from ferrule.tools.context import RunContext

if TYPE_CHECKING:
    from ferrule.agent.run import AgentRun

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


async def check_prompt(run: AgentRun, messages: Sequence[AnyMessage]) -> list[AnyMessage]:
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
    run: AgentRun, message: AnyMessage, guardrails: Sequence[Guardrail[Any, Any]]
) -> AnyMessage:
    for guardrail in guardrails:
        text = guardrail.input and await call_user_function(guardrail.input, message.content, run.context())
        if not isinstance(text, str | None):
            raise ConfigError(
                f"An input check returned {text!r}. Return None or the changed text, or raise Blocked."
            )
        if text is not None and text != message.content:
            message = replace(message, content=storable(text))
    return message


async def check_answers(run: AgentRun, decisions: Mapping[str, Any]) -> dict[str, Any]:
    """Text that answers a question is the user's input too."""
    checked = dict(decisions)
    for id in (question.id for question in run.state.pending if question.reason == "input"):
        if isinstance(text := checked.get(id), str):
            checked[id] = (await check_message(run, HumanMessage(text), run.guardrails)).content
    return checked


async def check_stored_prompt(run: AgentRun, start: RunStarted) -> None:
    """For a prompt that was queued by a process without this agent's guardrails. Unchecked, it is never sent."""
    journal, taken_back = run.journal, Rewound(run.state.run_position)
    try:
        messages = await check_prompt(run, start.messages)
    except Blocked as blocked:
        withheld = replace(start, messages=[HumanMessage(WITHHELD)], checked=True)
        await journal.append(taken_back, withheld, end_after(blocked, 0, ""))
        raise
    if messages != start.messages:
        await journal.append(taken_back, replace(start, messages=messages, checked=True))
        run.reload(await journal.read())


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
