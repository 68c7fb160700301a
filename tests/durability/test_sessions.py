import pytest

from ferrule import Agent, Approve, ConfigError, FerruleError, LimitReached, StoreError, tool
from ferrule.testing import ReplayDiverged, ScriptedModel, call, replay
from ferrule.toolkits import FileTools


def contents(messages):
    return [message.content for message in messages]


def test_a_fork_at_any_record_goes_on_by_itself(tmp_path):
    def model(request):
        return "done" if request.messages[-1].role == "tool" else call("look")

    agent = Agent(
        ScriptedModel(model), tools=tool(lambda: 1, name="look", read_only=True), store=tmp_path / "a.db"
    )
    agent.run("go", "s")
    original = agent.sessions.export("s")
    for at in range(1, len(original.splitlines()) + 1):
        assert contents(agent.resume(agent.sessions.fork("s", at)).messages) == ["go", "", "1", "done"]
    assert agent.sessions.export("s") == original
    with pytest.raises(ConfigError, match="records 1 to 7"):
        agent.sessions.fork("s", 8)
    with pytest.raises(StoreError, match="already a session"):
        agent.sessions.fork("s", name="s")


def test_a_fork_does_not_inherit_an_approval():
    agent = Agent(ScriptedModel([call("pay"), "done"]), tools=tool(lambda: 1, name="pay", approval=True))
    agent.run("go", "s")
    agent.resume("s", {"call_1": True})
    decided = [record.type for record in agent.sessions.records("s")].index("decided") + 1
    assert agent.resume(agent.sessions.fork("s", decided)).status == "paused"


@pytest.fixture
def edited(tmp_path):
    """An agent whose second run edited, created and deleted files, partly by a delegate, and sent a mail."""
    work = tmp_path / "work"
    work.mkdir()
    (work / "a.ini").write_bytes(b"w=1\r\nh=2\r\n")
    (work / "old.txt").write_text("old")
    files = FileTools(allowed_paths=[work])
    edit = call("edit_file", path=str(work / "a.ini"), old_str="h=2", new_str="h=3")
    helper = Agent(ScriptedModel([edit, "Edited."]), name="helper", tools=files)
    turn = [
        call("edit_file", path=str(work / "a.ini"), old_str="w=1", new_str="w=5"),
        call("helper", task="Edit."),
        call("write_file", path=str(work / "new.txt"), content="new"),
        call("delete_file", path=str(work / "old.txt")),
        call("mail"),
    ]
    tools = [files, helper.as_tool(), tool(lambda: "sent", name="mail")]
    agent = Agent(ScriptedModel(["Hello.", turn, "Done.", "Again."]), tools=tools, store=tmp_path / "runs.db")
    agent.run("hi", "s")
    agent.run("Change things.", "s")
    assert (work / "a.ini").read_bytes() == b"w=5\r\nh=3\r\n"
    return agent, work


def test_rewinding_restores_files_and_lists_what_it_cannot_undo(edited):
    agent, work = edited
    stored = agent.sessions.export("s")
    rewind = agent.sessions.rewind("s")
    assert {file.name: file.read_bytes() for file in work.iterdir()} == {
        "a.ini": b"w=1\r\nh=2\r\n",
        "old.txt": b"old",
    }
    assert (len(rewind.restored), [start.name for start in rewind.not_undone]) == (3, ["mail"])
    assert contents(agent.run("Other plan.", "s").messages) == ["hi", "Hello.", "Other plan.", "Again."]
    assert agent.sessions.export("s").startswith(stored)
    agent.sessions.rewind("s")
    assert contents(agent.sessions.messages("s")) == ["hi", "Hello."]
    agent.sessions.rewind("s")
    assert agent.sessions.messages("s") == []


def test_rewinding_refuses_when_a_file_changed_since(edited):
    agent, work = edited
    (work / "new.txt").write_text("my own work")
    stored = agent.sessions.export("s")
    with pytest.raises(FerruleError, match=r"new\.txt"):
        agent.sessions.rewind("s")
    assert (agent.sessions.export("s"), (work / "a.ini").read_bytes()) == (stored, b"w=5\r\nh=3\r\n")
    assert agent.sessions.rewind("s", files=False).restored == []
    assert (work / "new.txt").read_text() == "my own work"


