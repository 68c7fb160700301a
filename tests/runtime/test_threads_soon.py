"""A function's outcome arrives once, whether it ends within the brief wait, after it, or just as it runs out."""

import asyncio
import threading
import time

import pytest

from ferrule import Agent
from ferrule.testing import ScriptedModel, call


async def test_no_result_is_lost_around_the_end_of_the_wait():
    def nap(number: int) -> int:
        time.sleep(number % 20 * 0.00005)
        if number % 7 == 0:
            raise ValueError(number)
        return number

    model = ScriptedModel([[call("nap", number=number) for number in range(400)], "Done."])
    result = await Agent(model, tools=nap).arun("Go.")
    assert [message.content.rpartition(" ")[2] for message in result.messages[2:-1]] == [
        *map(str, range(400))
    ]


@pytest.mark.timeout(30)
async def test_the_loop_goes_on_while_a_slow_function_runs():
    began, may_end = threading.Event(), threading.Event()

    def wait() -> bool:
        began.set()
        return may_end.wait(20)

    run = asyncio.create_task(Agent(ScriptedModel([call("wait"), "Done."]), tools=wait).arun("Go."))
    await asyncio.to_thread(began.wait)
    may_end.set()
    assert (await run).messages[2].content == "true"
