"""A chat's screen, which remembers "always"."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ferrule.journal.records import Pending
from ferrule.run.decisions import Decision
from ferrule.runtime.streams import Stream
from ferrule.terminal.calls import leaves_sandbox
from ferrule.terminal.screen import Screen, read_decision


class ChatScreen(Screen):
    def __init__(self, *, answers: bool) -> None:
        super().__init__(sys.stdout, sys.stderr, answers=answers)
        self.always: set[str] = set()

    def ask(self, pending: Pending) -> Decision:
        scope = _scope(pending)
        if scope in self.always:
            return True
        while (answer := self.question(pending, "[a]lways, " if scope else "")).lower() in ("a", "always"):
            if scope:
                self.always.add(scope)
                self.note(f"Allowed for the rest of this chat: {scope}", "dim")
                return True
            self.note("This kind of call is asked about every time.")
        return read_decision(answer)

    def watch(self, stream: Stream[Any]) -> Any:
        with _without_echo(self.can_ask):
            return super().watch(stream)


def _scope(pending: Pending) -> str | None:
    """What an "always" for this call covers. None where every call needs its own answer."""
    if pending.reason != "approval" or leaves_sandbox(pending):
        return None
    scope = pending.name
    if isinstance(url := pending.args.get("url"), str):
        scope += " to " + "/".join(url.split("/")[:3])
    # A delegate's tool of the same name may have other guards.
    delegation = pending.id.rpartition("/")[0]
    return f"{scope} in the task {delegation}" if delegation else scope


@contextmanager
def _without_echo(is_terminal: bool) -> Iterator[None]:
    """Keys typed during a turn wait for the next prompt, and do not tear what is being redrawn."""
    if not is_terminal or sys.platform == "win32":
        yield
        return
    import termios

    before = termios.tcgetattr(sys.stdin)
    try:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, [*before[:3], before[3] & ~termios.ECHO, *before[4:]])
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, before)
