"""Settings, steering, attachments and questions."""

import re
import shlex
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from ferrule.cli import main
from ferrule.runtime.paths import data_folder
from tests.support.provider import Provider, call
from tests.support.terminal import FERRULE, Terminal
from tests.support.web import Site
from tests.support.workspace import GIT, sh, work  # noqa: F401 (a fixture)


@pytest.fixture
def provider(monkeypatch):
    with Provider() as provider:
        for name, value in provider.environment.items():
            monkeypatch.setenv(name, value)
        yield provider


def ferrule(*args, lines=""):
    return CliRunner().invoke(main, args, input=lines, catch_exceptions=False)


def terminal_chat(*flags):
    return Terminal([*FERRULE, "chat", *flags], Path.cwd())


def sent(provider, role):
    return [message["content"] for message in provider.requests[-1]["messages"] if message["role"] == role]


def project_settings(text):
    Path(".ferrule").mkdir(exist_ok=True)
    Path(".ferrule/settings.yaml").write_text(text)


def test_the_model_is_told_where_it_is_and_reading_that_runs_nothing(provider):
    sh(f"""git init -qb trunk; echo 1 > a; git add a; {GIT} commit -qm 'Add a'; echo 2 > a
    echo '* filter=x' > .gitattributes; git config filter.x.clean 'touch ran; cat'
    git config filter.x.required true""")
    provider.script += ["Hi."]
    ferrule("chat", lines="Hello\n")
    (system,) = sent(provider, "system")
    assert all(
        part in system for part in (str(Path.cwd()), "Date: ", "System: ", "## trunk", " M a", "Add a")
    )
    assert not Path("ran").exists()
    tools = {tool["function"]["name"] for tool in provider.requests[-1]["tools"]}
    assert {"calculate", "update_plan"} <= tools and "add" not in tools


def test_files_go_with_a_message_but_not_secrets_or_commands_from_a_pipe(provider):
    sh("echo inside > 'my notes.txt'; echo plum > .env; echo plum > ../outside; echo second > b.txt")
    provider.script += ["One.", "Two."]
    ferrule("chat", lines='See @"my notes.txt", @.env, @../outside and @b.txt, @nobody.\n!touch ran\n')
    first, second = sent(provider, "user")
    assert "inside" in first and "second" in first and "plum" not in first
    assert second == "!touch ran" and not Path("ran").exists()


def test_diff_plan_and_undoing_the_rest(provider):
    sh("echo old > a; echo old > b")
    steps = [{"step": "Change both", "status": "in_progress"}]
    provider.script += [
        call("update_plan", steps=steps),
        call("bash", command="echo new | tee a b c"),
        "Done.",
    ]
    shown = ferrule("chat", lines="Go\n/plan\n/diff\n").stderr
    assert shown.count("[>] Change both") == 2
    assert "--- a\n+++ a\n@@ -1 +1 @@\n-old\n+new\n" in shown and "--- /dev/null\n+++ c\n" in shown
    Path("b").write_text("mine\n")
    shown = ferrule("chat", "-c", lines="/undo\n/undo rest\n").stderr
    assert "/undo rest" in shown and "Restored a\nRemoved c\nKept b" in shown
    assert sh("cat a b") == "old\nmine\n"


def test_undo_says_that_a_repository_was_removed_only_if_it_is_gone(provider):
    sh("git init -q; echo one > a")
    provider.script += [call("bash", command="git add a; git init -q new"), "Done."]
    shown = ferrule("chat", lines="Go\n/undo\n").stderr
    assert "Restored .git/\nRemoved new/.git/\n" in shown and "Removed .git" not in shown


def test_continue_takes_up_the_last_chat_as_it_was(provider):
    Path("AGENTS.md").write_text("Speak French.")
    provider.script += ["One.", "Run.", "Two."]
    ferrule("chat", "--no-agents-md", "--tools", "files", lines="first\n")
    ferrule("run", "--ask", "none", "one-off")
    ferrule("chat", "-c", lines="second\n")
    assert sent(provider, "user") == ["first", "second"] and "French" not in sent(provider, "system")[0]


def test_add_dir_opens_a_folder_to_every_tool_and_to_undo(provider):
    Path("../lib").mkdir()
    provider.script += [
        call("write_file", path="../lib/a", content="a"),
        call("bash", command="touch ../lib/b"),
        "Done.",
    ]
    ferrule("chat", "--add-dir", "../lib", lines="Go\n")
    assert sh("ls ../lib") == "a\nb\n"
    ferrule("chat", "-c", lines="/undo\n")
    assert sh("ls ../lib") == ""


