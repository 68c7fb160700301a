"""Groups of tools that share state, and the one reader of `tools=` lists."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence, Set, ValuesView
from copy import copy
from functools import cached_property, lru_cache
from types import FunctionType, MethodType
from typing import Any, Protocol, TypeAlias, TypedDict, Unpack

import msgspec

from ferrule.errors import ConfigError, refuse_unknown, suggest
from ferrule.runtime.blocking import call_user_function
from ferrule.tools.approval import Policy, read_policy, under_rule
from ferrule.tools.base import Tool, check_parameters
from ferrule.tools.context import RunContext
from ferrule.tools.function import FunctionTool


class ToolkitOptions(TypedDict, total=False):
    """What every toolkit takes. A subclass passes these on with `**options`."""

    include: Iterable[str] | None
    exclude: Iterable[str] | None
    approval: Policy | None


class Toolkit:
    """Subclass it, keep shared state on `self`, and pass bound methods as `tools=`.

    Without `tools=`, the methods marked with `@tool` are the tools.
    """

    nested: Sequence[ToolSet] = ()
    """Tools that it wraps. An agent's approval policy may name them."""

    def __init__(
        self,
        name: str | None = None,
        tools: Iterable[Tool | Callable[..., Any]] | None = None,
        *,
        instructions: str = "",
        **options: Unpack[ToolkitOptions],
    ) -> None:
        self.name = name or type(self).__name__
        self.instructions = instructions
        refuse_unknown(type(self).__name__, options, ToolkitOptions.__optional_keys__)
        given = [as_tool(item) for item in (self._marked_methods() if tools is None else tools)]
        self._include = _names(options.get("include"))
        self._exclude = _names(options.get("exclude")) or set()
        # With no tools yet, names can only be checked against ones registered later, so they are not.
        names = {item.name for item in given} or None
        for unknown in ((self._include or set()) | self._exclude) - names if names else ():
            raise ConfigError(
                f"{type(self).__name__} has no tool {unknown!r}. {suggest(unknown, names or ())}"
            )
        self._approval_rule = read_policy(options.get("approval"), names)
        self._tools: dict[str, Tool] = {}
        for item in given:
            self.register(item)

    def _marked_methods(self) -> list[Tool]:
        members = {name: item for owner in reversed(type(self).__mro__) for name, item in vars(owner).items()}
        return [getattr(self, name) for name, item in members.items() if isinstance(item, Tool)]

    def register(self, item: Tool | Callable[..., Any], **options: Any) -> Tool:
        """Add a tool, or a function with the options of `@tool`. Agents built afterwards have it."""
        added = FunctionTool(item, **options) if options and callable(item) else as_tool(item)
        if added.name in self._tools:
            raise ConfigError(f"Toolkit {self.name!r} has two tools named {added.name!r}. Rename one.")
        if added.name not in self._exclude and (self._include is None or added.name in self._include):
            self._tools[added.name] = added = under_rule(added, self._approval_rule)
        return added

    async def load(self) -> Iterable[Tool]:
        """The tools for one run. Override it where they are only known after connecting to something."""
        return self

    async def choose(self, context: RunContext | None) -> tuple[Iterable[Tool], Sequence[Toolkit]]:
        """`load` for one run, with any further toolkits whose instructions and hooks then apply."""
        return await self.load(), ()

    async def erase_user(self, user: str) -> None:
        """Override this to delete what the toolkit keeps for a user. The server calls it to erase one."""

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools.values())

    def __contains__(self, name: object) -> bool:
        return name in self._tools

    def __getitem__(self, name: str) -> Tool:
        if name not in self._tools:
            raise KeyError(f"Toolkit {self.name!r} has no tool {name!r}. {suggest(name, self._tools)}")
        return self._tools[name]

    def __repr__(self) -> str:
        return f"<Toolkit {self.name}: {', '.join(self._tools)}>"


class DynamicTools(Toolkit):
    """Tools that depend on the run. `function(context)`, sync or async, returns what `tools=` takes.

    It is called whenever a run starts or is resumed.
    """

    def __init__(self, function: Callable[[RunContext[Any]], Tools | Awaitable[Tools]]) -> None:
        check_parameters(function, "The function of DynamicTools", "context")
        super().__init__("dynamic", [])
        self._function = function

    async def load(self) -> Iterable[Tool]:
        return (await self.choose(None))[0]

    async def choose(self, context: RunContext | None) -> tuple[Iterable[Tool], Sequence[Toolkit]]:
        if context is None:
            raise ConfigError(
                "DynamicTools needs a run. List it directly in the tools= of an Agent or a ToolNode."
            )
        chosen = await ToolSet(await call_user_function(self._function, context)).load(context)
        return chosen.tools, chosen.toolkits


def _names(names: Iterable[str] | None) -> set[str] | None:
    return None if names is None else {names} if isinstance(names, str) else set(names)


class Foreign(Protocol):
    """A tool or a toolkit of LangChain's or Agno's."""

    @property
    def name(self) -> str: ...


