"""OpenTelemetry spans for runs, model requests and tool calls, following the GenAI conventions."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from ferrule import __version__
from ferrule.errors import needs_extra
from ferrule.hooks import Hook
from ferrule.messages import AIMessage, AnyMessage, SystemMessage, ToolCall, ToolMessage
from ferrule.run.attempt import Paused
from ferrule.run.spec import Suspended
from ferrule.runtime.protected import redact
from ferrule.text.safe import clip, storable
from ferrule.text.values import to_text
from ferrule.tools.base import RunInterrupt

if TYPE_CHECKING:
    from opentelemetry.trace import Span, TracerProvider

    from ferrule.protocols import Request
    from ferrule.tools import RunContext, ToolResult
    from ferrule.usage import Usage

__all__ = ["Tracing"]

T = TypeVar("T")

logger = logging.getLogger("ferrule")
logger.addHandler(logging.NullHandler())  # Silent until the application sets up logging.

CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
MAX_TEXT_CHARS = 10_000

# Where the conventions' name for a provider is not ours.
_PROVIDERS = {
    "openai-responses": "openai",
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}


class Tracing(Hook):
    """Runs get one by themselves once the application sets a tracer provider. Pass your own to change it.

    Args:
        content: Also record prompts, answers, arguments, results and error messages. Left out, the
            standard variable OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT decides.
        tracer_provider: Left out, the global one.
    """

    def __init__(self, *, content: bool | None = None, tracer_provider: TracerProvider | None = None) -> None:
        with needs_extra("tracing", "Tracing"):
            from opentelemetry import trace
        self._api = trace
        self._tracer = trace.get_tracer("ferrule", __version__, tracer_provider)
        self._content = content

    def _wants_content(self, span: Span) -> bool:
        if self._content is None:
            wanted = os.environ.get(CONTENT_VARIABLE, "").lower() in ("true", "span_only", "span_and_event")
            return wanted and span.is_recording()
        return self._content is True and span.is_recording()

    @contextmanager
    def _span(
        self, operation: str, subject: str, context: RunContext, attributes: dict[str, Any]
    ) -> Iterator[Span]:
        attributes |= {
            "gen_ai.operation.name": operation,
            "gen_ai.agent.name": context.agent,
            "gen_ai.conversation.id": context.session,
        }
        kinds = self._api.SpanKind
        with self._tracer.start_as_current_span(
            f"{operation} {subject}".strip(),
            kind=kinds.CLIENT if operation == "chat" else kinds.INTERNAL,
            attributes={key: value for key, value in attributes.items() if value},
            # The API would record an exception's message, which may quote a prompt.
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except BaseException as error:
                cause = error.error if isinstance(error, RunInterrupt) else error
                if not isinstance(cause, Paused | Suspended):
                    self._fail(span, type(cause).__name__, str(cause))
                raise

    def _fail(self, span: Span, kind: str, message: str) -> None:
        span.set_attribute("error.type", kind)
        span.set_status(self._api.StatusCode.ERROR, _text(message) if self._wants_content(span) else kind)

    async def around_run(self, context: RunContext, proceed: Callable[[], Awaitable[T]]) -> T:
        with self._span("invoke_agent", context.agent, context, _model_attributes(context)) as span:
            result = await proceed()
            run: Any = result
            if hasattr(run, "status"):  # Another hook may have answered with something else.
                span.set_attributes({"ferrule.run.status": run.status, **_usage_attributes(run.usage)})
                if self._wants_content(span):
                    asked = [message for message in run.new_messages[:1] if message.role == "user"]
                    span.set_attribute("gen_ai.input.messages", to_text(list(map(_message, asked))))
                    span.set_attribute("gen_ai.output.messages", _output(AIMessage(run.content)))
            return result

    async def around_model(
        self, request: Request, context: RunContext, proceed: Callable[[Request], Awaitable[AIMessage]]
    ) -> AIMessage:
        attributes = _model_attributes(context)
        attributes["gen_ai.request.stream"] = request.stream
        attributes["gen_ai.output.type"] = "json" if request.output_schema else None
        with self._span("chat", attributes["gen_ai.request.model"], context, attributes) as span:
            if content := self._wants_content(span):
                system = [
                    part for m in request.messages if isinstance(m, SystemMessage) for part in _parts(m)
                ]
                history = [_message(m) for m in request.messages if not isinstance(m, SystemMessage)]
                span.set_attribute("gen_ai.system_instructions", to_text(system))
                span.set_attribute("gen_ai.input.messages", to_text(history))
            reply = await proceed(request)
            if isinstance(reply, AIMessage):
                span.set_attributes(_usage_attributes(reply.usage))
                span.set_attribute("gen_ai.response.finish_reasons", [_finish(reply)])
                if answered := reply.usage.model.partition(":")[2]:
                    span.set_attribute("gen_ai.response.model", answered)
                if content:
                    span.set_attribute("gen_ai.output.messages", _output(reply))
            return reply

    async def around_tool(
        self, call: ToolCall, context: RunContext, proceed: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        name = call["name"]
        attributes = {
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call["id"],
            "gen_ai.tool.type": "function",
        }
        with self._span("execute_tool", name, context, attributes) as span:
            if content := self._wants_content(span):
                span.set_attribute("gen_ai.tool.call.arguments", to_text(_cleaned(call["args"])))
            result = await proceed(call)
            if not result.success:
                self._fail(span, "tool_error", result.error or "")
            elif content:
                span.set_attribute("gen_ai.tool.call.result", _text(result.content))
            return result


_automatic: Tracing | None = None


def with_tracing(hooks: Sequence[Hook]) -> Sequence[Hook]:
    """`hooks`, and a `Tracing` if the application has set a tracer provider and there is none among them.

    It goes innermost, so that spans show what was really sent and run, after any hook that masks or caches.
    """
    global _automatic
    if _automatic is None:
        # The MCP SDK imports the API too, perhaps on another thread at this moment. A provider cannot be
        # unset, and the public getter, which searches the environment, costs more than this whole function.
        if getattr(sys.modules.get("opentelemetry.trace"), "_TRACER_PROVIDER", None) is None:
            return hooks
        _automatic = Tracing()
    return hooks if any(isinstance(hook, Tracing) for hook in hooks) else [*hooks, _automatic]


def _model_attributes(context: RunContext) -> dict[str, Any]:
    run: Any = context.run
    model = run.config.model
    provider = getattr(model, "provider", None) or type(model).__name__.lower()
    return {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": str(getattr(model, "id", "")),
    }


def _usage_attributes(usage: Usage) -> dict[str, int]:
    finer = {
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
    }
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        **{key: count for key, count in finer.items() if count},
    }


def _finish(reply: AIMessage) -> str:
    if reply.finish == "refusal":
        return "content_filter"
    return "tool_call" if reply.tool_calls and reply.finish == "stop" else reply.finish


def _output(reply: AIMessage) -> str:
    return to_text([{**_message(reply), "finish_reason": _finish(reply)}])


def _message(message: AnyMessage) -> dict[str, Any]:
    return {"role": message.role, "parts": _parts(message)}


def _parts(message: AnyMessage) -> list[dict[str, Any]]:
    if isinstance(message, ToolMessage):
        return [
            {"type": "tool_call_response", "id": message.tool_call_id, "response": _text(message.content)}
        ]
    parts: list[dict[str, Any]] = (
        [{"type": "text", "content": _text(message.content)}] if message.content else []
    )
    for call in message.tool_calls if isinstance(message, AIMessage) else ():
        parts.append(
            {"type": "tool_call", "id": call["id"], "name": call["name"], "arguments": _cleaned(call["args"])}
        )
    return parts


def _text(text: str) -> str:
    return clip(redact(storable(text)), MAX_TEXT_CHARS)


def _cleaned(value: Any) -> Any:
    """Each text is cut by itself, so that the whole stays valid JSON."""
    if isinstance(value, dict):
        return {key: _cleaned(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item) for item in value]
    return _text(value) if isinstance(value, str) else value
