"""Whatever runs inside a tool or a node is its child."""

import asyncio
import gc
import operator
import sqlite3
import threading
import weakref
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel

from ferrule import (
    Agent,
    Budget,
    ConfigError,
    FerruleError,
    LimitReached,
    RunContext,
    StoreError,
    detached,
    interrupt,
    once,
    tool,
)
from ferrule.graph import START, MessagesState, RetryPolicy, Send, StateGraph, ToolNode
from ferrule.messages import AIMessage
from ferrule.runtime import threads
from ferrule.runtime.protected import protect_key
from ferrule.testing import ScriptedModel, call
from tests.guarantees.shapes import planned
from tests.support.graphs import Log, graph_of


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    return tmp_path / "runs.db" if request.param == "sqlite" else None


def payer(paid, amount=5, **settings):
    pay = tool(lambda amount: paid.append(amount) or f"paid {amount}", name="pay", approval=True)
    return Agent(planned(("pay", {"amount": amount})), tools=pay, **settings)


def approve_all(runnable, result):
    asked = []
    while result.pending:
        asked.append([question.id for question in result.pending])
        result = runnable.resume(result.session, dict.fromkeys(asked[-1], True))
    return result, asked


def test_a_node_pauses_with_the_graph_that_it_invokes(store):
    child = graph_of("START>review", review=lambda state: {"value": interrupt("Ship?")}).compile()
    parent = graph_of("START>a", a=lambda state: {"value": child.invoke(state)["value"]}).compile(store)
    paused = parent.invoke({"value": "draft"})
    assert [(q.id, q.value) for q in paused.pending] == [("a/review", "Ship?")]
    assert parent.resume(paused.session, {"a/review": "reviewed"})["value"] == "reviewed"


def test_several_children_of_one_step_are_each_resumed(store):
    paid = []

    def both() -> str:
        return " and ".join(payer(paid, amount).run(f"Pay {amount}.").content for amount in (1, 2))

    agent = Agent(planned(("both", {})), tools=both, store=store)
    done, asked = approve_all(agent, agent.run("go", "s"))
    assert (done.content, paid) == ("paid 1 and paid 2", [1, 2])
    assert asked[0] == ["both-0/pay-0"] != asked[1]
    assert done.usage.total_tokens == 60
    assert agent.resume(agent.sessions.fork("s")).content == done.content
    agent.sessions.delete("s")
    assert not asyncio.run(agent.store.sessions("s", nested=True))


@pytest.mark.parametrize("swallows", [False, True])
def test_children_side_by_side_ask_together_even_if_the_pause_is_swallowed(store, swallows):
    paid = []

    async def node(state):
        runs = (payer(paid, amount).arun("go") for amount in (1, 2, 3))
        results = await asyncio.gather(*runs, return_exceptions=swallows)
        return {"log": [getattr(result, "content", "unreviewed") for result in results]}

    graph = graph_of("START>a", a=node).compile(store)
    done, asked = approve_all(graph, graph.invoke({}))
    assert (done["log"], sorted(paid), len(asked)) == (["paid 1", "paid 2", "paid 3"], [1, 2, 3], 1)


def test_a_child_in_once_does_not_shift_the_children_after_it(store):
    paid, drafter = [], Agent(ScriptedModel(["Draft."]))

    def node(state):
        return {"log": [once(lambda: drafter.run("Draft it.").content), payer(paid).run("go").content]}

    graph = graph_of("START>a", a=node).compile(store)
    done, _ = approve_all(graph, graph.invoke({}))
    assert (done["log"], len(done.usage.parts)) == (["Draft.", "paid 5"], 3)


def test_a_child_with_a_named_session_keeps_it_and_still_pauses_its_parent(store, tmp_path):
    paid = []
    child = payer(paid, store=tmp_path / "own.db")

    def node(state):
        return {"log": [child.run(prompt, "mina").content for prompt in ("pay", "thanks")] + [interrupt()]}

    graph = graph_of("START>a", a=node).compile(store)
    done, _ = approve_all(graph, graph.invoke({}))
    assert (done["log"], paid) == (["paid 5", "paid 5", True], [5])
    assert [m.content for m in child.sessions.messages("mina") if m.role == "user"] == ["pay", "thanks"]


