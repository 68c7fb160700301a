"""Graphs of functions, agents and tools that share a state. See docs/graphs.md."""

from ferrule.graph.builder import StateGraph
from ferrule.graph.compiled import CompiledGraph
from ferrule.graph.control import END, START, Command, RetryPolicy, Send
from ferrule.graph.messages import (
    REMOVE_ALL_MESSAGES,
    MessagesState,
    RemoveMessage,
    add_messages,
    tools_condition,
)
from ferrule.graph.prebuilt import create_react_agent
from ferrule.graph.run import GraphResult
from ferrule.graph.tool_node import ToolNode
from ferrule.run.attempt import interrupt, once

__all__ = [
    "END",
    "REMOVE_ALL_MESSAGES",
    "START",
    "Command",
    "CompiledGraph",
    "GraphResult",
    "MessagesState",
    "RemoveMessage",
    "RetryPolicy",
    "Send",
    "StateGraph",
    "ToolNode",
    "add_messages",
    "create_react_agent",
    "interrupt",
    "once",
    "tools_condition",
]
