"""Against others' implementations: the reference servers from npm, and the SDK's server over HTTP."""

import contextlib
import shutil

import pytest
from mcp.server.mcpserver import MCPServer
from starlette.responses import Response

from ferrule import Agent, ConfigError
from ferrule.mcp import MCPTools
from ferrule.testing import ScriptedModel, call
from tests.support.mcp_sites import hosted

KEY = "loopback-key-0123456789"


def reference(name):
    return shutil.which(f"mcp-server-{name}") or pytest.skip(
        f"put mcp-server-{name} on PATH: npm install @modelcontextprotocol/server-{name}"
    )


def test_the_reference_filesystem_server(tmp_path):
    note = str(tmp_path / "笔记.txt")
    script = [call("write_file", path=note, content="안녕"), call("read_text_file", path=note), "Done."]
    with MCPTools([reference("filesystem"), tmp_path]) as tools:
        run = Agent(ScriptedModel(script), tools=tools).run("Go.")
        assert tools.problems == []
    assert run.messages[-2].content == (tmp_path / "笔记.txt").read_text("utf-8") == "안녕"


async def test_the_reference_everything_server():
    async with MCPTools([reference("everything")]) as tools:
        assert tools.problems == []
        assert "5" in (await tools["get-sum"].execute(a=2, b=3)).content
        assert (await tools["get-tiny-image"].execute()).media[0].data.startswith(b"\x89PNG")
        assert "temperature" in (await tools["get-structured-content"].execute(location="Chicago")).value
        assert "[Link: " in (await tools["get-resource-links"].execute(count=2)).content
        first = (await tools.alist_resources())[0]
        assert (await tools.aread_resource(first.uri))[0].text
        assert "Oslo" in (await tools.aget_prompt("args-prompt", city="Oslo"))[0].content
        script = [call("trigger-elicitation-request"), lambda request: request.messages[-1].content]
        agent = Agent(ScriptedModel(script), tools=tools)
        run = await agent.arun("Go.")
        run = await agent.aresume(run.session, {run.pending[0].id: {"name": "Ada Lovelace"}})
        assert "Ada Lovelace" in run.content


class Site:
    """The SDK's server on loopback, behind a key."""

    def __init__(self, kind):
        self.kind, self.port = kind, 0

    async def _app(self, scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if scope["type"] == "http" and headers.get(b"authorization") != f"Bearer {KEY}".encode():
            return await Response(status_code=401)(scope, receive, send)
        if scope["type"] == "http" and self.kind == "modern" and b"mcp-method" not in headers:
            return await Response(status_code=400)(scope, receive, send)
        return await self._inner(scope, receive, send)

    @contextlib.contextmanager
    def running(self):
        server = MCPServer("site", log_level="CRITICAL")
        server.tool(name="repeat")(_repeat)
        as_json = self.kind == "json"
        self._inner = (
            server.sse_app() if self.kind == "sse" else server.streamable_http_app(json_response=as_json)
        )
        with hosted(self._app, self.port) as origin:
            self.port = int(origin.rpartition(":")[2])
            yield f"{origin}/{'sse' if self.kind == 'sse' else 'mcp'}"


def _repeat(word: str, times: int = 2) -> str:
    return word * times


@pytest.mark.parametrize("kind", ["streamed", "json", "modern", "sse"])
async def test_every_http_transport(kind):
    with Site(kind).running() as url:
        async with MCPTools(url=url, headers={"Authorization": f"Bearer {KEY}\n"}) as tools:
            assert (await tools["repeat"].execute(word="好")).content == "好好"
            assert len((await tools["repeat"].execute(word="x", times=1_500_000)).full) == 1_500_000


def test_a_refused_key_is_explained_and_not_shown():
    with Site("json").running() as url, pytest.raises(ConfigError, match="HTTP 401") as raised:
        MCPTools(url=f"{url}?secret=hush", headers={"Authorization": "Bearer hush"})["repeat"]
    assert "hush" not in str(raised.value)


async def test_a_server_that_goes_away_and_comes_back():
    site = Site("json")
    with site.running() as url:
        tools = MCPTools(url=url, headers={"Authorization": f"Bearer {KEY}"})
        assert (await tools["repeat"].execute(word="a")).success
    with site.running():
        assert (await tools["repeat"].execute(word="b")).content == "bb"
    assert "127.0.0.1" in (await tools["repeat"].execute(word="c")).error
    with site.running():
        assert (await tools["repeat"].execute(word="d")).content == "dd"
        await tools.aclose()
