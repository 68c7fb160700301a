import pytest

from ferrule import Agent, Approve, ConfigError, Deny, RunContext, SessionNotFound, Toolkit, tool
from ferrule.journal.records import Decided
from ferrule.runtime.protected import protect_key
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import FileTools


@pytest.fixture
def ledger():
    return []


@pytest.fixture
def build(tmp_path, ledger):
    """Each agent is new, so all that passes from one to the next is the file."""

    def pay(amount: int, to: str = "shop"):
        ledger.append((amount, to))
        return "paid"

    def build(*script, approval=True, **settings):
        paying = tool(pay, approval=approval, effects=["write"], preview=lambda args: f"Pay {args['amount']}")
        tools = settings.pop("tools", [paying, tool(lambda: len(ledger), name="count", read_only=True)])
        return Agent(ScriptedModel(script), tools=tools, store=tmp_path / "runs.db", **settings)

    return build


def test_a_pause_is_decided_later_by_another_agent(build, ledger):
    paused = build(call("pay", amount=5)).run("Pay.")
    (question,) = paused.pending
    assert (paused.status, ledger) == ("paused", [])
    assert (question.name, question.args, question.reason, question.preview) == (
        "pay",
        {"amount": 5},
        "approval",
        "Pay 5",
    )
    assert build().sessions.pending(paused.session) == [question]
    assert build("Done.").resume(paused.session, {question.id: True}).content == "Done."
    assert ledger == [(5, "shop")]


@pytest.mark.parametrize(
    ("decision", "told"), [(False, "denied this call"), (Deny("Too much."), "Reason: Too much.")]
)
def test_a_denial_reaches_the_model(build, ledger, decision, told):
    build(call("pay", amount=5)).run("Pay.", "s")
    assert told in build("Fine.").resume("s", {"call_1": decision}).messages[2].content
    assert ledger == []


def test_changed_arguments_are_validated_used_and_reported(build, ledger):
    build(call("pay", amount=500, to="bank")).run("Pay.", "s")
    with pytest.raises(ConfigError, match="Nothing was decided"):
        build().resume("s", {"call_1": Approve({"amount": "lots"})})
    result = build("Done.").resume("s", {"call_1": Approve({"amount": 50})})
    assert ledger == [(50, "bank")]
    assert 'changed the arguments to {"amount":50,"to":"bank"}' in result.messages[2].content


def test_each_decision_binds_to_one_call_and_nothing_overtakes_a_waiting_one(build, ledger):
    paused = build([call("count"), call("pay", amount=1), call("pay", amount=2), call("count")]).run(
        "Pay.", "s"
    )
    first, second = paused.pending
    assert build().resume("s", {second.id: True}).pending == [first]
    assert ledger == []
    done = build("Done.").resume("s", {first.id: False})
    assert ledger == [(2, "shop")]
    assert (done.messages[2].content, done.messages[5].content) == ("0", "1")


def test_an_old_decision_does_not_fit_a_new_call_with_the_same_id(build, ledger):
    build(call("pay", amount=1)).run("Pay.", "s")
    again = build(call("pay", amount=999)).resume("s", {"call_1": True})
    assert again.pending[0].id != "call_1"
    assert build().resume("s", {"call_1": True}).status == "paused"
    assert ledger == [(1, "shop")]
    with pytest.raises(ConfigError, match="already approved"):
        build().resume("s", {"call_1": False})


def test_a_predicate_sees_validated_arguments_and_fails_safe(build):
    def large(args):
        return args["amount"] > 100 and args["to"] == "shop"

    assert build(call("pay", amount="5"), "ok", approval=large).run("Pay.").status == "completed"
    assert build(call("pay", amount="500"), approval=large).run("Pay.").status == "paused"
    assert build(call("pay", amount=5), approval=lambda args: args["typo"]).run("Pay.").status == "paused"


def test_invalid_arguments_are_not_put_to_a_person(build):
    assert build(call("pay"), "Sorry.").run("Pay.").status == "completed"


@pytest.mark.parametrize("on_toolkit", [False, True])
@pytest.mark.parametrize(
    ("policy", "asked"),
    [
        (["write"], ["write", "delete", "undeclared"]),
        ("delete", ["delete", "undeclared"]),
        (["look"], ["look"]),
        (True, ["look", "write", "delete", "undeclared"]),
        (lambda tool, args: tool.name == "undeclared", ["undeclared"]),
    ],
)
def test_policies(build, policy, asked, on_toolkit):
    effects = {"look": ["read"], "write": ["write"], "delete": ["delete"], "undeclared": []}
    tools = [tool(lambda: 1, name=name, effects=declared) for name, declared in effects.items()]
    kit = Toolkit("kit", tools, approval=policy if on_toolkit else None)
    agent = build([call(name) for name in effects], tools=kit).replace(
        approval=None if on_toolkit else policy
    )
    assert [question.name for question in agent.run("go").pending] == asked


