"""Checking and running the canvas, and resuming a session with whatever began it."""

import asyncio
import time
from dataclasses import asdict
from pathlib import PurePosixPath
from typing import Any

from fastapi import APIRouter, Request, Response

from ferrule.errors import FerruleError
from ferrule.events import Emit
from ferrule.journal.store import Store
from ferrule.runtime.protected import redact
from ferrule.runtime.threads import in_thread
from ferrule.server import App
from ferrule.server.bodies import ResumeRequest, WorkflowRequest
from ferrule.server.caller import Calling
from ferrule.server.jobs import Job, LocalRunner
from ferrule.server.studio.files import Draft
from ferrule.server.studio.origins import began, here
from ferrule.server.studio.state import InStudio
from ferrule.server.summary import start_of
from ferrule.text.safe import storable
from ferrule.workflow import Workflow, WorkflowError

TRIAL_SECONDS = 120

router = APIRouter(prefix="/studio")


class StudioRunner(LocalRunner):
    """A canvas need not be saved, so its run's first record keeps it, for resuming after a restart or a fork."""

    def __init__(self, token_user: str) -> None:
        super().__init__()
        self._token_user = token_user

    async def advance(self, job: Job, store: Store, emit: Emit) -> None:
        # A server takes each key for a user, but the token is new at every start, and notes must outlast it.
        job.user, job.decided_by = (
            None if who == self._token_user else who for who in (job.user, job.decided_by)
        )
        if job.origin is not None:
            job.origin["cwd"] = here()
            job.origin |= {"workflow": job.target.to_dict()} if isinstance(job.target, Workflow) else {}
        await super().advance(job, store, emit)


@router.post("/check")
def check(body: Draft, studio: InStudio) -> dict[str, Any]:
    try:
        workflow = body.workflow(studio)
        problems, warnings, cautions = workflow.check(), workflow.warnings(), workflow.cautions()
    except WorkflowError as error:
        problems, warnings, cautions = error.problems, [], []
    found = {"problems": problems, "warnings": warnings, "cautions": cautions}
    return {kind: list(map(asdict, listed)) for kind, listed in found.items()}


@router.post("/runs")
async def run(body: Draft, request: Request, studio: InStudio) -> Response:
    """Answers at once. The page then follows the session's events."""
    workflow = await in_thread(body.workflow, studio)
    workflow.name = workflow.name or PurePosixPath(body.source or "untitled").stem
    app: App = request.app
    return await app.run_workflow(request, workflow, WorkflowRequest(wait=False))


@router.post("/trial")
async def try_provider(body: Draft, studio: InStudio) -> dict[str, str]:
    """Runs a canvas of one Agent node, and keeps nothing of it."""
    workflow, since = await in_thread(body.workflow, studio), time.monotonic()
    try:
        async with asyncio.timeout(TRIAL_SECONDS):
            usage = (await workflow.arun()).usage
    except WorkflowError as error:
        return {"failure": " ".join(f"{problem.port}: {problem.message}" for problem in error.problems)}
    except FerruleError as error:
        return {"failure": redact(storable(str(error).partition(" failed: ")[2] or str(error)))}
    except TimeoutError:
        return {"failure": f"No answer came in {TRIAL_SECONDS} seconds. Check base_url, or try again."}
    model = usage.parts[0].model if usage.parts else ""
    return {"success": f"{model or 'The model'} answered in {time.monotonic() - since:.1f} s."}


@router.post("/resume")
async def resume(session: str, body: ResumeRequest, caller: Calling, studio: InStudio) -> Response:
    stored = caller.stored(session)
    start = start_of(stored, await caller.runs.records(stored))
    return await caller.resume(session, body, await in_thread(began, studio, session, start))
