"""Scripts in place of calls. tests/guarantees also kills, serves and queues them."""

import asyncio
import threading

import pytest
from pydantic import BaseModel

from ferrule import Agent, Budget, ConfigError, Deny, Hook, LimitReached, ToolError, tool
from ferrule.agentfile import load_agent
from ferrule.cli.options import parse_tools
from ferrule.testing import ScriptedModel, call, replay
from ferrule.toolkits import CodeMode, FileTools, ToolSearch


class Order(BaseModel):
    id: int
    total: float


@pytest.fixture
def sent():
    return []


@pytest.fixture
def tools(sent):
    @tool(read_only=True)
    def orders(count: int = 3) -> list[Order]:
        """The shop's orders.

        Args:
            count: How many.
        """
        return [Order(id=n, total=n * 1.5) for n in range(count)]

    @tool(name="send-mail", effects=["write"])
    def send(to: str) -> bool:
        if to == "nobody":
            raise ToolError("No such address.")
        sent.append(to)
        return True

    return [orders, send]


def coder(tools, *scripts, **settings):
    mode = tools if isinstance(tools, CodeMode) else CodeMode(tools)
    return Agent(
        ScriptedModel([*(call("run_code", code=code) for code in scripts), "Done."]), tools=mode, **settings
    )


def results(result):
    return [message.content for message in result.messages if message.role == "tool"]


def test_the_model_sees_signatures_and_only_what_the_script_gives(tools):
    agent = coder(
        tools, "rows = await orders(5000)\nprint(len(rows))\nrows[-1]", "sum(r['total'] for r in rows)"
    )
    assert results(agent.run("go")) == ['5000\n{"id":4999,"total":7498.5}', "18746250.0"]
    (offered,) = agent.model.requests[0].tools
    assert "async def orders(count: int = 3) -> list[{'id': int, 'total': float}]:" in offered.description
    assert "count: How many." in offered.description
    assert "async def send_mail(to: str) -> bool" in offered.description


def test_a_variable_may_take_a_tools_name(tools):
    scripts = ("orders = await orders()", "len(orders)", "len(await orders(1))")
    assert results(coder(tools, *scripts).run("go"))[1:] == ["3", "1"]


def test_variables_follow_the_session_through_a_rewind(tools, tmp_path):
    store = tmp_path / "runs.db"
    for code in ("n = 1", "n += 1"):
        coder(tools, code, store=store).run("go", "s")
    agent = coder(tools, "n", store=store)
    agent.sessions.rewind("s")
    assert results(agent.run("go", "s"))[-1] == "1"
    assert "'n' is not defined" in results(coder(tools, "n", store=store).run("go", "other"))[0]


def test_an_approval_pauses_the_script_and_a_denial_can_be_caught(tools, sent, tmp_path):
    code = """
import datetime, random
stamp = f"{datetime.datetime.now()} {random.random()}"
for to in ("a", "b", stamp):
    try:
        await send_mail(to)
    except PermissionError as error:
        print(error)
"""
    agent = coder(tools, code, approval=["send-mail"], store=tmp_path / "runs.db")
    result, asked = agent.run("go", "s"), []
    for decision in (True, Deny("Not b."), True):
        asked += [question.args["to"] for question in result.pending]
        result = agent.resume("s", {result.pending[0].id: decision})
    assert sent == ["a", asked[2]]
    assert results(result) == ["The user denied this call, so it did not run. Reason: Not b."]


def test_an_error_has_its_line_and_the_calls_that_ran(tools):
    (said,) = results(coder(tools, "await send_mail('a')\nawait send_mail(to=5)\n").run("go"))
    assert "line 2" in said and "Invalid arguments for send-mail" in said
    assert 'send-mail({"to":"a"})\nsend-mail({"to":5}) failed' in said


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("import numpy", "Line 2: `import numpy` is not available"),
        ("from json import nothing", "is not available"),
        ("import json; json.nothing", "json.nothing is not available"),
        ("any(await send_mail(to) for to in 'bc')", "Use a for loop"),
        ("any(send_mail(to) for to in 'bc')", "Use a for loop"),
        ("send_mail('b')", "Write `await send_mail"),
        ("await sendmail('b')", "Did you mean 'send_mail'"),
        ("open('/etc/hostname')", "no files"),
        ("import os", "no files"),
        ("def f():\n    yield 1", "yield"),
        ("import asyncio; await asyncio.gather(orders(), return_exceptions=True)", "catches the error"),
        ("if", "Line 2"),
    ],
)
def test_what_would_fail_late_is_refused_before_the_first_call(tools, sent, line, advice):
    (said,) = results(coder(tools, f"await send_mail('a')\n{line}").run("go"))
    assert advice in said and sent == []


