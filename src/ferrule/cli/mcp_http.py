"""`ferrule mcp --http`. It is here because `ferrule.mcp` lies below `ferrule.server`, whose guard it needs."""

from collections.abc import Sequence
from typing import Any, cast

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from ferrule.cli.printing import remark
from ferrule.cli.serve import access_for
from ferrule.mcp.serving import build_service
from ferrule.runtime.blocking import run_blocking
from ferrule.server import Access, App, Limits, serve
from ferrule.server.guard import Guard


class _Guarded:
    """As much of an `App` as `serve` uses."""

    def __init__(self, app: ASGIApp, access: Access, limits: Limits) -> None:
        self.access, self.runs = access, self
        self._app: ASGIApp = Guard(app, access, limits, None)
        if access.origins:
            self._app = CORSMiddleware(
                self._app, access.origins, ["*"], ["*"], expose_headers=["Retry-After", "Mcp-Session-Id"]
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    async def close(self) -> None:
        """A call lasts only as long as its request, so there are no runs to wait for."""


def serve_http(
    served: Any, approval: Any, host: str, port: int, hosts: Sequence[str], origins: Sequence[str]
) -> None:
    access, limits = access_for(host, hosts, origins), Limits()
    service = run_blocking(build_service(served, approval))
    app = _Guarded(service.unguarded_app(limits.body_bytes), access, limits)
    serve(cast(App, app), host, port, lambda url: remark(f"Serving MCP at {url}/mcp"))
