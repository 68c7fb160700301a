"""A chat's screen, which remembers "always" and takes what is typed during a turn."""

import sys
import threading
from collections import deque
from typing import Any

from ferrule.cli.chat.keyboard import Keyboard
from ferrule.events import Event
from ferrule.journal.records import CallFinished, Pending, Steered
from ferrule.run.decisions import Decision
from ferrule.runtime.streams import Stream
from ferrule.terminal.calls import fit, leaves_sandbox, styled_lines
from ferrule.terminal.screen import Screen, read_decision
from ferrule.text.safe import one_line, printable

MAX_EXPANDED_RESULTS = 20


class ChatScreen(Screen):
    def __init__(self, *, answers: bool) -> None:
        super().__init__(sys.stdout, sys.stderr, answers=answers)
        self.always: set[str] = set()
        self.keyboard = Keyboard(self._show_draft, self._toggle_expanded)
        self.results: deque[CallFinished] = deque(maxlen=MAX_EXPANDED_RESULTS)
        """Those of the latest turn."""
        self._is_watching = False
        # A command asks about a host on a thread of its own, and holds the screen meanwhile.
        self._drawing = threading.RLock()

    def ask(self, pending: Pending) -> Decision:
        scope = _scope(pending)
        if scope in self.always:
            return True
        while (answer := self.question(pending, "[a]lways, " if scope else "")).lower() in ("a", "always"):
            if scope:
                self._allow(scope)
                return True
            self.note("This kind of call is asked about every time.")
        return read_decision(answer)

    def ask_host(self, host: str) -> bool:
        """For a command that is running, and waits for the answer. Between turns nobody is asked."""
        scope = f"connecting to {host}"
        with self._drawing:
            if scope in self.always or not self._is_watching:
                return scope in self.always
            self.note(f"A command wants to connect to {host}.", "bold yellow")
            print("Allow it? [o]nce, [a]lways, [n]o: ", end="", file=self.side, flush=True)
            answer = self.keyboard.read_answer().lower()
            if answer in ("a", "always"):
                self._allow(scope)
            if self._is_watching:
                self.wait()
        return answer in ("o", "once", "y", "yes", "a", "always")

    def _allow(self, scope: str) -> None:
        self.always.add(scope)
        self.note(f"Allowed for the rest of this chat: {scope}", "dim")

    def watch(self, stream: Stream[Any]) -> Any:
        self._is_watching = self.can_ask
        try:
            return super().watch(stream)
        finally:
            self._is_watching = False
            self.keyboard.release()

    def wait(self, label: str = "") -> None:
        with self._drawing:
            # A plain function of the user's may be reading the terminal itself.
            if self._is_watching and all(self._running.values()):
                self.keyboard.listen()
            else:
                self.keyboard.release()
            super().wait(label)
            self._show_draft()

    def show(self, event: Event, source: str = "") -> None:
        with self._drawing:
            if isinstance(event, Steered):
                self.note("")
                self.note(f"> {event.message.content}", "bold")
            elif isinstance(event, CallFinished):
                self.results.append(event)
            super().show(event, source)

    def expand(self) -> None:
        """The latest turn's results in full."""
        for result in self.results:
            self.note(f"● {result.message.name}", "cyan")
            self.lines(
                (f"  {line}", style) for line, style in styled_lines(result.full or result.message.content)
            )
        if not self.results:
            self.note("The last turn has no tool output.", "dim")

    def _toggle_expanded(self) -> None:
        self.is_expanded = not self.is_expanded

    def _show_draft(self) -> None:
        if waiting := self._waiting:
            queued = f"  ({len(self.keyboard.lines)} to send)" * bool(self.keyboard.lines)
            draft = f"  > {self.keyboard.draft[-(self.width // 3) :]}" * bool(self.keyboard.draft)
            mode = "  (full output)" * self.is_expanded
            waiting.typed = fit(printable(mode + queued + draft).expandtabs(1), max(self.width - 20, 2))


def _scope(pending: Pending) -> str | None:
    """What an "always" for this call covers. None where every call needs its own answer."""
    if pending.reason != "approval" or leaves_sandbox(pending) or pending.args.get("with_secrets"):
        return None
    scope = pending.name
    if isinstance(url := pending.args.get("url"), str):
        scope += " to " + "/".join(url.split("/")[:3])
    # Allowing a tool does not allow what a caution warns of, and each caution is its own question.
    if pending.preview.startswith("Caution: "):
        scope += f" ({one_line(pending.preview.splitlines()[0].removeprefix('Caution: '), 2000)})"
    # A delegate's tool of the same name may have other guards.
    delegation = pending.id.rpartition("/")[0]
    return f"{scope} in the task {delegation}" if delegation else scope
