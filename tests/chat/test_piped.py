import shlex
import subprocess

import pytest
from click.testing import CliRunner

from ferrule.cli import main
from tests.support.provider import Provider, Raw, call, error
from tests.support.terminal import FERRULE


@pytest.fixture
def provider(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    with Provider() as provider:
        for name, value in provider.environment.items():
            monkeypatch.setenv(name, value)
        yield provider


def chat(lines, *flags):
    return CliRunner().invoke(main, ["chat", *flags], input=lines, catch_exceptions=False)


def said(provider, role="user"):
    return [message["content"] for message in provider.requests[-1]["messages"] if message["role"] == role]


def offered(provider):
    return {tool["function"]["name"] for tool in provider.requests[-1].get("tools", ())}


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16"])
def test_each_line_is_answered_before_the_next_is_read(provider, codec):
    provider.script += ["One.", "Two."]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    first, both = ("안녕\r\n\r\n".encode(codec), "안녕\r\n\r\n/etc/hosts is odd".encode(codec))
    with subprocess.Popen([*FERRULE, "chat", "--tools", "none"], **pipes) as process:
        process.stdin.write(first)
        process.stdin.flush()
        assert process.stdout.readline() == b"One.\n"
        assert process.communicate(both[len(first) :])[0] == b"Two.\n"
    assert said(provider) == ["안녕", "/etc/hosts is odd"]


def test_errors_and_limits_do_not_end_the_chat(provider):
    provider.script += [error(400, "No."), call("list_directory"), "Done."]
    result = chat("a\n/nwe\n/undo all\n/model nowhere:x\nb\n/resume\n/resume\n/exit\nc\n", "--max-steps", "1")
    for expected in (
        "No.",
        "mean '/new'",
        "does not take that",
        "no known provider",
        "/resume goes on",
        "no stopped",
    ):
        assert expected in result.stderr
    assert (result.stdout, result.exit_code) == ("Done.\n", 4)


def test_cost_shows_the_cached_share_and_counts_replies_that_were_not_kept(provider):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 900}}
    provider.script += [
        Raw({"choices": [{"message": {"content": text}, "finish_reason": finish}], "usage": usage})
        for text, finish in (("Hello.", "stop"), ("", "length"))
    ]
    said = chat("a\nb\n/cost\n", "--model", "openai:gpt-6-sol").stderr
    assert "2,000 tokens, 1,800 cached (90%)" in said and "$0.0010" in said


def test_model_cost_compact_and_new(provider):
    provider.script = lambda body: "word " * 900
    result = chat("/undo\n/compact\na\nb\nc\n/model openai:other\n/compact\n/cost\n/new\nd\n")
    for expected in (
        "nothing to undo",
        "already short",
        "now openai:other",
        "Shortened the history",
        "40 tokens",
    ):
        assert expected in result.stderr
    assert (provider.requests[-1]["model"], said(provider)) == ("other", ["d"])
    chat("e\n", "--continue")
    assert (provider.requests[-1]["model"], said(provider)) == ("other", ["d", "e"])


def test_an_endpoint_stays_only_with_its_provider(provider, monkeypatch):
    provider.script += ["Groq."]
    monkeypatch.setenv("GROQ_BASE_URL", provider.url)
    with Provider(["Own.", "Own again."]) as own:
        result = chat("/model b\nx\n/model openai:c\ny\n/model groq:d\nz\n", "-m", "a", "--base-url", own.url)
    assert result.stdout == "Own.\nOwn again.\nGroq.\n"


def test_undo_spares_a_file_that_changed_since(provider, tmp_path):
    provider.script += [call("write_file", path="a.txt", content="theirs\n"), "Written.", "Hello."]
    assert "+theirs" in chat("write\n").stderr
    (tmp_path / "a.txt").write_text("mine")
    assert "use /undo keep" in chat("/undo\n/undo keep\nhi\n", "-c").stderr
    assert ((tmp_path / "a.txt").read_text(), said(provider)) == ("mine", ["hi"])


