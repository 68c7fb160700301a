"""What an application needs of a run: its user, its state, questions, and tools that run elsewhere."""

import logging
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from ferrule import Agent, ConfigError, Deny, DynamicTools, RunContext, Tool, Toolkit, interrupt, once, tool
from ferrule.testing import ScriptedModel, call, replay
from ferrule.toolkits import AskTools


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.db"


def add_item(item: str, context: RunContext) -> str:
    context.state.setdefault("cart", []).append(item)
    return "added"


def test_instructions_by_function_follow_the_run_and_are_stored_as_sent(store):
    async def cart(context):
        return f"Cart: {context.state['cart']}" if context.state else None

    model = ScriptedModel([call("add_item", item="tea"), "Done."])
    instructions = ["Be brief.", lambda context: f"You serve {context.user}.", cart]
    agent = Agent(model, instructions=instructions, tools=add_item, store=store)
    agent.run("Tea.", "s", user="mina")
    sent = [request.messages[0].content for request in model.requests]
    assert sent == ["Be brief.\n\nYou serve mina.", "Be brief.\n\nYou serve mina.\n\nCart: ['tea']"]
    assert [record.system for record in agent.sessions.records("s") if record.type == "configured"] == sent
    assert replay(agent, "s").content == "Done."
    with pytest.raises(AssertionError, match="You help mina"):
        replay(agent.replace(instructions=lambda context: f"You help {context.user}."), "s")


def test_state_follows_fork_and_rewind(store):
    script = [call("add_item", item="tea"), "Ok.", call("add_item", item="jam"), "Ok."]
    agent = Agent(ScriptedModel(script), tools=add_item, store=store)
    agent.run("Tea.", "s", state={"coupon": 5})
    fork = agent.sessions.fork("s")
    agent.run("Jam.", "s")
    assert agent.sessions.state("s") == {"coupon": 5, "cart": ["tea", "jam"]}
    agent.sessions.rewind("s")
    assert agent.sessions.state("s") == agent.sessions.state(fork) == {"coupon": 5, "cart": ["tea"]}


@pytest.mark.parametrize("value", [{1, 2}, (1, 2), object(), float("nan"), {1: "a"}])
def test_state_that_would_not_come_back_is_refused_and_the_result_is_kept(store, value):
    def keep(context: RunContext):
        context.state["odd"] = value
        return "kept"

    agent = Agent(ScriptedModel([call("keep"), "Done."]), tools=keep, store=store)
    with pytest.raises(ConfigError, match=r"state\['odd'\] is not JSON"):
        agent.run("go", "s")
    assert (agent.resume("s").messages[2].content, agent.sessions.state("s")) == ("kept", {})


@dataclass
class Quote:
    price: int


def test_a_tool_asks_twice_and_once_keeps_a_typed_result_with_its_changes(store):
    quoted = []

    def book(context: RunContext) -> str:
        def quote() -> Quote:
            quoted.append(1)
            context.state["quotes"] = context.state.get("quotes", 0) + 1
            return Quote(90)

        return f"{interrupt(f'Pay {once(quote).price}?')} {interrupt({'choices': [1, 2]})}"

    agent = Agent(ScriptedModel([call("book"), "Booked."]), tools=book, store=store)
    (first,) = agent.run("go", "s").pending
    (second,) = agent.resume("s", {first.id: False}).pending
    assert (first.value, second.value) == ("Pay 90?", {"choices": [1, 2]})
    assert agent.resume("s", {first.id: False, second.id: 2}, user="lee").messages[2].content == "False 2"
    assert (quoted, agent.sessions.state("s")) == ([1], {"quotes": 1})
    assert [record.by for record in agent.sessions.records("s") if record.type == "decided"] == [None, "lee"]


def test_external_tools_ask_together_and_never_overtake_an_approval(store):
    locate = Tool("locate", "Where?", {"what": {"type": "string", "required": True}}, external=True)
    pay = tool(lambda: "paid", name="pay", approval=True)
    calls = [call("pay"), call("locate", what="me"), call("locate", what="you"), call("locate")]
    agent = Agent(ScriptedModel([calls, "Done."]), tools=[pay, locate], store=store)
    (approval,) = agent.run("go", "s").pending
    me, you = agent.resume("s", {approval.id: True}).pending
    assert (me.reason, me.name, me.args) == ("input", "locate", {"what": "me"})
    results = agent.resume("s", {me.id: {"lat": 59.9}, you.id: Deny("Private.")}).messages[2:-1]
    assert [message.content[:12] for message in results] == [
        "paid",
        '{"lat":59.9}',
        "Error: The u",
        "Error: Inval",
    ]


