"""Keeping a long conversation inside the model's window. The journal keeps all of it.

Old tool output goes first. Then the oldest turns give way to a summary: the model's, or an excerpt where the
model fails. Last, oversized results in the newest turn are clipped. A call always stays with its result, and
the instructions of loaded skills stay for as long as they fit.
"""

from __future__ import annotations

import math
from collections.abc import Awaitable, Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from ferrule.agent.history import kept_by
from ferrule.agent.run import AgentRun
from ferrule.agent.summary import Summariser, fit
from ferrule.errors import ModelError
from ferrule.events import ignore
from ferrule.hooks import Hook
from ferrule.journal.records import Compacted
from ferrule.journal.state import State
from ferrule.journal.view import cleared, text_tokens, tokens
from ferrule.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from ferrule.protocols import Request

FULL = 0.8
"""The share of the window at which a history is shortened, leaving room for the reply."""
SHORTENED = 0.5
"""The share that it is shortened to. Each change costs the provider's prompt cache, so they should be rare."""

_CLEARED = 0.6
"""Old tool output can be read again, so it is cleared down to this share of the target, to make changes rarer still."""
_WITH_SKILLS = 0.7
"""The share that it may keep where loaded skills need more."""
_SUMMARY_REQUEST = 0.7
_SUMMARY_IN_PLACE = 0.9
_SHORTEST_CLIP = 200
_SMALLEST_WORTH_COMPACTING = 500


def room(run: AgentRun) -> float | None:
    """How much history fits the window, in our own estimate of tokens. None where no window is known."""
    if run.spec.options.get("is_replay"):  # The recording says when the history was shortened.
        return None
    model = run.config.model
    # Finding a hosted model's window loads a large list, which a history this short does not need.
    is_short = run.state.view_tokens < getattr(model, "least_window", 0) / 4
    window = None if is_short else getattr(model, "context_window", None)
    if not window:
        return run.window
    fixed = _tool_bytes(run) // 4 + (tokens(run.system) if run.system else 0)
    scale = 1.0
    if run.state.measured:
        estimated, counted = run.state.measured
        scale = min(max(counted / (estimated + fixed + 1), 0.8), 3.0)
    fits: float = max(window / scale - fixed, window / 10)
    return min(fits, run.window or fits)


def sent_tokens(run: AgentRun) -> int:
    """The size of the history that the next request holds. A `KeepLast` may leave most of it out."""
    view = run.state.view
    start = kept_by(run.hooks, run.state) if run.hooks else 0
    return sum(map(tokens, view[start:])) if start else run.state.view_tokens


def _tool_bytes(run: AgentRun) -> int:
    if run.sent_tools is run.tools.tools:
        return run.tools.size
    if run.sent_tools is None:
        return 0 if any(isinstance(kit, Hook) for kit in run.config.tools.toolkits) else run.tools.size
    return len(
        msgspec.json.encode([(tool.name, tool.description, tool.parameters) for tool in run.sent_tools])
    )


async def compact(run: AgentRun) -> None:
    """Shorten the history to about a quarter, on request. If no summary can be had, raise and change nothing."""
    size = run.state.view_tokens
    await shorten(run, max(min(size, room(run) or size) / 4, _SMALLEST_WORTH_COMPACTING), on_request=True)