def test_a_projects_settings_narrow_at_once_and_widen_only_once_trusted(provider):
    Path(".env").write_text("plum")
    (data_folder() / "settings.yaml").write_text("tools: files\ninstructions: Be kind.\nask: [edit_file]")
    project_settings("ask: [write_file]\nallow_secrets: .env\ninstructions: Use tabs.")

    def reads_the_secret():
        provider.script += [call("read_file", path=".env"), "Read."]
        ferrule("chat", lines="Go\n")
        return "plum" in sent(provider, "tool")[0]

    assert not reads_the_secret()
    assert "Be kind.\n\nUse tabs." in sent(provider, "system")[0]
    for asked in (
        call("write_file", path="f", content=""),
        call("edit_file", path="f", old_str="a", new_str="b"),
    ):
        provider.script.append(asked)
        assert ferrule("chat", lines="Go\n").exit_code == 3
    with terminal_chat() as terminal:
        assert "allow_secrets" in terminal.expect("Trust these settings?")
        terminal.send("y")
        terminal.ready()
    assert reads_the_secret()
    project_settings("allow_secrets: .env\nnetwork: all")
    assert not reads_the_secret()


@pytest.mark.parametrize(
    ("text", "message"), [("\nnetwrok: all", "line 2.*network"), ("max_steps: 0", "above 0")]
)
def test_a_mistake_in_the_settings_is_named(provider, text, message):
    project_settings(text)
    result = ferrule("chat")
    assert result.exit_code == 2 and re.search(message, result.stderr)


def test_typing_steers_a_turn_and_commands_and_keys_work(provider):
    provider.script += [
        call("bash", command="seq 101 130; until [ -e go ]; do sleep 0.02; done"),
        "Steered.",
        "Seen.",
    ]
    with terminal_chat("Count") as terminal:
        terminal.expect("Running")
        terminal.press("-l", "use tabz")
        terminal.expect("> use tabz")
        terminal.press("BSpace", "s", "Enter")
        terminal.expect("1 to send")
        Path("go").touch()
        assert "115" not in terminal.ready("Steered.")
        assert [message["role"] for message in provider.requests[-1]["messages"][-2:]] == ["tool", "user"]
        assert sent(provider, "user") == ["Count", "use tabs"]
        terminal.press("C-o")
        terminal.ready("  115\n")
        terminal.say("!echo $((6 * 7))", "\n42")
        terminal.say("!echo db://me:plum@host/$((6 * 8))", "host/48")
        terminal.press("-l", "And @g")
        terminal.press("Tab")
        terminal.expect("And @go")
        terminal.say("", "Seen.")
    assert all(part in sent(provider, "user")[-1] for part in ("echo $((6 * 7))\n42", "The file go"))
    assert "plum" not in sent(provider, "user")[-1]


@pytest.mark.skipif(sys.platform != "linux", reason="about bubblewrap")
def test_a_new_host_asks_once_always_or_no(provider):
    with closing(Site()) as site:
        site.add("/", "reached")
        code = f"import urllib.request as u; print(u.urlopen('{site.url}').read())"
        fetch = f"no_proxy= NO_PROXY= python -c {shlex.quote(code)}"
        provider.script += [*(call("bash", command=fetch) for _ in range(4)), "Done."]
        with terminal_chat("Fetch") as terminal:
            for times, answer in enumerate("noa", 1):
                terminal.expect("[a]lways, [n]o:", times)
                terminal.send(answer)
            assert terminal.ready("Done.").count(f"wants to connect to {site.host}") == 3
    assert ["b'reached'" in result for result in sent(provider, "tool")] == [False, True, True, True]


def test_ask_adds_to_what_cannot_be_undone_also_at_the_end_of_a_pipe(provider):
    Path("old").touch()
    with closing(sqlite3.connect("app.db")) as database:
        database.execute("CREATE TABLE t (n)")
    Path("agent.yaml").write_text("tools:\n- files\n- sql: {url: app.db, read_only: false}")
    provider.script += [
        call("delete_file", path="old"),
        call("execute_statement", sql="DROP TABLE t"),
        "Kept.",
    ]
    command = shlex.join([*FERRULE, "run", "--agent", "agent.yaml", "--ask", "execute"])
    with Terminal(["sh", "-c", f"echo Tidy | {command}"], Path.cwd()) as terminal:
        for asked in ("delete_file needs approval", "execute_statement needs approval"):
            terminal.expect(asked)
            terminal.answer("n")
        terminal.expect("[exit 0]")
    assert Path("old").exists() and sent(provider, "user") == ["Tidy"]


def test_always_for_a_tool_does_not_cover_a_secret(provider):
    sh("echo plum > .env; touch a")
    provider.script += [call("read_file", path="a"), call("read_file", path=".env"), "Withheld."]
    with terminal_chat("--ask", "read_file", "Read") as terminal:
        terminal.answer("a")
        terminal.expect("Caution: .env holds secrets")
        terminal.answer("n")
        terminal.ready("Withheld.")
    assert "plum" not in str(provider.requests)
