import asyncio
import dataclasses
import datetime
import decimal
import itertools
import json
import sqlite3
import sys
import threading
from pathlib import PurePosixPath

import pytest
from pydantic import BaseModel

from ferrule import Tool, ToolError, Toolkit, ToolResult, tool
from ferrule.messages import ToolMessage
from ferrule.runtime.protected import protect_key


class Item(BaseModel):
    at: datetime.date


@dataclasses.dataclass
class Pair:
    left: int


class Plain:
    def __init__(self):
        self.shown, self._hidden = 1, 2


async def returned(value, **options):
    return await tool(lambda: value, name="give", **options).execute()


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("晴，25度C", "晴，25度C"),
        (None, ""),
        (0, "0"),
        (False, "false"),
        (float("nan"), "nan"),
        (10**30, str(10**30)),
        (
            (datetime.datetime(2030, 1, 2, 3, 4), decimal.Decimal("0.10"), None),
            '["2030-01-02T03:04:00","0.10",null]',
        ),
        ([Item(at=datetime.date(2030, 1, 2))], '[{"at":"2030-01-02"}]'),
        ({"pair": Pair(1), "set": {2}}, '{"pair":{"left":1},"set":[2]}'),
        (PurePosixPath("/a/b"), "/a/b"),
        (range(3), "[0,1,2]"),
        (Plain(), '{"shown":1}'),
        ({(1, 2): 3}, "{(1, 2): 3}"),
        (iter([{(1, 2): 3}]), "[{(1, 2): 3}]"),
        ([PurePosixPath("a\udcff")], '["a\ufffd"]'),
        (b"\xff\x00", "(binary data, 2 bytes)"),
        ("a\0b\ud800", "a␀b\ufffd"),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_any_value_serialises(value, text):
    result = await returned(value)
    assert (result.success, result.content) == (True, text)


async def test_a_value_that_holds_itself():
    cycle = []
    cycle.append(cycle)
    assert (await returned(cycle)).content == "[[...]]"


async def test_rows_are_read_on_the_thread_that_made_them():
    @tool
    def rows():
        database = sqlite3.connect(":memory:")
        database.row_factory = sqlite3.Row
        return database.execute("SELECT 1 AS id, 'a' AS name")

    assert json.loads((await rows.execute()).content) == [{"id": 1, "name": "a"}]


async def test_long_results_keep_both_ends_and_say_what_is_missing():
    result = await returned("FIRST" + "x" * 10_000 + "LAST", max_result_chars=200)
    assert len(result.content) <= 200
    assert result.content.startswith("FIRST") and result.content.endswith("LAST")
    assert "of 10,009 characters omitted" in result.content
    assert len(result.full) == 10_009


async def test_an_endless_generator_is_stopped():
    assert "stopped after 100,000 items" in (await returned(itertools.count())).content


async def test_known_keys_are_removed():
    protect_key("sk-test-0123456789")
    assert (await returned("KEY=sk-test-0123456789")).content == "KEY=[redacted]"


def failing_generator():
    yield 1
    raise ValueError("midway")


async def cancelled_inside():
    future = asyncio.get_running_loop().create_future()
    future.cancel()
    await future


def fails_in_a_group():
    raise ExceptionGroup("several", [KeyError(1)])


def refuses():
    raise ToolError("Ask for a smaller page.")


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda: {}["k"], "KeyError: 'k'"),
        (lambda: sys.exit(3), "SystemExit: 3"),
        (lambda: next(iter(())), "StopIteration"),
        (lambda: ToolResult(error="mine"), "mine"),
        (fails_in_a_group, "KeyError: 1"),
        (failing_generator, "ValueError: midway"),
        (cancelled_inside, "CancelledError"),
        (refuses, "Ask for a smaller page."),
    ],
)
async def test_failures_are_results(function, error):
    result = await tool(function, name="fails").execute()
    assert not result.success and error in result.error


async def test_timeouts_say_whether_the_work_stopped():
    release = threading.Event()
    stopped = await tool(asyncio.Event().wait, timeout=0.01).execute()
    abandoned = await tool(lambda: release.wait(), name="wait", timeout=0.01).execute()
    release.set()
    assert "timed out after 0.01 s. It was stopped" in stopped.error
    assert "may still be running" in abandoned.error


def test_invoke_answers_a_call():
    multiply = tool(lambda a, b: a * b, name="multiply")
    call = {"id": "c1", "name": "multiply", "args": {"a": 3, "b": 5}}
    assert multiply.invoke(call) == ToolMessage("15", "c1", "multiply")
    assert multiply.invoke({**call, "name": "add"}).is_error
    assert "cut off" in multiply.invoke({**call, "error": "cut off"}).content


def test_invoke_does_not_skip_an_approval():
    pay, call = tool(lambda: "paid", name="pay", approval=True), {"id": "c1", "name": "pay", "args": {}}
    assert "needs a person's approval" in pay.invoke(call).content
    assert pay.invoke(call, approved=True).content == "paid"


@pytest.mark.parametrize(
    "parameters",
    [
        {"type": {"type": "string", "description": "Who", "required": True}, "n": {"type": "integer"}},
        {
            "type": "object",
            "properties": {"type": {"type": "string", "description": "Who"}, "n": {"type": "integer"}},
            "required": ["type"],
        },
    ],
)
async def test_a_tool_by_hand_from_a_table_or_a_schema(parameters):
    kit = Toolkit("mine")
    kit.register(Tool("greet", "Greet", parameters, handler=lambda args: f"Hello, {args['type']}!"))
    assert kit["greet"].parameters["required"] == ["type"]
    assert (await kit["greet"].execute(type="Alice")).content == "Hello, Alice!"
    assert "is a required property" in (await kit["greet"].execute()).error
    assert "n:" in (await kit["greet"].execute(type="Alice", n="one")).error


async def test_a_toolkit_shares_state_and_can_be_narrowed():
    class Counter(Toolkit):
        def __init__(self, **options):
            self.count = 0
            super().__init__(name="counter", tools=[self.bump, self.read], **options)

        def bump(self):
            self.count += 1

        def read(self):
            return self.count

    counter = Counter()
    await counter["bump"].execute()
    assert (await counter["read"].execute()).value == 1
    assert (
        [t.name for t in Counter(include=["read"])] == [t.name for t in Counter(exclude="bump")] == ["read"]
    )
