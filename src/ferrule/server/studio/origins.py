"""Whether a session may go on here, and with what.

The store is shared with the command line, and a call that was meant for another folder must not run in this one.
"""

import os
import shlex
from typing import Any

from ferrule.server.problems import Problem
from ferrule.server.studio.state import Studio
from ferrule.server.summary import Start
from ferrule.text.safe import storable
from ferrule.workflow import Workflow


def here() -> str:
    """As an origin notes it."""
    return storable(os.getcwd())


def why_not_here(studio: Studio, session: str, start: Start) -> str:
    """Empty if it may go on here."""
    origin = start.record.origin or {}
    folder = origin.get("cwd")
    is_known = "workflow" in origin or "flags" in origin or _own_graph(studio, start)
    if folder == here() and is_known:
        return ""
    place = "another program" if folder in (None, here()) else f"another folder, {folder}"
    command = "ferrule resume" if "flags" in origin else "ferrule workflow resume" if "file" in origin else ""
    advice = f"Go on with: {command} {shlex.quote(session)}" if command else "Go on where it began."
    return f"This session began in {place}. {advice}"


def _own_graph(studio: Studio, start: Start) -> Any:
    is_own = start.runnable_kind == "graph" and start.note.get("deployment") == studio.deployment
    return studio.graphs.get(start.name) if is_own else None


def began(studio: Studio, session: str, start: Start) -> Any:
    """The agent, canvas or graph that began the run. This blocks."""
    if reason := why_not_here(studio, session, start):
        raise Problem(409, "began_elsewhere", reason)
    origin = start.record.origin or {}
    if "workflow" in origin:
        return Workflow.from_dict(origin["workflow"])
    if "flags" in origin:
        return studio.agent if origin["flags"] == studio.origin.get("flags") else studio.rebuild(origin)
    return _own_graph(studio, start)
