"""Which of a small model's calls to make, and when. Each rule answers one thing that it gets wrong."""

import logging
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from ferrule.messages import UNKNOWN_OUTCOME, ToolCall
from ferrule.models.local.drafting import Drafter
from ferrule.models.local.grounding import (
    Evidence,
    Unserved,
    changes_things,
    held_to,
    identifiers,
    is_latin,
    is_named,
    looks_up,
    passes_identifier,
    refers_to_result,
    stems,
    yields,
)
from ferrule.protocols import ToolSpec

Step = tuple[list[ToolCall], list[str]]
"""The calls to make now, and the names of the tools to call after them."""

# The model leans far toward calling: it gives small talk a chance of up to 0.8, and most clear requests 0.99.
REMOTE, POSSIBLE, LIKELY, SURE, CERTAIN = 0.3, 0.5, 0.85, 0.98, 0.99
# What `Drafter.fit` must reach where there is one reason for doubt, and where there are two.
PASSABLE, FITTING = 0.3, 0.5
MAX_RETRIES = 1
MAX_ALTERNATIVES = 2
# A result that is a name or an id, and no sentence.
_VALUE = re.compile(r"\S{1,40}(?: \S{1,20})?")

_log = logging.getLogger(__name__)


async def first_step(drafter: Drafter, forced: Sequence[ToolSpec]) -> Step:
    if forced:
        return _split(drafter, await drafter.plan(forced))
    tools, request = [*drafter.tools.values()], drafter.exchange.request
    chance = await drafter.chance_of_call()
    _log.debug("The chance that a call is wanted is %.4f", chance)
    asked = {stem for stem in stems(request) if len(stem) > 2}
    is_unlikely = chance < (POSSIBLE if any(asked & stems(tool.name) for tool in tools) else LIKELY)
    if is_unlikely and (chance < REMOTE or not identifiers(request)):
        return [], []

    calls = await drafter.plan(tools)
    _log.debug("The plan is %s", [call["name"] for call in calls])
    chosen = drafter.tools[calls[0]["name"]]
    if is_unlikely and (changes_things(chosen) or not passes_identifier(calls[0], request)):
        return [], []
    if invented := drafter.inventions(calls[0]):
        if not changes_things(chosen) and (look_up := await _look_up(drafter, invented, tools)):
            return [look_up], [call["name"] for call in calls if call["name"] != look_up["name"]]
        if not await drafter.is_called_for(chosen, PASSABLE if chance >= SURE else FITTING):
            other = await _fitting(drafter, [tool for tool in tools if tool is not chosen])
            calls = await drafter.plan([other]) if other else []
        # The user may leave one value to the model, such as a path.
        if not calls or (chance < SURE and len(drafter.inventions(calls[0])) > 1):
            return [], []
    elif chance < CERTAIN and await _is_near_miss(drafter, calls[0]):
        return [], []
    return _split(drafter, calls)


async def next_step(drafter: Drafter, plan: list[str], forced: Sequence[ToolSpec]) -> Step:
    if forced:
        return [await drafter.call(forced)], plan
    if drafter.exchange.steps[-1][1].is_error:
        return await _after_failure(drafter, plan)
    for n, name in enumerate(plan, 1):
        if call := await _planned(drafter, drafter.tools[name]):
            return [call], plan[n:]
    call = await _overlooked(drafter)
    return [call] if call else [], []


async def _is_near_miss(drafter: Drafter, call: ToolCall) -> bool:
    """Whether a call made of the user's own words went to a tool that only resembles the one needed."""
    request = drafter.exchange.request
    # Among several tools a call may be a step on the way, which no judge would see. Its examples are in English.
    if len(drafter.tools) > 1 or not is_latin(request) or passes_identifier(call, request):
        return False
    return not await drafter.is_called_for(drafter.tools[call["name"]], PASSABLE)


def _split(drafter: Drafter, calls: list[ToolCall]) -> Step:
    waiting = (n for n, call in enumerate(calls) if n and _must_wait(drafter, call, calls[0]))
    ready = next(waiting, len(calls))
    return calls[:ready], [call["name"] for call in calls[ready:]]


def _must_wait(drafter: Drafter, call: ToolCall, first: ToolCall) -> bool:
    """Whether `call` may need a result: it is another tool's, or one of its numbers stands in for one."""
    numbers, evidence = _numbers(call), drafter.evidence
    # Calls side by side may share a number, but under one name, and not where the request speaks of a result.
    is_chain = refers_to_result(drafter.exchange.request)
    used_up = [value for name, value in _numbers(first).items() if is_chain or numbers.get(name) != value]
    uses = [*numbers.values(), *used_up]
    return call["name"] != first["name"] or any(
        evidence.supports(first["args"].get(name)) and uses.count(value) > evidence.mentions(value)
        for name, value in numbers.items()
    )


async def _look_up(drafter: Drafter, parameters: Sequence[str], tools: Sequence[ToolSpec]) -> ToolCall | None:
    """A call that finds the value of one of `parameters`, so that it need not be guessed."""
    finders = [tool for tool in tools if looks_up(tool) and any(yields(tool, name) for name in parameters)]
    if not finders:
        return None
    call = await drafter.call(finders)
    return None if drafter.inventions(call) else call


