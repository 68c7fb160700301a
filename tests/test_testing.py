"""`ferrule.testing`. The replay of whole sessions is in durability/test_sessions.py."""

import pytest

from ferrule import Agent, ConfigError, ModelError
from ferrule.messages import AIMessage
from ferrule.testing import ScriptedModel, call, replay
from ferrule.toolkits import FileTools
from ferrule.workflow import Workflow


def test_one_reply_of_any_kind_needs_no_list():
    assert ScriptedModel("Hi.").invoke("go").content == "Hi."
    assert ScriptedModel(AIMessage("Hi.")).invoke("go").content == "Hi."
    assert ScriptedModel(call("look")).invoke("go").tool_calls[0]["name"] == "look"
    with pytest.raises(ModelError):
        ScriptedModel(ModelError("Down.")).invoke("go")


def test_a_workflows_session_is_not_a_recording(tmp_path):
    Workflow(store=tmp_path / "runs.db").add("pair", "KeyValuePair", key="k", value="v").run(session="s")
    with pytest.raises(ConfigError, match="no agent's run"):
        replay(Agent(ScriptedModel([])), "s", store=tmp_path / "runs.db")


def test_a_replay_does_not_run_a_call_whose_approval_lapsed_and_was_then_denied(tmp_path):
    (note := tmp_path / "note.txt").write_text("first")
    script = [call("write_file", path=str(note), content="the model's"), "Left alone."]
    agent = Agent(ScriptedModel(script), tools=FileTools(tmp_path, approval=True))
    [question] = agent.run("go", "s").pending
    note.write_text("my work since")
    [again] = agent.resume("s", {question.id: True}).pending
    agent.resume("s", {again.id: False})
    assert replay(agent, "s", live=["write_file"]).content == "Left alone."
    assert note.read_text() == "my work since"
