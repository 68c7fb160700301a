"""One request and its reply: bytes from the network into a codec's reader, and its events on to the sink."""

import asyncio
import contextlib

from ferrule.codecs.base import Reader
from ferrule.codecs.failures import Failure, Unreachable, read_failure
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
        return await net.post(url, headers, body, timeout=timeout, stream=stream)
    except net.FAILURES as error:
        raise _unreachable(error, url, timeout) from None


async def receive(response: net.Response, timeout: float | None, reader: Reader, emit: Emit) -> AIMessage:
    """Raises `Failure`. What the sink raises passes through, even where it looks like a network error."""
    stream = reader.request.stream
    try:
        status, content = response.status, response.content
        if status >= 400:
            said = b""
            with contextlib.suppress(*net.FAILURES):
                while len(said) < _MAX_ERROR_BYTES and (piece := await content.readany()):
                    said += piece
            raise read_failure(said, status, response.headers)
        if status >= 300:
            location = response.headers.get("Location", "").partition("?")[0]
            raise Failure(f"it redirects to {location}, and a key never follows", status=status)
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
