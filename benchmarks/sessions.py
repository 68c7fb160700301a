"""What a turn costs as a session grows, and what listings cost as a store fills.

python benchmarks/sessions.py [--postgres URL]    # the URL of an empty database
"""

import argparse
import asyncio
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import httpx
from msgspec.structs import replace

from ferrule import Agent, KeepLast, Media, tool
from ferrule.journal.records import RunStarted
from ferrule.messages import AIMessage, HumanMessage, Usage
from ferrule.server import create_app
from ferrule.stores import open_store

SESSIONS = 500_000
PICTURE = Media("image/png", b"\x89PNG" + bytes(500_000))
COPY_SESSIONS = """
    WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
    INSERT INTO {prefix}sessions (name, title, status, length, created, updated)
    SELECT name || '-' || n, title, status, length, created, updated - n FROM numbers, {prefix}sessions
    WHERE name = '{name}'"""
COPY_RECORDS = """
    INSERT INTO {prefix}records SELECT copy.id, position, record
    FROM {prefix}sessions copy, {prefix}sessions first JOIN {prefix}records ON session = first.id
    WHERE first.name = '{name}' AND copy.name LIKE '{name}-%'"""


class Model:
    def __init__(self, context_window=None):
        self.context_window = context_window

    async def generate(self, request, emit):
        if request.messages[-1].content == "Pay.":
            return AIMessage("", [{"id": "1", "name": "pay", "args": {}}])
        return AIMessage("A reply of ordinary length. " * 10, usage=Usage(900, 70, model="openai:gpt-6-luna"))


@tool(approval=True)
def pay() -> str:
    return "Paid."


async def median_ms(work, clock, times=60):
    samples = []
    for _ in range(times):
        began = clock()
        await work()
        samples.append((clock() - began) * 1000)
    return statistics.median(samples)


def client_of(agent):
    transport = httpx.ASGITransport(create_app({"a": agent}))
    return httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1")


async def fill(agent, session, turns, pictures):
    """Copies of one turn, and then a real one, which reads them all once."""
    await agent.arun("Hello.", session=session)
    _, *rest = await agent.store.read(session)
    claim, position = await agent.store.claim(session), 1 + len(rest)
    for first in range(1, turns, 1000):
        records = []
        for turn in range(first, min(first + 1000, turns)):
            prompt = HumanMessage("A question. " * 10, (PICTURE,) if turn <= pictures else ())
            records += [RunStarted(f"r{turn}", [prompt]), *(replace(one) for one in rest[1:])]
        await claim.append(position, records)
        position += len(records)
    await claim.release()
    await agent.arun("Hello.", session=session)


async def turns(location):
    print(
        "| Milliseconds of CPU a turn | 200 turns | 20,000 turns | 20,000, and 50 old images |\n|---|---|---|---|"
    )
    for label, window, hooks in (
        ("`KeepLast(40)`", None, [KeepLast(40)]),
        ("Compaction at 8,000 tokens", 8000, []),
    ):
        direct, served = [], []
        for count, pictures in ((200, 0), (20_000, 0), (20_000, 50)):
            session = f"long {window} {count} {pictures}"

            def agent(window=window, hooks=hooks):
                return Agent(Model(window), hooks=hooks, store=open_store(location))

            await fill(agent(), session, count, pictures)
            one, body = agent(), {"prompt": "Hello.", "session": session}
            direct.append(await median_ms(lambda: one.arun(**body), time.process_time))  # noqa: B023
            async with client_of(agent()) as client:
                served.append(await median_ms(lambda: post(client, body), time.process_time))  # noqa: B023
        for name, row in ((label, direct), (f"{label}, served", served)):
            print(f"| {name} | " + " | ".join(f"{ms:.1f}" for ms in row) + " |")


async def post(client, body):
    (await client.post("/v1/agents/a/runs", json=body)).raise_for_status()


def copy_sessions(location, name, count):
    is_file = isinstance(location, Path)
    if is_file:
        connection = sqlite3.connect(location, isolation_level=None)
    else:
        import psycopg

        connection = psycopg.connect(location, autocommit=True)
    with closing(connection):
        for sql in (COPY_SESSIONS, COPY_RECORDS):
            connection.execute(sql.format(prefix="" if is_file else "ferrule_", name=name, count=count))
        if not is_file:
            connection.execute("ANALYZE")  # As autovacuum would have by now.


async def listings(location):
    agent = Agent(Model(), tools=pay, store=location)
    await agent.arun("Hello.", session="done")
    await agent.arun("Pay.", session="waits")
    copy_sessions(location, "done", SESSIONS - 1000)
    copy_sessions(location, "waits", 1000)
    print(f"\n| Among {SESSIONS:,} sessions | Milliseconds |\n|---|---|")
    print(
        f"| `sessions.list(20)` | {await median_ms(lambda: agent.sessions.alist(20), time.perf_counter):.1f} |"
    )
    async with client_of(agent) as client:
        for label, path in (
            ("20 sessions, served", "sessions?limit=20"),
            ("20 approvals, served", "approvals?limit=20"),
            ("100 records of 60,000, served", "sessions/long None 20000 0/records?after=30000&limit=100"),
        ):

            async def get(path=path):
                assert len((await client.get(f"/v1/{path}")).json()) in (20, 100)

            print(f"| {label} | {await median_ms(get, time.perf_counter):.1f} |")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres")
    with tempfile.TemporaryDirectory() as folder:
        location = parser.parse_args().postgres or Path(folder) / "runs.db"
        await turns(location)
        await listings(location)


asyncio.run(main())
