"""Ferrule: LLM agents whose tools do no damage and whose runs survive a crash."""

from typing import TYPE_CHECKING

from ferrule.runtime.lazy import lazy_exports

if TYPE_CHECKING:
    from ferrule.agent import Agent
    from ferrule.errors import (
        ConfigError,
        FerruleError,
        LimitReached,
        ModelError,
        OutputError,
        SessionBusy,
        SessionNotFound,
        StoreError,
        ToolError,
    )
    from ferrule.hooks import Hook
    from ferrule.loop.budget import Budget
    from ferrule.loop.decisions import Approve, Deny
    from ferrule.loop.history import KeepLast
    from ferrule.loop.prompt import Ruleset
    from ferrule.loop.result import RunResult
    from ferrule.messages import Media
    from ferrule.sessions import Sessions
    from ferrule.tools import RunContext, Tool, Toolkit, ToolResult, tool

__version__ = "0.1.0"

__all__ = [
    "Agent",
    "Approve",
    "Budget",
    "ConfigError",
    "Deny",
    "FerruleError",
    "Hook",
    "KeepLast",
    "LimitReached",
    "Media",
    "ModelError",
    "OutputError",
    "Ruleset",
    "RunContext",
    "RunResult",
    "SessionBusy",
    "SessionNotFound",
    "Sessions",
    "StoreError",
    "Tool",
    "ToolError",
    "ToolResult",
    "Toolkit",
    "tool",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "Agent": ".agent",
        "Approve": ".loop.decisions",
        "Budget": ".loop.budget",
        "ConfigError": ".errors",
        "Deny": ".loop.decisions",
        "FerruleError": ".errors",
        "Hook": ".hooks",
        "KeepLast": ".loop.history",
        "LimitReached": ".errors",
        "Media": ".messages",
        "ModelError": ".errors",
        "OutputError": ".errors",
        "Ruleset": ".loop.prompt",
        "RunContext": ".tools",
        "RunResult": ".loop.result",
        "SessionBusy": ".errors",
        "SessionNotFound": ".errors",
        "Sessions": ".sessions",
        "StoreError": ".errors",
        "Tool": ".tools",
        "ToolError": ".errors",
        "ToolResult": ".tools",
        "Toolkit": ".tools",
        "tool": ".tools",
    },
)
