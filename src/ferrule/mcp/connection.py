"""A server as any thread or event loop sees it: connected on first use, and again after a death or a fork."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from ferrule.errors import ConfigError, needs_extra
from ferrule.mcp.endpoints import Address, Program
from ferrule.mcp.exchanges import Asked, Finished, Lost, Request
from ferrule.mcp.forms import Reply
from ferrule.mcp.oauth import SignInRequired
from ferrule.runtime.loops import LoopThread

if TYPE_CHECKING:
    from ferrule.mcp.link import Link
    from ferrule.mcp.sign_in import Browser, SignIn

T = TypeVar("T")

_thread = LoopThread("ferrule-mcp")


async def _on_mcp_loop(work: Coroutine[Any, Any, T]) -> T:
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, _thread.loop))


class Connection:
    def __init__(self, endpoint: Program | Address, label: str, connect_timeout: float) -> None:
        self._link: Link | None = None
        self._pid = 0
        self._endpoint, self.label, self._timeout = endpoint, label, connect_timeout
        self._sign_in: SignIn | None = None
        self.login_target = ""
        """The arguments with which `ferrule mcp login` finds this server in a file."""

    async def list_tools(self) -> tuple[str, list[Any], bool]:
        """The server's name for itself, its definitions, and whether it has resources."""
        return await _on_mcp_loop(self._list_tools())

    async def list_entries(self, kind: str) -> list[Any]:
        return await _on_mcp_loop(self._list_entries(kind))

    async def exchange(
        self, request: Request, asked: Asked | None, replies: dict[str, Reply]
    ) -> Finished | Asked | Lost:
        """Send a request, or the answers to what it `asked`."""
        return await _on_mcp_loop(self._exchange(request, asked, replies))

    async def login(self, scopes: Sequence[str], browser: Browser | None) -> None:
        sign_in = self._needed_sign_in()
        with suppress(SignInRequired):
            await self.list_tools()  # Its refusal says where to sign in, and for which scopes.
        await sign_in.login(scopes, browser)
        await self.close()  # A server may tie its session to whoever began it.

    async def logout(self) -> bool:
        sign_in = self._needed_sign_in()
        await self.close()
        return await sign_in.logout()

    def _needed_sign_in(self) -> SignIn:
        if sign_in := self._own_sign_in():
            return sign_in
        raise ConfigError(
            f"The MCP server {self.label} has no sign-in. That takes a url, and no Authorization header."
        )

    def _own_sign_in(self) -> SignIn | None:
        endpoint = self._endpoint
        if self._sign_in is None and isinstance(endpoint, Address) and endpoint.oauth:
            with needs_extra("mcp", "MCPTools"):
                from ferrule.mcp.sign_in import SignIn
            self._sign_in = SignIn(endpoint.url, endpoint.oauth, self.label, self.login_target)
        return self._sign_in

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
        self._link, self._pid = (
            Link(self._endpoint, self.label, self._timeout, self._own_sign_in()),
            os.getpid(),
        )
        return self._link

    async def _list_tools(self) -> tuple[str, list[Any], bool]:
        link = self._current()
        definitions = await link.list_tools()
        return link.server_name, definitions, await link.offers_resources()

    async def _list_entries(self, kind: str) -> list[Any]:
        return await self._current().list_entries(kind)

    async def _exchange(
        self, request: Request, asked: Asked | None, replies: dict[str, Reply]
    ) -> Finished | Asked | Lost:
        if asked and asked.ticket:
            held_by = self._own_link()
            return (
                await held_by.answer(asked.ticket, *replies.values())
                if held_by and held_by.usable
                else Lost()
            )
        link = self._current()
        from ferrule.mcp.link import SessionLost

        try:
            return await link.send(request, asked, replies)
        except SessionLost:
            return await self._current().send(request, asked, replies)

    async def _close(self) -> None:
        if link := self._own_link():
            link.stop()
            await asyncio.wait([link.task])

    def __del__(self) -> None:
        if link := self._own_link():
            link.loop.call_soon_threadsafe(link.stop)
