"""What a provider's error means, whatever shape it comes in."""

import re
import time
from collections.abc import Mapping
from typing import Any

from ferrule.codecs.wire import ANY_JSON, decode, encode
from ferrule.runtime.protected import redact
from ferrule.text.safe import one_line, printable

_OVERFLOW = (
    "context_length_exceeded|exceeds the context window|maximum context length|prompt (is )?too long"
    "|request_too_large|exceeds the maximum number of tokens|reduce the length of the messages"
    "|exceeds the available context size|greater than the context length|context window exceeds limit"
    "|exceed_context_size|exceed context limit|maximum prompt length|context size has been exceeded"
)
_NO_CREDIT = "insufficient_quota|insufficient (balance|credits)|credit balance is too low"
_BAD_KEY = "api_key_invalid|api key not valid|invalid_api_key|authentication_error"
_NO_MODEL = "model_not_found|deploymentnotfound|invalid[ _]model|not a valid model|model not exist"
# Groq's `tool_use_failed` is a sample that went wrong, so another may do.
_PASSING = "overloaded|rate_limit|server_error|api_error|unavailable|timeout|tool_use_failed"


class Failure(Exception):
    """A provider's own account of an error. The model adds who said it and what to do."""

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        details: str = "",
        retryable: bool | None = None,
        wait: float | None = None,
    ) -> None:
        super().__init__(message)
        self.message = printable(one_line(redact(message), 600))
        self.status = status
        self.wait = wait
        self._text = f"{message[:4000]} {details[:4000]}".lower()
        if retryable is None:
            passing = status in (408, 409, 429) or (status or 0) >= 500 or self.mentions(_PASSING)
            retryable = passing and self.kind in ("rate", "other")
        self.retryable = retryable

    def mentions(self, pattern: str) -> bool:
        return re.search(pattern, self._text) is not None

    @property
    def kind(self) -> str:
        """One of "credit", "rate", "overflow", "key", "access", "model" and "other"."""
        if self.status == 402 or self.mentions(_NO_CREDIT):
            return "credit"
        if self.status == 429:
            return "rate"
        if self.status == 413 or self.mentions(_OVERFLOW):
            return "overflow"
        if self.status == 401 or self.mentions(_BAD_KEY):
            return "key"
        if self.status == 403:
            return "access"
        return "model" if self.status == 404 or self.mentions(_NO_MODEL) else "other"


class Unreachable(Failure):
    """The network failed, not the provider. The message needs nothing added."""


def ended_early() -> Failure:
    return Failure("the reply ended before it was complete", retryable=True)


def read_failure(body: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> Failure:
    """From the bytes or the JSON of an error. One inside a stream has no status but what it states itself."""
    if isinstance(body, bytes):
        try:
            body = decode(ANY_JSON, body)
        except (ValueError, RecursionError):
            body = re.sub(r"<[^<>]*>", " ", body.decode(errors="replace"))
    if isinstance(body, list) and body:
        body = body[0]
    error = (body.get("error") or body) if isinstance(body, dict) else body
    if not isinstance(error, dict):
        error = {"message": error}
    # What a model wrote must not decide how the error is read.
    details = encode({key: value for key, value in error.items() if key != "failed_generation"}).decode()
    message = str(error.get("message") or error.get("detail") or (details if any(error.values()) else ""))
    if isinstance(error.get("metadata"), dict) and error["metadata"].get("raw"):
        message += f": {error['metadata']['raw']}"  # OpenRouter keeps the real cause here.
    stated = (error.get("status_code"), error.get("code"))
    status = status or next((code for code in stated if isinstance(code, int) and 400 <= code < 600), None)
    headers = headers or {}
    return Failure(
        message.strip() or "no explanation",
        status=status,
        details=details,
        retryable={"true": True, "false": False}.get(headers.get("x-should-retry", "")),
        wait=_asked_wait(headers, details),
    )


def _asked_wait(headers: Mapping[str, str], details: str) -> float | None:
    gemini = re.search(r'"retryDelay":"([\d.]+)s"', details)
    after = headers.get("retry-after", "")
    for text, unit in (
        (headers.get("retry-after-ms", ""), 0.001),
        (after, 1),
        (gemini[1] if gemini else "", 1),
    ):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", text):
            return float(text) * unit
    from email.utils import mktime_tz, parsedate_tz

    try:
        date = parsedate_tz(after)
        return max(mktime_tz(date) - time.time(), 0) if date else None
    except (ValueError, OverflowError):
        return None
