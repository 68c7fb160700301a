"""Every way of running, behind one interface. Each gives an `Outcome`, whether the run completed, paused or raised."""

import asyncio
import contextlib
from dataclasses import dataclass, field

from ferrule import FerruleError, LimitReached, Sessions
from ferrule.batch import arun_batch, read_results
from ferrule.server import create_app
from ferrule.server.wire import public
from tests.support.server import running


@dataclass
class Outcome:
    status: str
    text: str = ""
    """The answer, or the error."""
    pending: list = field(default_factory=list)
    tokens: int = 0

    def answer(self, decision):
        return {question["id"]: decision for question in self.pending}

    @property
    def asks(self):
        return [(question["name"], question["reason"]) for question in self.pending]


def input_of(target):
    return {"agent": "go", "graph": {"messages": "go"}, "workflow": {}}[target.kind]


async def outcome_of(target, work):
    try:
        result = await work
    except Exception as error:
        return Outcome("limited" if isinstance(error, LimitReached) else "failed", str(error))
    text = ""
    if result.status == "completed" and target.kind == "workflow":
        text = result["work"]["output"]
    elif result.status == "completed":
        text = result.content if target.kind == "agent" else result["messages"][-1].content
    return Outcome(result.status, text, public(result.pending), result.usage.total_tokens)


class Async:
    def __init__(self, target):
        self.target = target

    async def start(self, session="s"):
        return await outcome_of(self.target, self._call("run", input_of(self.target), session))

    async def resume(self, decisions=None, session="s"):
        return await outcome_of(self.target, self._call("resume", session, decisions))

    def _call(self, verb, *args):
        return getattr(self.target, f"a{verb}")(*args)

    async def cancel(self, started):
        started.cancel()
        await asyncio.wait([started])


class Blocking(Async):
    cancel = None  # That is Ctrl-C, which tests/runtime covers.

    def _call(self, verb, *args):
        return asyncio.to_thread(getattr(self.target, verb), *args)


class Streamed(Async):
    async def _call(self, verb, *args):
        async with getattr(self.target, "astream" if verb == "run" else "astream_resume")(*args) as stream:
            async for _ in stream:
                pass
        return stream.result


class StreamedBlocking(Blocking):
    def _call(self, verb, *args):
        stream = getattr(self.target, "stream" if verb == "run" else "stream_resume")(*args)
        return asyncio.to_thread(lambda: (list(stream), stream.result)[1])


class Served:
    def __init__(self, target, app, client):
        self.target, self.app, self.client = target, app, client

    async def start(self, session="s"):
        if self.target.kind == "workflow":
            return self._read(await self.client.post("/v1/workflows/it/runs", session=session))
        return self._read(await self.client.run(agent="it", session=session))

    async def resume(self, decisions=None, session="s"):
        path = f"/v1/sessions/{session}/resume"
        return self._read(await self.client.post(path, decisions=decisions or {}, name="it"))

    async def cancel(self, started):
        await self.client.post("/v1/sessions/s/cancel")
        await started

    def _read(self, reply):
        if reply.status != 200:
            return Outcome("failed", reply["error"]["message"])
        text = reply["error"] or ""
        if reply["status"] == "completed":
            text = reply["output"]["work"]["output"] if reply["kind"] == "workflow" else reply["content"]
        return Outcome(reply["status"], text, reply["pending"], reply["usage"]["total_tokens"])


class OnWorker(Async):
    def __init__(self, target, remote):
        self.target, self.remote = target, remote

    async def _call(self, verb, *args):
        return await self.remote.aresult(
            await (self.remote.astart if verb == "run" else self.remote.aresume)(*args)
        )

    async def cancel(self, started):
        await self.remote.acancel("s")
        await started


class Batched(Async):
    """One row. Its decisions are stored as a user would store them, and running the batch again goes on."""

    cancel = None

    def __init__(self, target, folder):
        self.target, self.out = target, folder / "out.jsonl"

    async def start(self):
        with contextlib.suppress(FerruleError):
            await arun_batch(
                self.target, [{"task": "go"}], prompt="{{task}}", out=self.out, retry_failed=True
            )
        (row,) = read_results(self.out)
        self.session, sessions = row.session, Sessions(self.target.store)
        pending = public(await sessions.apending(row.session)) if row.status == "paused" else []
        status = (
            (await sessions.arecords(row.session))[-1].status if row.status != "completed" else row.status
        )
        return Outcome(status, row.error or row.content, pending, row.usage["total_tokens"])

    async def resume(self, decisions=None):
        if decisions:
            await outcome_of(self.target, self.target.aresume(self.session, decisions))
        return await self.start()


IN_PROCESS = {
    "async": Async,
    "blocking": Blocking,
    "streamed": Streamed,
    "streamed blocking": StreamedBlocking,
}
WAYS = [*IN_PROCESS, "served", "worker", "batch"]


@contextlib.asynccontextmanager
async def run_by(way, target, request):
    if way in IN_PROCESS:
        yield IN_PROCESS[way](target)
    elif way == "batch":
        yield Batched(target, request.getfixturevalue("tmp_path"))
    elif way == "served":
        group = "workflows" if target.kind == "workflow" else "agents"
        app = create_app(**{group: {"it": target}}, store=target.store)
        async with running(app) as client:
            yield Served(target, app, client)
    else:
        address, queue = request.getfixturevalue("temporal"), request.getfixturevalue("queue")
        from ferrule.worker import Remote, Worker

        worker = Worker(target, address, task_queue=queue, grace_seconds=0)
        working = asyncio.create_task(worker.run())
        try:
            yield OnWorker(target, Remote(target, address, task_queue=queue))
        finally:
            worker.stop()
            await working
