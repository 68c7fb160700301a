"""The FastAPI application."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import os
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, TypeAlias

from fastapi import Depends, FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.security import HTTPBearer
from starlette.types import Receive, Scope, Send

from ferrule import __version__
from ferrule.errors import ConfigError, StoreError
from ferrule.run.runnable import Runnable
from ferrule.runtime.paths import default_store
from ferrule.runtime.threads import in_thread
from ferrule.server import ag_ui, completions, routes
from ferrule.server.bodies import Error, ResumeRequest, WorkflowRequest
from ferrule.server.caller import Caller
from ferrule.server.guard import Guard
from ferrule.server.jobs import Kind, LocalRunner, Runner
from ferrule.server.problems import Problem, answer_errors
from ferrule.server.runs import Runs
from ferrule.server.settings import Access, Limits
from ferrule.server.users import DepsFor, Identify
from ferrule.stores import StoreLike, open_store
from ferrule.usage import Usage
from ferrule.workflow import Workflow

_HEALTH_SECONDS = 5

Served: TypeAlias = Runnable[Any, Any] | Iterable[Runnable[Any, Any]] | Mapping[str, Runnable[Any, Any]]


class App(FastAPI):
    """Routes that you add to it pass the same checks as its own."""

    def __init__(self, runs: Runs, access: Access, identify: Identify | None = None) -> None:
        # The documentation pages are left out because they load scripts from another site.
        super().__init__(
            title="Ferrule", version=__version__, lifespan=self.lifespan, docs_url=None, redoc_url=None
        )
        self.runs, self.access = runs, access
        answer_errors(self)
        self.add_middleware(Guard, access=access, limits=runs.limits, identify=identify)
        if access.origins:
            self.add_middleware(
                CORSMiddleware,
                allow_origins=access.origins,
                allow_methods=["*"],
                allow_headers=["*"],
                expose_headers=["Retry-After", "X-Ferrule-Session"],
            )
        self.get("/health")(self.health)
        self.head("/health", include_in_schema=False)(self.health)  # As many uptime checks ask.
        # This only tells OpenAPI. The guard does the check.
        described = [Depends(HTTPBearer(auto_error=False))] if access.keys else []
        for router in (routes.router, completions.router, ag_ui.router):
            errors: dict[int | str, Any] = {"4XX": {"model": Error}, "5XX": {"model": Error}}
            self.include_router(router, dependencies=described, responses=errors)

    async def health(self) -> dict[str, str]:
        """503 while the server shuts down, or cannot read its store."""
        if self.runs.closing:
            raise Problem(503, "shutting_down", "The server is shutting down.")
        try:
            async with asyncio.timeout(_HEALTH_SECONDS):
                await self.runs.store.read("health", 2**30)
        except (StoreError, TimeoutError):
            raise Problem(503, "store_unavailable", "The server cannot read its store.") from None
        return {"status": "ok"}

    @contextlib.asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """A mounted app is told of no start or end, so give this to the outer one: `FastAPI(lifespan=...)`."""
        await in_thread(lambda: Usage(1, model="openai:gpt-4o").cost)  # The price list loads slowly.
        self.runs.open()
        try:
            yield
        finally:
            await self.runs.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            self.runs.recovery.start()  # For a mounted app that was not given its lifespan.
        await super().__call__(scope, receive, send)

    async def run_workflow(
        self, request: Request, workflow: Workflow, body: WorkflowRequest | None = None, name: str = ""
    ) -> Response:
        """For a route of your own: run a workflow that is not served, and answer as the built-in route does."""
        body, name = body or WorkflowRequest(), name or workflow.name
        return await Caller(request).run("workflow", name, workflow, body.session, body.inputs, body)

    async def resume_workflow(
        self, request: Request, workflow: Workflow, session: str, body: ResumeRequest | None = None
    ) -> Response:
        """The same for resuming one, which the built-in route can do only until the server restarts."""
        return await Caller(request).resume(session, body or ResumeRequest(), workflow)


def create_app(
    agents: Served = (),
    workflows: Served = (),
    *,
    store: StoreLike = None,
    access: Access | None = None,
    limits: Limits | None = None,
    identify: Identify | None = None,
    deps: Any = None,
    deps_for: DepsFor | None = None,
    deployment: str | None = None,
    runner: Runner | None = None,
) -> App:
    """An ASGI app that serves these, each under its name or its key in a mapping.

    A workflow that was read from a file goes by the file's stem, as it does on workers.

    Args:
        agents: Agents, and graphs whose state has `messages`.
        workflows: Workflows, and any graphs.
        store: For all sessions. Left out: the agents' own durable store, else the command line's.
        identify: From a request to a `User`, or to None for a 401. Sync or async.
        deps: Given to every run's tools.
        deps_for: From the id of a run's user to its deps. It is called whenever a run starts or goes on.
        deployment: Servers with the same one pick up each other's runs. Left out, the working directory.
        runner: Where runs happen. Left out, in this process.
    """
    served, flows, access = _by_name("agent", agents), _by_name("workflow", workflows), access or Access()
    for agent in served.values():
        if not (getattr(agent, "kind", "") == "agent" or getattr(agent, "has_messages", False)):
            raise ConfigError(
                f"agents= takes agents, and graphs whose state has messages, not this {type(agent).__name__}. "
                "Serve a workflow or another graph under workflows=."
            )
    for flow in flows.values():
        if getattr(flow, "kind", "") not in ("workflow", "graph"):
            raise ConfigError(f"workflows= takes workflows and compiled graphs, not a {type(flow).__name__}.")
    if access.authenticated_elsewhere and not (identify or access.keys or access.shared):
        raise ConfigError(
            "Every caller would see and decide everyone's sessions. Pass identify= to keep users apart, "
            "or Access(shared=True) if that is what you want."
        )
    if identify and access.shared:
        raise ConfigError(
            "identify= keeps users apart, and shared=True does not. Return User(id, staff=True) instead."
        )
    if deps is not None and deps_for is not None:
        raise ConfigError("Pass deps= or deps_for=, not both.")
    if store is None:
        graphs = [flow for flow in flows.values() if flow.kind == "graph"]
        own = {repr(one.store): one.store for one in (*served.values(), *graphs) if one.store.durable}
        if len(own) > 1:
            raise ConfigError("The agents have different stores, and a server has one. Name it with --store.")
        store = next(iter(own.values()), None) or default_store()
    runs = Runs(
        {"agent": served, "workflow": flows},
        open_store(store),
        runner or LocalRunner(),
        limits or Limits(),
        deployment or os.getcwd(),
        deps,
        deps_for,
    )
    return App(
        runs, dataclasses.replace(access, authenticated_elsewhere=True) if identify else access, identify
    )


def _by_name(kind: Kind, given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        pairs = [
            ((item.id if isinstance(item, Workflow) else getattr(item, "name", "")) or kind, item)
            for item in items
        ]
    named: dict[str, Any] = {}
    for name, item in pairs:
        if not isinstance(name, str) or not name.strip(".") or "/" in name or not name.isprintable():
            raise ConfigError(f"{name!r} cannot name a served {kind}. Use printable text without a slash.")
        if name in named:
            raise ConfigError(f"Two {kind}s are named {name!r}. Give each a name of its own.")
        named[name] = item
    return named
