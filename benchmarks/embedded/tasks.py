"""A whole run of an agent, and how it is judged."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ferrule.errors import ToolError


@dataclass(frozen=True)
class Task:
    kind: str
    language: str
    tools: Sequence | Callable[[Path], object]
    """The tools, or a function that makes them for the run's own folder."""
    prompt: str
    answer: Sequence[float | str]
    """The answer must hold each: a number, or a match of a regular expression."""
    uses: str = ""
    """A pattern for the name of a tool that must have run without an error. Without one, none may be called,
    except that a task about something `missing` may have calls that fail."""
    files: dict[str, str] = field(default_factory=dict)
    """What the folder holds at first."""
    leaves: dict[str, str] = field(default_factory=dict)
    """A pattern for the text of each file that the run must write."""
    instructions: str | None = None


def is_right(task: Task, messages: Sequence, folder: Path) -> bool:
    results = [message for message in messages if message.role == "tool"]
    used = any(re.fullmatch(task.uses, result.name) and not result.is_error for result in results)
    unwanted = [result for result in results if not (result.is_error and task.kind == "missing")]
    return (
        (used if task.uses else not unwanted)
        and all(_holds(messages[-1].content, wanted) for wanted in task.answer)
        and all(
            (folder / name).is_file() and _holds((folder / name).read_text(encoding="utf-8"), wanted)
            for name, wanted in task.leaves.items()
        )
    )


def _holds(text: str, wanted: float | str) -> bool:
    if isinstance(wanted, str):
        return bool(re.search(wanted, text, re.IGNORECASE | re.DOTALL))
    return wanted in map(float, re.findall(r"\d+(?:\.\d+)?", re.sub(r",(?=\d{3})", "", text)))


def look_up(rows: dict, key: object, what: str) -> object:
    """As in a real service, case does not matter and an unknown key is an error."""
    for known, value in rows.items():
        if str(known).casefold() == str(key).strip().casefold():
            return value
    raise ToolError(f"There is no {what} {key!r}.")
