"""What a model must do, and what it is asked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from ferrule.events import Emit
from ferrule.messages import AIMessage, AnyMessage


class ToolSpec(Protocol):
    """What a model is told of a tool. It never changes, so a codec may encode it once."""

    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def parameters(self) -> dict[str, Any]: ...


@dataclass(slots=True)
class Request:
    messages: Sequence[AnyMessage]
    """Any system message comes first, and every call is followed by its result."""
    tools: Sequence[ToolSpec] = ()
    stream: bool = False
    tool_choice: str | None = None
    """"auto", "none", "required" or a tool's name. None leaves it to the model's own settings."""
    output_schema: dict[str, Any] | None = None
    """The JSON Schema of the final answer. The system message already states it."""
    memo: dict[Any, Any] = field(default_factory=dict)
    """Scratch space that lasts for one run, so that a codec encodes each message once."""
    sampling: Mapping[str, Any] | None = None
    """For this request, over the model's own: `temperature`, `top_p`, `max_tokens`, `stop` and `seed`."""

    found_tools: Mapping[str, str] | None = None
    """For those of `tools` that a search found: by name, the id of that call.

    A model may introduce them at its result, which keeps the prompt before it cached.
    """
    cache_before: Sequence[AnyMessage] = ()
    """Messages at which this request parts from an earlier or a later one. What precedes each is worth caching."""

    @property
    def enforced_schema(self) -> dict[str, Any] | None:
        """The schema to force on this reply. Forcing it while tools may be called makes hosts skip them."""
        return self.output_schema if not self.tools or self.tool_choice == "none" else None


@runtime_checkable
class Model(Protocol):
    """Anything with this method is a model. It may also have an `id`, and a `context_window` in tokens."""

    async def generate(self, request: Request, emit: Emit) -> AIMessage:
        """One reply. When `request.stream` is set, emit its text as `TextDelta` events on the way.

        Raise `ContextOverflow` when the request is too long, and `ModelError` for other failures.
        """
        ...


def model_name(model: Model) -> str:
    return getattr(model, "id", "") or type(model).__name__
