"""Real `ferrule worker` processes on Postgres, stopped in every way."""

import asyncio
import contextlib
import os
import signal
from collections import Counter

import pytest

from tests.support.processes import until
from tests.support.temporal import ferrule_process
from tests.worker import fleet

pytest.importorskip("temporalio", reason="install the temporal extra")

from ferrule.worker import Remote


class Fleet(contextlib.ExitStack):
    def __init__(self, folder, url, temporal, queue):
        super().__init__()
        self.folder, self.hold, self._started = folder, folder / "hold", 0
        self._flags = ["--store", url, "--temporal", temporal, "--task-queue", queue]
        self.agent = fleet.agent.replace(store=url)
        self.runs = Remote(self.agent, temporal, task_queue=queue)
        (folder / "ledger").touch()

    def worker(self, *flags, **environment):
        self._started += 1
        log, environment["FLEET_FOLDER"] = self.folder / f"worker-{self._started}.log", str(self.folder)
        arguments = ["worker", "tests.worker.fleet:agent", *self._flags, *flags]
        process = self.enter_context(ferrule_process(log, *arguments, environment=environment))
        process.log = log
        return process

    def noted(self, what, by=None):
        rows = [line.split() for line in (self.folder / "ledger").read_text().split("\n")[:-1]]
        return [session for kind, session, pid in rows if kind == what and (not by or int(pid) == by.pid)]


@pytest.fixture
def shop(tmp_path, postgres_url, temporal, queue):
    url = f"{postgres_url}{'&' if '?' in postgres_url else '?'}lease_seconds=5"
    with Fleet(tmp_path, url, temporal, queue) as shop:
        yield shop


@pytest.mark.timeout(400)
async def test_200_runs_outlast_a_killed_and_a_frozen_worker(shop):
    killed, frozen = shop.worker("--concurrency", 16), shop.worker("--concurrency", 16, FLEET_DEAF="1")
    shop.hold.touch()
    points = {f"run-{number}": fleet.POINTS[number % 4] for number in range(200)}
    starts = [(f"{session} {point}", session) for session, point in points.items()]
    for first in range(0, len(starts), 32):
        await asyncio.gather(*(shop.runs.astart(*start) for start in starts[first : first + 32]))
    await until(lambda: min(len(shop.noted("held", worker)) for worker in (killed, frozen)) >= 16)
    killed.kill()
    frozen.send_signal(signal.SIGSTOP)
    killed.wait()
    os.waitid(os.P_PID, frozen.pid, os.WSTOPPED)  # Its other threads run until the main one gets the signal.
    caught = {session for worker in (killed, frozen) for session in shop.noted("held", worker)}
    stale = shop.noted("held", frozen)
    shop.hold.unlink()

    # The killed worker's successor takes over the frozen one's runs too, which then wakes up with stale claims.
    shop.worker()
    await asyncio.gather(*map(shop.runs.aresult, stale))
    taken_over = {session: await shop.agent.store.read(session) for session in stale}
    frozen.send_signal(signal.SIGCONT)
    results = dict(zip(points, await asyncio.gather(*map(shop.runs.aresult, points)), strict=True))
    frozen.terminate()
    await until(lambda: frozen.poll() is not None)

    assert set(shop.noted("freed", frozen)) == set(stale)
    assert {session: await shop.agent.store.read(session) for session in stale} == taken_over
    effects = {name: Counter(shop.noted(name)) for name in ("charge", "ship")}
    assert [max(counts.values()) for counts in effects.values()] == [1, 1]
    for session, result in results.items():
        if result.status == "completed":
            assert (result.content, effects["charge"][session], effects["ship"][session]) == ("Done.", 1, 1)
        else:
            assert [question.reason for question in result.pending] == ["unknown_outcome"]
    paused = {session for session, result in results.items() if result.pending}
    assert paused >= {session for session in caught if points[session] in effects} != set()
    assert caught - paused


async def test_sigterm_lets_a_run_finish(shop):
    worker = shop.worker("--grace", 120)
    shop.hold.touch()
    await shop.runs.astart("s charge", "s")
    await until(lambda: shop.noted("held"))
    worker.terminate()
    await until(lambda: "Stopping" in worker.log.read_text())
    shop.hold.unlink()
    await until(lambda: worker.poll() is not None)
    assert (worker.returncode, (await shop.runs.aresult("s")).content) == (0, "Done.")
    assert "Traceback" not in worker.log.read_text()


async def test_a_run_that_outlasts_the_grace_goes_to_another_worker(shop):
    worker = shop.worker("--grace", 0)
    shop.hold.touch()
    await shop.runs.astart("s model", "s")
    await until(lambda: shop.noted("held"))
    worker.terminate()
    await until(lambda: worker.poll() is not None)
    shop.hold.unlink()
    heir = shop.worker()
    assert (await shop.runs.aresult("s")).content == "Done."
    assert (worker.returncode, shop.noted("charge"), shop.noted("ship", heir)) == (0, ["s"], ["s"])