def test_a_detached_run_is_on_its_own():
    def peek() -> str:
        with detached():
            return payer([]).run("go").status

    assert Agent(planned(("peek", {})), tools=peek).run("go").content == "paused"


def test_the_outer_policy_deps_and_user_reach_an_agent_in_a_tool():
    def who(context: RunContext) -> str:
        return f"{context.user} {context.deps}"

    inner = Agent(planned(("who", {})), tools=who)
    ask = tool(lambda: inner.run("go").content, name="ask", read_only=True)
    outer = Agent(planned(("ask", {})), tools=ask, approval=["write"])
    paused = outer.run("go", deps="shop", user="mina")
    assert outer.resume(paused.session, {"ask-0/who-0": True}, deps="shop").content == "mina shop"


def test_a_tool_node_in_a_function_can_wait_for_approval():
    tools = ToolNode(tool(lambda: "paid", name="pay", approval=True))
    graph = StateGraph(MessagesState).add_node("a", tools.invoke).set_entry_point("a").compile()
    done, asked = approve_all(graph, graph.invoke({"messages": AIMessage("", [{**call("pay"), "id": "c"}])}))
    assert (done["messages"][-1].content, asked) == ("paid", [["a/c"]])


@pytest.mark.parametrize("node_is", ["plain", "async", "async and blocking"])
@pytest.mark.parametrize("reader", ["blocking", "async"])
def test_a_model_in_a_node_is_counted_and_streamed(node_is, reader):
    model = ScriptedModel(lambda request: "word " * 3000)  # More than a reader may be behind.

    def plain(state):
        return {"messages": model.invoke(state["messages"])}

    async def waits(state):
        return {"messages": await model.ainvoke(state["messages"])} if node_is == "async" else plain(state)

    builder = StateGraph(MessagesState).add_node("a", plain if node_is == "plain" else waits)
    graph = builder.set_entry_point("a").compile()

    async def read(stream):
        return [chunk async for chunk in stream]

    stream = getattr(graph, "stream" if reader == "blocking" else "astream")(
        {"messages": "Hi"}, stream_mode="messages"
    )
    chunks = list(stream) if reader == "blocking" else asyncio.run(read(stream))
    assert "".join(message.content for message, _ in chunks) == "word " * 3000
    assert {about["langgraph_node"] for _, about in chunks} == {"a"}
    assert stream.result.usage.output_tokens == stream.result["messages"][-1].usage.output_tokens > 3000


def test_a_budget_stops_a_model_in_a_node_and_every_request_stays_counted(store):
    model = planned()
    graph = graph_of("START>a a>a", a=lambda state: model.invoke("Hi") and None).compile(
        store, budget=Budget(tokens=30)
    )
    with pytest.raises(LimitReached, match="30 tokens of a budget of 30"):
        graph.invoke({}, "s")
    with pytest.raises(LimitReached):
        graph.resume("s")
    assert len(model.requests) == 6


def test_a_tool_that_timed_out_can_start_no_more_runs():
    ran, may_go_on, has_ended = [], threading.Event(), threading.Event()
    inner = Agent(planned(("note", {})), tools=tool(lambda: ran.append(1), name="note"))

    @tool(timeout=0.01)
    def slow():
        may_go_on.wait(60)
        try:
            inner.run("go")
        finally:
            has_ended.set()

    assert "timed out" in Agent(planned(("slow", {})), tools=slow).run("go").content
    may_go_on.set()
    assert has_ended.wait(60) and not ran


def size_of(runnable):
    sessions = asyncio.run(runnable.store.sessions(nested=True))
    return sum(len(runnable.sessions.export(info.id)) for info in sessions)


def test_an_agent_node_stores_each_turn_once_and_keeps_its_summary(tmp_path):
    summaries = []

    def reply(request):
        if "Summarise" in request.messages[0].content:
            return summaries.append(1) or "So far."
        return "word " * 100

    agent = Agent(ScriptedModel(reply, context_window=3000), name="a")
    graph = StateGraph(MessagesState).add_node(agent).set_entry_point("a").compile(tmp_path / "runs.db")
    sizes = []
    for _ in range(2):
        for _ in range(40):
            state = graph.invoke({"messages": "More."}, "s")
        sizes.append(size_of(graph))
    assert len(state["messages"]) == 160
    assert sizes[1] < 2.2 * sizes[0]
    assert 2 <= len(summaries) <= 10


