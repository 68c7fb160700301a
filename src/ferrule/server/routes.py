"""The routes of agents, workflows, runs, sessions and approvals."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Response
from msgspec.structs import replace

from ferrule.agent.prompt import prompt_messages
from ferrule.errors import ConfigError, suggest
from ferrule.graph import CompiledGraph
from ferrule.journal.graph_state import fold_of
from ferrule.journal.queries import read_between, read_recent, session_info, taken_back
from ferrule.journal.store import (
    CHILD_MARK,
    MAY_WAIT,
    child_sessions,
    new_id,
    status_of,
)
from ferrule.messages import HumanMessage
from ferrule.protocols import model_name
from ferrule.server import bodies as b
from ferrule.server import customers
from ferrule.server.caller import Calling, IdempotencyKey, json_response
from ferrule.server.follow import Cursor
from ferrule.server.problems import Problem, no_session
from ferrule.server.runs import RunRef
from ferrule.server.summary import find_start, start_of
from ferrule.server.wire import encode, public
from ferrule.sessions import Sessions
from ferrule.text.safe import one_line
from ferrule.toolkits.files.undo import FilesChanged
from ferrule.workflow import Workflow, node_types

MAX_PAGE = 1000
_READ_AT_ONCE = 25

_RUN: dict[str, Any] = {
    "response_model": b.Run,
    "responses": {200: {"content": {"text/event-stream": {}}}, 202: {"model": b.Run}},
}
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
Count = Annotated[int, Query(ge=0, le=10**12)]

router = APIRouter(prefix="/v1")


@router.get("/agents", response_model=list[b.AgentInfo])
async def list_agents(caller: Calling) -> Response:
    described = []
    for name, agent in caller.runs.targets["agent"].items():
        is_shown = agent.kind == "agent" and not caller.is_customer
        tools = [
            {"name": tool.name, "description": tool.description, "effects": sorted(tool.effects)}
            for tool in (agent.tools if is_shown else ())
        ]
        described.append({"name": name, "model": model_name(agent.model) if is_shown else "", "tools": tools})
    return json_response(described)


@router.post("/agents/{name}/runs", **_RUN)
async def run_agent(
    name: str, body: b.AgentRequest, caller: Calling, idempotency_key: IdempotencyKey = None
) -> Response:
    agent = caller.runs.target("agent", name)
    messages = prompt_messages(HumanMessage(body.prompt, tuple(map(b.read_media, body.media))), body.context)
    options = body.model_dump(include={"output_schema", "keep_pending"}, exclude_defaults=True)
    return await caller.run("agent", name, agent, body.session, messages, body, options=options)


@router.get("/workflows", response_model=list[b.WorkflowInfo])
async def list_workflows(caller: Calling) -> Response:
    return json_response(
        [
            {
                "name": name,
                "description": getattr(workflow, "description", ""),
                "inputs": _open_inputs(workflow),
            }
            for name, workflow in caller.runs.targets["workflow"].items()
        ]
    )


def _open_inputs(workflow: Workflow | CompiledGraph) -> list[str]:
    """What a caller may set. Other ports would let them choose the tools, or where the server's keys go."""
    if isinstance(workflow, CompiledGraph):
        return [*workflow.wiring.input_keys]
    kinds, fed = node_types(), {target for _, target in workflow.edges}
    ports = []
    for id, node in workflow.nodes.items():
        if node.type == "Agent":
            ports.append(f"{id}.prompt")
        elif node.type in kinds and kinds[node.type].category == "Input":
            ports += [f"{id}.{port}" for port in kinds[node.type].inputs]
    return [port for port in ports if port not in fed]


@router.post("/workflows/{name}/runs", **_RUN)
async def run_workflow(
    name: str, caller: Calling, body: b.WorkflowRequest | None = None, idempotency_key: IdempotencyKey = None
) -> Response:
    body, workflow = body or b.WorkflowRequest(), caller.runs.target("workflow", name)
    allowed = _open_inputs(workflow)
    is_graph = isinstance(workflow, CompiledGraph)
    for port in () if is_graph and workflow.wiring.schema.any_keys else body.inputs.keys() - allowed:
        raise ConfigError(f"A caller cannot set {one_line(port)!r}. {suggest(one_line(port), allowed)}")
    inputs = workflow.wiring.schema.typed(body.inputs) if is_graph else body.inputs
    return await caller.run("workflow", name, workflow, body.session, inputs, body)


