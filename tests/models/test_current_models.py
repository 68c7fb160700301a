"""An agent's main paths on today's models, against hosts that refuse what the real ones refuse."""

import io
import json

import pytest
from PIL import Image
from pydantic import BaseModel, create_model

from ferrule import Agent, Media, Tool, tool
from ferrule.codecs.profiles import EFFORTS, profile_of, successor_of
from ferrule.errors import ModelError
from ferrule.messages import HumanMessage
from ferrule.models import Anthropic, AzureOpenAI, Gemini, OpenAIChat, OpenAIResponses, Vertex, resolve_model
from tests.support.hosts import walk
from tests.support.provider import call, error

CLAUDES = [
    "anthropic:claude-sonnet-5-5",
    "bedrock:global.anthropic.claude-sonnet-5-5",
    "vertex:claude-sonnet-5-5",
]
ONE_OF_EACH = [
    *("openai:gpt-6-luna", "groq:qwen3", "gemini:gemini-3.8-flash", "vertex:gemini-3.8-flash"),
    *("bedrock:us.amazon.nova-pro-v1:0", "ollama:qwen3", *CLAUDES),
]
ALL = [
    *ONE_OF_EACH,
    *(
        "openai:gpt-6.3-astra",
        "openai:gpt-5.4",
        "openai:gpt-4.1",
        "gemini:gemini-3.5-flash",
        "gemini:gemma-4-31b-it",
    ),
    *(f"anthropic:claude-{name}" for name in ("sonnet-5-6", "sonnet-5", "opus-4-7", "haiku-4-5")),
]


@tool
def stock(sku: str) -> int:
    return 17


class Count(BaseModel):
    units: int


def picture(width=8, height=8, kind="PNG", mime=None, colour="red"):
    Image.new("RGB", (width, height), colour).save(saved := io.BytesIO(), kind)
    return Media(mime or f"image/{kind.lower()}", saved.getvalue(), name="shot")


def streamed(agent, prompt="Hi", session=None):
    with agent.stream(prompt, session) as events:
        notices = [event.text for event in events if event.type == "notice"]
    return events.result, notices


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("spec", ONE_OF_EACH)
def test_tools_a_schema_a_second_turn_and_changed_instructions(host, tmp_path, spec, stream):
    calls = ["Looking.", call("stock", sku="K7"), call("stock", sku="M2")]
    server = host(calls, "Not JSON", '{"units": 34}', call("stock", sku="K8"), '{"units": 17}')
    agent = Agent(spec, tools=[stock], output_schema=Count, instructions="Count.", store=tmp_path / "runs.db")
    for instructions, units in (("Count.", 34), ("Count again.", 17)):
        agent = agent.replace(instructions=instructions)
        result = streamed(agent, session="s")[0] if stream else agent.run("Hi", "s")
        assert result.output == Count(units=units)
    assert [message.content for message in result.messages if message.role == "tool"][-1] == "17"
    assert result.usage.input_tokens == 20
    assert server.rejections == []


@pytest.mark.parametrize("spec", ONE_OF_EACH)
def test_a_long_run_is_compacted_and_goes_on(host, spec):
    steps = iter([call("write", text="t " * 900) for _ in range(6)] + ["Done"])
    server = host(lambda body: "Wrote." if "Summarise" in json.dumps(body) else next(steps))
    agent = Agent(resolve_model(spec, context_window=2000), tools=tool(lambda text: "written", name="write"))
    assert agent.run("The exact task.").content == "Done"
    assert all(words in json.dumps(server.requests[-1]) for words in ("The exact task.", "Wrote."))
    assert set(server.rejections) <= {"the input length exceeds the context length"}


@pytest.mark.parametrize("second", ONE_OF_EACH)
def test_a_session_moves_to_a_model_without_tools(host, second):
    server = host(call("stock", sku="K7"), "Done", "Again")
    agent = Agent("openai:gpt-4.1", tools=[stock])
    agent.run("Hi", "s")
    assert agent.replace(model=second, tools=[]).run("More", "s").content == "Again"
    assert server.rejections == []


