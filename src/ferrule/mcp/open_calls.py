"""The calls that are open on one connection, and the questions that a server asks in the middle of them.

Before protocol 2026-07-28 a server asks by a request of its own, and may have done part of its work by then. So the
call is held open while the run is paused, and the answer goes to that same call. Everything here runs on the MCP loop.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from ferrule.mcp.exchanges import Asked, Finished, Lost
from ferrule.mcp.forms import Form, Reply

MAX_HELD_CALLS = 100
HOLD_SECONDS = 3600

_calling: ContextVar["_Call | None"] = ContextVar("ferrule_mcp_call", default=None)


class UnknownAsker(Exception):
    """Several calls could have asked. A guess might show one user's question to another."""


class _Call:
    task: asyncio.Task[Finished | Asked]
    expiry: asyncio.TimerHandle

    def __init__(self) -> None:
        self.questions: list[tuple[Form, asyncio.Future[Reply]]] = []
        """In the order asked. The first is the one that a person is shown."""

    @property
    def is_working(self) -> bool:
        return not self.task.done() and all(reply.done() for _, reply in self.questions)


class OpenCalls:
    def __init__(self) -> None:
        self._calls: set[_Call] = set()
        self._held: dict[str, _Call] = {}
        self._questions_without_call = 0
        self._change = asyncio.Event()

    async def begin(self, send: Callable[[], Awaitable[Finished | Asked]]) -> Finished | Asked:
        call = _Call()

        async def work() -> Finished | Asked:
            _calling.set(call)
            return await send()

        def ended(task: asyncio.Task[Any]) -> None:
            self._calls.discard(call)
            for _, reply in call.questions:
                reply.cancel()
            if not task.cancelled():
                task.exception()  # Or asyncio would log it, if nobody ever resumes the call.
            self._changed()

        call.task = asyncio.create_task(work())
        call.task.add_done_callback(ended)
        self._calls.add(call)
        return await self._follow(call)

    async def answer(self, ticket: str, answer: Reply) -> Finished | Asked | Lost:
        if (call := self._held.pop(ticket, None)) is None:
            return Lost()
        call.expiry.cancel()
        _, reply = call.questions.pop(0)
        if not reply.done():
            reply.set_result(answer)
            return await self._follow(call)
        # The server gave up on the question. It may still have finished its work.
        if call.task.done() and (call.task.cancelled() or call.task.exception()):
            return Lost()
        outcome = await self._follow(call)
        if isinstance(outcome, Finished):
            outcome.note = "The server had stopped waiting for the user's answer, and went on without it."
            return Lost() if getattr(outcome.result, "is_error", False) else outcome
        return outcome

    async def _follow(self, call: _Call) -> Finished | Asked:
        try:
            while call.is_working:
                await self._change.wait()
        except asyncio.CancelledError:
            call.task.cancel()
            raise
        if call.task.done():
            return call.task.result()
        call.questions = [question for question in call.questions if not question[1].done()]
        if len(self._held) >= MAX_HELD_CALLS:
            self._drop(next(iter(self._held)))
        self._held[ticket := secrets.token_hex(16)] = call
        call.expiry = asyncio.get_running_loop().call_later(HOLD_SECONDS, self._drop, ticket)
        return Asked({"": call.questions[0][0]}, ticket=ticket)

    def _drop(self, ticket: str) -> None:
        call = self._held.pop(ticket)
        call.expiry.cancel()
        call.task.cancel()

    def close(self) -> None:
        for ticket in [*self._held]:
            self._drop(ticket)

    async def ask(self, form: Form) -> Reply | None:
        """None if the call ended before an answer came."""
        call = await self._find_asker()
        if call.task.done():
            return None
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        call.questions.append((form, reply))
        self._changed()
        try:
            await asyncio.wait([reply])
        finally:
            reply.cancel()
        return None if reply.cancelled() else reply.result()

    async def _find_asker(self) -> _Call:
        """Streamable HTTP says which call a question belongs to, and the other transports do not.

        There, the call that asked cannot end before it has an answer. So wait until the others have ended.
        """
        if call := _calling.get():
            return call
        candidates = [call for call in self._calls if call.is_working]
        self._questions_without_call += 1
        try:
            while len(candidates) > self._questions_without_call:
                await self._change.wait()
                candidates = [call for call in candidates if call.is_working]
        finally:
            self._questions_without_call -= 1
        if len(candidates) != 1 or self._questions_without_call:
            raise UnknownAsker
        return candidates[0]

    def _changed(self) -> None:
        self._change.set()
        self._change = asyncio.Event()