ToolLike: TypeAlias = Tool | Toolkit | Foreign | Callable[..., Any]
Tools: TypeAlias = ToolLike | Iterable[ToolLike] | None

_ONE_TOOL = (FunctionType, MethodType, Tool)
_SEVERAL = (list, tuple, Set, ValuesView, Iterator)


def _adapted(item: Any) -> Tool | Toolkit | None:
    """A tool or toolkit of LangChain's or Agno's in our form."""
    if isinstance(item, (*_ONE_TOOL, Toolkit)):
        return None
    from ferrule.tools.foreign import ForeignToolkit, adapt

    found = adapt(item)
    return (
        Toolkit(found.name, found.tools, instructions=found.instructions)
        if isinstance(found, ForeignToolkit)
        else found
    )


@lru_cache(maxsize=1024)
def _shared_tool(function: FunctionType) -> Tool:
    return _new_tool(function)


def as_tool(item: Any) -> Tool:
    # A function with no closure is likely to serve many agents, and keeping it keeps nothing else alive.
    return _shared_tool(item) if type(item) is FunctionType and not item.__closure__ else _new_tool(item)


def _new_tool(item: Any) -> Tool:
    item = _adapted(item) or item
    if isinstance(item, type) and issubclass(item, Tool | Toolkit):
        raise ConfigError(f"{item.__name__} is a class. Pass an instance: {item.__name__}().")
    if not isinstance(item, Tool) and not callable(item):
        raise ConfigError(f"{item!r} is not a tool. Pass a function, a Tool or a Toolkit.")
    tool = item if isinstance(item, Tool) else FunctionTool(item)
    if getattr(tool, "unbound", False):
        raise ConfigError(f"Tool {tool.name!r} is a method without an instance. Pass instance.{tool.name}.")
    return tool


def _name_of(item: Any) -> str:
    return str(getattr(item, "name", "") or getattr(item, "__name__", ""))


class ToolSet:
    """Whatever `tools=` was given, flattened and checked."""

    def __init__(self, items: Tools) -> None:
        self.toolkits: list[Toolkit] = []
        self.late: list[Toolkit] = []
        """Toolkits that override `load`."""
        self.given: list[Tool | Toolkit] = []
        """The items as they came, in one list, from which the same set can be built."""
        self.tools: Sequence[Tool] = tuple(self._read([items]))
        self.by_name = {tool.name: tool for tool in self.tools}
        if len(self.by_name) < len(self.tools):
            ((name, _),) = Counter(tool.name for tool in self.tools).most_common(1)
            raise ConfigError(
                f"Two tools are named {name!r}. Rename one with tool(function, name=...), "
                "or leave one out with its toolkit's exclude=."
            )

    def with_nested(self) -> list[ToolSet]:
        """This set, and those inside its toolkits at any depth."""
        return [
            self,
            *(found for kit in self.toolkits for tools in kit.nested for found in tools.with_nested()),
        ]

    @cached_property
    def definitions(self) -> list[dict[str, Any]]:
        return [
            {"name": t.name, "description": t.description, "parameters": t.parameters} for t in self.tools
        ]

    @cached_property
    def size(self) -> int:
        """The bytes that the definitions add to a request."""
        return len(msgspec.json.encode(self.definitions))

    def _read(self, items: Iterable[Any]) -> list[Tool]:
        tools: list[Tool] = []
        for item in items:
            if isinstance(item, _ONE_TOOL):
                self.given.append(made := as_tool(item))
                tools.append(made)
            elif isinstance(item, _SEVERAL) and not callable(item):
                # A set's order differs in each process, which would void the provider's prompt cache.
                tools += self._read(sorted(item, key=_name_of) if type(item) in (set, frozenset) else item)
            elif isinstance(item, Toolkit):
                tools += self._read_toolkit(item)
            elif item is not None:
                tools += self._read([_adapted(item) or as_tool(item)])
        return tools

    def _read_toolkit(self, toolkit: Toolkit) -> Iterable[Tool]:
        if not hasattr(toolkit, "_tools"):
            raise ConfigError(f"{type(toolkit).__name__}.__init__ must call super().__init__(tools=[...]).")
        self.given.append(toolkit)
        self.toolkits.append(toolkit)
        if type(toolkit).load is Toolkit.load:
            return toolkit
        self.late.append(toolkit)
        return ()

    async def load(self, context: RunContext | None = None) -> ToolSet:
        """This set with the late toolkits' tools. One whose name is taken gets its toolkit's as a prefix."""
        if not self.late:
            return self
        tools = list(self.tools)
        taken, toolkits = set(self.by_name), self.toolkits
        for toolkit in self.late:
            chosen, more = await toolkit.choose(context)
            toolkits = [*toolkits, *more] if more else toolkits
            for item in chosen:
                if item.name in taken:
                    item = copy(item)
                    item.unprefixed_name, item.name = item.name, f"{toolkit.name}_{item.name}"
                taken.add(item.name)
                tools.append(item)
        loaded = ToolSet(tools)
        loaded.toolkits = toolkits
        return loaded
