"""Submitting and working in one process, with a real Temporal server between the two."""

import asyncio
import contextlib
import socket
import threading
import time
from datetime import timedelta

import pytest
from pydantic import BaseModel

from ferrule import (
    Agent,
    Approve,
    Blocked,
    ConfigError,
    FerruleError,
    Guardrail,
    LimitReached,
    ModelError,
    RunContext,
    SessionBusy,
    SessionNotFound,
    StoreError,
    tool,
)
from ferrule.graph import MessagesState, StateGraph, interrupt
from ferrule.messages import ToolMessage
from ferrule.stores import SqliteStore
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import FileTools
from ferrule.workflow import Workflow, node
from tests.support.processes import until

client = pytest.importorskip("temporalio.client", reason="install the temporal extra")

from ferrule.worker import Remote, Worker  # noqa: E402


@pytest.fixture
def store(tmp_path):
    store = SqliteStore(tmp_path / "runs.db")
    store.lease_seconds = 8  # A heartbeat every second.
    return store


@pytest.fixture
def remote(temporal, queue):
    return lambda target, **options: Remote(target, temporal, task_queue=queue, **options)


@pytest.fixture
def working(temporal, queue):
    @contextlib.asynccontextmanager
    async def work(target, **options):
        worker = Worker(target, temporal, task_queue=queue, **options)
        running = asyncio.create_task(worker.run())
        try:
            yield worker
        finally:
            worker.stop()
            await running

    return work


@pytest.fixture
async def execution(temporal, queue):
    connected = await client.Client.connect(temporal)
    return lambda session: connected.get_workflow_handle(f"{queue}/{session}")


def calls_once(name, **args):
    """A model that makes one call, and answers with its result."""

    def reply(request):
        last = request.messages[-1]
        return last.content if isinstance(last, ToolMessage) else [{"id": "c", "name": name, "args": args}]

    return ScriptedModel(reply)


def payer(paid, **options):
    @tool(approval=True)
    def pay(amount: int):
        paid.append(amount)
        return f"paid {amount}"

    return Agent(calls_once("pay", amount=5), tools=pay, **options)


async def ends(agent, session):
    return [record.status for record in await agent.store.read(session) if record.type == "run_ended"]


async def test_a_run_gives_what_it_would_here_and_temporal_sees_none_of_it(store, remote, working, execution):
    class Size(BaseModel):
        confidential: int

    def reply(request):
        return f'{{"confidential": {len(request.messages[-1].content)}}}'

    agent, prompt = Agent(ScriptedModel(reply), output_schema=Size, store=store), "confidential" * 300_000
    async with working(agent):
        result = await remote(agent).aresult(await remote(agent).astart(prompt, "s"))
    here = await agent.aresume("s")
    assert (result, result.output) == (here, Size(confidential=3_600_000))
    history = b"".join(event.SerializeToString() for event in (await execution("s").fetch_history()).events)
    assert b"confidential" not in history and len(history) < 10_000


async def test_the_blocking_calls_events_and_deps(store, remote, working):
    def whose(context: RunContext):
        return context.deps

    agent, events = Agent(calls_once("whose"), tools=whose, store=store), []

    async def emit(event):
        events.append(event)

    async with working(agent, deps="the worker's"):
        first = await asyncio.to_thread(lambda: remote(agent).result(remote(agent).start("one")))
        before = len(await store.read(first.session))
        second = await remote(agent).advance(agent.start_spec("two", first.session), emit)
    assert (first.content, len(second.messages)) == ("the worker's", 8)
    assert events == await store.read(first.session, before)


@pytest.mark.parametrize("depth", [0, 2])
async def test_a_paused_run_holds_nothing_and_decisions_travel_in_the_journal(
    depth, store, remote, working, execution
):
    agent = payer(paid := [], name="payer", store=store)
    for level in range(depth):
        agent = Agent(
            calls_once(agent.name, task="pay"), name=f"boss{level}", tools=agent.as_tool(), store=store
        )
    runs = remote(agent)
    async with working(agent):
        [question] = (await runs.aresult(await runs.astart("go", "s"))).pending
    assert (await execution("s").describe()).status.name == "COMPLETED"

    before = await store.read("s")
    for wrong in ({question.id: Approve({"amount": "lots"})}, {question.id + "x": True}):
        with pytest.raises(ConfigError):
            await runs.aresume("s", wrong)
    assert await store.read("s") == before
    for _ in range(2):
        await runs.aresume("s", {question.id: Approve({"amount": 7})})
    assert (paid, await agent.sessions.apending("s")) == ([], [])
    async with working(agent):
        assert (await runs.aresult("s")).content.startswith("paid 7")
    assert paid == [7]


