"""Recorded exchanges with real providers: each reads right, and our follow-ups match the recorded ones."""

import base64
import json
import random

import msgspec
import pytest

from ferrule.codecs.anthropic import AnthropicCodec
from ferrule.codecs.base import Target
from ferrule.codecs.bedrock import BedrockCodec
from ferrule.codecs.chat import ChatCodec
from ferrule.codecs.failures import Failure
from ferrule.codecs.gemini import GeminiCodec
from ferrule.codecs.responses import ResponsesCodec
from ferrule.errors import ModelError
from ferrule.messages import AIMessage, HumanMessage, ToolMessage
from ferrule.models import Anthropic, Bedrock, Gemini, OpenAIChat, OpenAIResponses, Request
from tests.support.provider import Provider, Raw

PROTOCOLS = {
    "openai-chat": (OpenAIChat, ChatCodec, 44),
    "openai-responses": (OpenAIResponses, ResponsesCodec, 22),
    "anthropic": (Anthropic, AnthropicCodec, 21),
    "gemini": (Gemini, GeminiCodec, 23),
    "bedrock": (Bedrock, BedrockCodec, 18),
}


def load(test_data, protocol):
    folder = test_data / "wire-bedrock" if protocol == "bedrock" else test_data / "wire" / protocol
    paths = sorted(folder.glob("*.json"))
    assert len(paths) == PROTOCOLS[protocol][2]
    return {path.name[:3]: json.loads(path.read_text(encoding="utf-8")) for path in paths}


def body_of(exchange):
    response = exchange["response"]
    return (
        base64.b64decode(response["body"])
        if "eventstream" in response["content_type"]
        else response["body"].encode()
    )


def read(codec, pieces):
    reader = codec.reader(codec, Request([]))
    for piece in pieces:
        reader.feed(piece)
    return reader.finish()


