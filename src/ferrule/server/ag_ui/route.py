"""One request may do three things, in order: catch the client up, pass its answers on, and start a run."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Annotated, Any

from ag_ui import core
from fastapi import APIRouter, Body, Response
from pydantic import ValidationError

from ferrule.agent.prompt import prompt_messages
from ferrule.errors import ConfigError, FerruleError
from ferrule.journal.graph_state import fold_of
from ferrule.journal.queries import read_recent
from ferrule.journal.records import StateChanged
from ferrule.journal.store import check_session_name
from ferrule.messages import AnyMessage
from ferrule.runtime.protected import redact
from ferrule.server.ag_ui import reading
from ferrule.server.ag_ui.writing import Writer
from ferrule.server.caller import Caller, Calling, event_stream
from ferrule.server.client_tools import client_settings
from ferrule.server.follow import follow
from ferrule.server.runs import RunRef
from ferrule.server.stamps import stamped
from ferrule.server.summary import find_start
from ferrule.server.wire import KEEP_ALIVE, sse
from ferrule.tools.schema import pydantic_problems

router = APIRouter(prefix="/v1")


@router.post(
    "/agents/{name}/ag-ui", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}}
)
async def run_ag_ui(name: str, given: Annotated[dict[str, Any], Body()], caller: Calling) -> Response:
    """Takes AG-UI's RunAgentInput, and answers with its events."""
    try:
        body = core.RunAgentInput.model_validate(given)
    except ValidationError as error:
        raise ConfigError(f"This is no RunAgentInput: {'; '.join(pydantic_problems(error)[:5])}.") from None
    exchange = _Exchange(caller, name, body)
    await exchange.open()
    return event_stream(exchange.frames())


class _Exchange:
    def __init__(self, caller: Caller, name: str, body: core.RunAgentInput) -> None:
        self.caller, self.name, self.body = caller, name, body
        self.agent = caller.runs.target("agent", name)
        external = [tool.name for tools in self.agent.toolsets() for tool in tools.tools if tool.external]
        self.writer = Writer(body, external, is_customer=caller.is_customer)
        self.settings = client_settings(self.agent, [tool.model_dump() for tool in body.tools or ()])
        self.run: RunRef | None = None
        self.prompt: list[AnyMessage] = []
        self.state: Any = body.state or {}

    async def open(self) -> None:
        """Whatever is refused here gets an HTTP error, before any event."""
        caller, body = self.caller, self.body
        self.session = check_session_name(await caller.find(reading.session_of(body.thread_id)))
        await caller.runs.settle(self.session)
        records = await read_recent(caller.runs.store, self.session)
        stored = await caller.messages(self.session, records) if records else []
        if asked := reading.new_messages(body, stored, is_customer=caller.is_customer):
            context = "\n".join(f"{item.description}: {item.value}" for item in body.context or ())
            self.prompt = prompt_messages(asked, context or None)
        if start := find_start(records):
            self.run = RunRef(self.session, start.record.run, start.position)
            fold = fold_of(records)
            decisions = reading.decisions(
                body, stamped(self.session, records, fold.pending), is_customer=caller.is_customer
            )
            # The same thread sent again after an error is how a front end retries.
            if decisions or (not self.prompt and fold.status in ("failed", "limited", "cancelled")):
                await caller.go_on(self.session, decisions, stream=True)
        elif not self.prompt:
            raise ConfigError("This thread is new, so it needs a message from the user.")

    async def frames(self) -> AsyncIterator[str]:
        body, writer = self.body, self.writer
        yield _frames(core.RunStartedEvent(thread_id=body.thread_id, run_id=body.run_id))
        try:
            if self.run:
                async for frame in self._follow(self.run, is_new=not self.prompt):
                    yield frame
            if self.prompt:
                self.run = await self._start()
                async for frame in self._follow(self.run, is_new=True):
                    yield frame
            assert self.run is not None
            yield _frames(*await self._state_events(self.run)) or KEEP_ALIVE
            if self.agent.kind == "graph":
                yield _frames(*writer.show_history(await self.caller.messages(self.session))) or KEEP_ALIVE
            ending = writer.ending(await self.caller.read_summary(self.run))
        except FerruleError as error:
            problem = self.caller.problem(error)
            ending = core.RunErrorEvent(message=problem.message(self.caller.prefix), code=problem.code)
        snapshot = [core.MessagesSnapshotEvent(messages=writer.messages)] if writer.has_retracted else []
        yield _frames(*writer.close(), *snapshot, ending)

    async def _start(self) -> RunRef:
        caller = self.caller
        options: dict[str, Any] = {"keep_pending": True} if self.agent.kind == "agent" else {}
        if len(self.writer.messages) == len(self.body.messages):  # Otherwise its state is out of date too.
            options["state"] = reading.state(self.body, is_customer=caller.is_customer)
        session = caller.shown(self.session)
        return await caller.start(
            "agent", self.name, self.agent, session, self.prompt, options=options, settings=self.settings
        )

    async def _follow(self, run: RunRef, *, is_new: bool) -> AsyncIterator[str]:
        async for items in follow(self.caller.runs, run):
            events = [out for item in items for out in self.writer.translate(item.event)]
            if is_new and any(isinstance(item.event, StateChanged) for item in items):
                events += await self._state_events(run)
            yield _frames(*events) or KEEP_ALIVE

    async def _state_events(self, run: RunRef) -> list[core.BaseEvent]:
        data = fold_of(await read_recent(self.caller.runs.store, run.session)).data
        shown = {key: value for key, value in data.items() if not key.startswith("_")}
        has_changed, self.state = shown != self.state, shown
        return [core.StateSnapshotEvent(snapshot=shown)] if has_changed else []


def _frames(*events: core.BaseEvent) -> str:
    return "".join(sse(redact(event.model_dump_json(by_alias=True, exclude_none=True))) for event in events)
