import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest

from ferrule import Agent, ConfigError, FerruleError, OutputError, Sessions, StoreError, tool
from ferrule.events import Nested, Notice, TextDelta
from ferrule.models import Local
from ferrule.testing import ScriptedModel, call
from ferrule.workflow import Workflow, example_files
from tests.support.provider import Provider

REVIEW = {
    "restaurant_name": "The Copper Ladle",
    "rating": 4,
    "price_range": "moderate",
    "cuisine_type": "Thai",
    "recommended_dishes": ["green curry"],
}


def said(request):
    return [message.content for message in request.messages]


def echo():
    return ScriptedModel(lambda request: f"re: {request.messages[-1].content}")


def test_the_haiku_example_fills_its_prompt():
    workflow = Workflow.load(example_files()["haiku"])
    assert workflow.run(model=echo())["haiku"]["value"] == "re: Write me a haiku about swimming"
    result = workflow.run({"topic.value": "{{rain}}"}, model=echo())
    assert result["poet"]["output"] == "re: Write me a haiku about {{rain}}"
    assert (result.status, result.session, len(result.usage.parts)) == ("completed", None, 1)
    assert workflow.store._journals == {}


def test_the_restaurant_example_builds_its_schema_and_validates_the_answer():
    workflow = Workflow.load(example_files()["restaurant"])
    result = workflow.run(model=ScriptedModel(['{"rating": "four"}', json.dumps(REVIEW)]))
    assert result["reader"]["output"] == REVIEW
    text = {"type": "string"}
    types = [text, {"type": "integer"}, text, text, {"type": "array", "items": text}]
    expected = {
        "type": "object",
        "properties": dict(zip(REVIEW, types, strict=True)),
        "required": list(REVIEW),
    }
    assert json.dumps(result["schema"]["schema"]) == json.dumps(expected)
    with pytest.raises(OutputError, match="Node 'reader' failed"):
        workflow.run(model=echo())


def test_the_memory_example_remembers_and_an_agent_with_no_prompt_calls_no_model():
    model = echo()
    result = Workflow.load(example_files()["memory"]).run(model=model)
    assert (result["assistant"]["output"], len(model.requests)) == ("Agent Created", 2)
    system, told, _, asked = said(model.requests[1])
    assert ("one short sentence" in system, "Biscuit" in told, asked) == (
        True,
        True,
        "What is my cat called?",
    )


@pytest.mark.parametrize("store", [None, "runs.db"])
def test_branches_fork_the_memory_with_its_tool_history_and_add_their_own_tools(store, tmp_path):
    workflow = Workflow(store=store and tmp_path / store)
    workflow.add("calc", "CalculatorTools", include="multiply").add(
        "root", "Agent", prompt="6 x 7?", rulesets="Be kind."
    )
    workflow.add("rules", "Ruleset", name="Style", rules="Be brief.\nNo lists.")
    workflow.add("left", "Agent", prompt="L", tools="files").add("right", "Agent", prompt="R")
    workflow.connect("calc.tools", "root.tools").connect("rules.ruleset", "right.rulesets")
    workflow.connect("root.agent", "left.agent").connect("root.agent", "right.agent")
    model = ScriptedModel([call("multiply", a=6, b=7), "42.", "ok", "ok"])
    workflow.run(model=model)
    left, right = sorted(model.requests[2:], key=lambda request: said(request)[-1])
    assert [said(left)[1:], said(right)[1:]] == [["6 x 7?", "", "42", "42.", side] for side in "LR"]
    assert {"multiply", "read_file"} <= {t.name for t in left.tools}
    assert [t.name for t in right.tools] == ["multiply"]
    assert all(rule in said(right)[0] for rule in ("Be kind.", "(Style):\n- Be brief.\n- No lists."))
    assert "Be brief." not in said(left)[0]


def test_context_is_text_or_pairs_under_either_name():
    workflow = (
        Workflow().add("a", "KeyValuePair", key="who", value="Ann").add("t", "TextInput", text="It rains.")
    )
    workflow.add("x", "Agent", prompt="Greet {{who}} in {{city}}.", prompt_context={"city": "Oslo"})
    workflow.connect("a.dictionary", "x.prompt_context").connect("t.text", "x.additional_context")
    assert workflow.run(model=echo())["x"]["output"] == "re: Greet Ann in Oslo.\n\nContext:\nIt rains."


