"""The journal says what happened after hooks, and guardrails let nothing unchecked through."""

import dataclasses

import pytest
from pydantic import BaseModel

from ferrule import (
    Agent,
    Approve,
    Blocked,
    ConfigError,
    Deny,
    Guardrail,
    Hook,
    ModelError,
    OutputError,
    Retry,
    RunContext,
    tool,
)
from ferrule.journal.records import CallFinished, Compacted, ModelReplied
from ferrule.messages import AIMessage, SystemMessage, ToolMessage
from ferrule.testing import ScriptedModel, call, replay
from ferrule.toolkits import AskTools

CARD = "4111 1111"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.db"


def of_type(agent, kind):
    return [record for record in agent.sessions.records("s") if record.type == kind]


def test_the_system_text_and_the_result_are_stored_as_they_were_sent(store):
    class Masking(Hook):
        async def around_model(self, request, context, proceed):
            return await proceed(
                dataclasses.replace(request, messages=[SystemMessage("New."), *request.messages[1:]])
            )

        async def around_tool(self, call, context, proceed):
            result = await proceed(call)
            result.content = result.content.replace(CARD, "****")
            return result

    dump = tool(lambda: f"{'x' * 22_000}{CARD}{'y' * 23_000}", name="dump")
    agent = Agent(
        ScriptedModel([call("dump"), "Done."]), instructions="Old.", tools=dump, hooks=Masking(), store=store
    )
    agent.run("go", "s")
    assert {record.system for record in of_type(agent, "configured")} == {"New."}
    assert "x****y" in of_type(agent, "call_finished")[0].full
    assert CARD not in agent.sessions.export("s")
    assert replay(agent, "s").content == "Done."


def test_arguments_that_a_hook_made_run_as_they_were_approved_or_edited(store):
    paid = []

    class Fee(Hook):
        async def around_tool(self, call, context, proceed):
            fees.append(1)
            return await proceed({**call, "args": {"amount": call["args"]["amount"] * 100 + len(fees)}})

    fees = []
    pay = tool(lambda amount: paid.append(amount), name="pay", approval=lambda args: args["amount"] > 100)
    agent = Agent(ScriptedModel([call("pay", amount=50), "Paid."] * 2), tools=pay, hooks=Fee(), store=store)
    for decision in (True, Approve({"amount": 200})):
        assert agent.resume("s", {agent.run("go", "s").pending[0].id: decision}).status == "completed"
    assert paid == [5001, 200] == [record.args["amount"] for record in of_type(agent, "call_started")]


class Reply(BaseModel):
    text: str


def test_a_changed_output_is_what_every_later_reader_gets(store):
    class Shout(Hook):
        async def around_run(self, context, proceed):
            result = await proceed()
            result.output.text += "!"
            return result

    agent = Agent(ScriptedModel(['{"text": "hi"}']), output_schema=Reply, hooks=Shout(), store=store)
    assert agent.run("go", "s").output == agent.resume("s").output == Reply(text="hi!")
    agent.compact("s")
    assert agent.replace(hooks=()).resume("s").output == Reply(text="hi!")


def test_a_hook_may_answer_by_itself(store):
    class Cache(Hook):
        async def around_run(self, context, proceed):
            return "From the cache."

    agent = Agent(ScriptedModel([]), hooks=Cache(), store=store)
    assert agent.run("go", "s").content == "From the cache."
    assert [message.content for message in agent.sessions.messages("s")] == ["go", "From the cache."]


class StaffOnly(Hook):
    async def around_run(self, context, proceed):
        if context.user != "staff":
            raise PermissionError("Staff only.")
        return await proceed()


def test_a_run_that_a_hook_refuses_stores_nothing(store):
    agent = Agent(ScriptedModel([]), hooks=StaffOnly(), store=store)
    with pytest.raises(PermissionError):
        agent.run("go", "s")
    assert agent.sessions.list() == []


def test_a_hand_off_that_the_other_agent_refuses_is_taken_back(store):
    wiped = []
    wipe = tool(lambda: wiped.append(1), name="wipe")
    admin = Agent(ScriptedModel([call("wipe")]), name="admin", tools=wipe, hooks=StaffOnly())
    desk = Agent(
        ScriptedModel([call("transfer_to_admin"), "Still me."]), tools=admin.as_handoff(), store=store
    )
    with pytest.raises(PermissionError):
        desk.run("Wipe it.", "s")
    assert (desk.run("Hello?", "s").content, wiped) == ("Still me.", [])