@router.get("/approvals", response_model=list[b.Approval])
async def list_approvals(caller: Calling, limit: Limit = 100) -> Response:
    """What sessions wait for, the latest first. Decide by resuming the session."""
    approvals: list[dict[str, Any]] = []
    store = caller.runs.store
    infos = [
        i for status in MAY_WAIT for i in await store.sessions(caller.prefix, status=status, limit=limit)
    ]
    infos.sort(key=lambda info: -info.updated)
    for start in range(0, len(infos), _READ_AT_ONCE):
        if len(approvals) >= limit:
            break
        some = infos[start : start + _READ_AT_ONCE]
        read = await asyncio.gather(*(read_recent(store, info.id) for info in some))
        for info, records in zip(some, read, strict=True):
            fold = fold_of(records)
            user = fold.run.user if fold.run else None
            about = {
                "session": caller.shown(info.id),
                "title": info.title,
                "user": user,
                "asked": info.updated,
            }
            waiting = () if fold.status == "cancelled" else fold.pending
            approvals += [
                public(question) | about for question in caller.questions(info.id, records, waiting)
            ]
    return json_response(approvals[:limit])


@router.get("/sessions", response_model=list[b.Session])
async def list_sessions(
    caller: Calling, limit: Limit = 100, offset: Count = 0, status: b.Status | None = None
) -> Response:
    """The latest first."""
    if status == "running":  # Only this process knows which are, and the store may give them any status.
        infos = await caller.runs.active_sessions(caller.prefix)
    else:
        enough = offset + limit + len(caller.runs.active)
        infos = await caller.runs.store.sessions(caller.prefix, status=status, limit=enough)
    shown = [info for info in map(caller.info, infos) if status in (None, info["status"])]
    return json_response(shown[offset : offset + limit])


# The command line allows a slash in a session's name, so the routes with a suffix come first.
@router.get("/sessions/{session:path}/records", response_model=list[dict[str, Any]])
async def read_records(session: str, caller: Calling, after: Count = 0, limit: Limit = MAX_PAGE) -> Response:
    """Each has its `number`, whether it was `rewound`, and the `nested` session that it began, if any."""
    stored = await caller.find(session)
    store = caller.runs.store
    if not (records := await read_between(store, stored, after, after + limit)) and not await session_info(
        store, stored
    ):
        raise no_session(stored)
    undone = [
        span for span in await taken_back(store, stored) if span.stop > after and span.start < after + limit
    ]
    children = {} if caller.is_customer else dict(reversed(await child_sessions(store, stored)))
    page = []
    for at, record in enumerate(records, after):
        nested = caller.shown(children[at]) if at in children else None
        shown = (customers.event(record) or customers.Hidden()) if caller.is_customer else record
        rewound = record.type != "rewound" and any(at in span for span in undone)
        page.append({"number": at + 1, **public(shown), "rewound": rewound, "nested": nested})
    return Response(encode(page), media_type="application/json")


@router.get("/sessions/{session:path}/messages", response_model=list[dict[str, Any]])
async def read_messages(session: str, caller: Calling) -> Response:
    return json_response(await caller.messages(await caller.find(session)))


@router.get(
    "/sessions/{session:path}/events",
    response_class=Response,
    responses={200: {"content": {"text/event-stream": {}}}},
)
async def follow_events(
    session: str,
    caller: Calling,
    after: Annotated[str | None, Query(description="An event's id, for clients that set no header.")] = None,
    run: Annotated[str | None, Query(description="A run's id. Left out, the latest.")] = None,
    last_event_id: Annotated[str | None, Header()] = None,
) -> Response:
    """From the start of the run, or after the given event, until that run stops."""
    stored = await caller.find(session)
    records = await caller.runs.recent(stored, run)
    start = start_of(stored, records, run)
    cursor = caller.cursor() or (Cursor.parse(after) if after else None)
    if cursor and cursor.position > len(records):
        raise Problem(422, "invalid_request", f"The session has only {len(records)} records. Start from 0.")
    return caller.events(RunRef(stored, start.record.run, start.position), cursor)


