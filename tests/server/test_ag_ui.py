"""AG-UI, through npm's own client, which checks the order of events."""

import asyncio
import contextlib
import importlib
import json
import os
import shutil
import sqlite3
import sys
from pathlib import Path

import pytest

from ferrule import Agent, ModelError, RunContext, interrupt, tool
from ferrule.graph import MessagesState, StateGraph
from ferrule.messages import AIMessage
from ferrule.server import create_app
from ferrule.testing import ScriptedModel, call
from tests.support.server import Client, running

EXAMPLE = Path(__file__).parents[2] / "examples/support"


class Page:
    def __init__(self, process):
        self._process, self.url = process, ""

    async def run(self, token="", thread="t", **request):
        line = json.dumps({"url": self.url, "token": token, "thread": thread, **request})
        self._process.stdin.write(f"{line}\n".encode())
        return Run(json.loads(await self._process.stdout.readline()))


class Run:
    def __init__(self, seen):
        self.events, self.error, self.messages, self.state = seen.values()
        self.end = self.events[-1] if self.events else None

    def answer(self, payload=None, status="resolved"):
        interrupts = self.end["outcome"]["interrupts"]
        given = {} if payload is None else {"payload": payload}
        return [{"interruptId": interrupt["id"], "status": status, **given} for interrupt in interrupts]

    @property
    def said(self):
        return [(m["role"], m.get("content") or m["toolCalls"][0]["function"]["name"]) for m in self.messages]


@pytest.fixture
async def page():
    if not (shutil.which("node") and os.environ.get("FERRULE_TEST_AG_UI")):
        pytest.skip("install @ag-ui/client with npm, and set FERRULE_TEST_AG_UI to that folder")
    script, pipe = Path(__file__).with_name("ag_ui_client.mjs"), asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec("node", script, stdin=pipe, stdout=pipe, limit=2**24)
    yield Page(process)
    process.kill()
    await process.wait()


@contextlib.asynccontextmanager
async def serving(page, agent):
    async with running(create_app({"a": agent})) as client:
        page.url = f"{client.url}/v1/agents/a/ag-ui"
        yield


async def test_text_calls_state_and_an_approval(page):
    @tool(approval=True)
    def pay(amount: int, context: RunContext) -> str:
        context.state |= {"paid": amount, "_private": 1}
        return f"paid {amount}"

    model = ScriptedModel([AIMessage("One moment.", [call("pay", amount=5)]), "It is paid.", "Bye."])
    async with serving(page, Agent(model, tools=pay)):
        asked = await page.run(say="Pay.")
        assert asked.end["outcome"]["interrupts"][0]["toolCallId"] == "call_1"
        assert "422" in (await page.run(resume=asked.answer())).error
        done = await page.run(resume=asked.answer({"approved": True, "editedArgs": {"amount": 4}}))
        assert [event["delta"] for event in done.events if "delta" in event] == ["It", " is", " paid."]
        last = await page.run(say="Thanks.")
    assert (last.error, last.state, last.end["outcome"]) == (None, {"paid": 4}, {"type": "success"})
    assert [text[:6] for _, text in last.said] == ["Pay.", "One mo", "paid 4", "It is ", "Thanks", "Bye."]
    assert len(model.requests[-1].messages) == 5


async def test_a_front_end_tool(page):
    tools = [{"name": "locate", "description": "Where?", "parameters": {"type": "object", "properties": {}}}]
    model = ScriptedModel([call("locate"), lambda request: f"In {request.messages[-1].content}."])
    async with serving(page, Agent(model)):
        asked = await page.run(say="Where am I?", tools=tools)
        assert asked.end["outcome"] == {"type": "success", "pendingToolCallIds": ["call_1"]}
        done = await page.run(results={"call_1": "Oslo"}, tools=tools)
    assert done.said[1:] == [("assistant", "locate"), ("tool", "Oslo"), ("assistant", "In Oslo.")]


async def test_a_rejected_answer_is_taken_back_and_an_error_can_be_retried(page):
    model = ScriptedModel([ModelError("Down."), "No JSON.", '{"n": 1}'])
    async with serving(page, Agent(model, output_schema={"type": "object"})):
        assert (await page.run(say="Count.")).end["type"] == "RUN_ERROR"
        done = await page.run()
    assert (done.said, done.end["result"]) == ([("user", "Count."), ("assistant", '{"n": 1}')], {"n": 1})


