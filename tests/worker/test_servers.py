"""Two `ferrule serve` processes on one Postgres database, with and without workers."""

import contextlib
import json
import threading

import pytest

from ferrule import Agent
from ferrule.stores import SqliteStore
from ferrule.testing import ScriptedModel
from tests.support.provider import Provider, call, error
from tests.support.temporal import ferrule_process

server = pytest.importorskip("tests.support.server", reason="install the server extra")


@contextlib.asynccontextmanager
async def two_servers(folder, provider, *arguments):
    processes = [server.ServerProcess(folder, *arguments, environment=provider.environment) for _ in range(2)]
    with processes[0] as one, processes[1] as two:
        async with server.Client(one.url) as first, server.Client(two.url) as second:
            yield first, second


def after(gate, reply):
    return lambda body: gate.wait(120) and reply


async def test_a_stream_is_followed_from_the_other_server(tmp_path, postgres_url):
    gate = threading.Event()
    with Provider([call("calculate", expression="6 * 7"), after(gate, "It is 42.")]) as provider:
        async with two_servers(tmp_path, provider, "--store", postgres_url) as (first, second):
            here = await first.start()
            await here.until("call_started")
            there = await second.follow(after=here.id)
            await there.until("call_finished")
            assert (await second.run(session="s")).refusal == (409, "session_busy")
            gate.set()
            rest = await there.until("result")
    assert server.types_of(rest) == ["opened", "call_finished", "model_replied", "run_ended", "result"]
    assert (server.text_of(rest), rest[-1]["status"], len(provider.requests)) == ("It is 42.", "completed", 2)


async def test_servers_hand_runs_to_a_worker(tmp_path, postgres_url, temporal, queue):
    poem = tmp_path / "poem.json"
    poem.write_text(
        json.dumps({"version": 1, "nodes": {"poet": {"type": "Agent", "inputs": {"prompt": "Rhyme."}}}})
    )
    (agent := tmp_path / "agent.yaml").write_text("tools: [calculator]")
    flags = [str(agent), "--workflow", str(poem), "--ask", "all", "--store", postgres_url]
    flags += ["--temporal", temporal, "--task-queue", queue]
    never = threading.Event()
    script = [
        call("calculate", expression="6 * 7"),
        "It is 42.",
        "A rhyme.",
        error(400, "Bad."),
        "Good.",
        "Hello.",
    ]
    with Provider([*script, after(never, "Late.")]) as provider, contextlib.ExitStack() as stack:
        stack.callback(never.set)
        keyed = provider.environment | {"OPENAI_API_KEY": "of-the-worker"}
        stack.enter_context(ferrule_process(tmp_path / "worker.log", "worker", *flags, environment=keyed))
        async with two_servers(tmp_path, provider, *flags) as (first, second):
            [question] = (await first.run(session="s"))["pending"]
            decided = await second.stream(
                "/v1/sessions/s/resume", decisions={question["id"]: True}, stream=True
            )
            assert server.text_of(await decided.until("result")) == "It is 42."
            assert (await first.post("/v1/workflows/poem/runs"))["output"]["poet"]["output"] == "A rhyme."

            failed = await first.run(session="f")
            assert (failed["status"], "Bad." in failed["error"]) == ("failed", True)
            assert (await second.post("/v1/sessions/f/resume"))["content"] == "Good."
            chat = await first.post(
                "/v1/chat/completions", model="agent", messages=[{"role": "user", "content": "Hi"}]
            )
            assert chat["choices"][0]["message"]["content"] == "Hello."

            slow = await first.start("c")
            await slow.until("configured")
            assert (await second.post("/v1/sessions/c/cancel"))["status"] == "cancelled"
            assert (await slow.until("result"))[-1]["status"] == "cancelled"
    assert {headers["Authorization"] for headers in provider.headers} == {"Bearer of-the-worker"}


async def test_a_servers_runs_have_the_heartbeat_that_the_stores_lease_sets(tmp_path, temporal, queue):
    from temporalio.client import Client

    from ferrule.server import create_app
    from ferrule.server.temporal import TemporalRunner

    store = SqliteStore(tmp_path / "runs.db")
    store.lease_seconds = 90
    app = create_app(Agent(ScriptedModel([])), store=store, runner=TemporalRunner(temporal, task_queue=queue))
    async with server.running(app) as client:
        assert (await client.run(session="s", wait=False)).status == 202
    history = await (await Client.connect(temporal)).get_workflow_handle(f"{queue}/s").fetch_history()
    [ticket] = [
        p for e in history.events for p in e.workflow_execution_signaled_event_attributes.input.payloads
    ]
    assert json.loads(ticket.data)["heartbeat_seconds"] == 90
