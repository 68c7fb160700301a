import json
import sqlite3
import sys
from pathlib import Path

import pytest

from ferrule.agentfile import load_agent
from ferrule.errors import ConfigError
from ferrule.runtime.protected import redact
from ferrule.testing import ScriptedModel, call
from tests.support.provider import Provider

KEY = "sk-" + "a1b2" * 6


@pytest.fixture
def load(tmp_path, monkeypatch):
    """The file lies in `project`, and the working directory is another."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FERRULE_MODEL", "ollama:unused")
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "project/data").mkdir(parents=True)

    def load(text, name="helper.yaml", **overrides):
        (tmp_path / "project" / name).write_text(text, "utf-8")
        return load_agent(f"project/{name}", **overrides)

    return load


def test_a_whole_file_reaches_the_provider(load, tmp_path, monkeypatch):
    monkeypatch.setenv("OWN_KEY", "the-model-key")
    monkeypatch.setenv("GATE", "the-gateway-token")
    (tmp_path / "project/schema.json").write_text('{"type": "object", "required": ["n"]}')
    with Provider(['{"n": 1}']) as provider:
        agent = load(f"""
version: 1
name: 1.10
model:
  id: 010
  base_url: {provider.url}
  api_key_env: OWN_KEY
  temperature: 0
  headers:
    X-Auth-Token: ${{GATE}}
    X-Version: 2024-05-01
