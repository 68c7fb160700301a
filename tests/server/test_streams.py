"""Server-sent events: order, reconnection, other processes and slow readers."""

import pytest

from ferrule import Agent, ModelError
from ferrule.events import TextDelta
from ferrule.messages import AIMessage
from ferrule.server import Limits, create_app
from ferrule.server.live import MAX_LIVE_BYTES
from ferrule.testing import ScriptedModel, call
from tests.support.postgres import new_postgres_database, postgres_url  # noqa: F401
from tests.support.processes import until
from tests.support.server import Typist, running, text_of, types_of


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, tmp_path):
    from ferrule.stores import MemoryStore

    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return MemoryStore() if request.param == "memory" else tmp_path / "runs.db"


async def test_a_reconnect_from_any_event_gets_exactly_the_rest(store):
    helper = Agent(ScriptedModel(["one two three"]), name="helper")
    script = [AIMessage("Let me ask.\n\ndata: no", [call("helper", task="count")]), "하나 둘 셋 🎉 done"]
    app = create_app(Agent(ScriptedModel(script), tools=helper.as_tool()), store=store)
    async with running(app) as client:
        stream = await client.start()
        events = await stream.until()
        assert [kind for kind in types_of(events) if kind != "nested"] == [
            *("opened", "run_started", "configured", "model_replied", "call_started", "call_finished"),
            *("model_replied", "run_ended", "result"),
        ]
        assert text_of(event["event"] for event in events if event["type"] == "nested") == "one two three"
        assert [id for id in stream.ids if id.isdigit()] == list("1234567")
        for count, id in enumerate(stream.ids, 1):
            assert (await (await client.follow(after=id)).until())[1:] == events[1 + count :]


async def test_a_reconnect_in_the_middle_of_a_reply_loses_and_repeats_nothing():
    model = Typist()
    async with running(create_app(Agent(model))) as client:
        first = await client.start()
        model.say("a", "b")
        await first.until("text_delta", 2)
        first.close()
        model.say("c", "d")
        second = await client.follow(after=first.id)
        assert text_of(await second.until("text_delta", 2)) == "cd"
        model.finish("e")
        assert text_of(first.seen + await second.until("result")) == "abcde"


async def test_another_server_follows_the_run_and_completes_its_text(store):
    model = Typist()
    apps = [create_app(Agent(model), store=store) for _ in range(2)]
    async with running(apps[0]) as one, running(apps[1]) as other:
        first = await one.start()
        model.say("Hel", "lo")
        await first.until("text_delta", 2)
        second = await other.follow(after=first.id)
        assert (await other.get("/v1/sessions/s"))["status"] == "unfinished"
        assert (await other.post("/v1/sessions/s/cancel")).refusal == (409, "session_busy")
        model.finish(" wor", "ld")
        events = await second.until()
        assert types_of(events) == ["opened", "model_replied", "run_ended", "result"]
        assert text_of(events) == " world" and model.asked == 1


@pytest.mark.parametrize("ending", [AIMessage("Final."), ModelError("Cut off.")])
async def test_text_that_does_not_stand_is_taken_back(ending):
    class Wavering:
        async def generate(self, request, emit):
            await emit(TextDelta("Draft"))
            if isinstance(ending, Exception):
                raise ending
            return ending

    async with running(create_app(Agent(Wavering()))) as client:
        events = await (await client.start()).until()
        assert "text_reset" in types_of(events) and text_of(events) == events[-1]["content"]


async def test_a_reader_that_reads_nothing_holds_back_no_run_and_loses_no_text():
    model = Typist()
    app = create_app(Agent(model))
    pieces = [f"{number:0100}" for number in range(20_000)]
    async with running(app) as client:
        idle = await client.start()
        model.say("start")
        await idle.until("text_delta")
        model.finish(*pieces)
        await until(lambda: not app.runs.active)
        assert 0 < app.runs.live("s").backlog.size <= MAX_LIVE_BYTES
        assert text_of(await idle.until()) == "start" + "".join(pieces)


async def test_a_silent_stream_is_kept_alive():
    model = Typist()
    async with running(create_app(Agent(model), limits=Limits(keep_alive_seconds=0.02))) as client:
        stream = await client.start()
        while stream.comments < 2:
            await stream.line()
        model.finish("Late.")
        assert text_of(await stream.until()) == "Late."


async def test_a_cancel_ends_every_stream():
    async with running(create_app(Agent(Typist()))) as client:
        streams = [await client.start(), await client.follow()]
        await client.post("/v1/sessions/s/cancel")
        assert [(await stream.until())[-1]["status"] for stream in streams] == ["cancelled"] * 2


async def test_an_id_from_nowhere_is_refused():
    async with running(create_app(Agent(ScriptedModel(["Hi."])))) as client:
        await client.run(session="s")
        for id in ("banana", "99", "-1", "9" * 50):
            assert (await client.get("/v1/sessions/s/events", {"Last-Event-ID": id})).status == 422
        assert (
            types_of(await (await client.stream("/v1/sessions/s/events?after=3")).until())[1] == "run_ended"
        )