@pytest.mark.parametrize("as_node", [True, False])
def test_a_looped_subgraph_does_not_store_its_parents_state_again(tmp_path, as_node):
    inner = graph_of("START>look", look=lambda state: {"log": [len(state["value"]) + interrupt()]}).compile()
    builder = graph_of(
        "START>a", a=inner if as_node else lambda state: {"log": inner.invoke(state)["log"][-1:]}
    )
    graph = builder.add_conditional_edges("a", lambda s: "a" if len(s["log"]) < 10 else [], ["a"])
    graph = graph.compile(tmp_path / "runs.db")
    done, _ = approve_all(graph, graph.invoke({"value": "x" * 100_000}))
    assert done["log"] == [100_001] * 10
    assert size_of(graph) < 150_000


def test_more_waiting_functions_than_threads_do_not_stop_the_store_or_each_other(tmp_path, monkeypatch):
    monkeypatch.setattr(threads, "MAX_THREADS", 4)
    monkeypatch.setattr(threads, "_pool", threads._Pool("few"))
    inner = Agent(planned(("look", {})), tools=tool(lambda: "seen", name="look", read_only=True))

    def work(number):
        return {"log": [once(lambda: number), inner.run("go").content]}

    builder = (
        StateGraph(Log)
        .add_node(work)
        .add_conditional_edges(START, lambda s: [Send("work", n) for n in range(12)])
    )
    assert builder.compile(tmp_path / "runs.db").invoke({})["log"] == [
        x for n in range(12) for x in (n, "seen")
    ]


def test_the_store_does_not_decide_which_thread_a_node_gets(store):
    connection = sqlite3.connect(":memory:")

    def on_callers_thread(state):
        try:
            return {"log": [bool(connection.execute("SELECT 1"))]}
        except sqlite3.ProgrammingError:
            return {"log": [False]}

    graph = graph_of("START>a a>b a>c", **dict.fromkeys("abc", on_callers_thread)).compile(store)
    assert graph.invoke({})["log"] == [True, False, False]
    connection.close()


def test_a_blocking_run_leaves_no_cycle_that_holds_its_history(tmp_path):
    agent = Agent(planned(("look", {})), tools=tool(lambda: "seen", name="look"), store=tmp_path / "runs.db")

    class Deps:
        pass

    gc.disable()
    try:
        held = [weakref.ref(deps := Deps()), weakref.ref(agent.run("go", "s", deps=deps))]
        del deps
        agent.run("again", "s")
        assert [reference() for reference in held] == [None, None]
    finally:
        gc.enable()


class Wallet(BaseModel):
    coins: Annotated[int, operator.add] = 100


@dataclass
class Purse:
    coins: Annotated[int, operator.add] = 100


@pytest.mark.parametrize("kind", [Wallet, Purse])
def test_a_reducer_starts_from_its_default(kind, store):
    graph = graph_of("START>a", kind, a=lambda state: {"coins": -30}).compile(store)
    assert [graph.invoke(given)["coins"] for given in ({}, kind(), {"coins": 50})] == [70, 70, 20]
    assert [graph.invoke({}, "s")["coins"] for _ in range(2)] == [70, 40]


def test_a_key_in_the_state_is_refused_and_not_replaced(tmp_path):
    protect_key(key := "a-key-of-some-model-1234")
    graph = graph_of("START>a", a=lambda state: {"value": {"token": key}}).compile(tmp_path / "runs.db")
    with pytest.raises(StoreError, match="'value' from node 'a' cannot be stored: it holds an API key"):
        graph.invoke({})


def test_an_optional_context_is_filled():
    class State(TypedDict):
        who: str

    def node(state, context: RunContext | None = None):
        return {"who": context.user}

    assert graph_of("START>a", State, a=node).compile().invoke({}, user="mina")["who"] == "mina"


def test_once_cannot_hold_a_question():
    graph = graph_of("START>a", a=lambda state: once(interrupt)).compile()
    with pytest.raises(ConfigError, match="given to once"):
        graph.invoke({})


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_fork_cannot_spend_an_approval_again_through_a_question(store, is_nested):
    paid = []
    pay = tool(lambda: paid.append(interrupt("To which account?")), name="pay", approval=True)
    agent = Agent(planned(("pay", {})), name="clerk", tools=pay, store=store)
    if is_nested:
        agent = Agent(planned(("clerk", {"task": "Pay."})), tools=agent.as_tool(), store=store)
    (question,) = agent.resume("s", {agent.run("go", "s").pending[0].id: True}).pending
    agent.resume("s", {question.id: "first"})
    for at in range(1, len(agent.sessions.records("s")) + 1):
        result = agent.resume(agent.sessions.fork("s", at))
        while result.pending and result.pending[0].reason == "input":
            result = agent.resume(result.session, {result.pending[0].id: "again"})
    assert paid == ["first"]


