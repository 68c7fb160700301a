"""What an Agent node makes of a provider's answers and failures, over HTTP."""

import json
import os
import shlex

import pytest

from ferrule import FerruleError, ModelError
from ferrule.workflow import Workflow, example_files
from tests.support.mcp_stand_in import command
from tests.support.provider import Provider, Raw, call
from tests.workflow.test_agent_node import REVIEW


def ending(text, finish):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish}
    return Raw({"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5}})


def asking(host, store=None, **inputs):
    return Workflow(store=store).add("a", "Agent", prompt="Go.", base_url=host.url, model="m", **inputs)


@pytest.mark.parametrize(("finish", "said"), [("length", "max_tokens"), ("content_filter", "declined")])
def test_a_part_of_an_answer_fails_the_node_and_a_resume_asks_again(finish, said, tmp_path):
    with Provider([ending("Once upon", finish), "The whole tale."]) as host:
        workflow = asking(host, tmp_path / "s.db", max_tokens=5).add("shown", "Display")
        workflow.connect("a.output", "shown.value")
        with pytest.raises(ModelError, match=f"Node 'a' failed.*{said}"):
            workflow.run(session="s")
        workflow.nodes["a"].inputs["max_tokens"] = 500
        result = workflow.resume("s")
    assert (result["shown"]["value"], result.usage.output_tokens) == ("The whole tale.", 10)
    assert [r.get("max_tokens") or r["max_completion_tokens"] for r in host.requests] == [5, 500]


def test_a_later_agent_keeps_the_settings_that_it_does_not_change():
    with Provider(["One.", "Two."]) as host:
        workflow = asking(host, temperature=0, max_tokens=5).add("b", "Agent", prompt="On.", max_tokens=9)
        workflow.connect("a.agent", "b.agent").run()
    last = host.requests[1]
    assert (last["temperature"], last.get("max_tokens") or last["max_completion_tokens"]) == (0, 9)


def test_a_provider_that_ignores_strict_schemas_adds_no_field():
    with Provider([json.dumps(REVIEW | {"mood": "happy"})]) as host:
        result = Workflow.load(example_files()["restaurant"]).run(model=host.model())
    assert result["reader"]["output"] == REVIEW
    assert result["schema"]["schema"].keys() == {"type", "properties", "required"}


NAMED = {"type": "object", "properties": {"a": {}}}


@pytest.mark.parametrize(
    ("schema", "kept"),
    [
        (NAMED, {"a": 1}),
        ({"anyOf": [NAMED, {"type": "null"}]}, {"a": 1}),
        (NAMED | {"additionalProperties": True}, {"a": 1, "b": 2}),
        (NAMED | {"required": ["b"]}, {"a": 1, "b": 2}),
        ({"anyOf": [NAMED, {"properties": {"b": {}}}]}, {"a": 1, "b": 2}),
        ({"type": "object"}, {"a": 1, "b": 2}),
    ],
)
def test_only_keys_that_no_part_of_the_schema_asks_for_are_dropped(schema, kept):
    listed = {"type": "object", "properties": {"rows": {"type": "array", "items": schema}}}
    with Provider(['{"rows": [{"a": 1, "b": 2}]}']) as host:
        assert asking(host, output_schema=listed).run()["a"]["output"] == {"rows": [kept]}


def unauthorised(message, code):
    """In the form that OpenAI sends."""
    return Raw(
        {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": code}}, 401
    )


def test_advice_about_a_key_names_ports_and_variables(monkeypatch):
    script = [
        unauthorised("You didn't provide an API key.", None),
        unauthorised("Incorrect API key provided: made-***-key.", "invalid_api_key"),
    ]
    with Provider(script) as host:
        with pytest.raises(ModelError, match=r"that variable's name in this node's api_key_env\."):
            asking(host).run()
        with pytest.raises(FerruleError, match=r"Set MY_KEY in the environment that Ferrule starts in\."):
            asking(host, api_key_env="MY_KEY").run()
        monkeypatch.setenv("MY_KEY", "made-up-key")
        with pytest.raises(ModelError, match=r"Check the key in MY_KEY\."):
            asking(host, api_key_env="MY_KEY").run()


def test_a_recorded_rate_limit_is_tried_again_and_then_explained(test_data):
    recorded = json.loads(next(test_data.glob("wire/*/*openrouter-errors-raised*")).read_text())["response"]
    limited = Raw(recorded["body"], recorded["status"], {"retry-after-ms": "0"})
    with Provider([limited, "Now."]) as host:
        assert asking(host).run()["a"]["output"] == "Now."
    with Provider(lambda body: limited) as host, pytest.raises(ModelError, match=r"HTTP 429.*try again"):
        asking(host).run()


def test_a_failure_in_a_loop_names_its_item():
    workflow = Workflow().add("each", "ForEach", items=[{"a": 1}, {"b": 2}]).add("p", "PickValue", path="a")
    with pytest.raises(FerruleError, match=r"""Node 'p' failed: Item 2 of 2 \(\{"b": ?2\}\): The data"""):
        workflow.connect("each.item", "p.json").run()


def test_an_mcp_server_runs_for_as_long_as_the_node_and_its_calls_can_wait(tmp_path):
    with Provider([call("pid"), "Done."]) as host:
        workflow = asking(host, tmp_path / "s.db")
        workflow.add("depot", "MCPTools", command=shlex.join(map(str, command())), approval="pid")
        workflow.connect("depot.tools", "a.tools")
        assert [caution.port for caution in workflow.cautions(grave=True)] == ["command"]
        (question,) = workflow.run(session="s").pending
        assert workflow.resume("s", {question.id: True})["a"]["output"] == "Done."
    with pytest.raises(ProcessLookupError):
        os.kill(int(host.requests[1]["messages"][-1]["content"]), 0)
