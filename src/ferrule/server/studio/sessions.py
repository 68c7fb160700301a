"""The list of sessions, and the routes that rename, fork and delete one.

A session is named in the query, since one called `team/records` cannot be told from a route in a path.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from time import time
from typing import Annotated, Any

from fastapi import APIRouter, Body, Response

from ferrule.journal.labels import Label, lately_labelled, read_label, write_label
from ferrule.journal.queries import session_info
from ferrule.journal.records import AnyRecord, ModelReplied, RunStarted, Steered
from ferrule.journal.store import CHILD_MARK, SessionInfo
from ferrule.runtime.protected import redact
from ferrule.server import routes
from ferrule.server.caller import Calling, json_response
from ferrule.server.problems import no_session
from ferrule.server.runs import Runs
from ferrule.server.studio.state import MAX_LISTED, Facts, InStudio, Studio
from ferrule.server.summary import find_start
from ferrule.sessions import Sessions
from ferrule.text.safe import one_line, storable

MAX_TITLE = 200
_FORK_MARK = re.compile(r"^Fork \d+: ")

router = APIRouter(prefix="/studio")


async def find_info(runs: Runs, session: str) -> SessionInfo:
    for info in await runs.store.sessions(session, nested=CHILD_MARK in session) if session else ():
        if info.id == session:
            return info
    raise no_session(one_line(session))


async def status_now(runs: Runs, info: SessionInfo) -> str:
    """An unfinished run is going on if any process holds its session, or the one around it."""
    outermost = info.id.partition(CHILD_MARK)[0]
    is_open = info.status == "unfinished"
    if runs.is_running(info.id, info.status) or (is_open and await runs.recovery.is_held(outermost)):
        return "running"
    return info.status


@dataclass
class Listing:
    runs: Runs
    studio: Studio
    _labels: dict[str, Label] = field(default_factory=dict)

    async def label(self, session: str) -> Label:
        if session not in self._labels:
            self._labels[session] = await read_label(self.runs.store, session)
        return self._labels[session]

    async def title(self, info: SessionInfo) -> str:
        return (
            (await self.label(info.id)).title or (await self._facts(info, "")).graph or info.title or info.id
        )

    async def latest(self) -> list[SessionInfo]:
        """A new fork comes first, however old its last record is."""
        store = self.runs.store
        infos = {info.id: info for info in await store.sessions(limit=MAX_LISTED)}
        forked = {name: (await self.label(name)).forked for name in await lately_labelled(store, MAX_LISTED)}
        for name in forked.keys() - infos.keys():
            if forked[name] and (info := await session_info(store, name)):
                infos[name] = info
        return sorted(
            infos.values(), key=lambda info: max(info.updated, forked.get(info.id, 0)), reverse=True
        )

    async def _facts(self, info: SessionInfo, query: str) -> Facts:
        """Each session is read again only when it has grown, or for another search."""
        facts = self.studio.facts.get(info.id)
        if facts and facts.of == (info.created, info.records) and query in ("", facts.query):
            return facts
        records = await self.runs.store.read(info.id)
        facts = Facts((info.created, info.records), query)
        facts.matches = bool(query) and any(query in text.casefold() for text in _said(records))
        if start := find_start(records) or find_start(records[:1]):
            facts.folder, facts.user = (start.record.origin or {}).get("cwd"), start.record.user
            facts.began_as = start.note.get("session")
            facts.graph = start.name if start.runnable_kind == "graph" else ""
        self.studio.facts.keep(info.id, facts)
        return facts

    async def matches(self, info: SessionInfo, query: str) -> bool:
        facts = await self._facts(info, query)
        names = (await self.title(info), info.id, facts.folder or "", facts.user or "")
        return facts.matches or any(query in name.casefold() for name in names)

    async def describe(self, info: SessionInfo) -> dict[str, Any]:
        facts, label = await self._facts(info, ""), await self.label(info.id)
        status = await status_now(self.runs, info)
        copied_from = facts.began_as if facts.began_as != info.id and CHILD_MARK not in info.id else None
        return {
            "id": info.id,
            "title": await self.title(info),
            "status": "forked" if status == "unfinished" and label.cut == info.records else status,
            "created": info.created,
            "updated": max(info.updated, label.forked),
            "folder": facts.folder,
            "user": facts.user,
            "parent": label.parent or copied_from,
        }

    async def family(self, info: SessionInfo) -> list[SessionInfo]:
        """A session and its forks share their first record."""
        return [one for one in await self.latest() if (one.created, one.title) == (info.created, info.title)]


def _said(records: Sequence[AnyRecord]) -> Iterator[str]:
    for record in records:
        if isinstance(record, RunStarted):
            yield from (message.content for message in record.messages)
        elif isinstance(record, ModelReplied | Steered):
            yield record.message.content


@router.get("/sessions")
async def list_sessions(caller: Calling, studio: InStudio, limit: routes.Limit, query: str = "") -> Response:
    listing, query = Listing(caller.runs, studio), query.strip().casefold()
    found: list[dict[str, Any]] = []
    for info in await listing.latest():
        if len(found) < limit and (not query or await listing.matches(info, query)):
            found.append(await listing.describe(info))
    return json_response(found)


@router.get("/family")
async def read_family(session: str, caller: Calling, studio: InStudio) -> Response:
    listing = Listing(caller.runs, studio)
    members = await listing.family(await find_info(caller.runs, session))
    forked = {info.id: (await listing.label(info.id)).forked for info in members}
    members.sort(key=lambda info: forked[info.id])
    return json_response([await listing.describe(info) for info in members])


@router.put("/title", status_code=204)
async def rename(
    session: str, title: Annotated[str, Body(embed=True)], caller: Calling, studio: InStudio
) -> None:
    info, listing = await find_info(caller.runs, session), Listing(caller.runs, studio)
    label = (await listing.label(info.id))._replace(title=one_line(redact(storable(title)), MAX_TITLE))
    await write_label(caller.runs.store, session, label)


@router.post("/fork")
async def fork(
    session: str, at: Annotated[int, Body(embed=True)], caller: Calling, studio: InStudio
) -> dict[str, str]:
    original, listing = await find_info(caller.runs, session), Listing(caller.runs, studio)
    number = len(await listing.family(original))
    made = await find_info(caller.runs, await Sessions(caller.runs.store).afork(session, at))
    title = f"Fork {number}: {_FORK_MARK.sub('', await listing.title(original))}"
    await write_label(caller.runs.store, made.id, Label(title, session, made.records, time()))
    return {"id": made.id}


@router.delete("/session", status_code=204)
async def delete(session: str, caller: Calling, studio: InStudio) -> None:
    await find_info(caller.runs, session)
    await routes.delete_session(session, caller)
    studio.facts.pop(session, None)
