"""A checklist that the model keeps for a longer task, and that the user watches."""

from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from ferrule.text.safe import one_line
from ferrule.tools import RunContext, tool

MAX_STEPS = 30
_MARKS = {"pending": "[ ]", "in_progress": "[>]", "done": "[x]"}


class Step(TypedDict):
    step: str
    status: Literal["pending", "in_progress", "done"]


@tool(read_only=True)
async def update_plan(steps: Annotated[list[Step], Field(max_length=MAX_STEPS)], context: RunContext) -> str:
    """Set your whole plan for a task of several steps, and update it as you go. The user sees it."""
    plan = "\n".join(f"{_MARKS[step['status']]} {one_line(step['step'], 200)}" for step in steps)
    context.state["plan"] = plan
    return plan or "The plan is empty."
