"""The conformance suite: what every store must do."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from ferrule import Agent, Media, SessionBusy, StoreError
from ferrule.journal.records import ModelReplied, RunEnded, RunStarted
from ferrule.messages import AIMessage, HumanMessage, Usage
from ferrule.stores import open_store
from ferrule.testing import ScriptedModel
from tests.support.postgres import new_postgres_database, postgres_url  # noqa: F401


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "postgres":
        return open_store(request.getfixturevalue("postgres_url"))
    return open_store({"memory": None, "sqlite": tmp_path / "new folder" / "runs.db"}[request.param])


def start(text="hi"):
    return RunStarted("r", [HumanMessage(text)])


async def write(store, session, *records):
    claim = await store.claim(session)
    await claim.append(0, records)
    await claim.release()


async def test_records_come_back_as_written(store):
    call = {
        "id": "c",
        "name": "f",
        "args": {"big": 2**70, "text": "한글 \0 '\"", "no": None},
        "extra": {"s": "=="},
    }
    records = [
        RunStarted("r", [HumanMessage("look", (Media("image/png", b"\0\xff"),))]),
        ModelReplied(AIMessage("x" * 3_000_000, [call], usage=Usage(1, 2), native={"chat": {"a": [1.5]}})),
        RunEnded("paused"),
    ]
    await write(store, "it's; 一 %_", *records)
    assert await store.read("it's; 一 %_") == records
    assert await store.read("it's; 一 %_", 2) == records[2:]
    assert await store.read("unknown") == []


async def test_an_append_at_the_wrong_position_writes_nothing(store):
    claim = await store.claim("s")
    await claim.append(0, [start()])
    for position in (0, 2):
        with pytest.raises(StoreError, match="nothing was written"):
            await claim.append(position, [RunEnded("failed"), RunEnded("failed")])
    await claim.release()
    assert len(await store.read("s")) == 1


async def test_queued_appends_land_in_order_even_if_nobody_waits(store):
    claim = await store.claim("s")
    for position in range(50):
        asyncio.ensure_future(claim.append(position, [start(str(position))])).cancel()
    await claim.release()
    assert [record.messages[0].content for record in await store.read("s")] == list(map(str, range(50)))


async def test_one_claim_at_a_time(store):
    first, other = await store.claim("s"), await store.claim("other")
    with pytest.raises(SessionBusy):
        await store.claim("s")
    await first.release()
    second = await store.claim("s")
    await first.release()  # A late second release must not free the new holder's claim.
    with pytest.raises(SessionBusy):
        await store.claim("s")
    await second.release()
    await other.release()


async def test_listing(store):
    assert await store.sessions() == []
    await write(store, "a_1", start("first\nprompt"), RunEnded("completed"))
    await write(store, "a_1~3", start())
    await write(store, "ab1", start())
    latest, oldest = await store.sessions()
    assert (latest.id, latest.status) == ("ab1", "unfinished")
    assert (oldest.id, oldest.title, oldest.status, oldest.records) == ("a_1", "first prompt", "completed", 2)
    assert [info.id for info in await store.sessions("a_", nested=True)] == ["a_1~3", "a_1"]
    assert [info.id for info in await store.sessions(limit=1)] == ["ab1"]


async def test_listing_by_status(store):
    for name, status in [("a1", "paused"), ("a1~1", "paused"), ("b1", "paused"), ("a2", "completed")]:
        await write(store, name, start(), RunEnded(status))
    await write(store, "a3", start())

    async def names(*prefix, **filters):
        return [info.id for info in await store.sessions(*prefix, **filters)]

    assert await names(status="paused") == ["b1", "a1"]
    assert await names(status="paused", limit=1) == ["b1"]
    assert await names("a", status="paused", nested=True) == ["a1~1", "a1"]
    assert await names(status="unfinished") == ["a3"]
    assert await names(status="failed") == await names(status="") == []


async def test_deleting(store):
    await write(store, "s", start())
    await write(store, "other", start())
    claim = await store.claim("s")
    await claim.delete()
    await claim.release()
    assert (await store.read("s"), [info.id for info in await store.sessions()]) == ([], ["other"])


def test_many_threads_and_event_loops(store):
    agent = Agent(ScriptedModel(lambda request: str(len(request.messages))), store=store)

    def converse(number):
        agent.run("one", f"s{number}")
        return asyncio.run(agent.arun("two", f"s{number}")).content

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(converse, range(24))) == ["3"] * 24
