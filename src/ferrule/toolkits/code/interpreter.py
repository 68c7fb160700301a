"""One script in pydantic-monty, which runs it in a child process with no files, network or environment.

Every method blocks. The clock stands still and `random` is seeded, so the same results give the same calls again.
"""

from __future__ import annotations

import base64
import contextlib
import os
import signal
import threading
import zlib
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pydantic_monty as monty

from ferrule.toolkits.code.checks import called_tools, first_problem

MAX_PRINTED_CHARS = 1_000_000
MAX_VARIABLE_BYTES = 1_000_000
_SLEEPS = ("asyncio.sleep", "time.sleep")
_SUSPENSIONS_PER_CALL = 10


class Limits(NamedTuple):
    seconds: float
    memory_mb: int
    calls: int


class Call(NamedTuple):
    id: int
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass
class Waiting:
    """The script can go no further until it has the results of these calls, and has slept."""

    calls: list[Call] = field(default_factory=list)
    sleeps: dict[int, float] = field(default_factory=dict)


@dataclass
class Ended:
    value: Any = None
    error: str | None = None
    printed: str = ""
    variables: str | None = None
    """The variables for the next script. With None, it gets those from before this one."""
    notes: list[str] = field(default_factory=list)


class Interpreter:
    def __init__(self, tools: Collection[str], limits: Limits, *, now: float, seed: str) -> None:
        self._tools, self._limits = tools, limits
        self._policy: monty.OSPolicy = {
            "datetime": datetime.fromtimestamp(now, UTC),
            "random_start": {"seed": seed},
            "sleep": "call_host",
        }
        self._open, self._in_use = contextlib.ExitStack(), threading.Lock()
        self._pid: int | None = None
        self._printed: list[str] = []
        self._room = MAX_PRINTED_CHARS
        self._notes: list[str] = []

    def start(self, code: str, variables: str | None) -> Waiting | Ended:
        with self._in_use:
            self._pool = self._open.enter_context(monty.Monty(max_processes=2))
            self._session = self._check_out()
            if variables:
                try:
                    self._session.load_session(zlib.decompress(base64.b64decode(variables)))
                except (
                    monty.MontyError,
                    RuntimeError,
                    ValueError,
                    zlib.error,
                ):  # As after an upgrade of monty.
                    self._session = self._check_out()
                    self._notes.append("The variables of earlier scripts are gone.")
            if problem := first_problem(code, self._tools, self._works):
                return Ended(error=f"The script was not run. {problem}", notes=self._notes)
            # An earlier script may have used a tool's name for its result.
            tools = {name: _stand_in(name) for name in called_tools(code, self._tools)}
            return self._run(lambda: self._session.feed_start(code, inputs=tools, print_callback=self._print))

    def resume(self, results: dict[int, Any]) -> Waiting | Ended:
        with self._in_use:
            stopped = self._stopped
            is_plain_sleep = isinstance(stopped, monty.FunctionSnapshot)
            return self._run(lambda: stopped.resume({"return_value": None} if is_plain_sleep else results))

    def close(self) -> None:
        if not self._in_use.acquire(blocking=False):  # The run was cancelled while the script computes.
            with contextlib.suppress(OSError):
                if self._pid:
                    os.kill(self._pid, signal.SIGTERM)
            self._in_use.acquire()
        self._open.close()

    def _check_out(self) -> monty.MontySession:
        limits: monty.ResourceLimits = {
            "max_feed_duration_secs": self._limits.seconds,
            "max_memory": self._limits.memory_mb * 2**20,
            "max_suspensions": 1000 + _SUSPENSIONS_PER_CALL * self._limits.calls,
        }
        session = self._open.enter_context(self._pool.checkout(limits=limits, os_policy=self._policy))
        self._pid = session.worker_pid
        return session

    def _works(self, line: str) -> bool:
        try:
            self._session.feed_run(f"def _try():\n    {line}\n_try()")
        except monty.MontyError:
            return False
        return True

    def _print(self, stream: str, text: str) -> None:
        self._printed.append(text[: max(self._room, 0)])
        self._room -= len(text)

    def _run(self, go: Any) -> Waiting | Ended:
        waiting = Waiting()
        try:
            at = go()
            while not isinstance(at, monty.MontyComplete):
                if isinstance(at, monty.NameLookupSnapshot):
                    at = (
                        at.resume(value=_stand_in(at.variable_name))
                        if at.variable_name in self._tools
                        else at.resume()
                    )
                    continue
                if isinstance(at, monty.FunctionSnapshot) and at.function_name in _SLEEPS:
                    waiting.sleeps[at.call_id] = float(at.args[0])
                if isinstance(at, monty.FutureSnapshot) or at.function_name == "time.sleep":
                    self._stopped: Any = at
                    return waiting
                at = self._note_call(at, waiting)
        except monty.MontyError as error:
            return self._failed(error)
        if waiting.calls:
            self._notes.append(
                f"Never awaited, and so not run: {', '.join(call.name for call in waiting.calls)}."
            )
        return Ended(at.output, None, "".join(self._printed), self._variables(), self._notes)

    def _note_call(self, at: monty.FunctionSnapshot, waiting: Waiting) -> Any:
        if at.is_os_function:
            return at.resume({"future": ...}) if at.function_name in _SLEEPS else at.resume_not_handled()
        if at.function_name not in self._tools:
            return at.resume(
                {"exc_type": "NameError", "message": f"name {at.function_name!r} is not defined"}
            )
        waiting.calls.append(Call(at.call_id, at.function_name, at.args, at.kwargs))
        return at.resume({"future": ...})

    def _failed(self, error: monty.MontyError) -> Ended:
        if not isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
            return Ended(
                error=f"The interpreter stopped: {error}", printed="".join(self._printed), notes=self._notes
            )
        # A script that was stopped at a limit leaves its memory in no known state.
        is_stopped = isinstance(error.exception(), TimeoutError | MemoryError)
        variables = None if is_stopped else self._variables()
        return Ended(None, error.display(), "".join(self._printed), variables, self._notes)

    def _variables(self) -> str:
        data = zlib.compress(self._session.dump())
        if len(data) <= MAX_VARIABLE_BYTES:
            return base64.b64encode(data).decode()
        self._notes.append("The variables are too large to keep, so the next script starts with none.")
        return ""


def _stand_in(name: str) -> Any:
    """For a script that passes a tool around as a value. A call of it arrives under this name."""

    def function() -> None: ...

    function.__name__ = name
    return function