@pytest.mark.parametrize("delegated", [False, True])
async def test_an_approval_lapses_if_the_file_changes_while_the_run_is_queued(
    delegated, store, remote, working, tmp_path
):
    (note := tmp_path / "note.txt").write_text("first\n")
    model = calls_once("write_file", path=str(note), content="the model's\n")
    agent = Agent(model, name="writer", tools=FileTools(tmp_path, approval=True), store=store)
    if delegated:
        agent = Agent(calls_once("writer", task="write"), tools=agent.as_tool(), store=store)
    runs = remote(agent)
    [question] = (await agent.arun("go", "s")).pending
    await runs.aresume("s", {question.id: True})
    note.write_text("my work since\n")
    async with working(agent):
        [again] = (await runs.aresult("s")).pending
        assert "-my work since" in again.preview and note.read_text() == "my work since\n"
        assert (await runs.aresult(await runs.aresume("s", {question.id: True}))).pending == [again]
        await runs.aresult(await runs.aresume("s", {again.id: True}))
    assert note.read_text() == "the model's\n"


async def test_the_output_has_the_type_of_the_agent_that_was_handed_the_conversation(store, remote):
    class Count(BaseModel):
        n: int

    counter = Agent(ScriptedModel(['{"n": 3}']), name="counter", output_schema=Count)
    desk = Agent(ScriptedModel([call("transfer_to_counter")]), name="desk", tools=counter.as_handoff())
    agent = Agent(calls_once("transfer_to_desk"), tools=desk.as_handoff(), store=store)
    await agent.arun("go", "s")
    assert (await remote(agent).aresult("s")).output == Count(n=3)


async def test_passing_errors_are_retried_and_stay_out_of_the_journal(store, remote, working):
    failures = [ModelError("overloaded", status=529, retryable=True)]

    def reply(request):
        if failures:
            raise failures.pop()
        return "At last."

    agent = Agent(ScriptedModel(reply), store=store)
    async with working(agent):
        assert (await remote(agent).aresult(await remote(agent).astart("go", "s"))).content == "At last."
    assert await ends(agent, "s") == ["completed"]


@pytest.mark.parametrize(("retryable", "tries"), [(False, 1), (True, 2)])
async def test_an_error_comes_back_whole_and_the_run_can_be_resumed(
    retryable, tries, store, remote, working, execution
):
    asked = []

    def reply(request):
        asked.append(request)
        if len(asked) <= tries:
            raise ModelError("A confidential fault.", status=418, retryable=retryable)
        return "Mended."

    agent = Agent(ScriptedModel(reply), store=store)
    runs = remote(agent, attempts=2)
    async with working(agent):
        with pytest.raises(ModelError, match="A confidential fault") as caught:
            await runs.aresult(await runs.astart("go", "s"))
        assert (caught.value.status, caught.value.session, len(asked)) == (418, "s", tries)
        assert "confidential" not in str((await execution("s").fetch_history()).events)
        assert (await runs.aresult(await runs.aresume("s"))).content == "Mended."
    assert await ends(agent, "s") == ["failed", "completed"]


async def test_a_limit_is_not_retried(store, remote, working):
    agent = Agent(calls_once("look"), tools=tool(lambda: "seen", name="look"), max_steps=1, store=store)
    runs = remote(agent)
    await runs.astart("go", "s", run_id="r")
    await runs.astart("go", "s", run_id="r")
    async with working(agent):
        with pytest.raises(LimitReached, match="Resume session 's'") as caught:
            await runs.aresult("s")
        assert (caught.value.limit, await ends(agent, "s")) == ("steps", ["limited"])
        assert (await runs.aresult(await runs.aresume("s"))).content == "seen"


async def test_a_queued_run_can_be_cancelled_with_no_worker_and_keeps_its_session(store, remote):
    runs = remote(Agent(ScriptedModel([]), store=store))
    await runs.astart("one", "s")
    with pytest.raises(SessionBusy):
        await runs.astart("two", "s")
    assert [await runs.acancel("s"), await runs.acancel("s"), await runs.acancel("no")] == [
        True,
        False,
        False,
    ]
    with pytest.raises(FerruleError, match="cancelled"):
        await runs.aresult("s")


