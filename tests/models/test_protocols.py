"""What each protocol sends and reads. These replies are written from the vendors' documents, not recorded."""

import json

import msgspec
import pytest
from pydantic import BaseModel

from ferrule import Agent, Media, Tool, tool
from ferrule.errors import ConfigError, ModelError
from ferrule.events import ignore
from ferrule.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from ferrule.models import Request, resolve_model
from tests.support.provider import Raw, call, chunk, error, sse

PROTOCOLS = ["openai", "openai-responses", "anthropic", "gemini"]


@tool
def stock(sku: str) -> int:
    return 17


def claude(*blocks, stop="end_turn"):
    return Raw({"content": blocks, "stop_reason": stop, "usage": {"input_tokens": 3, "output_tokens": 2}})


def claude_stream(*blocks, stop="tool_use"):
    usage = {"input_tokens": 3, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 7}
    events = [{"type": "message_start", "message": {"usage": usage}}]
    for index, (block, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    end = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 9}}
    return Raw(sse(*events, end, {"type": "message_stop"}))


def use(call_id, *pieces):
    deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    return {"type": "tool_use", "id": call_id, "name": "stock", "input": {}}, *deltas


def gemini(*parts, stop="STOP"):
    return {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": stop}]}


def response(*items, **fields):
    return Raw({"status": "completed", "output": items, **fields})


def said(text):
    return {
        "type": "message",
        "id": "msg_1",
        "role": "assistant",
        "content": [{"type": "output_text", "text": text}],
    }


def answer(name, text="Done"):
    replies = {
        "anthropic": claude({"type": "text", "text": text}),
        "gemini": Raw(gemini({"text": text})),
        "openai-responses": response(said(text)),
    }
    return replies.get(name, text)


@pytest.fixture
def send(serve):
    """The body that a model sends for a request."""

    async def send(spec, messages=None, tools=(), schema=None, choice=None, **settings):
        provider = serve(answer(spec.partition(":")[0]))
        model = resolve_model(spec if ":" in spec else f"{spec}:m", base_url=provider.url, **settings)
        await model.generate(Request(messages or [HumanMessage("Hi")], tools, False, choice, schema), ignore)
        return provider.requests[0]

    return send


def reloaded(reply):
    return msgspec.json.decode(msgspec.json.encode(reply), type=AIMessage)


def follow_up(reply):
    return ["Hi", reloaded(reply), *(ToolMessage("17", item["id"]) for item in reply.tool_calls)]


THINKING = {"type": "thinking", "thinking": "Two SKUs.", "signature": "c2ln"}
SIGNED = {
    "anthropic": claude(THINKING, {"type": "tool_use", "id": "t1", "name": "stock", "input": {"sku": "K7"}}),
    "gemini": Raw(
        gemini({"functionCall": {"name": "stock", "args": {"sku": "K7"}}, "thoughtSignature": "c2ln"})
    ),
    "openai-responses": response(
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln"},
        {
            "type": "function_call",
            "id": "fc_1",
            "call_id": "c1",
            "name": "stock",
            "arguments": '{"sku":"K7"}',
        },
    ),
    "openai": [
        {**call("stock", sku="K7"), "id": "functions.stock:0", "extra_content": {"signature": "c2ln"}}
    ],
}


@pytest.mark.parametrize("second", [*PROTOCOLS, "mistral", "deepseek"])
@pytest.mark.parametrize("first", PROTOCOLS)
def test_a_session_changes_provider_and_signatures_stay_with_their_model(serve, first, second):
    before, after = serve(SIGNED[first], answer(first)), serve(answer(second, "Again"))
    result = Agent(resolve_model(f"{first}:a", base_url=before.url), tools=[stock]).run("Hi")
    assert "c2ln" in json.dumps(before.requests[1])
    model = resolve_model(f"{second}:b", base_url=after.url).bind_tools([stock])
    assert model.invoke([*result.messages, "More"]).content == "Again"
    sent = json.dumps(after.requests[0])
    assert all(word in sent for word in ("K7", "17", "Done", "More"))
    assert "c2ln" not in sent
    assert ("thoughtSignature" in sent) == (second == "gemini")
    assert ("reasoning_content" in sent) == (second == "deepseek")
    if second in ("anthropic", "mistral", "openai-responses"):
        assert "functions.stock" not in sent


@pytest.mark.parametrize("name", PROTOCOLS)
def test_renamed_and_dropped_calls_and_edited_text_are_what_goes_back(serve, name):
    provider = serve(SIGNED[name], answer(name), answer(name))
    model = resolve_model(f"{name}:m", base_url=provider.url)
    reply = model.invoke("Hi")
    renamed = msgspec.structs.replace(reply, tool_calls=[{**reply.tool_calls[0], "id": "renamed"}])
    model.invoke(follow_up(renamed))
    model.invoke([*follow_up(msgspec.structs.replace(reply, tool_calls=[], content="Edited")), "More"])
    second, third = map(json.dumps, provider.requests[1:])
    assert (second.count("renamed"), second.count("stock"), "c2ln" in second) == (
        2,
        1 + (name == "gemini"),
        True,
    )
    assert ("Edited" in third, "stock" in third) == (True, False)


def test_reasoning_that_a_host_no_longer_takes_is_left_out(serve):
    refusal = error(400, "Invalid `signature` in `thinking` block. It is bound to a different conversation.")
    provider = serve(SIGNED["anthropic"], refusal, SIGNED["anthropic"], answer("anthropic"))
    assert (
        Agent(resolve_model("anthropic:m", base_url=provider.url), tools=[stock]).run("Hi").content == "Done"
    )
    assert ["c2ln" in json.dumps(body) for body in provider.requests] == [False, True, False, False]


def test_anthropic_streams_parallel_calls_between_its_thoughts(serve):
    thought = (
        {"type": "thinking", "thinking": ""},
        {"thinking": "Two "},
        {"thinking": "SKUs."},
        {"signature": "c2ln"},
    )
    hidden = {"type": "redacted_thinking", "data": "eA=="}
    text = {"type": "text", "text": ""}, {"text": "Looking."}
    provider = serve(
        claude_stream(thought, text, use("t1", "", '{"sk', 'u":"K7"}'), (hidden,), use("t2", "")),
        answer("anthropic"),
    )
    model = resolve_model("anthropic:m", base_url=provider.url)
    events = model.stream("Hi")
    assert [event.type for event in events] == ["reasoning_delta", "reasoning_delta", "text_delta"]
    usage = events.result.usage
    assert (usage.input_tokens, usage.cached_tokens, usage.cache_write_tokens, usage.output_tokens) == (
        50,
        40,
        7,
        9,
    )
    model.invoke([*follow_up(events.result), "And?"])
    _, reply, results = provider.requests[1]["messages"]
    first, second = {**use("t1")[0], "input": {"sku": "K7"}}, use("t2")[0]
    assert reply["content"] == [THINKING, {"type": "text", "text": "Looking."}, first, hidden, second]
    assert [block.get("tool_use_id") for block in results["content"]] == ["t1", "t2", None]


CUT_CALL = {
    "type": "function_call",
    "call_id": "c",
    "name": "stock",
    "arguments": '{"sku":"K',
    "status": "incomplete",
}


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("anthropic", claude_stream(use("t", '{"sku":"K'), stop="max_tokens")),
        ("anthropic", claude_stream(use("t"), stop="max_tokens")),
        ("anthropic", claude({**use("t")[0], "input": {"sku": "K"}}, stop="max_tokens")),
        ("openai-responses", response(CUT_CALL, incomplete_details={"reason": "max_output_tokens"})),
    ],
)
def test_in_other_protocols(serve, name, reply):
    message = resolve_model(f"{name}:m", base_url=serve(reply).url).invoke("Hi")
    assert (message.finish, message.tool_calls[0]["args"]) == ("length", {})
    assert "cut off" in message.tool_calls[0]["error"]