@pytest.mark.parametrize("spec", ALL)
def test_no_effort_temperature_or_forced_call_is_refused(host, spec):
    server = host(lambda body: call("stock", sku="K7"))
    for effort in (None, *EFFORTS):
        for choice in (None, "required"):
            model = resolve_model(spec, reasoning_effort=effort, temperature=0.2, tool_choice=choice)
            assert model.bind_tools([stock]).invoke("Hi").tool_calls
    assert server.rejections == []


@pytest.mark.parametrize(
    ("spec", "effort", "sent"),
    [
        ("anthropic:claude-opus-4-7", None, False),
        ("anthropic:claude-haiku-4-5", None, True),
        ("openai:gpt-6-luna", None, False),
        ("openai:gpt-6-luna", "none", True),
        ("openai:gpt-5.4", None, True),
    ],
)
def test_a_temperature_is_left_out_with_one_notice(host, spec, effort, sent):
    server = host(call("stock", sku="K7"), "Done", "Again")
    agent = Agent(resolve_model(spec, temperature=0.2, reasoning_effort=effort), tools=[stock])
    notices = streamed(agent)[1] + streamed(agent)[1]
    assert ["temperature" in body for body in server.requests] == [sent] * 3
    assert ["temperature" in text for text in notices] == [True] * (not sent)


@pytest.mark.parametrize(
    ("spec", "effort", "expected"),
    [
        ("anthropic:claude-sonnet-5", "none", {"type": "disabled"}),
        ("anthropic:claude-sonnet-5-5", "none", {"type": "between_tools"}),
        ("anthropic:claude-sonnet-5-6", "none", {"effort": "low"}),
        ("openai:gpt-6.3-astra", "none", {"effort": "low"}),
        ("gemini:gemini-3.8-flash", "none", {"thinkingLevel": "low"}),
        ("gemini:gemma-4-31b-it", "medium", {"thinkingLevel": "high"}),
        ("ollama:qwen3", "none", {"think": False}),
        ("ollama:gpt-oss:20b", "xhigh", {"think": "high"}),
        ("anthropic:claude-sonnet-5", None, {"max_tokens": 128_000}),
    ],
)
def test_an_effort_becomes_the_nearest_that_the_model_takes(host, spec, effort, expected):
    server = host("Done")
    resolve_model(spec, reasoning_effort=effort).invoke("Hi")
    assert any(expected.items() <= node.items() for node in walk(server.requests[0]))


def test_a_model_that_cannot_be_forced_to_call_is_asked_to(host):
    server = host(call("stock", sku="K7"), "Done")
    result, notices = streamed(Agent(Anthropic(tool_choice="stock"), tools=[stock]))
    assert ["calling the tool stock" in json.dumps(body) for body in server.requests] == [True, False]
    assert (result.content, len(notices), server.rejections) == ("Done", 1, [])


@pytest.mark.parametrize(
    ("spec", "behaves_as", "settings"),
    [
        ("azure:shop", "gpt-6.3-astra", {"temperature": 0, "reasoning_effort": "none"}),
        ("openai:gpt-7", "gpt-4.1", {"reasoning_effort": "high"}),
        ("anthropic:gateway-alias", "claude-sonnet-5-6", {"temperature": 0, "tool_choice": "required"}),
        ("anthropic:claude-haiku-7", "claude-haiku-4-5", {}),
        ("gemini:gemini-5", "gemini-3.8-flash", {"reasoning_effort": "max"}),
    ],
)
def test_what_a_host_refuses_is_left_out_and_remembered_for_the_model(host, spec, behaves_as, settings):
    server = host(*[call("stock", sku="K7"), "Done"] * 2, behaves_as=behaves_as)
    result, notices = streamed(Agent(resolve_model(spec, **settings), tools=[stock]))
    assert result.content == "Done"
    assert server.rejections and all(any(said in text for text in notices) for said in server.rejections)
    server.rejections.clear()
    assert Agent(resolve_model(spec, **settings), tools=[stock]).run("Hi").content == "Done"
    assert server.rejections == []


def test_a_change_that_did_not_help_is_not_remembered(serve):
    provider = serve(error(400, "'temperature' is not supported"), error(400, "No"), "Done")
    with pytest.raises(ModelError, match="No"):
        provider.model(temperature=0).invoke("Hi")
    provider.model(temperature=0).invoke("Hi")
    assert ["temperature" in body for body in provider.requests] == [True, False, True]