@pytest.mark.parametrize("through", ["Ferrule", "Temporal"])
async def test_cancelling_stops_a_running_tool(through, store, remote, working, execution):
    seen = []

    async def wait():
        seen.append("began")
        try:
            await asyncio.Event().wait()
        finally:
            seen.append("ended")

    agent = Agent(calls_once("wait"), tools=wait, store=store)
    runs = remote(agent)
    async with working(agent):
        await runs.astart("go", "s", run_id="r")
        await until(lambda: seen)
        assert await runs.astart("go", "s", run_id="r") == "s"
        waiting = asyncio.create_task(runs.aresult("s"))
        await (runs.acancel("s") if through == "Ferrule" else execution("s").cancel())
        with pytest.raises(FerruleError, match="cancelled"):
            await waiting
        assert (seen, await ends(agent, "s")) == (["began", "ended"], ["cancelled"])
        assert (await runs.aresult(await runs.aresume("s"))).pending[0].reason == "unknown_outcome"


async def test_heartbeats_go_on_while_a_tool_blocks_its_event_loop(store, remote, working, execution):
    let_go = threading.Event()

    async def block():
        return let_go.wait(60)

    agent, beats = Agent(calls_once("block"), tools=block, store=store), set()
    async with working(agent):
        await remote(agent).astart("go", "s")
        while len(beats - {0}) < 2:
            pending = (await execution("s").describe()).raw_description.pending_activities
            beats.update(activity.last_heartbeat_time.seconds for activity in pending)
            await asyncio.sleep(0.1)
        let_go.set()
        assert (await remote(agent).aresult("s")).content == "true"


async def test_a_stopping_worker_hands_a_long_run_on_between_calls(store, remote, working):
    steps, enough = [], threading.Event()

    def step():
        steps.append(None)
        time.sleep(0.05)

    def reply(request):
        return "Done." if enough.is_set() else [{"id": f"c{len(steps)}", "name": "step", "args": {}}]

    agent = Agent(ScriptedModel(reply), tools=step, max_steps=10_000, store=store)
    async with working(agent, grace_seconds=6):
        await remote(agent).astart("go", "s")
        await until(lambda: steps)
    assert await ends(agent, "s") == []
    enough.set()
    async with working(agent):
        result = await remote(agent).aresult("s")
    assert (result.status, len(result.tool_calls)) == ("completed", len(steps))


async def test_a_submitter_that_dies_before_its_write_leaves_no_run(store, remote, working, execution):
    class Dying(SqliteStore):
        async def claim(self, session):
            claim = await super().claim(session)
            claim.append = lambda position, records: 1 / 0
            return claim

    agent = Agent(model := ScriptedModel(["One.", "Two."]), store=store)
    await agent.arun("one", "s")
    with pytest.raises(ZeroDivisionError):
        await remote(agent.replace(store=Dying(store.path))).astart("two", "s")
    async with working(agent):
        assert (await remote(agent).aresult("s")).content == "One."
        assert (await remote(agent).aresult(await remote(agent).astart("two", "s"))).content == "Two."
    assert len(model.requests) == 2


async def test_mistakes_in_the_set_up(store, remote, working, tmp_path):
    agent = Agent(ScriptedModel([]), store=store)
    with socket.socket() as closed, pytest.raises(StoreError, match="Cannot use Temporal at 127"):
        closed.bind(("127.0.0.1", 0))
        await Remote(agent, f"127.0.0.1:{closed.getsockname()[1]}").astart("go")
    with pytest.raises(ConfigError, match="store in common"):
        await remote(agent.replace(store=None)).astart("go")
    with pytest.raises(ConfigError, match="deps="):
        await remote(agent).astart("go", deps=1)
    for unknown in (remote(agent).aresume("s"), remote(agent).aresult("s")):
        with pytest.raises(SessionNotFound):
            await unknown
    assert await store.sessions() == []
    async with working(agent.replace(store=tmp_path / "other.db")):
        with pytest.raises(ConfigError, match="worker's store has no session"):
            await remote(agent).aresult(await remote(agent).astart("go"))


async def test_a_workflow_pauses_for_its_own_question_and_for_its_agents(store, remote, working):
    @node(name="WorkerTestAsk", output="text")
    def ask() -> str:
        return interrupt("Who?")

    workflow = Workflow("sums", store=store).add("ask", ask).add("note", "KeyValuePair", key="k")
    workflow.add("kit", "CalculatorTools", approval=["calculate"]).add("adder", "Agent")
    runs = remote(workflow.connect("ask.text", "adder.prompt").connect("kit.tools", "adder.tools"))
    with pytest.raises(ConfigError, match="nowhere"):
        await runs.astart({"nowhere.value": 1})
    async with working(workflow, model=calls_once("calculate", expression="2 + 3")):
        asked = await runs.aresult(await runs.astart({"note.value": "given"}, "s"))
        with pytest.raises(ConfigError, match="Nothing waits"):
            await runs.aresume("s", {"other": True})
        waits = await runs.aresult(await runs.aresume("s", {asked.pending[0].id: "Me"}))
        done = await runs.aresult(await runs.aresume("s", {waits.pending[0].id: True}))
    assert [result.pending[0].id for result in (asked, waits)] == ["ask", "adder/c"]
    assert (done["adder"]["output"], done["note"]["dictionary"]) == ("5", {"k": "given"})