@pytest.mark.parametrize(
    ("name", "reply", "text"),
    [
        ("openai", Raw({"choices": [{"message": {"refusal": "No."}, "finish_reason": "stop"}]}), "No."),
        ("openai", Raw(sse(chunk(refusal="N"), chunk(refusal="o."), chunk("stop"))), "No."),
        ("openai", Raw(sse(chunk("content_filter"))), ""),
        (
            "openai-responses",
            response({**said(""), "content": [{"type": "refusal", "refusal": "No."}]}),
            "No.",
        ),
        ("anthropic", claude_stream(use("t", "{}"), stop="refusal"), ""),
        ("gemini", Raw({"promptFeedback": {"blockReason": "OTHER"}}), ""),
    ],
)
def test_refusals(serve, name, reply, text):
    message = resolve_model(f"{name}:m", base_url=serve(reply).url).invoke("Hi")
    assert (message.finish, message.content, message.tool_calls) == ("refusal", text, [])


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("anthropic", 'event: error\ndata: {"type":"error","error":{"message":"Broke"}}\n\n'),
        ("openai-responses", sse({"type": "error", "message": "Broke"})),
        ("openai-responses", sse({"type": "response.failed", "response": {"error": {"message": "Broke"}}})),
        ("gemini", sse(gemini({"text": "a"}, stop=None), {"error": {"code": 500, "message": "Broke"}})),
        ("gemini", sse(gemini({"text": "a"}, stop=None)) + '{\n "error": {\n  "message": "Broke"\n }\n}\n'),
    ],
)
def test_errors_inside_a_stream(serve, name, body):
    with pytest.raises(ModelError, match=r"failed.*: Broke"):
        list(resolve_model(f"{name}:m", base_url=serve(Raw(body)).url, max_retries=0).stream("Hi"))


