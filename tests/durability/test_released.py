"""What version 0.1.0 stored opens whole, and its paused runs go on to the right result."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from ferrule import Sessions
from ferrule.toolkits import NoteTools
from ferrule.workflow import Workflow
from tests.durability.released import programs
from tests.support.postgres import new_postgres_database  # noqa: F401
from tests.support.processes import require_sandbox

RELEASED = Path(programs.__file__).parent


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    """A copy, in which the folder of the changed files is this test's own."""
    programs.effects.clear()
    folder = str(tmp_path / "folder")
    if request.param == "sqlite":
        path = shutil.copy(RELEASED / "sessions.db", tmp_path)
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute("UPDATE records SET record = replace(record, ?, ?)", (programs.FOLDER, folder))
        return path
    url = request.getfixturevalue("new_postgres_database")()
    import psycopg

    with psycopg.connect(url) as connection:
        connection.execute((RELEASED / "postgres.sql").read_text("utf-8").replace(programs.FOLDER, folder))
    return url


def test_every_session_is_listed_with_what_it_waits_for(store):
    sessions = Sessions(store)
    found = {info.id: (info.status, [q.id for q in sessions.pending(info.id)]) for info in sessions.list()}
    assert found == {
        "unknown": ("unfinished", []),
        "unknown node": ("unfinished", []),
        "delegate": ("paused", ["clerk-0/pay-1"]),
        "hand-off": ("paused", ["pay-1"]),
        "graph": ("paused", ["review#q2"]),
        "subgraph": ("paused", ["office/clerk/pay-1"]),
        "tool node": ("paused", ["tools/c"]),
        "workflow": ("paused", ["confirm"]),
        "files": ("completed", []),
    }


def test_a_paused_delegate(store):
    result = programs.delegating(store).resume("delegate", {"clerk-0/pay-1": True})
    assert (result.content, programs.effects) == ("Done: Done: paid 50", ["pay 50"])
    assert len(result.usage.parts) == 5


def test_a_paused_hand_off(store):
    result = programs.handing_off(store).resume("hand-off", {"pay-1": True})
    assert (result.content, programs.effects) == ("Done: paid 7", ["pay 7"])


def test_a_call_whose_outcome_is_unknown(store):
    agent = programs.shipping(store)
    (question,) = agent.resume("unknown").pending
    assert (question.reason, programs.effects) == ("unknown_outcome", [])
    assert agent.resume("unknown", {question.id: True}).content == "Done: shipped 2"


def test_a_graph_between_two_questions(store):
    graph = programs.asking(store)
    (question,) = graph.resume("graph", {"review#q2": "two"}).pending
    assert graph.resume("graph", {question.id: True})["log"] == ["one", "two", ("published", 1)]
    assert programs.effects == ["publish"]


def test_a_node_whose_outcome_is_unknown(store):
    graph = programs.asking(store)
    (question,) = graph.resume("unknown node").pending
    assert question.reason == "unknown_outcome"
    assert (graph.resume("unknown node", {question.id: False})["log"], programs.effects) == (["a", "b"], [])


def test_an_agent_paused_in_a_subgraph(store):
    result = programs.chatting(store).resume("subgraph", {"office/clerk/pay-1": True})
    said = [message.content for message in result["messages"]]
    assert said == ["Settle.", "", "shipped 1", "", "paid 50", "Done: paid 50"]
    assert programs.effects == ["pay 50"]


def test_a_paused_tool_node(store):
    result = programs.calling(store).resume("tool node", {"tools/c": True})
    assert (result["messages"][-1].content, programs.effects) == ("paid 9", ["pay 9"])


def test_a_paused_workflow_from_its_file(store):
    workflow = Workflow.load(RELEASED / "confirm.yaml", store=store)
    assert [*workflow.resume("workflow", {"confirm": "yes"})["confirm"].values()] == ["order 3: yes"]


def test_file_changes_are_taken_back(store, tmp_path):
    (folder := tmp_path / "folder").mkdir()
    (folder / "new.txt").write_text("new")
    (folder / "kept.txt").write_text("line after\n")
    Sessions(store).rewind("files")
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"kept.txt": "line before\n"}


async def test_notes(tmp_path):
    notes = NoteTools(shutil.copy(RELEASED / "notes.db", tmp_path))
    assert "The user lives in 北京." in (await notes["recall_notes"].execute(query="北京")).content


def test_a_file_that_cannot_be_upgraded_is_read_as_it_is(tmp_path):
    if sys.platform != "linux":
        pytest.skip("bubblewrap makes the read-only mount")
    require_sandbox(tmp_path)
    path = shutil.copy(RELEASED / "sessions.db", tmp_path)
    source = "import sys, ferrule; s = ferrule.Sessions(sys.argv[1]); print(len(s.list()), s.pending('hand-off')[0].id)"
    mounted = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", tmp_path, tmp_path]
    done = subprocess.run([*mounted, sys.executable, "-c", source, path], capture_output=True, text=True)
    assert done.stdout == "9 pay-1\n", done.stderr
