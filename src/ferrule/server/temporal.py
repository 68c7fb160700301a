"""A server that hands its runs to workers."""

from ferrule.errors import ConfigError
from ferrule.events import Emit
from ferrule.journal.store import Store
from ferrule.server.jobs import Job
from ferrule.worker.link import TASK_QUEUE, Link
from ferrule.worker.remote import Remote, cancel


class TemporalRunner:
    """For `create_app(runner=)`. Workers must have each agent and workflow under the name that it is served by."""

    recovers = True

    def __init__(self, address: str, *, task_queue: str = TASK_QUEUE) -> None:
        self._link = Link(address, task_queue)

    async def advance(self, job: Job, store: Store, emit: Emit) -> None:
        if job.origin and job.origin["server"]["deployment"] is None:
            raise ConfigError("Workers run only what they were started with. Serve this workflow by name.")
        remote = Remote(job.target, self._link.address, task_queue=self._link.task_queue, name=job.name)
        await remote.enqueue(job.spec(store))

    async def cancel(self, session: str, store: Store) -> bool:
        return await cancel(self._link, store, session)
