"""Runs, sessions and approvals over HTTP."""

import asyncio
import base64

import pytest

from ferrule import Agent, ConfigError, Guardrail, ModelError, RunContext, tool
from ferrule.messages import AIMessage
from ferrule.server import Limits, create_app
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import FileTools
from tests.support.processes import until
from tests.support.server import Typist, running, types_of

KEY = {"Idempotency-Key": "order-17"}


def serving(*replies, **settings):
    return running(create_app(Agent(ScriptedModel(replies), **settings)))


def payments():
    paid = []

    @tool(approval=True)
    def pay(amount: int):
        paid.append(amount)
        return "paid"

    return pay, paid


async def test_a_session_remembers_and_can_be_read():
    model = ScriptedModel(["안녕하세요", "Again."])
    async with running(create_app(Agent(model, name="greeter"))) as client:
        assert (await client.get("/v1/agents")).body == [
            {"name": "greeter", "model": "scripted", "tools": []}
        ]
        first = await client.run("你好", agent="greeter", session="대화 1", context="It is morning.")
        assert (first.status, first["status"], first["content"]) == (200, "completed", "안녕하세요")
        assert first["usage"]["total_tokens"] > 0
        second = await client.run("more", agent="greeter", session="대화 1")
        messages = (await client.get("/v1/sessions/대화 1/messages")).body
        assert [message["role"] for message in messages] == ["user", "assistant"] * 2
        assert messages[0]["content"] == "你好\n\nContext:\nIt is morning."
        assert (await client.get("/v1/sessions/대화 1"))["run"] == second.body
        earlier = await client.stream(f"/v1/sessions/대화 1/events?run={first['run']}")
        assert (await earlier.until())[-1] == {"type": "result", **first.body}


async def test_media_schema_and_deps_reach_the_run():
    def whose(context: RunContext):
        return context.deps

    model = ScriptedModel([call("whose"), 'Here: {"n": 3}'])
    async with running(create_app(Agent(model, tools=whose), deps="ours")) as client:
        picture = "data:image/png;base64," + base64.b64encode(b"\x89PNG!").decode()
        run = await client.run(media=[picture], output_schema={"type": "object"}, session="s")
        assert run["output"] == {"n": 3}
        assert model.requests[0].messages[-1].media[0].data == b"\x89PNG!"
        assert model.requests[1].messages[-1].content == "ours"
        shown = (await client.get("/v1/sessions/s/messages"))[0]["media"]
        assert shown == [{"mime": "image/png", "name": "", "url": "", "size": 5}]


@pytest.mark.parametrize(
    "body",
    [
        {"prompt": " "},
        {"promt": "typo"},
        {"session": "a/b"},
        {"session": "a~1"},
        {"session": ".."},
        {"session": "a\nb"},
        {"media": ["file:///picture.png"]},
        {"media": ["data:image/png;base64,@@"]},
        {"output_schema": {"type": "nothing"}},
    ],
)
async def test_a_bad_request_starts_nothing(body):
    async with serving() as client:
        assert (await client.run(**body)).refusal == (422, "invalid_request")
        assert (await client.get("/v1/sessions")).body == []


async def test_unknown_names_are_404():
    async with serving() as client:
        missing = await client.run(agent="agnet")
        assert missing.status == 404 and "Did you mean 'agent'" in missing["error"]["message"]
        for route in ("", "/records", "/messages", "/events"):
            assert (await client.get(f"/v1/sessions/s{route}")).refusal == (404, "session_not_found")
        for route in ("resume", "cancel", "fork"):
            assert (await client.post(f"/v1/sessions/s/{route}")).refusal == (404, "session_not_found")
        assert (await client.request("DELETE", "/v1/sessions/s")).refusal == (404, "session_not_found")
        assert (await client.get("/v2")).refusal == (404, "no_such_route")


