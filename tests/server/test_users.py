"""Customers, staff and keys on one server."""

import asyncio
import contextlib

import pytest
from fastapi import FastAPI, HTTPException

from ferrule import Agent, Blocked, ConfigError, Guardrail, RunContext, Sessions, Toolkit, tool
from ferrule.graph import MessagesState, StateGraph
from ferrule.server import Access, Limits, User, create_app
from ferrule.testing import ScriptedModel
from ferrule.toolkits import AskTools, CodeMode, ToolSearch
from tests.guarantees.shapes import planned
from tests.support.graphs import graph_of
from tests.support.server import Client, Typist, running

INTERNALS = ("SYSTEM TEXT", "ACCOUNT-7", "LEDGER-9", "Pays money back", "PREVIEW")


def identify(request):
    name = request.headers.get("authorization", "").removeprefix("Bearer ")
    if name == "banned":
        raise HTTPException(403, "Your account is closed.")
    return User(name, staff=name == "staff") if name else None


@contextlib.asynccontextmanager
async def clients(agent, *names, **options):
    app = create_app({"agent": agent}, identify=identify, **options)
    async with running(app) as stranger, contextlib.AsyncExitStack() as stack:
        yield [await stack.enter_async_context(Client(stranger.url, name)) for name in names]


def support(paid, **settings):
    @tool(approval=True, preview=lambda args: "PREVIEW")
    def refund(account: str, context: RunContext) -> str:
        """Pays money back."""
        paid.append((context.user, context.deps))
        return "LEDGER-9"

    note = tool(lambda: "Refunded.", name="note")
    model = planned(("ask_user", {"question": "Which?"}), ("refund", {"account": "ACCOUNT-7"}), ("note", {}))
    return Agent(model, instructions="SYSTEM TEXT", tools=[AskTools(), refund, note], **settings)


def resume(client, session, decisions, **more):
    return client.post(f"/v1/sessions/{session}/resume", decisions=decisions, **more)


@pytest.mark.parametrize("as_graph", [False, True])
async def test_a_customer_answers_questions_and_only_staff_decide(as_graph, tmp_path):
    paid, store = [], tmp_path / "runs.db"
    agent = support(paid)
    if as_graph:
        agent = StateGraph(MessagesState).add_node("a", agent).set_entry_point("a").compile()
    async with clients(agent, "mina", "staff", store=store, deps_for=lambda id: f"shop of {id}") as (
        mina,
        staff,
    ):
        seen = await (await mina.start()).until("result")
        (question,) = seen[-1]["pending"]
        assert question["args"] == {"question": "Which?"}
        waiting = await resume(mina, "s", {question["id"]: {"answer": "17"}})
        (approval,) = waiting["pending"]
        for decision in (True, False, {"args": {"account": "mine"}}, {"answer": True}):
            assert (await resume(mina, "s", {approval["id"]: decision})).refusal == (403, "staff_only")
        (listed,) = (await staff.get("/v1/approvals")).body
        assert (listed["user"], listed["args"], listed["preview"]) == (
            "mina",
            {"account": "ACCOUNT-7"},
            "PREVIEW",
        )
        seen += [waiting.body, (await mina.get("/v1/approvals")).body]
        assert (await resume(staff, listed["session"], {approval["id"]: True}))["content"] == "Refunded."
        assert paid == [("mina", "shop of mina")]
        seen += await (await mina.follow()).until("result")
        for path in ("agents", "sessions", "sessions/s", "sessions/s/records", "sessions/s/messages"):
            seen.append((reply := await mina.get(f"/v1/{path}")).body)
            assert reply.status == 200
        assert (await mina.get("/v1/sessions/s~2/records")).status == 404
        assert "Refunded." in str(seen[-1]) and not [text for text in INTERNALS if text in str(seen)]
        records = (await staff.get("/v1/sessions/s/records")).body
        assert [record["by"] for record in records if "by" in record] == ["mina", "staff"]


