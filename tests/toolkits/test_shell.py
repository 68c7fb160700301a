import asyncio
import json
import os
import time

import pytest

from ferrule.errors import ConfigError
from ferrule.runtime.protected import protect_key
from ferrule.toolkits import BashKillTool, BashOutputTool, BashTool, ShellTools
from ferrule.toolkits.shell import filtering, jobs
from ferrule.tools import RunContext
from tests.support.processes import Witness, require_sandbox, until

WAIT_FOR_GO = "until [ -e go ]; do sleep 0.02; done"


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


async def bash(command, **args):
    return await BashTool().execute(command=command, **args)


async def start(command):
    return (await bash(command, run_in_background=True)).bash_id


async def read_to_end(bash_id, **args):
    text, deadline = "", time.monotonic() + 60
    while time.monotonic() < deadline:
        result = await BashOutputTool().execute(bash_id=bash_id, **args)
        text += result.stdout
        if "[status: running]" not in result.content:
            return text, result
        await asyncio.sleep(0.02)
    raise AssertionError("the job never ended")


async def test_real_bash_in_the_working_directory(work):
    result = await bash("words=(a b); [[ ${words[1]} == b ]] && pwd")
    assert (result.success, result.error, result.exit_code, result.bash_id) == (True, None, 0, None)
    assert result.content == result.stdout == f"{work}\n"


async def test_a_failure_keeps_both_streams():
    result = await bash("echo out; echo err >&2; exit 7")
    assert (result.success, result.exit_code, result.stdout, result.stderr) == (False, 7, "out\n", "err\n")
    message = result.to_message({"id": "1", "name": "bash", "args": {}})
    assert message.content == "Error: The command failed with exit code 7.\nout\n[stderr]\nerr\n"


async def test_signals_behave_as_in_a_terminal():
    assert (await bash("kill -KILL $$")).exit_code == 137
    assert (await bash("yes | head -1")).content == "y\n"


async def test_any_bytes_are_accepted():
    result = await bash(r"printf 'a\377b\n'; printf '\0' >&2; exit 3")
    assert (result.exit_code, result.stdout, result.stderr) == (3, "a\ufffdb\n", "\u2400")
    assert json.dumps(result.content, ensure_ascii=False).encode()


@pytest.mark.parametrize("errors", ["echo why", "seq 100000; echo why"])
async def test_a_flood_does_not_push_out_the_other_stream(errors):
    result = await bash(f"seq 100000; ({errors}) >&2; exit 1")
    assert result.stdout.startswith("1\n") and result.stdout.endswith("\n100000\n")
    assert result.content.endswith("why\n")
    assert 29_000 < len(result.content) <= 30_000
    assert result.full is None


async def test_keys_are_kept_from_children_and_from_results(work, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "in-the-environment")
    monkeypatch.setenv("MY_SETTING", "plain")
    protect_key("a-key-kept-in-a-file")
    (work / "key").write_text("a-key-kept-in-a-file")
    result = await bash('echo "$OPENAI_API_KEY|$MY_SETTING"; cat key >&2')
    assert (result.stdout, result.stderr) == ("|plain\n", "[redacted]")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({}, "command"),
        ({"command": " "}, "empty"),
        ({"command": "echo \0"}, "NUL"),
        ({"command": "#" * 200_000}, "128,000 bytes"),
        ({"command": "true", "timeout": 0}, "timeout"),
        ({"command": "true", "timeout": float("nan")}, "timeout"),
        ({"command": "true", "outside_sandbox": True}, "outside_sandbox"),
    ],
)
async def test_a_refusal_names_its_cause_and_has_every_field(args, cause):
    result = await BashTool().execute(**args)
    assert not result.success and cause in result.error
    assert (result.stdout, result.stderr, result.exit_code, result.bash_id) == ("", "", None, None)


async def test_a_workspace_that_has_gone(work):
    tool = BashTool(work, sandbox=False)
    os.chdir(work.parent)
    work.rmdir()
    for background in (False, True):
        result = await tool.execute(command="true", run_in_background=background)
        assert "could not be started" in result.error and str(work) in result.error


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"workspace": "absent"}, "does not exist"),
        ({"sandbox": None}, "True or False"),
        ({"sandbox": False, "network": False}, "needs the sandbox"),
        ({"netwrk": True}, "Did you mean 'network'"),
        ({"env": {"PORT": 80}}, "PORT"),
        ({"read_paths": [3]}, "takes a path"),
    ],
)
def test_bad_settings(options, cause):
    for build in (ShellTools, BashTool):
        with pytest.raises(ConfigError, match=cause):
            build(**options)


