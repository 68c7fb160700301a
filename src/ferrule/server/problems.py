"""Every refusal in one shape, which is also the one that OpenAI's clients read. The rest goes to the log."""

import json
import logging
import traceback
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from ferrule.errors import Blocked, ConfigError, FerruleError, SessionBusy, SessionNotFound, StoreError
from ferrule.runtime.protected import redact
from ferrule.runtime.secrets import hide_passwords
from ferrule.text.safe import one_line, printable

logger = logging.getLogger("ferrule.server")

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_STATUSES = (
    (SessionNotFound, 404, "session_not_found"),
    (SessionBusy, 409, "session_busy"),
    (StoreError, 503, "store_unavailable"),
    (Blocked, 422, "blocked"),
    (ConfigError, 422, "invalid_request"),
    (FerruleError, 424, "cannot_start"),
)


class Problem(FerruleError):
    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, dict(headers or {})

    def message(self, prefix: str = "") -> str:
        """`prefix` is what the store puts before the names of this caller's sessions."""
        return hide_passwords(redact(str(self))).replace(prefix, "")

    def body(self, prefix: str = "") -> dict[str, Any]:
        kind = _TYPES.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        return {"error": {"message": self.message(prefix), "type": kind, "param": None, "code": self.code}}

    def response(self, prefix: str = "") -> Response:
        return Response(json.dumps(self.body(prefix)), self.status, self.headers, "application/json")


def to_problem(error: Exception, *, is_customer: bool = False) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, HTTPException):
        message = f"{error.detail}. The routes are listed in /openapi.json."
        return Problem(error.status_code, "no_such_route", message, error.headers)
    if isinstance(error, RequestValidationError):
        faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:5]]
        return Problem(422, "invalid_request", one_line("; ".join(faults), 1000))
    for kind, status, code in _STATUSES:
        if isinstance(error, kind):
            is_internal = is_customer and kind in (StoreError, FerruleError)
            return Problem(
                status, code, "The server cannot do this now. Try again later." if is_internal else str(error)
            )
    return Problem(500, "internal_error", "The server failed. Its log says why.")


def no_session(session: str) -> SessionNotFound:
    return SessionNotFound(f"There is no session {session!r}. GET /v1/sessions lists them.")


def answer_errors(app: FastAPI) -> None:
    async def answer(request: Request, error: Exception) -> Response:
        caller = getattr(request.state, "ferrule_caller", None)
        problem = to_problem(error, is_customer=bool(caller and caller.is_customer))
        if problem.status == 422 and request.scope["path"].endswith("/chat/completions"):
            problem.status = 400  # As OpenAI answers.
        return problem.response(caller.prefix if caller else "")

    for kind in (FerruleError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, answer)


def log_error(what: str, session: str, error: Exception) -> None:
    """With the traceback where the fault is in someone's code."""
    text = str(error) if isinstance(error, FerruleError) else "".join(traceback.format_exception(error))
    logger.warning("%s session %r: %s", what, session, printable(redact(text)))
