"""Questions that are answered with text, from `interrupt`, `ask_user` or an external tool."""

import json
from collections.abc import Iterator

from ferrule.journal.records import Pending
from ferrule.terminal.calls import Line, question_lines, styled_lines
from ferrule.text.safe import one_line, printable


def pending_lines(pending: Pending) -> Iterator[Line]:
    """A question of any kind."""
    if pending.reason != "input":
        yield from question_lines(pending)
        return
    name = printable(pending.name)
    yield f"{name} asks:" if pending.preview else f"{name} waits for its result:", "bold yellow"
    text = pending.preview or json.dumps(pending.args, ensure_ascii=False, indent=2)
    yield from ((f"  {line}", style) for line, style in styled_lines(text))
    numbers = _numbered(pending)
    for number, choice in enumerate(_choices(pending), 1):
        yield f"  {f'{number}.' if numbers else '-'} {printable(one_line(choice, 500))}", "cyan"


def input_prompt(pending: Pending) -> str:
    return "A number, or your own answer: " if _numbered(pending) else "Your answer: "


def read_input(pending: Pending, typed: str) -> str:
    """The choice that a number stands for, or else the text."""
    return _numbered(pending).get(typed.strip(), typed)


def waiting_lines(questions: list[Pending], session: str | None) -> Iterator[Line]:
    """For a program that has paused where nobody can be asked."""
    for pending in questions:
        yield from pending_lines(pending)
    answers = {pending.id: "your answer" if pending.reason == "input" else True for pending in questions}
    refusal = "   # False refuses a call" if True in answers.values() else ""
    yield printable(f"The run is paused. To go on: agent.resume({session!r}, {answers!r}){refusal}"), "yellow"


def _choices(pending: Pending) -> list[str]:
    offered = pending.args.get("choices")
    return [str(choice) for choice in offered] if isinstance(offered, list) else []


def _numbered(pending: Pending) -> dict[str, str]:
    """Empty where a choice begins with a digit, since a typed number would then have two meanings."""
    choices = _choices(pending)
    if any(choice.strip()[:1].isdigit() for choice in choices):
        return {}
    return {str(number): choice for number, choice in enumerate(choices, 1)}
