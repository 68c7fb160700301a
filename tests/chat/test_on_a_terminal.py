import re
import shlex
import subprocess
import sys
import threading

from ferrule.runtime.paths import data_folder
from tests.support.processes import require_sandbox
from tests.support.provider import Provider, Raw, call, chunk, error, sse
from tests.support.terminal import FERRULE, Terminal


def chat(provider, folder, *flags, env=None, **size):
    return Terminal([*FERRULE, "chat", *flags], folder, provider.environment | (env or {}), **size)


def last(provider):
    return provider.requests[-1]["messages"][-1]["content"]


def test_fixes_a_failing_test_with_an_approval_a_ctrl_c_and_an_undo(tmp_path):
    require_sandbox(tmp_path)
    (tmp_path / ".git").mkdir()
    (tmp_path / "AGENTS.md").write_text("Run the tests with unittest.")
    source = tmp_path / "calc.py"
    source.write_text(broken := "def add(a, b):\n    return a - b\n")
    (tmp_path / "test_calc.py").write_text(
        "import unittest\nfrom calc import add\n\nclass T(unittest.TestCase):\n"
        "    def test_add(self):\n        self.assertEqual(add(2, 3), 5)\n"
    )
    tests = [sys.executable, "-B", "-m", "unittest"]
    script = [
        call("bash", command=shlex.join(tests)),
        lambda body: "It fails." if "-1 != 5" in body["messages"][-1]["content"] else "No idea.",
        call("edit_file", path="calc.py", old_str="a - b", new_str="5"),
        call("bash", command="touch began; sleep 170"),
        ["The sign is wrong.", call("edit_file", path="calc.py", old_str="a - b", new_str="a + b")],
        call("bash", command=shlex.join(tests)),
        lambda body: "**Fixed.**" if "OK" in body["messages"][-1]["content"] else "Still broken.",
    ]
    with Provider(script) as provider, chat(provider, tmp_path, "--ask", "edit_file") as terminal:
        terminal.ready("Following AGENTS.md")
        terminal.say("Run the tests", "It fails.")

        terminal.send("Make it pass")
        terminal.expect("+    return 5")
        assert source.read_text() == broken
        terminal.answer("y")
        terminal.until(lambda shown: (tmp_path / "began").exists() and re.search(r"Running \d+s", shown))
        terminal.press("C-c")
        terminal.ready("Stopped.")
        assert "return 5" in source.read_text()

        assert "Removed began" in terminal.say("/undo", "Restored calc.py")
        assert source.read_text() == broken

        terminal.send("Fix the cause")
        terminal.answer("y")
        terminal.ready("\nFixed.")
        terminal.leave()
    assert subprocess.run(tests, cwd=tmp_path, capture_output=True).returncode == 0
    sent = str(provider.requests[-1]["messages"])
    assert "with unittest" in sent and "Run the tests'" in sent and "Make it pass" not in sent
    assert provider.rejections == []


def test_always_covers_neither_leaving_the_sandbox_nor_an_unknown_outcome(tmp_path):
    require_sandbox(tmp_path)
    script = [
        call("bash", command="touch one"),
        call("bash", command="touch two"),
        call("bash", command="touch three", outside_sandbox=True),
        "Understood.",
        call("bash", command="echo x >> four; sleep 170"),
        "Skipped.",
    ]
    with Provider(script) as provider, chat(provider, tmp_path, "--ask", "bash", columns=40) as terminal:
        terminal.ready()
        terminal.send("Go")
        terminal.answer("a")
        terminal.expect("Run it outside the sandbox? [y]es, [n]o")
        terminal.answer("a")
        terminal.answer("no, stay inside")
        terminal.ready("Understood.")
        assert last(provider).endswith("Reason: stay inside")
        terminal.send("More")
        terminal.until(lambda _: (tmp_path / "four").exists() and (tmp_path / "four").read_text())
        terminal.press("C-c")
        terminal.ready("Stopped.")
        terminal.send("/resume")
        terminal.expect("Run it again? [y]es, [n]o")
        terminal.answer("n")
        terminal.ready("Skipped.")
        terminal.say("/tools", "Allowed without asking: bash")
        terminal.say("/help", "Ctrl-R")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["four", "one", "two"]
    assert (tmp_path / "four").read_text() == "x\n"


def test_continue_recaps_and_asks_the_open_question(tmp_path):
    (tmp_path / "old.txt").write_text("x")
    with Provider([["I will remove it.", call("delete_file", path="old.txt")], "Gone."]) as provider:
        with chat(provider, tmp_path, "--tools", "files", "Tidy", "up") as terminal:
            terminal.expect("why not:")
            terminal.press("C-c")
            terminal.ready("Stopped.")
            terminal.leave()
        assert (tmp_path / "old.txt").exists()
        with chat(provider, tmp_path, "--continue") as terminal:
            terminal.expect("> Tidy up\nI will remove it.\ndelete_file needs approval")
            terminal.answer("y")
            terminal.ready("Gone.")
    assert not (tmp_path / "old.txt").exists()


def test_editing_history_and_errors(tmp_path):
    key, pasted = "a-key-of-an-unused-provider", "sk-" + "a1" * 12
    script = ["One.", "Two.", error(400, "Bad \x1b[2J day"), "Three.", "Four."]
    environment = {"GROQ_API_KEY": key, "NO_COLOR": "1"}
    with (
        Provider(script) as provider,
        chat(provider, tmp_path, "--tools", "none", env=environment) as terminal,
    ):
        terminal.ready()
        terminal.press("dropped", "C-c")
        terminal.ready("dropped")
        terminal.press("a", "M-Enter", "b\\", "Enter", "한글", "Enter")
        terminal.ready("One.")
        assert last(provider) == "a\nb\n한글"
        terminal.paste(f"first\n  {key} {pasted}\n")
        terminal.say("end", "Two.")
        assert last(provider) == f"first\n  {key} {pasted}\nend"
        terminal.say("again", "Bad ␛[2J day")
        terminal.press("Up")
        terminal.expect("> again", 2)
        terminal.say("", "Three.")
        assert last(provider) == "again"
        terminal.press("C-r", "한", "Enter")
        terminal.until(lambda shown: shown.count("한글") == 2 and "search" not in shown)
        terminal.say("", "Four.")
        assert last(provider) == "a\nb\n한글"
        assert not re.search(r"\x1b\[3[0-8]", terminal.text("-e"))
        terminal.leave()
    history = data_folder() / "chat-history"
    assert history.stat().st_mode & 0o777 == 0o600
    assert "+  [redacted] [redacted]\n" in history.read_text("utf-8")


def test_ctrl_c_in_mid_answer_and_typing_ahead(tmp_path):
    gates = [threading.Event(), threading.Event()]

    def held(text, gate):
        yield sse(chunk(content=text))
        gate.wait(90)
        yield sse(chunk("stop"), "[DONE]")

    stream = {"Content-Type": "text/event-stream"}
    script = [
        Raw(held("Half an", gates[0]), headers=stream),
        Raw(held("Slow.", gates[1]), headers=stream),
        "Last.",
    ]
    with Provider(script) as provider, chat(provider, tmp_path, "--tools", "none", "one") as terminal:
        terminal.until(lambda shown: re.search(r"Half an\n. Thinking \d+s", shown))
        terminal.press("C-c")
        terminal.ready("Half an\nStopped.")
        gates[0].set()
        terminal.send("two")
        terminal.expect("Slow.")
        terminal.send("three")
        gates[1].set()
        shown = terminal.ready("Last.")
    assert shown.endswith("> two\nSlow.\n\n> three\nLast.\n\n>") and "Thinking" not in shown
