"""`ferrule mcp` and `serve`, as the SDK's own client sees them."""

import contextlib
import json
import os
import re
import subprocess
import sys

import httpx2
import pytest
from click.testing import CliRunner
from mcp import Client, StdioServerParameters, types

from ferrule import Agent
from ferrule.cli import main
from ferrule.mcp import MCPTools
from ferrule.testing import ScriptedModel, call
from tests.support.processes import require_sandbox

AGENT = """
from pathlib import Path
from ferrule import Agent, tool
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import AskTools

print("loading")

@tool(approval=True)
def stamp() -> str:
    Path("stamped").touch()
    return "stamped"

def reply(request):
    last = request.messages[-1]
    if last.content == "count":
        return str(len(request.messages))
    if last.content == "ask":
        return call("ask_user", question="Which ink?")
    return call("stamp") if last.role == "user" else last.content

clerk = Agent(ScriptedModel(reply), name="clerk", tools=[stamp, AskTools()])
"""

NOISY = """
import os, sqlite3
from ferrule import Media
from ferrule.mcp import serve

db = sqlite3.connect(":memory:")

def noisy() -> int:
    print("half a line", end="")
    os.system("echo from a child")
    return db.execute("SELECT 7").fetchone()[0]

def picture() -> Media:
    return Media("image/png", b"PNG")

serve([noisy, picture])
"""


class Person:
    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    async def __call__(self, context, params):
        self.asked.append(params.message)
        answer = self.answers.pop(0)
        if answer == "decline":
            return types.ElicitResult(action="decline")
        return types.ElicitResult(action="accept", content={"approve": answer})


def client(folder, *flags, **options):
    env = {"FERRULE_DATA_DIR": os.environ["FERRULE_DATA_DIR"]}
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "ferrule", "mcp", *flags], cwd=folder, env=env
    )
    return Client(server, **options)


async def said(session, name, **args):
    result = await session.call_tool(name, args)
    return result.is_error, result.content[0].text


async def test_toolkits_are_served_with_their_guards(tmp_path):
    (inside := tmp_path / "project").mkdir()
    require_sandbox(inside)
    (tmp_path / "private.txt").write_text("private words")
    async with client(inside, "--tools", "files,shell", "--ask", "delete_file") as session:
        listed = {item.name: item for item in (await session.list_tools()).tools}
        assert (
            listed["read_file"].annotations.read_only_hint and not listed["bash"].annotations.read_only_hint
        )
        assert not (await said(session, "write_file", path="a.txt", content="你好"))[0]
        assert "你好" in (await said(session, "bash", command="cat a.txt"))[1]
        failed, text = await said(session, "read_file", path="../private.txt")
        assert failed and "private words" not in text
        assert "Invalid arguments" in (await said(session, "read_file"))[1]
        assert "Did you mean 'read_file'" in (await said(session, "red_file"))[1]
        assert "cannot ask" in (await said(session, "delete_file", path="a.txt"))[1]
    assert (inside / "a.txt").exists()


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_approval_is_asked_of_the_clients_user(tmp_path, mode):
    person = Person("decline", False, True)
    flags = ("--tools", "files", "--ask", "write")
    async with client(tmp_path, *flags, mode=mode, elicitation_callback=person) as session:
        for allowed in (False, False, True):
            failed, _ = await said(session, "write_file", path="a.txt", content="new text")
            assert (not failed) == (tmp_path / "a.txt").exists() == allowed
        if mode == "auto":
            yes = {"approval": types.ElicitResult(action="accept", content={"approve": True})}
            args = {"path": "b.txt", "content": ""}
            stale = await session.call_tool("write_file", args, input_responses=yes, request_state="old")
            assert stale.is_error and not (tmp_path / "b.txt").exists()
    assert len(person.asked) == 3 and "write_file" in person.asked[0] and "new text" in person.asked[0]


async def test_a_tools_caution_is_put_to_the_clients_user(tmp_path):
    (tmp_path / ".env").write_text("SETTING=private")
    code = "from ferrule import mcp, toolkits; mcp.serve(toolkits.FileTools(ask_if_sensitive=True))"
    server, person = (
        StdioServerParameters(command=sys.executable, args=["-c", code], cwd=tmp_path),
        Person(False, True),
    )
    async with Client(server, elicitation_callback=person) as session:
        for allowed in (False, True):
            assert ("private" in (await said(session, "read_file", path=".env"))[1]) == allowed
    assert "Caution: .env holds secrets" in person.asked[0]


