"""An agent's fixed configuration, checked and ready for the loop."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias

from msgspec import Struct

from ferrule.agent.output import OutputSchema
from ferrule.hooks import Hook
from ferrule.journal.state import State
from ferrule.protocols import Model
from ferrule.run.budget import Budget
from ferrule.tools.approval import Rule
from ferrule.tools.context import RunContext
from ferrule.tools.toolkit import ToolSet

InstructionFunction: TypeAlias = Callable[[RunContext[Any]], str | Awaitable[str | None] | None]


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
    team: Sequence[Config] = ()
    """The agents that it delegates or hands off to."""
    instruction_functions: Sequence[InstructionFunction] = ()
    deps_type: Any = None

    def output_of(self, state: State) -> OutputSchema | None:
        """The latest run's own schema, else this agent's, else that of the agent that has the conversation."""
        if state.run and state.run.output_schema is not None:
            return OutputSchema(state.run.output_schema)
        if self.output or state.agent is None:
            return self.output
        return self.handoffs.get(state.agent, self).output

    def toolsets(self) -> list[ToolSet]:
        """Its own, and those of everyone who works for it."""
        return [*self.tools.with_nested(), *(tools for member in self.team for tools in member.toolsets())]

    def tool_names(self) -> set[str] | None:
        """What its approval policy may name. None if some tools are not known yet."""
        toolsets = self.toolsets()
        return (
            None
            if any(tools.late for tools in toolsets)
            else {n for tools in toolsets for n in tools.by_name}
        )
