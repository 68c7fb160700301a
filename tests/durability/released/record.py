"""Wrote the files beside it. Run it only with version 0.1.0 (commit 7b92875) installed.

python record.py POSTGRES_URL
"""

import multiprocessing
import shutil
import subprocess
import sys
from pathlib import Path

import programs

from ferrule import Agent, Sessions
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import NoteTools

HERE = Path(__file__).parent


def crash_in_a_tool(store):
    programs.crashing.add("ship")
    programs.shipping(store).run("Ship order 2.", "unknown")


def crash_in_a_node(store):
    programs.crashing.add("publish")
    graph = programs.asking(store)
    result = graph.invoke({}, "unknown node")
    for answer in ("a", "b", True):
        result = graph.resume("unknown node", {result.pending[0].id: answer})


def record(store):
    for crash in (crash_in_a_tool, crash_in_a_node):
        process = multiprocessing.get_context("spawn").Process(target=crash, args=(store,))
        process.start()
        process.join()
    programs.delegating(store).run("Settle.", "delegate")
    programs.handing_off(store).run("Refund.", "hand-off")
    graph = programs.asking(store)
    graph.resume("graph", {graph.invoke({}, "graph").pending[0].id: "one"})
    programs.chatting(store).invoke({"messages": "Settle."}, "subgraph")
    programs.calling(store).invoke({"messages": "Pay."}, "tool node")
    programs.confirming(store).run(session="workflow")
    folder = Path(programs.FOLDER)
    folder.mkdir()
    (folder / "kept.txt").write_text("line before\n")
    programs.editing(store, folder).run("Edit.", "files")
    shutil.rmtree(folder)
    Sessions(store).store.close()


if __name__ == "__main__":
    record(HERE / "sessions.db")
    (HERE / "sessions.db-lock").unlink()
    record(sys.argv[1])
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", sys.argv[1]], text=True)
    statements = [line for line in dump.splitlines() if line and not line.startswith(("--", "\\", "SET "))]
    (HERE / "postgres.sql").write_text("\n".join(statements) + "\n")
    model = ScriptedModel([call("record_note", text="The user lives in 北京."), "Noted."])
    Agent(model, tools=NoteTools(HERE / "notes.db")).run("I live in 北京.")
    programs.confirming(None).save(HERE / "confirm.yaml")