async def shorten(
    run: AgentRun, target: float, *, on_request: bool = False, still_fits: bool = False
) -> bool:
    """Bring the history down to about `target` tokens, and its skills. False if nothing more can go.

    `still_fits` says that the provider has not refused the history as it is.
    """
    state, fits = run.state, room(run)
    messages = state.messages
    old = state.within(state.cut or Compacted(0, 0))
    newest = _turn_start(messages, len(messages) - 1)
    cut = Compacted(old.start, old.cleared, old.summary)
    goal = target + sum(map(text_tokens, state.skills))
    goal = min(goal, max(target, fits * _WITH_SKILLS)) if fits else goal

    size = _size(state, cut)
    index = max(cut.start, cut.cleared)
    while size > goal * (1 if on_request else _CLEARED) and index < newest:
        size -= tokens(messages[index]) - tokens(cleared(messages[index]))
        index += 1
    cut = replace(cut, cleared=index)

    start = _keep_from(messages, newest, target / 2) if size > goal else 0
    if any(at != state.prompt_index for at in range(cut.start, start)):
        # With no window known, it is tried whole. A refusal then halves it.
        allowance = fits * _SUMMARY_REQUEST if fits else max(state.view_tokens, 4 * target) * 1.2
        summariser = Summariser(partial(_ask, run), allowance, target / 4)
        leaving = [_as_checked(run, message) for message in messages[cut.start : start]]
        summary = None
        if (
            still_fits
            and fits
            and _can_summarise_in_place(run, fits, messages[old.start : min(old.cleared, start)])
        ):
            summary = await summariser.summarise_in_place(partial(_ask_in_place, run))
        summary = summary or await summariser.summarise(cut.summary, leaving)
        if summariser.failure and on_request:
            raise ModelError(
                f"The history is as it was, because no summary could be made: {summariser.failure}"
            )
        cut = replace(cut, start=start, summary=summary, usage=summariser.usage)

    # What follows loses text that no summary holds, so on request it is done only for the window's sake.
    if on_request:
        goal = max(goal, fits * SHORTENED) if fits else math.inf
    if (excess := _size(state, cut) - goal) > 0:
        cut = replace(cut, summary=fit(cut.summary, max(text_tokens(cut.summary) - excess, target / 4)))
    limit = int(max(target, min(goal, size)) * 4)
    while _size(state, cut) > goal and limit >= _SHORTEST_CLIP:
        cut, limit = replace(cut, clip=limit), limit // 2

    if _size(state, cut) > max(goal, target * FULL / SHORTENED):  # Very many results, to be read one by one.
        cut = replace(cut, cleared=len(messages))

    shorter = _size(state, cut) < state.view_tokens
    if shorter or cut.usage:
        await run.journal.append(state.to_record(cut))
    return shorter


def _ask(run: AgentRun, request: Request) -> Awaitable[AIMessage]:
    return run.generate(request, lambda request: run.config.model.generate(request, ignore))


def _as_checked(run: AgentRun, message: AnyMessage) -> AnyMessage:
    """The guardrails of an agent that took over may have changed what its model is sent of a prompt."""
    return run.unstored.get(id(message), message) if isinstance(message, HumanMessage) else message


def _can_summarise_in_place(run: AgentRun, fits: float, earlier_cleared: Sequence[AnyMessage]) -> bool:
    """Whether the provider has cached the history, and it shows all that a transcript would."""
    state = run.state
    reply = next((message for message in reversed(state.view) if isinstance(message, AIMessage)), None)
    return (
        bool(reply and reply.usage.cached_tokens)
        and state.view_tokens < fits * _SUMMARY_IN_PLACE
        and not (run.output or run.unstored or (state.cut and state.cut.clip))
        and all(cleared(message) is message for message in earlier_cleared)
    )


async def _ask_in_place(run: AgentRun, question: AnyMessage) -> AIMessage:
    """The next request, with one message more. Even ruling out its tools would void the cache."""
    messages = [*([run.system] if run.system else []), *run.state.view, question]

    async def send(request: Request) -> AIMessage:
        if len(request.messages) < len(messages):  # A hook has trimmed it, and the summary would have gaps.
            return AIMessage()
        return await run.config.model.generate(request, ignore)

    return await run.generate(Request(messages, run.offered_tools().tools, memo=run.memo), send)


def _size(state: State, cut: Compacted) -> int:
    return sum(map(tokens, state.view_after(cut)))


def _turn_start(messages: Sequence[AnyMessage], index: int) -> int:
    while index > 0 and isinstance(messages[index], ToolMessage):
        index -= 1
    return index


def _keep_from(messages: Sequence[AnyMessage], newest: int, allowance: float) -> int:
    """The earliest start of a turn from which the rest fits the allowance. The newest turn always stays."""
    start, size = newest, sum(map(tokens, messages[newest:]))
    for index in range(newest - 1, -1, -1):
        size += tokens(cleared(messages[index]))
        if size > allowance:
            break
        if not isinstance(messages[index], ToolMessage):
            start = index
    return start