async def test_a_failed_node_with_effects_runs_again_only_when_asked(store, remote, working):
    sent = []

    @node(name="WorkerTestSend", output="count")
    def send() -> int:
        sent.append(None)
        if len(sent) == 1:
            raise ModelError("overloaded", retryable=True)
        return len(sent)

    workflow = Workflow(store=store).add("send", send)
    runs = remote(workflow)
    async with working(workflow):
        with pytest.raises(FerruleError, match="Node 'send' failed: overloaded"):
            await runs.aresult(await runs.astart(session="s"))
        assert len(sent) == 1
        assert (await runs.aresult(await runs.aresume("s")))["send"]["count"] == 2


@pytest.mark.parametrize("in_graph", [False, True])
async def test_a_worker_checks_a_prompt_that_was_queued_without_its_guardrail(
    store, remote, working, in_graph
):
    def check(text, context):
        if "card" in text:
            raise Blocked("No cards.")
        return text.upper()

    model = ScriptedModel(lambda request: request.messages[-1].content)

    def target(**options):
        agent = Agent(model, store=store, **options)
        return (
            StateGraph(MessagesState).add_node("a", agent).set_entry_point("a").compile(store)
            if in_graph
            else agent
        )

    async def ask(text, **options):
        result = await runs.aresult(
            await runs.astart({"messages": [text]} if in_graph else text, "s", **options)
        )
        return result["messages"][-1].content if in_graph else result.content

    runs = remote(target())
    async with working(target(hooks=Guardrail(input=check))):
        for _ in range(2):
            with pytest.raises(Blocked):
                await ask("My card.", run_id="r")
        assert await ask("Hello.") == "HELLO."
    stored = str([await runs.target.store.sessions(), await runs.target.store.read("s")])
    assert "My card" not in stored and "Hello" not in stored
    assert "card" not in str(model.requests)


@pytest.mark.parametrize("in_graph", [False, True])
async def test_a_worker_checks_answers_that_were_queued_without_its_guardrail(
    store, remote, working, in_graph
):
    def check(text, context):
        if "card" in text:
            raise Blocked("No cards.")
        return text.replace("1234", "****")

    def reply(request):
        return call("ask") if request.messages[-1].role == "user" else request.messages[-1].content

    def target(**options):
        agent = Agent(
            ScriptedModel(reply), tools=tool(lambda: interrupt("PIN?"), name="ask"), store=store, **options
        )
        return (
            StateGraph(MessagesState).add_node("a", agent).set_entry_point("a").compile(store)
            if in_graph
            else agent
        )

    runs = remote(target())
    async with working(target(hooks=Guardrail(input=check))):
        (question,) = (
            await runs.aresult(await runs.astart({"messages": ["Hi."]} if in_graph else "Hi.", "s"))
        ).pending
        with pytest.raises(Blocked):
            await runs.aresult(await runs.aresume("s", {question.id: "My card."}))
        result = await runs.aresult(await runs.aresume("s", {question.id: "PIN 1234"}))
    assert (result["messages"][-1].content if in_graph else result.content) == "PIN ****"
    stored = await runs.target.sessions.aexport("s")
    assert "My card" not in stored and "PIN 1234" not in stored


@pytest.mark.parametrize("keep_pending", [False, True])
async def test_a_prompt_that_a_worker_blocks_leaves_an_approval_waiting(store, remote, working, keep_pending):
    def check(text, context):
        if "card" in text:
            raise Blocked("No cards.")

    model = ScriptedModel([call("pay"), "Done."])
    agent = Agent(model, tools=tool(lambda: "Paid.", name="pay", approval=True), store=store)
    runs = remote(agent)
    async with working(agent.replace(hooks=Guardrail(input=check))):
        (question,) = (await runs.aresult(await runs.astart("Pay.", "s"))).pending
        with pytest.raises(Blocked):
            await runs.aresult(await runs.astart("My card.", "s", keep_pending=keep_pending))
        assert await agent.sessions.aprune(timedelta()) == []
        assert (await runs.aresult(await runs.aresume("s", {question.id: True}))).content == "Done."
    assert "Paid." in str(model.requests[-1]) and "card" not in str(model.requests)