def test_tokens_of_a_plain_node_arrive_while_it_runs():
    heard, model = threading.Event(), ScriptedModel(["Hi."])
    graph = graph_of("START>a", a=lambda state: {"value": model.invoke("Hi") and heard.wait(60)}).compile()
    for _ in (stream := graph.stream({}, stream_mode="messages")):
        heard.set()
    assert stream.result["value"] is True


def refunder(refunded):
    refund = tool(lambda order: refunded.append(order) or f"refunded {order}", name="refund", approval=True)

    def reply(request):
        last = request.messages[-1]
        return last.content if last.role == "tool" else call("refund", order=last.content)

    return Agent(ScriptedModel(reply), tools=refund)


def test_children_are_found_by_their_input_in_whatever_order_they_start(store):
    refunded, orders = [], ["1", "2", "2"]
    clerk = refunder(refunded)

    async def node(state):
        orders.reverse()
        results = await asyncio.gather(*map(clerk.arun, orders))
        return {"log": sorted(zip(orders, (result.content for result in results), strict=True))}

    graph = graph_of("START>a", a=node).compile(store)
    result = graph.invoke({}, "s")
    while result.pending:
        result = graph.resume("s", {result.pending[0].id: True})
    assert (result["log"], sorted(refunded)) == ([(o, f"refunded {o}") for o in "122"], list("122"))


def test_an_answer_is_never_used_for_another_input(store):
    refunded, queue = [], ["1", "2"]
    graph = graph_of(
        "START>a", a=lambda state: {"value": refunder(refunded).run(queue.pop(0)).content}
    ).compile(store)
    with pytest.raises(ConfigError, match=r"another input.*once"):
        approve_all(graph, graph.invoke({}, "s"))
    queue[:] = ["1"]
    assert (graph.resume("s")["value"], refunded) == ("refunded 1", ["1"])


def test_a_node_that_is_retried_asks_again_but_repeats_no_call(store):
    sent, writer = [], Agent(ScriptedModel(["not a number", "7"]))
    sender = Agent(planned(("send", {})), tools=tool(lambda: sent.append(1), name="send"))

    def node(state):
        return {"value": sender.run("Send.") and int(writer.run("A number.").content)}

    builder = StateGraph(Log).add_node(
        node, retry_policy=RetryPolicy(initial_interval=0, retry_on=ValueError)
    )
    result = builder.set_entry_point("node").compile(store).invoke({})
    assert (result["value"], sent, len(result.usage.parts)) == (7, [1], 4)


def test_an_update_that_a_waiting_call_would_not_see_is_refused():
    graph = StateGraph(MessagesState).add_node("a", refunder([])).set_entry_point("a").compile()
    graph.invoke({"messages": "500"}, "s")
    with pytest.raises(ConfigError, match=r"Approve\(args"):
        graph.update_state("s", {"messages": "5"})


async def test_a_task_that_a_pause_left_behind_starts_nothing_until_the_next_try(store):
    refunded, first = [], ["1"]
    clerk, has_paused = refunder(refunded), asyncio.Event()

    async def refund(order):
        if order not in first:
            await (asyncio.sleep(0.05) if has_paused.is_set() else has_paused.wait())
        return (await clerk.arun(order)).content

    async def node(state):
        left.append(asyncio.ensure_future(refund("2")))
        return {"log": await asyncio.gather(refund("1"), left[-1])}

    left, graph = [], graph_of("START>a", a=node).compile(store)
    result, first[:] = await graph.ainvoke({}, "s"), ["2"]
    has_paused.set()
    with pytest.raises(FerruleError, match="nothing more starts"):
        await left[0]
    while result.pending:
        result = await graph.aresume("s", {result.pending[0].id: True})
    assert (result["log"], refunded) == (["refunded 1", "refunded 2"], ["1", "2"])
