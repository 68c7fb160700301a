import asyncio
import contextlib
import sqlite3
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

import pytest

from ferrule import Agent, SessionBusy, Sessions, StoreError, tool
from ferrule.graph import START, MessagesState, StateGraph
from ferrule.messages import AIMessage
from ferrule.runtime.protected import protect_key
from ferrule.sessions import read_export
from ferrule.testing import ScriptedModel, call
from tests.support.processes import require_sandbox

PRELUDE = "import sys, time\nfrom ferrule import *\nfrom ferrule.testing import *\n"


def child(source, path):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(source), str(path)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def agent_on(path):
    return Agent(ScriptedModel(lambda request: "ok"), store=path)


def alter(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


def test_a_live_process_keeps_its_claim_and_a_dead_one_loses_it_at_once(path):
    with child(
        """
        def hold(): print("holding", flush=True); time.sleep(150)
        Agent(ScriptedModel([call("hold")]), tools=hold, store=sys.argv[1]).run("go", "s")
        """,
        path,
    ) as holder:
        try:
            assert holder.stdout.readline() == "holding\n"
            with pytest.raises(SessionBusy):
                agent_on(path).run("me too", "s")
            assert agent_on(path).run("elsewhere", "other").content == "ok"
        finally:
            holder.kill()
    assert "outcome unknown" in agent_on(path).run("What happened?", "s").messages[2].content


def test_processes_that_start_together_share_a_new_file(path):
    source = "[Agent(ScriptedModel(['ok']), store=sys.argv[1]).run('go') for _ in range(10)]"
    for process in [child(source, path) for _ in range(4)]:
        assert process.communicate() == ("", None) and process.returncode == 0
    assert len(Sessions(path).list()) == 40


async def test_a_locked_file_does_not_block_the_event_loop(path):
    agent = agent_on(path)
    await agent.arun("first")
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        task = asyncio.create_task(agent.arun("second"))
        await asyncio.sleep(0.1)
        assert not task.done()
        other.execute("COMMIT")
    assert (await task).content == "ok"


def test_a_run_alone_on_its_loop_waits_for_a_lock_without_blocking_it(path):
    async def main():
        agent = agent_on(path)
        await agent.arun("first", "s")
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            asyncio.get_running_loop().call_later(0.1, other.execute, "COMMIT")
            await agent.arun("second", "s")
        return await agent.arun("third", "s")

    asyncio.run(main())
    assert [message.content for message in Sessions(path).messages("s")][::2] == ["first", "second", "third"]


def test_an_endless_graph_alone_on_its_loop_can_be_timed_out(path):
    async def spin(state):
        return {}

    graph = StateGraph(MessagesState)
    graph.add_node("spin", spin)
    graph.add_edge(START, "spin")
    graph.add_edge("spin", "spin")

    async def main():
        async with asyncio.timeout(0.2):
            await graph.compile(store=path, max_steps=10**9).ainvoke({"messages": []})

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    assert [session.status for session in Sessions(path).list()] == ["cancelled"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a file size limit")
def test_on_a_full_disk_no_call_runs_unrecorded_and_the_session_resumes(path):
    out, _ = child(
        """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
        def act(text: str): print("ran")
        try:
            Agent(ScriptedModel([call("act", text="x" * 150_000)]), tools=act, store=sys.argv[1]).run("go", "s")
        except StoreError as error:
            print(error)
        """,
        path,
    ).communicate()
    assert out.startswith("Cannot use the store") and "full" in out
    assert [message.content for message in agent_on(path).resume("s").messages] == ["go", "ok"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("my notes\n" * 100), "not a SQLite file"),
        (lambda path: path.write_bytes(path.read_bytes()[:4096] + b"\x07" * 12288), "corrupt"),
        (lambda path: alter(path, "PRAGMA user_version = 99"), "newer Ferrule"),
        (lambda path: alter(path, "PRAGMA application_id = 0"), "another program's database"),
        (lambda path: alter(path, "UPDATE records SET record = '{' WHERE position = 1"), "corrupt"),
        (lambda path: alter(path, "DELETE FROM records WHERE position = 1"), "records are missing"),
        (lambda path: alter(path, """UPDATE records SET record = '{"type":"new","v":3}'"""), "newer Ferrule"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_and_left_alone(path, spoil, message):
    first = agent_on(path)
    first.run("hi", "s")
    first.store.close()
    spoil(path)
    before = path.read_bytes()
    second = agent_on(path)
    with pytest.raises(StoreError, match=message):
        second.run("again", "s")
    second.store.close()
    assert path.read_bytes() == before


def test_a_folder_is_no_store(tmp_path):
    with pytest.raises(StoreError, match="Check the path"):
        agent_on(tmp_path).run("hi")


def stored_bytes(path):
    return b"".join(file.read_bytes() for file in path.parent.iterdir())


def test_deleting_really_removes_the_data(path):
    agent = agent_on(path)
    agent.run("keep this", "kept")
    agent.run("my-diagnosis " * 2000, "private-name")
    assert b"my-diagnosis" in stored_bytes(path)
    agent.sessions.delete("private-name")
    assert b"my-diagnosis" not in stored_bytes(path) and b"private-name" not in stored_bytes(path)
    assert agent.sessions.messages("kept")[0].content == "keep this"


def test_the_file_is_private_and_holds_no_key_or_deps(path):
    protect_key("sk-live-0123456789")
    agent_on(path).run("my key is sk-live-0123456789", deps={"password": "hunter2"})
    assert b"sk-live" not in stored_bytes(path) and b"hunter2" not in stored_bytes(path)
    assert sys.platform == "win32" or path.stat().st_mode & 0o777 == 0o600


def test_reading_creates_nothing(path):
    assert Sessions(path).list() == []
    assert list(path.parent.iterdir()) == []


def test_size_is_linear_in_the_steps(tmp_path):
    def size(steps):
        model = ScriptedModel([call("read")] * steps + ["ok"])
        agent = Agent(
            model, tools=tool(lambda: "x" * 500, name="read"), max_steps=999, store=tmp_path / f"{steps}"
        )
        return len(agent.sessions.export(agent.run("go").session))

    assert size(100) < size(25) * 4.1


def test_format_1_stays_readable():
    records = read_export(Path(__file__).with_name("format-1.jsonl"))
    assert len({record.type for record in records}) == 12


@pytest.mark.parametrize("run_id", [17, uuid.UUID(int=1)])
def test_a_run_id_of_any_type_makes_a_retry_safe(path, run_id):
    agent = Agent(ScriptedModel(["once"]), store=path)
    assert [agent.run("go", "s", run_id=run_id).content for _ in range(2)] == ["once", "once"]


def test_a_record_that_could_not_be_read_back_is_not_written(path):
    with pytest.raises(StoreError, match="cannot be stored"):
        Agent(ScriptedModel([AIMessage("ok", finish="whatever")]), store=path).run("go", "s")
    assert agent_on(path).resume("s").content == "ok"


@pytest.mark.parametrize("beside", [(), ("-wal",), ("-wal", "-shm")], ids=["closed", "log", "in use"])
def test_a_store_on_a_read_only_mount_is_listed_read_and_copied(path, tmp_path, beside):
    if sys.platform != "linux":
        pytest.skip("bubblewrap makes the read-only mount")
    require_sandbox(tmp_path)
    agent = agent_on(path)
    agent.run("Hello", "s")
    if not beside:
        agent.store.close()
    (mount := tmp_path / "back up?").mkdir()
    subprocess.run(["cp", *(f"{path}{suffix}" for suffix in ("", *beside)), mount], check=True)
    source = """
        from ferrule.cli.sessions import copy
        sessions = Sessions(sys.argv[1])
        print([info.id for info in sessions.list()], sessions.records("s")[0].messages[0].content)
        try:
            sessions.delete("s")
        except StoreError as error:
            print(error)
        copy(["--store", sys.argv[1], "--to", sys.argv[2]])
    """
    python = [sys.executable, "-c", PRELUDE + textwrap.dedent(source), mount / path.name, tmp_path / "new.db"]
    command = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", mount, mount, *python]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.startswith("['s'] Hello") and "read-only folder" in done.stdout, done.stderr
    assert Sessions(tmp_path / "new.db").records("s") == agent.sessions.records("s")