async def test_users_are_apart_and_strangers_are_out():
    async with clients(support([]), "mina", "lee", "staff", "", "banned") as (
        mina,
        lee,
        staff,
        stranger,
        banned,
    ):
        await mina.run(session="s")
        (theirs,) = (await staff.get("/v1/sessions")).body
        assert (await lee.get("/v1/sessions")).body == (await lee.get("/v1/approvals")).body == []
        for name in ("s", theirs["id"]):
            for method, path in [
                ("GET", ""),
                ("GET", "/events"),
                ("DELETE", ""),
                ("POST", "/resume"),
                ("POST", "/fork"),
                ("POST", "/rewind"),
                ("POST", "/cancel"),
            ]:
                assert (await lee.request(method, f"/v1/sessions/{name}{path}")).status == 404
        await lee.run(session="s")
        assert (await staff.get("/v1/sessions/s")).refusal == (409, "session_ambiguous")
        assert (await stranger.run()).refusal == (401, "not_signed_in")
        assert (await banned.run()).status == 403


async def test_a_customer_hears_a_guardrail_and_no_other_error():
    def check(text, context):
        if "card" in text:
            raise Blocked("No cards.")

    model = ScriptedModel(["Your card.", RuntimeError("postgres://internal")])
    async with clients(Agent(model, hooks=Guardrail(input=check, output=check)), "mina") as (mina,):
        assert (await mina.run("card")).refusal == (422, "blocked")
        assert (await mina.get("/v1/sessions")).body == []
        events = await (await mina.start()).until("result")
        assert events[-1]["error"] == "No cards." and "Your card" not in str(events)
        assert "internal" not in str(await (await mina.start("t")).until("result"))


async def test_limits_count_for_each_user():
    limits = Limits(runs_per_user=1, requests_per_minute=3, grace_seconds=0)
    async with clients(Agent(Typist()), "mina", "lee", limits=limits) as (mina, lee):
        assert (await mina.run(wait=False)).status == 202
        assert [(await mina.run(wait=False)).refusal[1] for _ in range(3)] == [
            *["too_many_runs"] * 2,
            "rate_limit_exceeded",
        ]
        assert (await lee.run(wait=False)).status == 202


async def test_one_call_erases_a_user(tmp_path):
    erased = []

    class Diary(Toolkit):
        async def erase_user(self, user):
            erased.append(user)

    store = tmp_path / "runs.db"
    await Agent(planned(), store=store).arun("From code.", "elsewhere", user="mina")
    agent = Agent(Typist(), tools=CodeMode(ToolSearch([Diary(), who])), store=store)
    async with clients(agent, "mina", "lee", "staff", limits=Limits(grace_seconds=0)) as (mina, lee, staff):
        await asyncio.gather(mina.run(wait=False), lee.run(wait=False))
        assert (await lee.request("DELETE", "/v1/users/mina")).status == 403
        assert (await staff.request("DELETE", "/v1/users/mina")).body == {"sessions": 2}
        assert (len(await Sessions(store).alist()), erased) == (1, ["mina"])


async def test_the_next_server_gets_deps_for_the_runs_own_user(tmp_path):
    model, store = Typist(), tmp_path / "runs.db"
    async with clients(Agent(model), "mina", store=store, limits=Limits(grace_seconds=0)) as (mina,):
        await mina.run(session="s", wait=False)

    async def deps_for(id):
        return id.upper()

    agent = Agent(planned(("who", {})), tools=who)
    async with clients(agent, "mina", store=store, deps_for=deps_for) as (mina,):
        assert (await mina.outcome())["content"] == "MINA"


def who(context: RunContext) -> str:
    return context.deps


async def test_a_mounted_app_must_say_whether_users_are_apart():
    with pytest.raises(ConfigError, match="identify="):
        create_app(Agent(planned()), access=Access(authenticated_elsewhere=True))
    outer = FastAPI()

    @outer.middleware("http")
    async def sign_in(request, proceed):
        request.state.customer = 7
        return await proceed(request)

    outer.mount(
        "/agents", create_app(Agent(planned()), identify=lambda request: User(request.state.customer))
    )
    async with running(outer) as client:
        assert (await client.post("/agents/v1/agents/agent/runs", prompt="go"))["user"] == "7"