def test_python_objects_serve_in_memory_and_are_refused_early_by_a_file_store(tmp_path):
    @tool
    def ping() -> str:
        return "pong"

    model = ScriptedModel([call("ping"), "Done."])
    inputs = {"agent": Agent(model, instructions="Be odd."), "tools": ping, "prompt": "Go."}
    assert Workflow().add("a", "Agent", inputs).run()["a"]["output"] == "Done."
    assert said(model.requests[1]) == ["Be odd.", "Go.", "", "pong"]
    with pytest.raises(StoreError, match="agent of node 'a' cannot be stored"):
        Workflow(store=tmp_path / "runs.db").add("a", "Agent", inputs).run()
    assert len(model.requests) == 2


async def test_independent_agents_run_at_once():
    both = asyncio.Barrier(2)

    async def reply(request):
        await both.wait()
        return "ok"

    workflow = Workflow().add("a", "Agent", prompt="A").add("b", "Agent", prompt="B")
    assert len(await workflow.arun(model=ScriptedModel(reply))) == 2


def notices(workflow):
    return [e.event.text for e in workflow.stream() if isinstance(e, Nested) and isinstance(e.event, Notice)]


def test_the_default_model_is_chosen_in_order_and_named(monkeypatch):
    workflow = Workflow().add("a", "Agent", prompt="Hi")
    monkeypatch.setattr(Local, "generate", lambda self, request, emit: echo().generate(request, emit))
    assert "embedded model" in notices(workflow)[0]
    with Provider(lambda body: "Hello.") as host:
        monkeypatch.setenv("GT_CLOUD_BASE_URL", host.url.removesuffix("/v1"))
        monkeypatch.setenv("GT_CLOUD_API_KEY", "made-up-griptape-key")
        assert "Griptape Cloud" in notices(workflow)[0]
        monkeypatch.setenv("OLLAMA_BASE_URL", host.url)
        monkeypatch.setenv("FERRULE_MODEL", "ollama:small")
        assert notices(workflow) == ["Using the model ollama:small, from FERRULE_MODEL."]
        assert [request["model"] for request in host.requests] == ["gpt-4.1", "small"]


def test_griptape_cloud_without_its_key_says_so():
    with pytest.raises(
        ConfigError, match=r"Node 'a' failed: Griptape Cloud needs a key. Set GT_CLOUD_API_KEY"
    ):
        Workflow().add("a", "Agent", provider="Griptape Cloud").run()


def test_a_custom_endpoint_gets_only_the_key_that_the_file_names_and_none_is_journalled(
    monkeypatch, tmp_path
):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-openai-key")
    monkeypatch.setenv("OWN_KEY", "made-up-own-key-1")
    with Provider(lambda body: "Hello there.") as host:
        workflow = Workflow(store=tmp_path / "runs.db")
        workflow.add("a", "Agent", provider="custom", base_url=host.url, model="m:1", prompt="Hi")
        workflow.add("b", "Agent", model="m2", api_key_env="OWN_KEY", prompt="Hi", stream=False)
        events = list(workflow.connect("a.agent", "b.agent").stream(session="s"))
    assert [headers.get("authorization") for headers in host.headers] == [None, "Bearer made-up-own-key-1"]
    assert [(body["model"], body.get("stream", False)) for body in host.requests] == [
        ("m:1", True),
        ("m2", False),
    ]
    assert Nested("a", TextDelta(" there.")) in events
    assert "made-up" not in Sessions(workflow.store).export("s")


@pytest.mark.parametrize(
    ("first", "provider"),
    [
        ({"model": "gpt-4o"}, ""),
        ({"model": "llama3:8b"}, ""),
        ({"model": "ollama:llama3:8b"}, "ollama"),
        ({"model": "anthropic:one", "base_url": "http://127.0.0.1:9"}, "anthropic"),
    ],
)
def test_a_later_bare_model_id_keeps_the_earlier_provider_and_invents_none(first, provider):
    workflow = (
        Workflow().add("a", "Agent", first).add("b", "Agent", model="two").connect("a.agent", "b.agent")
    )
    choice = workflow.run()["b"]["agent"].model
    assert (choice.provider, choice.model) == (provider, "two")


def test_decisions_must_be_a_mapping():
    with pytest.raises(ConfigError, match="decisions= maps pending ids"):
        Workflow().resume("s", [True])


def test_skills_are_never_loaded(tmp_path, monkeypatch):
    skill = tmp_path / ".agents/skills/pirate/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: pirate\ndescription: Talk like a pirate.\n---\nArr.")
    monkeypatch.chdir(tmp_path)
    model = echo()
    Workflow().add("a", "Agent", prompt="Hi").run(model=model)
    assert (said(model.requests[0]), list(model.requests[0].tools)) == (["Hi"], [])
    assert "no such toolkit" in Workflow().add("a", "Agent", tools="skills").check()[0].message


