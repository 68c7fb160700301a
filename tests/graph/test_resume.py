"""Pauses, failures, crashes and stored values."""

import asyncio
import enum
import os
import signal
import subprocess
import sys
import threading
from collections import Counter, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, TypedDict
from uuid import uuid4
from zoneinfo import ZoneInfo

import pytest
from click.testing import CliRunner
from pydantic import BaseModel

from ferrule import Agent, ConfigError, SessionNotFound, StoreError, tool
from ferrule.cli import main
from ferrule.graph import END, Command, MessagesState, Send, ToolNode, interrupt, once
from ferrule.messages import AIMessage, HumanMessage, Media, Usage
from ferrule.testing import ScriptedModel, call
from tests.support.graphs import graph_of


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    return None if request.param == "memory" else tmp_path / "runs.db"


def test_interrupt_pauses_and_once_keeps_an_effect_from_repeating(store):
    sent = []

    def review(state):
        draft = once(lambda: sent.append("draft") or (1, 2))
        try:
            return {"value": (draft, interrupt({"ok?": 1}), interrupt("Why?"))}
        except Exception:
            return {"value": "swallowed"}

    graph = graph_of("START>a a>review", review=review).compile(store)
    result = graph.invoke({})
    assert (result.status, result["log"]) == ("paused", ["a"])
    assert [(q.id, q.reason, q.value) for q in result["__interrupt__"]] == [("review", "input", {"ok?": 1})]
    for _ in range(2):  # An answer that is sent twice does not answer the next question.
        second = graph.resume(result.session, {"review": False})
        assert [q.value for q in second.pending] == ["Why?"]
    done = graph.invoke(Command(resume={"because": 1}), {"configurable": {"thread_id": result.session}})
    assert (done, sent) == ({"log": ["a"], "value": ((1, 2), False, {"because": 1})}, ["draft"])


async def test_once_and_interrupt_work_in_async_nodes(store):
    calls = []

    async def fetch():
        calls.append(1)
        return "page"

    async def node(state):
        return {"value": [await once(fetch), interrupt()]}

    graph = graph_of("START>a", a=node).compile(store)
    result = await graph.aresume((await graph.ainvoke({})).session, {"a": "seen"})
    assert (result["value"], calls) == (["page", "seen"], [1])


def test_approval_is_asked_on_each_visit_and_a_denied_node_is_skipped(store):
    builder = graph_of("START>a a>send").add_conditional_edges(
        "send", lambda s: "a" if len(s["log"]) < 3 else END
    )
    graph = builder.compile(store, interrupt_before=["send"])
    assert graph.invoke({}, "s").pending[0].id == "send"
    assert graph.get_state("s").next == ("send",)
    assert graph.invoke(None, "s").pending[0].id == "send#2"
    for wrong, message in (
        ({"send": False}, "already"),
        ({"x": True}, "Pending: send#2"),
        ({"send#2": "no"}, "True"),
    ):
        with pytest.raises(ConfigError, match=message):
            graph.resume("s", wrong)
    assert graph.resume("s", {"send#2": False}) == {"log": ["a", "send", "a"]}


def test_after_a_failure_only_the_failed_node_runs_again(store):
    failed, runs = threading.Event(), Counter()

    def flaky(state):
        runs["flaky"] += 1
        if not failed.is_set():
            failed.set()
            raise KeyError("boom")
        return {"log": ["flaky"]}

    def steady(state):
        failed.wait(60)
        runs["steady"] += 1
        return {"log": ["steady"]}

    graph = graph_of("START>flaky START>steady flaky>end steady>end", flaky=flaky, steady=steady).compile(
        store
    )
    with pytest.raises(KeyError) as caught:
        graph.invoke({}, "s")
    assert caught.value.__notes__[0] == "In node 'flaky'."
    assert (graph.resume("s")["log"], runs) == (["flaky", "steady", "end"], {"flaky": 2, "steady": 1})


def test_a_retried_start_runs_nothing_twice(store):
    graph = graph_of("START>a").compile(store)
    assert [graph.invoke({}, "s", run_id=id)["log"] for id in "112"] == [["a"], ["a"], ["a", "a"]]


