"""LangGraph's default durability, "async": a step's checkpoint is written while the next step runs."""

import tempfile
import uuid

import aiosqlite
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from subjects import peer_langgraph

folder = tempfile.TemporaryDirectory()


def build(url):
    return peer_langgraph.build(url, AsyncSqliteSaver(aiosqlite.connect(f"{folder.name}/runs.db")))


async def run(graph, prompt):
    config = {"recursion_limit": 5000, "configurable": {"thread_id": str(uuid.uuid4())}}
    return (await graph.ainvoke({"messages": [("user", prompt)]}, config))["messages"][-1].content


async def close(graph):
    await graph.checkpointer.conn.close()
