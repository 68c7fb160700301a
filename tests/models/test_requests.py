"""What one request may bring: its own sampling, names on messages, any order of turns, and a schema."""

import json
from typing import Literal, TypedDict

import pytest
from pydantic import BaseModel

from ferrule import Agent
from ferrule.errors import OutputError
from ferrule.graph import END, START, MessagesState, StateGraph
from ferrule.messages import AIMessage, HumanMessage, SystemMessage
from ferrule.models import Fallback, OpenAIChat, Request, resolve_model
from ferrule.server import create_app
from ferrule.testing import ScriptedModel
from tests.models.test_current_models import CLAUDES, ONE_OF_EACH, stock
from tests.support.hosts import walk
from tests.support.provider import call, error
from tests.support.server import running

SAMPLING = {"temperature": 1.5, "top_p": 0.5, "max_tokens": 50, "stop": ["END"], "seed": 7}


async def ask(model, sampling, stream=False):
    events = []

    async def keep(event):
        events.append(event)

    return await model.generate(Request([HumanMessage("Hi")], stream=stream, sampling=sampling), keep), events


def sent(server):
    """The fields of the last request, wherever the protocol nests them."""
    return {key: value for node in walk(server.requests[-1]) for key, value in node.items()}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (
            "groq:qwen3",
            {"temperature": 1.5, "top_p": 0.5, "max_completion_tokens": 50, "stop": ["END"], "seed": 7},
        ),
        (
            "mistral:small",
            {"temperature": 1.5, "top_p": 0.5, "max_tokens": 50, "random_seed": 7, "seed": None},
        ),
        (
            "openai:gpt-4.1",
            {"temperature": 1.5, "top_p": 0.5, "max_output_tokens": 50, "stop": None, "seed": None},
        ),
        ("openai:gpt-6-luna", {"temperature": None, "top_p": None, "max_output_tokens": 50}),
        (
            "anthropic:claude-haiku-4-5",
            {"temperature": 1, "top_p": None, "max_tokens": 50, "stop_sequences": ["END"]},
        ),
        ("anthropic:claude-sonnet-5-5", {"temperature": None, "top_p": None, "max_tokens": 50}),
        (
            "bedrock:us.amazon.nova-pro-v1:0",
            {"temperature": 1, "topP": 0.5, "maxTokens": 50, "stopSequences": ["END"]},
        ),
        ("gemini:gemini-3.8-flash", {"temperature": 1.5, "topP": 0.5, "maxOutputTokens": 50, "seed": 7}),
        ("ollama:qwen3", {"temperature": 1.5, "top_p": 0.5, "num_predict": 50, "seed": 7}),
    ],
)
async def test_sampling_holds_for_one_request_and_only_lowers_the_limit(host, spec, expected):
    server = host(lambda body: "Hello.")
    model = Fallback([resolve_model(spec, temperature=0.1, max_tokens=100)]).bind_tools([stock])
    await ask(model, None)
    own = server.requests[-1]
    await ask(model, SAMPLING)
    assert {key: sent(server).get(key) for key in expected} == expected
    for sampling in (None, {"max_tokens": 10**9}):
        await ask(model, sampling)
        assert server.requests[-1] == own
    assert len(server.requests) == 4


async def test_sampling_goes_over_extra_body_except_what_that_removes(host):
    server = host("Hello.")
    await ask(resolve_model("groq:m", extra_body={"top_p": 0.9, "max_tokens": 20, "seed": None}), SAMPLING)
    assert [sent(server).get(key) for key in ("top_p", "max_tokens", "max_completion_tokens", "seed")] == [
        0.5,
        20,
        None,
        None,
    ]


@pytest.mark.parametrize(("tokens", "budget"), [(500, None), (3000, 1500)])
async def test_claude_thinks_within_the_requests_limit(host, tokens, budget):
    server = host("Hello.")
    await ask(resolve_model("anthropic:claude-haiku-4-5", reasoning_effort="high"), {"max_tokens": tokens})
    assert sent(server).get("budget_tokens") == budget


async def test_a_setting_that_the_host_refuses_is_left_out_with_a_notice(host):
    server = host(error(400, "Unsupported parameter: 'seed' is not supported with this model."), "Hello.")
    _, events = await ask(resolve_model("groq:m"), SAMPLING)
    assert "seed" not in sent(server) and sent(server)["top_p"] == 0.5
    assert any("takes no seed" in event.text for event in events)