instructions: [Be brief., no, "Keep ${{GATE}}."]
rulesets: [Plain rule., {{name: Tone, rules: [Be kind.]}}, {{Facts: Cite them.}}]
tools: calculator
output_schema: schema.json
max_steps: "3"
budget: {{tokens: 1e4, seconds: 60}}
store: ./sessions.db
""")
        assert agent.run("Hi").output == {"n": 1}
    [body], [headers] = provider.requests, provider.headers
    assert (body["model"], body["temperature"], agent.name) == ("010", 0, "1.10")
    assert headers["Authorization"] == "Bearer the-model-key"
    assert (headers["X-Auth-Token"], headers["X-Version"]) == ("the-gateway-token", "2024-05-01")
    for part in (
        "Be brief.\nno\nKeep ${GATE}.",
        "- Plain rule.",
        "(Tone):\n- Be kind.",
        "(Facts):\n- Cite them.",
    ):
        assert part in body["messages"][0]["content"]
    assert redact("the-gateway-token") == "[redacted]"
    assert (agent.settings["budget"].tokens, agent.settings["max_steps"]) == (10_000, 3)
    assert (tmp_path / "project/sessions.db").exists()


def test_every_key_is_optional(load):
    assert (load("version: 1").name, load("name: n\ntools:\nmodel:\n").tools) == ("helper", [])
    assert load(json.dumps({"name": "n"}, indent="\t"), "a.json").name == "n"


@pytest.mark.parametrize("text", ["", "\ufeff\n", "# To do\n---\n", "{}", "tools:\nmodel:\n"])
def test_an_empty_file_is_no_agent(load, text):
    with pytest.raises(ConfigError, match=r"helper\.yaml is empty"):
        load(text)


def test_paths_start_at_the_file(load, tmp_path):
    (tmp_path / "project/data/a.txt").write_text("inside")
    (tmp_path / "b.txt").write_text("outside")
    database = sqlite3.connect(tmp_path / "project/app.db")
    database.execute("create table pets(name)")
    database.close()
    calls = [
        call("read_file", path="project/data/a.txt"),
        call("read_file", path="b.txt"),
        call("list_tables"),
    ]
    text = "tools: [{files: {allowed_paths: [./data], read_only: yes}}, {sql: 'sqlite:///app.db'}]"
    agent = load(text, model=ScriptedModel([calls, "Done."]))
    inside, outside, tables = agent.run("Go").messages[2:5]
    assert "inside" in inside.content and outside.is_error and tables.content == "pets"
    assert "write_file" not in [tool.name for tool in agent.tools]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("tools: files\napproval: write", "paused"),
        ("tools: files\napproval: all", "paused"),
        ("tools: {files: {approval: [write_file]}}", "paused"),
        ("tools: files\napproval: no", "completed"),
        ("tools: files\napproval: [delete]", "completed"),
    ],
)
def test_approval(load, text, status):
    model = ScriptedModel([call("write_file", path="a", content="a"), "Done."])
    assert load(text, model=model).run("Go").status == status


def test_what_is_overridden_is_not_built(load):
    agent = load("model: nowhere:x\ntools: [{sql: '${UNSET_URL}'}]", model="ollama:m", tools=[])
    assert (agent.model.id, agent.tools) == ("m", [])


MISTAKES = [
    ("name: a\ninstruction: b", "line 2: .*Did you mean 'instructions'"),
    ("version: 2\nnovel: 1", "line 1: .*Upgrade"),
    ("version: one", "Write 1"),
    ("- a", "key: value"),
    ("tools:\n- calculator\n- fils", "line 3: .*Did you mean 'files'"),
    ("tools:\n- files:\n    readonly: true", "line 3: .*Did you mean 'read_only'"),
    ("tools:\n- files:\n  read_only: true", "line 3: .*indent it further"),
    ("tools:\n- files:\n    read_only: maybe", "line 3: read_only must be true or false"),
    ("tools:\n- files: false", "line 2: .*key: value"),
    ("tools:\n- files:\n    allowed_paths:", "line 3: allowed_paths has no value"),
    ("tools:\n- files:\n    allowed_paths: ['']", "line 3: .*empty"),
    ("tools:\n- http:\n    timeout: 5s", "line 3: timeout must be a number"),
    ("tools:\n- files\n- files", "line 3: Two tools"),
    ("tools:\n- sql", "line 2: .*needs its url"),
    ("tools:\n- sql:\n    url: ${UNSET_URL}", "line 3: .*variable UNSET_URL"),
    ("\nmodel: olama:x", "line 2: .*Did you mean 'ollama'"),
    ("model:\n  id: ollama:x\n  temprature: 1", "line 3: .*Did you mean 'temperature'"),
    ("model:\n  id: ollama:x\n  temperature: -1", "line 3: .*0 or more"),
    ("model:\n  id: local\n  timeout: 1", "line 3: .*no key 'timeout'"),
    ("tools: files\napproval: [writ]", "line 2: .*Did you mean 'write'"),
    ("instructions:\n- Note: be brief", "line 1: .*colon in quotes"),
    ("rulesets:\n- name: a\n  rule: b", "line 3: .*Did you mean 'rules'"),
    ("\nmax_steps: true", "line 2: .*whole number"),
    ("\nmax_steps: 0", "line 2: .*1 or more"),
    ("budget:\n  cost: 1\n  tokens: -1", "line 3: .*positive"),
    ("\noutput_schema: {type: thing}", "line 2: "),
    ("\noutput_schema: none.json", "line 2: Cannot read"),
    ("mcpServers:\n  a:\n    comand: b", "line 3: .*Did you mean 'command'"),
    ("\nmcp_servers: {}", "line 2: .*Did you mean 'mcpServers'"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES)
def test_mistakes_name_their_line(load, text, message):
    with pytest.raises(ConfigError, match=message) as caught:
        load(text)
    assert str(caught.value).count("project/helper.yaml, line") == 1


@pytest.mark.parametrize(
    "text",
    [
        "api_key: hunter2",
        "model: {id: 'openai:x', api_key: hunter2}",
        f"model: {{id: 'openai:x', api_key_env: {KEY}}}",
        "model: {id: 'openai:x', api_key_env: hunter2-hunter2}",
        "model: {id: x, base_url: 'http://127.0.0.1/v1?key=hunter2'}",
        "tools: [{http: {headers: {Authorization: Bearer hunter2}}}]",
        f"tools: [{{shell: {{env: {{ANY: {KEY}}}}}}}]",
        "tools: [{shell: {env: {DB_PASSWORD: '${UNSET:-hunter2}'}}}]",
        "tools: [{sql: 'postgresql://me:hunter2@127.0.0.1/db'}]",
        "mcpServers: {a: {command: a, args: [--api-key, hunter2]}}",
        "mcpServers: {a: {command: a, args: [--token=hunter2]}}",
        "mcpServers: {a: {command: a, env: {GITHUB_TOKEN: hunter2}}}",
    ],
)
def test_a_literal_secret_is_refused_and_not_repeated(load, text):
    with pytest.raises(ConfigError, match=r"line 1: .*variable") as caught:
        load(text)
    assert "hunter2" not in str(caught.value) and KEY not in str(caught.value)


def test_a_password_is_escaped_for_its_url(load, monkeypatch):
    monkeypatch.setenv("PROXY_LOGIN", "a@b/c")
    with Provider(["Hi."]) as provider:
        url = provider.url.replace("://", "://me:${PROXY_LOGIN}@")
        load(f"model:\n  id: x\n  base_url: {url}").run("Hi")
    assert provider.headers[0]["Authorization"] == "Basic bWU6YUBiL2M="


SERVER = """
import os, sys
from mcp.server.mcpserver import MCPServer

