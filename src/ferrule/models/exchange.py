"""One request and its reply: bytes from the network into a codec's reader, and its events on to the sink."""

import asyncio
import contextlib
import time

from ferrule.codecs.failures import Failure, Unreachable, read_failure
from ferrule.codecs.reader import Reader
from ferrule.events import Emit
from ferrule.messages import AIMessage
from ferrule.runtime import net

_MAX_ERROR_BYTES = 64 * 1024
_LINGER_SECONDS = 0.5


async def send(
    url: str, headers: dict[str, str], body: bytes, timeout: float | None, stream: bool
) -> net.Response:
    """Raises `Failure`. The response must go to `receive`."""
    try:
        response = await net.post(url, headers, body, timeout=timeout, stream=stream)
    except net.FAILURES as error:
        raise _unreachable(error, url, timeout) from None
    if response.status < 300:
        return response
    try:
        if response.status < 400:
            location = response.headers.get("Location", "").partition("?")[0]
            raise Failure(f"it redirects to {location}, and a key never follows", status=response.status)
        said = b""
        with contextlib.suppress(*net.FAILURES):
            async with asyncio.timeout(timeout):
                while len(said) < _MAX_ERROR_BYTES and (piece := await response.content.readany()):
                    said += piece
        raise read_failure(said, response.status, response.headers)
    finally:
        response.release()


async def receive(response: net.Response, timeout: float | None, reader: Reader, emit: Emit) -> AIMessage:
    """Raises `Failure`. What the sink raises passes through, even where it looks like a network error."""
    stream = reader.request.stream
    try:
        content = response.content
        progress, progressed_at = 0, time.monotonic()
        while not reader.done and not content.at_eof():
            try:
                piece = await content.readany()
            except net.FAILURES as error:
                raise _unreachable(error, str(response.url), timeout) from None
            try:
                reader.feed(piece)
            finally:
                # Text ahead of an error is shown, however the network happened to group the two.
                for event in reader.take_events() if stream else ():
                    await emit(event)
            # Comments and pings keep the connection's own timeout from ever firing.
            if reader.progress != progress:
                progress, progressed_at = reader.progress, time.monotonic()
            elif timeout and time.monotonic() - progressed_at > timeout:
                raise _unreachable(TimeoutError(), str(response.url), timeout)
        if not content.is_eof():
            # Only a connection that was read to its end is used again.
            with contextlib.suppress(*net.FAILURES):
                async with asyncio.timeout(_LINGER_SECONDS):
                    await content.wait_eof()
    finally:
        response.release()
    reply = reader.finish()
    for event in reader.take_events() if stream else ():
        await emit(event)
    return reply


def _unreachable(error: BaseException, url: str, timeout: float | None) -> Unreachable:
    text, retryable = net.explain(error, url, timeout)
    return Unreachable(text, retryable=retryable)
