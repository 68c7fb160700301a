"""The SDK's message streams over a child process or HTTP, with a record of why they ended.

The SDK's own stdio transport tells neither the exit code nor the error output, has no limit on a line, and
leaves the server running when this process is killed. So a server runs under the sandbox's keeper instead.
"""

import asyncio
import json
import os
import shutil
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCMessage, jsonrpc_message_adapter

from ferrule.mcp.endpoints import MAX_MESSAGE_BYTES, TOO_LARGE, Address, Program
from ferrule.runtime.protected import redact
from ferrule.sandbox.environment import child_environment
from ferrule.sandbox.process import Launch, under_keeper
from ferrule.text.safe import storable

_KEPT_BYTES = 32 * 1024  # More than is shown, so that a key is redacted whole.
_SHOWN_CHARS = 2000
_EXIT_SECONDS = 1
_STOP_SECONDS = 4


@dataclass
class Evidence:
    """What a transport knows about a failure."""

    cause: str = ""
    output: bytes = b""
    ended: bool = False

    def add(self, chunk: bytes) -> None:
        self.output = (self.output + chunk[-_KEPT_BYTES:])[-_KEPT_BYTES:]

    def explain(self, otherwise: str) -> str:
        said = redact(self.output.decode(errors="replace")).strip()[-_SHOWN_CHARS:]
        cause = redact(self.cause or otherwise).rstrip(".")
        return f"{cause}. Its last output:\n{said}" if said else f"{cause}."


@asynccontextmanager
async def over_stdio(program: Program, evidence: Evidence) -> AsyncIterator[tuple[Any, Any]]:
    lifeline, far_end = socket.socketpair()
    with lifeline:
        with far_end:
            process = await _start(program, far_end.fileno())
        assert process.stdin
        deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, pending = anyio.create_memory_object_stream[SessionMessage]()
        errors = asyncio.create_task(_read_errors(process, evidence))
        tasks = [
            errors,
            asyncio.create_task(_read(process, deliver, errors, evidence)),
            asyncio.create_task(_write(process.stdin, pending)),
        ]
        try:
            yield incoming, outgoing
        finally:
            for stream in (deliver, incoming, outgoing, pending):
                stream.close()
            try:
                process.stdin.close()  # The protocol's way to ask a server to leave.
                await _exit(process, _EXIT_SECONDS)
            finally:
                with suppress(OSError):
                    lifeline.shutdown(socket.SHUT_RDWR)  # Closing would not do: a fork may hold a copy.
                if not await _exit(process, _STOP_SECONDS):
                    with suppress(ProcessLookupError):
                        process.kill()
                for task in tasks:
                    task.cancel()


async def _start(program: Program, lifeline: int) -> asyncio.subprocess.Process:
    env = get_default_environment() | child_environment(program.env, minimal=True)
    name, *arguments = program.argv
    if not os.path.isdir(program.cwd):
        raise OSError(f"its working folder {program.cwd} does not exist")
    wanted = os.path.join(program.cwd, os.path.expanduser(name)) if os.path.dirname(name) else name
    found = shutil.which(wanted, path=env.get("PATH"))
    if found is None:
        raise OSError(f"the program {name!r} was not found, or is not executable")
    argv, fds = [os.path.abspath(found), *arguments], []
    if sys.platform != "win32":
        argv, fds = under_keeper(Launch(argv, lifeline, [])), [lifeline]
    pipe = asyncio.subprocess.PIPE
    return await asyncio.create_subprocess_exec(
        *argv,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        env=env,
        cwd=program.cwd,
        pass_fds=fds,
        start_new_session=True,  # Ctrl-C stops a turn, not the server.
        limit=MAX_MESSAGE_BYTES,
    )


async def _exit(process: asyncio.subprocess.Process, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await process.wait()
    return process.returncode is not None


async def _read_errors(process: asyncio.subprocess.Process, evidence: Evidence) -> None:
    while process.stderr and (chunk := await process.stderr.read(_KEPT_BYTES)):
        evidence.add(chunk)


async def _read(
    process: asyncio.subprocess.Process, deliver: Any, errors: asyncio.Task[None], evidence: Evidence
) -> None:
    assert process.stdout
    with deliver, suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
        try:
            async for line in process.stdout:
                try:
                    message = _parse(line)
                except (ValueError, RecursionError):
                    evidence.add(line)  # Many servers print a banner.
                else:
                    await deliver.send(SessionMessage(message))
        except ValueError:
            evidence.cause = TOO_LARGE
        else:
            await asyncio.wait([errors], timeout=_STOP_SECONDS)
            if await _exit(process, _STOP_SECONDS):
                evidence.cause = f"it ended with exit code {process.returncode}"
        evidence.ended = True
    while await process.stdout.read(_KEPT_BYTES):  # A full pipe would keep the process from ending.
        pass


def _parse(line: bytes) -> JSONRPCMessage:
    try:
        return jsonrpc_message_adapter.validate_json(line, by_name=False)
    except ValueError:
        # A lost reply is a call that waits for its timeout. So forgive a stray print before the message,
        # bytes that are not UTF-8, and the half of an emoji that JavaScript leaves when it cuts a string.
        value = json.loads(line[line.index(b'{"') :].decode(errors="replace"))
        return jsonrpc_message_adapter.validate_json(
            storable(json.dumps(value, ensure_ascii=False)), by_name=False
        )


async def _write(stdin: asyncio.StreamWriter, pending: Any) -> None:
    with suppress(anyio.ClosedResourceError):
        async for item in pending:
            # One bad message must not stop the rest, and the reader reports a death with its exit code.
            with suppress(OSError, ValueError):
                stdin.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
                await stdin.drain()


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: Any, evidence: Evidence) -> None:
        self._stream, self._evidence = stream, evidence

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                self._evidence.cause = TOO_LARGE
                raise httpx2.ReadError(TOO_LARGE)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


@asynccontextmanager
async def over_http(address: Address, evidence: Evidence, *, sse: bool) -> AsyncIterator[tuple[Any, Any]]:
    """Streamable HTTP, or with `sse` the transport that it replaced."""

    async def inspect(response: httpx2.Response) -> None:
        if "text/event-stream" not in response.headers.get("content-type", ""):
            response.stream = _Bounded(response.stream, evidence)
        if response.request.method == "POST":
            status = response.status_code
            advice = "; pass a valid key in headers=" if status in (401, 403) else ""
            evidence.cause = f"it answered HTTP {status}{advice}" if status > 400 else ""

    def client(*args: Any, **kwargs: Any) -> httpx2.AsyncClient:
        # No timeouts of its own: those of the toolkit cover connecting and each call.
        return httpx2.AsyncClient(headers=address.headers, timeout=None, event_hooks={"response": [inspect]})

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
