import asyncio
import gc
import sys

import pytest

from ferrule.errors import ConfigError
from ferrule.runtime.protected import protect_key
from ferrule.toolkits import PythonTools
from ferrule.toolkits.python import pool
from ferrule.tools import RunContext
from tests.support.processes import Witness, require_sandbox, until


@pytest.fixture
def work(tmp_path):
    require_sandbox(tmp_path)
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def tools(work):
    return PythonTools(work)


async def run(tools, code, session=None):
    return await tools["run_python"].run({"code": code}, RunContext(session=session))


@pytest.mark.parametrize("sandbox", [True, False])
def test_state_is_kept_across_calls_and_event_loops(work, sandbox):
    tool = PythonTools(work, sandbox=sandbox)["run_python"]
    assert asyncio.run(tool.execute(code="x = 20")).content == ""
    result = asyncio.run(tool.execute(code="print('안녕', end='')\nx + 1"))
    assert (result.success, result.content, result.stdout, result.exit_code) == (True, "안녕\n21", "안녕", 0)


async def test_a_traceback_shows_only_the_code_and_keeps_output_and_state(tools):
    result = await run(tools, "x = 1\nprint('before')\ndef f():\n    return x / 0\nf()")
    assert (result.success, result.stdout) == (False, "before\n")
    assert result.error == "ZeroDivisionError: division by zero"
    assert "return x / 0" in result.stderr and result.stderr.count("File ") == 2
    for code, error in [("x +", "SyntaxError"), ("input()", "EOFError"), ("raise SystemExit(3)", "status 3")]:
        assert error in (await run(tools, code)).error
    assert (await run(tools, "x")).content == "1"


async def test_any_bytes_and_any_amount(tools):
    assert (await run(tools, r"import os; n = os.write(1, b'a\xffb')")).content == "a\ufffdb"
    result = await run(tools, "print('FIRST', 'x' * 10**7, 'LAST'); 'y' * 10**7")
    assert result.stdout.startswith("FIRST") and result.stdout.endswith("LAST\n")
    assert result.content.endswith("yyy'") and len(result.content) <= 30_000
    assert (await run(tools, "'next'")).content == "'next'"


async def test_keys_are_redacted_from_values_and_errors(tools):
    protect_key("a-key-known-to-python")
    for code in ("'a-key-known-to-python'", "raise ValueError('a-key-known-to-python')"):
        shown = repr(await run(tools, code))
        assert "[redacted]" in shown and "known-to" not in shown


async def test_a_timeout_interrupts_and_code_that_resists_is_killed(work):
    tools = PythonTools(work, timeout=1)
    result = await run(tools, "x = 1; print('begun')\nwhile True: pass")
    assert (result.success, result.stdout, result.exit_code) == (False, "begun\n", None)
    assert "timed out" in result.error
    assert (await run(tools, "x")).content == "1"
    result = await run(tools, "import signal; signal.alarm(0); print('again'); signal.pause()")
    assert "was killed" in result.error and result.stdout == "again\n"
    result = await run(tools, "x")
    assert "NameError" in result.error and "restarted" in result.content


async def test_a_timeout_ends_what_the_code_started(work):
    witness = Witness(work)
    code = f"import os, time; os.system({witness.command + ' &'!r}); time.sleep(170)"
    for timeout in (0.5, 4, 30):  # On a loaded machine the child may not start within the first.
        tools = PythonTools(work, timeout=timeout)
        assert "timed out" in (await run(tools, code)).error
        if witness.ready.exists():
            break
    assert not witness.alive()


@pytest.mark.skipif(sys.platform != "linux", reason="macOS does not enforce the limit")
async def test_the_memory_limit(work):
    tools = PythonTools(work, max_memory_mb=100)
    assert "limit of 100 MB" in (await run(tools, "x = 1; bytearray(200 * 2**20)")).error
    assert (await run(tools, "len(bytearray(2**20)) + x")).content == "1048577"


