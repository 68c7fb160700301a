"""What a person types while a turn runs: messages that steer it, and answers to a command's questions."""

import codecs
import os
import queue
import re
import select
import sys
import threading
from collections.abc import Callable
from typing import Any

EXPAND = "\x0f"  # Ctrl-O
_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|O?.)?", re.DOTALL)


class Keyboard:
    """Keys are not echoed, which would tear what is being redrawn. `changed` is called on a thread of its own."""

    def __init__(self, changed: Callable[[], None], expand: Callable[[], None]) -> None:
        self.draft = ""
        """The line that is being typed."""
        self.lines: list[str] = []
        """Those that were entered and not yet taken."""
        self._changed, self._expand = changed, expand
        self._lock = threading.Lock()
        self._listening: tuple[threading.Thread, int, list[Any]] | None = None
        self._answers: queue.SimpleQueue[str] | None = None

    def listen(self) -> None:
        if self._listening or sys.platform == "win32":
            return
        import termios

        before, keys = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
        keys[3] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN)
        keys[6][termios.VMIN], keys[6][termios.VTIME] = 1, 0
        woken, wake = os.pipe()
        thread = threading.Thread(target=self._read, args=(woken,), name="ferrule-keyboard", daemon=True)
        self._listening = thread, wake, before
        thread.start()
        termios.tcsetattr(sys.stdin, termios.TCSANOW, keys)

    def release(self) -> None:
        """Give the terminal back. An open question gets no answer."""
        listening, self._listening = self._listening, None
        if listening is None or sys.platform == "win32":
            return
        import termios

        thread, wake, before = listening
        os.write(wake, b".")
        thread.join()
        os.close(wake)
        termios.tcsetattr(sys.stdin, termios.TCSANOW, before)
        if self._answers is not None:
            self._answers.put("")

    def take_messages(self) -> list[str]:
        """For the running turn. A command, and all after it, waits for the turn's end."""
        with self._lock:
            count = next((at for at, line in enumerate(self.lines) if line[0] in "/!"), len(self.lines))
            taken, self.lines = self.lines[:count], self.lines[count:]
        return taken

    def read_answer(self) -> str:
        """The next line, echoed. What was typed before the question is no part of it."""
        answers = queue.SimpleQueue[str]()
        with self._lock:
            draft, self.draft, self._answers = self.draft, "", answers
        try:
            return answers.get() if self._listening else ""
        finally:
            with self._lock:
                self.draft, self._answers = draft, None

    def _read(self, woken: int) -> None:
        decode = codecs.getincrementaldecoder(sys.stdin.encoding)("replace").decode
        try:
            while woken not in select.select([sys.stdin, woken], [], [])[0]:
                if not (data := os.read(sys.stdin.fileno(), 4096)):
                    return
                for key in _ESCAPE.sub("", decode(data)):
                    with self._lock:
                        self._press(key)
                self._changed()
        finally:
            select.select([woken], [], [])
            os.close(woken)

    def _press(self, key: str) -> None:
        echo = ""
        if key in "\r\n":
            line, self.draft, echo = self.draft.strip(), "", "\n"
            if line and self._answers is not None:
                self._answers.put(line)
            elif line:
                self.lines.append(line)
        elif key in "\x7f\b":
            self.draft, echo = self.draft[:-1], "\b \b" * bool(self.draft)
        elif key == "\x15":  # Ctrl-U
            self.draft, echo = "", "\b \b" * len(self.draft)
        elif key == EXPAND:
            self._expand()
        elif key.isprintable() or key == "\t":
            self.draft, echo = self.draft + key, key
        if self._answers is not None:
            print(echo, end="", file=sys.stderr, flush=True)
