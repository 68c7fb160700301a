"""The calls of one reply that came from elsewhere, settled as the loop would. A graph's ToolNode runs on this."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from ferrule.agent.calls import settle_calls
from ferrule.agent.config import Config, RunSpec
from ferrule.agent.paging import paging_hint
from ferrule.agent.run import Run
from ferrule.events import Emit
from ferrule.journal.records import ModelReplied, Pending, RunStarted
from ferrule.journal.state import State
from ferrule.journal.store import Journal, new_id
from ferrule.messages import AIMessage, ToolCall, ToolMessage
from ferrule.usage import Usage


@dataclass(frozen=True, slots=True)
class Turn:
    status: Literal["completed", "paused"]
    results: list[ToolMessage]
    pending: list[Pending]
    usage: Usage
    """Of the agents that the calls delegated to."""


async def settle_turn(config: Config, calls: list[ToolCall], spec: RunSpec, emit: Emit) -> Turn:
    """Start `calls` in the session of `spec`, or go on with them. No model is asked."""
    state = State()
    journal = await Journal.open(spec.store, spec.session or new_id(), state, emit)
    async with Run(config, spec, journal, state, emit) as run:
        await run.take_role()
        if state.run is None:
            await journal.append(RunStarted(spec.run_id or new_id(), []), ModelReplied(AIMessage("", calls)))
        else:
            await run.record_decisions()
        await settle_calls(run)
        status: Literal["completed", "paused"] = "paused" if state.calls else "completed"
        await run.end(status)
    # The graph's model has no tool for paging, so it is not told of one.
    results = [
        replace(message, content=message.content.replace(paging_hint(message.tool_call_id), ""))
        for message in state.messages
        if isinstance(message, ToolMessage)
    ]
    return Turn(status, results, state.pending, state.usage)
