"""Showing one run's events."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TextIO

from ferrule.agent.result import RunResult
from ferrule.events import Emit, Event, Nested, Notice, TextDelta
from ferrule.journal.records import CallFinished, CallStarted, Compacted, ModelReplied, Pending, ReplyRejected
from ferrule.run.decisions import Decision, Deny
from ferrule.run.spec import RunSpec
from ferrule.runtime.streams import Stream
from ferrule.terminal.calls import Line, call_heading, leaves_sandbox, question_lines, result_lines
from ferrule.terminal.inputs import input_prompt, pending_lines, read_input
from ferrule.terminal.scripts import SCRIPT_TOOL, ScriptDisplay, is_scripts_read
from ferrule.terminal.sources import SearchDisplay, source_lines
from ferrule.terminal.waiting import Waiting
from ferrule.text.safe import printable, storable

if TYPE_CHECKING:
    from rich.console import Console

    from ferrule.terminal.markdown import LiveMarkdown
    from ferrule.terminal.notebook import CellMarkdown

Advance = Callable[[RunSpec, Emit], Coroutine[Any, Any, RunResult]]
_Call = tuple[str, str]
"""The nested run that made a call, and the call's id."""


class Screen:
    """The answer goes to `out`. Calls, notices and questions go to `side`, by default the same place."""

    def __init__(
        self, out: TextIO | None = None, side: TextIO | None = None, *, answers: bool = True
    ) -> None:
        self.out = out or sys.stdout
        self.side = side or self.out
        self._answers = answers
        self._console = _console_for(self.out)
        self._side_console = self._console if self.side is self.out else _console_for(self.side)
        self._markdown: LiveMarkdown | CellMarkdown | None = None
        self._mid_text = False
        self.is_expanded = False
        """Whether results are shown whole."""
        self._streamed = False
        self._reply: list[str] = []
        """The latest reply, as it was shown."""
        self._script = ScriptDisplay()
        self._searches = SearchDisplay()
        self._args: dict[_Call, dict[str, Any]] = {}
        self._latest: _Call | None = None
        """The call whose heading is the last line, but for notices."""
        self._running: dict[_Call, bool] = {}
        """Calls under way, and whether each declares its effects."""
        self._waiting: Waiting | None = None

    @property
    def width(self) -> int:
        return self._side_console.width if self._side_console else 200

    @property
    def can_ask(self) -> bool:
        return sys.stdin is not None and sys.stdin.isatty() and self.side.isatty()

    def follow(self, advance: Advance, spec: RunSpec) -> RunResult:
        """Show a run to its end. Where a person can answer, its pauses become questions."""
        while True:
            result: RunResult = self.watch(Stream(partial(advance, spec)))
            decisions = self.decide(result.pending) if self.can_ask else {}
            if not decisions:
                self._show_delivered(result)
                self.lines(source_lines(result) if self._answers else ())
                return result
            spec = replace(spec, session=result.session, input=None, decisions=decisions)

    def _show_delivered(self, result: RunResult) -> None:
        """A hook may have changed the answer after it was shown, or have given one of its own."""
        shown, self._reply = "".join(self._reply).strip(), []
        if self._answers and result.status == "completed" and result.content.strip() != shown:
            if shown:
                self.note(
                    "That answer was changed to:" if result.content.strip() else "That answer was withdrawn."
                )
            self.answer(result.content)

    def watch(self, stream: Stream[Any]) -> Any:
        """Show a stream's events, and return its result."""
        try:
            with stream:
                self.wait()
                for event in stream:
                    self.show(event)
                    self.wait()
        finally:
            self.lines(self._script.summary())
            self._script.running.clear()
            self._streamed = False
            self._running.clear()
        return stream.result

    def wait(self, label: str = "") -> None:
        """Show a sign of life until the next output."""
        # A plain function of the user's may be asking for input on this very line.
        if not self._side_console or self._markdown or self._mid_text or not all(self._running.values()):
            self._stop_waiting()
            return
        label = label or ("Running" if self._running else "Thinking")
        self._waiting = self._waiting or Waiting(self.side, label)
        self._waiting.label = label

    def _stop_waiting(self) -> None:
        if self._waiting is not None:
            self._waiting.stop()
        self._waiting = None

    def show(self, event: Event, source: str = "") -> None:
        match event:
            case TextDelta() if not source:
                self._reply = self._reply if self._streamed else []
                self._reply.append(event.text)
                self._streamed = True
                self._text(event.text)
            case ModelReplied():
                self._args |= {(source, call["id"]): call["args"] for call in event.message.tool_calls}
                if not source:
                    if not self._streamed:
                        self._reply = [event.message.content]
                        self._text(event.message.content)
                    self._streamed = False
                    self.end_text()
                    if event.message.finish == "length" and not event.message.tool_calls:
                        self.note("The answer was cut off at the model's output limit.")
            case CallStarted():
                key = (source, event.call_id)
                self._args[key], self._running[key] = event.args, bool(event.effects)
                if is_scripts_read(source, event):
                    self._script.running.add(key)
                else:
                    self._heading(key, event.name, self._script.code_lines(key, event, self.width))
            case CallFinished() if (key := (source, event.message.tool_call_id)) in self._script.running:
                self._script.running.remove(key)
                del self._running[key]
                if line := list(self._script.finished(event.message, self._args.pop(key), self.width)):
                    self.lines(line)
            case CallFinished():
                key = (source, event.message.tool_call_id)
                self._script.forget(key)
                if event.message.name == SCRIPT_TOOL and (summary := list(self._script.summary())):
                    self.lines(summary)
                # Calls that run together finish in any order, and a result must stand under its own call.
                if self._latest != key:
                    self._heading(key, event.message.name)
                self._running.pop(key, None)
                args, whole = self._args.pop(key, None), self.is_expanded
                self.lines(
                    self._searches.lines(event.message, self.width, whole=whole)
                    or result_lines(event.message, self.width, args, whole=whole)
                )
            case Nested():
                self.show(event.event, f"{source}{printable(event.source)} › ")
            case Notice():
                latest = self._latest
                self.note(event.text)
                self._latest = latest  # A call's result may follow its progress without a second heading.
            case Compacted():
                self.note("Shortened the history that the model sees.")
            case ReplyRejected():
                self.note(event.feedback)

    def _heading(self, key: _Call, name: str, below: Iterable[Line] = ()) -> None:
        shown = call_heading(name, self._args[key]) if key in self._args else printable(name)
        self.lines([(f"● {key[0]}{shown}", "cyan"), *below])
        self._latest = key

    def note(self, text: str, style: str = "yellow") -> None:
        """Prose, wrapped at words. A command to copy is left to the terminal, which keeps it one line."""
        self.lines([(printable(text), style)], wrap="ferrule " not in text)

    def table(self, rows: Iterable[tuple[str, str]]) -> None:
        """Names and descriptions in two columns."""
        from rich.console import Console
        from rich.table import Column, Table

        grid = Table.grid(Column(style="cyan", overflow="fold"), Column(overflow="fold"), padding=(0, 2))
        for row in rows:
            grid.add_row(*map(printable, row))
        self.end_text()
        plain = Console(file=self.side, width=self.width, color_system=None, markup=False, emoji=False)
        (self._side_console or plain).print(grid)

    def answer(self, text: str) -> None:
        """A whole answer, shown as a streamed one would be."""
        self._text(text)
        self.end_text()

    def lines(self, lines: Iterable[Line], *, wrap: bool = False) -> None:
        """Print text that has already been through `printable`."""
        self.end_text()
        self._latest = None
        for text, style in lines:
            if self._side_console:
                self._side_console.print(text, style=style, soft_wrap=not wrap)
            else:
                _write(self.side, text + "\n")

    def _text(self, text: str) -> None:
        if not text or not self._answers:
            return
        self._stop_waiting()
        if type(self.out).__module__.startswith("ipykernel."):
            from ferrule.terminal.notebook import CellMarkdown

            self._markdown = self._markdown or CellMarkdown()
        elif self._console is None:
            _write(self.out, printable(text.replace("\r", "")))
            self._mid_text = not text.endswith("\n")
            return
        elif self._markdown is None:
            from ferrule.terminal.markdown import LiveMarkdown

            self._markdown = LiveMarkdown(self._console)
        self._markdown.add(text)

    def end_text(self) -> None:
        self._stop_waiting()
        markdown, mid_text = self._markdown, self._mid_text
        self._markdown, self._mid_text = None, False
        if markdown is not None:
            markdown.close()
        elif mid_text:
            _write(self.out, "\n")

    def decide(self, questions: Iterable[Pending]) -> dict[str, Decision | str]:
        """Ask about each. At the end of input the rest stay pending."""
        decisions: dict[str, Decision | str] = {}
        for pending in questions:
            try:
                decisions[pending.id] = (
                    self.ask_for_input(pending) if pending.reason == "input" else self.ask(pending)
                )
            except EOFError:
                break
        return decisions

    def ask_for_input(self, pending: Pending) -> str:
        self.lines(pending_lines(pending))
        return read_input(pending, self._read_line(input_prompt(pending)))

    def ask(self, pending: Pending) -> Decision:
        return read_decision(self.question(pending))

    def question(self, pending: Pending, more: str = "") -> str:
        """What the person types. `more` is a further choice to offer."""
        self.lines(question_lines(pending))
        # Said again here, because a long command pushes the first mention off the screen.
        manner = " again" * (pending.reason != "approval") + " outside the sandbox" * leaves_sandbox(pending)
        return self._read_line(f"Run it{manner}? [y]es, {more}[n]o, or say why not: ")

    def _read_line(self, prompt: str) -> str:
        answer = ""
        while not answer:
            _discard_typeahead()
            _write(self.side, prompt)
            try:
                answer = storable(input()).strip()
            except (EOFError, KeyboardInterrupt):
                _write(self.side, "\n")
                raise
        return answer


def read_decision(answer: str) -> Decision:
    if answer.lower() in ("y", "yes"):
        return True
    return Deny(re.sub(r"(?i)^no?(\s*[,.:;]\s*|$)", "", answer))


def _discard_typeahead() -> None:
    """Keys pressed before the question appeared are no answer to it."""
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def _console_for(file: TextIO) -> Console | None:
    if not file.isatty() or os.environ.get("TERM") == "dumb":
        return None
    from rich.console import Console

    if (
        hasattr(file, "reconfigure")
        and file.errors == "strict"
        and not file.encoding.lower().startswith("utf")
    ):
        file.reconfigure(errors="replace")
    return Console(file=file, markup=False, highlight=False, emoji=False)


def _write(file: TextIO, text: str) -> None:
    try:
        file.write(text)
    except UnicodeEncodeError as error:  # A pipe in a legacy encoding.
        file.write(text.encode(error.encoding, "replace").decode(error.encoding))
    file.flush()
