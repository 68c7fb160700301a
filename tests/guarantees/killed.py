"""Leaves a store with one session for each moment at which a process can die. Each is killed for real.

python -m tests.guarantees.killed FOLDER SHAPE
"""

import itertools
import os
import signal
import sys
from pathlib import Path

from ferrule import Agent, RunContext, tool
from ferrule.toolkits import CodeMode
from tests.guarantees import shapes
from tests.guarantees.ways import input_of
from tests.support.crashing import Fuse, FusedStore

_SCRIPT = """
import asyncio, random
assert await asyncio.gather(*[look(n) for n in range(3)], look(random.random() * 0)) == [0, 1, 2, 0]
for act, label in ((ship, "ship"), (pay, "pay")):
    try:
        said = await act(label)
    except PermissionError as error:
        said = str(error)
said
"""


def script_of_calls(clerk, store):
    """The clerk's own tools in a script, after some that run side by side."""
    tools = CodeMode([*clerk.tools, tool(lambda number: number, name="look", read_only=True)])
    return Agent(shapes.planned(("run_code", {"code": _SCRIPT})), tools=tools, store=store)


KILLED = {shape.__name__: shape for shape in (*shapes.SHAPES, script_of_calls) if shape is not shapes.script}


def build(shape, folder, store, fuse=None):
    def act(label: str, context: RunContext) -> str:
        with open(folder / "ledger", "a") as ledger:
            ledger.write(f"{context.user} {label}\n")
        context.state["done"] = [*context.state.get("done", ()), label]
        if fuse:
            fuse.tick()
        return f"did {label}"

    tools = [tool(act, name="ship"), tool(act, name="pay", approval=True)]
    model = shapes.planned(("ship", {"label": "ship"}), ("pay", {"label": "pay"}))
    return shape(Agent(model, name="clerk", tools=tools), store=store)


def live(shape, folder, moment):
    store = FusedStore(folder / "runs.db")
    store.fuse = Fuse(moment)
    target, session = build(shape, folder, store, store.fuse), str(moment)
    result = target.run(input_of(target), session=session, user=session)
    target.resume(session, {result.pending[0].id: True})


def main(folder, shape):
    build(shape, folder, None)  # Loads everything once, for all the children.
    for moment in itertools.count():
        if (pid := os.fork()) == 0:
            live(shape, folder, moment)
            os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if code != -signal.SIGKILL:
            sys.exit(code)


if __name__ == "__main__":
    main(Path(sys.argv[1]), KILLED[sys.argv[2]])