def test_gemini_keeps_each_signature_on_its_part_and_results_in_order(serve):
    first, second = (
        {"functionCall": {"id": sku, "name": "stock", "args": {"sku": sku}}} for sku in ("K7", "M2")
    )
    rest = [{**first, "thoughtSignature": "YQ=="}, second, {"text": "", "thoughtSignature": "Yg=="}]
    parts = [
        {"text": "H", "thought": True},
        {"text": "m", "thought": True},
        {"text": "O"},
        {"text": "K"},
        *rest,
    ]
    provider = serve(Raw(sse(*(gemini(part, stop=None) for part in parts), gemini())), answer("gemini"))
    model = resolve_model("gemini:models/gemini-3-pro", base_url=provider.origin)
    events = model.stream("Hi")
    list(events)
    model.invoke(
        ["Hi", reloaded(events.result), ToolMessage("no", "M2", is_error=True), ToolMessage("17", "K7")]
    )
    assert provider.paths[0] == "/v1beta/models/gemini-3-pro:streamGenerateContent?alt=sse"
    _, reply, results = provider.requests[1]["contents"]
    assert reply["parts"] == [{"text": "Hm", "thought": True}, {"text": "OK"}, *rest]
    assert [part["functionResponse"] for part in results["parts"]] == [
        {"id": "K7", "name": "stock", "response": {"output": "17"}},
        {"id": "M2", "name": "stock", "response": {"error": "no"}},
    ]


def detail(**fields):
    return {"type": "reasoning.text", "index": 0, **fields}


SEALED = {"type": "reasoning.encrypted", "index": 0, "data": "eA=="}
CHUNKS = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]


@pytest.mark.parametrize(
    ("deltas", "echo"),
    [
        ([{"reasoning": "H"}, {"reasoning": "m."}], {"reasoning": "Hm."}),
        ([{"content": "<think>Hm.</th"}, {"content": "ink>\n"}], {"content": "<think>Hm.</think>\n\nOK"}),
        ([{"content": CHUNKS}], {"content": [*CHUNKS, {"type": "text", "text": "OK"}]}),
        (
            [
                {"reasoning": "H", "reasoning_details": [detail(text="H", signature="")]},
                {"reasoning_details": [detail(text="m."), detail(signature="c2ln"), SEALED, SEALED]},
            ],
            {"reasoning_details": [detail(text="Hm.", signature="c2ln"), SEALED, SEALED]},
        ),
    ],
    ids=["ollama", "minimax", "mistral", "openrouter"],
)
def test_chat_reasoning_goes_back_as_it_came(serve, deltas, echo):
    provider = serve(Raw(sse(*(chunk(**delta) for delta in deltas), chunk("stop", content="OK"))), "Done")
    reply = provider.model().invoke("Hi")
    assert (reply.reasoning, reply.content) == ("Hm.", "OK")
    provider.model().invoke([*follow_up(reply), "More"])
    assert provider.requests[1]["messages"][1] == {"role": "assistant", "content": "OK", **echo}


ODD_HISTORY = [
    SystemMessage("Be brief."),
    HumanMessage("One"),
    AIMessage(),
    HumanMessage(""),
    HumanMessage("Two"),
    AIMessage(" ", [{"id": "a|b" * 30, "name": "stock", "args": {}}]),
    ToolMessage("", "a|b" * 30, "stock", is_error=True),
    HumanMessage("Three"),
]


