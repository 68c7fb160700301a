"""The file tools as an agent uses them."""

import asyncio
import os
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest

from ferrule import Agent
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import EditTool, FileTools, ReadTool, WriteTool
from ferrule.toolkits.files import seen

FILE = Path("f")


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


def agent(*replies, tools=None, **settings):
    return Agent(ScriptedModel([*replies, "Done."]), tools=tools or FileTools(), **settings)


def edit(old, new):
    return call("edit_file", path="f", old_str=old, new_str=new)


def results(run):
    return [message.content for message in run.messages if message.role == "tool"]


def test_two_edits_in_one_turn_are_both_kept():
    for _ in range(10):
        FILE.write_bytes(b"a=1\nb=1\n")
        agent([edit("a=1", "a=2"), edit("b=1", "b=2")]).run("Go.")
        assert FILE.read_bytes() == b"a=2\nb=2\n"


async def test_concurrent_runs_that_read_and_edit_one_file_lose_nothing():
    FILE.write_text("".join(f"<{n}>" for n in range(12)))
    agents = [agent(call("read_file", path="f"), edit(f"<{n}>", f"[{n}]")) for n in range(12)]
    await asyncio.gather(*(one.arun("Go.") for one in agents))
    assert FILE.read_text() == "".join(f"[{n}]" for n in range(12))


def test_single_tools_are_guarded_in_a_run():
    FILE.write_text("a a")
    calls = [call("write_file", path="../x", content=""), call("read_file", path="../x"), edit("a", "b")]
    written, read, edited = results(agent(calls, tools=[ReadTool(), WriteTool(), EditTool()]).run("Go."))
    assert "outside" in written and "outside" in read and "2 matches" in edited
    assert FILE.read_text() == "a a" and not os.path.exists("../x")


def test_each_session_is_held_to_what_it_read():
    FILE.write_text("first")
    store = "../sessions.db"
    agent(call("read_file", path="f"), store=store).run("Read.", session="slow")
    rewrite = [call("read_file", path="f"), call("write_file", path="f", content="second")]
    agent(*rewrite, store=store).run("Write.", session="quick")
    late = agent(call("write_file", path="f", content="late"), store=store).run("Write.", session="slow")
    assert "changed since you read it" in results(late)[-1]
    assert FILE.read_text() == "second"


def test_an_unnamed_session_leaves_nothing_in_memory():
    FILE.write_text("x")
    run = agent(call("read_file", path="f")).run("Go.")
    assert results(run) == ["1|x"]
    assert run.session not in seen._sessions


def test_an_approval_shows_the_diff():
    FILE.write_text("a=1\n")
    careful = agent(edit("a=1", "a=2"), tools=FileTools(approval="write"))
    paused = careful.run("Go.")
    assert paused.pending[0].preview.endswith("-a=1\n+a=2") and FILE.read_text() == "a=1\n"
    careful.resume(paused.session, decisions={paused.pending[0].id: True})
    assert FILE.read_text() == "a=2\n"


def test_a_rewind_restores_the_files_and_the_store_stays_out_of_reach():
    FILE.write_bytes(b"a=1\r\n")
    Path("old").write_bytes(b"\0\xff")
    calls = [edit("1", "2"), call("delete_file", path="old"), call("write_file", path="new", content="x")]
    worker = agent([*calls, call("delete_file", path="s.db")], store="s.db")
    assert "session store" in results(worker.run("Go.", session="s"))[-1]
    assert len(worker.sessions.rewind("s").restored) == 3
    assert (FILE.read_bytes(), Path("old").read_bytes()) == (b"a=1\r\n", b"\0\xff")
    assert not os.path.exists("new")