@pytest.mark.parametrize(
    ("stop", "kept"), [("two th", "one "), ("\n", "one two three"), ("five!", "one two three\nfive")]
)
async def test_a_reply_ends_at_a_stop_sequence_that_the_protocol_lacks(host, stop, kept):
    host("one two three\nfive")
    reply, events = await ask(resolve_model("openai:gpt-6-luna"), {"stop": [stop]}, stream=True)
    assert reply.content == "".join(event.text for event in events) == kept


NAMED = [
    SystemMessage("Be brief.", name="rules"),
    HumanMessage("Hi", name="mina"),
    AIMessage("Hm", name="Web Researcher"),
]


@pytest.mark.parametrize("spec", [*ONE_OF_EACH, "mistral:small"])
def test_names_go_only_to_hosts_that_take_them(host, spec):
    server = host("Hello.")
    assert resolve_model(spec).invoke(NAMED).content == "Hello."
    names = [node["name"] for node in walk(server.requests[0]) if "name" in node]
    assert [name[:14] for name in names] == (["rules", "mina", "Web_Researcher"] if "groq" in spec else [])


def test_names_are_left_out_once_a_host_refuses_them(host):
    server = host(error(400, "messages.1.name: Extra inputs are not permitted"), "Hello.")
    assert resolve_model("groq:m").invoke(NAMED).content == "Hello."
    assert "name" not in sent(server)


def test_names_are_kept_in_the_journal(tmp_path):
    model = ScriptedModel([AIMessage("Hello.", name="helper"), "Bye."])
    Agent(model, store=tmp_path / "runs.db").run([{"role": "user", "content": "Hi", "name": "mina"}], "s")
    later = Agent(model, store=tmp_path / "runs.db").run("Bye", "s")
    assert [message.name for message in later.messages] == ["mina", "helper", None, None]


@pytest.mark.parametrize("spec", [*ONE_OF_EACH, "mistral:small"])
def test_one_agent_node_after_another(host, spec):
    server = host("A draft.", call("stock", sku="K7"), "Checked.")
    builder = StateGraph(MessagesState)
    builder.add_node("write", Agent(spec, tools=[stock])).add_node("check", Agent(spec, tools=[stock]))
    graph = builder.add_edge(START, "write").add_edge("write", "check").add_edge("check", END).compile()
    state = graph.invoke({"messages": [AIMessage("Welcome."), HumanMessage("Write.")]})
    assert [m.content for m in state["messages"]] == ["Welcome.", "Write.", "A draft.", "", "17", "Checked."]
    for body in server.requests:
        turns = body.get("messages") or body.get("contents") or body["input"]
        assert turns[0]["role"] == "user" and turns[-1].get("role") not in ("assistant", "model")
    if spec in CLAUDES:
        assert server.kept_thoughts == [0, 1, 2]


class Route(TypedDict):
    next: Literal["a", "b"]


class Count(BaseModel):
    units: int


@pytest.mark.parametrize("spec", ONE_OF_EACH)
def test_structured_output_is_enforced_and_validated(host, spec):
    server = host('{"units": "many"}', '{"units": 3}')
    model = resolve_model(spec).bind_tools([stock]).with_structured_output(Count)
    assert model.invoke([("system", "Count."), ("user", "How many?")]) == Count(units=3)
    assert sent(server).keys() & {"response_format", "format", "responseJsonSchema", "textFormat"}
    assert "does not fit the schema: units" in json.dumps(server.requests[1])


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        (['{"next": "c"}'] * 3, "3 tries"),
        ([AIMessage('{"ne', finish="length")], "max_tokens"),
        ([AIMessage(finish="refusal")], "refused"),
    ],
)
async def test_structured_output_that_never_fits(replies, message):
    with pytest.raises(OutputError, match=message):
        await ScriptedModel(replies).with_structured_output(Route).ainvoke("Where?")


async def test_a_served_clients_sampling_reaches_the_host(serve):
    provider = serve("One. Two.")
    agent = Agent(OpenAIChat("m", provider.url, temperature=0.9, max_tokens=100))
    async with running(create_app(agent)) as client:
        body = {"model": "agent", "messages": [{"role": "user", "content": "Hi"}]}
        reply = await client.post("/v1/chat/completions", **body, temperature=0, max_tokens=500, stop=" Two")
        assert reply["choices"][0]["message"]["content"] == "One."
        assert (await client.post("/v1/chat/completions", **body, stop=["x"] * 17)).status == 400
    [request] = provider.requests
    assert (request["temperature"], request["max_tokens"], request["stop"]) == (0, 100, [" Two"])
