"""Ctrl-C can come between any two lines of the calling thread."""

import itertools
import sys

import pytest

from ferrule import Agent, tool
from tests.guarantees.shapes import planned


@pytest.mark.parametrize("streams", [False, True])
def test_ctrl_c_at_any_line_of_a_blocking_run_is_prompt_and_no_call_follows(streams):
    ran = []
    agent = Agent(planned(("work", {}), ("work", {})), tools=tool(lambda: ran.append(1), name="work"))
    agent.run("Load everything first.")
    for moment in itertools.count():
        lines, session = itertools.count(), str(moment)

        def interrupt(frame, event, arg, lines=lines, moment=moment):
            if not frame.f_code.co_filename.endswith(("runtime/blocking.py", "runtime/threads.py")):
                return None
            if event == "line" and next(lines) == moment:
                raise KeyboardInterrupt
            return interrupt

        sys.settrace(interrupt)
        try:
            list(agent.stream("go", session)) if streams else agent.run("go", session)
            break
        except KeyboardInterrupt:
            calls_by_then = len(ran)
        finally:
            sys.settrace(None)
        assert agent.replace(model=planned()).run("The session is free.", session).status == "completed"
        assert len(ran) == calls_by_then
    assert moment > 50
