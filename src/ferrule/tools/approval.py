"""Policies that say which calls wait for a person."""

from collections.abc import Awaitable, Callable, Collection, Iterable
from copy import copy
from typing import TypeAlias

from ferrule.errors import ConfigError, suggest
from ferrule.tools.base import EFFECTS, Arguments, Tool, UnderRule, check_predicate
from ferrule.tools.base import Rule as Rule
from ferrule.tools.context import RunContext

Policy: TypeAlias = (
    bool
    | str
    | Iterable[str]
    | Callable[[Tool, Arguments], bool | Awaitable[bool]]
    | Callable[[Tool, Arguments, RunContext], bool | Awaitable[bool]]
)
"""True for every call; names of effects and tools; or a function of the tool, its arguments and the context."""


def read_policy(policy: Policy | None, tool_names: Collection[str] | None) -> Rule | None:
    """A misspelt name would let calls through, so it is refused wherever the tools are already known."""
    if not policy:
        return None
    if policy is True:
        return lambda tool, arguments: True
    if callable(policy) and not isinstance(policy, Tool):
        check_predicate(policy, "approval=", "tool", "args")
        return policy
    rule = NamedRule([policy] if isinstance(policy, str | Tool) else policy)
    if tool_names is not None:
        rule.check(tool_names)
    return rule


class NamedRule:
    def __init__(self, names: Iterable[str | Tool]) -> None:
        self._names = frozenset(name.name if isinstance(name, Tool) else str(name) for name in names)
        # Deleting is a way of writing.
        self._effects = self._names & EFFECTS | ({"delete"} if "write" in self._names else set())

    def check(self, tool_names: Collection[str]) -> None:
        for unknown in self._names - EFFECTS - set(tool_names):
            raise ConfigError(
                f"approval= names {unknown!r}, which is no effect or tool. "
                f"{suggest(unknown, [*EFFECTS, *tool_names])}"
            )

    def __call__(self, tool: Tool, arguments: Arguments) -> bool:
        named = tool.name in self._names or tool.unprefixed_name in self._names
        return named or bool(
            (tool.effects or EFFECTS) & self._effects
        )  # Declaring nothing, it could do anything.


def under_rule(tool: Tool, rule: Rule | None) -> Tool:
    """A copy of `tool` that also asks whenever `rule` says so."""
    if rule is None:
        return tool
    guarded = copy(tool)
    guarded.approval = UnderRule(tool, rule)
    return guarded
