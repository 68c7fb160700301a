"""A run is a DBOS workflow. Model requests are steps by themselves; a tool is one only if it is marked."""

import tempfile

from dbos import DBOS
from pydantic_ai.durable_exec.dbos import DBOSDurability
from subjects import peer_pydantic_ai
from tools import TOOLS

folder = tempfile.TemporaryDirectory()


def build(url):
    database = f"sqlite:///{folder.name}/runs.db"
    DBOS(config={"name": "overhead", "system_database_url": database, "enable_otlp": False})
    tools = [DBOS.step()(tool) for tool in TOOLS]
    agent = peer_pydantic_ai.build(url, tools, name="overhead", capabilities=[DBOSDurability()])

    @DBOS.workflow()
    async def workflow(prompt):
        return await peer_pydantic_ai.run(agent, prompt)

    DBOS.launch()
    return workflow


async def run(workflow, prompt):
    return await workflow(prompt)


async def close(workflow):
    DBOS.destroy()
