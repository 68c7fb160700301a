import io
import re
import sys
import threading

import pytest
from rich.cells import cell_len
from rich.console import Console

from ferrule import Agent
from ferrule.journal.records import Pending
from ferrule.messages import ToolMessage
from ferrule.terminal.calls import question_lines, result_lines
from ferrule.terminal.markdown import render_markdown
from ferrule.testing import ScriptedModel, call
from ferrule.text.safe import clip
from ferrule.toolkits import FileTools
from tests.support.provider import Provider, Raw, chunk, sse
from tests.support.terminal import FERRULE, Terminal

CODE = "".join(f"line_{n} = {n}\n" + "\n" * (n % 9 == 8) for n in range(40))
START = f"""# Report

Use `List<T>` and **care**: [docs](https://example.com/a).

| 이름 | note | n |
|---|---|--:|
| 서울特別市 | a_very_long_identifier_that_cannot_wrap | 1 |
| b | 東京 🙂 | 22 |

1. one
2. two

```python
{CODE}"""
END = f"```\n\n{'很长的一句话，' * 30}\n\nThe end."


@pytest.mark.parametrize("columns", [80, 40])
def test_a_long_streamed_answer_is_left_on_the_screen_once(tmp_path, columns):
    seen = threading.Event()

    def pieces():
        for text in (START, END):
            yield from (sse(chunk(content=text[at : at + 7])) for at in range(0, len(text), 7))
            seen.wait(90)
        yield sse(chunk("stop"), "[DONE]")

    reply = Raw(pieces(), headers={"Content-Type": "text/event-stream"})
    command = [*FERRULE, "run", "Report"]
    with (
        Provider([reply]) as provider,
        Terminal(command, tmp_path, provider.environment, columns) as terminal,
    ):
        terminal.expect("line_39 = 39")
        seen.set()
        terminal.expect("[exit 0]")
        shown = terminal.text()
    assert CODE in shown and shown.count("line_39") == shown.count("Report") == shown.count("The end.") == 1
    assert "List<T>" in shown and "https://example.com/a" in shown and "Thinking" not in shown
    assert shown.count("话") == 30 and "…" not in shown
    rows = [line for line in shown.split("\n") if re.search(r" (1|22|n)$", line) and "=" not in line]
    assert len(rows) == 3 and len(set(map(cell_len, rows))) == 1


PROGRAM = """
import os, sys, time
from ferrule import Agent, tool
from ferrule.testing import ScriptedModel, call

@tool(read_only=True)
def slow() -> str:
    while not os.path.exists("seen"):
        time.sleep(0.02)
    print("printed", file=sys.stderr)
    return "宽" * 100

@tool(approval=True)
def ask() -> str:
    return input("Name? ")

Agent(ScriptedModel([call("slow"), call("ask"), "Roses,\\nviolets."]), tools=[slow, ask]).print_response("Hi")
"""


def test_print_response_shares_the_terminal_with_tools(tmp_path):
    with Terminal([sys.executable, "-c", PROGRAM], tmp_path, columns=40) as terminal:
        terminal.expect("Running")
        (tmp_path / "seen").touch()
        terminal.answer("y")
        terminal.expect("Name?")
        terminal.send("x")
        shown = terminal.expect("[exit 0]")
    assert shown.startswith(f"● slow()\nprinted\n  → {'宽' * 17} …\n")
    assert shown.endswith("Name? x\n  → x\nRoses,\nviolets.\n[exit 0]")


def test_control_sequences_stay_text(capsys):
    nasty = "a\x1b]0;title\x07\x9b2J\u202eb"

    def echo(text: str) -> str:
        return text

    Agent(ScriptedModel([call("echo", text=nasty), call(nasty), nasty]), tools=[echo]).print_response("Hi")
    drawn = io.StringIO()
    Console(file=drawn).print(
        render_markdown(f"{nasty} &#x202e; &#27; &#13; [x](&#x202e;)\n\n```\n{nasty}\n```")
    )
    for shown in (capsys.readouterr().out, drawn.getvalue()):
        assert "a␛]0;title" in shown and not re.search("[\x1b\x07\x9b\u202e\r]", shown)


def test_markdown_hides_nothing():
    drawn = io.StringIO()
    Console(file=drawn).print(render_markdown("<b>x</b> ![a](one.png)\n\n[1]: two.html\n\n```\nlast"))
    assert all(part in drawn.getvalue() for part in ("<b>x</b>", "one.png", "two.html", "last"))


def test_a_question_shows_what_a_clipped_preview_left_out():
    command = "a" * 500 + "hidden" + "b" * 500
    assert "hidden" in str(
        list(question_lines(Pending("1", "bash", {"command": command}, "approval", clip(command, 200))))
    )


def test_a_long_result_keeps_its_last_line():
    lines = [text for text, _ in result_lines(ToolMessage("\n".join(map(str, range(100))), "1"))]
    assert lines == ["  → 0", "    1", "    2", "    … 96 more lines", "    99"]


@pytest.mark.parametrize("filler", ["a line of a long file\n" * 1200, "x" * 5000], ids=["lines", "one line"])
def test_a_question_shows_what_a_shortened_diff_leaves_out(filler, tmp_path):
    write = call("write_file", path=str(tmp_path / "long.txt"), content=f"{filler}the last words")
    [question] = Agent(ScriptedModel([write]), tools=FileTools(tmp_path, approval=True)).run("go").pending
    shown = "\n".join(line for line, _ in question_lines(question))
    assert "the last words" not in question.preview
    assert "the last words" in shown and "+++ " in shown
