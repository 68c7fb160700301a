import asyncio
import operator
import threading
from dataclasses import dataclass, field
from typing import Annotated, Literal, TypedDict

import pytest
from pydantic import BaseModel

from ferrule import ConfigError, LimitReached, RunContext
from ferrule.events import Nested, Notice
from ferrule.graph import (
    END,
    REMOVE_ALL_MESSAGES,
    START,
    Command,
    MessagesState,
    RemoveMessage,
    Send,
    StateGraph,
    add_messages,
)
from ferrule.messages import AIMessage, HumanMessage
from tests.support.graphs import Log, graph_of, logs


def test_nodes_share_a_state_and_nothing_is_left_behind():
    graph = graph_of("START>a a>b b>END").compile()
    token = object()
    result = graph.invoke({"log": ["in"], "value": token})
    assert result == {"log": ["in", "a", "b"], "value": token}
    assert (result.status, result.pending, result.session) == ("completed", [], None)
    assert graph.sessions.list() == []


@dataclass
class Counted:
    n: int = 0
    seen: Annotated[list[int], operator.add] = field(default_factory=list)


class Modelled(BaseModel):
    n: int = 0
    seen: Annotated[list[int], operator.add] = []


@pytest.mark.parametrize("kind", [Counted, Modelled])
def test_a_state_may_be_a_dataclass_or_a_model(kind):
    builder = StateGraph(kind).add_node("up", lambda state: {"n": state.n + 1, "seen": [state.n]})
    builder.set_entry_point("up").add_conditional_edges(
        "up", lambda state: state.n < 3, {True: "up", False: END}
    )
    assert builder.compile().invoke(kind(n=1)) == {"n": 3, "seen": [1, 2]}


def test_input_output_and_private_schemas():
    class Question(TypedDict):
        question: str

    class Answer(TypedDict):
        answer: str

    class Private(TypedDict):
        draft: str

    def polish(state: Private):
        return {"answer": state["draft"].upper()}

    builder = StateGraph(Question, output_schema=Answer)
    builder.add_sequence([("write", lambda state: {"draft": state["question"]}), polish]).set_entry_point(
        "write"
    )
    assert builder.compile().invoke({"question": "why"}) == {"answer": "WHY"}


async def test_sync_and_async_nodes_and_routers_mix():
    async def later(state):
        await asyncio.sleep(0)
        return {"log": ["later"]}

    async def route(state):
        await asyncio.sleep(0)
        return "d"

    builder = graph_of("START>a a>b b>c c>e", b=later, c=lambda state: later(state)).add_node("d", logs("d"))
    graph = builder.add_conditional_edges("e", route).compile()
    expected = ["a", "later", "later", "e", "d"]
    assert (await graph.ainvoke({}))["log"] == graph.invoke({})["log"] == expected


@pytest.mark.parametrize("store", [None, "runs.db"])
def test_a_lone_sync_node_runs_on_the_callers_thread_and_parallel_ones_together(store, tmp_path):
    together, threads = threading.Barrier(2), []

    def meet(state):
        together.wait(60)

    def note(state):
        threads.append(threading.get_ident())

    builder = graph_of("START>a a>b a>c b>d c>d", a=note, b=meet, c=meet, d=note)
    builder.compile(store and tmp_path / store).invoke({})
    assert threads == [threading.get_ident()] * 2


async def test_parallel_updates_count_in_the_order_of_adding_whoever_ends_first():
    ended = asyncio.Event()

    async def slow(state):
        await ended.wait()
        return {"log": ["a"]}

    async def quick(state):
        ended.set()
        return {"log": ["b"]}

    graph = graph_of("START>a START>b", a=slow, b=quick).compile()
    assert (await graph.ainvoke({}, "s"))["log"] == ["a", "b"]
    assert (await graph.aget_state("s")).values["log"] == ["a", "b"]


def test_two_branches_writing_a_key_with_no_reducer_is_an_error_that_spoils_nothing():
    graph = graph_of("START>a START>b", a=lambda s: {"value": 1}, b=lambda s: {"value": 2}).compile()
    with pytest.raises(ConfigError, match=r"'a' and 'b' both wrote 'value'.*reducer"):
        graph.invoke({"log": ["in"]}, "s")
    assert graph.get_state("s").values == {"log": ["in"]}


def test_send_fans_out_in_order_within_the_concurrency_limit():
    active = peak = 0

    async def square(number):
        nonlocal active, peak
        active += 1
        peak = max(peak, active)
        await asyncio.sleep(0)
        active -= 1
        return {"log": [number**2]}

    builder = StateGraph(Log).add_node(square).add_node("total", lambda state: {"value": sum(state["log"])})
    builder.add_conditional_edges(START, lambda state: [Send("square", n) for n in range(50)])
    result = builder.add_edge("square", "total").compile(max_concurrency=4).invoke({})
    assert result == {"log": [n**2 for n in range(50)], "value": 40425}
    assert peak == 4


def test_a_command_updates_and_routes():
    def choose(state) -> Command[Literal["left", "right"]]:
        return Command(update={"log": ["chose"]}, goto=state["value"])

    builder = (
        graph_of("START>choose", choose=choose)
        .add_node("left", logs("left"))
        .add_node("right", logs("right"))
    )
    assert builder.compile().invoke({"value": "right"})["log"] == ["chose", "right"]


