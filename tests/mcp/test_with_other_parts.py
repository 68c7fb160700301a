"""MCP where it meets validation, the file tools, workflows and the command line."""

import json
import re
import shlex

import pytest
from click.testing import CliRunner

from ferrule.cli import main
from ferrule.mcp import MCPTools
from ferrule.terminal import Screen
from ferrule.toolkits import FileTools
from ferrule.workflow import Workflow
from ferrule.workflow.nodes.toolkits import mcp_tools
from tests.support.mcp_asking import build
from tests.support.mcp_issuer import Issuer
from tests.support.mcp_sites import browser, hosted
from tests.support.mcp_stand_in import command, definition
from tests.support.provider import Provider, call


async def test_numbers_and_booleans_sent_as_text_are_converted_and_text_is_not():
    kinds = {"n": "integer", "x": "number", "on": "boolean", "zip": "string"}
    fields = {name: {"type": kind} for name, kind in kinds.items()}
    fields["ids"] = {"type": "array", "items": {"anyOf": [{"type": "integer"}, {"type": "null"}]}}
    stock = definition("stock", inputSchema={"type": "object", "properties": fields})
    async with MCPTools(command(pages={"": {"tools": [stock]}})) as tools:
        sent = await tools["stock"].execute(n="4", x="2.5", on="true", zip="10115", ids=["7"])
        assert json.loads(sent.content)[1] == {"n": 4, "x": 2.5, "on": True, "zip": "10115", "ids": [7]}
        for wrong in ("4.5", "four", "true", "null"):
            assert "Invalid arguments" in (await tools["stock"].execute(n=wrong)).error


async def test_the_token_file_is_withheld_in_a_process_that_never_opened_it(tmp_path):
    (tmp_path / "oauth.sqlite3").write_text("a token")
    assert "holds secrets" in (await FileTools(tmp_path)["read_file"].execute(path="oauth.sqlite3")).error


def test_a_workflow_file_gets_the_sign_in_only_by_a_setting_that_needs_trust():
    with hosted(Issuer()) as origin:
        MCPTools(url=(url := f"{origin}/mcp")).login(browser=browser)
        with pytest.raises(ValueError, match="HTTP 401"):
            list(mcp_tools(url=url).build())
        with mcp_tools(url=url, sign_in=True).build() as tracker:
            assert "whoami" in tracker
    workflow = Workflow()
    workflow.add("tracker", "MCPTools", url=url, sign_in=True)
    assert [caution.port for caution in workflow.cautions(grave=True)] == ["sign_in"]


@pytest.mark.parametrize("on_terminal", [True, False])
def test_a_question_is_answered_on_the_command_line(tmp_path, monkeypatch, on_terminal):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Screen, "can_ask", on_terminal)
    monkeypatch.setattr("ferrule.terminal.screen._discard_typeahead", lambda: None)
    log, answer = [], '{"seats": 4}'
    monkeypatch.setattr("builtins.input", lambda: answer)
    with hosted(build(log).streamable_http_app()) as origin, Provider([call("book"), "Done."]) as provider:
        for name, value in provider.environment.items():
            monkeypatch.setenv(name, value)
        (tmp_path / "a.json").write_text(json.dumps({"mcpServers": {"diner": {"url": f"{origin}/mcp"}}}))
        result = CliRunner().invoke(main, ["run", "--agent", "a.json", "Go."])
        assert "book asks:" in result.output and "How many guests?" in result.output
        for text in () if on_terminal else (answer, "yes"):
            words = shlex.split(re.search("To answer: ferrule (.*)", result.output)[1])
            result = CliRunner().invoke(main, [word.replace("TEXT", text) for word in words])
    assert (result.exit_code, log[-1]) == (0, "accept {'room': 'bar', 'seats': 4}"), result.output
