"""A turn reads what its model is sent, and behaves as if it had read everything."""

# ruff: noqa: F811 (fixtures are imported by name)

import dataclasses
import pickle
import random
import time
from datetime import timedelta

import pytest

from ferrule import Agent, ConfigError, Hook, KeepLast, Media, RunContext, SessionNotFound, tool
from ferrule.journal.queries import read_between, read_recent, session_info, sessions_of, taken_back
from ferrule.journal.records import RunEnded, RunStarted
from ferrule.journal.store import live_records
from ferrule.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from ferrule.sessions import Sessions
from ferrule.stores import MemoryStore
from ferrule.testing import replay
from tests.durability.test_stores import store, write  # noqa: F401
from tests.support.postgres import new_postgres_database, postgres_url  # noqa: F401

PICTURE = Media("image/png", b"\x89PNG" + bytes(2000))


class PlainStore:
    """A store of the user's own, with only the three methods that the manual asks for."""

    def __init__(self):
        inner = MemoryStore()
        self.durable, self.claim, self.read, self.sessions = True, inner.claim, inner.read, inner.sessions


class Model:
    """Calls the tool that a prompt names, always under the same id, and then answers."""

    def __init__(self, context_window=None):
        self.context_window, self.sent = context_window, []

    async def generate(self, request, emit):
        self.sent.append(
            [(message.role, message.content.partition("call_id")[0]) for message in request.messages]
        )
        last = request.messages[-1]
        name, _, id = last.content.partition(" ")
        if isinstance(last, HumanMessage) and name in [tool.name for tool in request.tools]:
            return AIMessage(
                "", [{"id": "c", "name": name, "args": {"call_id": id} if name == "read_result" else {}}]
            )
        return AIMessage(last.content[:40] if isinstance(last, ToolMessage) else "Noted.")


def count(context: RunContext) -> str:
    context.state["count"] = context.state.get("count", 0) + 1
    return f"{context.state['count']} " + "and so on " * 30


@tool(approval=True)
def pay() -> str:
    return "Paid."


def agent_on(store, *hooks, window=None):
    return Agent(Model(window), tools=[count, pay], store=store, hooks=hooks)


def talk(agent, turns):
    for turn in range(turns):
        result = agent.run(f"count {turn}", session="s")
    return result


def records_read(store, monkeypatch):
    seen = []

    def watch(name):
        original = getattr(store, name)

        async def watched(*args):
            found = await original(*args)
            seen.extend(found[1] if name == "read_from_bookmark" else found)
            return found

        monkeypatch.setattr(store, name, watched)

    for name in ("read", "read_between", "read_from_bookmark"):
        watch(name)
    return seen


@pytest.mark.parametrize("bound", [{"hooks": [KeepLast(8)]}, {"window": 1500}])
def test_a_turn_reads_only_the_end_of_a_long_session(store, bound, monkeypatch):
    def agent():
        return agent_on(store, *bound.get("hooks", ()), window=bound.get("window"))

    talk(agent(), 80)
    seen = records_read(store, monkeypatch)
    result = agent().run("count", session="s", run_id="new")
    assert result.content.startswith("81 ") and len(result.new_messages) == 4
    assert len({id(record) for record in seen}) < 220 and len(Sessions(store).records("s")) > 560
    assert result.messages == Sessions(store).messages("s") and len(result.messages) == 81 * 4


def test_images_that_are_no_longer_sent_are_not_read(store, monkeypatch):
    agent = agent_on(store, KeepLast(2))
    for prompt in (["Look.", PICTURE], "One.", "Two.", "Three."):
        agent.run(prompt, session="s")
    seen = records_read(store, monkeypatch)
    result = agent.run("Four.", session="s")
    assert seen and not any(one.messages[0].media for one in seen if isinstance(one, RunStarted))
    assert result.messages[0].media == (PICTURE,)


@pytest.mark.parametrize("seed", range(6))
def test_the_model_is_sent_the_same_as_from_a_store_that_keeps_no_bookmarks(seed):
    def converse(store):
        chance = random.Random(seed)
        agent = agent_on(store, *[KeepLast(seed**2 + 2)][: seed % 2], window=None if seed % 2 else 1500)
        for turn in range(150):
            action = chance.choices(["count", "say", "pay", "system", "rewind"], [8, 4, 2, 1, 1])[0]
            if action == "rewind" and turn > 10:
                for _ in range(chance.choice([1, 2, 9])):
                    agent.sessions.rewind("s")
                continue
            prompt = [SystemMessage(f"Rule {turn}."), "Hello."] if action == "system" else f"{action} {turn}"
            result = agent.run(prompt, session="s", keep_pending=chance.random() < 0.3)
            if result.pending and chance.random() < 0.6:
                agent.resume("s", {question.id: True for question in result.pending})
        return agent.model.sent, agent.sessions.state("s")

    assert converse(MemoryStore()) == converse(PlainStore())


