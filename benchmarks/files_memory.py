"""Extra memory and time of the file tools on 200 MB files: python benchmarks/files_memory.py

Each call runs in a fresh process. Extra memory is the growth of its peak resident size, plus the whole peak
of the search process where there is one. Linux only, because it reads /proc.

The detector of encodings is loaded first. It takes about 30 MB once in a process, whatever the file's size.
The search process loads its own, which is counted.
"""

import asyncio
import contextlib
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MEGABYTES = 200
LIMIT_MB = 30
DETECTOR_MB = 35
SHAPES = {"short lines": b"2024-01-01 12:00:00 INFO all is well...\n", "one line": b"0123456789" * 4}
CALLS = {
    "read first 10 lines": ("read_file", {"limit": 10}),
    "read the end": ("read_file", {}),
    "grep with context": ("grep", {"pattern": "MARK", "context": 1}),
    "edit that misses": ("edit_file", {"old_str": "MARX", "new_str": "DONE"}),
    "edit": ("edit_file", {"old_str": "MARK", "new_str": "DONE"}),
}
ENDS = {"short lines": {"offset": MEGABYTES * 25_000 + 1}, "one line": {"column": MEGABYTES * 10**6}}


def peak_mb(process="self"):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process}/status").read_text())[1]) / 1024


def children_mb():
    """Sampled, because the kernel's own figure for a child includes the parent that it was forked from."""
    with contextlib.suppress(OSError, TypeError):
        for child in " ".join(map(Path.read_text, Path("/proc/self/task").glob("*/children"))).split():
            if b"searcher" in Path(f"/proc/{child}/cmdline").read_bytes():
                return peak_mb(child)
    return 0


async def measure(folder, shape, label):
    from ferrule.text.decoding import encoding_of
    from ferrule.toolkits import FileTools

    encoding_of(b"Loads the detector.")
    name, args = CALLS[label]
    args = ENDS[shape] if label == "read the end" else args
    tool = FileTools(folder, search_timeout=120)[name]
    before, started, child = peak_mb(), time.perf_counter(), 0
    call = asyncio.create_task(tool.execute(path="big.txt", **args))
    while not call.done():
        child = max(child, children_mb())
        await asyncio.wait([call], timeout=0.01)
    result = call.result()
    assert result.success or (label == "edit that misses" and "MARK" in result.error), result.error
    assert "MARK" in result.content or label in ("read first 10 lines", "edit that misses")
    extra = peak_mb() - before + child
    print(f"| {shape} | {label} | {extra:.1f} | {time.perf_counter() - started:.2f} |")
    return extra < LIMIT_MB + DETECTOR_MB * bool(child)


def main():
    print("| File | Call | Extra MB | Seconds |\n|---|---|---|---|", flush=True)
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        for shape, unit in SHAPES.items():
            with open(Path(folder, "big.txt"), "wb") as file:
                file.writelines([unit * 25_000] * MEGABYTES + [b"MARK\n"])
            for label in CALLS:
                failed |= subprocess.call([sys.executable, __file__, folder, shape, label]) != 0
    return not failed


if __name__ == "__main__":
    sys.exit(not (asyncio.run(measure(*sys.argv[1:])) if sys.argv[1:] else main()))
