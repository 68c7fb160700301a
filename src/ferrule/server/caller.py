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
from ferrule.journal.graph_state import fold_of
from ferrule.journal.queries import read_recent, session_info
from ferrule.journal.records import AnyRecord, Pending, RunEnded
from ferrule.journal.state import State
from ferrule.journal.store import CHILD_MARK, MAX_SESSION_NAME, SessionInfo, check_session_name, new_id
from ferrule.messages import AnyMessage, to_message
from ferrule.run.decisions import Approve, Deny
from ferrule.server import customers
from ferrule.server.bodies import Decision, Delivery, ResumeRequest
from ferrule.server.follow import Cursor, Item, follow
from ferrule.server.jobs import Job, Kind
from ferrule.server.live import LiveRun
from ferrule.server.problems import Problem, no_session, to_problem
from ferrule.server.runs import RunRef, Runs
from ferrule.server.stamps import stamped, unstamped
from ferrule.server.summary import Summary, find_start, start_of
from ferrule.server.users import USER_PREFIX, Identity, is_customers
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
    def identity(self) -> Identity:
        identity: Identity | None = getattr(self.request.state, "ferrule_caller", None)
        if identity is None:
            message = "A public path has no caller, so it has no sessions. Take it out of Access(public=)."
            raise Problem(403, "key_required", message)
        return identity

    @property
    def prefix(self) -> str:
        return self.identity.prefix

    @property
    def is_customer(self) -> bool:
        return self.identity.is_customer

    def stored(self, session: str) -> str:
        is_internal = self.is_customer and CHILD_MARK in session
        if not session or not session.isprintable() or len(session) > 2 * MAX_SESSION_NAME or is_internal:
            raise no_session(one_line(session))
        return self.prefix + session

    async def find(self, session: str) -> str:
        """`stored`, and staff may also name a session as its user does, where only one user has that name."""
        stored, store = self.stored(session), self.runs.store
        if not (self.identity.is_staff and self.identity.user) or is_customers(session):
            return stored
        if await session_info(store, stored):
            return stored
        names = [
            info.id for info in await store.sessions(USER_PREFIX) if info.id.partition(":")[2] == session
        ]
        if len(names) > 1:
            message = f"Several users have a session {session!r}. Use its name from GET /v1/sessions or /v1/approvals."
            raise Problem(409, "session_ambiguous", message)
        return names[0] if names else stored

    def shown(self, session: str) -> str:
        return session.removeprefix(self.prefix)

    def info(self, info: SessionInfo) -> dict[str, Any]:
        status = "running" if self.runs.is_running(info.id, info.status) else info.status
        return {**msgspec.structs.asdict(info), "id": self.shown(info.id), "status": status}

    def questions(
        self, session: str, records: Sequence[AnyRecord], pending: Sequence[Pending]
    ) -> list[Pending]:
        shown = stamped(session, records, pending)
        return [*map(customers.question, shown)] if self.is_customer else shown

    def summary(self, session: str, records: Sequence[AnyRecord], run: str | None = None) -> Summary:
        summary = self.runs.summary(session, records, run)
        summary.session = self.shown(session)
        summary.pending = self.questions(session, records, summary.pending)
        summary.error = summary.error and summary.error.replace(self.prefix, "")
        if self.is_customer:
            last = records[summary.records - 1]
            summary.error = summary.error and customers.error(last if isinstance(last, RunEnded) else None)
            target = self.runs.target_of(session, start_of(session, records, run))
            summary.output = customers.output(summary.kind, target, summary.output)
        return summary

    async def messages(self, stored: str, records: Sequence[AnyRecord] = ()) -> list[AnyMessage]:
        """An agent's history, or the `messages` of a served graph: those in `records`, or else all."""
        records = records or await self.runs.records(stored)
        graph = (start := find_start(records)) and self.runs.target_of(stored, start)
        if graph and graph.kind == "graph":
            values = graph.snapshot(stored, records, durable=self.runs.store.durable).values
            history = [*map(to_message, values.get("messages", ()))]
        else:
            history = fold.history() if isinstance(fold := fold_of(records), State) else []
        return customers.conversation(history, records) if self.is_customer else history

    def problem(self, error: Exception) -> Problem:
        return to_problem(error, is_customer=self.is_customer)

    def data(self, item: Item) -> str | None:
        """An event's JSON for this caller, or None if it is not for them."""
        if not self.is_customer:
            return item.data
        shown = item.event and customers.event(item.event)
        return to_json(shown) if shown else None

    async def read_summary(self, run: RunRef) -> Summary:
        return self.summary(run.session, await self.runs.recent(run.session, run.id), run.id)

    async def start(
        self,
        kind: Kind,
        name: str,
        target: Any,
        session: str | None,
        input: Any,
        key: str | None = None,
        **options: Any,
    ) -> RunRef:
        """`options` are further fields of the job."""
        key = key or self.request.headers.get("idempotency-key")
        id = _digest(key) if key else new_id()
        stored = check_session_name(self.prefix + (session or id))
        job = Job(kind=kind, name=name, target=target, session=stored, input=input, run_id=id, **options)
        job.user = self.identity.user
        if self.identity.is_staff and is_customers(stored):  # They speak in a user's own session.
            latest = find_start(await read_recent(self.runs.store, stored))
            job.user = latest.record.user if latest else job.user
        asked = _digest([kind, name, input, job.options.get("output_schema")]) if key else None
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
        decisions = {id: _decision(decision) for id, decision in body.decisions.items()}
        stored = check_session_name(await self.find(session))
        run, cursor, live = await self.go_on(stored, decisions, body.name, target, stream=body.is_live)
        answer = await self._answer(body, run, cursor)
        if live.error and not live.begun:
            raise live.error
        return answer

    async def go_on(
        self,
        stored: str,
        decisions: dict[str, Any],
        name: str | None = None,
        target: Any = None,
        *,
        stream: bool,
    ) -> tuple[RunRef, Cursor, LiveRun]:
        """Resume the session's run. The cursor stands before whatever that adds."""
        records = await self.runs.recent(stored)
        start, decisions = start_of(stored, records), unstamped(stored, records, decisions)
        if self.is_customer:
            fold = fold_of(records)
            theirs = {question.id for question in fold.pending if question.reason == "input"}
            others = {question.id for question in fold.pending} - theirs
            if name not in (None, start.name) or decisions.keys() - (
                theirs | (fold.answered.keys() - others)
            ):
                raise Problem(
                    403, "staff_only", "Only staff may decide this. You can answer the run's questions."
                )
        job = self.runs.resume_job(stored, start, name, target)
        job.decisions, job.decided_by, job.stream = decisions, self.identity.user, stream
        live = await self.runs.launch(job, len(records))
        return RunRef(stored, start.record.run, start.position), Cursor(len(records)), live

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
                    yield (
                        "".join(sse(data, item.id) for item in items if (data := self.data(item)))
                        or KEEP_ALIVE
                    )
                summary = await self.read_summary(run)
                if not (self.runs.closed and summary.goes_on):
                    yield sse(to_json({"type": "result", **public(summary)}))
            except FerruleError as error:
                yield sse(to_json({"type": "error", **self.problem(error).body(self.prefix)}))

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
