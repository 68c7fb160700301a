"""Tools, agents and subgraphs as nodes."""

from typing import Literal, TypedDict

import pytest
from pydantic import BaseModel

from ferrule import Agent, Approve, ConfigError, Deny, LimitReached, tool
from ferrule.events import Nested, TextDelta
from ferrule.graph import END, MessagesState, ToolNode, interrupt, tools_condition
from ferrule.messages import AIMessage, HumanMessage
from ferrule.testing import ScriptedModel, call
from tests.support import provider
from tests.support.graphs import graph_of


@tool
def multiply(a: int, b: int) -> int:
    """Multiply a by b."""
    return a * b


def asking(*calls):
    return {"messages": [AIMessage("", [{**one, "id": f"c{n}"} for n, one in enumerate(calls)])]}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(approval=True)
    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    return pay


def test_a_model_and_a_tool_node_make_the_usual_loop():
    def should_continue(state: MessagesState) -> Literal["tools", END]:
        return "tools" if state["messages"][-1].tool_calls else END

    with provider.Provider([provider.call("multiply", a=3, b=5), "15"]) as host:
        model = host.model().bind_tools([multiply])
        nodes = {
            "agent": lambda state: {"messages": [model.invoke(state["messages"])]},
            "tools": ToolNode([multiply]),
        }
        builder = graph_of("START>agent tools>agent", MessagesState, **nodes)
        result = (
            builder.add_conditional_edges("agent", should_continue).compile().invoke({"messages": ["3 x 5?"]})
        )
    assert [(m.role, m.content) for m in result["messages"]] == [
        ("user", "3 x 5?"),
        ("assistant", ""),
        ("tool", "15"),
        ("assistant", "15"),
    ]
    assert tools_condition(result) == END
    assert tools_condition(asking(call("multiply"))) == "tools"


def test_a_tool_node_works_alone_and_answers_every_call(pay, paid):
    state = asking(call("multiply", a=2, b=4), call("nope"), call("pay", amount=1), call("multiply", a="x"))
    results = ToolNode([multiply, pay]).invoke(state)["messages"]
    assert [(m.tool_call_id, m.is_error) for m in results] == [
        ("c0", False),
        ("c1", True),
        ("c2", True),
        ("c3", True),
    ]
    assert (results[0].content, paid) == ("8", [])
    assert "needs approval" in results[2].content
    assert ToolNode([multiply]).invoke(state["messages"])[0] == results[0]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({}, "no messages"),
        ({"messages": []}, "no messages"),
        ({"messages": [HumanMessage("hi")]}, "AIMessage, but it is a HumanMessage"),
        ({"messages": [AIMessage("hi")]}, "no tool_calls"),
    ],
)
def test_a_tool_node_says_what_the_state_lacks(state, message):
    with pytest.raises(ConfigError, match=message):
        ToolNode([multiply]).invoke(state)


def test_a_tool_node_pauses_for_approval_and_keeps_the_order(pay, paid, tmp_path):
    def build():
        return graph_of("START>tools", MessagesState, tools=ToolNode([pay])).compile(tmp_path / "runs.db")

    result = build().invoke(asking(call("pay", amount=1), call("pay", amount=2)))
    assert [(q.id, q.args) for q in result.pending] == [
        ("tools/c0", {"amount": 1}),
        ("tools/c1", {"amount": 2}),
    ]
    assert build().invoke(None, result.session).status == "paused"
    with pytest.raises(ConfigError, match="Nothing was decided"):
        build().resume(result.session, {"tools/c0": Approve({"amount": "x"})})
    assert build().resume(result.session, {"tools/c1": True}).status == "paused"
    assert paid == []
    assert build().resume(result.session, {"tools/c0": Approve({"amount": 9})}).status == "completed"
    assert paid == [9, 2]


def test_an_agent_is_a_node_whose_events_and_usage_come_through():
    class Verdict(BaseModel):
        good: bool

    class State(MessagesState):
        structured_response: Verdict

    writer = Agent(ScriptedModel([call("multiply", a=2, b=3), "Six."]), tools=[multiply])
    critic = Agent(ScriptedModel(['{"good": true}']), output_schema=Verdict)
    graph = graph_of("START>writer writer>critic", State, writer=writer, critic=critic).compile()
    stream = graph.stream({"messages": [("system", "Be brief."), "2 x 3?"]}, stream_mode="events")
    assert Nested("writer", TextDelta("Six.")) in list(stream)
    result = stream.result
    assert [m.content for m in result["messages"]] == [
        "Be brief.",
        "2 x 3?",
        "",
        "6",
        "Six.",
        '{"good": true}',
    ]
    assert (result["structured_response"], len(result.usage.parts)) == (Verdict(good=True), 3)
    assert not graph.store._journals


def test_an_agents_question_surfaces_through_a_subgraph(pay, paid):
    agent = Agent(ScriptedModel([call("pay", amount=5), "Not paid."]), tools=[pay])
    inner = graph_of("START>clerk", MessagesState, clerk=agent).compile()
    graph = graph_of("START>office", MessagesState, office=inner).compile()
    result = graph.invoke({"messages": "Pay."})
    assert [q.id for q in result.pending] == ["office/clerk/call_1"]
    result = graph.resume(result.session, {"office/clerk/call_1": Deny("Too much.")})
    assert [m.role for m in result["messages"]] == ["user", "assistant", "tool", "assistant"]
    assert ("Too much." in result["messages"][2].content, paid, len(result.usage.parts)) == (True, [], 2)


def test_an_agents_limit_names_the_graphs_session():
    agent = Agent(ScriptedModel([call("multiply", a=1, b=1), "One."]), tools=[multiply], max_steps=1)
    graph = graph_of("START>agent", MessagesState, agent=agent).compile()
    with pytest.raises(LimitReached) as caught:
        graph.invoke({"messages": "Go."})
    assert "~" not in str(caught.value)
    assert graph.resume(caught.value.session)["messages"][-1].content == "One."


@pytest.mark.parametrize("store", [None, "runs.db"])
def test_a_subgraph_returns_only_its_changes(store, tmp_path):
    inner = graph_of("START>s s>t", t=lambda state: {"log": ["t"], "value": len(state["log"])}).compile()
    graph = graph_of("START>p p>inner", inner=inner).compile(store and tmp_path / store)
    assert graph.invoke({"value": 0}) == {"log": ["p", "s", "t"], "value": 2}
    assert list(graph.stream({}))[-1] == {"inner": {"log": ["s", "t"], "value": 2}}


def test_also_when_the_subgraph_has_no_reducer_or_is_resumed():
    class Plain(TypedDict):
        log: list[str]
        private: int

    plain = graph_of("START>s", Plain, s=lambda state: {"log": [*state["log"], "s"], "private": 1}).compile()
    asks = graph_of("START>t t>ask", ask=lambda state: {"log": [interrupt("?")]}).compile()
    graph = graph_of("START>p p>plain plain>asks", plain=plain, asks=asks).compile()
    assert graph.resume(graph.invoke({}).session, {"asks/ask": "yes"}) == {"log": ["p", "s", "t", "yes"]}


def test_parallel_subgraphs_do_not_collide_on_keys_that_they_only_read():
    inner = graph_of("START>s").compile()
    assert graph_of("START>a START>b", a=inner, b=inner).compile().invoke({"value": 1}) == {
        "log": ["s", "s"],
        "value": 1,
    }
