"""Running an app in uvicorn."""

from __future__ import annotations

import asyncio
import contextlib
import socket
import sys
from collections.abc import Callable

import uvicorn
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from ferrule.errors import ConfigError
from ferrule.runtime.net import is_loopback
from ferrule.server.app import App
from ferrule.server.settings import Access

MAX_HEADER_SECONDS = 20
_LAST_WORDS_SECONDS = 4
_OPEN_FILES = 10_240


class _Connection(AutoHTTPProtocol):  # type: ignore[misc, valid-type]
    """Uvicorn closes a connection that is idle after a response, but waits for ever for a header that has begun."""

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        self._header_timer = self.loop.call_later(MAX_HEADER_SECONDS, self._close_unless_asked)

    def on_response_complete(self) -> None:
        self._header_timer.cancel()
        if not self.transport.is_closing():
            self._header_timer = self.loop.call_later(MAX_HEADER_SECONDS, self._close_unless_asked)
        super().on_response_complete()

    def connection_lost(self, error: Exception | None) -> None:
        self._header_timer.cancel()
        super().connection_lost(error)

    def _close_unless_asked(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()


class _Server(uvicorn.Server):
    def __init__(self, app: App, ready: Callable[[], object]) -> None:
        config = uvicorn.Config(
            app,
            log_level="warning",
            server_header=False,
            http=_Connection,
            ws="none",
            timeout_graceful_shutdown=_LAST_WORDS_SECONDS,
        )
        super().__init__(config)
        self._app, self._ready = app, ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            self._ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Uvicorn tells the app only after its streams have ended, and those end with their runs."""
        closing = asyncio.create_task(self._app.runs.close())

        async def hurry() -> None:
            while not self.force_exit:  # A second Ctrl-C.
                await asyncio.sleep(0.1)
            closing.cancel()

        hurrying = asyncio.create_task(hurry())
        for server in self.servers:
            server.close()
        await asyncio.wait([closing])
        hurrying.cancel()
        self.force_exit = False
        await super().shutdown(sockets)


def check_address(host: str, access: Access) -> None:
    if not is_loopback(host.strip("[]")) and not access.is_authenticated:
        raise ConfigError(
            f"Others can reach {host or 'every address'}, so set FERRULE_API_KEY to a secret first."
        )


def serve(
    app: App, host: str = "127.0.0.1", port: int = 8000, ready: Callable[[str], object] | None = None
) -> None:
    """Serve until SIGINT or SIGTERM. `ready` gets the URL once requests are taken. Port 0 picks a free one."""
    host = host.strip("[]")
    check_address(host, app.access)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from error
    # Connections inherit this. Without it, each small event would wait for the one before to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    _allow_many_sockets()
    with listener:
        _Server(app, lambda: ready and ready(url)).run([listener])


def _allow_many_sockets() -> None:
    """A stream takes one for its client and one for its model, and a shell's usual limit is 256 or 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        if 0 <= soft < wanted:
            with contextlib.suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