async def test_approvals_are_listed_and_decided():
    pay, paid = payments()
    async with serving(
        call("pay", amount=9), call("pay", amount=7), "Paid.", "Not paid.", tools=pay
    ) as client:
        assert (await client.run(session="a"))["status"] == "paused"
        await client.run(session="b")
        listed = (await client.get("/v1/approvals")).body
        assert [(a["session"], a["args"]) for a in listed] == [("b", {"amount": 7}), ("a", {"amount": 9})]
        for bad in ({"nope": True}, {"call_1": {"args": {"amount": "much"}}}):
            assert (await client.post("/v1/sessions/a/resume", decisions=bad)).status == 422
        for _ in range(2):
            run = await client.post("/v1/sessions/a/resume", decisions={"call_1": {"args": {"amount": 5}}})
            assert run["content"] == "Paid."
        await client.post(
            "/v1/sessions/b/resume", decisions={"call_2": {"approved": False, "reason": "Dear."}}
        )
        assert "Dear." in (await client.get("/v1/sessions/b/messages"))[2]["content"]
        assert paid == [5] and (await client.get("/v1/approvals")).body == []


async def test_cancelling_a_paused_run_withdraws_its_questions():
    pay, paid = payments()
    async with serving(call("pay", amount=9), tools=pay) as client:
        await client.run(session="s")
        run = await client.post("/v1/sessions/s/cancel")
        assert (run["status"], run["pending"]) == ("cancelled", [])
        assert (await client.get("/v1/approvals")).body == paid == []


async def test_a_running_session_is_busy_until_cancelled_and_can_be_resumed():
    model = Typist()
    async with running(create_app(Agent(model))) as client:
        started = await client.run(session="s", wait=False)
        assert (started.status, started["status"]) == (202, "running")
        await until(lambda: model.asked)
        assert (await client.run(session="s")).refusal == (409, "session_busy")
        assert (await client.request("DELETE", "/v1/sessions/s")).refusal == (409, "session_busy")
        assert (await client.post("/v1/sessions/s/cancel"))["status"] == "cancelled"
        assert (await client.post("/v1/sessions/s/resume", wait=False))["status"] == "running"
        assert (await client.post("/v1/sessions/s/cancel"))["status"] == "cancelled"
        await client.post("/v1/sessions/s/resume", wait=False)
        assert [info["id"] for info in (await client.get("/v1/sessions?status=running")).body] == ["s"]
        model.finish("Done.")
        assert (await client.outcome())["content"] == "Done."
        assert (await client.post("/v1/sessions/s/cancel"))["status"] == "completed"


async def test_a_failed_run_says_why_and_can_be_resumed():
    async with serving(ModelError("The host is down."), "Up.") as client:
        run = await client.run(session="s")
        assert (run.status, run["status"], run["error"]) == (200, "failed", "The host is down.")
        assert (await client.post("/v1/sessions/s/resume"))["content"] == "Up."


async def test_a_run_outlives_a_client_that_waited_for_it():
    model = Typist()
    async with running(create_app(Agent(model))) as client:
        waiting = asyncio.create_task(client.run(session="s"))
        await until(lambda: model.asked)
        waiting.cancel()
        assert (await client.get("/v1/sessions/s"))["status"] == "running"
        model.finish("Still here.")
        assert (await client.outcome())["content"] == "Still here."


async def test_an_idempotency_key_starts_one_run_across_servers():
    model = Typist()
    async with running(create_app(Agent(model))) as one, running(create_app(Agent(model))) as other:
        twins = asyncio.gather(*(client.run(headers=KEY) for client in [one, other] * 5))
        model.finish("Once.")
        runs = [reply.body for reply in await twins]
        assert runs[0]["content"] == "Once." and runs == [runs[0]] * 10
        replay = await other.stream("/v1/agents/agent/runs", KEY, prompt="go", stream=True)
        assert types_of(await replay.until())[1] == "run_started"
        assert (await one.run("other", KEY)).refusal == (422, "idempotency_key_reused")
        assert model.asked == len((await one.get("/v1/sessions")).body) == 1


