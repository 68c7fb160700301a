"""Hundreds of tools behind one that searches them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Unpack
from weakref import WeakSet

import msgspec

from ferrule.agent.run import AgentRun
from ferrule.agent.teams import Handoff
from ferrule.codecs.found import unwrapped
from ferrule.errors import ConfigError
from ferrule.hooks import Hook
from ferrule.journal.records import ToolsFound
from ferrule.messages import AIMessage, AnyMessage, ToolMessage
from ferrule.protocols import Request
from ferrule.runtime.threads import in_thread
from ferrule.text.safe import one_line
from ferrule.toolkits.ranking import Index
from ferrule.toolkits.settings import require_positive
from ferrule.tools import RunContext, Tool, Toolkit
from ferrule.tools.schema import map_schema
from ferrule.tools.toolkit import ToolkitOptions, Tools, ToolSet

SEARCH = "search_tools"

_QUERY = {
    "query": {
        "type": "string",
        "description": "What the tool should do, in a few keywords, or its name. One need for each search.",
        "required": True,
    }
}


class _Found(msgspec.Struct):
    """The result of a search. It is read back from stored sessions, so its shape must not change."""

    found: list[str]
    note: str = ""


class ToolSearch(Toolkit, Hook):
    """The model is shown `search_tools`, and the definitions of only those tools that its searches found.

    Args:
        tools: Anything that `Agent(tools=)` takes.
        limit: The most tools that one search finds.
        max_loaded: The most definitions in a request. Beyond it, the half that was longest unused gives way.
    """

    def __init__(
        self, tools: Tools, *, limit: int = 5, max_loaded: int = 40, **options: Unpack[ToolkitOptions]
    ) -> None:
        require_positive(int, limit=limit, max_loaded=max_loaded)
        if max_loaded < limit:
            raise ConfigError(f"max_loaded={max_loaded} cannot hold one search. Make it {limit} or more.")
        self._given = ToolSet(tools)
        self.nested = [self._given]
        for item in self._given.given:
            if isinstance(item, Handoff | Hook):
                raise ConfigError(f"{item.name} cannot be inside a ToolSearch. List it beside it in tools=.")
        guidance = [
            f"You have many more tools than you can see. When none that you see fits, call {SEARCH}.",
            *(toolkit.instructions for toolkit in self._given.toolkits),
        ]
        super().__init__("tool_search", [], instructions="\n\n".join(filter(None, guidance)))
        self._limit, self._max_loaded = limit, max_loaded
        self._options: dict[str, Any] = {
            k: list(v) if isinstance(v, Iterator) else v for k, v in options.items()
        }
        self._search_tool = Tool(
            SEARCH,
            "Find tools for a task. You can call them afterwards.",
            _QUERY,
            self._search,
            read_only=True,
        )
        self._hidden: WeakSet[Any] = WeakSet()
        self._source: Sequence[Tool] = ()
        self._indexed: tuple[Sequence[Tool], Index] = ((), Index([]))
        self._adopt(self._given.tools, check=not self._given.late)

    def _adopt(self, tools: Sequence[Tool], *, check: bool = True) -> None:
        self._source = tools
        self._catalogue = tuple(Toolkit(self.name, tools, **self._options)) if check else ()
        self._hidden.update(self._catalogue)
        self._tools = ToolSet([self._search_tool, *self._catalogue]).by_name

    async def load(self) -> Iterable[Tool]:
        tools = (await self._given.load()).tools
        if not self._catalogue or list(map(_identity, tools)) != list(map(_identity, self._source)):
            self._adopt(tools)
        return list(self)

    def hides(self, tool: Tool) -> bool:
        """Whether the model must search before it sees this tool."""
        return tool in self._hidden

    def find(self, query: str) -> list[Tool]:
        """What a search for `query` finds, best first."""
        tools, index = self._indexed
        if tools is not self._catalogue:
            tools = self._catalogue
            self._indexed = (tools, index := Index(map(_searchable, tools)))
        words = set(query.replace(",", " ").split())
        named = [
            tool for tool in tools if tool.name in words and (len(words) == 1 or not tool.name.isalpha())
        ]
        ranked = [tools[at] for at in index.search(query, self._limit)]
        return list(dict.fromkeys([*named, *ranked]))[: self._limit]

    async def _search(self, args: dict[str, Any]) -> _Found:
        if found := await in_thread(self.find, args["query"]):
            return _Found([tool.name for tool in found], "You can call these now.")
        step = len(self._catalogue) // 20 + 1
        examples = one_line(", ".join(tool.name for tool in self._catalogue[::step]), 600)
        return _Found([], f"Try other words, in the language of the tools. Some of them: {examples}")

    async def around_model(
        self, request: Request, context: RunContext, proceed: Callable[[Request], Awaitable[AIMessage]]
    ) -> AIMessage:
        hidden = {tool.name: tool for tool in request.tools if tool in self._hidden}
        if not hidden:
            return await proceed(request)
        run = context.run
        if isinstance(run, AgentRun):
            # From the history, and stored, because compaction and KeepLast take old searches out of the request.
            known = run.state.found_tools or {}
            found = self._offered(known, hidden, run.state.messages, self._unread(run))
            if found != known:
                run.journal.stage(ToolsFound(found))
        else:
            found = self._offered({}, hidden, request.messages, 0)
        shown = [tool for tool in request.tools if tool not in self._hidden]
        shown += [hidden[name] for name in dict.fromkeys([*found, request.tool_choice]) if name in hidden]
        request = replace(request, tools=shown, found_tools=found)
        return unwrapped(await proceed(request), request)

    def _unread(self, run: AgentRun) -> int:
        """Where the messages begin that no request has followed yet."""
        state = run.state
        begin: int | None = run.memo.get(self)
        run.memo[self] = len(state.messages)
        if begin is not None or state.found_tools is None:
            return begin or 0
        end = len(state.messages) if state.spent.steps else state.run_index
        return next((at for at in range(end - 1, -1, -1) if isinstance(state.messages[at], AIMessage)), 0)

    def _offered(
        self, known: dict[str, str], hidden: Container[str], messages: Sequence[AnyMessage], begin: int
    ) -> dict[str, str]:
        """`known`, and the tools that `messages` find or call from `begin` on. New ones go last."""
        found, newest = dict(known), set()
        for message in messages[begin:]:
            for name in _mentioned(message):
                if name in hidden:
                    found.setdefault(name, message.tool_call_id if isinstance(message, ToolMessage) else "")
                    newest.add(name)
        own = [name for name in found if name in hidden]
        if len(own) <= self._max_loaded:
            return found
        # Taking one out voids the provider's prompt cache, so nearly half go at once.
        count = min(max(self._max_loaded // 2 + 1, len(newest)), self._max_loaded)
        kept: set[str] = set()
        for name in chain(chain.from_iterable(map(_mentioned, reversed(messages))), reversed(own)):
            if name in hidden and name in found:
                kept.add(name)
            if len(kept) == count:
                break
        return {name: search for name, search in found.items() if name in kept or name not in hidden}


def _identity(tool: Tool) -> tuple[str, int]:
    """A tool that was renamed for a clash is a fresh copy at each load, but of the same function."""
    return tool.name, id(tool.function)


def _mentioned(message: AnyMessage) -> Iterator[str]:
    if isinstance(message, AIMessage):
        yield from (call["name"] for call in message.tool_calls)
    elif isinstance(message, ToolMessage) and message.name == SEARCH:
        try:
            yield from msgspec.json.decode(message.content, type=_Found).found
        except msgspec.DecodeError:
            return  # The search failed, or was denied.


def _searchable(tool: Tool) -> str:
    parts = [tool.name, tool.name, tool.description]  # A name says more than any other word.

    def collect(node: dict[str, Any]) -> dict[str, Any]:
        parts.extend(
            map(str, [node.get("description", ""), *node.get("properties", ()), *node.get("enum", ())])
        )
        return node

    map_schema(tool.parameters, collect)
    return " ".join(parts)
