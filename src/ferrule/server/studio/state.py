"""What the routes of one studio share."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Depends, Request

from ferrule.agent import Agent
from ferrule.graph import CompiledGraph
from ferrule.server.recent import Recent
from ferrule.server.studio.folder import Folder

CHAT = "chat"
"""The name under which the chat's agent is served."""
MAX_LISTED = 1000


@dataclass
class Facts:
    """What the list of sessions shows that only their records tell."""

    of: tuple[float, int]
    """The session's first time, and its length when it was read."""
    query: str
    matches: bool = False
    """Whether a prompt or a reply holds `query`."""
    folder: str | None = None
    user: str | None = None
    graph: str = ""
    """The name under which its graph was served, or else the graph's own."""
    began_as: str | None = None
    """The session in which a server began its latest run. Another name means that this one is a copy."""


@dataclass
class Studio:
    folder: Folder
    agent: Agent
    origin: dict[str, Any]
    """How the command line builds the chat's agent."""
    rebuild: Callable[[dict[str, Any]], Agent]
    """The agent that another run's `origin` describes."""
    graphs: dict[str, CompiledGraph] = field(default_factory=dict)
    facts: Recent[Facts] = field(default_factory=lambda: Recent(2 * MAX_LISTED))
    token: str = field(default_factory=lambda: secrets.token_urlsafe(32), repr=False)
    ticket: str = field(default_factory=lambda: secrets.token_urlsafe(32), repr=False)
    """Buys the token, once. A browser is started with this, since other users can read its command line."""

    @property
    def deployment(self) -> str:
        return f"studio:{self.folder.root}"


async def _studio(request: Request) -> Studio:
    studio: Studio = request.app.state.studio
    return studio


InStudio = Annotated[Studio, Depends(_studio)]