@router.post("/sessions/{session:path}/resume", **_RUN)
async def resume_run(session: str, caller: Calling, body: b.ResumeRequest | None = None) -> Response:
    """Decide pending calls, or go on with a run that was limited, cancelled, failed or forked."""
    return await caller.resume(session, body or b.ResumeRequest())


@router.post("/sessions/{session:path}/cancel", response_model=b.Run)
async def cancel_run(session: str, caller: Calling) -> Response:
    stored = _outermost(await caller.find(session))
    await caller.runs.cancel(stored)
    return json_response(caller.summary(stored, await caller.runs.recent(stored)))


@router.post("/sessions/{session:path}/fork", response_model=b.SessionDetail, status_code=201)
async def fork_session(session: str, caller: Calling, body: b.ForkRequest | None = None) -> Response:
    body = body or b.ForkRequest()
    stored, name = await caller.find(session), body.name or new_id()
    if await session_info(caller.runs.store, caller.prefix + name):
        raise Problem(409, "session_exists", f"There is already a session {name!r}. Choose another name.")
    await Sessions(caller.runs.store).afork(stored, body.at, caller.prefix + name)
    return json_response(await _detail(name, caller), 201)


@router.post("/sessions/{session:path}/rewind", response_model=b.Rewind)
async def rewind_session(session: str, caller: Calling, body: b.RewindRequest | None = None) -> Response:
    """Go back to before the latest prompt, or to a record. The later records stay in the journal."""
    body, stored = body or b.RewindRequest(), _outermost(await caller.find(session))
    await caller.runs.settle(stored)
    sessions = Sessions(caller.runs.store)
    try:
        done = await sessions.arewind(stored, body.to, files=body.files, keep_changed=body.keep_changed)
    except FilesChanged as error:
        advice = FilesChanged(error.paths, "restore only the others")
        message = (
            "Some files have changed since, so none was restored." if caller.is_customer else str(advice)
        )
        raise Problem(409, "files_changed", message) from None
    if caller.is_customer:
        return json_response(
            {"to": done.to, "restored": [], "not_undone": [*map(customers.event, done.not_undone)]}
        )
    return json_response({name: getattr(done, name) for name in b.Rewind.model_fields})


@router.delete("/users/{user:path}", response_model=b.Erased)
async def erase_user(user: str, caller: Calling) -> Response:
    """Stop the user's runs, and delete their sessions and whatever toolkits keep for them. Staff may erase anyone."""
    if not caller.identity.is_staff and user != caller.identity.user:
        raise Problem(403, "staff_only", "Only staff may erase another user.")
    return json_response({"sessions": await caller.runs.erase(user)})


@router.get("/sessions/{session:path}", response_model=b.SessionDetail)
async def read_session(session: str, caller: Calling) -> Response:
    return json_response(await _detail(session, caller))


@router.delete("/sessions/{session:path}", status_code=204)
async def delete_session(session: str, caller: Calling) -> None:
    """With its nested runs, for good. Cancel a run that is under way first."""
    stored = _outermost(await caller.find(session))
    await caller.runs.settle(stored)
    await Sessions(caller.runs.store).adelete(stored)
    caller.runs.forget(stored)


async def _detail(session: str, caller: Calling) -> dict[str, Any]:
    stored = await caller.find(session)
    if (info := await session_info(caller.runs.store, stored)) is None:
        raise no_session(stored)
    records = await caller.runs.recent(stored)
    info = replace(info, status=status_of(records[-1]), records=len(records), updated=records[-1].at)
    return {**caller.info(info), "run": caller.summary(stored, records) if find_start(records) else None}


def _outermost(session: str) -> str:
    if CHILD_MARK in session:
        raise Problem(422, "invalid_request", "This is a nested run. Ask the same of the session around it.")
    return session