def test_the_step_limit_raises_and_the_run_can_go_on():
    builder = graph_of("START>a").add_conditional_edges("a", lambda s: "a" if len(s["log"]) < 5 else END)
    graph = builder.compile()
    with pytest.raises(LimitReached, match="3 steps") as caught:
        graph.invoke({}, {"recursion_limit": 3})
    assert graph.get_state(caught.value.session).values["log"] == ["a"] * 3
    assert graph.resume(caught.value.session, max_steps=2)["log"] == ["a"] * 5
    with pytest.raises(LimitReached, match="1,001 steps"):
        graph_of("START>a a>a").compile().invoke({})


def test_a_node_may_take_a_context_and_a_config():
    async def tell(state, config, context: RunContext):
        await context.emit(Notice("hello"))
        return {"value": (context.deps, context.session, config["configurable"]["user"])}

    config = {"configurable": {"thread_id": 7, "user": "u"}}
    stream = graph_of("START>a", a=tell).compile().stream({}, config, "deps", stream_mode="events")
    assert Nested("a", Notice("hello")) in list(stream)
    assert stream.result["value"] == ("deps", "7", "u")


async def test_stream_modes():
    graph = graph_of("START>a a>b").compile()
    assert list(graph.stream({})) == [{"a": {"log": ["a"]}}, {"b": {"log": ["b"]}}]
    states = [state async for state in graph.astream({}, stream_mode="values")]
    assert states == [{"log": []}, {"log": ["a"]}, {"log": ["a", "b"]}]
    assert [mode for mode, _ in graph.stream({}, stream_mode=["updates", "values"])].count("values") == 3
    step = ["node_started", "node_finished", "routed"]
    types = [event.type for event in graph.stream({}, stream_mode="events")]
    assert types == ["graph_started", "routed", *step, *step, "run_ended"]
    with pytest.raises(ConfigError, match="no stream_mode 'debug'"):
        graph.stream({}, stream_mode="debug")


def test_compile_reports_every_unknown_and_unreachable_node():
    def route(state) -> Literal["reprot", END]: ...

    builder = graph_of("START>a lost>report").add_conditional_edges("a", route).add_edge("ghost", "a")
    with pytest.raises(ConfigError) as caught:
        builder.compile()
    for part in (
        "'reprot', which is no node. Did you mean 'report'?",
        "starts at 'ghost'",
        "to 'lost', 'report'",
    ):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: StateGraph(int), "cannot be a state"),
        (lambda: graph_of("a>b").compile(), "no entry"),
        (lambda: graph_of("START>a END>a").compile(), "leave END"),
        (lambda: graph_of("START>a").add_node("a", print), "already taken"),
        (lambda: StateGraph(Log).add_node("a/b", print), "cannot name a node"),
        (lambda: StateGraph(Log).add_node(lambda state: None), "no name"),
        (lambda: StateGraph(Log).add_node("a", lambda: None), "must take the state"),
        (lambda: StateGraph(Log).add_node("a", StateGraph(Log)), "not compiled"),
        (lambda: graph_of("START>a").compile().invoke({"lgo": []}), "'lgo'.*Did you mean 'log'"),
        (lambda: graph_of("START>a", a=lambda s: "text").compile().invoke({}), "node 'a' is a str"),
        (
            lambda: graph_of("START>a").add_conditional_edges("a", lambda s: None).compile().invoke({}),
            "chose None",
        ),
        (lambda: graph_of("START>a").add_conditional_edges("a", len, [END]).compile().invoke({}), "path map"),
        (lambda: graph_of("START>a").compile().invoke(None), "no session to resume"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ConfigError, match=message):
        mistake()


def test_add_messages_appends_replaces_and_removes():
    messages = add_messages(
        [HumanMessage("one", id="1")], [("ai", "two"), {"role": "user", "content": "three"}]
    )
    messages = add_messages(messages, AIMessage("first", id="1"))
    assert [message.content for message in messages] == ["first", "two", "three"]
    assert add_messages(messages, RemoveMessage(messages[1].id)) == [messages[0], messages[2]]
    assert [m.content for m in add_messages(messages, [RemoveMessage(REMOVE_ALL_MESSAGES), "new"])] == ["new"]
    assert len(add_messages(["same"], ["same"])) == 2
    with pytest.raises(ConfigError, match="No message has the id"):
        add_messages(messages, RemoveMessage("nope"))


@pytest.mark.parametrize("store", [None, "runs.db"])
def test_a_session_keeps_its_messages_and_their_ids(store, tmp_path):
    def forget(state):
        return {"messages": [*(RemoveMessage(m.id) for m in state["messages"][:-1]), AIMessage("ok")]}

    graph = (
        StateGraph(MessagesState)
        .add_node(forget)
        .set_entry_point("forget")
        .compile(store and tmp_path / store)
    )
    for text in ("one", "two", "three"):
        result = graph.invoke({"messages": text}, "chat")
    assert [message.content for message in result["messages"]] == ["three", "ok"]
    assert graph.get_state("chat").values == result


def test_mermaid_shows_edges_and_keeps_names_as_text():
    builder = StateGraph(Log).add_node('say "end"<b>', logs("a")).set_entry_point('say "end"<b>')
    builder.add_conditional_edges('say "end"<b>', len, {"done": END})
    assert [line.strip() for line in builder.compile().get_graph().draw_mermaid().splitlines()] == [
        "flowchart TD",
        'n0(["start"])',
        'n1["say #34;end#34;#60;b#62;"]',
        'n2(["end"])',
        "n0 --> n1",
        'n1 -. "done" .-> n2',
    ]