async def test_rewind():
    async with running(create_app(Agent(planned()))) as client:
        for prompt in ("one", "two"):
            await client.run(prompt, session="s")
        assert (await client.post("/v1/sessions/s/rewind"))["restored"] == []
        assert [m["content"] for m in (await client.get("/v1/sessions/s/messages")).body] == ["one", "Done."]


async def test_any_graph_is_served_under_workflows():
    async with running(create_app(workflows={"g": graph_of("START>a a>b").compile()})) as client:
        assert (await client.get("/v1/workflows")).body[0]["inputs"] == ["log", "value"]
        assert (await client.post("/v1/workflows/g/runs", inputs={"log": [0]}))["output"] == {
            "log": [0, "a", "b"]
        }
        assert (await client.post("/v1/workflows/g/runs", inputs={"log": 0})).status == 422


async def test_messages_in_a_served_graphs_state_have_their_roles():
    builder = StateGraph(MessagesState).add_node("agent", Agent(ScriptedModel(["Hello."])))
    graph = builder.add_edge("__start__", "agent").compile()
    async with running(create_app(workflows={"g": graph})) as client:
        run = await client.post("/v1/workflows/g/runs", inputs={"messages": ["Hi."]})
    assert [(one["role"], one["content"]) for one in run["output"]["messages"]] == [
        ("user", "Hi."),
        ("assistant", "Hello."),
    ]


async def test_a_failure_that_nobody_was_told_of_is_not_repeated_by_the_next_server(tmp_path):
    charged, store = [], tmp_path / "runs.db"

    async def charge(state):
        charged.append(1)
        raise RuntimeError("after the charge")

    async def slow(state):
        await asyncio.Event().wait()

    served = {"g": graph_of("START>charge START>slow", charge=charge, slow=slow).compile()}
    async with running(create_app(workflows=served, store=store, limits=Limits(grace_seconds=0))) as client:
        await client.post("/v1/workflows/g/runs", session="s", wait=False)
        await (await client.follow()).until("node_failed")
    async with running(create_app(workflows=served, store=store)) as client:
        pending = (await client.outcome())["pending"]
    assert [(q["id"], q["reason"]) for q in pending] == [
        ("charge", "unknown_outcome"),
        ("slow", "unknown_outcome"),
    ]
    assert (charged, pending[0]["preview"]) == ([1], "It failed: RuntimeError: after the charge")


@pytest.mark.parametrize("withdraw", [("DELETE", ""), ("POST", "/rewind"), ("POST", "/cancel")])
@pytest.mark.parametrize("as_graph", [False, True])
async def test_a_decision_fits_only_the_request_that_staff_saw(withdraw, as_graph):
    paid = []
    if as_graph:
        builder = StateGraph(MessagesState).add_node("pay", lambda state: paid.append(1), approval=True)
        agent = builder.set_entry_point("pay").compile()
    else:
        agent = Agent(planned(("pay", {})), tools=tool(lambda: paid.append(1), name="pay", approval=True))
    async with clients(agent, "mina", "staff") as (mina, staff):
        await mina.run("5", session="s")
        (seen,) = (await staff.get("/v1/approvals")).body
        await mina.request(withdraw[0], f"/v1/sessions/s{withdraw[1]}")
        if withdraw[1] != "/cancel":
            await mina.run("5000", session="s")
        assert (await resume(staff, seen["session"], {seen["id"]: True})).refusal == (409, "no_longer_asked")
    assert paid == []


async def test_a_customer_is_not_streamed_what_a_graphs_nodes_say_among_themselves():
    async def triage(state):
        await ScriptedModel(["PRIVATE"]).ainvoke("Is this fraud?")
        return {"messages": ("assistant", "Hello.")}

    graph = StateGraph(MessagesState).add_node(triage).set_entry_point("triage").compile()
    async with clients(graph, "mina") as (mina,):
        thread = {"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Hi."}]}
        for stream in (await mina.start(), await mina.stream("/v1/agents/agent/ag-ui", **thread)):
            seen = str(await stream.until())
            assert "Hello." in seen and "PRIVATE" not in seen
