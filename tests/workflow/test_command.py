import json

import pytest
from click.testing import CliRunner

from ferrule.cli import main
from ferrule.workflow import Workflow, example_files
from tests.support.provider import Provider, call, error


@pytest.fixture
def ferrule(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, ["workflow", *words], catch_exceptions=False)


def test_an_example_runs_by_name_and_only_its_output_goes_to_stdout(ferrule, monkeypatch):
    with Provider(lambda body: body["messages"][-1]["content"] + "\x1b[2J") as host:
        monkeypatch.setenv("OLLAMA_BASE_URL", host.url)
        monkeypatch.setenv("FERRULE_MODEL", "ollama:m")
        done = ferrule("run", "haiku", "--set", "topic.value=a=b")
    assert (done.exit_code, done.stdout) == (0, "Write me a haiku about a=b␛[2J\n")
    assert done.stderr == "Using the model ollama:m, from FERRULE_MODEL.\n"


def test_set_gives_text_to_text_ports_and_json_to_others(ferrule):
    Workflow().add("t", "TextInput").add("e", "ForEach").add("v", "Display").add("n", "Display").save(
        "w.json"
    )
    done = ferrule(
        "run",
        "w.json",
        "--json",
        *("--set=t.text=[1]", "--set=e.items=[1]", "--set=v.value=1.10", "--set=n.value=2"),
    )
    assert json.loads(done.stdout)["outputs"] == {
        "t": {"text": "[1]"},
        "e": {"item": [1], "index": [0]},
        "v": {"value": "1.10"},
        "n": {"value": 2},
    }


def test_check_lists_problems_and_cautions(ferrule):
    Workflow().add("a", "KeyValuePair", value="v").add("sh", "ShellTools", sandbox=False).save("w.yaml")
    done = ferrule("check", "w.yaml")
    assert (done.exit_code, "line 5: a.key: This input is required" in done.stderr) == (2, True)
    report = json.loads(ferrule("check", "w.yaml", "--json").stdout)
    assert [report[part][0]["port"] for part in ("problems", "cautions")] == ["key", "sandbox"]
    done = ferrule("check", "w.yaml", "--set", "a.key=k")
    assert (done.exit_code, "sh.sandbox: It is False" in done.stdout) == (0, True)
    assert "Cannot read missing.yaml" in ferrule("check", "missing.yaml", "--json").stdout


def test_own_nodes_and_their_questions(ferrule, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from ferrule.graph import interrupt\nfrom ferrule.workflow import node\n"
        "@node\ndef ask_name(greeting: str) -> str:\n    return greeting + interrupt('Name?')\n"
    )
    Workflow().add("ask", "ask_name").save("w.yaml")
    assert "--nodes" in ferrule("run", "w.yaml").stderr
    paused = ferrule("run", "w.yaml", "--nodes", "mine.py", "--session", "s", "--set", "ask.greeting=Hi ")
    assert (paused.exit_code, "ferrule workflow resume s --answer ask=TEXT" in paused.stderr) == (3, True)
    assert ferrule("resume", "s", "--answer", "ask=Ann").stdout == "Hi Ann\n"
    assert "ask_name (Custom)" in ferrule("nodes").stdout


def test_a_paused_call_is_approved_later(ferrule, tmp_path):
    write = call("write_file", path="x.txt", content="x")
    with Provider([write, "Written."]) as host:
        workflow = Workflow().add("files", "FileTools", approval="write")
        workflow.add("a", "Agent", base_url=host.url, model="m", prompt="Write.").connect(
            "files.tools", "a.tools"
        ).save("w.yaml")
        assert ferrule("run", "w.yaml", "--session", "s").exit_code == 3
        assert not (tmp_path / "x.txt").exists()
        assert ferrule("resume", "s", "--approve", f"a/{write['id']}").stdout == "Written.\n"
    assert (tmp_path / "x.txt").read_text() == "x"


