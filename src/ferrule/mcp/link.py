"""One connection to a server, from its start to its end. Everything here runs on the MCP loop.

The SDK's client must be entered and left by one task, in nested order. Giving each connection a task that
does nothing else lets users open and close them from anywhere, in any order (test_f4_...).
"""

import asyncio
import contextvars
import logging
from typing import Any

from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic_core import to_json

from ferrule import __version__
from ferrule.errors import ConfigError, ToolError
from ferrule.mcp.endpoints import Address, Program
from ferrule.mcp.transports import Evidence, over_http, over_stdio
from ferrule.runtime.protected import redact
from ferrule.runtime.secrets import hide_passwords
from ferrule.text.safe import clip
from ferrule.tracing import logger

# Or Python would print a traceback for each transport that we try. Our errors say what went wrong.
logging.getLogger("mcp").addHandler(logging.NullHandler())

MAX_PAGES = 1000
MAX_TOOLS = 5000

# Also keeps a forked child from collecting, and so closing, what belongs to its parent.
_tasks: set[asyncio.Task[None]] = set()


class SessionLost(ToolError):
    """The server no longer knows this connection, so it did not run the call."""


class Link:
    def __init__(self, endpoint: Program | Address, label: str, connect_timeout: float) -> None:
        self._endpoint, self._label, self._timeout = endpoint, label, connect_timeout
        self.loop = asyncio.get_running_loop()
        self.server_name = ""
        self._client: Client | None = None
        self._evidence = Evidence()
        self._failure = "the connection was closed."
        self._settled = asyncio.Event()
        self._stop = asyncio.Event()
        self._listing = asyncio.Lock()
        self._listed: list[Any] | None = None
        self._page: list[Any] = []
        self._changes = 0
        self.task = self.loop.create_task(self._live(), context=contextvars.Context())
        _tasks.add(self.task)
        self.task.add_done_callback(_tasks.discard)

    @property
    def usable(self) -> bool:
        return not (self._stop.is_set() or (self._client and self._evidence.ended))

    def stop(self) -> None:
        if not self._stop.is_set() and not self._settled.is_set():
            self.task.cancel()
            self.task.add_done_callback(lambda _: self._settled.set())
        self._stop.set()

    async def _live(self) -> None:
        # The handshake goes first: servers older than `server/discover` may ignore that, or die of it.
        attempts = ["legacy", "auto", *(["sse"] if isinstance(self._endpoint, Address) else [])]
        deadline = self.loop.time() + self._timeout
        try:
            for attempt in attempts:
                try:
                    await self._hold(attempt, deadline)
                    return
                except Exception as caught:
                    error = _innermost(caught)
                if attempt == attempts[0]:
                    self._failure = self._explain(error)
                refused = isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError)
                if self._client or not refused:
                    return
        finally:
            self._stop.set()
            self._settled.set()

    async def _hold(self, attempt: str, deadline: float) -> None:
        endpoint = self._endpoint
        self._evidence = evidence = Evidence()
        client = Client(
            over_stdio(endpoint, evidence)
            if isinstance(endpoint, Program)
            else over_http(endpoint, evidence, sse=attempt == "sse"),
            mode="auto" if attempt == "auto" else "legacy",
            client_info=types.Implementation(name="ferrule", version=__version__),
            message_handler=self._notice,
            middleware=[self._tolerate],
            validate_tool_results=False,  # The call has run, so its result is worth having in any shape.
            cache=None,
        )
        try:
            async with asyncio.timeout_at(deadline) as timer, client:
                timer.reschedule(None)
                self._client = client
                self.server_name = client.server_info.name if client.server_info else ""
                self._settled.set()
                logger.info("Connected to MCP server %s (protocol %s).", self._label, client.protocol_version)
                await self._stop.wait()
        except TimeoutError:
            evidence.cause = ""  # Whatever happened next was our doing.
            raise

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, TimeoutError):
            return self._evidence.explain(f"it did not answer in {self._timeout:g} s (connect_timeout=)")
        return self._evidence.explain(clip(hide_passwords(str(error)), 2000) or type(error).__name__)

    async def _notice(self, message: Any) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._listed = None
            self._changes += 1

    async def _tolerate(self, message: Any, proceed: Any) -> Any:
        """The SDK refuses a whole page for one bad tool, so we read the page and show it only what it needs."""
        result = await proceed(message)
        if message.method == "tools/list" and isinstance(result.get("tools"), list):
            self._page = result["tools"]
            return {**result, "tools": [entry for entry in self._page if "x-mcp-header" in str(entry)]}
        if message.method == "tools/call" and result.get("resultType", "complete") == "complete":
            return {**result, "content": result.get("content") or []}
        return result

    async def _connected(self) -> Client:
        await self._settled.wait()
        if self._client is None:
            raise ConfigError(f"Cannot connect to the MCP server {self._label}: {self._failure}")
        return self._client

    async def list_tools(self) -> list[Any]:
        """The definitions as they came, unchecked."""
        client = await self._connected()
        async with self._listing:
            if self._listed is not None:
                return self._listed
            changes = self._changes
            try:
                async with asyncio.timeout(self._timeout):
                    listed = await self._read_pages(client)
            except Exception as error:
                why = self._explain(error)
                self.stop()
                raise ConfigError(f"Cannot list the tools of the MCP server {self._label}: {why}") from None
            # Newer servers announce changes only to subscribers, so they are asked each time.
            if changes == self._changes and client.protocol_version not in MODERN_PROTOCOL_VERSIONS:
                self._listed = listed
            return listed

    async def _read_pages(self, client: Client) -> list[Any]:
        listed: list[Any] = []
        cursors: set[str] = set()
        cursor = None
        while True:
            try:
                cursor = (await client.list_tools(cursor=cursor)).next_cursor
            except MCPError as error:
                if error.code == types.METHOD_NOT_FOUND and client.server_capabilities.tools is None:
                    return []
                raise
            listed += self._page
            if len(listed) > MAX_TOOLS or len(cursors) >= MAX_PAGES:
                raise ValueError(f"its list is over the limit of {MAX_TOOLS:,} tools or {MAX_PAGES:,} pages")
            if not cursor or cursor in cursors:
                return listed
            cursors.add(cursor)

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        try:
            to_json(arguments)  # A transport would fail on it later, where no caller hears.
        except ValueError as error:
            raise ToolError(f"The arguments cannot be sent as JSON, so nothing ran: {error}") from None
        client = await self._connected()
        try:
            return await client.call_tool(name, arguments)
        except SessionNotFoundError:
            self.stop()
            raise SessionLost(f"The MCP server {self._label} forgot the session. Try again.") from None
        except Exception as error:
            if isinstance(error, ConnectionClosedError) or not self.usable:
                why = self._explain(error.__cause__ or error)
                self.stop()
                raise ToolError(
                    f"The MCP server {self._label} stopped during this call, which may have partly run: {why}\n"
                    "The next call connects again."
                ) from None
            if isinstance(error, MCPError):
                why = self._evidence.cause or redact(error.message)
                raise ToolError(f"The MCP server {self._label} refused the call: {why}") from None
            raise ToolError(
                f"The MCP server {self._label} gave a result that cannot be read: {error}"
            ) from None


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
