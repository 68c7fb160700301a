"""Calls to the Temporal server."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncIterator
from concurrent.futures import Future
from typing import Any

from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError, WorkflowHandle
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ApplicationError, TerminatedError
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode

from ferrule.errors import ConfigError, StoreError
from ferrule.runtime.loops import LoopThread
from ferrule.runtime.protected import protect_key, redact
from ferrule.text.safe import one_line
from ferrule.worker.definition import WAKE, WORKFLOW, Ticket

TASK_QUEUE = "ferrule"
MAX_QUEUE_NAME = 200
CANCELLED = "Cancelled"

_thread = LoopThread("ferrule-temporal")
_clients: dict[tuple[int, str], Future[Client]] = {}


async def _connect(address: str) -> Client:
    """The namespace, TLS and API key come from Temporal's own TEMPORAL_* variables and profiles."""
    settings = ClientConfig.load_client_connect_config()
    settings["target_host"] = address
    protect_key(settings.get("api_key"))
    # The SDK's default runtime refuses to work in a forked child.
    return await Client.connect(**settings, runtime=Runtime(telemetry=TelemetryConfig()))


class Link:
    """One task queue on one server. A process has one connection to each, which any event loop may use."""

    def __init__(self, address: str, task_queue: str) -> None:
        host, _, port = str(address).rpartition(":")
        if not host or not port.isdigit() or "/" in host or "@" in host:
            raise ConfigError("Temporal's address is a host and a port, such as 127.0.0.1:7233.")
        if not 0 < len(task_queue) <= MAX_QUEUE_NAME or not task_queue.isprintable() or "/" in task_queue:
            raise ConfigError(
                f"A task queue's name is 1 to {MAX_QUEUE_NAME} printable characters, without /."
            )
        self.address, self.task_queue = address, task_queue

    def queue(self, route: str) -> str:
        return f"{self.task_queue}/{route}"

    async def client(self) -> Client:
        key = (os.getpid(), self.address)
        if (connecting := _clients.get(key)) is None:
            connecting = _clients[key] = asyncio.run_coroutine_threadsafe(
                _connect(self.address), _thread.loop
            )
        try:
            return await asyncio.shield(asyncio.wrap_future(connecting))
        except (RuntimeError, ValueError, OSError) as error:
            _clients.pop(key, None)
            raise self.error(error) from None

    def error(self, cause: BaseException) -> StoreError:
        quoted = re.search(r'message: "([^"]+)"', str(cause))  # The rest is the SDK's inner structure.
        said = quoted[1] if quoted else str(cause)
        return StoreError(
            f"Cannot use Temporal at {self.address}: {redact(one_line(said, 300)).rstrip('.')}. "
            "Check the address, the TEMPORAL_* variables and the server."
        )

    async def wake(self, ticket: Ticket) -> None:
        client = await self.client()
        try:
            await client.start_workflow(
                WORKFLOW,
                id=self.queue(ticket.session),
                task_queue=ticket.queue,
                start_signal=WAKE,
                start_signal_args=[ticket],
            )
        except RPCError as error:
            raise self.error(error) from None

    @contextlib.asynccontextmanager
    async def _execution(self, session: str) -> AsyncIterator[WorkflowHandle[Any, Any]]:
        """The block is left if Temporal has none, which is usual once its retention has passed."""
        handle = (await self.client()).get_workflow_handle(self.queue(session))
        try:
            yield handle
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise self.error(error) from None

    async def is_open(self, session: str) -> bool:
        async with self._execution(session) as handle:
            return (await handle.describe()).status == WorkflowExecutionStatus.RUNNING
        return False

    async def wait(self, session: str) -> ApplicationError | None:
        """Until no worker has anything more to do. Returns the kind of error, if there was one."""
        try:
            async with self._execution(session) as handle:
                await handle.result()
        except WorkflowFailureError as failure:
            if isinstance(failure.cause, TerminatedError):
                return ApplicationError("", type=CANCELLED)
            cause = failure.cause.__cause__
            return cause if isinstance(cause, ApplicationError) else None
        return None

    async def terminate(self, session: str) -> bool:
        """Unlike Temporal's cancel, this needs no worker. One that has the run learns of it by heartbeat."""
        async with self._execution(session) as handle:
            await handle.terminate(reason="Cancelled.")
            return True
        return False
