"""A workflow as data, and as a file. Nothing that a file names is imported or run."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ferrule.errors import ConfigError, suggest
from ferrule.graph.plan import check_node_name
from ferrule.text.datafile import DataFile, parse_datafile
from ferrule.text.safe import one_line
from ferrule.workflow.registry import node_types, type_name
from ferrule.workflow.secrets import find_secret

FILE_VERSION = 1
MAX_NODES = 10_000
MAX_EDGES = 50_000
_SHOWN_PROBLEMS = 50


@dataclass(frozen=True)
class Problem:
    node: str
    """Empty for a problem of the whole workflow, as `port` is for one of the whole node."""
    port: str
    message: str
    line: int | None = None

    def __str__(self) -> str:
        place = ".".join(filter(None, (self.node, self.port)))
        line = f"line {self.line}" if self.line else ""
        return ": ".join(filter(None, (line, one_line(place, 200), self.message)))


class WorkflowError(ConfigError):
    """A workflow cannot be loaded, saved or run. `problems` has every reason."""

    def __init__(self, problems: Iterable[Problem], name: str = "") -> None:
        self.problems = list(problems)
        count = len(self.problems)
        lines = [str(problem) for problem in self.problems[:_SHOWN_PROBLEMS]]
        lines += [f"and {count - _SHOWN_PROBLEMS} more"] * (count > _SHOWN_PROBLEMS)
        heading = f"{name or 'The workflow'} has {'a problem' if count == 1 else f'{count} problems'}:"
        super().__init__("\n  ".join([heading, *lines]))


@dataclass
class NodeSpec:
    type: str
    inputs: dict[str, Any] = field(default_factory=dict)
    position: tuple[float, float] | None = None


@dataclass
class Document:
    name: str = ""
    description: str = ""
    nodes: dict[str, NodeSpec] = field(default_factory=dict)
    edges: list[tuple[str, str]] = field(default_factory=list)
    """Each from "node.port" to "node.port"."""
    source: DataFile | None = field(default=None, repr=False, compare=False)

    def problem(self, node: str, port: str, message: str, *path: str | int) -> Problem:
        path = path or (("nodes", node, "inputs", port) if port else ("nodes", node))
        return Problem(node, port, message, self.source.line(*path) if self.source else None)

    def error(self, problems: Iterable[Problem]) -> WorkflowError:
        return WorkflowError(problems, self.source.name if self.source else "")

    def secrets(self) -> list[Problem]:
        found = (
            (id, port, find_secret(port, v))
            for id, node in self.nodes.items()
            for port, v in node.inputs.items()
        )
        return [self.problem(id, port, message) for id, port, message in found if message]

    def to_dict(self) -> dict[str, Any]:
        """Raises `WorkflowError` for a key, and for a value that is not JSON data."""
        problems, nodes = self.secrets(), {}
        for id, node in self.nodes.items():
            inputs = {}
            for port, value in node.inputs.items():
                try:
                    inputs[port] = json.loads(json.dumps(value, allow_nan=False, ensure_ascii=False).encode())
                except (TypeError, ValueError, RecursionError):
                    problems.append(
                        self.problem(id, port, "A file holds only JSON data. Use a node for this value.")
                    )
            position = node.position and list(node.position)
            nodes[id] = {"type": node.type} | {
                k: v for k, v in (("inputs", inputs), ("position", position)) if v
            }
        if problems:
            raise self.error(problems)
        texts = {key: text for key, text in (("name", self.name), ("description", self.description)) if text}
        return {
            "version": FILE_VERSION,
            **texts,
            "nodes": nodes,
            "edges": [list(edge) for edge in self.edges],
        }

    def read(self, data: Any) -> None:
        """Refuses a wrong layout and keys. Whether the nodes fit together is for `check`."""
        if problems := list(self._read(data)) + self.secrets():
            raise self.error(problems)

    def _read(self, data: Any) -> Iterator[Problem]:
        if not isinstance(data, Mapping) or "nodes" not in data:
            yield Problem(
                "", "", 'A workflow is a mapping with "version", "nodes" and "edges". Check the file.'
            )
            return
        if (version := data.get("version", FILE_VERSION)) not in (FILE_VERSION, str(FILE_VERSION)):
            message = (
                f"The version is {one_line(repr(version))}, but Ferrule reads {FILE_VERSION}. Upgrade it."
            )
            yield self.problem("", "", message, "version")
            return
        yield from self._unknown_keys(data, ("version", "name", "description", "nodes", "edges"), "")
        self.name, self.description = (str(data.get(key) or "") for key in ("name", "description"))
        nodes, edges = data["nodes"] or {}, data.get("edges") or []
        if not isinstance(nodes, Mapping) or len(nodes) > MAX_NODES:
            yield self.problem(
                "", "", f'"nodes" must map names to nodes, {MAX_NODES:,} at the most.', "nodes"
            )
        else:
            for id, node in nodes.items():
                yield from self._read_node(id, node)
        if not isinstance(edges, list | tuple) or len(edges) > MAX_EDGES:
            yield self.problem("", "", f'"edges" must be a list, of {MAX_EDGES:,} at the most.', "edges")
            return
        for at, edge in enumerate(edges):
            if isinstance(edge, list | tuple) and len(edge) == 2 and all(map(is_port_name, edge)):
                self.edges.append((self._output(edge[0].strip()), edge[1].strip()))
            else:
                yield self.problem(
                    "", "", f'Write edge {at + 1} as ["node.output", "node.input"].', "edges", at
                )

    def _output(self, written: str) -> str:
        """An edge may call a node's only output "output"."""
        id, _, port = written.rpartition(".")
        kind = node_types().get(self.nodes[id].type) if port == "output" and id in self.nodes else None
        return f"{id}.{next(iter(kind.outputs))}" if kind and len(kind.outputs) == 1 else written

    def _read_node(self, id: str, node: Any) -> Iterator[Problem]:
        try:
            check_node_name(id)
        except ConfigError as error:
            yield self.problem("", "", str(error), "nodes", id)
            return
        if not isinstance(node, Mapping) or not isinstance(node.get("type"), str):
            yield self.problem(id, "", 'A node needs a "type", such as "Agent".')
            return
        yield from self._unknown_keys(node, ("type", "inputs", "position"), id, "nodes", id)
        inputs, position = node.get("inputs") or {}, node.get("position")
        if not isinstance(inputs, Mapping) or not all(isinstance(port, str) for port in inputs):
            yield self.problem(id, "", '"inputs" must map the names of ports to values.')
        elif position is not None and not is_position(position):
            yield self.problem(id, "", '"position" must be two numbers, as in [320, 80].')
        else:
            self.nodes[id] = NodeSpec(
                type_name(node["type"].strip()), dict(inputs), position and (position[0], position[1])
            )

    def _unknown_keys(
        self, data: Mapping[str, Any], known: tuple[str, ...], id: str, *path: str
    ) -> Iterator[Problem]:
        for key in data:
            if key not in known:
                message = f"There is no key {one_line(repr(key))} here. {suggest(str(key), known)}"
                yield self.problem(id, "", message, *path, key)

    def keep_spellings(self) -> None:
        """Text that YAML took for a number or a boolean stays as it was written: 1.10 is not 1.1."""
        kinds = node_types()
        for id, node in self.nodes.items():
            for name, value in node.inputs.items():
                port = kinds[node.type].input(name) if node.type in kinds else None
                if self.source and port and port.type == "text" and isinstance(value, int | float):
                    node.inputs[name] = self.source.spelling("nodes", id, "inputs", name) or value


