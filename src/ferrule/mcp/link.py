"""One connection to a server, from its start to its end. Everything here runs on the MCP loop.

The SDK's client must be entered and left by one task, in nested order. Giving each connection a task that
does nothing else lets users open and close them from anywhere, in any order.
"""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from mcp import Client, types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic_core import to_json

from ferrule import __version__
from ferrule.errors import ConfigError, ToolError
from ferrule.mcp.endpoints import Address, Program
from ferrule.mcp.exchanges import Asked, Finished, Lost, Request
from ferrule.mcp.forms import CANCELLED, Reply, read_form
from ferrule.mcp.open_calls import OpenCalls, UnknownAsker
from ferrule.mcp.sign_in import SignIn
from ferrule.mcp.transports import FailureClues, over_http, over_stdio
from ferrule.runtime.protected import redact
from ferrule.runtime.secrets import hide_passwords
from ferrule.text.safe import clip
from ferrule.tracing import logger

# Without a handler, Python prints a traceback for each transport that we try. Our own errors say what went wrong.
logging.getLogger("mcp").addHandler(logging.NullHandler())

MAX_PAGES = 1000
MAX_TOOLS = 5000
MAX_ENTRIES = 100_000
_POLL_SECONDS = 0.25

# The loop holds tasks only weakly. In a forked child, collecting one would also close the parent's connection.
_tasks: set[asyncio.Task[None]] = set()


class SessionLost(ToolError):
    """The server no longer knows this connection, so it did not run the call."""


class _InputRequired(Exception):
    """Takes a server's question out of the SDK's hands. The SDK would wait in memory, and we must be able to pause."""

    def __init__(self, result: dict[str, Any]) -> None:
        self.result = result


