"""`Local`: the embedded model as a `ChatModel`."""

import dataclasses
import os
import re
from functools import partial
from typing import Any

from msgspec.structs import replace

from ferrule.citations import SEARCH_TOOL
from ferrule.errors import ConfigError, suggest
from ferrule.events import Emit, TextDelta
from ferrule.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from ferrule.models.base import ChatModel
from ferrule.models.local import process
from ferrule.models.local.weights import default_name
from ferrule.models.settings import check_setting
from ferrule.models.stopping import until_stop
from ferrule.protocols import Request
from ferrule.runtime.threads import in_thread

DEFAULT_MAX_TOKENS = 2048
MAX_THREADS = 512
_JSON_ARGUMENTS = re.compile(r'"arguments\\?":')


class Local(ChatModel):
    """A GGUF model that runs on this machine. It is fetched and loaded at its first request.

    Args:
        id: A file's path, or on the model hub `owner/repo`, `owner/repo:quant` or `owner/repo/file.gguf`.
        context_window: In tokens. By default the model's own, up to 8,192.
        temperature: Of answers. By default 0, or for Qwen3 what its makers advise.
        max_tokens: The longest reply. By default 2,048.
        threads: By default one for each physical core, up to 16.
    """

    def __init__(
        self,
        id: str | os.PathLike[str] | None = None,
        *,
        context_window: int | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        threads: int | None = None,
    ) -> None:
        if not isinstance(id, str | os.PathLike | None):
            raise ConfigError(f"{id!r} is not a model's name. Give a path or a name on the model hub.")
        check_setting("context_window", context_window)
        check_setting("temperature", temperature)
        check_setting("max_tokens", max_tokens)
        if threads is not None and not (isinstance(threads, int) and 0 < threads <= MAX_THREADS):
            raise ConfigError(f"threads= must be a whole number from 1 to {MAX_THREADS}.")
        self.requested_id = os.fspath(id) if id else None
        """None for the default model, whose `id` depends on what the hub serves."""
        self.id = self.requested_id or default_name()
        self.context_window = context_window or process.DEFAULT_WINDOW
        self.temperature = temperature
        self.max_tokens = max_tokens or DEFAULT_MAX_TOKENS
        self._engine_settings = self.requested_id, context_window, threads

    async def generate(self, request: Request, emit: Emit) -> AIMessage:
        if any(isinstance(message, HumanMessage) and message.media for message in request.messages):
            raise ConfigError(
                "The embedded model reads only text. Leave out the images and PDFs, or use a hosted model."
            )
        if any(isinstance(message, ToolMessage) and message.media for message in request.messages):
            request = dataclasses.replace(request, messages=[*map(_without_files, request.messages)])
        if not request.messages:
            raise ConfigError("There is nothing to reply to. Pass at least one message.")
        choices = ["auto", "none", "required", *(tool.name for tool in request.tools)]
        if request.tools and request.tool_choice and request.tool_choice not in choices:
            raise ConfigError(
                f"tool_choice {request.tool_choice!r} names no tool. {suggest(request.tool_choice, choices)}"
            )
        self.id, running = await in_thread(process.start, *self._engine_settings)
        self.context_window = running.context_window

        # These load the HTTP client, which building a model should not wait for.
        from ferrule.models.local import prompted, stepwise, templated
        from ferrule.models.local.engine import Engine

        template = running.metadata.template
        if "tools" not in template:
            profile = prompted.reply
        elif "<tool_call>" in template and _JSON_ARGUMENTS.search(template):
            profile = stepwise.reply
        else:
            profile = templated.reply
        if request.tool_choice == "none":
            request = dataclasses.replace(request, tools=())
        settings = [("temperature", self.temperature), *(request.sampling or {}).items()]
        sampling: dict[str, Any] = {name: value for name, value in settings if value is not None}
        max_tokens = min(sampling.pop("max_tokens", self.max_tokens), self.max_tokens)
        engine = Engine(running, self.id, emit, max_tokens, sampling)
        reply = await until_stop(request, emit, partial(profile, engine, request))
        return await _with_citations(reply, request, emit)


async def _with_citations(reply: AIMessage, request: Request, emit: Emit) -> AIMessage:
    """A small model answers from the passages that it found, but does not write their ids."""
    has_searched = any(isinstance(m, ToolMessage) and m.name.endswith(SEARCH_TOOL) for m in request.messages)
    if not has_searched or reply.tool_calls or request.output_schema is not None:
        return reply
    from ferrule.knowledge.attribution import missing_citations

    if (ids := missing_citations(reply.content, request.messages)) and request.stream:
        await emit(TextDelta(ids))
    return replace(reply, content=reply.content + ids)


def _without_files(message: AnyMessage) -> AnyMessage:
    """A tool's image is no mistake of the user's, so it does not end the run."""
    if not (isinstance(message, ToolMessage) and message.media):
        return message
    return replace(message, content=f"{message.content}\n[Not shown: the model reads only text.]", media=())