def is_port_name(text: Any) -> bool:
    return isinstance(text, str) and all(text.strip().rpartition("."))


def is_position(value: Any) -> bool:
    pair = isinstance(value, list | tuple) and len(value) == 2
    return pair and all(type(number) in (int, float) and math.fabs(number) < 1e12 for number in value)


def to_json_text(data: dict[str, Any]) -> str:
    """Indented, with each edge and position on one line, so that a change is a small diff."""
    text = json.dumps(data, indent=2, ensure_ascii=False)
    return re.sub(r"\[\n +([^\s\[{].*),\n +([^\s\[{].*)\n +\]", r"[\1, \2]", text) + "\n"


def to_yaml_text(data: dict[str, Any]) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        pass

    def text(dumper: Dumper, value: str) -> yaml.Node:
        style = "|" if "\n" in value else "'" if re.match(r"(?i)[-+.0-9]|(true|false|null)$", value) else None
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, style)

    def sequence(dumper: Dumper, value: list[Any]) -> yaml.Node:
        pair = len(value) == 2 and not any(isinstance(item, list | dict) for item in value)
        return dumper.represent_sequence("tag:yaml.org,2002:seq", value, flow_style=pair)

    Dumper.add_representer(str, text)
    Dumper.add_representer(list, sequence)
    written = yaml.dump(data, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=1000)
    try:
        same = parse_datafile(written).value == data
    except ConfigError:
        same = False
    return written if same else to_json_text(data)  # JSON is YAML too, and has one way to read it.
