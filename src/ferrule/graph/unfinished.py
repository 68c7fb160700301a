"""What agents had done in a step that a new input abandons. Left out of the conversation, a model would do it again."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from msgspec import UNSET

from ferrule.graph.flow import StateFlow
from ferrule.graph.plan import Update
from ferrule.graph.progress import Progress
from ferrule.journal.store import Store, child_session


def messages_in(updates: Iterable[Update]) -> list[Any]:
    lists = (update["messages"] for update in updates if update.get("messages"))
    return [message for added in lists for message in (added if isinstance(added, list) else [added])]


async def unfinished_messages(progress: Progress, flow: StateFlow, store: Store, session: str) -> list[Any]:
    nodes, messages = progress.plan.nodes, []
    for task, outcome in flow.unmerged:
        if task.name in nodes and nodes[task.name].toolsets:
            messages += messages_in(outcome.updates)
    for task in progress.steps.values():
        read = nodes[task.name].unfinished_messages if task.name in nodes else None
        if read and task.started_at is not None and task.input is UNSET:
            messages += await read(store, child_session(session, task.started_at), flow.values)
    return messages
