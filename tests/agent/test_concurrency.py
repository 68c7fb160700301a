import asyncio
import contextvars
import fcntl
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ferrule import Agent, FerruleError, ModelError, RunContext, SessionBusy, tool
from ferrule.events import TextDelta
from ferrule.messages import AIMessage, ToolMessage
from ferrule.testing import ScriptedModel, call
from tests.support import provider as wire


def call_then_repeat(name):
    """A model that calls one tool and answers with its result."""
    return ScriptedModel(
        lambda r: r.messages[-1].content if isinstance(r.messages[-1], ToolMessage) else call(name)
    )


def script(source, *args, **options):
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", textwrap.dedent(source), *args]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


@pytest.fixture
def cart_agent():
    both = threading.Barrier(2, timeout=60)

    def cart(context: RunContext):
        both.wait()
        return context.deps["cart"]

    return Agent(call_then_repeat("cart"), tools=cart)


def check_carts(red, blue):
    assert (red.content, blue.content) == ("red", "blue")
    assert len(red.messages) == len(blue.messages) == 4
    assert len(red.usage.parts) == len(blue.usage.parts) == 2


def test_threads_share_nothing(cart_agent):
    with ThreadPoolExecutor(2) as pool:
        check_carts(*pool.map(lambda colour: cart_agent.run("go", deps={"cart": colour}), ["red", "blue"]))


async def test_tasks_share_nothing(cart_agent):
    check_carts(*await asyncio.gather(*(cart_agent.arun("go", deps={"cart": c}) for c in ["red", "blue"])))


@pytest.mark.parametrize("how", ["run", "stream"])
def test_a_plain_tool_runs_on_the_callers_thread_with_its_context(how):
    database, user = sqlite3.connect(":memory:"), contextvars.ContextVar("user")
    user.set("root")
    query = tool(lambda: database.execute("SELECT ?", [user.get()]).fetchone()[0], name="query")
    agent = Agent(call_then_repeat("query"), tools=query)
    if how == "run":
        assert agent.run("go").content == "root"
    else:
        assert [event.text for event in agent.stream("go") if event.type == "text_delta"] == ["root"]


async def test_a_blocking_run_works_under_a_running_loop():
    assert Agent(ScriptedModel(["hi"])).run("go").content == "hi"


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_tool_that_uses_the_callers_loop_leaves_it_able_to_connect(streamed):
    loop = asyncio.get_running_loop()
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as spare:
        numbers = []

        async def connect() -> str:
            with socket.socket() as client:
                numbers.append(client.fileno())
                client.setblocking(False)
                await loop.sock_connect(client, server.getsockname())
            return "connected"

        agent = Agent(call_then_repeat("connect"), tools=connect)
        if streamed:
            answer = "".join(event.text for event in agent.stream("go") if event.type == "text_delta")
        else:
            answer = agent.run("go").content
        assert "await agent.arun" in answer

        # The system soon gives the closed socket's number to another.
        with socket.socket(fileno=fcntl.fcntl(spare, fcntl.F_DUPFD, numbers[0])) as client:
            client.setblocking(False)
            await asyncio.wait_for(loop.sock_connect(client, server.getsockname()), 10)
            assert client.getpeername() == server.getsockname()


@pytest.mark.parametrize("kind", ["plain", "read_only", "async", "own_loop"])
def test_a_blocking_run_works_inside_a_tool(kind):
    leaf = Agent(ScriptedModel(["deep"]))
    middle = Agent(
        call_then_repeat("ask"), tools=tool(lambda: leaf.run("go").content, name="ask", read_only=True)
    )

    async def blocks_its_loop():
        return middle.run("go").content

    function = {
        "async": blocks_its_loop,
        "own_loop": lambda: asyncio.run(middle.arun("go")).content,
    }.get(kind, lambda: middle.run("go").content)
    outer = Agent(call_then_repeat("ask"), tools=tool(function, name="ask", read_only=kind == "read_only"))
    assert outer.run("go").content == "deep"


async def test_cancelling_keeps_finished_results_and_a_history_that_providers_accept():
    running = asyncio.Event()

    async def slow():
        running.set()
        await asyncio.Event().wait()

    turn = [wire.call("fast"), wire.call("slow"), wire.call("fast")]
    with wire.Provider([turn, "Going on."]) as provider:
        agent = Agent(provider.model(), tools=[tool(lambda: "real", name="fast"), slow])
        task = asyncio.create_task(agent.arun("go", session="s"))
        await running.wait()
        with pytest.raises(SessionBusy, match="in use by another run"):
            await agent.arun("me too", session="s")
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (await agent.sessions.alist())[0].status == "cancelled"
        await agent.arun("go on", session="s")
    fast, slow_result, never, prompt = (m["content"] for m in provider.requests[1]["messages"][2:])
    assert (fast, prompt) == ("real", "go on")
    assert "Interrupted" in slow_result and "partly run" in slow_result
    assert "Not run" in never