@pytest.mark.parametrize(
    ("code", "limit"),
    [
        ("while True: pass", "time limit"),
        ("x = 'a' * 10**9", "memory limit"),
        ("for _ in range(9):\n    try: await orders()\n    except Exception: pass", "over 5 calls"),
        ("import time\ntime.sleep(61)", "sleep for over 60 s"),
    ],
)
def test_limits(tools, code, limit):
    mode = CodeMode(tools, max_seconds=0.2, max_memory_mb=20, max_calls=5)
    stopped, after = results(coder(mode, code, "1 + 1").run("go"))
    assert limit in stopped and after == "2"


def test_reads_run_together_and_writes_in_order(sent):
    together = threading.Barrier(3)
    read = tool(lambda: together.wait(60) >= 0, name="read", read_only=True)

    async def write(n: int):
        await asyncio.sleep(0.01 / n)
        sent.append(n)

    code = (
        "import asyncio\nawait asyncio.gather(*(read() for _ in 'abc'), write(1), asyncio.sleep(0), write(2))"
    )
    assert results(coder([read, write], code).run("go")) == ["[true,true,true,null,null,null]"]
    assert sent == [1, 2]


def test_hooks_wrap_inner_calls_and_events_show_them(tools):
    class Mask(Hook):
        async def around_tool(self, call, context, proceed):
            result = await proceed(call)
            result.content = (
                result.content.replace("1.5", "0") if call["name"] == "orders" else result.content
            )
            return result

    stream = coder(tools, "(await orders())[1]['total']", hooks=Mask()).stream("go")
    inner = [
        event.event.name for event in stream if event.type == "nested" and event.event.type == "call_started"
    ]
    assert (inner, results(stream.result)) == (["orders"], ["0"])


def test_a_budget_of_time_stops_a_busy_script_which_is_resumed_where_it_was(tools, sent):
    agent = coder(tools, "await send_mail('a')\nwhile True: pass", budget=Budget(seconds=2))
    with pytest.raises(LimitReached):
        agent.run("go", "s")
    done = agent.replace(budget=None, tools=CodeMode(tools, max_seconds=0.1)).resume("s")
    assert "time limit" in results(done)[0] and sent == ["a"]


def test_a_script_that_goes_another_way_when_it_is_resumed_is_stopped(tools, sent):
    agent = coder(tools, "to = 'a'", "await send_mail(to)", approval=["write"])
    waiting = agent.run("go", "s").pending
    agent.replace(model=ScriptedModel([call("run_code", code="to = 'b'"), "Ok."])).run(
        "b", "s", keep_pending=True
    )
    assert "made other calls" in results(agent.resume("s", {waiting[0].id: True}))[-1] and sent == []


def test_rewind_and_replay_cover_a_script(tmp_path):
    (folder := tmp_path / "work").mkdir()
    agent = coder(
        FileTools(folder), "for n in 'ab':\n    await write_file(n, 'x')", store=tmp_path / "runs.db"
    )
    agent.run("go", "s")
    copy = agent.sessions.fork("s")
    assert len(agent.sessions.rewind("s").restored) == 2
    assert replay(agent, copy).content == "Done." and not list(folder.iterdir())


def test_tools_in_a_search_are_shown_when_found(tools):
    model = ScriptedModel(
        [call("search_tools", query="orders"), call("run_code", code="len(await orders())"), "3."]
    )
    found, count = results(Agent(model, tools=CodeMode(ToolSearch(tools))).run("go"))
    assert "def orders" not in model.requests[0].tools[0].description
    assert found.startswith("async def orders(") and count == "3"


def test_flags_and_agent_files(tmp_path):
    (tmp_path / "a.yaml").write_text("tools: [code, calculator]\napproval: [add]\n")
    script = [call("run_code", code="await multiply(6, 7)"), "42."]
    for agent in (
        load_agent(tmp_path / "a.yaml", model=ScriptedModel(script)),
        Agent(ScriptedModel(script), tools=parse_tools("calculator,code")),
    ):
        assert "42" in results(agent.run("go"))[0]


def test_mistakes_in_the_set_up(tools):
    with pytest.raises(ConfigError, match="cannot hand"):
        CodeMode(Agent(ScriptedModel([]), name="other").as_handoff())
    with pytest.raises(ConfigError, match="'send_mail', which is no effect or tool"):
        coder(tools, "1", approval=["send_mail"]).run("go")
