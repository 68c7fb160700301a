"""What a provider's error means, whatever shape it comes in."""

import re
import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ferrule.codecs.wire import ANY_JSON, decode, encode
from ferrule.runtime.protected import redact
from ferrule.text.safe import one_line, printable

_OVERFLOW = "|".join(
    (
        r"context_length_exceeded|exceeds the context window|input tokens exceed",  # OpenAI, Azure
        r"maximum context (length|limit)|context length exceeded",  # OpenRouter, vLLM, DeepSeek, Mistral
        r"prompt (is )?too long|request_too_large|exceed context limit|context_window_exceeded",  # Anthropic
        r"exceeds the maximum number of tokens|request payload size exceeds",  # Gemini, Vertex
        r"input (is )?too long|too many (total text bytes|input tokens)",  # Bedrock
        r"reduce the length of the messages",  # Groq, Cerebras
        r"exceeds the available context size|exceed_context_size",  # llama.cpp
        r"greater than the context length|when context the overflows",  # LM Studio
        r"context size has been exceeded|reached context length of",  # LM Studio
        r"input length exceeds the context length|exceeded max context length",  # Ollama
        r"context window exceeds limit",  # MiniMax
        r"maximum prompt length",  # xAI
        r"longer than the (model's context|maximum model) length",  # SGLang, Together, vLLM
        r"`inputs` tokens \+ `max_new_tokens`|`inputs` must have less than",  # Hugging Face
        r"exceeded model token limit|range of input length should be|prompt exceeds max length",  # Kimi, Qwen, GLM
        r"too many tokens: |prompt token count of \d+ exceeds",  # Cohere, Copilot
    )
)
# A request that is larger than a whole minute's allowance. No wait helps it.
_OVER_THE_RATE = "request too large|tokens must be reduced|reduce your message size"
_NO_CREDIT = (
    "insufficient_quota|insufficient (balance|credits)|credit balance is too low"
    "|enforced_spend_limit_reached|reached your specified .*usage limits"
)
_BAD_KEY = (
    "api_key_invalid|api key not valid|invalid_api_key|authentication_error|unrecognizedclient|expiredtoken"
)
_NO_MODEL = (
    "model_not_found|deploymentnotfound|invalid[ _]model|not a valid model|model not exist"
    "|model identifier is invalid|model_decommissioned|model_deprecated|model .*(no longer available|end of its life)"
)
_FILTERED = (
    r'"code":"(content_filter|content_policy_violation)'
    "|responsibleaipolicyviolation|content management policy|flagged as potentially violating"
    "|content exists risk|data_inspection_failed"
)
_TOO_MANY_TOOLS = (
    r"'tools'.*(array too long|maximum number of items)|at most \d+ function declarations|too many tools"
)
_BAD_CALL = "tool_use_failed|malformed_function_call|malformed_tool_use|error parsing tool call"
_PASSING = "overloaded|rate_limit|server_error|api_error|unavailable|timeout"
# An exception inside a stream from Bedrock has a name, and no status.
_AWS_STATUSES = {"throttlingexception": 429, "validationexception": 400}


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
        generation: str = "",
    ) -> None:
        super().__init__(message)
        self.message = printable(one_line(redact(message), 600))
        self.status = status
        self.wait = wait
        self.generation = generation
        """What the model wrote, where the host could not read it as a call."""
        self._text = f"{message[:4000]} {details[:4000]}".lower()
        if retryable is None:
            passing = status in (408, 409, 429) or (status or 0) >= 500 or self.mentions(_PASSING)
            # A call that could not be read is a sample that went wrong, so another may do.
            retryable = self.kind == "bad_call" or (passing and self.kind in ("rate", "other"))
        self.retryable = retryable

    def mentions(self, pattern: str) -> bool:
        return re.search(pattern, self._text, re.DOTALL) is not None

    @cached_property
    def kind(self) -> str:
        """One of credit, rate, overflow, filtered, tools, bad_call, key, access, model and other."""
        if self.mentions(_BAD_CALL):  # First, since the message may quote the model.
            return "bad_call"
        if self.status == 402 or self.mentions(_NO_CREDIT):
            return "credit"
        if self.status == 429:
            return "overflow" if self.mentions(_OVER_THE_RATE) else "rate"
        if self.status == 413 or self.mentions(_OVERFLOW):
            return "overflow"
        if self.mentions(_FILTERED):
            return "filtered"
        if self.mentions(_TOO_MANY_TOOLS):
            return "tools"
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
    said = error.get("message") or error.get("Message") or error.get("detail")
    message = str(said or (details if any(error.values()) else ""))
    if isinstance(error.get("metadata"), dict) and error["metadata"].get("raw"):
        message += f": {error['metadata']['raw']}"  # OpenRouter keeps the real cause here.
    stated = (error.get("status_code"), error.get("code"))
    status = status or next((code for code in stated if isinstance(code, int) and 400 <= code < 600), None)
    headers = headers or {}
    if aws_name := headers.get("x-amzn-errortype", "").partition(":")[0].lower():
        details += f" {aws_name}"
        status = status or _AWS_STATUSES.get(aws_name, 500)
    return Failure(
        message.strip() or "no explanation",
        status=status,
        details=details,
        retryable={"true": True, "false": False}.get(headers.get("x-should-retry", "")),
        wait=_asked_wait(headers, details),
        generation=str(error.get("failed_generation") or ""),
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
