"""One workload for one subject, in the subject's own environment. Prints one line of JSON.

A subject is a module with `build(url)`, `async run(agent, prompt) -> text` and `async stream(agent, prompt) -> text`.
One that is only in the durable contest needs no `stream`. One that holds a database open has `async close(agent)`.
"""

import asyncio
import importlib
import json
import os
import resource
import sys
import time

MARK = "/ferrule-benchmark-mark"


def peak_mb() -> float:
    try:  # On Linux, ru_maxrss can carry over the parent's size.
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


async def main(name: str, workload: str, url: str) -> dict[str, float]:
    subject = importlib.import_module(f"subjects.{name}")
    agent = subject.build(url)
    try:
        return await figures(subject, agent, workload, url)
    finally:
        if hasattr(subject, "close"):
            await subject.close(agent)


async def figures(subject, agent, workload: str, url: str) -> dict[str, float]:
    async def steps(count: int, delay: int = 0) -> None:
        answer = await subject.run(agent, f"steps={count} chunks=0 delay={delay}")
        assert answer == f"{count} results", answer

    async def chunks() -> None:
        answer = await subject.stream(agent, "steps=0 chunks=2000 delay=0")
        assert answer.strip() == ("word " * 2000).strip(), answer[:200]

    async def at_once() -> None:
        await asyncio.gather(*(steps(1, delay=200) for _ in range(500)))

    async def build() -> None:
        subject.build(url)

    async def cpu_ms(work, times: int) -> float:
        began = time.process_time()
        for _ in range(times):
            await work()
        return (time.process_time() - began) * 1000 / times

    async def steady_ms(work, times: int) -> float:
        """For at least a second, so that a cheap subject's sample is no noisier than a dear one's."""
        samples = [await cpu_ms(work, times)]
        while sum(samples) * times < 1000:
            samples.append(await cpu_ms(work, times))
        return sum(samples) / len(samples)

    async def with_elapsed(key: str, work, times: int) -> dict[str, float]:
        began = time.perf_counter()
        return {
            key: await cpu_ms(work, times),
            f"{key}_elapsed": (time.perf_counter() - began) * 1000 / times,
        }

    await steps(1)
    if workload == "start":
        return {"start": time.process_time() * 1000}
    if workload == "at_once":
        return {"at_once": await cpu_ms(at_once, 1) / 500, "peak_mb": peak_mb()}
    if workload == "steps_1000":
        return {"steps_1000": await cpu_ms(lambda: steps(1000), 1)}
    if workload == "memory":
        await cpu_ms(lambda: steps(1), 10_000)
        early = peak_mb()
        await cpu_ms(lambda: steps(1), 90_000)
        return {"mb_after_10k": early, "mb_after_100k": peak_mb()}
    if workload == "syncs":  # Run under strace, in whose log the calls of access() mark the two runs.
        for count in (1, 100):
            os.access(MARK, os.F_OK)
            await steps(count)
        os.access(MARK, os.F_OK)
        return {}
    await cpu_ms(lambda: steps(1), 10)
    if workload == "durable":
        one_call = await with_elapsed("one_call", lambda: steps(1), 100)
        return one_call | await with_elapsed("steps_100", lambda: steps(100), 1)
    await chunks()
    return {
        "one_call": await steady_ms(lambda: steps(1), 100),
        "steps_100": await steady_ms(lambda: steps(100), 1),
        "chunks": await steady_ms(chunks, 3),
        "build": await cpu_ms(build, 50),
    }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(main(*sys.argv[1:]))))