def test_the_model_can_ask_the_user(store):
    model = ScriptedModel([call("ask_user", question="Which size?", choices=["S", "L"]), "Large it is."])
    agent = Agent(model, tools=AskTools(), store=store)
    (question,) = agent.run("A shirt.", "s").pending
    assert (question.reason, question.preview, question.args["choices"]) == (
        "input",
        "Which size?",
        ["S", "L"],
    )
    assert agent.resume("s", {question.id: "L"}).messages[2].content == "L"


def test_a_new_message_can_leave_an_approval_waiting(store):
    paid = []
    refund = tool(lambda: paid.append(1) or "refunded", name="refund", approval=True)
    model = ScriptedModel([call("refund"), "We open at nine.", "Your refund went through."])
    agent = Agent(model, tools=refund, store=store)
    waiting = agent.run("Refund me.", "s").pending
    meanwhile = agent.run("When do you open?", "s", keep_pending=True)
    assert (meanwhile.status, meanwhile.content, meanwhile.pending) == ("paused", "We open at nine.", waiting)
    assert "waiting for a person" in model.requests[1].messages[2].content
    assert agent.resume("s") == meanwhile
    done = agent.resume("s", {waiting[0].id: True})
    assert (done.status, done.content, paid) == ("completed", "Your refund went through.", [1])
    assert [message.role for message in done.messages[-4:]] == ["user", "assistant", "tool", "assistant"]


def test_tools_and_approvals_can_depend_on_the_run():
    async def over_limit(args, context):
        return args["amount"] > context.deps["limit"]

    pay = tool(lambda amount: "paid", name="pay", approval=over_limit)
    kit = Toolkit(
        "bank",
        [pay],
        instructions="Pay promptly.",
        approval=lambda tool, args, context: context.user == "new",
    )
    tools = DynamicTools(lambda context: kit if context.user else [])

    def outcome(**run):
        model = ScriptedModel([call("pay", amount=50), "Done."])
        result = Agent(model, tools=tools).run("go", **run)
        return result.status, len(model.requests[0].tools), model.requests[0].messages[0].content

    assert outcome() == ("completed", 0, "go")
    assert outcome(user="mina", deps={"limit": 100}) == ("completed", 1, "Pay promptly.")
    assert (
        outcome(user="mina", deps={"limit": 10})[0] == outcome(user="new", deps={"limit": 100})[0] == "paused"
    )


@pytest.mark.parametrize("deps_type", [None, dict])
def test_an_approval_is_not_spent_without_the_deps_that_it_needs(store, deps_type):
    @tool(approval=True)
    def pay(context: RunContext) -> str:
        return context.deps["bank"]

    agent = Agent(ScriptedModel([call("pay"), "Done."]), tools=pay, deps_type=deps_type, store=store)
    decisions = {agent.run("go", "s", deps={"bank": "paid"}).pending[0].id: True}
    with pytest.raises(ConfigError, match="Pass deps="):
        agent.resume("s", decisions)
    assert agent.resume("s", decisions, deps={"bank": "paid"}).messages[2].content == "paid"


def test_a_tools_unexpected_exception_is_logged_without_its_text(caplog):
    with caplog.at_level(logging.WARNING):
        Agent(ScriptedModel([call("oops"), "Done."]), tools=tool(lambda: {}["secret"], name="oops")).run("go")
    assert "oops" in caplog.text and "KeyError" in caplog.text and "secret" not in caplog.text


def test_a_structured_answer_streams_as_growing_values():
    class Reply(BaseModel):
        text: str
        tags: list[str]

    stream = Agent(
        ScriptedModel(['{"text": "Hello there you", "tags": ["a", "b"]}']), output_schema=Reply
    ).stream("go")
    values = [event.value for event in stream if event.type == "partial_output"]
    assert values[:2] == [{"text": "Hello"}, {"text": "Hello there"}]
    assert values[-1] == stream.result.output.model_dump()


def test_a_call_that_waits_outlasts_a_hand_off():
    refund = tool(lambda: "refunded", name="refund", approval=True)
    sales = Agent(ScriptedModel(["Sales here.", lambda request: request.messages[-1].content]), name="sales")
    agent = Agent(
        ScriptedModel([call("refund"), call("transfer_to_sales")]), tools=[refund, sales.as_handoff()]
    )
    (waiting,) = agent.run("Refund me.", "s").pending
    assert agent.run("Sell me one.", "s", keep_pending=True).content == "Sales here."
    assert agent.resume("s", {waiting.id: True}).content == "refunded"