async def test_a_late_retry_gets_its_own_run_and_does_not_resume_it():
    async with serving(ModelError("Down."), "Second.") as client:
        first = await client.run(headers=KEY, session="s")
        assert (await client.run(headers=KEY, session="s")).body == first.body
        await client.run("next", session="s")
        assert (await client.run(headers=KEY, session="s")).body == first.body


async def test_the_timeline_has_nested_sessions_and_a_fork_waits_to_be_resumed():
    helper = Agent(ScriptedModel(["Found."]), name="helper")
    async with serving(call("helper", task="look"), "One.", "Two.", tools=helper.as_tool()) as client:
        await client.run(session="s")
        records = (await client.get("/v1/sessions/s/records")).body
        assert [record["number"] for record in records] == list(range(1, 8))
        assert [record["nested"] for record in records if record["nested"]] == ["s~3"]
        assert records[3]["args"] == {"task": "look"} and records[4]["usage"]["cost"] == 0
        assert (await client.get("/v1/sessions/s/records?after=3&limit=2")).body == records[3:5]
        assert (await client.get("/v1/sessions/s~3"))["run"]["content"] == "Found."
        assert (await client.request("DELETE", "/v1/sessions/s~3")).status == 422

        fork = await client.post("/v1/sessions/s/fork", at=5, name="twin")
        assert (fork.status, fork["records"]) == (201, 5)
        assert (await client.outcome("twin"))["status"] == "unfinished"
        assert (await client.post("/v1/sessions/twin/resume"))["content"] == "Two."
        assert (await client.post("/v1/sessions/s/fork", name="twin")).refusal == (409, "session_exists")
        assert (await client.post("/v1/sessions/s/fork", at=99)).status == 422
        assert [info["id"] for info in (await client.get("/v1/sessions?offset=1")).body] == ["s"]

        assert (await client.request("DELETE", "/v1/sessions/s")).status == 204
        assert (await client.get("/v1/sessions/s~3")).status == 404
        assert (await client.get("/v1/sessions/twin~3")).status == 200


async def test_bulky_and_opaque_fields_stay_in_the_journal(tmp_path):
    (tmp_path / "a.txt").write_text("before")

    def dump():
        return "x" * 100_000 + "MIDDLE" + "x" * 100_000

    calls = [
        {**call("dump"), "extra": {"signature": "OPAQUE"}},
        call("delete_file", path=str(tmp_path / "a.txt")),
    ]
    reply = AIMessage("", calls, native={"codec": "OPAQUE"})
    async with serving(reply, "Done.", tools=[dump, FileTools([tmp_path])]) as client:
        events = await (await client.start()).until()
        assert "file_changed" in types_of(events)
        for shown in (events, (await client.get("/v1/sessions/s/records")).body):
            assert not any(word in str(shown) for word in ("MIDDLE", "OPAQUE", "'old'", "'origin'"))


async def test_a_session_from_the_library_can_be_read_and_resumed(tmp_path):
    pay, paid = payments()
    agent = Agent(ScriptedModel([call("pay", amount=1), "Paid."]), tools=pay, store=tmp_path / "own.db")
    await agent.arun("go", "team/one")
    async with running(create_app({"cashier": agent})) as client:
        assert (await client.get("/v1/sessions/team%2Fone"))["status"] == "paused"
        await client.post("/v1/sessions/team%2Fone/resume", decisions={"call_1": True}, name="cashier")
    assert paid == [1]


