"""Showing a run from the command line, and turning its end into output and an exit code."""

from __future__ import annotations

import json
import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import msgspec

from ferrule.cli import EXIT_INTERRUPTED, EXIT_PAUSED, exit_code
from ferrule.cli.options import store_hint
from ferrule.cli.printing import print_json, show
from ferrule.errors import ConfigError, FerruleError, LimitReached
from ferrule.hooks import Hook
from ferrule.messages import ToolMessage
from ferrule.runtime.paths import default_store
from ferrule.terminal import Screen
from ferrule.terminal.inputs import pending_lines
from ferrule.terminal.sources import source_lines

if TYPE_CHECKING:
    from ferrule.agent import Agent
    from ferrule.agent.result import RunResult
    from ferrule.journal.records import Pending
    from ferrule.run.spec import RunSpec


def is_attended() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def resume_command(session: str | None, agent: Agent, store: str | None) -> str:
    """What a person would type to go on. `store` is the flag as it was given."""
    own = getattr(agent.store, "path", None)  # An agent file may name a store of its own.
    store = store or (own if own != os.path.realpath(default_store()) else None)
    return shlex.join(["ferrule", "resume", session or "", *store_hint(store)])


def show_pending(screen: Screen, questions: Iterable[Pending], resume: str) -> None:
    """Each question, with the command that settles it."""
    for question in questions:
        screen.lines(pending_lines(question))
        if question.reason == "input":
            screen.note(f"To answer: {resume} --answer {shlex.quote(question.id)}=TEXT")
        else:
            screen.note(f"To decide: {resume} --approve {shlex.quote(question.id)}   (or --deny)")


@contextmanager
def reported(screen: Screen, resume: str, *, as_json: bool) -> Iterator[None]:
    """End the command on Ctrl-C or an error. `resume` is the command that would go on."""
    try:
        yield
    except KeyboardInterrupt:
        screen.note(f"\nInterrupted. To go on: {resume}")
        sys.exit(EXIT_INTERRUPTED)
    except FerruleError as error:
        limited = isinstance(error, LimitReached)
        if as_json:
            print_json(
                {"status": "limited" if limited else "failed", "error": str(error), "session": error.session}
            )
        screen.note(f"Error: {error.cause if isinstance(error, LimitReached) else error}", "red")
        if error.session and not isinstance(error, ConfigError):
            screen.note(f"To go on: {resume}")
        sys.exit(exit_code(error))


def show_run(agent: Agent, spec: RunSpec, *, as_json: bool, store: str | None) -> None:
    """The answer goes to stdout and all else to stderr, so that a pipe gets only the answer."""
    structured = agent.settings["output_schema"] is not None
    # What has gone into a pipe cannot be taken back.
    is_held = not sys.stdout.isatty() and any(map(_may_change_answer, agent.settings["hooks"]))
    screen = Screen(sys.stdout, sys.stderr, answers=not (as_json or structured or is_held))
    spec.stream = not as_json
    resume = resume_command(spec.session, agent, store)
    with reported(screen, resume, as_json=as_json):
        result = screen.follow(agent.advance, spec)
    if as_json:
        print_json(_as_dict(result))
    elif structured and result.status == "completed":
        show(json.dumps(_plain(result.output), ensure_ascii=False, indent=2))
    elif is_held and result.status == "completed":
        show(result.content)
        screen.lines(source_lines(result))
    if result.status == "paused":
        show_pending(screen, result.pending, resume)
        sys.exit(EXIT_PAUSED)


def _may_change_answer(hook: Hook) -> bool:
    return type(hook).around_run is not Hook.around_run or type(hook).around_model is not Hook.around_model


def _plain(output: Any) -> Any:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(output)


def _as_dict(result: RunResult) -> dict[str, Any]:
    answers = {m.tool_call_id: m for m in result.new_messages if isinstance(m, ToolMessage)}
    calls = []
    for call in result.tool_calls:
        answer = answers.get(call["id"])
        outcome = {"result": answer and answer.content, "success": answer and not answer.is_error}
        calls.append({"id": call["id"], "name": call["name"], "args": call["args"], **outcome})
    return {
        "status": result.status,
        "content": result.content,
        "output": _plain(result.output),
        "truncated": result.truncated,
        "tool_calls": calls,
        "citations": [msgspec.structs.asdict(one) for one in result.citations],
        "pending": msgspec.to_builtins(result.pending),
        "usage": result.usage.to_dict(),
        "session": result.session,
    }