async def _fitting(drafter: Drafter, tools: Sequence[ToolSpec]) -> ToolSpec | None:
    """A tool that fits the request, among those that share most words with it."""
    asked = stems(drafter.exchange.request)
    harmless = [tool for tool in tools if not changes_things(tool)]
    ranked = sorted(harmless, key=lambda tool: -len(asked & stems(f"{tool.name} {tool.description}")))
    for tool in ranked[:MAX_ALTERNATIVES]:
        if await drafter.fit(tool) >= PASSABLE:
            return tool
    return None


async def _after_failure(drafter: Drafter, plan: list[str]) -> Step:
    steps = drafter.exchange.steps
    failed, result = steps[-1]
    if sum(result.is_error for _, result in steps) > MAX_RETRIES or result.content == UNKNOWN_OUTCOME:
        return [], []
    call: ToolCall | None = await drafter.call([*drafter.tools.values()])
    if call and _is_repeat(call, failed):
        call = await _look_up(drafter, [*failed["args"]], _unused(drafter))
    if call is None:
        return [], []
    if call["name"] != failed["name"]:
        # It turned to another tool, most likely for something that the failed call needed.
        plan = [failed["name"], *(name for name in plan if name != call["name"])]
    return [call], plan


async def _planned(drafter: Drafter, tool: ToolSpec) -> ToolCall | None:
    """The plan's next call, unless it turns out to have nothing to do."""
    last_call, _ = drafter.exchange.steps[-1]
    call, left = await drafter.call([tool]), _unserved(drafter)
    if _uses_result(drafter, call):
        return call
    numbers = _numbers(call)
    if not changes_things(tool) and (choices := _values_from_result(drafter, call, left)):
        call = await drafter.call([held_to(tool, choices)])
    # Only straight after itself is a call sure to give the same result again.
    if _is_repeat(call, last_call):
        return None
    is_stale = numbers and call["args"] == last_call["args"] and not left.stems & stems(tool.name)
    return None if is_stale and await drafter.fit(tool) < FITTING else call


def _values_from_result(drafter: Drafter, call: ToolCall, left: Unserved) -> dict[str, list[Any]]:
    """For a call that has ignored the last result: what its parameters should be held to, if that is plain."""
    steps = drafter.exchange.steps
    source, text = steps[-1][0]["name"], steps[-1][1].content
    number, numbers = _as_number(text), _numbers(call)
    waiting = left.numbers | left.spelled_numbers
    if (
        numbers
        and waiting
        and number is not None
        and (call["name"] == source or not waiting & {*numbers.values()})
    ):
        allowed = [number, *(int(n) if n.is_integer() else n for n in sorted(waiting))]
        return dict.fromkeys(numbers, allowed)
    has_failed = any(result.is_error and _is_repeat(call, earlier) for earlier, result in steps)
    suspect = call["args"] if has_failed else drafter.inventions(call)
    is_value = source in drafter.tools and _VALUE.fullmatch(text)
    return {
        name: [text]
        for name in suspect
        if is_value and isinstance(call["args"][name], str) and yields(drafter.tools[source], name)
    }


async def _overlooked(drafter: Drafter) -> ToolCall | None:
    """A plan often stops short. One more call is made if it joins the last result to an unserved part."""
    request, left = drafter.exchange.request, _unserved(drafter)
    unused = [tool for tool in _unused(drafter) if not changes_things(tool) or is_named(tool, request)]
    asked_for = [tool for tool in unused if left.stems & stems(tool.name)]
    if not asked_for and left.stems and (source := drafter.tools.get(drafter.exchange.steps[-1][0]["name"])):
        takers = [t for t in unused if any(yields(source, name) for name in t.parameters.get("required", ()))]
        asked_for = [taker] if (taker := await _fitting(drafter, takers)) else []
    # To join a result to a number, a tool must take two values.
    joiners = [tool for tool in unused if left.numbers and len(tool.parameters.get("properties", ())) > 1]
    if not (asked_for or joiners) or await drafter.chance_of_call() < POSSIBLE:
        return None
    call = await drafter.call(asked_for or joiners)
    is_wanted = asked_for or left.numbers & {*_numbers(call).values()}
    return call if is_wanted and _uses_result(drafter, call) else None


def _unused(drafter: Drafter) -> list[ToolSpec]:
    used = {call["name"] for call, _ in drafter.exchange.steps}
    return [tool for tool in drafter.tools.values() if tool.name not in used]


def _unserved(drafter: Drafter) -> Unserved:
    unused = _unused(drafter)
    used = [tool for tool in drafter.tools.values() if tool not in unused]
    return Unserved(drafter.exchange.request, used, [call for call, _ in drafter.exchange.steps])


def _uses_result(drafter: Drafter, call: ToolCall) -> bool:
    result, asked = Evidence(drafter.exchange.steps[-1][1].content), Evidence(drafter.exchange.request)
    return any(result.supports(value) and not asked.supports(value) for value in call["args"].values())


def _is_repeat(call: ToolCall, earlier: ToolCall) -> bool:
    return (call["name"], call["args"]) == (earlier["name"], earlier["args"])


def _numbers(call: ToolCall) -> dict[str, float]:
    return {name: value for name, value in call["args"].items() if type(value) in (int, float)}


def _as_number(text: str) -> float | None:
    try:
        return msgspec.json.decode(text, type=int | float)
    except ValueError:
        return None
