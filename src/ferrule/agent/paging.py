"""The tool with which a model reads results that were too long to show, or were dropped to save space."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ferrule.agent.bookmarks import fold_before
from ferrule.errors import ToolError
from ferrule.journal.state import State
from ferrule.journal.view import READ_RESULT
from ferrule.messages import ToolMessage
from ferrule.tools.base import Tool

if TYPE_CHECKING:
    from ferrule.agent.run import AgentRun

PAGE_CHARS = 20_000

_PARAMETERS = {
    "type": "object",
    "properties": {
        "call_id": {"type": "string"},
        "offset": {"type": "integer", "minimum": 0, "description": "The character to start at. Default 0."},
    },
    "required": ["call_id"],
}


def paging_hint(call_id: str) -> str:
    return (
        f'\n[The whole result is stored. Page through it with {READ_RESULT}(call_id="{call_id}", offset=0).]'
    )


def _find(state: State, id: str) -> str | None:
    shown = (
        m.content for m in reversed(state.messages) if isinstance(m, ToolMessage) and m.tool_call_id == id
    )
    return state.full_results.get(id) or next(shown, None)


def result_reader(run: AgentRun, window: int | None) -> Tool:
    page = min(PAGE_CHARS, window or PAGE_CHARS)  # As many characters as tokens: a quarter of the window.

    async def read(args: dict[str, Any]) -> str:
        id, start = args["call_id"], int(args.get("offset", 0))
        if (text := _find(run.state, id)) is None and run.state.opened_at:
            text = _find(await fold_before(run.state.opened_at, run.spec.store, run.session), id)
        if text is None:
            raise ToolError(f"No call has the id {id!r}. Use an id from a note in an earlier result.")
        if start >= len(text):
            raise ToolError(f"The result has only {len(text):,} characters.")
        end = min(start + page, len(text))
        onward = f"continue with offset={end}" if end < len(text) else "this is the end"
        return f"{text[start:end]}\n[Characters {start} to {end} of {len(text)}; {onward}.]"

    return Tool(READ_RESULT, "Read a page of an earlier tool result.", _PARAMETERS, read, read_only=True)
