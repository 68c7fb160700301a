"""Checking and running the canvas, and resuming a session with whatever began it."""

import os
import shlex
from dataclasses import asdict
from pathlib import PurePosixPath
from typing import Any

from fastapi import APIRouter, Request, Response

from ferrule.events import Emit
from ferrule.journal.store import Store
from ferrule.runtime.threads import in_thread
from ferrule.server import App
from ferrule.server.bodies import ResumeRequest, WorkflowRequest
from ferrule.server.caller import Calling
from ferrule.server.jobs import Job, LocalRunner
from ferrule.server.problems import Problem
from ferrule.server.studio.files import Draft
from ferrule.server.studio.state import InStudio, Studio
from ferrule.server.summary import Start, start_of
from ferrule.text.safe import storable
from ferrule.workflow import Workflow, WorkflowError

router = APIRouter(prefix="/studio")


class CanvasRunner(LocalRunner):
    """A canvas need not be saved, so its run's first record keeps it, for resuming after a restart or a fork."""

    async def advance(self, job: Job, store: Store, emit: Emit) -> None:
        if isinstance(job.target, Workflow) and job.origin is not None:
            job.origin |= {"cwd": storable(os.getcwd()), "workflow": job.target.to_dict()}
        await super().advance(job, store, emit)


@router.post("/check")
def check(body: Draft, studio: InStudio) -> dict[str, Any]:
    try:
        workflow = body.workflow(studio)
        problems, cautions = workflow.check(), workflow.cautions()
    except WorkflowError as error:
        problems, cautions = error.problems, []
    return {"problems": list(map(asdict, problems)), "cautions": list(map(asdict, cautions))}


@router.post("/runs")
async def run(body: Draft, request: Request, studio: InStudio) -> Response:
    """Answers at once. The page then follows the session's events."""
    workflow = await in_thread(body.workflow, studio)
    workflow.name = workflow.name or PurePosixPath(body.source or "untitled").stem
    app: App = request.app
    return await app.run_workflow(request, workflow, WorkflowRequest(wait=False))


@router.post("/sessions/{session:path}/resume")
async def resume(session: str, body: ResumeRequest, caller: Calling, studio: InStudio) -> Response:
    stored = caller.stored(session)
    start = start_of(stored, await caller.runs.records(stored))
    return await caller.resume(session, body, await in_thread(_began, studio, session, start))


def _began(studio: Studio, session: str, start: Start) -> Any:
    """The store is shared with the command line, and a call that was meant for another folder must not run here."""
    origin = start.record.origin or {}
    if origin.get("cwd") == storable(os.getcwd()):
        if "workflow" in origin:
            return Workflow.from_dict(origin["workflow"])
        if "flags" in origin:
            return studio.agent if origin["flags"] == studio.origin.get("flags") else studio.rebuild(origin)
    command = "ferrule resume" if "flags" in origin else "ferrule workflow resume" if "file" in origin else ""
    advice = f"Go on with: {command} {shlex.quote(session)}" if command else "Resume it where it began."
    raise Problem(409, "began_elsewhere", f"This run began in another folder or program. {advice}")