def test_an_approval_pauses_one_branch_and_survives_a_fork_of_the_session(tmp_path):
    def build():
        workflow = Workflow(store=tmp_path / "runs.db").add(
            "files", "FileTools", allowed_paths=str(tmp_path), approval="write"
        )
        workflow.add("a", "Agent", prompt="First").add("b", "Agent", prompt="Write").add(
            "c", "Agent", prompt="Last"
        )
        workflow.add("other", "TextInput").connect("files.tools", "b.tools")
        return workflow.connect("a.agent", "b.agent").connect("b.agent", "c.agent")

    model = ScriptedModel(
        ["One.", call("write_file", path=str(tmp_path / "x.txt"), content="x"), "Two.", "Three."]
    )
    result = build().run({"c.prompt": "Set"}, "s", model=model)
    assert ([q.id for q in result.pending], set(result)) == (["b/call_1"], {"files", "a", "other"})
    sessions = Sessions(tmp_path / "runs.db")
    sessions.fork("s", name="twin")
    sessions.delete("s")
    assert build().resume("twin", {"b/call_1": True}, model=model)["c"]["output"] == "Three."
    assert ((tmp_path / "x.txt").read_text(), said(model.requests[-1])[-2:]) == ("x", ["Two.", "Set"])


def test_a_killed_workflow_asks_the_model_only_what_it_has_not_answered(tmp_path):
    code = (
        "import os, sys; from ferrule.workflow import *; from ferrule.testing import ScriptedModel\n"
        "model = ScriptedModel(['Noted.', lambda request: os.kill(os.getpid(), 9)])\n"
        "Workflow.load(example_files()['memory'], store=sys.argv[1]).run(session='s', model=model)"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "runs.db"]).returncode == -signal.SIGKILL
    model = ScriptedModel(["Biscuit."])
    result = Workflow.load(example_files()["memory"], store=tmp_path / "runs.db").resume("s", model=model)
    assert (result["tell"]["output"], result["ask"]["output"]) == ("Noted.", "Biscuit.")
    assert len(said(model.requests[0])) == 4


def test_a_database_url_comes_from_the_environment(monkeypatch, tmp_path):
    import sqlite3

    sqlite3.connect(tmp_path / "shop.db").executescript("CREATE TABLE orders (id)").connection.close()
    workflow = Workflow().add("db", "SqlTools", url_env="SHOP_URL")
    with pytest.raises(FerruleError, match="Node 'db' failed: The variable SHOP_URL is not set"):
        workflow.run()
    monkeypatch.setenv("SHOP_URL", os.fspath(tmp_path / "shop.db"))
    assert workflow.run().to_dict()["outputs"]["db"]["tools"] == {
        "toolkit": "sql",
        "settings": {"url_env": "SHOP_URL"},
    }


@pytest.mark.embedded
@pytest.mark.timeout(1800)
def test_the_restaurant_example_runs_on_the_embedded_model():
    pytest.importorskip("xllamacpp", reason="needs the 'local' extra")
    output = Workflow.load(example_files()["restaurant"]).run()["reader"]["output"]
    assert (output.keys(), "Copper Ladle" in output["restaurant_name"]) == (REVIEW.keys(), True)


def two_agents(first, second):
    workflow = Workflow().add("a", "Agent").add("b", "Agent", prompt="Go.").connect("a.agent", "b.agent")
    workflow.add("first", "FileTools", first).add("second", "FileTools", second)
    return workflow.connect("first.tools", "a.tools").connect("second.tools", "b.tools")


def test_a_second_toolkit_of_one_kind_adds_to_the_first():
    model = echo()
    two_agents({"include": "read_file"}, {"include": "grep"}).run(model=model)
    assert [tool.name for tool in model.requests[0].tools] == ["read_file", "grep"]


def test_a_later_node_cannot_drop_a_tool_s_approval(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kept").touch()
    model = ScriptedModel([call("delete_file", path="kept"), "Gone."])
    with pytest.raises(ConfigError, match="Two tools are named"):
        two_agents({"approval": "delete_file"}, {}).run(model=model)
    assert (tmp_path / "kept").exists()


def test_a_tool_that_the_agent_has_already_is_offered_once():
    model, clock = echo(), tool(lambda: "noon", name="clock")
    workflow = Workflow().add("a", "Agent", agent=Agent(model, tools=clock), tools=[clock, "calculator"])
    workflow.add("b", "Agent", prompt="Go.").add("sums", "CalculatorTools")
    workflow.connect("a.agent", "b.agent").connect("sums.tools", "b.tools").run()
    names = [tool.name for tool in model.requests[0].tools]
    assert (names.count("clock"), names.count("calculate")) == (1, 1)
