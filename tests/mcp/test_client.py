import asyncio
import base64
import gc
import json
import os
import re
import subprocess
import sys

import pytest

from ferrule import Agent, ConfigError, tool
from ferrule.codecs.wire import wire_name
from ferrule.mcp import MCPTools
from ferrule.mcp.endpoints import program
from ferrule.testing import ScriptedModel, call
from tests.support.mcp_stand_in import command, definition
from tests.support.processes import Witness, until
from tests.support.provider import Provider, error


@pytest.fixture(scope="module")
def depot():
    with MCPTools(command()) as tools:
        yield tools


def listing(*definitions, **options):
    return MCPTools(command(pages={"": {"tools": list(definitions)}}), **options)


def alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def pid_of(tools):
    await tools.load()
    return int((await tools["pid"].execute()).content)


def results(tools, *calls):
    run = Agent(ScriptedModel([*calls, "Done."]), tools=tools).run("Go.")
    assert run.content == "Done."
    return [message for message in run.messages if message.role == "tool"]


def test_nothing_starts_or_loads_before_first_use():
    code = (
        "import sys; from ferrule import Agent; from ferrule.mcp import MCPTools;"
        "from ferrule.testing import ScriptedModel;"
        "Agent(ScriptedModel([]), tools=MCPTools(['no-such-program'])); assert 'mcp' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_one_connection_serves_blocking_code_and_any_event_loop(depot):
    blocking = int(results(depot, call("pid"))[0].content)
    assert asyncio.run(pid_of(depot)) == asyncio.run(pid_of(depot)) == blocking


async def test_concurrent_first_uses_share_one_server_and_get_their_own_answers():
    tools = MCPTools(command())
    assert len(set(await asyncio.gather(*(pid_of(tools) for _ in range(10))))) == 1
    echoes = await asyncio.gather(*(tools["echo"].execute(n=n, 城市="北京") for n in range(30)))
    assert [json.loads(echo.content)[1] for echo in echoes] == [{"n": n, "城市": "北京"} for n in range(30)]
    await tools.aclose()


async def test_servers_close_in_any_order_and_from_any_task():
    first, second = MCPTools(command()), MCPTools(command())
    pids = [await pid_of(first), await pid_of(second)]
    await first.aclose()
    assert (await second["echo"].execute()).success
    await asyncio.create_task(second.aclose())
    await second.aclose()
    assert not any(map(alive, pids))


def test_every_page_is_read_and_a_repeated_cursor_ends_the_list():
    pages = {
        "": {"tools": [definition("stock")], "nextCursor": "n1"},
        "n1": {"tools": [definition("price")], "nextCursor": "n1"},
    }
    with MCPTools(command(pages=pages)) as tools:
        assert [item.name for item in tools] == ["stock", "price"]


def test_an_endless_list_is_refused():
    with pytest.raises(ConfigError, match="1,000 pages"), MCPTools(command(endless=True)):
        pass


def test_structured_content_reaches_the_model_with_the_summary(depot):
    rows = {"rows": [{"sku": "K7", "units": 17}]}
    [message] = results(
        depot, call("reply", content=[{"type": "text", "text": "1 row"}], structuredContent=rows)
    )
    assert message.content == '1 row\n{"rows":[{"sku":"K7","units":17}]}'


async def test_structured_content_is_said_once_and_kept_as_the_value(depot):
    both = await depot["reply"].execute(
        content=[{"type": "text", "text": '{"a": 1}'}], structuredContent={"a": 1}
    )
    assert (both.content, both.value) == ('{"a": 1}', {"a": 1})
    assert (await depot["reply"].execute(structuredContent={"a": 1})).content == '{"a":1}'


async def test_every_kind_of_content_is_passed_on_or_accounted_for(depot):
    data = base64.b64encode(b"\x89PNG").decode()
    result = await depot["reply"].execute(
        content=[
            {"type": "image", "data": data, "mimeType": "image/png"},
            {"type": "audio", "data": data, "mimeType": "audio/wav"},
            {"type": "resource", "resource": {"uri": "file:///a.txt", "text": "inside"}},
            {"type": "resource_link", "uri": "file:///b.txt", "name": "b"},
        ]
    )
    assert [(item.mime, item.data) for item in result.media] == [("image/png", b"\x89PNG")]
    assert result.content.splitlines()[1:] == [
        "[Left out: 4 bytes of audio/wav]",
        "[file:///a.txt]",
        "inside",
        "[Link: b file:///b.txt]",
    ]


async def test_failures_are_results_and_keep_the_connection(depot):
    before = await pid_of(depot)
    failed = await depot["reply"].execute(content=[{"type": "text", "text": "out of stock"}], isError=True)
    assert (failed.success, failed.error) == (False, "out of stock")
    assert "cannot be sent" in (await depot["echo"].execute(half="\ud83d")).error
    assert "no such shelf" in (await depot["refuse"].execute()).error
    assert "cannot be read" in (await depot["reply"].execute(content="words")).error
    assert await pid_of(depot) == before


def test_a_death_gives_the_exit_code_and_stderr_and_the_run_goes_on():
    with MCPTools(command(), env={"DEPOT_TOKEN": "depot-secret-0123456789"}) as tools:
        death, after = results(tools, call("die", noise=3_000_000), call("echo"))
    assert death.is_error and "exit code 1" in death.content and "db missing [redacted]" in death.content
    assert len(death.content) < 3000
    assert not after.is_error


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"command": command(fail="no licence")}, "(?s)no licence.*exit code 3"),
        ({"command": ["no-such-program"]}, "'no-such-program' was not found"),
        ({"command": command(), "cwd": "/no/such/folder"}, "working folder"),
        ({"command": command(mute=True), "connect_timeout": 0.3}, "did not answer in 0.3 s"),
    ],
)
def test_a_server_that_cannot_start_says_why(settings, said):
    with pytest.raises(ConfigError, match=said):
        results(MCPTools(**settings))