def test_the_wrong_session_or_a_changed_graph_is_refused(tmp_path):
    path = tmp_path / "runs.db"
    Agent(ScriptedModel(["Hi."]), store=path).run("Hi", "talk")
    graph_of("START>a a>b").compile(path, interrupt_before="b").invoke({}, "s")
    changed = graph_of("START>a a>c").compile(path)
    with pytest.raises(ConfigError, match="belongs to an agent"):
        changed.resume("talk")
    with pytest.raises(ConfigError, match="nodes or edges have changed"):
        changed.resume("s")
    with pytest.raises(SessionNotFound):
        changed.resume("none")
    assert changed.invoke({}, "s")["log"] == ["a", "a", "c"]


def test_a_run_cut_after_any_record_ends_the_same_and_repeats_no_finished_node(store):
    ran = []

    def work(name):
        return lambda state: ran.append(name) or {"log": [name]}

    inner = graph_of("START>s s>t").compile()
    builder = graph_of(
        "START>a START>b b>inner a>join inner>join c>join", inner=inner, **{n: work(n) for n in "abc"}
    )
    graph = builder.add_conditional_edges("a", lambda s: [Send("c", (1,)), Send("c", None)], ["c"]).compile(
        store
    )
    whole = graph.invoke({}, "whole")
    records = graph.sessions.records("whole")
    for cut in range(1, len(records) + 1):
        ran.clear()
        result = graph.resume(graph.sessions.fork("whole", cut))
        while result.pending:
            result = graph.resume(result.session, {q.id: True for q in result.pending})
        unfinished = [
            r.node for r in records[cut:] if r.type == "node_finished" and r.node in ("a", "b", "c")
        ]
        assert (result, sorted(ran)) == (whole, sorted(unfinished))


def crashing_graph(folder, dies_in=""):
    def act(name):
        with open(folder / "effects", "a") as file:
            file.write(name + " ")
        if name == dies_in:
            os.kill(os.getpid(), signal.SIGKILL)

    @tool
    def charge() -> None:
        act("charge")

    builder = graph_of(
        "START>plain plain>ask ask>tools",
        MessagesState,
        plain=lambda state: act("plain"),
        ask=lambda state: {"messages": AIMessage("", [{**call("charge"), "id": "c"}])},
        tools=ToolNode([charge]),
    )
    builder.add_node("safe", lambda state: act("safe"), idempotent=True).add_edge("tools", "safe")
    return builder.compile(folder / "runs.db")


@pytest.mark.parametrize(
    ("dies_in", "pending", "effects"),
    [
        ("plain", ["plain"], "plain charge safe "),
        ("charge", ["tools/c"], "plain charge safe "),
        ("safe", [], "plain charge safe safe "),
    ],
)
def test_a_killed_graph_resumes(dies_in, pending, effects, tmp_path):
    code = (
        "import pathlib, sys; from tests.graph.test_resume import crashing_graph\n"
        "crashing_graph(pathlib.Path(sys.argv[1]), sys.argv[2]).invoke({}, 's')"
    )
    killed = subprocess.run([sys.executable, "-c", code, tmp_path, dies_in], cwd=Path(__file__).parents[2])
    assert killed.returncode == -signal.SIGKILL
    graph = crashing_graph(tmp_path)
    assert [(q.id, q.reason) for q in graph.resume("s").pending] == [
        (id, "unknown_outcome") for id in pending
    ]
    assert graph.resume("s", dict.fromkeys(pending, False)).status == "completed"
    assert (tmp_path / "effects").read_text() == effects


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: int


@dataclass(frozen=True)
class Line:
    start: Point
    colour: Colour


class Sheet(BaseModel):
    lines: list[Line]
    made: date


class Typed(TypedDict):
    sheet: Sheet | None
    value: Any


def test_values_come_back_from_a_store_with_their_types(tmp_path):
    values = [
        *(None, True, 10**30, float("inf"), "한\0", b"\xff", (1, (2,)), {1}, frozenset("a"), deque([1], 3)),
        *(
            {1: "a", (2,): "b"},
            {"$": "tuple", "v": []},
            Counter("aab"),
            Decimal("1.10"),
            uuid4(),
            Path("a/b"),
        ),
        *(datetime.now(UTC), datetime(2024, 7, 1, tzinfo=ZoneInfo("Asia/Seoul")), timedelta(1, 2, 3)),
        HumanMessage("Look", (Media("image/png", b"\x89"),)),
        AIMessage("", [call("f", a=[1])], usage=Usage(1, 2)),
    ]
    update = {"sheet": Sheet(lines=[Line(Point(1), Colour.RED)], made=date(2024, 2, 29)), "value": values}
    graph_of("START>a", Typed, a=lambda state: update).compile(tmp_path / "runs.db").invoke({}, "s")
    assert repr(graph_of("START>a", Typed).compile(tmp_path / "runs.db").resume("s")) == repr(update)
    with pytest.raises(StoreError, match=r"'sheet' from node 'a'.*which no annotation names"):
        graph_of("START>a", dict).compile(tmp_path / "runs.db").resume("s")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([threading.Lock()], "it holds a lock"),
        (Point(1), "no annotation names its class, Point"),
        ("\ud800", "surrogate"),
    ],
    ids=["object", "class", "surrogate"],
)
def test_a_value_that_cannot_be_stored_is_named(value, message, tmp_path):
    graph = graph_of("START>a", a=lambda state: {"value": value}).compile(tmp_path / "runs.db")
    with pytest.raises(StoreError, match=f"'value' from node 'a' cannot be stored: .*{message}"):
        graph.invoke({})


