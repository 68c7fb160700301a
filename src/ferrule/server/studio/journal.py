"""One session as the page reads it: its records, the runs nested in a step, its files' diffs and a graph's state."""

import re
from collections.abc import Sequence

from fastapi import APIRouter, Response

from ferrule.citations import cited
from ferrule.graph import CompiledGraph
from ferrule.journal.graph_records import GraphStarted
from ferrule.journal.records import AnyRecord, CallFinished, Checkpointed, FileChanged, ModelReplied
from ferrule.journal.store import CHILD_MARK, child_session, status_of
from ferrule.messages import Citation
from ferrule.runtime.threads import in_thread
from ferrule.server.caller import Calling, json_response
from ferrule.server.routes import Count
from ferrule.server.studio.diffs import diffs_of
from ferrule.server.studio.origins import why_not_here
from ferrule.server.studio.sessions import Listing, find_info
from ferrule.server.studio.state import InStudio, Studio
from ferrule.server.summary import Start, find_start
from ferrule.server.wire import node_values

router = APIRouter(prefix="/studio")


@router.get("/journal")
async def read_journal(
    session: str, caller: Calling, studio: InStudio, after: Count = 0, seen: str = ""
) -> Response:
    """The records from `after` on, and how the session stands. 204 if that is as in the answer stamped `seen`."""
    info = await find_info(caller.runs, session)
    about = await Listing(caller.runs, studio).describe(info)
    if (stamp := str(hash((info.records, *about.values())))) == seen:
        return Response(status_code=204)
    records = await caller.runs.records(session)
    start = find_start(records)
    run = caller.summary(session, records) if start else None
    if run and about["status"] == "running" and status_of(records[-1]) == "unfinished":
        run.status = "running"
    latest = start or find_start(records[:1])
    return json_response(
        {
            "stamp": stamp,
            "about": about,
            "run": run,
            "elsewhere": why_not_here(studio, session, latest) if latest else "",
            "passages": _passages(records),
            "records": records[after:],
        }
    )


def _passages(records: Sequence[AnyRecord]) -> list[Citation]:
    """Those that any reply cites."""
    replies = "\n".join(record.message.content for record in records if isinstance(record, ModelReplied))
    return cited(replies, [record.message for record in records if isinstance(record, CallFinished)])


@router.get("/nested")
async def list_nested(session: str, position: Count, caller: Calling) -> list[str]:
    """The sessions of the step that first started at this position, in the order in which they began."""
    first = child_session(session, position)
    infos = sorted(await caller.runs.store.sessions(first, nested=True), key=lambda info: info.created)
    return [info.id for info in infos if re.fullmatch(r"(\.\d+)*", info.id.removeprefix(first))]


@router.get("/diffs")
async def read_diffs(session: str, call: str, caller: Calling) -> Response:
    store, outermost = caller.runs.store, session.partition(CHILD_MARK)[0]
    names = [outermost, *(info.id for info in await store.sessions(outermost + CHILD_MARK, nested=True))]
    changes = {
        name: [record for record in await store.read(name) if isinstance(record, FileChanged | Checkpointed)]
        for name in names
    }
    own = [change for change in changes.get(session, ()) if change.call_id == call]
    every = sorted((change for listed in changes.values() for change in listed), key=lambda change: change.at)
    return json_response(await in_thread(diffs_of, own, every))


@router.get("/state")
async def read_state(session: str, at: Count, caller: Calling, studio: InStudio) -> Response:
    """After the first `at` records. Null unless the studio has the graph, whose reducers decide it."""
    records = (await caller.runs.records(session))[:at]
    start = find_start(records)
    if not start or not (graph := _graph_of(studio, start)):
        return json_response(None)
    state = graph.snapshot(session, records, durable=caller.runs.store.durable).values
    return json_response(node_values(state))


def _graph_of(studio: Studio, start: Start) -> CompiledGraph | None:
    """Graphs of one shape may differ in their reducers, so among several only the served name decides."""
    record = start.record
    alike = {
        name: graph
        for name, graph in studio.graphs.items()
        if isinstance(record, GraphStarted) and (graph.name, graph.plan.shape) == (record.name, record.shape)
    }
    return next(iter(alike.values())) if len(alike) == 1 else alike.get(start.name)
