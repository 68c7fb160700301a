"""A server as any thread or event loop sees it: connected on first use, and again after a death or a fork."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from ferrule.errors import needs_extra
from ferrule.mcp.endpoints import Address, Program
from ferrule.runtime.loops import LoopThread

if TYPE_CHECKING:
    from mcp.types import CallToolResult

    from ferrule.mcp.link import Link

T = TypeVar("T")

_thread = LoopThread("ferrule-mcp")


async def _on_mcp_loop(work: Coroutine[Any, Any, T]) -> T:
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, _thread.loop))


class Connection:
    def __init__(self, endpoint: Program | Address, label: str, connect_timeout: float) -> None:
        self._link: Link | None = None
        self._pid = 0
        self._settings = (endpoint, label, connect_timeout)

    async def list_tools(self) -> tuple[str, list[Any]]:
        """The server's name for itself, and its definitions."""
        return await _on_mcp_loop(self._list_tools())

    async def call(self, name: str, arguments: dict[str, Any]) -> CallToolResult:
        return await _on_mcp_loop(self._call(name, arguments))

    async def close(self) -> None:
        if self._link is not None:
            await _on_mcp_loop(self._close())

    def _own_link(self) -> Link | None:
        """None in a forked child, which must leave its parent's alone."""
        return self._link if self._pid == os.getpid() else None

    def _current(self) -> Link:
        link = self._own_link()
        if link and link.usable:
            return link
        if link:
            link.stop()
        with needs_extra("mcp", "MCPTools"):
            from ferrule.mcp.link import Link
        self._link, self._pid = Link(*self._settings), os.getpid()
        return self._link

    async def _list_tools(self) -> tuple[str, list[Any]]:
        link = self._current()
        definitions = await link.list_tools()
        return link.server_name, definitions

    async def _call(self, name: str, arguments: dict[str, Any]) -> CallToolResult:
        link = self._current()
        from ferrule.mcp.link import SessionLost

        try:
            return await link.call(name, arguments)
        except SessionLost:
            return await self._current().call(name, arguments)

    async def _close(self) -> None:
        if link := self._own_link():
            link.stop()
            await asyncio.wait([link.task])

    def __del__(self) -> None:
        if link := self._own_link():
            link.loop.call_soon_threadsafe(link.stop)