@pytest.mark.parametrize("body", ["def wait(): print('in', flush=True); time.sleep(120)", "ASYNC"])
def test_ctrl_c_stops_a_blocking_run_and_the_session_goes_on(body):
    definition = (
        "async def wait(): print('in', flush=True); await asyncio.sleep(120)" if body == "ASYNC" else body
    )
    child = script(f"""
        import asyncio, time
        from ferrule import Agent
        from ferrule.testing import ScriptedModel, call
        {definition}
        agent = Agent(ScriptedModel([call("wait"), "again"]), tools=wait)
        try:
            agent.run("go", session="s")
        except KeyboardInterrupt:
            print([m.role for m in agent.run("go on", session="s").messages])
    """)
    assert child.stdout.readline() == "in\n"
    child.send_signal(signal.SIGINT)
    assert child.communicate() == ("['user', 'assistant', 'tool', 'user', 'assistant']\n", "")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_runs_work_on_both_sides_of_a_fork(tmp_path):
    with wire.Provider(lambda body: body["messages"][-1]["content"]) as provider:
        child = script(
            """
            import os, sys, warnings
            from ferrule import Agent
            warnings.simplefilter("ignore", DeprecationWarning)
            agent = Agent("openai:m", store=sys.argv[1])
            print(agent.run("before").content, flush=True)
            if os.fork() == 0:
                print(agent.run("child").content, flush=True)
                sys.exit()
            os.wait()
            print(agent.run("parent").content, len(agent.sessions.list()))
            """,
            str(tmp_path / "runs.db"),
            env={**os.environ, **provider.environment},
        )
        assert child.communicate() == ("before\nchild\nparent 3\n", "")


def test_the_order_of_events():
    agent = Agent(ScriptedModel([call("one"), "It is one."]), tools=tool(lambda: 1, name="one"))
    with agent.stream("go") as stream:
        types = [event.type for event in stream]
    assert types == [
        *("run_started", "configured", "model_replied", "call_started", "call_finished"),
        *("text_delta", "text_delta", "text_delta", "model_replied", "run_ended"),
    ]
    assert stream.result.content == "It is one."


class Endless:
    def __init__(self):
        self.sent = 0
        self.stopped = False

    async def generate(self, request, emit):
        if len(request.messages) > 1:
            return AIMessage("fresh")
        try:
            while True:
                self.sent += 1
                await emit(TextDelta("x"))
        finally:
            self.stopped = True


def test_a_slow_reader_holds_the_run_back_and_break_cancels_it():
    model = Endless()
    agent = Agent(model)
    for count, _ in enumerate(agent.stream("go", session="s")):
        assert model.sent - count < 1100
        if count == 5000:
            break
    assert model.stopped
    assert agent.run("again", session="s").content == "fresh"


async def test_break_cancels_an_async_stream_and_frees_its_session():
    model = Endless()
    agent = Agent(model)
    async for event in agent.astream("go", session="s"):
        if event.type == "text_delta":
            break
    assert (await agent.arun("again", session="s")).content == "fresh"
    assert model.stopped and model.sent < 1100


async def test_leaving_async_with_waits_for_the_clean_up():
    model = Endless()
    async with Agent(model).astream("go") as stream:
        await anext(stream)
    assert model.stopped
    with pytest.raises(FerruleError, match="not read to the end"):
        _ = stream.result


async def test_errors_come_out_of_streams():
    agent = Agent(ScriptedModel([ModelError("down")] * 2))
    with pytest.raises(ModelError):
        list(agent.stream("go"))
    with pytest.raises(ModelError):
        [event async for event in agent.astream("go")]


def test_print_response_is_plain_when_piped(capsys):
    model = ScriptedModel([call("get_weather", city="北京"), "**晴** \x1b[2J"])
    weather = tool(lambda city: "晴，25度C", name="get_weather")
    Agent(model, tools=weather).print_response("北京今天天气怎么样？")
    out = capsys.readouterr().out
    assert 'get_weather(city="北京")' in out and "晴，25度C" in out and out.endswith("**晴** ␛[2J\n")
    assert "\x1b" not in out


def test_a_tool_that_stalls_its_loop_while_threads_run_agents_does_not_deadlock():
    leaf = Agent(ScriptedModel(["deep"]))

    async def ask():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(leaf.run, "go").result().content

    assert Agent(call_then_repeat("ask"), tools=ask).run("go").content == "deep"


def test_an_approval_test_runs_on_the_callers_thread_too():
    database = sqlite3.connect(":memory:")
    pay = tool(lambda: "paid", name="pay", approval=lambda args: database.execute("SELECT 0").fetchone()[0])
    assert Agent(call_then_repeat("pay"), tools=pay).run("go").content == "paid"