@pytest.mark.parametrize(
    ("build", "urls"),
    [
        (lambda: "openai:gpt-6-luna", ["https://api.openai.com/v1/responses"] * 2),
        (lambda: OpenAIChat("gpt-4.1"), ["https://api.openai.com/v1/chat/completions"] * 2),
        (
            lambda: OpenAIChat(),
            [f"https://api.openai.com/v1/{p}" for p in ("chat/completions", *["responses"] * 2)],
        ),
        (
            lambda: resolve_model("openai:gpt-4.1", base_url="https://gw.test/v1"),
            ["https://gw.test/v1/chat/completions"] * 2,
        ),
        (
            lambda: resolve_model("openai:gpt-4.1", extra_body={"seed": 1}),
            ["https://api.openai.com/v1/chat/completions"] * 2,
        ),
        (
            lambda: AzureOpenAI("gpt-6-luna", api="responses"),
            ["https://shop.openai.azure.com/openai/v1/responses"] * 2,
        ),
        (
            lambda: AzureOpenAI("gpt-6-luna", api_version="2024-10-21"),
            [
                "https://shop.openai.azure.com/openai/deployments/gpt-6-luna/chat/completions?api-version=2024-10-21"
            ]
            + ["https://shop.openai.azure.com/openai/v1/responses"] * 2,
        ),
    ],
)
def test_which_of_openais_protocols_is_used(host, build, urls):
    server = host(call("stock", sku="K7"), "Done")
    assert Agent(build(), tools=[stock]).run("Hi").content == "Done"
    assert server.urls == urls


def test_a_gateway_without_responses_shows_the_first_refusal(serve):
    provider = serve(error(400, "To use function tools, use /v1/responses."), error(404, "Not Found"))
    with pytest.raises(ModelError, match="To use function tools"):
        Agent(provider.model(), tools=[stock]).run("Hi")


@pytest.mark.parametrize(
    "words", ["Invalid image input", "The model does not support image format tiff", "Bad request"]
)
def test_a_complaint_about_one_image_does_not_blind_the_model(serve, words):
    provider = serve(error(400, words), "Done", "Done")
    for colour in ("red", "blue"):
        provider.model().invoke(HumanMessage("See", (picture(colour=colour),)))
    assert list(map(images_in, provider.requests)) == [1, 0, 1]


def test_a_session_from_chat_completions_goes_on_through_responses(host):
    server = host(call("stock", sku="K7"), "Done", call("stock", sku="M2"), "Again")
    agent = Agent(OpenAIChat("gpt-5.4"), tools=[stock])
    agent.run("Hi", "s")
    assert agent.replace(model="openai:gpt-5.4").run("More", "s").content == "Again"
    assert "K7" in json.dumps(server.requests[-1]["input"]) and server.rejections == []


def test_an_entra_token_is_fetched_for_every_attempt(host):
    server, tokens = host(error(503, "Busy"), "Done"), iter("abc")
    AzureOpenAI("gpt-6-luna", api="responses", azure_ad_token=lambda: next(tokens)).invoke("Hi")
    assert [headers["Authorization"] for headers in server.headers] == ["Bearer a", "Bearer b"]


@pytest.mark.parametrize("spec", CLAUDES)
def test_changed_instructions_cost_claude_only_its_stale_thinking(host, spec):
    server = host(lambda body: "Done")
    agent = Agent(spec, instructions="Be brief.")
    for instructions in ["Be brief."] * 2 + ["Be kind."] * 3:
        agent.replace(instructions=instructions).run("Hi", "s")
    assert (server.kept_thoughts, server.rejections) == ([0, 1, 0, 1, 2], [])


def test_stale_thinking_goes_for_good_where_the_host_cannot_drop_it(host):
    server = host(lambda body: "Done")
    agent = Agent(Anthropic(reasoning_effort="none"))
    for instructions in ["Be brief."] + ["Be kind."] * 3:
        agent.replace(instructions=instructions).run("Hi", "s")
    assert (server.kept_thoughts, len(server.rejections)) == ([0, 0, 1, 2], 1)