server = MCPServer("own")

@server.tool()
def settings() -> str:
    return f"{sys.argv[2]} {os.environ['LEVEL']}"

server.run()
"""


@pytest.mark.parametrize("apart", [False, True])
def test_mcp_servers_start_in_the_file_s_folder(load, tmp_path, monkeypatch, apart):
    pytest.importorskip("mcp")
    monkeypatch.setenv("OWN_TOKEN", "short")
    (tmp_path / "project/server.py").write_text(SERVER)
    server = {
        "command": sys.executable,
        "args": ["./server.py", "--token", "${OWN_TOKEN}"],
        "env": {"LEVEL": 3},
    }
    (tmp_path / "project/mcp.json").write_text(text := json.dumps({"mcpServers": {"own": server}}))
    agent = load("mcpServers: mcp.json" if apart else text, model=ScriptedModel([call("settings"), "Done."]))
    with agent.settings["tools"][0]:
        assert "short 3" in agent.run("Go").messages[2].content


def test_skills_and_notes(load, tmp_path):
    (tmp_path / "project/data/SKILL.md").write_text(
        "---\nname: data\ndescription: Tidy tables.\n---\nSort them."
    )
    agent = load("tools: [{skills: ./data}, {notes: {path: notes.db, notebook: 2024}}]")
    skills, notes = agent.settings["tools"]
    assert (list(skills.skills), notes.path) == (["data"], tmp_path / "project/notes.db")


def test_agents_in_python(load, tmp_path):
    (tmp_path / "project/agentfile_sibling.py").write_text("NAME = 'from code'")
    source = "from ferrule import Agent\nfrom agentfile_sibling import NAME\nhelper = Agent(name=NAME)"
    (tmp_path / "project/json.py").write_text(source)
    (tmp_path / "agentfile_module.py").write_text(source)
    (tmp_path / "broken.py").write_text("1 / 0")
    assert load_agent("project/json.py:helper").name == "from code"
    assert load_agent("agentfile_module:helper", max_steps=2).settings["max_steps"] == 2
    for reference, message in {
        "project/json.py:helpr": "Did you mean 'helper'",
        "project/json.py": "Say which agent",
        "broken.py:a": "ZeroDivisionError",
        "agentfile_absent:a": "Cannot import",
        "absent.yaml": "Cannot read absent.yaml",
    }.items():
        with pytest.raises(ConfigError, match=message):
            load_agent(reference)


@pytest.mark.parametrize("name", ["reviewer", "triage"])
def test_examples_run(name):
    answer = '{"kind": "bug", "urgent": true, "summary": "s"}'
    agent = load_agent(Path(__file__).parent.parent / f"examples/{name}.yaml", model=ScriptedModel([answer]))
    assert (agent.name, agent.run("Hi").content) == (name, answer)
