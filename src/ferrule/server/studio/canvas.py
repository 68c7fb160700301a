"""A workflow as the page holds it."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from ferrule.errors import ConfigError
from ferrule.workflow import Workflow


class _Node(BaseModel):
    model_config = ConfigDict(extra="forbid")
    id: str
    type: str
    inputs: dict[str, Any] = {}
    position: tuple[int | float, int | float] | None = None


class Canvas(BaseModel):
    """A file's content, except that nodes are a list: JavaScript would reorder names such as "2"."""

    model_config = ConfigDict(extra="forbid")
    name: str = ""
    description: str = ""
    nodes: list[_Node]
    edges: list[tuple[str, str]] = []

    @classmethod
    def of(cls, workflow: Workflow) -> "Canvas":
        nodes = [_Node(id=id, **node) for id, node in workflow.to_dict()["nodes"].items()]
        return cls(name=workflow.name, description=workflow.description, nodes=nodes, edges=workflow.edges)

    def workflow(self, earlier: Workflow | None = None) -> Workflow:
        """Inputs that the page has not changed are taken from `earlier`, the file that it opened."""
        nodes = {node.id: node.model_dump(exclude={"id"}) for node in self.nodes}
        if len(nodes) < len(self.nodes):
            raise ConfigError("Two nodes have the same name. Rename one.")
        for id, node in nodes.items():
            before = earlier.nodes[id].inputs if earlier and id in earlier.nodes else {}
            for port, value in before.items():
                if port in node["inputs"] and _as_javascript(value) == _as_javascript(node["inputs"][port]):
                    node["inputs"][port] = value
        return Workflow.from_dict({**self.model_dump(exclude={"nodes"}), "nodes": nodes})


def _as_javascript(value: Any) -> Any:
    """What is left of a value there: 1.0 is 1, and numeric keys come first."""
    if isinstance(value, dict):
        items = [(key, _as_javascript(item)) for key, item in value.items()]
        return dict, sorted(items, key=lambda item: item[0] if item[0].isdecimal() else "~")
    if isinstance(value, list):
        return [_as_javascript(item) for item in value]
    return (float, value) if type(value) in (int, float) else value
