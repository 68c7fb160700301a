"""The official client, and schemathesis, against `ferrule serve` in a process of its own."""

import base64
import json
import os
import shutil
import subprocess
import urllib.request

import pydantic
import pytest

from ferrule.workflow import example_files
from tests.support.provider import Provider, call, error
from tests.support.server import ServerProcess

openai = pytest.importorskip("openai", reason="pip install openai")

KEY = "server-key-0123456789"


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    (folder / "maths.yaml").write_text("instructions: Be exact.\ntools: [calculator]")
    (folder / "desk.py").write_text(
        "from ferrule import Agent, tool\ncareful = Agent(tools=tool(lambda: 'paid', name='pay', approval=True))"
    )
    arguments = ("maths.yaml", "desk.py:careful", "--workflow", str(example_files()["haiku"]))
    with Provider() as provider:
        environment = provider.environment | {"FERRULE_API_KEY": KEY, "OPENAI_API_KEY": "none"}
        with ServerProcess(
            folder, *arguments, "--model", "openai:test-model", environment=environment
        ) as server:
            yield provider, server


@pytest.fixture
def provider(setting):
    setting[0].requests.clear()
    return setting[0]


@pytest.fixture
def client(setting):
    with openai.OpenAI(base_url=setting[1].url + "/v1", api_key=KEY) as client:
        yield client


def ask(client, content="Hi", model="maths", **options):
    return client.chat.completions.create(
        model=model, messages=[{"role": "user", "content": content}], **options
    )


def streamed(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)


def test_agents_are_models(client):
    assert [model.id for model in client.models.list()] == ["maths", "careful"]
    assert client.models.retrieve("maths").owned_by == "ferrule"


def test_the_agent_runs_its_own_tools(client, provider):
    provider.script = [call("calculate", expression="17 * 23"), "It is 391."]
    theirs = [{"type": "function", "function": {"name": "theirs", "parameters": {}}}]
    reply = ask(client, tools=theirs, temperature=0.2)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("It is 391.", "stop")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.model) == (20, 10, "maths")
    assert "391" in provider.requests[1]["messages"][-1]["content"]
    assert "theirs" in str(provider.requests[0]["tools"])


def test_a_stream_has_every_reply_and_the_usage(client, provider):
    provider.script = [["Let me see.", call("calculate", expression="1 + 1")], "답은 2 입니다."]
    chunks = list(ask(client, stream=True, stream_options={"include_usage": True}))
    assert streamed(chunks) == "Let me see.\n\n답은 2 입니다."
    assert (chunks[-2].choices[0].finish_reason, chunks[-1].usage.total_tokens) == ("stop", 30)
    for chunk in chunks:
        type(chunk).model_validate(chunk.to_dict())


def test_the_history_and_images_reach_the_model(client, provider):
    provider.script = ["A dot."]
    picture = "data:image/png;base64," + base64.b64encode(b"\x89PNG").decode()
    earlier = call("lookup", word="dot")
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "user", "content": "Hello", "name": "someone"},
        {"role": "assistant", "content": None, "tool_calls": [earlier]},
        {"role": "tool", "content": "A mark.", "tool_call_id": earlier["id"]},
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "And this?"},
                {"type": "image_url", "image_url": {"url": picture}},
            ],
        },
    ]
    reply = client.chat.completions.create(model="maths", messages=messages)
    type(reply).model_validate(reply.to_dict())
    sent = provider.requests[0]["messages"]
    assert [message["role"] for message in sent] == ["system", "user", "assistant", "tool", "user"]
    assert (
        "Be exact." in sent[0]["content"] and "Be brief." in sent[0]["content"] and picture in str(sent[-1])
    )