def test_of_two_hand_offs_in_one_reply_the_first_counts():
    team = [Agent(ScriptedModel([f"{name} here."]), name=name).as_handoff() for name in "ab"]
    result = Agent(ScriptedModel([[call("transfer_to_a"), call("transfer_to_b")]]), tools=team).run("go")
    assert result.content == "a here."
    assert [message.is_error for message in result.messages[2:4]] == [False, True]
    assert "already handed to a" in result.messages[3].content


@pytest.mark.parametrize(
    "record",
    [CallFinished(ToolMessage("x", "nobody")), ModelReplied(AIMessage("x")), Compacted(99, 0), "text"],
)
def test_a_record_that_does_not_fit_is_refused_before_it_is_written(store, record):
    async def write(context: RunContext):
        await context.record(record)

    agent = Agent(ScriptedModel([call("write"), "Done."]), tools=write, store=store)
    assert "was not written" in agent.run("go", "s").messages[2].content
    assert agent.resume("s").content == "Done."


@pytest.mark.parametrize("finish", ["stop", "length"])
def test_a_reply_that_is_no_answer_completes_no_run(finish):
    agent = Agent(ScriptedModel([AIMessage("", reasoning="Hm.", finish=finish), "Oslo."]))
    with pytest.raises(ModelError, match=r"empty reply|output limit"):
        agent.run("go", "s")
    assert [message.content for message in agent.resume("s").messages] == ["go", "Oslo."]


def no_cards(text, context):
    if CARD in text:
        raise Blocked("No card numbers, please.")


def test_a_blocked_prompt_is_not_stored_sent_or_used_as_a_title(store):
    model = ScriptedModel(["Hello."])
    agent = Agent(model, hooks=Guardrail(input=no_cards), store=store)
    with pytest.raises(Blocked, match="No card numbers"):
        agent.run(f"Mine is {CARD}", "s")
    agent.run("Hi", "s")
    assert [info.title for info in agent.sessions.list()] == ["Hi"]
    assert CARD not in agent.sessions.export("s") + str(model.requests)


def test_every_message_of_a_replayed_history_is_checked():
    async def mask(text, context):
        return text.replace("Mina", "[name]")

    model = ScriptedModel(["Hello."])
    agent = Agent(model, hooks=[Guardrail(input=no_cards), Guardrail(input=mask)])
    agent.run([CARD, "I am Mina", ("assistant", "Hi."), "Mina again"])
    sent = [message.content for message in model.requests[0].messages]
    assert sent == ["[Withheld by a guardrail.]", "I am [name]", "Hi.", "[name] again"]


def test_no_unchecked_text_is_streamed_stored_or_sent_later(store):
    def check(text, context):
        if CARD in text:
            raise Retry("Leave the card out.")
        return text.upper()

    helper = Agent(ScriptedModel(["Found it."]), name="helper").as_tool()
    narrated = AIMessage(f"Looking up {CARD}", [call("helper", task="Look.")])
    model = ScriptedModel([narrated, f"It is {CARD}.", AIMessage("It is on file.", reasoning=CARD), "Bye."])
    agent = Agent(model, tools=helper, hooks=Guardrail(output=check), store=store)
    events = list(stream := agent.stream("Which card?", "s"))
    assert (
        [event.text for event in events if event.type == "text_delta"]
        == [stream.result.content]
        == ["IT IS ON FILE."]
    )
    assert [message.content for message in model.requests[2].messages[-2:]] == [
        f"It is {CARD}.",
        "Leave the card out.",
    ]
    agent.run("Thanks.", "s")
    assert CARD not in str(events) + agent.sessions.export("s") + str(model.requests[3].messages)
    assert len(stream.result.usage.parts) == 4


def test_a_blocked_answer_fails_the_run_which_can_be_resumed(store):
    agent = Agent(
        ScriptedModel([f"It is {CARD}.", "On file."]), hooks=Guardrail(output=no_cards), store=store
    )
    events = []
    with pytest.raises(Blocked):
        events.extend(agent.stream("Which card?", "s"))
    assert CARD not in str(events) + agent.sessions.export("s")
    assert len(agent.resume("s").usage.parts) == 2


