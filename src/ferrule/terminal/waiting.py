"""A sign of life: one line that is drawn while nothing else is."""

import sys
import threading
import time
from typing import Any, TextIO

_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_FRAME_SECONDS = 0.12
_ERASE = "\r\x1b[K"


def sign_of_life(label: str, seconds: float, encoding: str) -> str:
    frames = _FRAMES if encoding.lower().startswith("utf") else "|/-\\"
    return f"{frames[int(seconds / _FRAME_SECONDS) % len(frames)]} {label} {seconds:.0f}s"


class Waiting:
    """It gives way to whatever else the program prints, such as a tool's output or a download's progress."""

    def __init__(self, file: TextIO, label: str) -> None:
        self.label = label
        self.typed = ""
        """Shown after the label."""
        self._file = file
        self._lock = threading.RLock()
        self._stopped = threading.Event()
        self._drawn = self._mid_line = False
        self._watched = {
            name: _Watched(stream, self)
            for name in ("stdout", "stderr")
            if (stream := getattr(sys, name)) is not None and stream.isatty()
        }
        for name, watched in self._watched.items():
            setattr(sys, name, watched)
        threading.Thread(target=self._spin, name="ferrule-waiting", daemon=True).start()

    def _spin(self) -> None:
        began = time.monotonic()
        while not self._stopped.wait(_FRAME_SECONDS):
            with self._lock:
                if not self._mid_line and not self._stopped.is_set():
                    sign = sign_of_life(self.label, time.monotonic() - began, self._file.encoding)
                    self._drawn = True
                    print(f"{_ERASE}\x1b[2m{sign}\x1b[0m{self.typed}\r", end="", file=self._file, flush=True)

    def _erase(self) -> None:
        if self._drawn:
            self._drawn = False
            print(_ERASE, end="", file=self._file, flush=True)

    def give_way(self, stream: TextIO, text: str) -> int:
        with self._lock:
            self._erase()
            self._mid_line = not text.endswith("\n") if text else self._mid_line
            return stream.write(text)

    def stop(self) -> None:
        self._stopped.set()
        for name, watched in self._watched.items():
            if getattr(sys, name) is watched:
                setattr(sys, name, watched.stream)
        with self._lock:
            self._erase()


class _Watched:
    def __init__(self, stream: TextIO, waiting: Waiting) -> None:
        self.stream, self._waiting = stream, waiting

    def write(self, text: str) -> int:
        return self._waiting.give_way(self.stream, text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)
