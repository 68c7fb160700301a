"""What only the Postgres store has: leases, migrations, a server that goes away, and passwords."""

import asyncio
import contextlib
import glob
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner

from ferrule import Agent, ConfigError, SessionBusy, Sessions, StoreError, tool
from ferrule.cli import main
from ferrule.journal.records import RunEnded, RunStarted
from ferrule.messages import HumanMessage
from ferrule.stores import open_store
from ferrule.testing import ScriptedModel
from tests.support.postgres import new_postgres_database, postgres_url  # noqa: F401
from tests.support.provider import Provider, call

psycopg = pytest.importorskip("psycopg", reason="install the postgres extra")


@pytest.fixture
def url(request):
    return request.getfixturevalue("postgres_url")


def plus(url, parameters):
    return f"{url}{'&' if '?' in url else '?'}{parameters}"


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def start(text="hi"):
    return RunStarted("r", [HumanMessage(text)])


def python(code, *args):
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", code, *map(str, args)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(command, text=True, **pipes)


def when_free(function, *args):
    deadline = time.monotonic() + 60
    while True:
        try:
            return function(*args)
        except SessionBusy:
            assert time.monotonic() < deadline
            time.sleep(0.05)


PAYER = """
import sys
from ferrule import Agent, SessionBusy
from ferrule.testing import ScriptedModel

def pay():
    print("paid", flush=True)

def reply(request):
    print("asked", flush=True)
    sys.stdin.readline()
    return [{"id": "c", "name": "pay", "args": {}}]

try:
    Agent(ScriptedModel(reply), tools=[pay], store=sys.argv[1]).run("go", "s")
except SessionBusy as error:
    print(error)
"""


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lease_runs_out_and_its_old_holder_can_do_nothing(url, how):
    with python(PAYER, plus(url, "lease_seconds=1")) as child:
        try:
            assert child.stdout.readline() == "asked\n"
            child.send_signal(how)
            heir = Agent(ScriptedModel(["Done."]), store=url)
            assert when_free(heir.resume, "s").content == "Done."
            records = heir.sessions.records("s")
        finally:
            child.send_signal(signal.SIGCONT)
        said = child.communicate("\n")[0]
    assert "paid" not in said
    assert ("lost its claim" in said) == (how == signal.SIGSTOP)
    assert heir.sessions.records("s") == records


@pytest.mark.parametrize("blocked", ["caller", "event loop"])
def test_a_lease_is_renewed_while_a_tool_blocks(url, blocked):
    def watch():
        ends, deadline = set(), time.monotonic() + 60
        while len(ends) < 3 and time.monotonic() < deadline:
            ends.update(sql(url, "SELECT lease_ends FROM ferrule_sessions"))
            time.sleep(0.05)
        return len(ends)

    async def watch_on_the_loop():
        return watch()

    watcher = tool(watch if blocked == "caller" else watch_on_the_loop, name="watch")
    model = ScriptedModel([[{"id": "c", "name": "watch", "args": {}}], "Done."])
    result = Agent(model, tools=watcher, store=plus(url, "lease_seconds=0.5")).run("go")
    assert result.messages[2].content == "3"


async def test_a_late_holder_goes_on_if_nobody_took_over_and_never_frees_its_heir(url):
    store = open_store(plus(url, "lease_seconds=3600"))
    old = await store.claim("s")
    sql(url, "UPDATE ferrule_sessions SET lease_ends = now()")
    await old.append(0, [start()])
    with pytest.raises(SessionBusy):
        await store.claim("s")
    sql(url, "UPDATE ferrule_sessions SET lease_ends = now()")
    heir = await store.claim("s")
    for refused in (old.append(1, [RunEnded("failed")]), old.delete()):
        with pytest.raises(SessionBusy, match="lost its claim"):
            await refused
    await old.release()
    await heir.append(1, [RunEnded("completed")])
    await heir.release()
    assert [info.status for info in await store.sessions()] == ["completed"]


async def test_a_cancelled_or_unused_claim_leaves_nothing(url):
    store = open_store(plus(url, "lease_seconds=3600&max_connections=1"))
    claiming = asyncio.create_task(store.claim("s"))
    await asyncio.sleep(0)
    claiming.cancel()
    await (await store.claim("other")).release()
    await store.sessions()
    assert sql(url, "SELECT name FROM ferrule_sessions") == []


