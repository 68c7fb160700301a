"""Time and memory of a search over 100,000 passages in 10,000 files. Linux only.

    FERRULE_TEST_DATA=FOLDER python benchmarks/knowledge/scale.py FOLDER_TO_FILL [POSTGRES_URL]

The passages are sentences of the Cranfield abstracts, mixed. Their vectors are random, since the embedder would
take hours. The searches run in a new process, with the real embedder and Cranfield's questions.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

from ferrule.toolkits import KnowledgeTools

FILES, PASSAGES_EACH = 10_000, 10


def cranfield(name, field):
    with open(Path(os.environ["FERRULE_TEST_DATA"], "retrieval/cranfield", name), encoding="utf-8") as file:
        return [json.loads(line)[field] for line in file]


def fill(folder, index):
    import numpy as np

    from ferrule.knowledge.embedders import resolve_embedder
    from ferrule.knowledge.vectors import PROBE

    sentences = [one for text in cranfield("documents.jsonl", "text") for one in text.split(" . ")]
    pick, noise, real = random.Random(0), np.random.default_rng(0), resolve_embedder("local")
    for number in range(0 if folder.exists() else FILES):
        (file := folder / str(number % 100) / f"{number}.md").parent.mkdir(parents=True, exist_ok=True)
        parts = (f"# Part\n\n{' . '.join(pick.sample(sentences, 12))[:1000]}" for _ in range(PASSAGES_EACH))
        file.write_text("\n\n".join(parts))

    async def embed(texts, questions):
        return await real.embed(texts) if texts == [PROBE] else noise.normal(size=(len(texts), 384))

    began = time.perf_counter()
    state = KnowledgeTools(folder, index, real._replace(function=embed, at_once=1000)).update()
    print(f"{state.passages:,} passages; indexing without the embedder: {time.perf_counter() - began:.0f} s")


def peak_megabytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1000


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def timed(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return (time.perf_counter() - began) * 1000


def measure(folder, index):
    from ferrule.knowledge.embedders import encoder

    knowledge, questions = KnowledgeTools(folder, index), cranfield("questions.jsonl", "question")
    print(f"first search, with loading: {timed(knowledge.search, questions[0]):.0f} ms")
    pids = "self", encoder._idle[0][0].pid
    before = sum(map(cpu_seconds, pids))
    times = sorted(timed(knowledge.search, question) for question in questions)
    print(
        f"CPU for a search, in both processes: {(sum(map(cpu_seconds, pids)) - before) / len(times) * 1000:.0f} ms"
    )
    print(
        f"search: median {statistics.median(times):.0f} ms, 95th percentile {times[len(times) * 95 // 100]:.0f} ms"
    )
    own, child = map(peak_megabytes, pids)
    print(f"peak memory: {own:.0f} MB, and {child:.0f} MB in the embedder's process")
    print(f"checking the unchanged folder: {timed(knowledge.update):.0f} ms")
    print(f"the same from a new toolkit: {timed(KnowledgeTools(folder, index).update):.0f} ms")


if __name__ == "__main__":
    if sys.argv[1] == "--measure":
        measure(*sys.argv[2:])
    else:
        place = Path(sys.argv[1])
        location = sys.argv[2] if len(sys.argv) > 2 else str(place / "index.db")
        fill(place / "docs", location)
        subprocess.run([sys.executable, __file__, "--measure", place / "docs", location], check=True)