def shop(*script, price=5, paid=None, **settings):
    pay = tool(lambda amount: paid.append(amount), name="pay", approval=True, effects=["write"])
    return Agent(
        ScriptedModel(script),
        tools=[tool(lambda: f"tea\n{price}", name="price", read_only=True), pay],
        **settings,
    )


@pytest.fixture
def recording(tmp_path):
    agent = shop(call("price"), call("pay", amount=5), "Paid.", "Bye.", paid=[], store=tmp_path / "runs.db")
    agent.resume("s", {agent.run("Buy tea.", "s").pending[0].id: True})
    agent.run("Thanks.", "s")
    (tmp_path / "tea.jsonl").write_text(agent.sessions.export("s"))
    return tmp_path / "tea.jsonl"


def test_a_replay_needs_no_model_and_repeats_no_side_effect(recording):
    paid = []
    assert replay(shop(paid=paid), recording).content == "Bye."
    assert replay(shop(paid=paid), "s", store=recording.with_name("runs.db")).content == "Bye."
    assert paid == []


def test_a_recording_reads_as_windows_saves_it(recording):
    recording.write_bytes((recording.read_text() + "\n").replace("\n", "\r\n").encode("utf-16"))
    assert replay(shop(), recording).content == "Bye."


@pytest.mark.parametrize(
    ("agent", "diff"),
    [
        (lambda: shop(price=6), r"result of price \(call_1\):\n(.*\n)* tea\n-5\n\+6"),
        (lambda: shop(instructions="Be rude."), r'model is told:\n(.*\n)*\+ "system": "Be rude."'),
        (lambda: shop(approval=True), "paused where the recording goes on"),
        (lambda: shop(max_steps=1), "stopped where the recording goes on"),
    ],
)
def test_a_replay_fails_at_the_first_divergence_with_a_diff(recording, agent, diff):
    with pytest.raises(ReplayDiverged, match=diff):
        replay(agent(), recording)


def test_a_replay_notices_an_approval_that_is_no_longer_asked(recording):
    unguarded = tool(lambda amount: 1 / 0, name="pay", effects=["write"])
    with pytest.raises(ReplayDiverged, match="no longer asked"):
        replay(shop().replace(tools=[shop().tools[0], unguarded]), recording)


def test_a_rewind_that_keeps_files_lists_their_changes(edited):
    names = {start.name for start in edited[0].sessions.rewind("s", files=False).not_undone}
    assert names == {"edit_file", "write_file", "delete_file", "mail"}


def test_a_cut_at_a_delegates_pause_cuts_the_delegate_there_too(tmp_path):
    note = tmp_path / "note.txt"
    script = [call("write_file", path=str(note), content="x"), *["Over."] * 3]
    helper = Agent(ScriptedModel(script), name="helper", tools=FileTools(tmp_path, approval=True))
    agent = Agent(ScriptedModel([call("helper", task="Write."), *["Done."] * 3]), tools=helper.as_tool())
    (question,) = agent.run("go", "s").pending
    pause = len(agent.sessions.records("s"))
    agent.resume("s", {question.id: True})
    fork = agent.sessions.fork("s", pause)
    assert agent.sessions.rewind("s", pause).restored == [str(note)]
    for session in ("s", fork):
        assert agent.resume(session, {question.id: False}).content == "Done."
    assert not note.exists()


def test_an_unchanged_agent_replays_limits_compaction_and_decisions_without_side_effects():
    sent = []
    tools = [tool(lambda n: f"{n} " * 1000, name="read"), tool(lambda to: sent.append(to), name="mail")]
    script = [
        *(call("read", n=n) for n in range(8)),
        call("read_result", call_id="call_1"),
        call("mail", to="a"),
    ]
    model = ScriptedModel([*script, "Done."], context_window=4000)
    agent = Agent(model, tools=tools, approval=["mail"], max_steps=6)
    with pytest.raises(LimitReached):
        agent.run("go", "s")
    agent.resume("s", {agent.resume("s").pending[0].id: Approve({"to": "b"})})
    assert (replay(agent, "s").content, sent) == ("Done.", ["b"])
