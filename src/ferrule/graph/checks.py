"""A graph's input guardrails. They get the user's `messages`, or in a graph without any, each text of the input."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace

from ferrule.agent.guardrails import WITHHELD, check_message, check_prompt, refuse_blocked_run, replace_start
from ferrule.errors import Blocked
from ferrule.graph.messages import with_ids
from ferrule.graph.plan import Update
from ferrule.journal.graph_records import GraphStarted
from ferrule.messages import HumanMessage

if TYPE_CHECKING:
    from ferrule.graph.run import GraphRun


_BLOCKED = {"": WITHHELD}
"""Stored in place of an input that was blocked."""


async def check_input(run: GraphRun, input: Update) -> Update:
    if "messages" not in input:
        checked = dict(input)
        for key, value in input.items():
            if isinstance(value, str):
                checked[key] = (await check_message(run, HumanMessage(value), run.guardrails)).content
        return checked
    given = with_ids(input["messages"])
    messages = await check_prompt(run, given)
    return input if messages == given else input | {"messages": messages}


async def check_stored_input(run: GraphRun, start: GraphStarted) -> None:
    """For an input that was queued by a process without these guardrails. No node gets it unchecked."""
    if start.checked and start.input == _BLOCKED:
        refuse_blocked_run()
    if start.checked or run.is_submitting or run.progress.status or run.progress.spent.steps:
        return
    input = run.values.load_keys(start.input, "the input")
    try:
        checked = await check_input(run, input)
    except Blocked as blocked:
        await replace_start(run, replace(start, input=_BLOCKED, checked=True), blocked)
        raise
    start = replace(start, input=run.values.dump_keys(checked, "the input"), checked=True)
    position = run.progress.run_position
    if checked != input:
        await replace_start(run, start)
    run.progress.apply(start, position)