def test_a_question_stands_when_a_laxer_agent_resumes(build, ledger):
    build(call("pay", amount=5)).run("Pay.", "s")
    assert build(approval=False).resume("s").status == "paused"
    with pytest.raises(ConfigError, match="a tool that this agent lacks"):
        build(tools=[]).resume("s", {"call_1": True})
    assert ledger == []


def test_a_new_prompt_drops_the_waiting_call(build, ledger):
    build(call("pay", amount=5)).run("Pay.", "s")
    assert "Not run" in build("Fine.").run("Never mind.", "s").messages[2].content
    with pytest.raises(ConfigError, match="Nothing waits"):
        build().resume("s", {"call_1": True})
    assert ledger == []


def test_mistaken_resumes_change_nothing(build):
    build(call("pay", amount=5)).run("Pay.", "s")
    before = build().sessions.export("s")
    with pytest.raises(ConfigError, match="Pending: call_1"):
        build().resume("s", {"call_1": True, "typo": True})
    with pytest.raises(ConfigError, match="Use True, False"):
        build().resume("s", {"call_1": "no"})
    with pytest.raises(SessionNotFound):
        build().resume("other")
    build().resume("s")
    assert build().sessions.export("s") == before


def test_a_policy_is_checked_against_tools_that_load_late_and_follows_a_renamed_one(build):
    class Late(Toolkit):
        async def load(self):
            return [tool(lambda: 1, name="erase", read_only=True)]

    tools = [tool(lambda: 1, name="erase", read_only=True), Late("remote")]
    with pytest.raises(ConfigError, match="Did you mean 'erase'"):
        build(tools=tools).replace(approval=["erse"]).run("go")
    assert build(call("remote_erase"), tools=tools).replace(approval=["erase"]).run("go").status == "paused"


def test_an_approval_is_for_the_change_that_was_shown(build, tmp_path):
    note = tmp_path / "note.txt"
    note.write_text("old\n")
    files = FileTools(allowed_paths=[tmp_path], approval=["write"])
    build(call("write_file", path=str(note), content="new\n"), tools=files).run("Write.", "s")
    note.write_text("my work since\n")
    (question,) = build(tools=files).resume("s", {"call_1": True}).pending
    assert "-my work since" in question.preview and note.read_text() == "my work since\n"
    assert build(tools=files).resume("s", {"call_1": True}).pending == [question]
    build("Done.", tools=files).resume("s", {question.id: True})
    assert note.read_text() == "new\n"


async def test_an_approval_that_another_process_stored_lapses_too(build, tmp_path):
    note = tmp_path / "note.txt"
    files = FileTools(allowed_paths=[tmp_path], approval=["write"])
    agent = build(call("write_file", path=str(note), content="new\n"), tools=files)
    await agent.arun("Write.", "s")
    claim = await agent.store.claim("s")
    await claim.append(len(await agent.store.read("s")), [Decided("call_1", "call_1", True)])
    await claim.release()
    note.write_text("my work since\n")
    (question,) = (await agent.aresume("s")).pending
    assert "-my work since" in question.preview and note.read_text() == "my work since\n"


def test_edits_approved_together_do_not_void_each_other(build, tmp_path):
    note = tmp_path / "note.txt"
    note.write_text("a=1\nb=1\n")
    edits = [call("edit_file", path=str(note), old_str=f"{key}=1", new_str=f"{key}=2") for key in "ab"]
    agent = build(edits, "Done.", tools=FileTools(allowed_paths=[tmp_path], approval=["write"]))
    agent.resume("s", {question.id: True for question in agent.run("Edit.", "s").pending})
    assert note.read_text() == "a=2\nb=2\n"


def test_a_call_that_could_not_be_stored_as_shown_is_refused(build, ledger):
    protect_key("sk-approve-0123456789")
    result = build(call("pay", amount=1, to="sk-approve-0123456789"), "Sorry.").run("Pay.")
    assert "hold an API key" in result.messages[2].content and ledger == []


def test_changed_arguments_get_their_own_idempotency_key(build):
    def charge(amount: int, context: RunContext):
        return context.idempotency_key

    agent = build(call("charge", amount=1), "ok", "ok", tools=tool(charge, approval=True))
    agent.run("Pay.", "s")
    changed = agent.resume(agent.sessions.fork("s"), {"call_1": Approve({"amount": 50})})
    assert changed.messages[2].content != agent.resume("s", {"call_1": True}).messages[2].content