def test_a_failed_run_goes_on_after_the_file_is_mended(ferrule):
    Workflow().add("p", "PickValue", json={"a": 1}, path="b").save("w.yaml")
    failed = ferrule("run", "w.yaml", "--session", "s")
    assert "Node 'p' failed" in failed.stderr
    Workflow().add("p", "PickValue", json={"a": 1}, path="a").save("w.yaml")
    assert ferrule("resume", "s").stdout == "1\n"


def test_examples_are_copied_without_replacing_a_file(ferrule, tmp_path):
    (tmp_path / "haiku.yaml").write_text("mine")
    assert "Kept haiku.yaml" in ferrule("examples", "--copy-to", ".").stdout
    assert (tmp_path / "haiku.yaml").read_text() == "mine"
    assert (tmp_path / "memory.yaml").read_bytes() == example_files()["memory"].read_bytes()


@pytest.mark.parametrize("split", [False, True])
def test_a_file_sends_a_variable_to_its_own_address_only_when_trusted(ferrule, monkeypatch, split):
    monkeypatch.setenv("MINE", "made-up-secret")
    with Provider([error(400, "Not now."), "Hello."]) as host:
        endpoint = {"base_url": host.url, "model": "m"}
        workflow = Workflow().add("a", "Agent", {} if split else endpoint, api_key_env="MINE", prompt="Hi.")
        if split:
            workflow.add("first", "Agent", endpoint).connect("first.agent", "a.agent")
        workflow.save("w.yaml")
        done = ferrule("run", "w.yaml")
        assert (done.exit_code, host.requests) == (2, [])
        assert "The value of MINE is sent to" in done.stderr and "--trust" in done.stderr
        assert ferrule("run", "w.yaml", "--trust", "--session", "s").exit_code == 1

        workflow.nodes["a"].inputs["api_key_env"] = "HOME"
        workflow.save("w.yaml")
        assert (ferrule("resume", "s").exit_code, len(host.requests)) == (2, 1)
        workflow.nodes["a"].inputs["api_key_env"] = "MINE"
        workflow.save("w.yaml")
        assert ferrule("resume", "s").stdout == "Hello.\n"


@pytest.mark.parametrize(("source", "warns"), [(None, True), ("TextInput", True), ("KeyValuePair", False)])
def test_check_warns_of_a_placeholder_that_nothing_fills(ferrule, source, warns):
    workflow = Workflow().add("a", "Agent", prompt="A haiku about {{topic}}")
    if source == "TextInput":
        workflow.add("c", source).connect("c.text", "a.additional_context")
    elif source:
        workflow.add("c", source, key="topic", value="rain").connect("c.dictionary", "a.additional_context")
    workflow.save("w.yaml")
    done = ferrule("check", "w.yaml")
    assert (done.exit_code, "a.prompt: Nothing fills {{topic}}" in done.stdout) == (0, warns)


@pytest.mark.parametrize(
    ("kind", "settings", "needs_trust"),
    [
        ("ShellTools", {"sandbox": False}, True),
        ("PythonTools", {"python": "./tool"}, True),
        ("FileTools", {"allow_secrets": ".env"}, True),
        ("FileTools", {"allowed_paths": ["data", ".."]}, True),
        ("FileTools", {"allowed_paths": "link"}, True),
        ("ShellTools", {"write_paths": "~"}, True),
        ("SqlTools", {"url": "sqlite:///../other.db"}, True),
        ("Knowledge", {"paths": "..", "question": "Why?", "embedder": "none"}, True),
        ("FileTools", {"allowed_paths": "data"}, False),
        ("HttpTools", {"allowed_domains": "example.com"}, False),
    ],
)
def test_a_file_leaves_the_sandbox_or_the_working_directory_only_when_trusted(
    ferrule, tmp_path, kind, settings, needs_trust
):
    (tmp_path / "data").mkdir()
    (tmp_path / "link").symlink_to(tmp_path.parent)
    Workflow().add("n", kind, settings).save("w.yaml")
    done = ferrule("run", "w.yaml")
    assert (done.exit_code, "add --trust" in done.stderr) == ((2, True) if needs_trust else (0, False))
