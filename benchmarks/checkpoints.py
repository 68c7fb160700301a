"""What checkpoints add to a command, in CPU time of this process: `python benchmarks/checkpoints.py [FILES...]`."""

import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from ferrule import Agent
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import ShellTools

ROUNDS = 9


def fill(folder: Path, count: int) -> None:
    """Distinct files of 4 KB on average, 20 to a folder."""
    chance = random.Random(0)
    for number in range(count):
        path = folder / f"p{number // 400}" / f"m{number // 20}" / f"f{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(chance.randbytes(chance.randrange(8000)))
    os.sync()


def seconds(agent: Agent, command: str) -> float:
    agent = agent.replace(model=ScriptedModel([call("bash", command=command, timeout=3600), "Done."]))
    began = time.process_time()
    assert not agent.run("Go.", session="s").new_messages[-2].is_error
    return time.process_time() - began


def measure(count: int) -> str:
    with tempfile.TemporaryDirectory() as name:
        os.environ["FERRULE_DATA_DIR"] = f"{name}/data"
        fill(work := Path(name, "work"), count)
        plain, kept = (
            Agent(ScriptedModel([]), tools=ShellTools(work, checkpoints=on)) for on in (False, True)
        )
        base = statistics.median(seconds(plain, "date +%N > out") for _ in range(ROUNDS))
        first = seconds(kept, "date +%N > out")
        later = statistics.median(seconds(kept, "date +%N > out") for _ in range(ROUNDS))
        seconds(kept, "rm -r ./*")
        began = time.process_time()
        assert len(kept.sessions.rewind("s").restored) == count + 1
        undo = time.process_time() - began
        shutil.rmtree(work)
    added = f"{first - base:.2f} s | {(later - base) * 1000:.0f} ms"
    return f"| {count:,} | {base * 1000:.0f} ms | {added} | {undo:.1f} s |"


if __name__ == "__main__":
    print("| Files | A command without them | First checkpoint | Each later command | Undoing `rm -r *` |")
    print("|---|---|---|---|---|")
    for count in map(int, sys.argv[1:] or (10_000, 100_000)):
        print(measure(count), flush=True)
