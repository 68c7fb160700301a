import json

import pytest
from click.testing import CliRunner
from mcp.server.mcpserver import MCPServer

from ferrule import Agent, ToolError
from ferrule.cli import main
from ferrule.mcp import Content, MCPTools, Prompt, Resource
from ferrule.testing import ScriptedModel, call
from tests.support.mcp_sites import hosted, only_modern
from tests.support.mcp_stand_in import command


@pytest.fixture(scope="module", params=["older", "modern"])
def url(request):
    server = MCPServer("library", log_level="CRITICAL")

    @server.resource("shelf://rules", description="House \x1b[2Jrules", mime_type="text/plain")
    def rules() -> str:
        return "조용히"

    @server.resource("shelf://covers/{isbn}", mime_type="image/png")
    def cover(isbn: str) -> bytes:
        return b"\x89PNG" + isbn.encode()

    @server.prompt(description="Ask for a review.")
    def review(name: str, words: str = "50") -> str:
        return f"Review {name} in {words} words."

    app = server.streamable_http_app()
    with hosted(only_modern(app) if request.param == "modern" else app) as origin:
        yield f"{origin}/mcp"


def test_resources_are_listed_and_read(url):
    with MCPTools(url=url) as library:
        assert list(library) == []
        rules, covers = library.list_resources()
        assert covers == Resource("shelf://covers/{isbn}", "cover", "", "image/png", is_template=True)
        assert library.read_resource(rules.uri) == [Content("shelf://rules", "text/plain", text="조용히")]
        assert library.read_resource("shelf://covers/7")[0].data == b"\x89PNG7"
        with pytest.raises(ToolError, match="shelf://absent"):
            library.read_resource("shelf://absent")


def test_a_prompt_becomes_an_agents_input(url):
    with MCPTools(url=url) as library:
        assert library.list_prompts() == [
            Prompt("review", "Ask for a review.", {"name": "", "words": ""}, ("name",))
        ]
        messages = library.get_prompt("review", name="Emma", words=9)
    echo = ScriptedModel(lambda request: request.messages[-1].content)
    assert Agent(echo).run(messages).content == "Review Emma in 9 words."


def test_the_model_reads_resources_when_it_is_given_them(url):
    script = [call("lib_list_resources"), call("lib_read_resource", uri="shelf://covers/7"), "Done."]
    with MCPTools(url=url, resources=True, prefix="lib") as library:
        run = Agent(ScriptedModel(script), tools=library, approval="write").run("Go.")
    listed, read = (message for message in run.messages if message.role == "tool")
    assert "shelf://covers/{isbn}" in listed.content and read.media[0].data == b"\x89PNG7"


def test_a_server_without_resources_adds_no_tools_for_them():
    with MCPTools(command(), resources=True) as depot:
        assert "read_resource" not in depot


def test_the_command_lists_what_a_server_offers(url):
    shown = CliRunner().invoke(main, ["mcp", "list", url]).output
    assert "shelf://rules" in shown and "review(name, words)" in shown and "\x1b" not in shown


def test_the_command_lists_the_servers_of_a_file_without_starting_them(tmp_path):
    servers = {
        "depot": {"command": "not-installed", "args": ["--key", "private"]},
        "tracker": {"url": "http://127.0.0.1:1/private"},
        "old": {"command": "x", "disabled": True},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    shown = CliRunner().invoke(main, ["mcp", "list", "--config", str(tmp_path / "mcp.json")]).stdout
    assert shown.split() == ["depot", "not-installed", "tracker", "127.0.0.1:1"]
