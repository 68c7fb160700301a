"""A script as a nested run. Each time it waits, the calls that it has made are one turn, settled as a model's are.

Nothing of the interpreter is stored in between. To go on after a pause or a crash, the script runs again from its
first line and gets the stored results. A turn's results arrive together, so their order cannot differ either.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from ferrule.agent.calls import settle_calls
from ferrule.agent.config import Config
from ferrule.agent.output import as_json
from ferrule.agent.turns import TurnRun
from ferrule.journal.records import AnyRecord, CallFinished, ModelReplied, RunStarted
from ferrule.journal.step import Phase
from ferrule.journal.store import new_id
from ferrule.messages import AIMessage, HumanMessage, ToolCall
from ferrule.run.spec import RunSpec
from ferrule.runtime.threads import in_thread
from ferrule.text.safe import one_line
from ferrule.text.values import to_text
from ferrule.toolkits.code.interpreter import Call, Ended, Interpreter, Limits, Waiting
from ferrule.toolkits.code.signatures import by_python_name
from ferrule.tools.base import Tool
from ferrule.tools.result import MAX_STORED_CHARS, KeepingResult, ToolResult

MAX_SLEEP_SECONDS = 60
_MAX_LISTED_CALLS = 20


class _Stop(Exception):
    """Ends the script with this message, which its own handlers cannot catch."""


class ScriptRun(TurnRun):
    ended_with: Ended | None = None

    def __init__(self, root: Config, spec: RunSpec, session: str, records: Sequence[AnyRecord]) -> None:
        super().__init__(root, spec, session, records)
        self._limits: Limits = spec.options["limits"]
        self._stored = {
            c["id"]: c for m in self.state.messages if isinstance(m, AIMessage) for c in m.tool_calls
        }
        self._made: list[ToolCall] = []
        self._slept = 0.0

    def start_records(self) -> Sequence[AnyRecord]:
        return [
            RunStarted(self.spec.run_id or new_id(), [HumanMessage(self.spec.input)], user=self.spec.user)
        ]

    async def drive(self) -> None:
        start, tools = self.state.run, by_python_name(self.tools.tools)
        assert start is not None
        await self.journal.append()
        interpreter = Interpreter(tools, self._limits, now=start.at, seed=start.run)
        try:
            at = await self.in_time(
                in_thread(interpreter.start, self.spec.input, self.spec.options["variables"])
            )
            while isinstance(at, Waiting):
                if (results := await self._serve(at, tools)) is None:
                    return
                at = await self.in_time(in_thread(interpreter.resume, results))
        except _Stop as stop:
            at = Ended(error=str(stop))
        finally:
            await asyncio.shield(in_thread(interpreter.close))
        if self.state.steps:  # The replay took another path, so the calls that were waiting will never run.
            self.journal.stage(ModelReplied(AIMessage("")))
        self.ended_with = at

    async def _serve(self, waiting: Waiting, tools: dict[str, Tool]) -> dict[int, Any] | None:
        """The results by the interpreter's ids, or None if a call waits for someone."""
        calls = [
            _as_call(f"c{len(self._made) + n}", c, tools[c.name]) for n, c in enumerate(waiting.calls, 1)
        ]
        if len(self._made) + len(calls) > self._limits.calls:
            raise _Stop(
                f"The script would make over {self._limits.calls:,} calls, its limit. Do the work in parts."
            )
        is_replay = len(self._made) < len(self._stored)
        if is_replay and any(call != self._stored.get(call["id"]) for call in calls):
            raise _Stop("The script made other calls when it was resumed, so it was stopped. Write it anew.")
        if waiting.sleeps:
            self._slept += (seconds := max(waiting.sleeps.values()))
            if self._slept > MAX_SLEEP_SECONDS:
                raise _Stop(f"The script would sleep for over {MAX_SLEEP_SECONDS} s in all, its limit.")
            await self.in_time(asyncio.sleep(0 if is_replay else seconds))
        if calls and not is_replay:
            self.check_budget()
            self.journal.stage(ModelReplied(AIMessage("", calls)))
        if calls and calls[0]["id"] in self.state.calls:
            await settle_calls(self)
            if self.state.steps:
                return None
        self._made += calls
        results = {
            own.id: self.state.values[call["id"]] for own, call in zip(waiting.calls, calls, strict=True)
        }
        return results | {id: {"return_value": None} for id in waiting.sleeps}

    def finished_record(self, record: CallFinished, result: ToolResult) -> CallFinished:
        """The script gets the whole result as hooks left it: as data, if the tool returned data."""
        text = result.full or result.content
        outcome: dict[str, Any] = {"return_value": text if text or result.value is not None else None}
        if not result.success:
            was_denied = self.state.steps[record.message.tool_call_id].phase is Phase.DENIED
            kind = "PermissionError" if was_denied else "RuntimeError"
            outcome = {"exc_type": kind, "message": "\n".join(filter(None, [result.error, result.content]))}
        elif len(text) >= MAX_STORED_CHARS:
            outcome = {
                "exc_type": "RuntimeError",
                "message": "The call ran, but its result is too large to hold.",
            }
        elif not isinstance(result.value, str | None):
            with suppress(ValueError):
                outcome = {"return_value": msgspec.json.decode(text)}
        return replace(record, full=None, value=outcome)

    def result(self) -> Any:
        """What the model is told, with the variables for its next script. None while a call waits."""
        if (ended := self.ended_with) is None:
            return None
        value = "" if ended.value is None else to_text(as_json(ended.value))
        notes = [*ended.notes, self._already_ran()] if ended.error else ended.notes
        text = "\n".join(filter(None, [ended.printed.removesuffix("\n"), value, *notes]))
        kept = None if ended.variables is None else {"variables": ended.variables}
        return KeepingResult(ended.error is None, text, ended.error, kept=kept)

    def _already_ran(self) -> str:
        failed = {id for id, outcome in self.state.values.items() if "exc_type" in outcome}
        made = [
            call
            for call in (self._stored | {c["id"]: c for c in self._made}).values()
            if call["id"] in self.state.values
        ]
        if not made:
            return "No call ran."
        counts = ", ".join(
            f"{name} {count}" for name, count in Counter(call["name"] for call in made).items()
        )
        lines = [
            f"{call['name']}({one_line(to_text(call['args']), 200)}){' failed' if call['id'] in failed else ''}"
            for call in made[-_MAX_LISTED_CALLS:]
        ]
        return "\n".join(
            [f"These calls were already made ({counts}), so do not repeat their effects. The last:", *lines]
        )


def _as_call(id: str, call: Call, tool: Tool) -> ToolCall:
    names = list(tool.parameters.get("properties", ()))
    args = dict(zip(names, call.args, strict=False))
    made: ToolCall = {"id": id, "name": tool.name, "args": as_json(args | call.kwargs)}
    if len(call.args) > len(names) or args.keys() & call.kwargs.keys():
        made["error"] = (
            f"Too many arguments for {call.name}. Pass them by name: {', '.join(names) or 'it has none'}."
        )
    return made