@pytest.mark.parametrize(
    "spec", ["openai:gpt-5-mini", "anthropic:claude-sonnet-4-5", "gemini:gemini-2.5-flash"]
)
def test_a_retired_model_is_called_that(host, spec):
    host()
    with pytest.raises(ModelError, match=f"retired.*such as {successor_of(spec.partition(':')[2])}"):
        resolve_model(spec).invoke("Hi")


@pytest.mark.parametrize("kind", [OpenAIChat, OpenAIResponses, Anthropic, Gemini, Vertex])
def test_the_defaults_are_current_and_have_a_price(host, kind):
    host("Done")
    assert successor_of(kind().id) is None
    assert kind().invoke("Hi").usage.cost > 0


@pytest.mark.parametrize(
    ("name", "like"),
    [
        ("gpt-7.1-nova", "gpt-6.3-astra"),
        ("openai/gpt-5.4-mini-2026-03-17", "gpt-5.4"),
        ("claude-opus-6", "claude-sonnet-5-6"),
        ("anthropic/claude-sonnet-5.5", "claude-sonnet-5-5"),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5"),
        ("claude-sonnet-4@20250514", "claude-opus-4-1"),
        ("claude-sonnet-5-20260601", "claude-sonnet-5"),
        ("models/gemini-helium", "gemini-4-neon"),
        ("my-gpt-4-clone", "unknown"),
    ],
)
def test_a_name_finds_its_model_or_its_familys_newest(name, like):
    assert profile_of(name) == profile_of(like)


@pytest.mark.parametrize(
    ("spec", "window"),
    [
        ("openai:gpt-6-luna", 922_000),
        ("openai:gpt-5.4-mini", 272_000),
        ("openai:gpt-7", 922_000),
        ("anthropic:claude-haiku-4-5", 200_000),
        ("anthropic:claude-opus-6", 1_000_000),
        ("bedrock:us.amazon.nova-micro-v1:0", 128_000),
        ("groq:never-heard-of", None),
        ("vllm:openai/gpt-oss-120b", None),
    ],
)
def test_the_window_is_what_a_request_may_hold(spec, window):
    assert resolve_model(spec).context_window == window


def images_in(body):
    marks = {"image_url", "inlineData", "image", "images", "media_type"}
    return sum(bool(node.keys() & marks) for node in walk(body))


@pytest.mark.parametrize("spec", ONE_OF_EACH)
@pytest.mark.parametrize(
    "image",
    [picture(9000, 40), picture(kind="JPEG", mime="image/png"), picture(kind="BMP"), picture(kind="GIF")],
    ids=["huge", "mislabelled", "bmp", "gif"],
)
def test_an_image_is_made_to_fit_before_it_is_sent(host, spec, image):
    server = host(call("look"), "Done")
    assert Agent(spec, tools=tool(lambda: image, name="look")).run("Hi").content == "Done"
    assert (images_in(server.requests[1]), server.rejections) == (1, [])


def test_a_heavy_image_is_scaled_down(host):
    Image.effect_noise((1500, 1000), 128).convert("RGB").save(saved := io.BytesIO(), "PNG", compress_level=0)
    server = host("Done")
    Anthropic().invoke(HumanMessage("See", (Media("image/png", saved.getvalue()),)))
    assert (images_in(server.requests[0]), server.rejections) == (1, [])


@pytest.mark.parametrize(
    "spec", ["deepseek:deepseek-v4-flash", "bedrock:us.amazon.nova-micro-v1:0", "ollama:qwen3"]
)
def test_a_model_that_cannot_see_gets_a_note_and_the_session_goes_on(host, spec):
    shots = iter([picture(), picture(colour="blue")])
    server = host(*[call("look"), "Done"] * 2, sees=False)
    agent = Agent(spec, tools=tool(lambda: next(shots), name="look"))
    result, notices = streamed(agent, session="s")
    assert (result.content, agent.run("More", "s").content) == ("Done", "Done")
    assert any("takes no images" in text for text in notices)
    assert json.dumps(server.requests[-1]).count("is not shown") == 2
    assert len(server.rejections) == 1


