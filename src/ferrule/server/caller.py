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
from ferrule.loop.decisions import Approve, Deny
from ferrule.server.bodies import Decision, Delivery, ResumeRequest
from ferrule.server.follow import Cursor, follow
from ferrule.server.jobs import Job, Kind
from ferrule.server.problems import no_session, to_problem
from ferrule.server.runs import Runs
from ferrule.server.summary import start_of
from ferrule.server.wire import KEEP_ALIVE, sse, to_json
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
        self.prefix: str = request.state.ferrule_prefix

    def stored(self, session: str) -> str:
        if not session or not session.isprintable() or len(session) > 2 * MAX_SESSION_NAME:
            raise no_session(one_line(session))
        return self.prefix + session

    def shown(self, session: str) -> str:
        return session.removeprefix(self.prefix)

    def info(self, info: SessionInfo) -> dict[str, Any]:
        status = "running" if self.runs.is_running(info.id, info.status) else info.status
        return {**msgspec.structs.asdict(info), "id": self.shown(info.id), "status": status}

    def summary(self, session: str, records: Sequence[AnyRecord], run: str | None = None) -> dict[str, Any]:
        summary = self.runs.summary(session, records, run)
        attempt = self.runs.attempt(session)
        if attempt and attempt.error and attempt.position == summary["records"] and not summary["error"]:
            summary["error"] = to_problem(attempt.error).body()["error"]["message"]
        error = summary["error"] and summary["error"].replace(self.prefix, "")
        return {"session": self.shown(session), **summary, "error": error}

    async def start(
        self, kind: Kind, name: str, target: Any, session: str | None, input: Any, **options: Any
    ) -> tuple[str, str, int]:
        """Returns the session's name in the store, the run's id and the position of its first record."""
        key = self.request.headers.get("idempotency-key")
        run = _digest(key) if key else new_id()
        stored = check_session_name(self.prefix + (session or run))
        job = Job(kind=kind, name=name, target=target, session=stored, input=input, run_id=run, **options)
        asked = _digest([kind, name, input, job.output_schema]) if key else None
        return stored, run, await self.runs.start(job, asked)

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
        live = how.stream or not how.wait
        stored, run, position = await self.start(kind, name, target, session, input, stream=live, **options)
        return await self._answer(how, stored, run, position, self.cursor() or Cursor(position))

    async def resume(self, session: str, body: ResumeRequest, target: Any = None) -> Response:
        stored = check_session_name(self.stored(session))
        records = await self.runs.records(stored)
        start = start_of(stored, records)
        job = self.runs.resume_job(stored, start, body.name, target)
        job.decisions = {id: _decision(decision) for id, decision in body.decisions.items()}
        job.stream = body.stream or not body.wait
        attempt = await self.runs.launch(job, len(records))
        answer = await self._answer(body, stored, start.record.run, start.position, Cursor(len(records)))
        if attempt.error and not attempt.begun:
            raise attempt.error
        return answer

    def cursor(self) -> Cursor | None:
        id = self.request.headers.get("last-event-id")
        return Cursor.parse(id) if id else None

    async def _answer(self, how: Delivery, session: str, run: str, start: int, cursor: Cursor) -> Response:
        if how.stream:
            return self.events(session, run, start, cursor)
        if how.wait:
            await self.wait(session, start, cursor)
        summary = self.summary(session, await self.runs.records(session), run)
        return json_response(summary, 202 if summary["status"] in ("running", "unfinished") else 200)

    async def wait(self, session: str, start: int, cursor: Cursor) -> None:
        """Until the run stops, or the client has left."""

        async def drain() -> None:
            async for _ in follow(self.runs, session, cursor, start):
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

    def events(self, session: str, run: str, start: int, cursor: Cursor) -> Response:
        async def frames() -> AsyncIterator[str]:
            yield sse(to_json({"type": "opened", "session": self.shown(session), "run": run}))
            try:
                async for items in follow(self.runs, session, cursor, start):
                    yield "".join(sse(item.data, item.id) for item in items) or KEEP_ALIVE
                summary = self.summary(session, await self.runs.records(session), run)
                if not (self.runs.closed and summary["status"] in ("running", "unfinished")):
                    yield sse(to_json({"type": "result", **summary}))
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