async def test_empty_and_consecutive_messages_are_made_acceptable(send):
    turns = (await send("anthropic", ODD_HISTORY))["messages"]
    assert [turn["role"] for turn in turns] == ["user", "assistant", "user"]
    assert all(
        block.get("text", "x").strip() and block.get("content", "x") for t in turns for block in t["content"]
    )
    turns = (await send("gemini", ODD_HISTORY))["contents"]
    assert [turn["role"] for turn in turns] == ["user", "model", "user", "user"]
    assert all(part.get("text", "x") for turn in turns for part in turn["parts"])
    items = (await send("openai-responses", ODD_HISTORY))["input"]
    assert len(items[-2]["call_id"]) <= 64
    messages = (await send("mistral", ODD_HISTORY))["messages"]
    assert "".join(message["role"][0] for message in messages) == "suauauatau"
    assert len(messages[-3]["tool_call_id"]) == 9


PNG, PDF = Media("image/png", b"PNG"), Media("application/pdf", b"PDF", name="a.pdf")
WITH_FILES = [
    HumanMessage("See", (PNG, PDF)),
    AIMessage("", [{"id": name, "name": "stock", "args": {}} for name in "ab"]),
    ToolMessage("one", "a", "stock", media=(PNG,)),
    ToolMessage("two", "b", "stock"),
]


async def test_images_and_pdfs_in_prompts_and_results(send):
    image_url, pdf_url = "data:image/png;base64,UE5H", "data:application/pdf;base64,UERG"
    messages = (await send("openai", WITH_FILES))["messages"]
    image = {"type": "image_url", "image_url": {"url": image_url}}
    assert messages[0]["content"][1:] == [
        image,
        {"type": "file", "file": {"filename": "a.pdf", "file_data": pdf_url}},
    ]
    assert [message["role"] for message in messages[2:]] == ["tool", "tool", "user"]
    assert messages[-1]["content"][1] == image

    items = (await send("openai-responses", WITH_FILES))["input"]
    assert items[0]["content"][2] == {"type": "input_file", "filename": "a.pdf", "file_data": pdf_url}
    assert items[3]["output"][1] == {"type": "input_image", "image_url": image_url, "detail": "auto"}

    turns = (await send("anthropic", WITH_FILES))["messages"]
    assert [block["type"] for block in turns[0]["content"]] == ["text", "image", "document"]
    source = {"type": "base64", "media_type": "image/png", "data": "UE5H"}
    assert turns[2]["content"][0]["content"][1] == {"type": "image", "source": source}

    turns = (await send("gemini", WITH_FILES))["contents"]
    assert turns[0]["parts"][2] == {"inlineData": {"mimeType": "application/pdf", "data": "UERG"}}
    assert [list(part) for turn in turns[2:] for part in turn["parts"]] == [["functionResponse"]] * 2 + [
        ["inlineData"]
    ]


def test_every_array_has_items_on_the_wire_and_validation_uses_the_original(serve):
    schema = {"type": "object", "properties": {"grid": {"type": "array", "items": {"type": "array"}}}}
    grids = []
    plot = Tool("plot", parameters=schema, handler=grids.append)
    provider = serve(
        Raw(gemini({"functionCall": {"name": "plot", "args": {"grid": [[1, "a"]]}}})), answer("gemini")
    )
    Agent(resolve_model("gemini:m", base_url=provider.url), tools=[plot]).run("Hi")
    sent = provider.requests[0]["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"]
    assert sent["properties"]["grid"]["items"] == {"type": "array", "items": {}}
    assert plot.parameters["properties"]["grid"]["items"] == {"type": "array"}
    assert grids == [{"grid": [[1, "a"]]}]


def shape(required=("a",), **fields):
    return {"type": "object", "properties": fields, "required": list(required)}


FORMAT_FIELDS = {"openai": "response_format", "openai-responses": "text", "anthropic": "output_config"}


