"""The two inputs of the loop: an agent's fixed configuration, and one request to advance a session."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from ferrule.agent.output import OutputSchema
from ferrule.hooks import Hook
from ferrule.journal.store import Store
from ferrule.messages import AnyMessage
from ferrule.protocols import Model
from ferrule.run.budget import Budget
from ferrule.run.decisions import Decisions
from ferrule.tools.approval import Rule
from ferrule.tools.toolkit import ToolSet

if TYPE_CHECKING:
    from ferrule.agent.run import Run


class Config(Struct, frozen=True):
    name: str
    model: Model
    system: str
    tools: ToolSet
    hooks: Sequence[Hook]
    approval: Rule | None
    output: OutputSchema | None
    max_steps: int
    budget: Budget
    handoffs: dict[str, Config]
    """Every agent that the conversation can reach, by name."""
    team_tools: frozenset[str] | None = frozenset()
    """The tools of the agents that work for it, which its policy may name too. None if some load late."""


@dataclass(slots=True, kw_only=True)
class RunSpec:
    store: Store
    session: str | None = None
    """None starts a session under a new name."""
    messages: list[AnyMessage] | None = None
    """The prompt. None resumes."""
    run_id: str | None = None
    """If the session's latest run already has this id, it is resumed instead of started again."""
    decisions: Decisions = field(default_factory=dict)
    deps: Any = None
    output: OutputSchema | None = None
    stream: bool = False
    """Ask the provider for a stream."""
    origin: dict[str, Any] | None = None
    parent: Run | None = None
    """The run that delegated to this one. Its budget, hooks and approval policy apply here too."""
