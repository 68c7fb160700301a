"""One request's view of the server. Only here do a caller's names become names in the store, and back."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import AsyncIterator, Sequence
from typing import Annotated, Any

import msgspec
from fastapi import Depends, Header, Request, Response
from fastapi.responses import StreamingResponse

from ferrule.errors import FerruleError
from ferrule.journal.records import AnyRecord
from ferrule.journal.store import MAX_SESSION_NAME, SessionInfo, check_session_name, new_id
from ferrule.run.decisions import Approve, Deny
from ferrule.server.bodies import Decision, Delivery, ResumeRequest
from ferrule.server.follow import Cursor, follow
from ferrule.server.jobs import Job, Kind
from ferrule.server.problems import Problem, no_session, to_problem
from ferrule.server.runs import RunRef, Runs
from ferrule.server.summary import Summary, start_of
from ferrule.server.wire import KEEP_ALIVE, public, sse, to_json
from ferrule.text.safe import one_line

_DIGEST_CHARS = 32


def json_response(value: Any, status: int = 200) -> Response:
    return Response(to_json(value), status, media_type="application/json")


def event_stream(frames: AsyncIterator[str]) -> Response:
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(frames, headers=headers, media_type="text/event-stream")


def _digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:_DIGEST_CHARS]


class Caller:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.runs: Runs = request.app.runs

    @property
    def prefix(self) -> str:
        """What the names of this caller's sessions start with in the store."""
        prefix: str | None = getattr(self.request.state, "ferrule_prefix", None)
        if prefix is None:
            message = "A public path has no caller, so it has no sessions. Take it out of Access(public=)."
            raise Problem(403, "key_required", message)
        return prefix

    def stored(self, session: str) -> str:
        if not session or not session.isprintable() or len(session) > 2 * MAX_SESSION_NAME:
            raise no_session(one_line(session))
        return self.prefix + session

    def shown(self, session: str) -> str:
        return session.removeprefix(self.prefix)

    def info(self, info: SessionInfo) -> dict[str, Any]:
        status = "running" if self.runs.is_running(info.id, info.status) else info.status
        return {**msgspec.structs.asdict(info), "id": self.shown(info.id), "status": status}

    def summary(self, session: str, records: Sequence[AnyRecord], run: str | None = None) -> Summary:
        summary = self.runs.summary(session, records, run)
        summary.session = self.shown(session)
        summary.error = summary.error and summary.error.replace(self.prefix, "")
        return summary

    async def read_summary(self, run: RunRef) -> Summary:
        return self.summary(run.session, await self.runs.records(run.session), run.id)

    async def start(
        self, kind: Kind, name: str, target: Any, session: str | None, input: Any, **options: Any
    ) -> RunRef:
        """`options` are further fields of the job."""
        key = self.request.headers.get("idempotency-key")
        id = _digest(key) if key else new_id()
        stored = check_session_name(self.prefix + (session or id))
        job = Job(kind=kind, name=name, target=target, session=stored, input=input, run_id=id, **options)
        asked = _digest([kind, name, input, job.output_schema]) if key else None
        return RunRef(stored, id, await self.runs.start(job, asked))

    async def run(
        self,
        kind: Kind,
        name: str,
        target: Any,
        session: str | None,
        input: Any,
        how: Delivery,
        **options: Any,
    ) -> Response:
        cursor = self.cursor()  # First, so that a request that is refused for it starts nothing.
        run = await self.start(kind, name, target, session, input, stream=how.is_live, **options)
        return await self._answer(how, run, cursor)

    async def resume(self, session: str, body: ResumeRequest, target: Any = None) -> Response:
        stored = check_session_name(self.stored(session))
        records = await self.runs.records(stored)
        start = start_of(stored, records)
        job = self.runs.resume_job(stored, start, body.name, target)
        job.decisions = {id: _decision(decision) for id, decision in body.decisions.items()}
        job.stream = body.is_live
        attempt = await self.runs.launch(job, len(records))
        run = RunRef(stored, start.record.run, start.position)
        answer = await self._answer(body, run, Cursor(len(records)))
        if attempt.error and not attempt.begun:
            raise attempt.error
        return answer

    def cursor(self) -> Cursor | None:
        id = self.request.headers.get("last-event-id")
        return Cursor.parse(id) if id else None

    async def _answer(self, how: Delivery, run: RunRef, cursor: Cursor | None) -> Response:
        if how.stream:
            return self.events(run, cursor)
        if how.wait:
            await self.wait(run, cursor)
        summary = await self.read_summary(run)
        return json_response(summary, 202 if summary.goes_on else 200)

    async def wait(self, run: RunRef, cursor: Cursor | None = None) -> None:
        """Until the run stops, or the client has left."""

        async def drain() -> None:
            async for _ in follow(self.runs, run, cursor):
                pass

        draining = asyncio.create_task(drain())
        leaving = asyncio.ensure_future(self.request.receive())  # The body is read, so nothing else can come.
        try:
            await asyncio.wait([draining, leaving], return_when=asyncio.FIRST_COMPLETED)
            if draining.done():
                draining.result()
        finally:
            draining.cancel()
            leaving.cancel()

    def events(self, run: RunRef, cursor: Cursor | None) -> Response:
        async def frames() -> AsyncIterator[str]:
            yield sse(to_json({"type": "opened", "session": self.shown(run.session), "run": run.id}))
            try:
                async for items in follow(self.runs, run, cursor):
                    yield "".join(sse(item.data, item.id) for item in items) or KEEP_ALIVE
                summary = await self.read_summary(run)
                if not (self.runs.closed and summary.goes_on):
                    yield sse(to_json({"type": "result", **public(summary)}))
            except FerruleError as error:
                yield sse(to_json({"type": "error", **to_problem(error).body(self.prefix)}))

        return event_stream(frames())


def _decision(decision: bool | Decision) -> Any:
    if isinstance(decision, bool):
        return decision
    if "answer" in decision.model_fields_set:
        return decision.answer
    return Approve(decision.args) if decision.approved else Deny(decision.reason)


async def _caller(request: Request) -> Caller:
    return Caller(request)


Calling = Annotated[Caller, Depends(_caller)]
IdempotencyKey = Annotated[str | None, Header(max_length=255, description="A retry with it starts nothing.")]
