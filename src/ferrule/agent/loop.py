"""The loop, and the hooks around it. The next step follows from the state alone, so resuming needs no code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
from msgspec import UNSET

from ferrule.agent.calls import settle_calls
from ferrule.agent.guardrails import Guardrail, check_message
from ferrule.agent.output import as_json
from ferrule.agent.replies import apply_checks, ask_model, judge_answer
from ferrule.agent.result import RunResult
from ferrule.agent.run import AgentRun
from ferrule.errors import ConfigError, OutputError, Retry
from ferrule.events import TextDelta
from ferrule.hooks import Hook
from ferrule.journal.records import HandoffRefused, ModelReplied, ModelUsed, Steered
from ferrule.messages import AIMessage, HumanMessage, is_from_user
from ferrule.text.safe import storable


async def _loop(run: AgentRun) -> None:
    """Returns with an accepted answer, or with calls that wait."""
    state = run.state
    while True:
        if state.steps:
            await settle_calls(run)
            if state.calls:
                return None
        if state.agent is not None and run.current_agent is not run.config:
            return await _hand_over(run)
        if run.spec.steering:
            await _hear_user(run)
        if run.held or (state.answer and (state.delivered or run.value is not UNSET)):
            return None
        if state.answer:
            await judge_answer(run, None, state.answer)
        else:
            run.check_limits()
            await ask_model(run)


class Conversation(AgentRun):
    async def drive(self) -> None:
        await _drive(self)


async def _drive(run: AgentRun) -> None:
    was_completed = run.state.status == "completed"
    if run.state.agent is not None and run.current_agent is not run.config:
        await run.load_current_agent()  # The new prompt has closed a turn that held a hand-off.
    try:
        result = await _within_hooks(run, run.hooks, partial(_loop, run))
        if was_completed:  # Hooks may refuse the caller, but the answer stays the one that was delivered.
            return
        if result is not None:
            _revise(run, result)
        if run.held and run.checks_output:
            await _release(run, run.held.message)
    except BaseException:
        if run.held:
            run.journal.stage(ModelUsed(run.held.message.usage))
        raise
    if run.held:
        run.journal.stage(run.held)


async def _release(run: AgentRun, answer: AIMessage) -> None:
    """Check what hooks have made of the answer since it was checked, and only then show it."""
    if run.checked != (answer.content, as_json(run.value)):
        try:
            await apply_checks(run, answer)
        except Retry as retry:
            raise OutputError(f"A hook's answer did not pass the output check: {retry}") from None
    if run.spec.stream and run.checked[0]:
        await run.journal.emit(TextDelta(run.checked[0]))


async def _within_hooks(run: AgentRun, hooks: Sequence[Hook], work: Any) -> RunResult[Any] | None:
    """What the hooks make of the run's result, or None if there are none."""
    hooks = [hook for hook in hooks if type(hook).around_run is not Hook.around_run]
    if not hooks:
        await work()
        return None

    async def innermost() -> RunResult[Any]:
        await work()
        return _draft(run)

    proceed: Any = innermost
    for hook in reversed(hooks):
        proceed = partial(hook.around_run, run.context(), proceed)
    result = await proceed()
    if isinstance(result, str):
        value = run.output.parse(result)[0] if run.output else None
        return replace(_draft(run), status="completed", content=result, output=value)
    if not isinstance(result, RunResult):
        raise ConfigError(
            f"around_run returned a {type(result).__name__}. Return a RunResult, or the answer's text."
        )
    return result


def _draft(run: AgentRun) -> RunResult[Any]:
    draft = run.result_with(run.held.message if run.held else None)
    return draft if run.changed_content is None else replace(draft, content=run.changed_content)


def _revise(run: AgentRun, result: RunResult[Any]) -> None:
    """Make the records say what the hooks returned."""
    state, content = run.state, storable(str(result.content))
    if not (run.held or state.answer) and (result.status == "completed" or not state.calls):
        run.held = ModelReplied(AIMessage())
    if run.held and content != run.held.message.content:
        message = msgspec.structs.replace(run.held.message, content=content, reasoning="", native={})
        run.held = msgspec.structs.replace(run.held, message=message)
    elif not run.held and state.reply and content != state.reply.content:
        run.changed_content = content
    if run.held or state.answer:
        run.value, output = result.output, run.output
        is_as_said = as_json(output.parse(content)[0] if output else None) == as_json(run.value)
        run.changed_value = UNSET if is_as_said else as_json(run.value)


async def _hand_over(run: AgentRun) -> None:
    """The rest of the run is also inside the new agent's own hooks. If they refuse, the conversation goes back."""
    giver, entered, is_accepted = run.config.name, {id(hook) for hook in run.hooks}, False

    async def go_on() -> None:
        nonlocal is_accepted
        guardrails = [hook for hook in new_hooks if isinstance(hook, Guardrail)]
        for message in run.state.view if guardrails else ():
            if is_from_user(message) and id(message) not in run.unstored:
                run.unstored[id(message)] = await check_message(run, message, guardrails)
        is_accepted = True
        await _loop(run)

    await run.load_current_agent()
    new_hooks = [hook for hook in run.hooks if id(hook) not in entered]
    try:
        result = await _within_hooks(run, new_hooks, go_on)
    except Exception:
        if not is_accepted:
            run.journal.stage(HandoffRefused(giver))
        raise
    if result is not None:
        if not is_accepted:
            run.journal.stage(HandoffRefused(giver))
        _revise(run, result)


async def _hear_user(run: AgentRun) -> None:
    for text in run.spec.steering() if run.spec.steering else ():
        message = await check_message(run, HumanMessage(storable(text)), run.guardrails)
        if run.held:
            run.journal.stage(run.held)
        run.held, run.value, run.changed_value = None, UNSET, UNSET
        run.journal.stage(Steered(HumanMessage(message.content)))
