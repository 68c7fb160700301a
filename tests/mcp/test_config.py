import json
import shlex

import pytest

from ferrule import ConfigError
from ferrule.mcp import MCPTools
from ferrule.mcp.config import read_servers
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
        ('/* a\n note */ "timeout": 30000,', "line 4.*seconds"),
        ('"envFile": "absent.env"', "line 3.*Cannot read absent.env"),
        ('"oauth": {"clentId": "a"}', "line 3.*Did you mean 'client_id'"),
        ('"oauth": {"grantType": "client_credentials", "clientId": "a"}', "line 3.*issuer"),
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


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-16", "\r\n")])
async def test_an_editors_file_loads_with_its_comments_and_its_own_keys(tmp_path, encoding, newline):
    text = f"""// Servers for "this" project
    {{"inputs": [], "servers": {{
        "depot": {{
            "command": {json.dumps(PROGRAM)}, "args": {json.dumps(ARGS)}, /* it's local */
            "gallery": true, "version": "1.0", "tools": ["environment", "echo",],
            "envFile": ".env", "env": {{"SITE": "https://a.example/*,]*/ // \\",}}",}}, // wins
        }},
        "all": {{"command": {json.dumps(command())}, "tools": ["*"]}},
        "far": {{"url": "https://a.example/mcp", "oauth": {{"clientId": 12.10, "callbackPort": 8976}}}},
    }},}}"""
    (tmp_path / "mcp.json").write_text(text, encoding, newline=newline)
    (tmp_path / ".env").write_text("# keys\nexport CITY='서울 시'\nSITE=loses\n", encoding, newline=newline)
    depot, everything, _ = MCPTools.from_config(tmp_path / "mcp.json")
    async with depot, everything:
        assert {item.name for item in depot} == {"environment", "echo"} and "die" in everything
        seen = json.loads((await depot["environment"].execute()).content)
    assert (seen["CITY"], seen["SITE"]) == ("서울 시", 'https://a.example/*,]*/ // ",}')


def test_a_windows_command_line_in_a_file_keeps_its_backslashes(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: None)
    monkeypatch.setattr("sys.platform", "win32")
    [settings] = read_servers({"a": {"command": r"py C:\srv\s.py"}}, dict)
    assert settings["command"] == ["py", r"C:\srv\s.py"]