@pytest.mark.parametrize("bad_first", [True, False])
def test_only_the_file_that_a_host_refuses_becomes_a_note(host, bad_first):
    bad, server = Media("image/png", b"\x89PNG and then nothing"), host(lambda body: "Done")
    first, second = (bad, picture()) if bad_first else (picture(), bad)
    history = [HumanMessage("One", (first,)), ("assistant", "Seen"), HumanMessage("Two", (second,))]
    assert Anthropic().invoke(history).content == "Done"
    assert images_in(server.requests[-1]) == 1
    server.rejections.clear()
    Anthropic().invoke(history)
    assert server.rejections == []


@pytest.mark.parametrize(
    ("spec", "file", "reason"),
    [
        ("anthropic:claude-sonnet-5", Media("image/svg+xml", b"<svg/>"), "takes no image/svg+xml"),
        ("anthropic:claude-sonnet-5", Media("image/png"), "is empty"),
        ("anthropic:claude-sonnet-5", Media("image/png", picture(9000, 40).data[:200]), "is damaged"),
        ("ollama:qwen3", Media("application/pdf", b"%PDF-1.7"), "takes no documents"),
        ("bedrock:nova", Media("image/png", url="https://shop.test/a.png"), "https://shop.test/a.png"),
    ],
)
def test_a_file_that_cannot_be_sent_is_a_note_from_the_start(host, spec, file, reason):
    server = host("Done")
    resolve_model(spec).invoke(HumanMessage("See", (file,)))
    assert reason in json.dumps(server.requests[0])


def test_a_schema_beyond_claudes_limits_is_validated_here(host):
    wide = create_model("Wide", **{f"field{number}": (int | None, None) for number in range(17)})
    server = host('{"field3": "many"}', '{"field3": 3}')
    assert Agent(Anthropic(), output_schema=wide).run("Hi").output.field3 == 3
    assert server.rejections == []


def test_a_schema_that_is_too_large_costs_other_schemas_nothing(host):
    too_large = error(400, "The compiled grammar is too large, which would cause performance issues.")
    server = host(too_large, *['{"units": 1, "name": "a"}'] * 3)
    for schema in (Count, Count, create_model("Named", name=str)):
        Agent(Anthropic(), output_schema=schema).run("Hi")
    assert ["output_config" in body for body in server.requests] == [True, False, False, True]


EITHER = {
    "type": "object",
    "anyOf": [
        {"properties": {"id": {"type": "integer"}}, "required": ["id"]},
        {"$ref": "#/$defs/ByName"},
    ],
    "$defs": {"ByName": {"properties": {"name": {"type": "string"}}, "required": ["name"]}},
}


@pytest.mark.parametrize("spec", ONE_OF_EACH)
def test_alternatives_at_a_schemas_root_are_offered_and_still_checked(host, spec):
    found, server = [], host(call("find"), call("find", name="Mina"), "Done")
    Agent(spec, tools=[Tool("find", parameters=EITHER, handler=found.append)]).run("Hi")
    assert (found, server.rejections) == ([{"name": "Mina"}], [])
    assert any(node.get("properties", {}).keys() == {"id", "name"} for node in walk(server.requests[0]))


@pytest.mark.parametrize("spec", CLAUDES)
def test_names_that_claude_refuses_have_stand_ins_both_ways(host, spec):
    place = {"type": "object", "properties": {"城市": {"type": "string"}}, "required": ["城市"]}
    schema = {"type": "object", "properties": {"$filter": {"type": "string"}, "where": place}}
    found, written = [], {}

    def answer(body):
        if found:
            return "Done"
        (outer, _), (inner,) = (node["properties"] for node in walk(body) if "properties" in node)
        written.update({outer: "a eq 1", "where": {inner: "서울"}})
        return call("find", written)

    server = host(answer)
    Agent(spec, tools=[Tool("find", parameters=schema, handler=found.append)]).run("Hi")
    assert (found, server.rejections) == ([{"$filter": "a eq 1", "where": {"城市": "서울"}}], [])
    assert written in list(walk(server.requests[1]["messages"]))


def test_too_many_tools_point_to_tool_search(host):
    host()
    with pytest.raises(ModelError, match="ToolSearch"):
        Agent("openai:gpt-4.1", tools=[tool(lambda: 1, name=f"t{number}") for number in range(130)]).run("Hi")