def check(reply, exchange):
    expect, usage, source = exchange["expect"], reply.usage, exchange["source"]
    assert reply.content == expect["text"], source
    calls = [{"name": call["name"], "arguments": call["args"]} for call in reply.tool_calls]
    assert calls == expect["tool_calls"], source
    assert all(call["id"] and "error" not in call for call in reply.tool_calls), source
    # The recordings give each protocol's raw counts.
    inputs, outputs = usage.input_tokens, usage.output_tokens
    if exchange["protocol"].startswith(("anthropic", "bedrock")):
        inputs -= usage.cached_tokens + usage.cache_write_tokens
    if exchange["protocol"] == "gemini" or exchange["host"] == "google":
        outputs -= usage.reasoning_tokens
    assert (inputs, outputs) == (expect["input_tokens"] or 0, expect["output_tokens"] or 0), source


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_every_exchange_reads_right_over_http(test_data, protocol):
    for exchange in load(test_data, protocol).values():
        response, events = exchange["response"], []

        async def emit(event, events=events):
            events.append(event)

        headers = {"Content-Type": response["content_type"]}
        with Provider([Raw(body_of(exchange), response["status"], headers)]) as provider:
            model = PROTOCOLS[protocol][0]("m", provider.origin, "key", max_retries=0)
            attempt = model.generate(Request([HumanMessage("Hi")], stream=exchange["stream"]), emit)
            if exchange["expect"].get("error"):
                with pytest.raises(ModelError) as caught:
                    await attempt
                assert "protocol" not in str(caught.value)
                assert response["status"] in (200, caught.value.status)
                continue
            reply = await attempt
        check(reply, exchange)
        for kind, whole in (("text_delta", reply.content), ("reasoning_delta", reply.reasoning)):
            shown = "".join(event.text for event in events if event.type == kind)
            assert shown == (whole if exchange["stream"] else "")


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("largest", [1, 13, 900])
def test_every_exchange_reads_right_split_at_any_byte(test_data, protocol, largest):
    codec, chance = PROTOCOLS[protocol][1](Target("m")), random.Random(largest)
    for exchange in load(test_data, protocol).values():
        body, pieces, start = body_of(exchange), [], 0
        while start < len(body):
            pieces.append(body[start : (start := start + chance.randint(1, largest))])
        if exchange["expect"].get("error"):
            with pytest.raises(Failure):
                read(codec, pieces)
        else:
            check(read(codec, pieces), exchange)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_recorded_reply_that_ends_early_is_an_error(test_data, protocol):
    codec = PROTOCOLS[protocol][1](Target("m"))
    for exchange in load(test_data, protocol).values():
        body = body_of(exchange)
        for size in (0, 1, len(body) // 5, len(body) // 3):
            with pytest.raises(Failure):
                read(codec, [body[:size]])


def essence(value):
    """What a provider needs echoed, without the differences between two clients that are both right."""
    if isinstance(value, list):
        return [essence(item) for item in value]
    if isinstance(value, str):
        return value.translate(str.maketrans("’“”", '\'""'))  # The recorder folded these.
    if not isinstance(value, dict):
        return value
    kept = {key: essence(item) for key, item in value.items() if item not in (None, [], "")}
    for key in ("index", "prefix", "status"):
        kept.pop(key, None)
    if "arguments" in kept:
        kept["arguments"] = json.loads(kept["arguments"])
    if "thoughtSignature" in kept:  # It comes in either of base64's alphabets.
        kept["thoughtSignature"] = kept["thoughtSignature"].replace("-", "+").replace("_", "/")
    if kept.get("type") == "function_call" or "args" in kept or "pyd_ai" in kept.get("id", ""):
        kept.pop("id", None)
    return kept


def is_reply(item):
    return item.get("role") in ("assistant", "model") or item.get("type") in ("reasoning", "function_call")


# Two pairs are left out, where the recording client went its own way. After 023 it moved Groq's reasoning
# into the text, and after 056 it sent an item's id as the call's.
FOLLOW_UPS = {
    "openai-chat": ["006", "008", "010", "012", "015", "016", "029", "033", "043"],
    "openai-responses": ["047", "052", "054", "058", "060"],
    "anthropic": ["069", "072", "074", "075", "077", "079", "082", "084"],
    "gemini": ["090", "092", "093", "098", "101", "103", "105", "108"],
    "bedrock": ["003", "005", "008", "016"],
}


@pytest.mark.parametrize(("protocol", "number"), [(key, n) for key, row in FOLLOW_UPS.items() for n in row])
def test_follow_ups_agree_with_the_recorded_ones_after_a_reload(test_data, protocol, number):
    exchanges = load(test_data, protocol)
    first, second = exchanges[number], exchanges[f"{int(number) + 1:03}"]
    model = (
        first["request"]["body"].get("model")
        or first["request"]["path"].removesuffix("/converse").rpartition("/")[2]
    )
    codec = PROTOCOLS[protocol][1](Target(model))
    reply = read(codec, [body_of(first)])
    reply = msgspec.json.decode(msgspec.json.encode(reply), type=AIMessage)
    results = [ToolMessage("done", call["id"], call["name"]) for call in reply.tool_calls]
    sent = json.loads(
        codec.encode(Request([HumanMessage("Hi"), reply, *(results or [HumanMessage("More")])]))
    )

    field = next(name for name in ("messages", "input", "contents") if name in sent)
    recorded = second["request"]["body"][field][len(first["request"]["body"][field]) :]
    recorded = [item for item in recorded if essence(item) != {"role": "assistant"}]
    ours = sent[field][1:]
    count = sum(map(is_reply, ours))
    assert count
    assert essence(ours[:count]) == essence(recorded[:count])
    for mine, theirs in zip(ours[count:], recorded[count:], strict=False):
        for key in ("role", "type", "tool_call_id", "call_id"):
            assert mine.get(key) == theirs.get(key)
        if protocol == "anthropic":
            ids = [[block.get("tool_use_id") for block in turn["content"]] for turn in (mine, theirs)]
            assert ids[0] == ids[1]
