"""Serving tools, or an agent, to an MCP client on standard input and output."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ferrule.errors import needs_extra
from ferrule.runtime.blocking import run_blocking

if TYPE_CHECKING:
    from ferrule.agent import Agent
    from ferrule.mcp.server import Service
    from ferrule.tools.approval import Policy
    from ferrule.tools.toolkit import Tools


async def build_service(what: Tools | Agent, approval: Policy | None) -> Service:
    with needs_extra("mcp", "Serving over MCP"):
        from ferrule.mcp.server import Service
    from ferrule.mcp.served import ServedAgent, ServedTools

    given: Any = what
    if hasattr(given, "aresume"):
        return Service(ServedAgent(given if approval is None else given.replace(approval=approval)))
    served = ServedTools(given, approval)
    await served.load()  # A mistake in the set-up is raised here, plainly, before the protocol starts.
    return Service(served)


async def aserve(what: Tools | Agent, *, approval: Policy | None = None) -> None:
    """Serve until the client leaves. Its calls are guarded like a model's. `approval` is as for `Agent`."""
    await (await build_service(what, approval)).run()


def serve(what: Tools | Agent, *, approval: Policy | None = None) -> None:
    run_blocking(aserve(what, approval=approval))