class Link:
    def __init__(
        self, endpoint: Program | Address, label: str, connect_timeout: float, sign_in: SignIn | None
    ) -> None:
        self._sign_in = sign_in
        self._refusal: OAuthError | None = None
        self.calls = OpenCalls()
        self._endpoint, self._label, self._timeout = endpoint, label, connect_timeout
        self.loop = asyncio.get_running_loop()
        self.server_name = ""
        self._client: Client | None = None
        self._clues = FailureClues()
        self._failure = "the connection was closed."
        self._settled = asyncio.Event()
        self._stop = asyncio.Event()
        self._listing = asyncio.Lock()
        self._listed: list[Any] | None = None
        self._page: list[Any] = []
        self._changes = 0
        self.task = self.loop.create_task(self._run(), context=contextvars.Context())
        _tasks.add(self.task)
        self.task.add_done_callback(_tasks.discard)

    @property
    def usable(self) -> bool:
        return not (self._stop.is_set() or (self._client and self._clues.ended))

    def stop(self) -> None:
        if not self._stop.is_set() and not self._settled.is_set():
            self.task.cancel()
            self.task.add_done_callback(lambda _: self._settled.set())
        self._stop.set()

    async def _run(self) -> None:
        # The handshake goes first: servers older than `server/discover` may ignore that, or die of it.
        attempts = ["legacy", "auto", *(["sse"] if isinstance(self._endpoint, Address) else [])]
        deadline = self.loop.time() + self._timeout
        try:
            for attempt in attempts:
                try:
                    await self._connect_and_wait(attempt, deadline)
                    return
                except Exception as caught:
                    error = _innermost(caught)
                if refusal := _sign_in_error(error):
                    self._refusal = refusal
                    return
                if attempt == attempts[0]:
                    self._failure = self._explain(error)
                refused = isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError)
                if self._client or not refused:
                    return
        finally:
            self.calls.close()
            self._stop.set()
            self._settled.set()

    async def _connect_and_wait(self, attempt: str, deadline: float) -> None:
        endpoint = self._endpoint
        self._clues = clues = FailureClues()
        client = Client(
            over_stdio(endpoint, clues)
            if isinstance(endpoint, Program)
            else over_http(
                endpoint, self._sign_in.auth if self._sign_in else None, clues, sse=attempt == "sse"
            ),
            mode="auto" if attempt == "auto" else "legacy",
            client_info=types.Implementation(name="ferrule", version=__version__),
            message_handler=self._on_message,
            elicitation_callback=self._elicit,
            middleware=[self._adapt_result],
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
            clues.cause = ""  # The server ended because we stopped it, which explains nothing.
            raise

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, TimeoutError):
            return self._clues.explain(f"it did not answer in {self._timeout:g} s (connect_timeout=)")
        return self._clues.explain(clip(hide_passwords(str(error)), 2000) or type(error).__name__)

    async def _on_message(self, message: Any) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._listed = None
            self._changes += 1

    async def _elicit(self, context: Any, params: Any) -> types.ElicitResult | types.ErrorData:
        try:
            form = read_form(params.model_dump(by_alias=True, mode="json", exclude_none=True))
            return types.ElicitResult(**await self.calls.ask(form) or CANCELLED)
        except ConfigError as error:
            return types.ErrorData(code=types.INVALID_PARAMS, message=str(error))
        except UnknownAsker:
            message = (
                "The client cannot tell which call this question belongs to. Make the call again, alone."
            )
            return types.ErrorData(code=types.INVALID_REQUEST, message=message)

    async def _adapt_result(self, message: Any, proceed: Any) -> Any:
        """The SDK refuses a whole page for one bad tool, so we read the page and show it only what it needs."""
        result = await proceed(message)
        if isinstance(result, dict) and result.get("resultType") == "input_required":
            raise _InputRequired(result)
        if message.method == "tools/list" and isinstance(result.get("tools"), list):
            self._page = result["tools"]
            return {**result, "tools": [entry for entry in self._page if "x-mcp-header" in str(entry)]}
        if message.method == "tools/call" and result.get("resultType", "complete") == "complete":
            return {**result, "content": result.get("content") or []}
        return result

    async def _connected(self) -> Client:
        await self._settled.wait()
        if self._client is None:
            self._raise_for_sign_in(self._refusal)
            raise ConfigError(f"Cannot connect to the MCP server {self._label}: {self._failure}")
        return self._client

    def _raise_for_sign_in(self, error: BaseException | None) -> None:
        if self._sign_in and (refusal := _sign_in_error(error)):
            raise self._sign_in.explain(refusal) from None

    async def offers_resources(self) -> bool:
        return (await self._connected()).server_capabilities.resources is not None

    async def list_tools(self) -> list[Any]:
        """The definitions as they came, unchecked."""
        client = await self._connected()
        async with self._listing:
            if self._listed is not None:
                return self._listed
            changes = self._changes
            listed = await self._read_list("tools", client.list_tools, lambda page: self._page, MAX_TOOLS)
            # Newer servers announce changes only to subscribers, so they are asked each time.
            if changes == self._changes and client.protocol_version not in MODERN_PROTOCOL_VERSIONS:
                self._listed = listed
            return listed

    async def list_entries(self, kind: str) -> list[Any]:
        """`kind` is "resources", "resource_templates" or "prompts"."""
        fetch = getattr(await self._connected(), f"list_{kind}")
        return await self._read_list(kind, fetch, lambda page: getattr(page, kind), MAX_ENTRIES)

    async def _read_list(
        self, kind: str, fetch: Callable[..., Awaitable[Any]], entries: Callable[[Any], list[Any]], most: int
    ) -> list[Any]:
        listed: list[Any] = []
        cursors: set[str] = set()
        cursor = None
        try:
            async with asyncio.timeout(self._timeout):
                while True:
                    page = await fetch(cursor=cursor)
                    listed += entries(page)
                    if len(listed) > most or len(cursors) >= MAX_PAGES:
                        raise ValueError(
                            f"its list is over the limit of {most:,} {kind} or {MAX_PAGES:,} pages"
                        )
                    if not (cursor := page.next_cursor) or cursor in cursors:
                        return listed
                    cursors.add(cursor)
        except Exception as error:
            self._raise_for_sign_in(error)
            is_promised = kind == "tools" and self._client and self._client.server_capabilities.tools
            if isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND and not is_promised:
                return []
            why = self._explain(error)
            if kind == "tools" or isinstance(error, ConnectionClosedError | SessionNotFoundError):
                self.stop()
            raise ConfigError(f"Cannot list the {kind} of the MCP server {self._label}: {why}") from None

    async def send(
        self, request: Request, asked: Asked | None, replies: dict[str, Reply]
    ) -> Finished | Asked:
        """If the request is being sent again, `asked` has the server's questions and `replies` the answers."""
        try:
            to_json(request.arguments)  # Otherwise it would fail later, in a task that nobody awaits.
        except ValueError as error:
            raise ToolError(f"The arguments cannot be sent as JSON, so nothing ran: {error}") from None
        send = partial(getattr(await self._connected(), request.method), *request.arguments)
        if asked and asked.wants_answers:
            responses = {key: types.ElicitResult(**reply) for key, reply in replies.items()}
            send = partial(send, input_responses=responses, request_state=asked.state)
        try:
            return await self.calls.begin(partial(_until_it_asks, send))
        except Exception as error:
            raise self._call_failure(error) from None

    async def answer(self, ticket: str, reply: Reply) -> Finished | Asked | Lost:
        try:
            return await self.calls.answer(ticket, reply)
        except SessionNotFoundError:
            self.stop()
            return Lost()
        except Exception as error:
            raise self._call_failure(error) from None

    def _call_failure(self, error: Exception) -> Exception:
        if self._sign_in and (refusal := _sign_in_error(error)):
            return self._sign_in.explain(refusal)
        server = f"The MCP server {self._label}"
        if isinstance(error, SessionNotFoundError):
            self.stop()
            return SessionLost(f"{server} forgot the session. Try again.")
        if isinstance(error, ConnectionClosedError) or not self.usable:
            why = self._explain(error.__cause__ or error)
            self.stop()
            return ToolError(
                f"{server} stopped during this call, which may have partly run: {why}\n"
                "The next call connects again."
            )
        if isinstance(error, MCPError):
            return ToolError(f"{server} refused the call: {self._clues.cause or redact(error.message)}")
        return ToolError(f"{server} gave a result that cannot be read: {error}")


async def _until_it_asks(send: Callable[..., Awaitable[Any]]) -> Finished | Asked:
    while True:
        try:
            return Finished(await send())
        except MCPError as error:
            pages = error.data.get("elicitations") if isinstance(error.data, dict) else None
            if error.code != types.URL_ELICITATION_REQUIRED or not pages:
                raise
            return Asked({str(at): read_form(page) for at, page in enumerate(pages)}, wants_answers=False)
        except _InputRequired as stop:
            requests, state = stop.result.get("inputRequests") or {}, stop.result.get("requestState")
        for request in requests.values():
            if request["method"] != "elicitation/create":
                raise ValueError(f"it asks for {request['method']}, which Ferrule does not offer")
        if requests:
            return Asked(
                {key: read_form(request["params"]) for key, request in requests.items()}, state=state
            )
        await asyncio.sleep(_POLL_SECONDS)  # It is not ready yet. The call's timeout ends this.
        send = partial(send, input_responses=None, request_state=state)


def _sign_in_error(error: BaseException | None) -> OAuthError | None:
    return next((each for each in (error, error and error.__cause__) if isinstance(each, OAuthError)), None)


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
