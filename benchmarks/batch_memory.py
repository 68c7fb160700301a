"""Peak memory and CPU of a batch and of an evaluation by its size: python benchmarks/batch_memory.py [ROWS...]

Each figure is from a process of its own. The model answers at once, so all the cost is Ferrule's.
The first run does all but the last 100 rows, and the continued run does those. The evaluation has one variant,
half of whose answers are wrong, and is then scored again with nothing left to run.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ferrule import Agent
from ferrule.batch import run_batch
from ferrule.evals import Equals, Eval, run_eval
from ferrule.messages import AIMessage

LABELS = ("negative", "positive")


class Instant:
    """Unlike a scripted model, it keeps no list of its requests."""

    async def generate(self, request, emit):
        return AIMessage("positive")


def batch(folder: str, limit: int) -> int:
    progress = run_batch(
        Agent(Instant()),
        f"{folder}/in.csv",
        prompt="Judge: {{review}}",
        out=f"{folder}/out.jsonl",
        limit=limit,
    )
    assert progress.completed == limit
    return progress.finished


def evaluation(folder: str, size: int) -> int:
    definition = Eval(Agent(Instant()), f"{folder}/in.csv", Equals("{{label}}"), prompt="Judge: {{review}}")
    report = run_eval(definition, out=f"{folder}/results")
    assert report.scores["agent"].passed == size // 2
    return report.new_runs


def measure(stage: str, folder: str, size: int) -> None:
    began = time.monotonic()
    rows = STAGES[stage](folder, size)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    megabytes = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    disk = sum(path.stat().st_size for path in Path(folder).glob("out.jsonl.batch/*")) / (1 << 20)
    print(
        f"{rows:,} rows run, {megabytes:.1f} MB peak, {usage.ru_utime + usage.ru_stime:.1f} s CPU, "
        f"{time.monotonic() - began:.1f} s, {disk:.0f} MB beside the output"
    )


STAGES = {
    "first": lambda folder, size: batch(folder, size - 100),
    "continued": batch,
    "evaluated": evaluation,
    "rescored": evaluation,
}


def main(sizes: list[int]) -> None:
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            with open(f"{folder}/in.csv", "w") as file:
                file.write("id,label,review\n")
                file.writelines(
                    f"{row},{LABELS[row % 2]},{'It came on time and works. ' * 8}\n" for row in range(size)
                )
            for name in STAGES:
                print(f"{size:>9,} {name:<10}", end="", flush=True)
                subprocess.run([sys.executable, __file__, "--measure", name, folder, str(size)], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(sys.argv[2], sys.argv[3], int(sys.argv[4]))
    else:
        main([int(size) for size in sys.argv[1:]] or [10_000, 100_000])
