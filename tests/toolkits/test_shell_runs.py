"""The shell and Python tools as an agent uses them."""

import asyncio
import re

import pytest

from ferrule import Agent
from ferrule.messages import ToolMessage
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import BashKillTool, BashOutputTool, BashTool, PythonTools, ShellTools
from tests.support.processes import Witness, require_sandbox, until


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    require_sandbox(tmp_path)
    (tmp_path / "work").mkdir()
    (tmp_path / "note").write_text("from outside")
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


def agent_that(*calls, tools, **options):
    return Agent(ScriptedModel([*calls, "Done."]), tools=tools, **options)


def last_output(result):
    return [message.content for message in result.messages if isinstance(message, ToolMessage)][-1]


def test_a_models_call_of_the_plain_tool_is_sandboxed():
    assert "No such file" in last_output(
        agent_that(call("bash", command="cat ../note"), tools=BashTool()).run("Go")
    )


def test_a_session_sees_only_its_own_jobs(work):
    witness, tools = Witness(work), [BashTool(), BashOutputTool(), BashKillTool()]
    steps = (
        call("bash", command=witness.command, run_in_background=True),
        call("bash", command=witness.await_ready),
    )
    started = agent_that(*steps, tools=tools).run("Go", session="owner")
    job = re.search(r"bash_id (\w+)", str([message.content for message in started.messages]))[1]

    def ask(name, session):
        return last_output(agent_that(call(name, bash_id=job), tools=tools).run("Go", session=session))

    assert "Your jobs: none" in ask("bash_kill", "other")
    assert not asyncio.run(BashOutputTool().execute(bash_id=job)).success
    assert witness.alive()
    assert ask("bash_output", "owner") == "[status: running]"
    assert ask("bash_kill", "owner") == "[status: killed]"
    assert not witness.alive()


def test_an_unnamed_sessions_processes_end_with_its_run(work):
    job, python = Witness(work, "job"), Witness(work, "python")
    agent = agent_that(
        call("bash", command=job.command, run_in_background=True),
        call("bash", command=job.await_ready),
        call("run_python", code=python.code.removesuffix("; time.sleep(170)")),
        tools=[ShellTools(), PythonTools()],
    )
    agent.run("Go")
    assert not job.alive() and not python.alive()


def test_python_state_belongs_to_the_session():
    tools = PythonTools()

    def run(code, session):
        return last_output(agent_that(call("run_python", code=code), tools=tools).run("Go", session=session))

    run("x = 41", "first")
    assert run("x + 1", "first") == "42"
    assert "NameError" in run("x", "second")


async def test_cancelling_a_run_ends_its_command(work):
    witness = Witness(work)
    agent = agent_that(call("bash", command=f"{witness.command} & wait"), tools=ShellTools())
    task = asyncio.create_task(agent.arun("Go"))
    await until(witness.ready.exists)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled() and not witness.alive()


@pytest.mark.parametrize("approved", [True, False])
def test_leaving_the_sandbox_asks_first(approved):
    steps = call("bash", command="cat ../note"), call("bash", command="cat ../note", outside_sandbox=True)
    agent = agent_that(*steps, tools=ShellTools(ask_to_leave=True))
    paused = agent.run("Go")
    assert paused.status == "paused" and "No such file" in last_output(paused)
    [pending] = paused.pending
    assert pending.preview.startswith("# Outside the sandbox")
    result = agent.resume(paused.session, decisions={pending.id: approved})
    assert (last_output(result) == "from outside") is approved


def test_a_command_cannot_damage_the_journal_of_its_own_run(work):
    agent = agent_that(
        call("bash", command="rm -f runs.db*; echo x > runs.db"), tools=ShellTools(), store="runs.db"
    )
    result = agent.run("Go", session="kept")
    assert result.content == "Done."
    assert last_output(result).count("busy") >= 3
    assert (work / "runs.db").stat().st_size > 2