async def test_a_server_that_died_between_calls_is_started_again():
    async with MCPTools(command(banner="Starting up...")) as tools:
        os.kill(first := await pid_of(tools), 9)
        await until(lambda: not alive(first))
        await tools["pid"].execute()  # It may be sent before the death is known.
        assert await pid_of(tools) != first


async def test_a_timeout_cancels_the_call_at_the_server():
    async with MCPTools(command(), timeout=0.2) as tools:
        tools["cancelled"].timeout = None
        while (await tools["cancelled"].execute()).content == "0":
            assert "timed out after 0.2 s" in (await tools["hang"].execute()).error


async def test_a_reply_with_half_an_emoji_fails_at_once(depot):
    assert "undecodable text" in (await depot["untidy"].execute()).error


def test_a_windows_command_keeps_its_backslashes(monkeypatch):
    monkeypatch.setattr("sys.platform", "win32")
    assert program(r'"C:\My Python\py" C:\srv\s.py', None, None).argv == [r"C:\My Python\py", r"C:\srv\s.py"]


async def test_large_results_are_clipped(depot):
    assert len((await depot["flood"].execute(size=3_000_000)).content) <= 30_000
    assert (await depot["echo"].execute()).success


async def test_a_changed_list_is_read_again():
    async with MCPTools(command()) as tools:
        await tools["grow"].execute()
        await tools["echo"].execute()
        assert "grown" in [item.name for item in await tools.load()]


def test_odd_names_get_distinct_wire_names_and_reach_the_server_unchanged():
    names = ["depot.stock", "depot_stock", "q" * 70 + "a", "q" * 70 + "b"]
    with listing(*map(definition, names)) as tools:
        on_wire = {wire_name(item.name) for item in tools}
        assert len(on_wire) == 4 and all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in on_wire)
        assert [json.loads(m.content)[0] for m in results(tools, *map(call, names))] == names


def test_names_change_only_for_a_clash_or_a_prefix(depot):
    own = tool(lambda: "ours", name="echo")
    ours, theirs = results([depot, own], call("echo"), call("depot_echo"))
    assert (ours.content, json.loads(theirs.content)[0]) == ("ours", "echo")
    with MCPTools(command(), prefix="d", include=["echo", "d_pid"], approval="pid") as tools:
        assert {item.name: item.needs_approval({}) for item in tools} == {"d_echo": False, "d_pid": True}


@pytest.mark.parametrize("option", ["include", "exclude", "approval"])
def test_a_misspelt_name_is_refused_every_time(option):
    tools = MCPTools(command(), **{option: ["ecko"]})
    for _ in range(2):
        with pytest.raises(ConfigError, match="Did you mean 'echo'"):
            results(tools)