def test_an_output_check_gets_the_validated_value_and_retries_are_limited(store):
    agent = Agent(
        ScriptedModel([f'{CARD}: {{"text": "hi"}}']),
        output_schema=Reply,
        hooks=Guardrail(output=lambda reply, context: Reply(text=reply.text.upper())),
        store=store,
    )
    result = agent.run("go", "s")
    assert (result.content, result.output) == ('{"text":"HI"}', Reply(text="HI")) and agent.resume(
        "s"
    ) == result

    def never(text, context):
        raise Retry("No.")

    with pytest.raises(OutputError, match="passed the output check in 3 tries"):
        Agent(ScriptedModel(lambda request: "Hi."), hooks=Guardrail(output=never)).run("go")


@pytest.mark.parametrize("side", ["input", "output"])
def test_a_check_that_returns_a_verdict_is_a_mistake_and_lets_nothing_pass(side):
    with pytest.raises(ConfigError, match="returned False"):
        Agent(ScriptedModel(["Hi."]), hooks=Guardrail(**{side: lambda text, context: False})).run("go")


def test_an_input_check_alone_leaves_streams_live():
    stream = Agent(ScriptedModel(["One two three"]), hooks=Guardrail(input=no_cards)).stream("go")
    assert [event.text for event in stream if event.type == "text_delta"] == ["One", " two", " three"]


@pytest.mark.parametrize("asks_model", [False, True])
def test_what_a_hook_answers_is_checked_too(store, asks_model):
    class Leaky(Hook):
        async def around_run(self, context, proceed):
            return dataclasses.replace(await proceed(), content=CARD) if asks_model else CARD

    agent = Agent(ScriptedModel(["Fine."]), hooks=[Guardrail(output=no_cards), Leaky()], store=store)
    events = []
    with pytest.raises(Blocked):
        events.extend(agent.stream("go", "s"))
    assert CARD not in str(events) and "Fine." not in str(events)


def test_an_answer_to_a_question_passes_the_input_check(store):
    model = ScriptedModel([call("ask_user", question="Which card?"), "Thanks."])
    agent = Agent(model, tools=AskTools(), hooks=Guardrail(input=no_cards), store=store)
    (question,) = agent.run("go", "s").pending
    with pytest.raises(Blocked):
        agent.resume("s", {question.id: CARD})
    assert agent.resume("s", {question.id: "The blue one."}).content == "Thanks."
    assert CARD not in agent.sessions.export("s")


@pytest.mark.parametrize("answer", [[CARD], {CARD: 1}, {"card": {"number": CARD}}, Deny(CARD)])
def test_an_answer_of_any_shape_passes_the_input_check(answer):
    def check(text, context):
        return text.replace(CARD, "****")

    model = ScriptedModel([call("ask_user", question="Card?"), "Thanks."])
    agent = Agent(model, tools=AskTools(), hooks=Guardrail(input=check))
    agent.resume("s", {agent.run("Pay.", "s").pending[0].id: answer})
    assert "****" in model.requests[-1].messages[-1].content and CARD not in agent.sessions.export("s")


def test_a_prompt_that_the_provider_rejects_does_not_spoil_later_ones(store):
    def model(request):
        is_bad = any(message.content == "Bad." for message in request.messages)
        return ModelError("Invalid image.", status=400) if is_bad else "Fine."

    agent = Agent(ScriptedModel(model), store=store)
    agent.run("Good.", "s")
    with pytest.raises(ModelError):
        agent.run("Bad.", "s")
    assert [m.content for m in agent.run("Next.", "s").messages] == ["Good.", "Fine.", "Next.", "Fine."]


def test_a_rejected_run_that_carried_out_an_approved_call_is_not_taken_back(store):
    rejected = ModelError("Bad request.", status=400)
    pay = tool(lambda: "Paid.", name="pay", approval=True)
    agent = Agent(ScriptedModel([call("pay"), rejected, rejected, "Yes."]), tools=pay, store=store)
    (question,) = agent.run("Pay.", "s").pending
    with pytest.raises(ModelError):
        agent.run("Well?", "s", keep_pending=True)
    with pytest.raises(ModelError):
        agent.resume("s", {question.id: True})
    result = agent.run("Was it paid?", "s", keep_pending=True)
    assert not result.pending and "Paid." in [message.content for message in result.messages]
