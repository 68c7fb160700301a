"""A server's elicitation pauses the run, and nothing that the server did is done again unasked."""

import asyncio
import contextlib
import itertools

import pytest
from mcp.server.sse import SseServerTransport

from ferrule import Agent, Approve, Deny, StoreError, tool
from ferrule.graph import START, MessagesState, StateGraph, ToolNode
from ferrule.mcp import MCPTools
from ferrule.messages import AIMessage
from ferrule.stores import SqliteStore
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import CodeMode
from tests.support.mcp_asking import SEATS, build
from tests.support.mcp_sites import hosted, only_modern
from tests.support.processes import until

BOOKED = "accept {'room': 'bar', 'seats': 4}"


def over_sse(server):
    """As on standard input, nothing here says which call a question belongs to."""
    transport = SseServerTransport("/messages")

    async def app(scope, receive, send):
        if scope["type"] == "http" and scope["method"] == "GET":
            async with transport.connect_sse(scope, receive, send) as streams:
                await server.run(*streams, server.create_initialization_options())
        elif scope["type"] == "http":
            await transport.handle_post_message(scope, receive, send)

    return app


@pytest.fixture(scope="module")
def sites():
    log = []
    apps = {
        "held": build(log).streamable_http_app(),
        "sse": over_sse(build(log)),
        "modern": only_modern(build(log).streamable_http_app()),
    }
    with contextlib.ExitStack() as stack:
        yield log, {kind: stack.enter_context(hosted(app)) + "/mcp" for kind, app in apps.items()}


@pytest.fixture
def log(sites):
    sites[0].clear()
    return sites[0]


@pytest.fixture
def diner(sites):
    with contextlib.ExitStack() as stack:
        yield lambda kind="held", **options: stack.enter_context(MCPTools(url=sites[1][kind], **options))


def waiter(tools, first=None, **options):
    def reply(request):
        last = request.messages[-1]
        return (first or call("book", who=last.content)) if last.role == "user" else last.content

    return Agent(ScriptedModel(reply), tools=tools, **options)


def answer(agent, run, value):
    [question] = run.pending
    return agent.resume(run.session, {question.id: value})


@pytest.mark.parametrize("kind", ["held", "sse", "modern"])
def test_each_question_pauses_and_the_work_before_it_is_done_once(diner, log, kind):
    agent = waiter(diner(kind), call("book_twice"))
    run = agent.run("Go.")
    [question] = run.pending
    assert (run.status, question.reason, question.args["value"]["schema"]) == ("paused", "input", SEATS)
    assert "How many guests?\n- seats (integer, required)\n- room (string, bar | garden" in question.preview
    run = answer(agent, answer(agent, run, {"seats": 4}), "Ada")
    assert run.content == BOOKED + ", accept {'name': 'Ada'}"
    assert log == ["held a table", "asked", "asked", run.content]


@pytest.mark.parametrize(
    ("given", "got"),
    [
        ('{"seats": "4"}', BOOKED),
        ({"seats": 4, "room": None}, BOOKED),
        (Deny(), "decline\n[The user declined the server's question: How many guests?]"),
        ("no", "decline\n[The user declined the server's question: How many guests?]"),
    ],
)
def test_answers_as_people_give_them(diner, given, got):
    agent = waiter(diner())
    assert answer(agent, agent.run("guests"), given).content == got


def test_a_wrong_answer_is_asked_for_again_and_never_sent(diner, log):
    agent = waiter(diner())
    run = agent.run("guests")
    wrong = [({"seats": 0}, "minimum"), (Approve(), "required"), ("four", "JSON"), ({"sets": 4}, "no field")]
    for given, problem in wrong:
        run = answer(agent, run, given)
        assert problem in run.pending[0].preview.splitlines()[0]
    assert answer(agent, run, {"seats": 4}).content == BOOKED
    assert log == ["held a table", "asked", BOOKED]


def test_the_newer_protocol_resumes_on_another_connection(diner, log, tmp_path):
    run = waiter(diner("modern"), store=tmp_path / "s.db").run("guests")
    assert answer(waiter(diner("modern"), store=tmp_path / "s.db"), run, {"seats": 4}).content == BOOKED
    assert log.count("held a table") == 1


@pytest.mark.parametrize("agrees", ["yes", Deny()])
def test_a_call_that_was_lost_is_made_again_only_if_a_person_agrees(diner, log, tmp_path, agrees):
    run = waiter(first := diner(), store=tmp_path / "s.db").run("guests")
    first.close()
    later = waiter(diner(), store=tmp_path / "s.db")
    run = answer(later, run, {"seats": 4})
    assert "done twice" in run.pending[0].preview and log.count("held a table") == 1
    run = answer(later, run, agrees)
    assert run.content == BOOKED if agrees == "yes" else "may have partly run" in run.content
    assert log.count("held a table") == 1 + (agrees == "yes")


@pytest.mark.parametrize("given", [{"seats": 4}, Deny()])
def test_an_idempotent_call_is_made_again_unasked_unless_the_person_declined(diner, log, given):
    agent = waiter(tools := diner(trust_hints=True))
    run = agent.run("guests")
    tools.close()
    run = answer(agent, run, given)
    assert "declined" in run.content if given == Deny() else run.content == BOOKED
    assert log.count("held a table") == 2 - (given == Deny())