@pytest.mark.parametrize(
    ("schema", "strict", "for_claude"),
    [
        (shape(a=shape(a={"type": "string"})), True, True),
        (shape(a={"type": "integer", "minimum": 1}), True, False),
        (shape((), a={"type": "string"}), False, True),
        (shape(a={"type": "object", "additionalProperties": {"type": "integer"}}), False, False),
        (shape(a={"type": "object"}), False, False),
        (shape(a={}), False, False),
        (shape(a={"oneOf": [{"type": "string"}]}), False, False),
    ],
)
async def test_a_schema_is_strict_only_where_that_keeps_its_meaning(send, schema, strict, for_claude):
    sent = (await send("openai", schema=schema))["response_format"]["json_schema"]
    assert sent["strict"] is strict
    assert sent["schema"]["additionalProperties"] is False if strict else sent["schema"] == schema
    assert (await send("openai-responses", schema=schema))["text"]["format"] == {
        "type": "json_schema",
        **sent,
    }
    assert ("output_config" in await send("anthropic", schema=schema)) is for_claude
    assert (await send("gemini", schema=schema))["generationConfig"]["responseJsonSchema"] == schema


@pytest.mark.parametrize("name", PROTOCOLS)
async def test_no_format_while_tools_may_be_called_or_for_other_roots(send, name):
    field, schema = FORMAT_FIELDS.get(name, "generationConfig"), shape(a={"type": "string"})
    assert field not in await send(name, tools=[stock], schema=schema)
    assert field not in await send(name, schema={"type": "array", "items": schema})
    assert field in await send(name, tools=[stock], schema=schema, choice="none")


def test_a_host_that_refuses_the_format_is_asked_without(serve):
    class Count(BaseModel):
        units: int

    provider = serve(
        error(400, "This model does not support response format `json_schema`."), '{"units": 17}'
    )
    assert Agent(provider.model(), output_schema=Count).run("Hi").output == Count(units=17)
    assert ["response_format" in body for body in provider.requests] == [True, False]


def test_a_host_that_wants_the_newer_limit_gets_it(serve):
    provider = serve(
        error(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead."), "Done"
    )
    provider.model(max_tokens=9).invoke("Hi")
    assert provider.requests[1]["max_completion_tokens"] == provider.requests[0]["max_tokens"] == 9


async def test_common_settings_in_each_protocol(send):
    settings = {"temperature": 0, "max_tokens": 4000, "reasoning_effort": "low"}

    async def check(spec, expected, **more):
        body = await send(spec, tools=[stock], **settings, **more)
        assert {key: body.get(key) for key in expected} == expected

    named = {"type": "function", "function": {"name": "stock"}}
    await check("openai", {**settings, "tool_choice": named}, tool_choice="stock")
    await check("groq", {"max_completion_tokens": 4000, "seed": 1, "temperature": None},
                extra_body={"seed": 1, "temperature": None})  # fmt: skip
    await check(
        "openai-responses", {"max_output_tokens": 4000, "reasoning": {"effort": "low", "summary": "auto"}}
    )
    await check("anthropic:claude-haiku-4-5", {"thinking": {"type": "enabled", "budget_tokens": 2000}})
    await check("anthropic:claude-opus-4-7", {"output_config": {"effort": "low"}, "temperature": None})
    await check("anthropic", {"thinking": None, "tool_choice": {"type": "any"}}, tool_choice="required")
    await check("anthropic", {"cache_control": {"type": "ephemeral"}})
    await check("anthropic", {"cache_control": None}, cache=False)
    await check("openrouter:anthropic/claude-opus-5", {"cache_control": {"type": "ephemeral"}})
    thinking = {"thinkingBudget": 1024, "includeThoughts": True}
    config = {"temperature": 0, "maxOutputTokens": 4000, "thinkingConfig": thinking, "topK": 3}
    await check(
        "gemini:gemini-2.5-pro", {"generationConfig": config}, extra_body={"generationConfig": {"topK": 3}}
    )
    with pytest.raises(ConfigError, match="Did you mean 'stock'"):
        await check("openai", {}, tool_choice="stok")


def test_a_forced_call_is_not_forced_again_after_its_result(serve):
    provider = serve(call("stock", sku="K7"), "Done")
    Agent(provider.model(tool_choice="required"), tools=[stock]).run("Hi")
    assert [body.get("tool_choice") for body in provider.requests] == ["required", None]


async def test_a_message_replaced_between_steps_is_encoded_anew(serve):
    provider, memo = serve(*["Done"] * 20), {}
    model = provider.model()
    for number in range(20):
        await model.generate(Request([HumanMessage(str(number))], memo=memo), ignore)
    assert [body["messages"][0]["content"] for body in provider.requests] == list(map(str, range(20)))
