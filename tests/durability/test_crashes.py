import asyncio
import json
import os
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from ferrule import Agent, Sessions, tool
from ferrule.journal.state import State
from ferrule.sessions import read_export
from ferrule.testing import ScriptedModel, call
from tests.support import provider as wire
from tests.support.crashing import KINDS

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")

ROOT = Path(__file__).parents[2]


def run_jobs(jobs):
    command = [sys.executable, "-m", "tests.support.crashing"]
    subprocess.run(command, input=json.dumps(jobs), text=True, check=True, cwd=ROOT)


def check(job, provider):
    """Returns how many unknown outcomes the job met."""
    folder = Path(job["folder"])
    sessions = Sessions(folder / "runs.db")
    ledger = [json.loads(line) for line in (folder / "ledger").read_text().splitlines()]
    effects = Counter(label for kind, label, _ in ledger if kind == "effect")
    unknown = {label for kind, label, _ in ledger if kind == "unknown_outcome"}
    messages = sessions.messages("s")
    results = {m.tool_call_id: m.content for m in messages if m.role == "tool"}
    assert messages[-1].content == "All done."
    assert len(results) == sum(map(len, job["plan"]))
    assert sum(m.role == "assistant" for m in messages) == len(job["plan"]) + 1

    for label, result in results.items():
        if label in unknown:
            assert "outcome is unknown" in result
        elif not label.startswith("helper"):
            assert result == f"did {label}" and effects[label], "an effect was lost"
    for label, count in effects.items():
        if label.startswith(("look", "upsert")):
            assert label not in unknown
            assert len({key for _, other, key in ledger if other == label}) == 1, "the key changed"
        else:
            assert count == 1, f"{label} was repeated"
        if label.startswith("pay"):
            assert next(kind for kind, other, _ in ledger if other == label) == "approval"

    for snapshot in folder.glob("killed-*.jsonl"):
        assert sessions.export("s").startswith(snapshot.read_text()), "a stored record was lost"
        state = State()
        state.load(read_export(snapshot))
        # The provider answers 400 to a history with a call that lacks its result.
        provider.model().invoke([*state.history(), "What happened?"])
    return len(unknown)


def test_sigkill_at_every_record_boundary(tmp_path):
    plan = [["look", "look", "write", "pay"], ["upsert", "undeclared", "helper"]]
    jobs = [{"folder": str(tmp_path / str(moment)), "plan": plan, "kills": [moment]} for moment in range(80)]
    run_jobs(jobs)
    with wire.Provider(lambda body: "Understood.") as provider:
        assert sum(check(job, provider) for job in jobs) >= 5
    killed = [bool(list(Path(job["folder"]).glob("killed-*"))) for job in jobs]
    assert killed[50] and not killed[-1], "the moments tried must reach past the end of the run"


def test_random_runs_killed_several_times(tmp_path):
    chance = random.Random(7)
    jobs = []
    for number in range(25):
        plan = [chance.choices(list(KINDS), k=chance.randint(1, 4)) for _ in range(chance.randint(2, 4))]
        if chance.random() < 0.4:
            chance.choice(plan).append("helper")
        kills = [chance.randrange(25) for _ in range(chance.randint(1, 4))]
        jobs.append({"folder": str(tmp_path / str(number)), "plan": plan, "kills": kills})
    run_jobs(jobs)
    with wire.Provider(lambda body: "Understood.") as provider:
        assert sum(check(job, provider) for job in jobs) > 0


@pytest.mark.parametrize("idempotent", [False, True])
def test_a_finished_call_is_reused_and_an_interrupted_one_waits(tmp_path, idempotent):
    crash = """if True:
        import os
        from ferrule import Agent
        from ferrule.testing import ScriptedModel, call
        def book(): open("ledger.txt", "a").write("booked\\n"); return "B-1"
        def notify(): os._exit(9)
        Agent(ScriptedModel([[call("book"), call("notify")]]), tools=[book, notify], store="runs.db").run("go", "s")
    """
    assert subprocess.run([sys.executable, "-c", crash], cwd=tmp_path).returncode == 9
    tools = [tool(lambda: 1 / 0, name="book"), tool(lambda: "sent", name="notify", idempotent=idempotent)]
    agent = Agent(ScriptedModel(["Done."]), tools=tools, store=tmp_path / "runs.db")
    result = agent.resume("s")
    if not idempotent:
        assert [(question.name, question.reason) for question in result.pending] == [
            ("notify", "unknown_outcome")
        ]
        result = agent.resume("s", {result.pending[0].id: True})
    assert [m.content for m in result.messages if m.role == "tool"] == ["B-1", "sent"]
    assert (tmp_path / "ledger.txt").read_text() == "booked\n"


async def test_sending_an_approval_again_after_a_crash_does_not_pay_twice():
    paying, paid = asyncio.Event(), []

    @tool(approval=True)
    async def pay():
        paid.append(1)
        paying.set()
        await asyncio.Event().wait()

    agent = Agent(ScriptedModel([call("pay")]), tools=pay)
    approval = {(await agent.arun("go", "s")).pending[0].id: True}
    task = asyncio.create_task(agent.aresume("s", approval))
    await paying.wait()
    task.cancel()
    await asyncio.wait([task])
    (question,) = (await agent.aresume("s", approval)).pending
    assert (question.reason, paid) == ("unknown_outcome", [1])
    assert question.id not in approval
