import json
import shlex

import pytest

from ferrule import ConfigError
from ferrule.mcp import MCPTools
from tests.support.mcp_stand_in import command

PROGRAM, *ARGS = command()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_a_file_gives_working_toolkits(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("DEPOT_CITY", "서울")
    env = {"CITY": "in ${DEPOT_CITY}", "ZONE": "${DEPOT_UNSET:-north}", "PORT": 8080, "DEBUG": True}
    servers = {
        "depot": {"type": "stdio", "command": PROGRAM, "args": ARGS, "env": env, "disabledTools": ["die"]},
        "off": {"command": "${DEPOT_UNSET}", "disabled": True},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers, "theme": "dark"}), encoding)
    [depot] = MCPTools.from_config(tmp_path / "mcp.json")
    async with depot:
        seen = json.loads((await depot["environment"].execute()).content)
        assert depot.name == "depot" and "die" not in depot
    assert [seen[name] for name in env] == ["in 서울", "north", "8080", "true"]


@pytest.mark.parametrize("wrap", [lambda t: t, lambda t: {"mcpServers": t}, lambda t: {"servers": t}])
def test_a_mapping_may_be_the_whole_file_or_its_table(wrap):
    table = {"a": {"command": shlex.join(command())}, "b": {"serverUrl": "http://127.0.0.1:9/mcp"}}
    first, second = MCPTools.from_config(wrap(table))
    with first:
        assert "echo" in first and second.name == "b"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('"exlude": ["die"]', "line 3.*Did you mean 'exclude'"),
        ('"args": "a b"', "line 3.*must be a list"),
        ('"env": {"KEY": "${DEPOT_UNSET}"}', "line 3.*DEPOT_UNSET is not set"),
        ('"env": {"KEY": "${input:api-key}"}', "line 3.*input:api-key is not set"),
        ('"timeout": 30000', "line 3.*seconds"),
        ('"disabled": "false"', "line 3.*true or false"),
        ('"url": "http://127.0.0.1"', "line 2.*either"),
    ],
)
def test_a_mistake_names_its_line(tmp_path, line, said):
    (tmp_path / "mcp.json").write_text('{"mcpServers":\n{"depot": {"command": "x",\n' + line + "}}}")
    with pytest.raises(ConfigError, match=said):
        MCPTools.from_config(tmp_path / "mcp.json")


def test_an_empty_variable_needs_a_default(monkeypatch):
    monkeypatch.setenv("DEPOT_FOLDER", " ")
    with pytest.raises(ConfigError, match="DEPOT_FOLDER is not set, or is empty"):
        MCPTools.from_config({"a": {"command": "x", "args": ["${DEPOT_FOLDER}/"]}})
    assert MCPTools.from_config({"a": {"command": "x", "args": ["${DEPOT_FOLDER:-}"]}})
