"""Plain functions run off the event loop, which must not show in what a graph does."""

import asyncio
import contextvars
import signal
import threading
import time

import pytest

from ferrule import RunContext
from ferrule.events import Notice
from ferrule.graph import START, Send, StateGraph, interrupt
from tests.support.graphs import Log, graph_of, logs


@pytest.mark.parametrize("blocking", [True, False])
async def test_nodes_that_block_run_at_once_behind_any_number_of_quick_ones(blocking):
    together = threading.Barrier(5)

    def work(number):
        if number >= 200:
            together.wait(60)
        return {"log": [number]}

    builder = StateGraph(Log).add_node(work).add_node("end", logs("end")).add_edge("work", "end")
    graph = builder.add_conditional_edges(START, lambda s: [Send("work", n) for n in range(205)]).compile()
    result = await (asyncio.to_thread(graph.invoke, {}) if blocking else graph.ainvoke({}))
    assert result["log"] == [*range(205), "end"]


def test_steps_keep_their_order_whichever_of_their_nodes_are_slow():
    def node(name, every):
        def run(state):
            if len(state["log"]) // 4 % every == 0:
                time.sleep(0.002)
            return {"log": [name]}

        return run

    builder = graph_of("START>a a>b a>c a>d", b=node("b", 3), c=node("c", 5), d=node("d", 7))
    builder.add_conditional_edges("d", lambda state: "a" if len(state["log"]) < 400 else [], ["a"])
    assert builder.compile().invoke({})["log"] == list("abcd") * 100


def test_a_plain_function_may_return_an_awaitable_beside_one_that_waits_for_it():
    awaited = threading.Event()

    async def later():
        awaited.set()
        return {"log": ["later"]}

    def wait(state):
        return {"log": [awaited.wait(60)]}

    for a, b, log in ((wait, lambda s: later(), [True, "later"]), (lambda s: later(), wait, ["later", True])):
        awaited.clear()
        assert graph_of("START>a START>b", a=a, b=b).compile().invoke({})["log"] == log


@pytest.mark.parametrize("fail", [lambda state: 1 / 0, lambda state: {"no such key": 1}])
def test_the_nodes_beside_a_failed_one_still_run(fail):
    graph = graph_of("START>a START>b START>c", a=fail).compile()
    with pytest.raises(Exception, match="In node 'a'"):
        graph.invoke({}, "s")
    assert graph.get_state("s").next == ("a",)


def test_the_nodes_beside_a_paused_one_still_run():
    graph = graph_of("START>a START>b", a=lambda state: {"log": [interrupt()]}).compile()
    assert graph.get_state(graph.invoke({}).session).next == ("a",)


@pytest.mark.parametrize("nodes", ["a", "ab"])
async def test_a_node_that_ends_after_its_run_was_cancelled_writes_and_starts_nothing(nodes):
    began, may_end, ended = (
        threading.Barrier(len(nodes) + 1),
        threading.Event(),
        threading.Barrier(len(nodes) + 1),
    )

    def block(state):
        began.wait(60)
        may_end.wait(60)
        ended.wait(60)

    graph = graph_of(" ".join(f"START>{node} {node}>c" for node in nodes), a=block, b=block).compile()
    run = asyncio.create_task(graph.ainvoke({}, "s"))
    await asyncio.to_thread(began.wait, 60)
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    may_end.set()
    await asyncio.to_thread(ended.wait, 60)
    result = await graph.aresume("s")
    assert [(q.id, q.reason) for q in result.pending] == [(node, "unknown_outcome") for node in nodes]
    assert result["log"] == []


async def test_an_endless_cycle_of_quick_nodes_can_be_cancelled():
    began = threading.Event()
    graph = graph_of("START>a a>a", a=lambda state: began.set()).compile(max_steps=10**12)
    run = asyncio.create_task(graph.ainvoke({}, "s"))
    await asyncio.to_thread(began.wait, 60)
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    assert (await graph.store.read("s"))[-1].status == "cancelled"


def test_ctrl_c_does_not_wait_for_the_nodes_beside_it():
    began, may_end, waited = threading.Event(), threading.Event(), []

    def interrupted(state):
        began.wait(60)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        may_end.wait(60)

    def slow(state):
        began.set()
        waited.append(may_end.wait(60))

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("Only the main thread gets Ctrl-C.")
    with pytest.raises(KeyboardInterrupt):
        graph_of("START>a START>b", a=interrupted, b=slow).compile().invoke({})
    assert waited == []
    may_end.set()


def test_a_node_sees_the_callers_context_variables_and_not_another_nodes():
    variable = contextvars.ContextVar("variable")
    variable.set("caller")

    def swap(state):
        return {"log": [variable.set("node").old_value]}

    graph = graph_of("START>a START>b b>c", a=swap, b=swap, c=swap).compile()
    assert graph.invoke({})["log"] == ["caller"] * 3
    assert [chunk[node]["log"] for chunk in graph.stream({}) for node in chunk] == [["caller"]] * 3


@pytest.mark.parametrize("mode", ["updates", "values"])
def test_a_reader_gets_each_chunk_before_the_next_node_runs(mode):
    happened = []
    nodes = {name: lambda state, name=name: happened.append(name) for name in "abc"}
    for _ in graph_of("START>a a>b b>c", **nodes).compile().stream({}, stream_mode=mode):
        happened.append("-")
    assert "".join(happened).lstrip("-") == "a-b-c-"


def test_a_reader_hears_of_a_quick_node_while_the_one_beside_it_runs():
    heard = threading.Event()
    graph = graph_of("START>a START>b", a=lambda state: {"value": heard.wait(60)}).compile()
    stream = graph.stream({})
    for _ in stream:
        heard.set()
    assert stream.result["value"] is True


@pytest.mark.parametrize("keeps_iterator", [True, False])
def test_leaving_a_stream_early_leaves_a_run_that_resumes(keeps_iterator):
    graph = graph_of("START>a a>b b>c").compile()
    with graph.stream({}, "s") as stream:
        chunks = iter(stream)
        assert next(chunks) == {"a": {"log": ["a"]}}
        if not keeps_iterator:
            chunks.close()
    assert list(chunks) == []
    assert list(graph.stream_resume("s", max_steps=5)) == [{"b": {"log": ["b"]}}, {"c": {"log": ["c"]}}]


def test_a_streams_events_stay_in_order_up_to_an_error():
    def tell(state, context: RunContext):
        asyncio.run(context.emit(Notice("half way")))

    async def wait(state):
        await asyncio.sleep(0)

    graph = graph_of("START>a a>b b>c", a=tell, b=wait, c=lambda state: 1 / 0).compile()
    types = []
    with pytest.raises(ZeroDivisionError):
        types.extend(event.type.removeprefix("node_") for event in graph.stream({}, stream_mode="events"))
    assert " ".join(types) == (
        "graph_started routed started nested finished routed started finished routed started failed run_ended"
    )
