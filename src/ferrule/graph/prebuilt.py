"""LangGraph's ready-made agent, under its own name."""

from typing import Any

from ferrule.agent import Agent
from ferrule.graph.builder import StateGraph
from ferrule.graph.compiled import CompiledGraph
from ferrule.graph.messages import MessagesState
from ferrule.protocols import Model
from ferrule.stores import StoreLike
from ferrule.tools.toolkit import Tools


class _StructuredState(MessagesState, total=False):
    structured_response: Any


def create_react_agent(
    model: Model | str,
    tools: Tools,
    *,
    prompt: str | None = None,
    response_format: Any = None,
    name: str = "",
    checkpointer: StoreLike = None,
) -> CompiledGraph:
    """A graph on `MessagesState` whose one node, "agent", is an `Agent`."""
    agent = Agent(model, name=name, tools=tools, instructions=prompt, output_schema=response_format)
    builder = StateGraph(_StructuredState, input_schema=MessagesState)
    return builder.add_node("agent", agent).set_entry_point("agent").compile(checkpointer, name=name)
