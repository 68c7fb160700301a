"""Ferrule: LLM agents whose tools do no damage and whose runs survive a crash."""

from typing import TYPE_CHECKING

from ferrule.runtime.lazy import lazy_exports

if TYPE_CHECKING:
    from ferrule.agent import Agent
    from ferrule.agent.guardrails import Guardrail
    from ferrule.agent.history import KeepLast
    from ferrule.agent.prompt import Ruleset
    from ferrule.agent.result import RunResult
    from ferrule.errors import (
        Blocked,
        ConfigError,
        FerruleError,
        LimitReached,
        ModelError,
        OutputError,
        Retry,
        SessionBusy,
        SessionNotFound,
        StoreError,
        ToolError,
    )
    from ferrule.hooks import Hook
    from ferrule.messages import Media
    from ferrule.run.attempt import detached, interrupt, once
    from ferrule.run.budget import Budget
    from ferrule.run.decisions import Approve, Deny
    from ferrule.run.runnable import Runnable
    from ferrule.sessions import Sessions
    from ferrule.tools import RunContext, Tool, Toolkit, ToolResult, tool
    from ferrule.tools.toolkit import DynamicTools

__version__ = "0.1.0"

__all__ = [
    "Agent",
    "Approve",
    "Blocked",
    "Budget",
    "ConfigError",
    "Deny",
    "DynamicTools",
    "FerruleError",
    "Guardrail",
    "Hook",
    "KeepLast",
    "LimitReached",
    "Media",
    "ModelError",
    "OutputError",
    "Retry",
    "Ruleset",
    "RunContext",
    "RunResult",
    "Runnable",
    "SessionBusy",
    "SessionNotFound",
    "Sessions",
    "StoreError",
    "Tool",
    "ToolError",
    "ToolResult",
    "Toolkit",
    "detached",
    "interrupt",
    "once",
    "tool",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "Agent": ".agent",
        "Approve": ".run.decisions",
        "Blocked": ".errors",
        "Budget": ".run.budget",
        "ConfigError": ".errors",
        "Deny": ".run.decisions",
        "DynamicTools": ".tools.toolkit",
        "FerruleError": ".errors",
        "Guardrail": ".agent.guardrails",
        "Hook": ".hooks",
        "KeepLast": ".agent.history",
        "LimitReached": ".errors",
        "Media": ".messages",
        "ModelError": ".errors",
        "OutputError": ".errors",
        "Retry": ".errors",
        "Ruleset": ".agent.prompt",
        "RunContext": ".tools",
        "RunResult": ".agent.result",
        "Runnable": ".run.runnable",
        "SessionBusy": ".errors",
        "SessionNotFound": ".errors",
        "Sessions": ".sessions",
        "StoreError": ".errors",
        "Tool": ".tools",
        "ToolError": ".errors",
        "ToolResult": ".tools",
        "Toolkit": ".tools",
        "detached": ".run.attempt",
        "interrupt": ".run.attempt",
        "once": ".run.attempt",
        "tool": ".tools",
    },
)
