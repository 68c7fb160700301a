"""A workflow's run, and what it shows: its result, its events and its errors."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from ferrule.errors import FerruleError, suggest
from ferrule.events import Emit, Event, ignore
from ferrule.graph.plan import Ending, Update
from ferrule.graph.scheduler import Scheduler
from ferrule.journal.codec import to_json
from ferrule.journal.graph_records import GraphStarted, NodeFinished, NodePaused
from ferrule.journal.journal import Journal
from ferrule.workflow.flow import PortFlow


class WorkflowResult(dict[str, Update]):
    """`result[node][port]` for every node that has finished."""

    def __init__(self, flow: PortFlow, ending: Ending) -> None:
        super().__init__(flow.results())
        self.status, self.pending, self.session, self.usage = ending
        self.skipped = flow.skipped

    def to_dict(self) -> dict[str, Any]:
        """JSON data."""
        return {
            "status": self.status,
            "outputs": to_json(self),
            "skipped": self.skipped,
            "pending": to_json(self.pending),
            "usage": self.usage.to_dict(),
            "session": self.session,
        }

    def __missing__(self, id: str) -> Update:
        if id in self.skipped:
            raise KeyError(f"Node {id!r} was skipped, because no value reached it.")
        raise KeyError(f"Node {id!r} has no outputs in this {self.status} run. {suggest(str(id), self)}")


class WorkflowRun(Scheduler[WorkflowResult]):
    flow: PortFlow

    def attach(self, journal: Journal) -> None:
        if journal.emit is not ignore:
            journal.emit = partial(_show_event, journal.emit, self.flow)
        super().attach(journal)

    async def drive(self) -> None:
        try:
            await super().drive()
        except Exception as error:
            id = next((id for failure, id in self.flow.failures if failure is error), None)
            if id is None:
                raise
            if isinstance(error, FerruleError):
                error.args = (f"Node {id!r} failed: {error.args[0] if error.args else ''}",)
                raise
            raise FerruleError(f"Node {id!r} failed: {type(error).__name__}: {error}") from error

    def result(self) -> WorkflowResult:
        return WorkflowResult(self.flow, self.ending())


async def _show_event(emit: Emit, flow: PortFlow, event: Event) -> None:
    """Watchers get plain JSON, whatever the store keeps."""
    if isinstance(event, NodeFinished):
        event = replace(event, update=to_json(flow.by_task[event.task]))
    elif isinstance(event, GraphStarted):
        inputs = {f"{id}.{port}": value for id, given in flow.given.items() for port, value in given.items()}
        event = replace(event, input=to_json(inputs))
    elif isinstance(event, NodePaused):
        event = replace(event, pending=[replace(q, args=to_json(q.args)) for q in event.pending])
    await emit(event)
