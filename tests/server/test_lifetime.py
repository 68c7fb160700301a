"""Shutting down, being killed, picking runs up again, and living inside another app."""

import asyncio
import signal
import subprocess
import sys

import pytest
from fastapi import FastAPI

from ferrule import Agent, Sessions
from ferrule.events import ignore
from ferrule.runtime.paths import default_store
from ferrule.server import Limits, create_app
from ferrule.stores import open_store
from ferrule.testing import ScriptedModel
from ferrule.workflow import Workflow, node
from tests.support.processes import until
from tests.support.server import Client, ServerProcess, Typist, running, text_of, types_of

AT_ONCE = Limits(grace_seconds=0)

SHOP = """
import asyncio, os
from ferrule import Agent, tool
from ferrule.events import TextDelta
from ferrule.messages import AIMessage, ToolMessage

async def released():
    while not os.path.exists("go"):
        await asyncio.sleep(0.02)

@tool(effects=["write"])
async def charge(order: str):
    with open("ledger", "a") as ledger:
        ledger.write(order + "\\n")
    if order == "in-tool":
        await released()

class Clerk:
    async def generate(self, request, emit):
        last = request.messages[-1]
        if not isinstance(last, ToolMessage):
            return AIMessage("", [{"id": "c", "name": "charge", "args": {"order": last.content}}])
        await emit(TextDelta("Char"))
        await released()
        await emit(TextDelta("ged."))
        return AIMessage("Charged.")

agent = Agent(Clerk(), tools=charge)
"""


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    return lambda *flags: ServerProcess(tmp_path, "shop.py:agent", *flags)


async def status_is(wanted, session="s", store=None):
    """Reads the store, so that no request prompts the server."""
    sessions = Sessions(store or default_store())
    async with asyncio.timeout(60):
        while {info.id: info.status for info in await sessions.alist()}[session] != wanted:
            await asyncio.sleep(0.02)


async def test_a_killed_server_picks_its_runs_up_and_repeats_no_side_effect(shop, tmp_path):
    ledger, key = tmp_path / "ledger", {"Idempotency-Key": "1"}
    with shop() as server:
        async with Client(server.url) as client:
            stream = await client.start("s", "in-model")
            await stream.until("text_delta")
            session = (await client.run("in-tool", key, wait=False))["session"]
            await until(lambda: "in-tool" in ledger.read_text())
            server.process.kill()
    (tmp_path / "go").touch()
    with shop() as server:
        await status_is("completed", "s", tmp_path / "runs.db")
        async with Client(server.url) as client:
            events = stream.seen + await (await client.follow("s", stream.id)).until("result")
            assert text_of(events) == "Charged." and types_of(events).count("call_finished") == 1
            [question] = (await client.run("in-tool", key))["pending"]
            assert question["reason"] == "unknown_outcome"
            run = await client.post(f"/v1/sessions/{session}/resume", decisions={question["id"]: False})
            assert run["status"] == "completed"
    assert ledger.read_text().split() == ["in-model", "in-tool"]


async def test_a_shutdown_lets_a_run_and_its_stream_finish(shop, tmp_path):
    with shop("--grace", "120") as server:
        async with Client(server.url) as client:
            stream = await client.start()
            await stream.until("text_delta")
            server.process.terminate()
            await until(lambda: "Waiting up to 120 s" in server.log)
            (tmp_path / "go").touch()
            assert (await stream.until())[-1]["content"] == "Charged."
        await until(lambda: server.process.poll() is not None)
        assert "Traceback" not in server.log


async def test_a_second_interrupt_leaves_the_run_and_the_command_line_can_resume_it(shop, tmp_path):
    with shop("--grace", "170") as server:
        async with Client(server.url) as client:
            stream = await client.start()
            await stream.until("text_delta")
            server.process.send_signal(signal.SIGINT)
            await until(lambda: "Waiting up to" in server.log)
            server.process.send_signal(signal.SIGINT)
            assert (await stream.until())[-1]["type"] == "text_delta"
        await until(lambda: server.process.poll() is not None)
        assert "Traceback" not in server.log
    await status_is("unfinished", "s", tmp_path / "runs.db")
    (tmp_path / "go").touch()
    command = [sys.executable, "-m", "ferrule", "resume", "s", "--store", "runs.db"]
    assert "Charged." in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout


async def test_only_this_deployments_interrupted_runs_are_picked_up():
    async with running(create_app(Agent(Typist()), limits=AT_ONCE, deployment="other")) as client:
        await client.run(session="foreign", wait=False)
    async with running(create_app(Agent(Typist()), limits=AT_ONCE)) as client:
        for session in ("s", "t", "cancelled"):
            await client.run(session=session, wait=False)
        await client.post("/v1/sessions/cancelled/cancel")
        await client.post("/v1/sessions/s/fork", name="fork")
    model = ScriptedModel(lambda request: "Back.")
    async with running(create_app(Agent(model), limits=Limits(runs=1))) as client:
        await status_is("completed", "s")
        await status_is("completed", "t")
        left = await asyncio.gather(*map(client.outcome, ["foreign", "fork", "cancelled"]))
        assert [run["status"] for run in left] == ["unfinished", "unfinished", "cancelled"]
    assert len(model.requests) == 2


async def test_a_follower_takes_over_from_a_peer_that_stopped():
    first, second = Typist(), Typist()
    async with running(create_app(Agent(second))) as survivor:
        async with running(create_app(Agent(first), limits=AT_ONCE)) as client:
            stream = await client.start()
            first.say("First try")
            await stream.until("text_delta")
            onward = await survivor.follow(after=stream.id)
        second.say("Second")
        assert text_of(stream.seen + await onward.until("text_delta")) == "Second"
        second.finish(" try")
        assert text_of(stream.seen + await onward.until("result")) == "Second try"


async def test_an_interrupted_workflow_is_picked_up():
    entered, released = asyncio.Event(), asyncio.Event()

    @node(name="ServerTestSlow", idempotent=True)
    async def slow() -> str:
        entered.set()
        await released.wait()
        return "done"

    workflow = Workflow("w").add("slow", slow)
    async with running(create_app((), workflow, limits=AT_ONCE)) as client:
        await client.post("/v1/workflows/w/runs", session="s", wait=False)
        await entered.wait()
    released.set()
    async with running(create_app((), workflow)):
        await status_is("completed")


async def test_a_closing_server_starts_nothing():
    app = create_app(Agent(Typist()), limits=AT_ONCE)
    async with running(app) as client:
        waiting = asyncio.create_task(client.run(session="s"))
        await until(lambda: app.runs.active and app.runs.active["s"].begun)
        await app.runs.close()
        assert ((await waiting).status, (await waiting)["status"]) == (202, "unfinished")
        assert (await client.run()).refusal == (await client.get("/health")).refusal == (503, "shutting_down")


@pytest.mark.parametrize("with_lifespan", [True, False])
def test_a_mounted_app_leaves_and_picks_up_runs(with_lifespan):
    def mounted(model):
        app = create_app(Agent(model), limits=AT_ONCE)
        outer = FastAPI(lifespan=app.lifespan if with_lifespan else None)
        outer.mount("/agents", app)
        return running(outer)

    async def first_life():
        async with mounted(Typist()) as client:
            client.url += "/agents"
            assert (await client.run(session="s", wait=False)).status == 202

    async def second_life():
        async with mounted(ScriptedModel(["Back."])) as client:
            if not with_lifespan:
                assert (await client.get("/agents/health")).status == 200
            await status_is("completed")

    asyncio.run(first_life())
    asyncio.run(second_life())


async def test_a_runner_can_hand_the_work_elsewhere():
    class Elsewhere:
        recovers = True

        async def advance(self, job, store, emit):
            own = open_store(default_store())
            self.task = asyncio.create_task(job.target.advance(job.spec(own), ignore))
            while not await own.read(job.session):
                await asyncio.sleep(0.01)

        async def cancel(self, session, store):
            self.task.cancel()
            await asyncio.wait([self.task])

    model = Typist()
    async with running(create_app(Agent(model), runner=Elsewhere())) as client:
        stream = await client.start()
        model.finish("From ", "afar.")
        assert text_of(await stream.until("result")) == "From afar."
        await client.run(session="t", wait=False)
        assert (await client.post("/v1/sessions/t/cancel"))["status"] == "cancelled"


def test_the_command_names_what_stops_it(tmp_path):
    (tmp_path / "a.yaml").write_text("model: {id: m, base_url: 'http://127.0.0.1:1/v1'}")
    with ServerProcess(tmp_path, "a.yaml") as server:
        port = server.url.rpartition(":")[2]
        for flags, message in ((["--port", port], "Cannot listen"), (["a.yaml"], "Two agents are named 'a'")):
            second = ServerProcess(tmp_path, "a.yaml", *flags)
            assert second.process.wait() == 2 and message in second.log
