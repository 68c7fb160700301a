"""Agno's default: a run is stored when it ends."""

import tempfile
import uuid

from agno.db.sqlite import SqliteDb
from subjects import peer_agno

folder = tempfile.TemporaryDirectory()


def build(url, **options):
    return peer_agno.build(url, db=SqliteDb(db_file=f"{folder.name}/runs.db"), **options)


async def run(agent, prompt):
    # Without an id, each run would be added to the agent's one session.
    return (await agent.arun(prompt, session_id=str(uuid.uuid4()))).content
