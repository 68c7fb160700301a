"""The SDK's transports, with a record of why they ended.

A local server runs under the keeper, because the SDK alone leaves it running when this process is killed, and
tells neither its exit code nor its last output.
"""

import asyncio
import io
import os
import shutil
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from pydantic import ValidationError

from ferrule.mcp.endpoints import MAX_MESSAGE_BYTES, TOO_LARGE, Address, Program
from ferrule.runtime.output import Output
from ferrule.runtime.process import while_we_live
from ferrule.runtime.protected import protect_key, redact
from ferrule.runtime.threads import in_thread
from ferrule.sandbox.environment import child_environment

_SHOWN_CHARS = 2000
_LAST_OUTPUT_SECONDS = 4


@dataclass
class FailureClues:
    """What a transport knows about a failure."""

    cause: str = ""
    output: Output = field(default_factory=Output)
    ended: bool = False

    def explain(self, otherwise: str) -> str:
        said = self.output.tail(_SHOWN_CHARS)
        cause = redact(self.cause or otherwise).rstrip(".")
        return f"{cause}. Its last output:\n{said}" if said else f"{cause}."


@asynccontextmanager
async def over_stdio(program: Program, clues: FailureClues) -> AsyncIterator[tuple[Any, Any]]:
    server = _parameters(program)
    errors, far_end = os.pipe()
    reader = threading.Thread(target=_read_errors, args=(errors, clues), daemon=True)
    reader.start()
    deliver, delivered = anyio.create_memory_object_stream[Any]()

    async def pass_on(incoming: Any) -> None:
        with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            async for item in incoming:
                if isinstance(item, ValidationError):  # A line that is no message, such as a banner.
                    clues.output.add(f"{item.errors()[0]['input']}\n".encode(errors="replace"))
                else:
                    await deliver.send(item)
        await in_thread(reader.join, _LAST_OUTPUT_SECONDS)
        clues.cause, clues.ended = "it ended", True
        deliver.close()

    with open(far_end, "w") as log, deliver, delivered:
        async with stdio_client(server, log) as (incoming, outgoing):
            log.close()
            task = asyncio.create_task(pass_on(incoming))
            try:
                yield delivered, outgoing
            finally:
                task.cancel()


def _parameters(program: Program) -> StdioServerParameters:
    env = child_environment(program.env, minimal=True)
    name, *arguments = program.argv
    if not os.path.isdir(program.cwd):
        raise OSError(f"its working folder {program.cwd} does not exist")
    wanted = os.path.join(program.cwd, os.path.expanduser(name)) if os.path.dirname(name) else name
    found = shutil.which(wanted, path=env.get("PATH"))
    if found is None:
        raise OSError(f"the program {name!r} was not found, or is not executable")
    command, *args = while_we_live([os.path.abspath(found), *arguments])
    return StdioServerParameters(command=command, args=args, env=env, cwd=program.cwd)


def _read_errors(fd: int, clues: FailureClues) -> None:
    with io.FileIO(fd) as pipe:
        while chunk := pipe.read(1 << 16):
            clues.output.add(chunk)


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: Any, clues: FailureClues) -> None:
        self._stream, self._clues = stream, clues

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                self._clues.cause = TOO_LARGE
                raise httpx2.ReadError(TOO_LARGE)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


@asynccontextmanager
async def over_http(
    address: Address, auth: httpx2.Auth | None, clues: FailureClues, *, sse: bool
) -> AsyncIterator[tuple[Any, Any]]:
    """Streamable HTTP, or with `sse` the transport that it replaced."""

    async def protect(request: httpx2.Request) -> None:
        """A server may echo its token, in an error or in a result."""
        protect_key(request.headers.get("authorization", "").partition(" ")[2])

    async def inspect(response: httpx2.Response) -> None:
        if "text/event-stream" not in response.headers.get("content-type", ""):
            response.stream = _Bounded(response.stream, clues)
        if response.request.method == "POST":
            status = response.status_code
            advice = "; pass a valid key in headers=" if status in (401, 403) else ""
            if status in (404, 405) and response.request.url.path == "/":
                advice = "; the address may lack its path, which is often /mcp"
            clues.cause = f"it answered HTTP {status}{advice}" if status > 400 else ""

    def client(*args: Any, **kwargs: Any) -> httpx2.AsyncClient:
        # No timeouts of its own: those of the toolkit cover connecting and each call.
        hooks: Any = {"request": [protect], "response": [inspect]}
        return httpx2.AsyncClient(headers=address.headers, auth=auth, timeout=None, event_hooks=hooks)

    url, limit = address.url, MAX_MESSAGE_BYTES
    if sse:
        async with sse_client(url, httpx_client_factory=client, max_sse_event_size=limit) as streams:
            yield streams
    else:
        async with (
            client() as http,
            streamable_http_client(url, http_client=http, max_sse_event_size=limit) as streams,
        ):
            yield streams