async def test_a_title_with_nul_and_a_name_that_cannot_exist(url):
    store = open_store(url)
    claim = await store.claim("s")
    await claim.append(0, [first := start("a\0b")])
    await claim.release()
    assert await store.read("s") == [first]
    assert (await store.read("s\0"), await store.sessions("\ud800")) == ([], [])


def test_processes_that_start_together_migrate_once_and_exit_cleanly(url):
    code = """
import sys
from ferrule import Agent
from ferrule.testing import ScriptedModel
agent = Agent(ScriptedModel(["ok"]), store=sys.argv[1])
print(flush=True)
input()
agent.run("hi")
"""
    children = [python(code, url) for _ in range(4)]
    for child in children:
        child.stdout.readline()
    for child in children:
        print(file=child.stdin, flush=True)
    assert [(*child.communicate(), child.returncode) for child in children] == [("", "", 0)] * 4
    assert sql(url, "SELECT version FROM ferrule_migrations") == [(1,), (2,)]
    assert len(Sessions(url).list()) == 4


def test_reading_creates_nothing_and_newer_tables_are_refused(url):
    assert Sessions(url).list() == []
    assert sql(url, "SELECT to_regclass('ferrule_sessions')") == [(None,)]
    Agent(ScriptedModel(["ok"]), store=url).run("hi")
    sql(url, "INSERT INTO ferrule_migrations VALUES (99)")
    with pytest.raises(StoreError, match=r"format 99.*Upgrade Ferrule"):
        Sessions(plus(url, "application_name=later")).list()


def test_a_forked_child_has_its_own_connections(url):
    code = """
import os, sys
from ferrule import Agent
from ferrule.testing import ScriptedModel
agent = Agent(ScriptedModel(lambda request: str(len(request.messages))), store=sys.argv[1])
agent.run("one", "s")
if (child := os.fork()):
    os.waitpid(child, 0)
print(agent.run("more", "s").content)
"""
    assert python(code, url).communicate()[0].split() == ["3", "5"]


@pytest.mark.parametrize("lost", ["request", "answer"])
async def test_a_write_whose_commit_is_unknown_is_neither_lost_nor_doubled(url, lost):
    """A relay cuts the connection once at each kind of statement: before it arrives, or after it commits."""
    server = urlsplit(url)
    cuts = [b"ON CONFLICT (name)", b"first prompt", b"second prompt", b"token = NULL"]

    async def relay(client_in, client_out):
        server_in, server_out = await asyncio.open_connection(server.hostname, server.port or 5432)
        doomed = False

        async def answers():
            while (data := await server_in.read(1 << 16)) and not doomed:
                client_out.write(data)
            client_out.close()

        answering = asyncio.create_task(answers())
        while data := await client_in.read(1 << 16):
            if cuts and cuts[0] in data:
                doomed = cuts.pop(0)
                if lost == "request":
                    break
            server_out.write(data)
        server_out.close()
        await answering

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as proxy:
        address = f"{server.netloc.rpartition('@')[0]}@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        store = open_store(plus(url.replace(server.netloc, address), "sslmode=disable&lease_seconds=3600"))
        records = [start("first prompt"), RunEnded("completed"), start("second prompt")]
        claim = await store.claim("s")
        await asyncio.gather(claim.append(0, records[:2]), claim.append(2, records[2:]))
        await claim.release()
        assert (cuts, await store.read("s")) == ([], records)
        await (await store.claim("s")).release()
        store.close()