async def test_a_crash_is_reported_and_the_next_call_works(tools):
    result = await run(tools, "import os; print('last words'); os._exit(9)")
    assert (result.success, result.exit_code, result.stdout) == (False, 9, "last words\n")
    assert (await run(tools, "1 + 1")).content.endswith("2")


async def test_cancelling_ends_the_process(work, tools):
    witness = Witness(work)
    task = asyncio.create_task(run(tools, witness.code))
    await until(witness.ready.exists)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled() and not witness.alive()
    assert "restarted" in (await run(tools, "1")).content


async def test_dropping_the_toolkit_ends_the_process(work):
    witness, tools = Witness(work), PythonTools(work)
    await run(tools, witness.code.removesuffix("; time.sleep(170)"))
    assert witness.alive()
    del tools
    gc.collect()
    await until(lambda: not witness.alive())


async def test_concurrent_calls_take_turns(tools):
    results = await asyncio.gather(*(run(tools, f"print({n}); {n}") for n in range(5)))
    assert [result.content for result in results] == [f"{n}\n{n}" for n in range(5)]


async def test_sessions_are_apart_and_the_idlest_makes_room(tools, monkeypatch):
    monkeypatch.setattr(pool, "MAX_INTERPRETERS", 2)
    for name in "abc":
        assert (await run(tools, f"seen = 'x' in dir(); x = {name!r}; seen", name)).content == "False"
    assert (await run(tools, "x", "b")).content == "'b'"
    assert "restarted" in (await run(tools, "x", "a")).content


async def test_multiprocessing_finds_the_codes_functions(tools):
    code = "import multiprocessing as m\ndef f(n): return n * n\nwith m.get_context('fork').Pool(1) as p:\n"
    assert (await run(tools, code + "    print(p.map(f, [2, 3]))")).stdout == "[4, 9]\n"


async def test_a_file_runs_as_a_script_and_sees_edits_to_its_imports(work, tools):
    (work / "json.py").write_text("raise RuntimeError('not the library')")
    (work / "app").mkdir()
    script = (
        "import sys, helper\nif __name__ == '__main__':\n    total = helper.N\n    print(total, sys.argv[1:])"
    )
    (work / "app" / "main.py").write_text(script, encoding="utf-8-sig", newline="\r\n")
    for number in (1, 22):
        (work / "app" / "helper.py").write_text(f"N = {number}")
        result = await tools["run_python_file"].execute(path="app/main.py", args=["a b"])
        assert result.content == f"{number} ['a b']\n"
    assert (await run(tools, "total")).content == "22"


async def test_code_and_files_are_confined(work, tools):
    (work.parent / "outside.py").write_text("print('ran')")
    (work / "link.py").symlink_to(work.parent / "outside.py")
    for path, cause in [("../outside.py", "outside the"), ("link.py", "outside the"), ("no\0.py", "no file")]:
        result = await tools["run_python_file"].execute(path=path)
        assert cause in result.error and result.stdout == ""
    assert "FileNotFoundError" in (await run(tools, "open('../outside.py')")).error


async def test_a_broken_environment_is_named(work):
    (work / ".venv").mkdir()
    (work / ".venv" / "pyvenv.cfg").touch()
    result = await run(PythonTools(work), "1")
    assert not result.success and ".venv/bin/python" in result.stderr


@pytest.mark.parametrize(
    "options",
    [
        {"timeout": 0},
        {"timeout": True},
        {"timeout": 10**6},
        {"max_memory_mb": 1},
        {"python": "./absent"},
        {"timout": 1},
    ],
)
def test_bad_settings(tmp_path, options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        PythonTools(tmp_path, **options)


async def test_output_left_captured_by_one_call_does_not_silence_the_next(tools):
    assert not (await run(tools, "import io, sys\nsys.stdout = io.StringIO()\n1 / 0")).success
    assert (await run(tools, "print('heard')")).stdout == "heard\n"