@pytest.mark.parametrize("person", [None, Person(True)])
async def test_an_agent_is_one_tool_and_keeps_its_approvals(tmp_path, person):
    (tmp_path / "office.py").write_text(AGENT)
    async with client(tmp_path, "--agent", "office:clerk", elicitation_callback=person) as session:
        assert [item.name for item in (await session.list_tools()).tools] == ["clerk"]
        _, answer = await said(session, "clerk", task="Stamp it.")
        assert (tmp_path / "stamped").exists() == bool(person)
        assert answer == "stamped" if person else "cannot ask" in answer
        counts = [(await said(session, "clerk", task="count", conversation=name))[1] for name in "aab"]
        assert counts == ["1", "3", "1"]


@contextlib.contextmanager
def over_http(folder, *flags, **env):
    command = [sys.executable, "-m", "ferrule", "mcp", "--http", "--port", "0", *flags]
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | env, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            yield next(found[0] for line in server.stderr if (found := re.search(r"http://127\S+", line)))
        finally:
            server.terminate()


async def test_over_http_tools_stand_behind_the_guard_and_ask_for_approval(tmp_path):
    page = "https://app.example"
    with over_http(tmp_path, "--tools", "files", "--ask", "write", "--allow-origin", page) as url:
        for mode in ("legacy", "auto"):
            async with Client(url, mode=mode, elicitation_callback=Person(False, True)) as session:
                for allowed in (False, True):
                    await said(session, "write_file", path=mode, content="new")
                    assert (tmp_path / mode).exists() == allowed
        for headers, code in [
            ({"Host": "other.example"}, "host_not_allowed"),
            ({"Origin": "https://other.example"}, "origin_not_allowed"),
            ({"Content-Type": "text/plain"}, "json_required"),
        ]:
            assert code in httpx2.post(url, json={}, headers=headers).text
        asked = httpx2.options(url, headers={"Origin": page, "Access-Control-Request-Method": "POST"})
        assert asked.headers["access-control-allow-origin"] == page


async def test_over_http_each_key_has_its_own_conversations_and_questions_are_passed_on(tmp_path):
    (tmp_path / "office.py").write_text(AGENT)
    with over_http(tmp_path, "--agent", "office:clerk", FERRULE_API_KEY="first,second") as url:
        assert httpx2.post(url, json={}).status_code == 401
        counts = []
        for key in ("first", "second", "first"):
            async with MCPTools(url=url, headers={"Authorization": f"Bearer {key}"}) as tools:
                counts.append((await tools["clerk"].execute(task="count", conversation="a")).content)
        assert counts == ["1", "1", "3"]
        async with tools:
            script = [call("clerk", task="ask"), lambda request: request.messages[-1].content]
            agent = Agent(ScriptedModel(script), tools=tools)
            run = await agent.arun("Go.")
            assert "Which ink?" in run.pending[0].preview
            assert (await agent.aresume(run.session, {run.pending[0].id: "Blue"})).content == "Blue"


def test_printing_never_reaches_the_protocol():
    pipe = subprocess.PIPE
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    with subprocess.Popen(
        [sys.executable, "-c", NOISY], stdin=pipe, stdout=pipe, stderr=pipe, text=True
    ) as server:

        def send(method, **fields):
            print(json.dumps({"jsonrpc": "2.0", "method": method, **fields}), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())["result"] if "id" in fields else None

        send("initialize", id=1, params=hello)
        send("notifications/initialized")
        assert send("tools/call", id=2, params={"name": "noisy"})["content"][0]["text"] == "7"
        assert send("tools/call", id=3, params={"name": "picture"})["content"][1]["data"] == "UE5H"
        rest, errors = server.communicate()
    assert (server.returncode, rest) == (0, "")
    assert "half a line" in errors and "from a child" in errors


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "nothing to serve"),
        (["--tools", "calculator", "--max-steps", "2"], "Add --agent"),
        (["--tools", "calculator", "--port", "0"], "go with --http"),
        (["--tools", "calculator", "--http", "--host", "0.0.0.0"], "set FERRULE_API_KEY"),
        (["--tools", "calculator", "login", "depot"], "for serving"),
        (["login", "depot"], "--config"),
    ],
)
def test_mistaken_flags_are_explained(flags, message):
    result = CliRunner().invoke(main, ["mcp", *flags])
    assert result.exit_code == 2 and message in result.output


def test_a_served_tools_failure_says_error_once():
    with MCPTools([sys.executable, "-m", "ferrule", "mcp", "--tools", "calculator"]) as tools:
        run = Agent(ScriptedModel([call("divide", a=1, b=0), "Done."]), tools=tools).run("Go.")
    assert run.messages[2].is_error and run.messages[2].content.count("Error: ") == 1
