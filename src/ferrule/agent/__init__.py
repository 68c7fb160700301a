"""Agents: the loop, tool calls, compaction and teams."""

from ferrule.agent.agent import Agent

__all__ = ["Agent"]
