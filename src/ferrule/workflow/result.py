"""What a workflow's run shows: its result, and its events."""

from typing import Any

from msgspec.structs import replace

from ferrule.errors import suggest
from ferrule.events import Emit, Event
from ferrule.graph.codec import to_json
from ferrule.graph.plan import Ending, Update
from ferrule.journal.graph_records import GraphStarted, NodeFinished, NodePaused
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


async def show_event(emit: Emit, flow: PortFlow, event: Event) -> None:
    """Watchers get plain JSON, whatever the store keeps."""
    if isinstance(event, NodeFinished):
        event = replace(event, update=to_json(flow.by_task[event.task]))
    elif isinstance(event, GraphStarted):
        inputs = {f"{id}.{port}": value for id, given in flow.given.items() for port, value in given.items()}
        event = replace(event, input=to_json(inputs))
    elif isinstance(event, NodePaused):
        event = replace(event, pending=[replace(q, args=to_json(q.args)) for q in event.pending])
    await emit(event)
