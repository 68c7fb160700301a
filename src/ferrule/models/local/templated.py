"""The profile of a model whose template has its own form for calls. The engine builds their grammar and parses them."""

import contextlib

import msgspec

from ferrule.codecs.base import Reader, Target
from ferrule.codecs.chat import ChatCodec
from ferrule.codecs.failures import Failure
from ferrule.codecs.turns import with_user_turns
from ferrule.errors import ModelError
from ferrule.events import Emit, ignore
from ferrule.messages import AIMessage
from ferrule.models.local import prompted, writing
from ferrule.models.local.engine import TEMPLATE_OPTIONS, Engine
from ferrule.protocols import Request


async def reply(engine: Engine, request: Request, emit: Emit) -> AIMessage:
    if request.tools and request.tool_choice not in (None, "auto"):
        # The engine's own grammar cannot name a tool, and lets a model that must call one talk for ever.
        return await prompted.reply(engine, request, emit)
    codec = ChatCodec(Target(engine.name, "local"))
    body = engine.process.metadata.defuse(msgspec.json.decode(codec.encode(with_user_turns(request))))
    turns = body["messages"]
    tools = body.get("tools", [])
    await engine.prepare(turns, tools=tools)
    if request.enforced_schema is None:
        shown = emit if request.stream and request.output_schema is None else ignore
        message = await _chat(engine, codec.reader(codec, request), shown, messages=turns, tools=tools)
        if message.tool_calls or request.output_schema is None:
            return message
        engine.max_tokens += message.usage.output_tokens
    # A grammar from the start would rule out calls, so the answer is written again once it has none.
    return await writing.answer(engine, await engine.render(turns, tools=tools), request, emit)


async def _chat(engine: Engine, reader: Reader, emit: Emit, **options: object) -> AIMessage:
    events = engine.events("/v1/chat/completions", parallel_tool_calls=True, **options, **TEMPLATE_OPTIONS)
    try:
        async with contextlib.aclosing(events):
            async for chunk in events:
                if "timings" in chunk:
                    engine.count(chunk["timings"])
                reader.feed(b"data: %b\n\n" % msgspec.json.encode(chunk))
                for event in reader.take_events():
                    await emit(event)
        message = reader.finish()
    except Failure as failure:
        raise ModelError(f"{engine.name} failed: {failure.message}. Try again.", retryable=True) from None
    for event in reader.take_events():
        await emit(event)
    for call in message.tool_calls:
        call["args"] = engine.process.metadata.restore(call["args"])
    return msgspec.structs.replace(message, usage=engine.usage)