@pytest.fixture
def own_server():
    """A server that the test may stop. Yields its URL and a function that runs pg_ctl."""
    folders = [os.environ["PATH"], *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    if not (program := shutil.which("pg_ctl", path=os.pathsep.join(folders))):
        pytest.skip("install Postgres's server programs")
    user = "postgres" if os.getuid() == 0 else None  # Postgres refuses to run as root.
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        if user:
            shutil.chown(folder, user)
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()

        def control(*args):
            subprocess.run([program, "-s", "-D", "data", *args], user=user, cwd=folder, check=True)

        def pg_ctl(action):
            options = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
            control("-l", "log", "-m", "immediate", "-o", options, action)

        control("init", "-o", "-U postgres -A trust -E UTF8 --locale=C --no-sync")
        pg_ctl("start")
        yield f"postgresql://postgres@127.0.0.1:{port}/postgres", pg_ctl
        with contextlib.suppress(subprocess.CalledProcessError):
            pg_ctl("stop")


async def test_a_crash_of_the_server(own_server):
    url, pg_ctl = own_server
    patient, hasty = open_store(url), open_store(plus(url, "retry_seconds=0&lease_seconds=0.5"))
    waits, gives_up = await patient.claim("waits"), await hasty.claim("gives up")
    records = [start(), RunEnded("completed")]
    await waits.append(0, records[:1])
    await gives_up.append(0, records[:1])

    pg_ctl("stop")
    queued = waits.append(1, records[1:])
    with pytest.raises(StoreError, match=r"Cannot use the store postgresql://postgres@127\.0\.0\.1"):
        await gives_up.append(1, records[1:])
    await gives_up.release()
    pg_ctl("start")

    await queued
    await waits.release()
    assert await patient.read("waits") == records
    assert when_free(Agent(ScriptedModel(["Back."]), store=hasty).resume, "gives up").content == "Back."


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://me:hunter2@127.0.0.1:{port}/db",
        "postgres://me@127.0.0.1:{port}/db?password=hunter2&lease_seconds=5",
        "postgresql://me:a@hunter2@127.0.0.1:{port}/db",
        "postgresql://me:a/hunter2@127.0.0.1:{port}/db",
        "postgresql://me:hunter2%zz@127.0.0.1:{port}/db",
        "postgresql://me:hunter2@127.0.0.1:{port}/db?lease_seconds=soon",
        "postgresql://me:hunter2@127.0.0.1:{port}/db?lease=5",
        "postgresql:/me:hunter2@127.0.0.1:{port}/db",
        "postgresql+psycopg://me:hunter2@127.0.0.1:{port}/db",
        "host=127.0.0.1 port={port} password=hunter2",
    ],
)
def test_no_error_shows_a_password(form):
    with socket.socket() as closed, pytest.raises((ConfigError, StoreError)) as caught:
        closed.bind(("127.0.0.1", 0))
        store = open_store(form.format(port=closed.getsockname()[1]))
        assert "hunter2" not in repr(store)
        Sessions(store).list()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_the_hint_to_resume_shows_no_password(url, tmp_path, monkeypatch):
    parts = urlsplit(url)
    password = parts.password or "hunter,2"
    given = url if parts.password else plus(url.replace("@", f":{password}@", 1), f"password={password}")
    monkeypatch.chdir(tmp_path)
    with Provider([call("write_file", path="a", content="b")]) as provider:
        arguments = ["run", "go", "--tools", "files", "--ask", "all", "--store", given]
        result = CliRunner().invoke(main, arguments, env=provider.environment)
    assert f"--store postgresql://{parts.username}@{parts.hostname}" in result.output
    assert f":{password}@" not in result.output and "password=" not in result.output


def test_sessions_are_copied_from_sqlite_once(url, tmp_path):
    def delegate_once(name, **args):
        calls = [{"id": "c", "name": name, "args": args}]
        return ScriptedModel(lambda request: calls if len(request.messages) == 1 else "Done.")

    helper = Agent(delegate_once("pay"), name="helper", tools=tool(lambda: "paid", name="pay", approval=True))
    local = Agent(delegate_once("helper", task="pay"), tools=helper.as_tool(), store=tmp_path / "runs.db")
    paused = local.run("go", "a")
    local.run("go", "b")

    def copy(*names):
        result = CliRunner().invoke(
            main, ["sessions", "copy", *names, "--store", local.store.path, "--to", url]
        )
        return result.exit_code, result.output

    assert copy("a") == (0, "Copied: 1. Already there: 0. Not copied: 0.\n")
    assert local.replace(store=url).resume("a", {paused.pending[0].id: True}).content == "Done."
    assert copy() == (0, "Copied: 1. Already there: 1. Not copied: 0.\n")
    assert Sessions(url).records("b") == local.sessions.records("b")
    local.resume("a", {paused.pending[0].id: False})
    code, said = copy("a", "b", "c")
    assert (code, "'a' differs" in said, "no session 'c'" in said) == (1, True, True)
