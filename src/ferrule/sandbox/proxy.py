"""The sandbox's only way out: an HTTP proxy that runs outside it, and reaches the allowed hosts alone."""

import asyncio
import base64
import contextlib
import os
import re
import socket
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import cache, partial
from typing import Any

from yarl import URL

from ferrule.errors import ConfigError
from ferrule.runtime.hosts import Site, as_address, canonical, is_local, is_public
from ferrule.runtime.threads import in_thread

MAX_CONNECTIONS = 256
MAX_HOSTS_NOTED = 20
_SECONDS = 30
_REQUEST = re.compile(rb"([A-Z]+) (\S+) (HTTP/1\.[01])")
_FOR_THE_PROXY = (b"proxy-", b"connection:", b"keep-alive:", b"host:")

_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Proxy:
    """`ask` is called on a thread, for a host that `sites` do not allow. Its answer holds until `take_notes`."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self.sites = sites
        self.ask: Callable[[str], bool] | None = None
        self._answers: dict[str, asyncio.Future[bool]] = {}
        self._blocked: dict[str, None] = {}
        self._has_connected = False
        self._servers: list[asyncio.Server] = []
        self._connections: set[asyncio.StreamWriter] = set()

    def serve(self, listener: socket.socket) -> None:
        _on_loop(self._listen(listener, self._proxy))

    def forward(self, listener: socket.socket, host: str) -> None:
        """Join a port of the sandbox's loopback to the same port of the machine's."""
        port = listener.getsockname()[1]
        _on_loop(self._listen(listener, partial(self._forward, host, port)))

    def take_notes(self) -> tuple[list[str], bool]:
        """The hosts that were refused since the last time, and whether any was reached."""
        notes = list(self._blocked), self._has_connected
        self._blocked, self._has_connected, self._answers = {}, False, {}
        return notes

    def close(self) -> None:
        def close_all() -> None:
            for server in self._servers:
                server.close()
            for connection in self._connections:
                connection.close()

        if self._servers:
            _loop().call_soon_threadsafe(close_all)

    async def _listen(self, listener: socket.socket, handle: Callable[[_Streams], Awaitable[None]]) -> None:
        async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._connections.add(writer)
            try:
                with contextlib.suppress(OSError, EOFError, asyncio.LimitOverrunError):
                    if len(self._connections) <= MAX_CONNECTIONS:
                        await handle((reader, writer))
            finally:
                self._connections.discard(writer)
                writer.close()

        self._servers.append(await asyncio.start_server(accept, sock=listener))

    async def _forward(self, host: str, port: int, client: _Streams) -> None:
        server = await asyncio.open_connection(host, port)
        self._has_connected = True
        await _join(client, server)

    async def _proxy(self, client: _Streams) -> None:
        reader, writer = client
        async with asyncio.timeout(_SECONDS):
            first, *headers = (await reader.readuntil(b"\r\n\r\n")).split(b"\r\n")[:-2]
        try:
            request = _REQUEST.fullmatch(first)
            method, target, version = request.groups() if request else (b"", b"", b"")
            is_tunnel = method == b"CONNECT"
            url = canonical(URL("https://" * is_tunnel + target.decode("ascii"), encoded=True))
        except ValueError:
            return _refuse(writer, "400 Bad Request", "This is the sandbox's HTTP proxy.")
        name = str(url.raw_host) if url.port in (80, 443) else f"{url.raw_host}:{url.port}"
        if not await self._allows(url, name):
            if len(self._blocked) < MAX_HOSTS_NOTED:
                self._blocked[name] = None
            return _refuse(writer, "403 Blocked by the sandbox", f"The user has not allowed {name}.")
        try:
            async with asyncio.timeout(_SECONDS):
                server, login = await self._connect(url, name)
        except (OSError, ConfigError) as error:
            return _refuse(writer, "502 Bad Gateway", f"Cannot connect to {name}: {error}")
        self._has_connected = True
        if is_tunnel and login is None:
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:
            place = (
                f"{url.host_subcomponent}:{url.port}"
                if is_tunnel
                else url.raw_path_qs
                if login is None
                else url
            )
            lines = [
                b" ".join((method, str(place).encode(), version)),
                f"Host: {url.host_port_subcomponent}".encode(),
            ]
            lines += [line for line in headers if not line.lower().startswith(_FOR_THE_PROXY)]
            # One request a connection, since the next may be for another host.
            lines += [*(login or ()), *([] if is_tunnel else [b"Connection: close"])]
            server[1].write(b"\r\n".join([*lines, b"", b""]))
        # The user's own proxy would serve a second request for any host, so it gets only this one's body.
        await _join(client, server, _body_length(headers) if login is not None and not is_tunnel else None)
        return None

    async def _allows(self, url: URL, name: str) -> bool:
        if any(site.is_exactly(url) or ("*" in site.host and site.covers(url)) for site in self.sites):
            return True
        if self.ask is not None and name not in self._answers and len(self._answers) < MAX_HOSTS_NOTED:
            self._answers[name] = in_thread(self.ask, name)
        return name in self._answers and await asyncio.shield(self._answers[name])

    async def _connect(self, url: URL, name: str) -> tuple[_Streams, list[bytes] | None]:
        """Connect to the host, or to the user's own proxy. The second value has that proxy's headers, or is None."""
        from ferrule.runtime.net import proxy_for

        host = str(url.raw_host)
        is_named = name in self._answers or any(site.is_exactly(url) for site in self.sites)
        literal = as_address(host)
        if not is_named and (is_local(host) or (literal and not is_public(literal))):
            raise OSError("its address is private, so it must be allowed by its own name")
        if upstream := proxy_for(url):
            via = URL(upstream)
            login = base64.b64encode(f"{via.user}:{via.password or ''}".encode())
            streams = await asyncio.open_connection(via.host, via.port, ssl=via.scheme == "https")
            return streams, [b"Proxy-Authorization: Basic " + login] if via.user else []
        failure = OSError("its address is private or reserved")
        for *_, place in await in_thread(socket.getaddrinfo, host, url.port, 0, socket.SOCK_STREAM):
            address = as_address(str(place[0]))
            # Cloud credentials are served at link-local addresses, so there a listed name is not enough.
            if address and (
                is_public(address) or (is_named and (not address.is_link_local or address == literal))
            ):
                try:
                    return await asyncio.open_connection(str(address), url.port), None
                except OSError as error:
                    failure = error
        raise failure


def _body_length(headers: list[bytes]) -> int:
    lengths = (re.fullmatch(rb"(?i)content-length: *(\d{1,15}) *", line) for line in headers)
    return min((int(length[1]) for length in lengths if length), default=0)


def _refuse(writer: asyncio.StreamWriter, status: str, text: str) -> None:
    body = f"{text}\n".encode()
    head = (
        f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\nConnection: close"
    )
    writer.write(f"{head}\r\n\r\n".encode() + body)


async def _join(client: _Streams, server: _Streams, limit: int | None = None) -> None:
    """Pass bytes both ways until the server has finished. `limit` bounds what the client may send."""
    sending = asyncio.create_task(_pump(client[0], server[1], limit))
    try:
        await _pump(server[0], client[1], None)
    finally:
        sending.cancel()
        server[1].close()


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, limit: int | None) -> None:
    try:
        while limit != 0 and (chunk := await reader.read(min(limit or 1 << 16, 1 << 16))):
            limit = limit and limit - len(chunk)
            writer.write(chunk)
            await writer.drain()
        if limit is None and writer.can_write_eof():
            writer.write_eof()
    except OSError:
        writer.close()


_starting = threading.Lock()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """The proxy has an event loop of its own, since a background job outlives the loop that started it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="ferrule-proxy", daemon=True).start()
    return loop


def _on_loop(work: Coroutine[Any, Any, None]) -> None:
    with _starting:
        loop = _loop()
    asyncio.run_coroutine_threadsafe(work, loop).result()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_loop.cache_clear)
