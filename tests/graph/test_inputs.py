"""What a graph stores of a new input, and of the work that the input interrupts."""

import asyncio
from typing import TypedDict

import pytest

from ferrule import Agent, Blocked, ConfigError, Guardrail, ModelError, RunContext, interrupt, tool
from ferrule.graph import START, MessagesState, StateGraph
from ferrule.testing import ScriptedModel, call

CARD = "4111 1111"


def no_cards(text, context):
    if CARD in text:
        raise Blocked("No cards.")
    return f"<{text}>"


def graph_of(node, **options):
    return StateGraph(MessagesState).add_node("node", node).add_edge(START, "node").compile(**options)


def echo(**options):
    return Agent(
        ScriptedModel(lambda request: " ".join(m.content for m in request.messages if m.role == "user")),
        **options,
    )


def stored_in(path):
    return b"".join(file.read_bytes() for file in path.glob("runs.db*"))


GUARD = Guardrail(input=no_cards)


@pytest.mark.parametrize(
    "build",
    [
        lambda **options: graph_of(echo(hooks=GUARD), **options),
        lambda **options: graph_of(graph_of(echo(hooks=GUARD)), **options),
        lambda **options: graph_of(echo(), guardrails=GUARD, **options),
        lambda **options: graph_of(echo(hooks=GUARD), guardrails=[GUARD], **options),
    ],
)
def test_an_input_is_checked_once_and_before_it_is_stored(build, tmp_path):
    def ask(text):
        return build(store=tmp_path / "runs.db").invoke({"messages": [text]}, "s")["messages"]

    ask("One.")
    with pytest.raises(Blocked):
        ask(f"It is {CARD}.")
    assert [message.content for message in ask("Two.")] == ["<One.>", "<One.>", "<Two.>", "<One.> <Two.>"]
    assert CARD.encode() not in stored_in(tmp_path)


def test_an_agent_that_is_not_reached_does_not_block():
    builder = StateGraph(MessagesState).add_node("strict", echo(hooks=GUARD)).add_node("lax", echo())
    graph = builder.add_conditional_edges(START, lambda state: "lax", ["strict", "lax"]).compile()
    assert graph.invoke({"messages": [CARD]})["messages"][-1].content == CARD


def test_without_messages_each_text_and_each_answer_is_checked(tmp_path):
    class Form(TypedDict):
        name: str
        note: object

    builder = (
        StateGraph(Form).add_node("ask", lambda state: {"note": interrupt("Note?")}).add_edge(START, "ask")
    )
    graph = builder.compile(tmp_path / "runs.db", guardrails=GUARD)
    with pytest.raises(Blocked):
        graph.invoke({"name": CARD}, "s")
    (question,) = graph.invoke({"name": "tea"}, "s").pending
    with pytest.raises(Blocked):
        graph.resume("s", {question.id: {"card": [CARD]}})
    assert graph.resume("s", {question.id: "hot"}) == {"name": "<tea>", "note": "<hot>"}
    assert CARD.encode() not in stored_in(tmp_path)
    with pytest.raises(ConfigError, match="output check"):
        builder.compile(guardrails=Guardrail(output=no_cards))


@pytest.mark.parametrize("depth", [0, 1])
def test_a_new_prompt_keeps_what_an_unfinished_agent_did(depth, tmp_path):
    model = ScriptedModel([call("refund"), call("close"), "Already refunded."])
    tools = [tool(lambda: "Refunded.", name="refund"), tool(lambda: "Closed.", name="close", approval=True)]
    node = Agent(model, tools=tools)
    graph = graph_of(graph_of(node) if depth else node, store=tmp_path / "runs.db")
    assert graph.invoke({"messages": ["Refund and close."]}, "s").pending
    state = graph.invoke({"messages": ["Was it refunded?"]}, "s")
    said = [message.content[:9] for message in model.requests[-1].messages if message.content]
    assert said == ["Refund an", "Refunded.", "Not run: ", "Was it re"]
    assert graph.get_state("s").values == state and len(state["messages"]) == 7


def test_a_node_that_pauses_beside_another_does_not_find_its_own_changes_again(tmp_path):
    changed, stored = asyncio.Event(), asyncio.Event()

    async def ask(state, context: RunContext):
        context.state["points"] = context.state.get("points", 0) + 10
        context.state.setdefault("log", []).append("asked")
        changed.set()
        await stored.wait()
        interrupt("Go on?")

    async def other(state, context: RunContext):
        await changed.wait()
        context.state["seen"] = True
        stored.set()

    builder = StateGraph(dict).add_node(ask).add_node(other).add_edge(START, "ask").add_edge(START, "other")
    graph = builder.compile(tmp_path / "runs.db")
    graph.resume("s", {graph.invoke({}, "s").pending[0].id: "yes"})
    assert graph.sessions.state("s") == {"points": 10, "log": ["asked"], "seen": True}


def test_a_new_input_keeps_finished_siblings_and_what_tools_put_in_the_state(tmp_path):
    class Order(MessagesState):
        stock: int

    def refund(context: RunContext) -> str:
        context.state["refunded"] = True
        return "Refunded."

    tools = [refund, tool(lambda: "Closed.", name="close", approval=True)]
    agent = Agent(ScriptedModel([call("refund"), call("close"), "Yes."]), tools=tools)
    counts = iter([{"stock": 3}, {}])
    builder = (
        StateGraph(Order).add_node("agent", graph_of(agent)).add_node("count", lambda state: next(counts))
    )
    graph = builder.add_edge(START, "agent").add_edge(START, "count").compile(tmp_path / "runs.db")
    assert graph.invoke({"messages": ["Refund."]}, "s").pending
    assert graph.invoke({"messages": ["Done?"]}, "s")["stock"] == 3
    assert graph.sessions.state("s") == {"refunded": True} and graph.sessions.list()[0].title == "Refund."


@pytest.mark.parametrize("acts_first", [False, True])
def test_an_input_that_the_provider_rejects_is_taken_back_unless_its_run_did_something(acts_first):
    script = [*[call("pay")] * acts_first, ModelError("Invalid image.", status=400), "Fine."]
    graph = graph_of(Agent(ScriptedModel(script), tools=tool(lambda: "Paid.", name="pay")))
    with pytest.raises(ModelError):
        graph.invoke({"messages": ["Bad."]}, "s")
    said = [message.content for message in graph.invoke({"messages": ["Next."]}, "s")["messages"]]
    assert said == ["Bad.", "", "Paid."] * acts_first + ["Next.", "Fine."]
