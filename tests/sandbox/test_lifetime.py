"""Nothing outlives its command or our process, with or without the sandbox."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest

from ferrule.toolkits import ShellTools
from tests.support.processes import Witness, require_sandbox, until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can follow a new session")


@pytest.fixture(params=[True, False], ids=["sandboxed", "unconfined"])
def sandbox(request, tmp_path):
    if request.param:
        require_sandbox(tmp_path)
    return request.param


@pytest.fixture
def bash(tmp_path, sandbox):
    return ShellTools(tmp_path, sandbox=sandbox)["bash"]


def program(tmp_path, sandbox, body):
    """A program of its own, whose stdin stays open and unwritten."""
    start = (
        "import asyncio, os, sys\nfrom ferrule.toolkits import ShellTools\n"
        f"tools = ShellTools(sandbox={sandbox})\n"
        "def call(name, **args): return asyncio.run(tools[name].execute(**args))\n"
    )
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, "-c", start + body], cwd=tmp_path, stdin=pipe, stdout=pipe, text=True
    )


def test_stdin_is_neither_awaited_nor_consumed(tmp_path, sandbox):
    body = "r = call('bash', command='sort'); print(r.exit_code, repr(r.content), input())"
    with program(tmp_path, sandbox, body) as agent:
        agent.stdin.write("for the agent\n")
        agent.stdin.flush()
        assert agent.stdout.readline() == "0 '' for the agent\n"


async def test_a_timeout_ends_the_children_and_keeps_the_output(tmp_path, bash):
    witness = Witness(tmp_path)
    for timeout in (0.5, 4, 30):  # On a loaded machine the child may not start within the first.
        result = await bash.execute(
            command=f"echo early; ({witness.command}; touch late) & wait", timeout=timeout
        )
        if witness.ready.exists():
            break
    assert (result.success, result.exit_code, result.stdout) == (False, None, "early\n")
    assert "timed out" in result.error
    assert not witness.alive()
    assert not (tmp_path / "late").exists()


@pytest.mark.parametrize("prefix", ["", "trap '' TERM;", pytest.param("setsid", marks=linux_only)])
async def test_cancelling_ends_the_children(tmp_path, bash, prefix):
    witness = Witness(tmp_path)
    task = asyncio.create_task(bash.execute(command=f"{prefix} {witness.command} & wait"))
    await until(witness.ready.exists)
    assert witness.alive()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not witness.alive()


@pytest.mark.parametrize("prefix", ["nohup", pytest.param("setsid env -i", marks=linux_only)])
async def test_a_child_that_holds_the_pipe_is_ended_not_awaited(tmp_path, bash, prefix):
    witness = Witness(tmp_path)
    result = await bash.execute(command=f"({prefix} {witness.command} &); {witness.await_ready}; echo done")
    assert (result.success, result.stdout) == (True, "done\n")
    assert not witness.alive()


async def test_a_stopped_command_may_clean_up(tmp_path, bash):
    command = "trap ': > cleaned; exit' TERM; : > ready; while :; do sleep 0.05; done"
    task = asyncio.create_task(bash.execute(command=command))
    await until((tmp_path / "ready").exists)
    task.cancel()
    await asyncio.wait([task])
    assert (tmp_path / "cleaned").exists()


@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL], ids=["exit", "term", "kill"])
async def test_jobs_die_with_our_process(tmp_path, sandbox, ending):
    witness = Witness(tmp_path)
    command = f"{'setsid' if sys.platform == 'linux' else ''} {witness.command} & wait"
    with program(
        tmp_path, sandbox, f"call('bash', command={command!r}, run_in_background=True); input()"
    ) as agent:
        await until(witness.ready.exists)
        assert witness.alive()
        if ending is None:
            agent.communicate("\n")
            assert not witness.alive()
        else:
            agent.send_signal(ending)
            await until(lambda: not witness.alive())


def test_a_forked_child_neither_sees_nor_ends_its_parents_jobs(tmp_path, sandbox):
    body = """
job = call('bash', command='until [ -e go ]; do sleep 0.02; done; touch done', run_in_background=True).bash_id
if os.fork() == 0:
    print(call('bash_kill', bash_id=job).success, call('bash', command='echo own').stdout, end='')
    sys.exit()
os.wait()
print(call('bash', command='touch go; until [ -e done ]; do sleep 0.02; done', timeout=60).success)
"""
    with program(tmp_path, sandbox, body) as agent:
        assert agent.stdout.read() == "False own\nTrue\n"


@linux_only
def test_endless_output_keeps_memory_flat(tmp_path, sandbox):
    body = """
def peak(): return int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])
call('bash', command='true')
before = peak()
result = call('bash', command='echo FIRST; yes row | head -c 300000000; echo LAST')
print(peak() - before)
print(result.content, end='')
"""
    with program(tmp_path, sandbox, body) as agent:
        grown_kb, content = agent.stdout.read().split("\n", 1)
    assert int(grown_kb) < 20_000
    assert content.startswith("FIRST\n") and content.endswith("LAST\n")
    assert "[... 299,97" in content and len(content) <= 30_000


@linux_only
def test_no_descriptors_are_left_open(tmp_path, sandbox):
    body = """
counts = [(call('bash', command='true'), len(os.listdir('/proc/self/fd')))[1] for _ in range(4)]
print(len(set(counts)))
"""
    os.makedirs(tmp_path / ".git" / "hooks")
    with program(tmp_path, sandbox, body) as agent:
        assert agent.stdout.read() == "1\n"
