"""A tool call as a step."""

from __future__ import annotations

from typing import Any
from zlib import crc32

import msgspec
from msgspec import UNSET

from ferrule.journal.records import AnyRecord, ApprovalAsked, CallKept, Decided, Pending
from ferrule.journal.step import Answer, Step
from ferrule.messages import ToolCall, ToolMessage
from ferrule.usage import Usage


class OpenCall(Step):
    """A tool call that has no result yet, or whose turn is still open."""

    result: ToolMessage | None = None
    ran_with: dict[str, Any] | None = None
    """The arguments of its latest start, after any hook."""
    approved_args: dict[str, Any] | None = None
    """Arguments that a hook made and a person approved. They run as they are."""

    def __init__(self, call: ToolCall, origin: tuple[str, float, int, int]) -> None:
        self.id, self.name, self.call = call["id"], call["name"], call
        self.origin = origin
        """The run, the reply's time and place in the history, and the call's place in the reply."""
        self.args = call["args"]
        """The model's arguments, unless a decision replaced them."""

    def decide(self, id: str, answer: Answer) -> None:
        super().decide(id, answer)
        if self.verdict is not answer or not answer.value:
            return
        if self.shown and self.shown.args != self.args:
            self.approved_args = self.shown.args if answer.args is None else answer.args
        elif answer.args is not None:
            self.args = answer.args

    @property
    def key(self) -> str:
        run, at, reply, index = self.origin
        # With changed arguments it is another request, also to a service that has seen the original in a fork.
        changed = "" if self.args == self.call["args"] else f"-{crc32(msgspec.json.encode(self.args)):x}"
        return f"{run}-{int(at * 1e6):x}-{reply}-{index}{changed}"

    @property
    def question_id(self) -> str:
        return f"{self.id}#{self.decisions + 1}" if self.decisions else self.id

    def ask_record(self, pending: list[Pending], usage: Usage | None = None) -> AnyRecord:
        return ApprovalAsked(self.id, pending, usage)

    def decide_record(self, id: str, answer: Answer, by: str | None) -> AnyRecord:
        is_input = answer.denial is None and any(q.id == id and q.reason == "input" for q in self.pending)
        approved, value = (True, answer.value) if is_input else (answer.value, UNSET)
        return Decided(self.id, id, approved, answer.denial or "", answer.args, value, by)

    def keep_record(self, call: int, value: Any, awaited: bool) -> AnyRecord:
        return CallKept(self.id, call, value, awaited)
