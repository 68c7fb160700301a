"""What a server lets go of: connections that ask nothing, and the processes of sessions that are over."""

import socket
from urllib.parse import urlsplit

import pytest

from ferrule import Agent
from ferrule.server import create_app
from ferrule.server.live import LiveRun
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import PythonTools, ShellTools
from ferrule.toolkits.shell import jobs
from tests.support.processes import Witness, require_sandbox, until
from tests.support.server import Client, ServerProcess, running

SLOW = """
import asyncio
from ferrule import Agent
from ferrule.server import hosting
from ferrule.testing import ScriptedModel

hosting.MAX_HEADER_SECONDS = 0.5
agent = Agent(ScriptedModel(lambda request: asyncio.sleep(1, "Late.")))
"""


async def test_half_a_header_is_closed_and_a_slow_answer_is_not(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW)
    with ServerProcess(tmp_path, "slow.py:agent") as server:
        address = urlsplit(server.url)
        fresh, silent, reused = (
            socket.create_connection((address.hostname, address.port), 30) for _ in range(3)
        )
        with fresh, silent, reused:
            fresh.sendall(b"GET /health HTTP/1.1\r\nHo")
            reused.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert reused.recv(12) == b"HTTP/1.1 200"
            reused.sendall(b"GET /hea")
            async with Client(server.url) as client:
                assert (await client.run())["content"] == "Late."
            assert fresh.recv(1) == silent.recv(1) == b""
            assert reused.makefile("rb").read().endswith(b"}")


@pytest.fixture
def work(tmp_path):
    require_sandbox(tmp_path)
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def agent(work, tmp_path):
    """The prompt names a witness to start as a job, or is Python code. The answer is the call's result."""

    def reply(request):
        last = request.messages[-1]
        if last.role == "tool":
            return last.content or "Done."
        if last.content.startswith("job"):
            return call("bash", command=Witness(work, last.content).command, run_in_background=True)
        return call("run_python", code=last.content)

    return Agent(
        ScriptedModel(reply), tools=[ShellTools(work), PythonTools(work)], store=tmp_path / "runs.db"
    )


async def start_job(client, work, name):
    assert "Started" in (await client.run(name, session=name))["content"]
    witness = Witness(work, name)
    await until(witness.ready.exists)
    return witness


async def test_deleting_a_session_ends_its_jobs_and_variables(agent, work):
    async with running(create_app(agent)) as client:
        deleted, other = [await start_job(client, work, name) for name in ("job1", "job10")]
        await client.run("secret = 41", session="job1")
        assert "42" in (await client.run("secret + 1", session="job1"))["content"] and deleted.alive()
        assert (await client.request("DELETE", "/v1/sessions/job1")).status == 204
        assert not deleted.alive() and other.alive()
        assert "NameError" in (await client.run("secret", session="job1"))["content"]
    for name in ("job1", "job10"):
        await agent.sessions.adelete(name)
    assert not other.alive()


async def test_an_idle_session_loses_its_jobs_unless_it_is_used_again(agent, work, monkeypatch):
    monkeypatch.setattr(LiveRun, "idle_seconds", 2)
    async with running(create_app(agent)) as client:
        used = await start_job(client, work, "job-used")
        monkeypatch.setattr(LiveRun, "idle_seconds", 600)
        await client.run("1", session="job-used")
        monkeypatch.setattr(LiveRun, "idle_seconds", 2)
        left = await start_job(client, work, "job-left")
        await until(lambda: not left.alive())
        assert used.alive()
    await agent.sessions.adelete("job-used")


async def test_jobs_of_idle_sessions_make_room_for_a_new_caller(agent, work, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_RUNNING", 2)
    monkeypatch.setattr(jobs, "_jobs", {})
    names = ("job-a", "job-b", "job-c")
    async with running(create_app(agent)) as client:
        first, second, third = [await start_job(client, work, name) for name in names]
        await until(lambda: not first.alive())
        assert second.alive() and third.alive()
    for name in names:
        await agent.sessions.adelete(name)
