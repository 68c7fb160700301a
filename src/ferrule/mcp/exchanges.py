"""A request to a server, and the three ways in which sending it can end."""

from dataclasses import dataclass
from typing import Any, Literal

from ferrule.mcp.forms import Form


@dataclass(frozen=True)
class Request:
    method: Literal["call_tool", "read_resource", "get_prompt"]
    """The name of the SDK client's method."""
    arguments: tuple[Any, ...]


@dataclass
class Finished:
    result: Any
    note: str = ""
    """For the model, about a question that went unanswered."""


@dataclass
class Asked:
    """The journal holds these fields, so a new one needs a default."""

    forms: dict[str, Form]
    ticket: str | None = None
    """Names the call that is held open. Without one, the server has ended the request and wants it sent again."""
    state: str | None = None
    """To send back with the answers."""
    wants_answers: bool = True
    """False where the person only has to visit a page first."""


@dataclass
class Lost:
    """The call that was held open has ended: its process or its connection is gone, or the server stopped waiting."""