@pytest.mark.parametrize(
    "change", [call("write_file", path="f", content="new"), call("delete_file", path="f")]
)
@pytest.mark.parametrize("line", [b"a line that is long enough to be clipped\n", b"\r\n"])
def test_an_approval_lapses_when_an_unshown_part_of_the_file_changes(change, line):
    FILE.write_bytes(line * 2000)
    careful = agent(change, approval=True)
    paused = careful.run("Go.")
    FILE.write_bytes(later := line * 1999 + line.replace(b"long", b"LONG").replace(b"\r", b""))
    assert careful.resume(paused.session, {paused.pending[0].id: True}).status == "paused"
    assert FILE.read_bytes() == later


def test_resuming_removes_the_copy_that_a_killed_edit_left(tmp_path):
    FILE.write_text("a=1")
    store = str(tmp_path / "store.db")
    code = f"""
import os
from ferrule import Agent
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import FileTools
os.replace = lambda *_: os.kill(os.getpid(), 9)
model = ScriptedModel([call("edit_file", path="f", old_str="1", new_str="2")])
Agent(model, tools=FileTools(), store={store!r}).run("Go.", session="s")
"""
    subprocess.run([sys.executable, "-c", code])
    assert len(os.listdir()) == 2
    assert agent(store=store).resume("s").status == "paused"
    assert (os.listdir(), FILE.read_text()) == (["f"], "a=1")


def test_a_kill_while_a_hard_link_is_overwritten_loses_no_content(tmp_path):
    FILE.write_text("old, and longer")
    os.link(FILE, tmp_path / "other name")
    store = str(tmp_path / "store.db")
    code = f"""
import os, shutil
from ferrule import Agent
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import FileTools
shutil.copyfileobj = lambda source, target, _: (os.write(target.fileno(), b"n"), os.kill(os.getpid(), 9))
model = ScriptedModel([call("write_file", path="f", content="new")])
Agent(model, tools=FileTools(), store={store!r}).run("Go.", session="s")
"""
    subprocess.run([sys.executable, "-c", code])
    (question,) = agent(store=store).resume("s").pending
    (rescued,) = Path().glob(".ferrule-*")
    assert (FILE.read_text(), rescued.read_text()) == ("nld, and longer", "new")
    assert "partly written" in question.preview and rescued.name in question.preview


def test_several_edits_in_one_call_are_all_made_or_none():
    FILE.write_bytes(b"a=1\r\nb=1\r\nc=1\r\n")

    def edits(*others):
        more = [{"old_str": old, "new_str": new} for old, new in others]
        return call("edit_file", path="f", old_str="b=1", new_str="b=22", more_edits=more)

    worker = agent(edits(("x", "y")), edits(("1\nc", "")), edits(("c=1", "c=3"), ("a=1", "a=0")))
    missing, overlapping, made = results(worker.run("Go.", session="s"))
    assert "Edit 2 of 2" in missing and "overlap" in overlapping and "-a=1\n-b=1\n-c=1\n+a=0" in made
    assert FILE.read_bytes() == b"a=0\r\nb=22\r\nc=3\r\n"
    worker.sessions.rewind("s")
    assert FILE.read_bytes() == b"a=1\r\nb=1\r\nc=1\r\n"


def test_a_name_in_another_unicode_form_is_found():
    stored = Path(unicodedata.normalize("NFD", "자료/보고서.txt"))
    stored.parent.mkdir()
    stored.write_text("old")
    calls = call("write_file", path="자료/보고서.txt", content="new"), call("glob", pattern="**/보고*")
    assert results(agent(*calls).run("Go."))[1] == str(stored)
    assert (stored.read_text(), len(os.listdir())) == ("new", 1)


def test_results_say_what_really_happened():
    Path("src").mkdir()
    Path("src/a.py").write_text("old\n")
    calls = call("glob", pattern="*.py"), call("write_file", path="src/a.py", content="new\n")
    unmatched, overwritten = results(agent(*calls).run("Go."))
    assert "**/*.py" in unmatched and ".gitignore" not in unmatched
    assert "had not read it" in overwritten and "-old\n+new" in overwritten