def test_toolkit_options():
    tools = ShellTools(sandbox=False, exclude=["bash_kill"], approval="execute")
    assert [(tool.name, tool.needs_approval({})) for tool in tools] == [
        ("bash", True),
        ("bash_output", False),
    ]
    assert list(tools["bash"].parameters["properties"]) == ["command", "timeout", "run_in_background"]
    assert tools["bash"].preview({"command": "ls"}) == "ls"


async def test_only_a_direct_call_of_a_plain_tool_is_unconfined(work):
    require_sandbox(work)
    (work.parent / "note").write_text("outside")
    args = {"command": "cat ../note"}
    tool = BashTool()
    assert "No such file" in (await tool.ainvoke({"id": "1", "name": "bash", "args": args})).content
    assert (await tool.execute(**args)).stdout == "outside"
    for guarded in (BashTool(work), BashTool(network=False), ShellTools()["bash"]):
        assert "No such file" in (await guarded.execute(**args)).stderr


async def test_a_job_gives_only_new_output_and_its_status(work):
    job = await start(f"echo one; touch ready; {WAIT_FOR_GO}; echo two; exit 4")
    await until((work / "ready").exists)
    assert (await BashOutputTool().execute(bash_id=job)).content == "one\n[status: running]"
    (work / "go").touch()
    text, last = await read_to_end(job)
    assert (text, last.success, last.exit_code, last.bash_id) == ("two\n", True, 4, job)
    assert (await BashKillTool().execute(bash_id=job)).content == "[status: failed, exit code 4]"


async def test_killing_a_job(work):
    witness = Witness(work)
    job = await start(f"echo unread; {witness.command} & wait")
    await until(witness.ready.exists)
    assert (await BashKillTool().execute(bash_id=job)).content == "unread\n[status: killed]"
    assert not witness.alive()


async def test_a_filter_sees_whole_lines_and_a_bad_one_loses_nothing(work):
    job = await start(f"echo 오류 1; echo fine; printf 오; touch ready; {WAIT_FOR_GO}; echo 류 2; seq 50000")
    await until((work / "ready").exists)
    assert "regular expression" in (await BashOutputTool().execute(bash_id=job, filter_str="(")).error
    assert (await BashOutputTool().execute(bash_id=job, filter_str="^오류")).stdout == "오류 1\n"
    (work / "go").touch()
    assert (await read_to_end(job, filter_str="^오류|^25000$"))[0] == "오류 2\n25000\n"


async def test_a_slow_filter_cannot_hang(monkeypatch):
    monkeypatch.setattr(filtering, "FILTER_SECONDS", 0.2)
    line = "a" * 60 + "!\n"
    assert (await read_to_end(await start(f"echo '{line[:-1]}'"), filter_str="(a+)+$"))[0] == line


@pytest.mark.parametrize("sandbox", [True, False])
def test_a_job_outlives_the_event_loop_that_started_it(work, sandbox):
    if sandbox:
        require_sandbox(work)
    tool = BashTool(sandbox=sandbox)
    job = asyncio.run(tool.execute(command=f"{WAIT_FOR_GO}; echo done", run_in_background=True)).bash_id
    (work / "go").touch()
    text, last = asyncio.run(read_to_end(job))
    assert (text, last.exit_code) == ("done\n", 0)


async def test_jobs_are_bounded_in_number(monkeypatch):
    monkeypatch.setattr(jobs, "MAX_RUNNING_PER_SESSION", 1)
    monkeypatch.setattr(jobs, "MAX_FINISHED", 1)
    context, args = RunContext(session="bounded"), {"command": "sleep 170", "run_in_background": True}
    started = []
    for _ in range(3):
        started.append((await BashTool().run(args, context)).bash_id)
        refused = await BashTool().run(args, context)
        assert "Too many" in refused.error and started[-1] in refused.error
        assert (await BashKillTool().run({"bash_id": started[-1]}, context)).success
    known = [(await BashOutputTool().run({"bash_id": job}, context)).success for job in started]
    assert known == [False, True, True]