async def test_a_graph(page):
    model = ScriptedModel(lambda request: f"Hello {request.messages[-1].content}")

    async def greet(state):
        return {"messages": await model.ainvoke(interrupt("Your name?"))}

    async with serving(page, StateGraph(MessagesState).add_node(greet).set_entry_point("greet").compile()):
        for count in (1, 2):
            asked = await page.run(say="Hi.")
            assert asked.end["outcome"]["interrupts"][0]["message"] == "Your name?"
            done = await page.run(resume=asked.answer("Mina"))
            assert [event["delta"] for event in done.events if "delta" in event] == ["Hello", " Mina"]
            assert done.said == [("user", "Hi."), ("assistant", "Hello Mina")] * count


def shop_model(request):
    last = request.messages[-1].content
    for heard, reply in (
        ("refund", call("list_orders")),
        ('"kettle"', call("ask_user", question="The kettle or the lamp?")),
        ("The lamp", call("refund", order_id=2)),
        ("Refunded", '{"text": "I guarantee it arrives today.", "resolved": true}'),
        ("Promise nothing", '{"text": "Your 120 euros are on their way.", "resolved": true}'),
    ):
        if heard in last:
            return reply
    return '{"text": "We open at nine.", "resolved": true}'


async def test_the_support_example(page, tmp_path, monkeypatch):
    for name, value in {
        "DATA": tmp_path,
        "CUSTOMER_1_TOKEN": "one",
        "CUSTOMER_2_TOKEN": "two",
        "STAFF_TOKEN": "staff",
    }.items():
        monkeypatch.setenv(f"SHOP_{name}", str(value))
    monkeypatch.setattr("ferrule.models.resolve_model", lambda name: ScriptedModel(shop_model))
    monkeypatch.syspath_prepend(EXAMPLE)

    @contextlib.asynccontextmanager
    async def life():
        try:
            async with (
                running(importlib.import_module("app").app) as client,
                Client(f"{client.url}/agents", "staff") as staff,
            ):
                page.url = f"{client.url}/agents/v1/agents/support/ag-ui"
                yield staff
        finally:
            for module in ("app", "agent", "shop"):
                sys.modules.pop(module, None)

    async with life():
        assert "401" in (await page.run("stranger", say="Hi.")).error
        blocked = await page.run("one", say="My card is 4111 1111 1111 1111.")
        assert blocked.end["message"] == "Please never send us a card number."
        asked = await page.run("one", say="I want a refund.")
        assert asked.end["outcome"]["interrupts"][0]["message"] == "The kettle or the lamp?"
        waiting = await page.run("one", resume=asked.answer("The lamp."))
        assert "403" in (await page.run("one", resume=waiting.answer({"approved": True}))).error
        meanwhile = await page.run("one", resume=waiting.answer(status="cancelled"), say="When do you open?")
        assert "nine" in meanwhile.said[-1][1] and meanwhile.answer() == waiting.answer()
        assert len((await page.run("two", say="When do you open?")).messages) == 2
    async with life() as staff:
        (approval,) = (await staff.get("/v1/approvals")).body
        assert (approval["user"], approval["args"]) == ("customer-1", {"order_id": 2})
        await staff.post(f"/v1/sessions/{approval['session']}/resume", decisions={approval["id"]: True})
        done = await page.run("one", resume=waiting.answer(status="cancelled"))
        stored = (await staff.get(f"/v1/sessions/{approval['session']}/records")).body
    assert done.end["result"] == {"text": "Your 120 euros are on their way.", "resolved": True}
    assert (json.loads(done.said[-1][1]), done.state) == (done.end["result"], {"refunded": [2]})
    assert not [text for text in ("guarantee", "Withheld", "order_id") if text in str(done.messages)]
    assert "4111" not in str([record.get("messages") for record in stored]) and "guarantee" not in str(stored)
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        assert shop.execute("SELECT order_id, euros FROM refunds").fetchall() == [(2, 120)]