def test_continue_goes_by_folder_and_session_returns_to_its_own(provider, tmp_path, monkeypatch):
    provider.script = lambda body: "Yes."
    assert "No recent chat" in chat("", "--continue").stderr
    chat("here\n", "--session", "first", "--tools", "calculator")
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    chat("there\n")
    assert f"Working in {tmp_path}," in chat("back\n", "--session", "first").stderr
    monkeypatch.chdir(tmp_path / "other")
    chat("there again\n", "--continue")
    monkeypatch.chdir(tmp_path)
    chat("last\n", "--continue")
    assert said(provider) == ["here", "back", "last"]
    assert "read_file" not in offered(provider)


def test_resume_builds_the_chat_s_agent(provider, tmp_path):
    (tmp_path / "AGENTS.md").write_text("Use tabs.")
    provider.script += [call("write_file", path="a.txt", content="a") | {"id": "w"}, "Written."]
    assert chat("write\n", "--ask", "write").exit_code == 3
    assert not (tmp_path / "a.txt").exists()
    assert CliRunner().invoke(main, ["resume", "--approve", "w"]).stdout == "Written.\n"
    before, after = provider.requests
    assert (before["tools"], before["messages"][0]) == (after["tools"], after["messages"][0])
    assert (tmp_path / "a.txt").read_text() == "a"


def test_agents_md_from_the_root_down_and_bounded(provider, tmp_path, monkeypatch):
    provider.script = lambda body: "Yes."
    root = tmp_path / "repository"
    (root / ".git").mkdir(parents=True)
    (here := root / "linked" / "here").mkdir(parents=True)
    (tmp_path / "AGENTS.md").write_text("Private.")
    (root / "AGENTS.md").write_text("Root rules. " + "x" * 100_000)
    (root / "linked" / "AGENTS.md").symlink_to(tmp_path / "AGENTS.md")
    (here / "AGENTS.md").write_text("가까운 규칙", "utf-16")
    monkeypatch.chdir(here)
    chat("hi\n")
    [system] = said(provider, "system")
    assert system.index("Root rules.") < system.index("The file goes on") < system.index("가까운 규칙")
    assert "Private." not in system and len(system) < 34_000
    chat("hi\n", "--continue", "--no-agents-md")
    assert "Root rules." not in said(provider, "system")[0]


def test_goes_on_without_a_shell_where_it_cannot_be_confined(provider, tmp_path, monkeypatch):
    provider.script += ["Yes."]
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "There is no shell" in chat("hi\n").stderr
    assert "read_file" in offered(provider) and "bash" not in offered(provider)


def test_an_agent_file_with_its_own_store(provider, tmp_path):
    provider.script = lambda body: '{"n": 1}'
    (tmp_path / "a.yaml").write_text("instructions: Count.\nstore: own.db\noutput_schema: {type: object}")
    assert chat("a\n", "--agent", "a.yaml").stdout == '{"n": 1}\n'
    chat("b\n", "--agent", "a.yaml", "--continue")
    assert said(provider) == ["a", "b"] and not offered(provider) and (tmp_path / "own.db").exists()


def test_skills_are_offered_when_there_are_any(provider, tmp_path):
    provider.script += ["One.", "Two."]
    chat("hi\n")
    assert {"read_file", "calculate"} <= offered(provider) and "load_skill" not in offered(provider)
    (skill := tmp_path / ".agents/skills/tidy").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: tidy\ndescription: Tidy tables.\n---\nSort them.")
    chat("hi\n")
    assert "load_skill" in offered(provider) and "Tidy tables." in said(provider, "system")[0]


def test_a_skill_that_cannot_load_is_reported(provider, tmp_path):
    provider.script += ["One."]
    (skill := tmp_path / ".agents/skills/tidy").mkdir(parents=True)
    (skill / "SKILL.md").write_text("Sort them.")
    assert "Skill left out" in chat("hi\n").stderr and "load_skill" not in offered(provider)


def test_the_command_printed_for_a_paused_turn_finds_its_store(provider):
    provider.script += [call("add", a=1, b=2), "3"]
    paused = chat("add\n", "--tools", "calculator", "--ask", "all", "--store", "own.db")
    hint = paused.stderr.partition("To decide: ferrule ")[2].partition("   (or")[0]
    assert CliRunner().invoke(main, shlex.split(hint)).stdout == "3\n"