async def test_a_server_that_went_on_without_the_answer_is_not_called_again(diner, log):
    agent = waiter(tools := diner("sse"), call("impatient"))
    run = await agent.arun("Go.")
    log.append("give up")
    await until(lambda: "booked for two" in log)
    await tools.alist_prompts()  # By its end, the news has arrived.
    run = await agent.aresume(run.session, {run.pending[0].id: {"seats": 4}})
    assert run.content.startswith("booked for two\n[The server had stopped waiting")
    assert log.count("held a table") == 1


@pytest.mark.parametrize("kind", ["held", "sse"])
async def test_users_who_share_a_server_never_get_each_others_questions(diner, log, kind):
    tools = diner(kind)
    slow = asyncio.create_task(waiter(tools, call("slow")).arun("Go."))
    await until(lambda: "slow began" in log)
    agent = waiter(tools)
    asking = {who: asyncio.create_task(agent.arun(who)) for who in ("adults", "children")}
    await until(lambda: log.count("asked") == 2)
    log.append("go on")
    assert (await slow).content == "slow ended"
    runs = {who: await task for who, task in asking.items()}
    paused = {who: run for who, run in runs.items() if run.pending}
    assert len(paused) == (2 if kind == "held" else 1)
    assert all("cannot tell which call" in run.content for run in runs.values() if not run.pending)
    for who, run in paused.items():
        assert f"How many {who}?" in run.pending[0].preview
        done = await agent.aresume(run.session, {run.pending[0].id: {"seats": len(who)}})
        assert f"'seats': {len(who)}" in done.content


@pytest.mark.parametrize("visits", [True, False])
def test_a_page_to_visit_is_shown_and_then_the_call_is_sent_again(diner, log, visits):
    agent = waiter(diner(), call("pay"))
    run = agent.run("Go.")
    assert "open https://pay.example/1" in run.pending[0].preview
    log.append("paid")
    assert ("receipt" if visits else "visit a page") in answer(agent, run, visits).content
    assert ("receipt" in log) == visits


def test_a_script_pauses_at_a_question_and_repeats_no_call(diner, log):
    script = call("run_code", code="[await book(), await book()]")
    agent = waiter(CodeMode(diner()), script)
    run = answer(agent, answer(agent, agent.run("Go."), {"seats": 4}), {"seats": 5})
    assert "'seats': 4" in run.content and "'seats': 5" in run.content
    assert log.count("held a table") == 2


def test_a_call_made_by_another_tool_does_not_pause_that_tool(diner, log):
    tools = diner()

    @tool
    async def arrange() -> str:
        return (await tools["book"].execute()).content

    run = waiter(arrange, call("arrange")).run("Go.")
    assert run.content.startswith("cancel\n[The server asked a question") and log.count("held a table") == 1


def test_the_oldest_held_call_lapses_at_the_limit(diner, monkeypatch):
    monkeypatch.setattr("ferrule.mcp.open_calls.MAX_HELD_CALLS", 1)
    agent = waiter(diner())
    first, second = agent.run("guests"), agent.run("guests")
    assert answer(agent, second, {"seats": 4}).content == BOOKED
    assert "Call again?" in answer(agent, first, {"seats": 4}).pending[0].preview


@pytest.mark.parametrize(
    ("field", "given", "got"),
    [
        ({"type": "boolean"}, "No", "accept {'a': False}"),
        ({"type": "boolean"}, Approve(), "accept {'a': True}"),
        ({"type": "string"}, "007", "accept {'a': '007'}"),
        ({"type": "number"}, "2.5", "accept {'a': 2.5}"),
        ({"type": "number"}, "no", "decline"),
        (
            {"type": "array", "items": {"type": "string", "enum": ["x", "y"]}},
            "x, y",
            "accept {'a': ['x', 'y']}",
        ),
    ],
)
def test_a_form_with_one_field_takes_its_value(diner, log, field, given, got):
    agent = waiter(diner(), call("book", form={"type": "object", "properties": {"a": field}}))
    answer(agent, agent.run("Go."), given)
    assert log[-1] == got


def test_a_graphs_tool_node_pauses_too(diner, log):
    graph = StateGraph(MessagesState).add_node("tools", ToolNode(diner())).add_edge(START, "tools").compile()
    run = graph.run({"messages": [AIMessage("", tool_calls=[{"id": "1", "name": "book", "args": {}}])]})
    assert answer(graph, run, {"seats": 4}).status == "completed"
    assert log == ["held a table", "asked", BOOKED]


class FailingStore(SqliteStore):
    """Takes `appends` writes and no more, as if the process had died there."""

    async def claim(self, session):
        claim = await super().claim(session)
        append = claim.append

        def counted(position, records):
            self.appends -= 1
            if self.appends < 0:
                raise StoreError("The disk has gone.")
            return append(position, records)

        claim.append = counted
        return claim


@pytest.mark.parametrize("kind", ["held", "modern"])
def test_after_a_failure_at_any_write_nothing_is_repeated_unless_a_person_agrees(diner, log, tmp_path, kind):
    tools = diner(kind)
    for appends in itertools.count(1):
        log.clear()
        store, session = FailingStore(tmp_path / "s.db"), f"s{appends}"
        store.appends = appends
        agent = waiter(tools, store=store)
        with contextlib.suppress(StoreError):
            answer(agent, agent.run("guests", session), {"seats": 4})
            break
        store.appends = 100
        run, agreed = agent.resume(session), 0
        while run.pending:
            is_form = "How many" in run.pending[0].preview
            agreed += not is_form
            run = answer(agent, run, {"seats": 4} if is_form else True)
        assert run.content == BOOKED and agreed <= 1
        assert max(log.count("held a table"), log.count(BOOKED)) <= 1 + agreed
    assert appends > 4
