"""Taking a request through a server's questions to its result.

A tool that has paused runs again from its first line. So each exchange that ends in a question is stored with `once`,
and a later try reads those back and sends only the exchange that comes next.
"""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import msgspec

from ferrule.errors import ToolError
from ferrule.mcp.exchanges import Asked, Finished, Lost, Request
from ferrule.mcp.forms import CANCELLED, Form, Reply, as_yes_or_no, to_reply, wording
from ferrule.run.attempt import Attempt, Paused
from ferrule.text.safe import one_line, storable

if TYPE_CHECKING:
    from ferrule.mcp.connection import Connection

MAX_ROUNDS = 20
MAX_WRONG_ANSWERS = 5

_REPEAT = (
    "The call that asked has ended, so your answer did not reach it. It can be made again and given your answer, "
    "but whatever it did before it asked would be done twice. Call again?"
)
_LOST = "The server asked the user a question, and the call ended before it had an answer. It may have partly run."


class _NotToBeStored(Exception):
    """Carries a result out of `once` unstored. The call's own record stores it, which saves a write."""

    def __init__(self, finished: Finished) -> None:
        self.finished = finished


class Dialogue:
    """With no `attempt` there is no run to pause, and questions are cancelled."""

    def __init__(self, connection: Connection, request: Request, attempt: Attempt | None = None) -> None:
        self._connection, self._request, self._attempt = connection, request, attempt
        self._given: list[tuple[Form, Reply]] = []
        self._reusable: list[tuple[Form, Reply]] = []
        self._note = ""

    async def finish(self) -> Finished:
        outcome = await self._exchange(None, {})
        for _ in range(MAX_ROUNDS):
            if isinstance(outcome, Finished):
                break
            if isinstance(outcome, Asked):
                replies = {key: self._reply(form) for key, form in outcome.forms.items()}
                if not outcome.wants_answers and any(r["action"] != "accept" for r in replies.values()):
                    raise ToolError(f"The server first needs the user to visit a page. {self._note}".strip())
                outcome = await self._exchange(outcome, replies)
            else:
                self._agree_to_repeat(is_safe=outcome)
                self._given, self._reusable = [], self._given
                outcome = await self._exchange(None, {})
        if not isinstance(outcome, Finished):
            raise ToolError(f"The server was still asking after {MAX_ROUNDS} rounds. {self._note}".strip())
        outcome.note = outcome.note or self._note
        return outcome

    async def _exchange(self, asked: Asked | None, replies: dict[str, Reply]) -> Finished | Asked | bool:
        """A bool means that the call was lost, and says whether it may be made again without asking the user."""
        attempt = self._attempt

        async def send() -> Any:
            outcome = await self._connection.exchange(self._request, asked, replies)
            if isinstance(outcome, Finished):
                raise _NotToBeStored(outcome)
            if isinstance(outcome, Lost):
                return bool(attempt and (attempt.is_idempotent or attempt.is_retry))
            return asdict(outcome)

        try:
            stored = await (attempt.once(send, (), {}) if attempt else send())
        except _NotToBeStored as result:
            return result.finished
        return stored if isinstance(stored, bool) else Asked(**stored)

    def _agree_to_repeat(self, *, is_safe: bool) -> None:
        if self._given[-1][1]["action"] != "accept":
            raise ToolError(f"{_LOST} {self._note}".strip())
        if not is_safe and not as_yes_or_no(self._ask({"message": _REPEAT}, f"{_REPEAT} Answer yes or no.")):
            raise ToolError(f"{_LOST} The user chose not to run it again.")

    def _reply(self, form: Form) -> Reply:
        if self._reusable and self._reusable[0][0] == form:
            reply = self._reusable.pop(0)[1]
        else:
            self._reusable = []  # The server has taken another path, where the old answers may mean something else.
            reply = self._fill_in(form)
        self._given.append((form, reply))
        return reply

    def _fill_in(self, form: Form) -> Reply:
        said = one_line(f"{form['message']} {form.get('url', '')}".strip(), 500)
        if self._attempt is None:
            self._note = (
                f"The server asked a question, which only an agent's own call can put to the user: {said}"
            )
            return CANCELLED
        shown = {"server": self._connection.label, **form}
        for _ in range(MAX_WRONG_ANSWERS):
            try:
                reply = to_reply(form, self._ask(shown, wording(shown)))
            except ValueError as error:
                shown = {**shown, "problem": str(error)}
                continue
            if reply["action"] != "accept":
                self._note = f"The user declined the server's question: {said}"
            return reply
        self._note = f"No answer fitted the server's question: {said}"
        return CANCELLED

    def _ask(self, form: Form, text: str) -> Any:
        """Programs get the form as the question's value, and people get `text`."""
        assert self._attempt
        try:
            return self._attempt.interrupt(form)
        except Paused:
            questions = self._attempt.questions
            questions[-1] = msgspec.structs.replace(questions[-1], preview=storable(text))
            raise
