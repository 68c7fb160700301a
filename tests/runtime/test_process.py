"""Talking to a child process. That nothing outlives one is checked in tests/sandbox/test_lifetime.py."""

import asyncio
import sys

import pytest

from ferrule.errors import ToolError
from ferrule.runtime.process import LineTooLong, Peer, under_keeper
from ferrule.runtime.protected import protect_key

ECHO = "import sys\nfor line in sys.stdin.buffer: sys.stdout.buffer.write(line.upper()); sys.stdout.flush()"


@pytest.fixture(params=[under_keeper, None], ids=["supervised", "alone"])
def peer(request):
    return lambda code, **more: Peer(
        [sys.executable, "-S", "-c", code], env={}, supervisor=request.param, **more
    )


async def test_lines_larger_than_a_pipe_go_both_ways(peer):
    async with peer(ECHO) as child:
        sending = asyncio.create_task(child.send(b"a" * 3_000_000 + b"\nb\nlast", last=True))
        assert [line async for line in child.lines()] == [b"A" * 3_000_000 + b"\n", b"B\n", b"LAST"]
        await sending
        assert await child.wait(30) and child.exit_code == 0
    with pytest.raises(BrokenPipeError):
        child.write(b"late\n")


async def test_a_cancelled_read_loses_no_line(peer):
    async with peer(ECHO) as child:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(child.lines()), 0.05)
        await child.send(b"kept\n")
        assert await anext(child.lines()) == b"KEPT\n"


async def test_an_endless_line_is_refused_and_the_child_stopped(peer):
    with pytest.raises(LineTooLong):
        async with peer("while True: print('x' * 999, end='')", max_line=100_000) as child:
            await anext(child.lines())
    assert not child.running


async def test_stopping_frees_a_writer_that_nobody_reads(peer):
    async with peer("import time; time.sleep(170)") as child:
        sending = asyncio.create_task(child.send(b"a" * 3_000_000))
        await asyncio.sleep(0.05)
    with pytest.raises(BrokenPipeError):
        await sending


def test_the_end_of_stderr_and_the_exit_code_tell_why_it_ended(peer):
    protect_key("a-key-that-a-child-prints")
    child = peer(
        "import sys; print('x' * 9_000_000, 'bad a-key-that-a-child-prints', file=sys.stderr); sys.exit(3)"
    )
    assert child.read_line() == b"" and child.join(30)
    assert child.exit_code == 3
    assert child.last_words(14) == child.last_words(14) == "bad [redacted]"


async def test_a_missing_folder_is_an_error_at_the_start(peer, tmp_path):
    with pytest.raises(ToolError, match="could not be started"):
        async with peer("", cwd=str(tmp_path / "gone")):
            pass