def test_response_format_gives_valid_json_only(client, provider):
    class Sum(pydantic.BaseModel):
        total: int

    options = {"model": "maths", "messages": [{"role": "user", "content": "1 + 2"}], "response_format": Sum}
    provider.script = ["Three.", '```json\n{"total": 3}\n```'] * 2 + ['So: {"a": 1}']
    assert client.chat.completions.parse(**options).choices[0].message.parsed == Sum(total=3)
    with client.chat.completions.stream(**options) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == Sum(total=3)
    assert json.loads(ask(client, response_format={"type": "json_object"}).choices[0].message.content) == {
        "a": 1
    }


def test_a_pause_is_told_in_words_and_can_be_decided(client, provider):
    provider.script = [call("pay"), call("pay"), "Paid."]
    assert "waiting for a decision on pay" in streamed(ask(client, model="careful", stream=True))
    reply = ask(client, model="careful")
    state = reply.model_extra["ferrule"]
    assert state["status"] == "paused" and state["session"] in reply.choices[0].message.content
    body = {"decisions": {state["pending"][0]["id"]: True}}
    assert (
        client.post(f"/sessions/{state['session']}/resume", body=body, cast_to=object)["content"] == "Paid."
    )


def test_a_retry_with_a_key_runs_once(client, provider):
    provider.script = ["Once."]
    options = {"extra_headers": {"Idempotency-Key": "chat-1"}}
    assert ask(client, **options).choices[0].message.content == "Once."
    assert streamed(ask(client, stream=True, **options)) == "Once." and len(provider.requests) == 1


def test_errors_have_the_clients_own_types(client, provider):
    with pytest.raises(openai.NotFoundError, match="Did you mean 'maths'"):
        ask(client, model="math")
    with pytest.raises(openai.AuthenticationError):
        ask(client.with_options(api_key="wrong"))
    for options in (
        {"n": 2},
        {"tool_choice": "required"},
        {"content": ""},
        {"content": [{"type": "input_audio"}]},
    ):
        with pytest.raises(openai.BadRequestError):
            ask(client, **options)
    provider.script = [error(403, "No credit."), error(403, "No credit.")]
    with pytest.raises(openai.InternalServerError, match="No credit"):
        ask(client)
    assert len(provider.requests) == 1, "the client must not run the agent again by itself"
    with pytest.raises(openai.APIError, match="No credit"):
        list(ask(client, stream=True))


def test_schemathesis_finds_no_server_error(setting, provider, tmp_path):
    # It pins an older jsonschema-rs than ours, so it lives in an environment of its own.
    program = os.environ.get("FERRULE_TEST_SCHEMATHESIS") or shutil.which("schemathesis")
    if not program:
        pytest.skip("install schemathesis apart, and put it on PATH or in FERRULE_TEST_SCHEMATHESIS")
    server = setting[1]
    provider.script = lambda body: "{}"

    def send(path, body=None):
        headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
        request = urllib.request.Request(server.url + path, body and json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request) as response:
            return json.load(response)

    send("/v1/agents/maths/runs", {"prompt": "Hi", "session": "known"})
    # Real names, so that requests get past the 404.
    schema = send("/openapi.json")
    for path, methods in schema["paths"].items():
        for method, operation in methods.items():
            for parameter in operation.get("parameters", ()):
                if parameter["in"] == "path" and method != "delete":
                    name = "known" if "sessions" in path else "haiku" if "workflows" in path else "maths"
                    parameter["schema"] = {"anyOf": [{"const": name}, parameter["schema"]]}
    schema["components"]["schemas"]["ChatRequest"]["properties"]["model"] = {"const": "maths"}
    (tmp_path / "openapi.json").write_text(json.dumps(schema))
    examples = os.environ.get("FERRULE_TEST_EXAMPLES", "5")
    options = f"--seed 1 --max-examples {examples} --phases fuzzing --suppress-health-check all --no-shrink"
    checks = "not_a_server_error,response_schema_conformance"
    command = [program, "run", "openapi.json", "--url", server.url, "--checks", checks, *options.split()]
    command += ["--header", f"Authorization: Bearer {KEY}", "--request-timeout", "60"]
    outcome = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr + server.log
    assert "Traceback" not in server.log and len(provider.requests) > 1