def test_the_journal_grows_by_each_update_and_not_by_the_state(tmp_path):
    builder = graph_of("START>a").add_conditional_edges("a", lambda s: "a" if len(s["log"]) < 40 else END)
    graph = builder.compile(tmp_path / "runs.db")
    graph.invoke({"value": "x" * 10_000}, "s")
    assert max(map(len, graph.sessions.export("s").splitlines()[1:])) < 200


def test_the_sessions_commands_work_on_a_graph(tmp_path):
    path = tmp_path / "runs.db"
    graph = graph_of("START>inner", inner=graph_of("START>s").compile()).compile(path, name="orders")
    graph.invoke({}, "s")

    def sessions(*words):
        result = CliRunner().invoke(main, ["sessions", *words, "--store", str(path)])
        assert result.exit_code == 0, result.output
        return result.output

    assert "completed  graph orders" in sessions("list")
    assert 'result    inner: log=["s"]' in sessions("show", "s")
    assert len(sessions("export", "s").splitlines()) == 6
    sessions("fork", "s", "--at", "3", "--name", "twin")
    sessions("delete", "s", "--yes")
    assert graph.resume("twin") == {"log": ["s"]}
    assert [info.id for info in graph.sessions.list()] == ["twin"]


def test_a_node_has_finished_on_disk_before_its_router_runs(tmp_path):
    def route(state):
        seen.append(graph.sessions.records("s")[-1].type)
        return END

    seen = []
    graph = graph_of("START>a").add_conditional_edges("a", route).compile(tmp_path / "runs.db")
    graph.invoke({}, "s")
    assert seen == ["node_finished"]


@pytest.mark.parametrize("interrupt_before", [[], ["pay"]])
def test_going_on_with_no_input_approves_nothing(interrupt_before):
    paid = []
    builder = graph_of("START>a").add_node("pay", paid.append, approval=True).add_edge("a", "pay")
    graph = builder.compile(interrupt_before=interrupt_before)
    graph.invoke({}, "s")
    assert (graph.invoke(None, "s").status, paid) == ("paused", [])
    assert (graph.resume("s", {"pay": True}).status, len(paid)) == ("completed", 1)


@pytest.mark.parametrize("kind", ["sync", "async"])
@pytest.mark.parametrize("beside", ["", "START>b"])
def test_once_is_stored_when_it_returns(kind, beside, store):
    calls, stored = [], []

    async def effect():
        return calls.append(1) or (1, 2)

    def end(value, records):
        stored.append([record.type for record in records].count("node_kept"))
        return {"value": (value, 1 / (len(stored) - 1))}

    def sync(state):
        return end(once(lambda: asyncio.run(effect())), asyncio.run(graph.store.read("s")))

    async def awaiting(state):
        return end(await once(effect), await graph.store.read("s"))

    graph = graph_of(f"START>a {beside}", a=sync if kind == "sync" else awaiting).compile(store)
    with pytest.raises(ZeroDivisionError):
        list(graph.stream({}, "s"))
    assert (graph.resume("s")["value"], calls, stored) == (((1, 2), 1), [1], [1, 1])


def test_once_keeps_a_plain_result_of_an_async_node_that_fails(store):
    calls, divisors = [], [1, 0]

    async def node(state):
        return {"value": once(lambda: calls.append(1) or 5) / divisors.pop()}

    graph = graph_of("START>a", a=node).compile(store)
    with pytest.raises(ZeroDivisionError):
        graph.invoke({}, "s")
    assert (graph.resume("s")["value"], calls) == (5, [1])
