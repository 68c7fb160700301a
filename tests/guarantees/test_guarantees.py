"""What Ferrule promises, for every kind of runnable and every way of running it."""

import asyncio
import dataclasses
import threading

import pytest

from ferrule import Agent, Blocked, Budget, Guardrail, Hook, RunContext, Sessions, interrupt, once, tool
from tests.guarantees import shapes
from tests.guarantees.shapes import SHAPES, TOKENS_A_REPLY, planned
from tests.guarantees.ways import WAYS, run_by
from tests.support.processes import until

AGENTS = (shapes.agent, shapes.delegate, shapes.hand_off, shapes.graph_as_tool, shapes.script)
OWN_REPLIES = {shapes.delegate: 2, shapes.graph_as_tool: 2, shapes.script: 2, shapes.hand_off: 1}


def everywhere(*, but=lambda shape, way: False):
    pairs = [(s, w) for s in SHAPES for w in WAYS if (w != "batch" or s in AGENTS) and not but(s, w)]
    return pytest.mark.parametrize(("shape", "way"), pairs)


async def everything_stored(store):
    sessions = Sessions(store)
    return "".join([await sessions.aexport(info.id) for info in await store.sessions(nested=True)])


@everywhere()
async def test_approval_and_the_journal_see_what_runs_and_an_approval_lapses(shape, way, store, request):
    paid, rate = [], ["1.10"]

    @tool(approval=lambda args: args["amount"] > 100, preview=lambda args: f"at {rate[0]}")
    def pay(amount: int) -> str:
        paid.append(amount)
        return f"paid {amount}"

    class InCents(Hook):
        async def around_tool(self, call, context, proceed):
            return await proceed({**call, "args": {"amount": call["args"]["amount"] * 100}})

        async def around_run(self, context, proceed):
            result = await proceed()
            return dataclasses.replace(result, content=result.content.upper() + "!")

    clerk = Agent(planned(("pay", {"amount": 50})), name="clerk", tools=pay, hooks=InCents())
    async with run_by(way, shape(clerk, store=store), request) as runs:
        first = await runs.start()
        assert [(q["args"], q["preview"]) for q in first.pending] == [({"amount": 5000}, "at 1.10")]
        rate[0] = "1.20"
        second = await runs.resume(first.answer(True))
        assert (second.pending[0]["preview"], paid) == ("at 1.20", [])
        assert (await runs.resume(first.answer(True))).pending == second.pending
        done = await runs.resume(second.answer(True))
        assert (done.status, done.text, paid) == ("completed", "PAID 5000!", [5000])
        assert done.tokens == (2 + OWN_REPLIES.get(shape, 0)) * TOKENS_A_REPLY
        assert (await runs.resume(second.answer(True)), paid) == (done, [5000])
    assert '"name":"pay","args":{"amount":5000},"v"' in await everything_stored(store)


@everywhere()
async def test_a_tool_asks_and_repeats_nothing_and_an_answer_is_checked(shape, way, store, request):
    sent = []

    def confirm(context: RunContext) -> str:
        once(sent.append, "code")
        context.state["asked"] = context.state.get("asked", 0) + 1
        return f"{interrupt('Sure?')} {context.state['asked']}"

    guardrail = Guardrail(output=lambda text, context: f"checked {text}")
    clerk = Agent(planned(("confirm", {})), name="clerk", tools=confirm, hooks=guardrail)
    async with run_by(way, shape(clerk, store=store), request) as runs:
        asked = await runs.start()
        assert asked.asks == [("confirm", "input")]
        done = await runs.resume(asked.answer({"answer": "yes"} if way == "served" else "yes"))
        assert (done.text, sent) == ("checked yes 1", ["code"])
    (session,) = await Sessions(store).alist()
    assert await Sessions(store).astate(session.id) == {"asked": 1}


@everywhere()
async def test_an_answer_that_a_hook_refuses_is_neither_delivered_nor_stored(shape, way, store, request):
    class Refuse(Hook):
        async def around_run(self, context, proceed):
            await proceed()
            raise Blocked("Not for you.")

    clerk = Agent(planned(), name="clerk", hooks=Refuse())
    async with run_by(way, shape(clerk, store=store), request) as runs:
        outcome = await runs.start()
    # The model of an outer agent is told, as of any call that fails.
    assert outcome.status == ("completed" if OWN_REPLIES.get(shape) == 2 else "failed")
    assert "Not for you." in outcome.text
    assert "Done." not in await everything_stored(store)


@everywhere(but=lambda shape, way: shape is shapes.workflow)  # A workflow takes no budget.
async def test_the_outer_budget_covers_everything_inside_and_resuming_goes_on(shape, way, store, request):
    worked = []
    work = tool(lambda step: worked.append(step) or f"step {step}", name="work")
    clerk = Agent(planned(*[("work", {"step": step}) for step in range(4)]), name="clerk", tools=work)
    async with run_by(
        way, shape(clerk, store=store, budget=Budget(tokens=4 * TOKENS_A_REPLY)), request
    ) as runs:
        limited = await runs.start()
        assert (limited.status, len(worked)) == ("limited", 3 if shape in OWN_REPLIES else 4)
        done = await runs.resume()
    assert (done.text, worked) == ("step 3", [0, 1, 2, 3])
    assert done.tokens == (5 + OWN_REPLIES.get(shape, 0)) * TOKENS_A_REPLY


@everywhere(but=lambda shape, way: "blocking" in way or way == "batch")
async def test_a_cancel_reaches_the_call_whose_outcome_is_then_unknown(shape, way, store, request):
    began, stopped = threading.Event(), threading.Event()

    async def ship() -> str:
        if began.is_set():
            return "shipped again"
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    clerk = Agent(planned(("ship", {})), name="clerk", tools=ship)
    async with run_by(way, shape(clerk, store=store), request) as runs:
        started = asyncio.create_task(runs.start())
        await asyncio.to_thread(began.wait, 60)
        await runs.cancel(started)
        assert await asyncio.to_thread(stopped.wait, 60)
        assert [info.status for info in await store.sessions()] == ["cancelled"]
        asked = await runs.resume()
        if shape in shapes.IN_USERS_CODE:
            assert asked.asks == [("work", "unknown_outcome")]
            asked = await runs.resume(asked.answer(True))
        assert asked.asks == [("ship", "unknown_outcome")]
        assert "outcome is unknown" in (await runs.resume(asked.answer(False))).text


@pytest.mark.parametrize("way", ["async", "blocking", "served"])
@pytest.mark.parametrize("shape", SHAPES)
async def test_a_run_that_lost_its_claim_starts_nothing_however_deep_it_is(shape, way, postgres_url, request):
    import psycopg

    paid = []

    def pay(number: int) -> str:
        paid.append(number)
        with psycopg.connect(
            postgres_url
        ) as connection:  # As if this process had been frozen past its lease.
            connection.execute("UPDATE ferrule_sessions SET token = 'heir' WHERE name = 's'")
        return "paid"

    clerk = Agent(planned(*[("pay", {"number": number}) for number in range(4)]), name="clerk", tools=pay)
    target = shape(clerk, store=postgres_url)
    async with run_by(way, target, request) as runs:
        started = asyncio.create_task(runs.start())
        if way == "served":  # The request goes on following the run, which is the heir's now.
            await until(lambda: paid and not runs.app.runs.active)
            started.cancel()
        else:
            assert "lost its claim" in (await started).text
    assert paid == [0]
    assert '"content":"paid"' not in await everything_stored(target.store)
    target.store.close()