def test_an_agent_that_sends_more_gets_the_whole_history(store):
    talk(agent_on(store, KeepLast(4)), 25)
    seen = []

    class Outer(Hook):
        async def around_model(self, request, context, proceed):
            seen.append(len(request.messages))
            return await proceed(request)

    agent_on(store, Outer(), KeepLast(4)).run("Hello.", session="s")
    unbounded = agent_on(store)
    unbounded.run("Hello.", session="s")
    assert (seen, len(unbounded.model.sent[0])) == ([101], 103)


@pytest.mark.parametrize("run_id", ["early", 'é"' * 100])
def test_ids_from_before_the_bookmark_stay_taken(store, run_id):
    agent = agent_on(store, KeepLast(4))
    first = agent.run("pay", session="s", run_id=run_id).pending[0].id
    talk(agent, 25)
    with pytest.raises(ConfigError, match="other runs since"):
        agent.run("pay", session="s", run_id=run_id)
    assert agent.run("pay", session="s").pending[0].id != first


def test_the_model_can_page_through_a_result_from_before_the_bookmark(store):
    agent = agent_on(store, window=1500)
    talk(agent, 60)
    assert agent.run("read_result c", session="s").content.startswith("1 and so on")


def test_a_result_can_be_copied_and_says_when_its_older_messages_are_gone(store):
    agent = agent_on(store, KeepLast(4))
    assert len(pickle.loads(pickle.dumps(talk(agent, 25))).messages) == 100
    assert len(dataclasses.replace(talk(agent, 1), content="Other.").messages) == 104
    result = talk(agent, 1)
    agent.sessions.delete("s")
    assert talk(agent, 1).content.startswith("1 ")
    with pytest.raises(SessionNotFound, match="deleted"):
        _ = result.messages


@pytest.mark.parametrize("bookmark", ["", '{"version": 99}'])
async def test_a_bookmark_that_cannot_be_used_is_passed_over(store, bookmark):
    await write(store, "s", RunStarted("a", []), RunEnded("completed"), RunStarted("b", []))
    await store.set_bookmark("s", 2, bookmark)
    assert await read_recent(store, "s") == await store.read("s")


@pytest.mark.parametrize("is_plain", [False, True])
async def test_queries_agree_with_reading_everything(store, is_plain):
    store = PlainStore() if is_plain else store
    agent = agent_on(store)
    for step in ["run", "run", "run", "back", "run", "back", "back", "run"]:
        await (
            agent.arun("count", session="s", user='mi"na') if step == "run" else agent.sessions.arewind("s")
        )
    await agent.arun('"user":"other"', session="s2", user="mi")
    records, spans = await store.read("s"), await taken_back(store, "s")
    counted = [at for at in range(len(records)) if not any(at in span for span in spans)]
    assert counted == [at for at, _ in live_records(records)]
    assert await read_between(store, "s", 3, 9) == records[3:9]
    assert (await session_info(store, "s")).records == len(records) and await session_info(store, "") is None
    assert [await sessions_of(store, user) for user in ('mi"na', "mi", "other")] == [["s"], ["s2"], []]


async def test_listing_by_owner_and_status(store):
    for at, name in enumerate(["a:1", "a:2", "ab:1", "a", "a:1~3", "a:b:1"]):
        await write(store, name, RunStarted("r", []), RunEnded("paused" if at % 2 else "completed", at=at))

    async def names(*args, **options):
        return [info.id for info in await store.sessions(*args, **options)]

    assert await names("a:") == ["a:b:1", "a:2", "a:1"]
    assert await names("a:", status="paused", limit=1) == await names("a:b:") == ["a:b:1"]
    assert await names("a:", status="completed", nested=True) == ["a:1~3", "a:1"]
    assert await names(limit=3) == ["a:b:1", "a", "ab:1"]


async def test_pruning_deletes_only_old_sessions_that_nobody_waits_on(store):
    old = time.time() - 40 * 86400
    for name, status, at in [
        *((f"old {n}", "completed", old) for n in range(70)),
        ("old 0~1", "completed", old),
        ("held", "failed", old),
        ("paused", "paused", old),
        ("new", "completed", time.time()),
    ]:
        await write(store, name, RunStarted("r", []), RunEnded(status, at=at))
    sessions, month, claim = Sessions(store), timedelta(days=30), await store.claim("held")
    assert len(await sessions.aprune(month, dry_run=True)) == 71
    assert sorted(await sessions.aprune(month)) == sorted(f"old {n}" for n in range(70))
    assert {info.id for info in await store.sessions(nested=True)} == {"held", "paused", "new"}
    await claim.release()
    assert sorted(await sessions.aprune(month, waiting=True)) == ["held", "paused"]
    with pytest.raises(ConfigError, match="timedelta"):
        await sessions.aprune(30)


def test_a_long_session_can_be_replayed():
    agent = agent_on(None, KeepLast(4))
    talk(agent, 30)
    agent.resume("s", {agent.run("pay", session="s").pending[0].id: True})
    assert replay(agent, "s").content == "Paid."


def test_a_session_that_was_compacted_after_a_hand_off_can_be_replayed():
    second = Agent(Model(600), name="second", tools=count, instructions="Count.")
    first = Agent(Model(), name="first", tools=second.as_handoff())
    first.run("transfer_to_second", session="s")
    assert talk(first, 30).content == replay(first, "s").content