@pytest.mark.parametrize("trusted", [False, True])
def test_hints_count_only_when_trusted(trusted):
    with listing(definition("look", annotations={"readOnlyHint": True}), trust_hints=trusted) as tools:
        assert (tools["look"].read_only, tools["look"].idempotent) == (trusted, trusted)
        run = Agent(ScriptedModel([call("look"), "Done."]), tools=tools, approval="write").run("Go.")
    assert run.status == ("completed" if trusted else "paused")


async def test_bad_definitions_are_reported_and_spare_the_rest():
    strict = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    async with listing(
        definition("typo", inputSchema={"type": "object", "properties": {"a": {"type": "strng"}}}),
        definition("remote", inputSchema={"type": "object", "properties": {"a": {"$ref": "other.json"}}}),
        definition("array", inputSchema={"type": "array"}),
        definition("text", inputSchema="none"),
        {"description": "no name"},
        {"name": "bare"},
        definition("nulls", inputSchema={"type": "object", "properties": None, "required": None}),
        definition("good", inputSchema=strict),
    ) as tools:
        assert [item.name for item in tools] == ["bare", "nulls", "good"]
        assert len(tools.problems) == 5 and "'typo'" in tools.problems[0]
        assert "Invalid arguments" in (await tools["good"].execute(n="x")).error


async def test_a_server_gets_only_the_variables_it_was_given(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-servers")
    monkeypatch.setenv("INNOCENT_LOOKING", "also private")
    async with MCPTools(command(), env={"REGION": "north"}) as tools:
        seen = json.loads((await tools["environment"].execute()).content)
    assert seen["REGION"] == "north" and "PATH" in seen
    assert not {"OPENAI_API_KEY", "INNOCENT_LOOKING"} & seen.keys()


async def test_a_dropped_toolkit_ends_its_server():
    pid = await pid_of(MCPTools(command()))
    await until(lambda: gc.collect() >= 0 and not alive(pid))


@pytest.mark.parametrize("ending", ["tools.close()", "pass", "os.kill(os.getpid(), 9)"])
async def test_a_stubborn_server_and_its_children_do_not_outlive_us(tmp_path, ending):
    witness = Witness(tmp_path)
    code = f"""
import os, time
from ferrule.mcp import MCPTools
tools = MCPTools({command(stubborn=witness.command)!r})
print(tools["pid"].invoke({{"id": "1", "name": "pid", "args": {{}}}}).content, flush=True)
while not os.path.exists({str(witness.ready)!r}):
    time.sleep(0.02)
{ending}
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr == ""
    if "kill" in ending:
        await until(lambda: not witness.alive() and not alive(int(done.stdout)))
    assert not witness.alive() and not alive(int(done.stdout))


def test_a_forked_child_gets_its_own_server_and_leaves_the_parents_alone():
    code = f"""
import gc, os, sys
from ferrule.mcp import MCPTools
tools = MCPTools({command()!r})
pid = lambda: int(tools["pid"].invoke({{"id": "1", "name": "pid", "args": {{}}}}).content)
first = pid()
if not os.fork():
    assert pid() != first
    tools.close()
    gc.collect()
    sys.exit(0)
assert os.wait()[1] == 0 and pid() == first
"""
    done = subprocess.run([sys.executable, "-Wignore", "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"command": []},
        {"command": ["a"], "url": "http://127.0.0.1"},
        {"command": ["a", 1]},
        {"command": ["a"], "env": {"PORT": 80}},
        {"command": ["a"], "timeout": 0},
        {"url": "localhost:80"},
        {"url": "http://127.0.0.1", "headers": {"X": "a\nb"}},
        {"url": "http://127.0.0.1", "env": {"A": "b"}},
    ],
)
def test_mistakes_in_the_set_up_are_refused_at_once(settings):
    with pytest.raises(ConfigError):
        MCPTools(**settings)


def test_an_address_without_a_path_gets_a_hint():
    with (
        Provider(lambda body: error(404, "Not Found")) as host,
        pytest.raises(ConfigError, match="often /mcp"),
    ):
        results(MCPTools(url=host.url.removesuffix("/v1")))
