"""A request's stop sequences, applied to the reply, since not every model takes them."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from ferrule.events import Emit, Event, TextDelta
from ferrule.messages import AIMessage
from ferrule.protocols import Request


async def until_stop(
    request: Request, emit: Emit, generate: Callable[[Emit], Awaitable[AIMessage]]
) -> AIMessage:
    """The reply and its stream, up to the first stop sequence."""
    stops = [text for text in (request.sampling or {}).get("stop") or () if text]
    if not stops:
        return await generate(emit)
    held, has_stopped, longest = "", False, max(map(len, stops))

    def first_stop(text: str) -> int | None:
        return min((at for stop in stops if (at := text.find(stop)) >= 0), default=None)

    async def watch(event: Event) -> None:
        nonlocal held, has_stopped
        if not isinstance(event, TextDelta):
            await emit(event)
        elif not has_stopped:
            text = held + event.text
            at = first_stop(text)
            has_stopped = at is not None
            if at is None:  # Its end may be the start of a sequence.
                at = max(len(text) - longest + 1, 0)
            held = text[at:]
            if at:
                await emit(TextDelta(text[:at]))

    reply = await generate(watch)
    if held and not has_stopped:
        await emit(TextDelta(held))
    end = first_stop(reply.content)
    return reply if end is None else replace(reply, content=reply.content[:end], tool_calls=[], finish="stop")
