"""A graph's input guardrails. They get the user's `messages`, or in a graph without any, each text of the input."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace

from ferrule.agent.guardrails import WITHHELD, check_message, check_prompt
from ferrule.agent.queued_input import erase, refuse_blocked_run
from ferrule.errors import Blocked
from ferrule.graph.messages import with_ids
from ferrule.graph.plan import Update
from ferrule.journal.graph_records import GraphStarted
from ferrule.messages import HumanMessage
from ferrule.run.ends import end_after

if TYPE_CHECKING:
    from ferrule.graph.run import GraphRun


_BLOCKED = {"": WITHHELD}
"""Stored in place of an input that was blocked."""


async def check_input(run: GraphRun, input: Update) -> Update:
    if not input.get("messages"):
        checked = dict(input)
        for key, value in input.items():
            if isinstance(value, str):
                checked[key] = (await check_message(run, HumanMessage(value), run.guardrails)).content
        return checked
    given = with_ids(input["messages"])
    messages = await check_prompt(run, given)
    return input if messages == given else input | {"messages": messages}


async def check_queued_input(run: GraphRun, start: GraphStarted) -> bool:
    """As `check_queued_prompt` does for an agent."""
    if start.checked and start.input == _BLOCKED:
        refuse_blocked_run()
    if start.checked or run.progress.status or run.progress.spent.steps:
        return False
    input, position = run.values.load_keys(start.input, "the input"), run.progress.run_position
    try:
        checked = await check_input(run, input)
    except Blocked as blocked:
        await erase(run, {position: replace(start, input=_BLOCKED, checked=True)})
        await run.journal.append(end_after(blocked, 0, ""))
        raise
    if checked == input:
        return False
    await erase(
        run, {position: replace(start, input=run.values.dump_keys(checked, "the input"), checked=True)}
    )
    return True