async def test_a_store_that_fails_is_a_503(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database" * 100)
    async with running(create_app(Agent(ScriptedModel([])), store=tmp_path / "notes.txt")) as client:
        for reply in (await client.get("/health"), await client.run()):
            assert reply.refusal == (503, "store_unavailable")


def test_mistakes_in_the_set_up_are_named(tmp_path):
    agent = Agent(ScriptedModel([]))
    with pytest.raises(ConfigError, match="Two agents are named 'agent'"):
        create_app([agent, agent])
    with pytest.raises(ConfigError, match="without a slash"):
        create_app({"a/b": agent})
    with pytest.raises(ConfigError, match="takes agents, and graphs"):
        create_app("support.yaml")
    with pytest.raises(ConfigError, match="different stores"):
        create_app({name: agent.replace(store=tmp_path / name) for name in "ab"})
    with pytest.raises(ConfigError, match="runs must be"):
        Limits(runs=0)


async def test_a_decision_that_does_not_say_yes_runs_nothing():
    pay, paid = payments()
    async with serving(call("pay", amount=9), "Paid.", tools=pay) as client:
        await client.run(session="a")
        for unclear in ({}, {"reason": "Too dear."}, {"args": None}, {"approved": False, "answer": True}):
            assert (await client.post("/v1/sessions/a/resume", decisions={"call_1": unclear})).status == 422
        assert paid == []


async def test_a_refused_request_is_not_shown_as_the_error_of_the_run():
    pay, _ = payments()
    async with serving(call("pay", amount=9), "Paid.", tools=pay) as client:
        await client.run(session="a")
        for refused, status in (({"nope": True}, "paused"), ({"call_1": False}, "completed")):
            assert (await client.post("/v1/sessions/a/resume", decisions=refused)).status == 422
            run = (await client.get("/v1/sessions/a"))["run"]
            assert (run["status"], run["error"]) == (status, None)
            await client.post("/v1/sessions/a/resume", decisions={"call_1": True})


async def test_the_output_fits_the_schema_of_the_agent_that_was_handed_the_conversation():
    counter = Agent(ScriptedModel(['{"n": 3}']), name="counter", output_schema={"type": "object"})
    async with serving(call("transfer_to_counter"), tools=counter.as_handoff()) as client:
        run = await client.run()
        assert run["output"] == {"n": 3}
        described = (await client.get("/openapi.json"))["components"]["schemas"]["Run"]
        assert list(run.body) == list(described["properties"])


async def test_sessions_are_listed_by_status_a_page_at_a_time():
    pay, _ = payments()
    async with serving(*[call("pay", amount=1), "Free."] * 3, tools=pay) as client:
        for session in "abcdef":
            await client.run(session=session)
        for query, ids in (("paused", "eca"), ("completed&offset=1&limit=1", "d"), ("failed", "")):
            assert [info["id"] for info in (await client.get(f"/v1/sessions?status={query}")).body] == [*ids]
        assert [one["session"] for one in (await client.get("/v1/approvals?limit=2")).body] == ["e", "c"]


async def test_a_start_with_a_bad_event_id_starts_nothing():
    async with serving("Never.") as client:
        assert (await client.run(headers={"Last-Event-ID": "latest"})).refusal == (422, "invalid_request")
        assert (await client.get("/v1/sessions")).body == []


async def test_the_prompt_after_a_rejected_one_is_answered():
    class Picky:
        async def generate(self, request, emit):
            if request.messages[0].content == "Bad.":
                raise ModelError("Invalid image.", status=400)
            await asyncio.sleep(0.1)
            return AIMessage(request.messages[-1].content)

    async with running(create_app(Agent(Picky()))) as client:
        assert (await client.run("Bad.", session="s"))["status"] == "failed"
        answer = await client.run("Next.", session="s")
        assert (answer.status, answer["content"]) == (200, "Next.")


async def test_approvals_are_listed_also_after_a_later_turn_has_failed():
    pay, paid = payments()
    async with serving(call("pay", amount=1), ModelError("Down.", status=503), "Done.", tools=pay) as client:
        await client.run("Pay.", session="s")
        assert (await client.run("Well?", session="s", keep_pending=True))["status"] == "failed"
        assert [one["name"] for one in (await client.get("/v1/approvals")).body] == ["pay"] and not paid


async def test_a_client_cannot_choose_the_form_of_an_answer_that_is_checked():
    guardrail = Guardrail(output=lambda text, context: "[removed]" if "secret" in text else None)
    async with serving('{"a": "secret"}', hooks=guardrail) as client:
        refused = await client.run("Tell me.", output_schema={"type": "object"})
        assert refused.status == 422 and "Leave out the schema" in str(refused.body)
        assert (await client.run("Tell me."))["content"] == "[removed]"
