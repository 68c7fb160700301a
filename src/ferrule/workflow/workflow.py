"""`Workflow`: nodes with typed ports, built in Python or read from a file, and the ways to run them."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

from ferrule.errors import ConfigError, SessionNotFound
from ferrule.graph.plan import Plan, check_node_name, digest
from ferrule.journal.codec import Codec, Values
from ferrule.journal.graph_records import GraphStarted
from ferrule.journal.records import AnyRecord
from ferrule.journal.store import latest_start
from ferrule.models.presets import resolve_model
from ferrule.protocols import Model
from ferrule.run.runnable import Runnable
from ferrule.run.spec import RunSpec
from ferrule.runtime.threads import in_thread
from ferrule.stores import StoreLike, open_store
from ferrule.text.datafile import read_datafile
from ferrule.workflow.document import (
    Document,
    NodeSpec,
    Problem,
    is_port_name,
    is_position,
    to_json_text,
    to_yaml_text,
)
from ferrule.workflow.flow import PortFlow
from ferrule.workflow.layout import Layout
from ferrule.workflow.nodes.agent import AgentValue
from ferrule.workflow.nodes.toolkits import ToolkitValue
from ferrule.workflow.registry import node_types
from ferrule.workflow.result import WorkflowResult, WorkflowRun

Inputs = Mapping[str, Any] | None
"""One run's values by "node.port", in place of the workflow's own."""


class RunOptions(TypedDict, total=False):
    model: Model | str | None
    """Takes the place of every Agent node's model."""
    user: str | int | None
    state: Mapping[str, Any] | None
    run_id: str | None
    """Makes a retried start safe: if the session's latest run has this id, that run is resumed."""


class Workflow(Document, Runnable[Any, WorkflowResult]):
    """`nodes`, `edges`, `name` and `description` may be read and changed. Each run checks them first."""

    kind = "workflow"

    def __init__(self, name: str = "", description: str = "", *, store: StoreLike = None) -> None:
        super().__init__(name, description)
        self.store = open_store(store)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, store: StoreLike = None) -> Self:
        """Read a JSON or YAML file. One whose nodes do not fit together still loads, so that it can be mended."""
        workflow = cls(store=store)
        workflow.source = read_datafile(path)
        workflow.read(workflow.source.value)
        workflow.keep_spellings()
        return workflow

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, store: StoreLike = None) -> Self:
        workflow = cls(store=store)
        workflow.read(data)
        return workflow

    def save(self, path: str | os.PathLike[str]) -> None:
        """YAML if the name ends in .yaml or .yml, and otherwise JSON. The file is replaced in one step."""
        from ferrule.toolkits.files.disk import replace_content

        target = Path(path).expanduser().resolve()
        text = (to_yaml_text if target.suffix.lower() in (".yaml", ".yml") else to_json_text)(self.to_dict())
        try:
            replace_content(str(target), [text.encode()])
        except OSError as error:
            raise ConfigError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error

    def add(
        self,
        id: str,
        type: str | Callable[..., Any],
        inputs: Inputs = None,
        /,
        *,
        position: tuple[float, float] | None = None,
        **more_inputs: Any,
    ) -> Self:
        """Add a node by its type's name, or by the function that `@node` marked."""
        if check_node_name(id) in self.nodes:
            raise ConfigError(f"This workflow already has a node {id!r}. Choose another name.")
        marked = (name for name, kind in node_types().items() if kind.function is type)
        name = type if isinstance(type, str) else next(marked, "")
        if not name:
            raise ConfigError(f"{type!r} is not a node type. Mark the function with @node.")
        if position is not None and not is_position(position):
            raise ConfigError(f"position= takes two numbers, not {position!r}.")
        self.nodes[id] = NodeSpec(
            name, {**(inputs or {}), **more_inputs}, position and (position[0], position[1])
        )
        return self

    @property
    def id(self) -> str:
        """What servers and workers call it: its file's stem, or else its name."""
        return Path(self.source.name).stem if self.source else self.name

    def connect(self, source: str, target: str) -> Self:
        if not (is_port_name(source) and is_port_name(target)):
            raise ConfigError(
                f'An edge goes from "node.output" to "node.input", not from {source!r} to {target!r}.'
            )
        self.edges.append((source, target))
        return self

    def check(self, inputs: Inputs = None) -> list[Problem]:
        """Every reason why it cannot run. Running raises the same ones as a `WorkflowError`."""
        return Layout(self, inputs or {}).problems

    def warnings(self, inputs: Inputs = None) -> list[Problem]:
        """What would run, but probably not as it was meant."""
        return Layout(self, inputs or {}).warnings()

    def cautions(self, inputs: Inputs = None, *, grave: bool = False) -> list[Problem]:
        """Settings to read before running someone else's file: where keys go, and what tools can reach.

        With `grave`, only those that hand out a secret, run code unconfined, or leave the working directory.
        """
        return Layout(self, inputs or {}).cautions(grave=grave)

    def start_spec(
        self,
        inputs: Inputs = None,
        session: str | None = None,
        deps: Any = None,
        **options: Unpack[RunOptions],
    ) -> RunSpec:
        """`inputs` are this run's values by "node.port". A run's events are all JSON data."""
        if not isinstance(inputs, Mapping | None):
            raise ConfigError('A workflow\'s inputs map ports to values, as in {"topic.value": "rain"}.')
        spec = self._spec(session, deps, dict(options), starts=True)
        spec.input = dict(inputs or {})
        return spec

    def _spec(self, session: Any, deps: Any, options: dict[str, Any], *, starts: bool) -> RunSpec:
        spec = self._common_spec(session, deps, options, ("model",))
        spec.model = None if options.get("model") is None else resolve_model(options["model"])
        return spec

    async def _load_run(self, spec: RunSpec, session: str, records: Sequence[AnyRecord]) -> WorkflowRun:
        inputs = spec.input
        if inputs is None:
            start = latest_start(records)
            if not isinstance(start, GraphStarted):
                raise SessionNotFound(
                    f"There is no session {session!r} to resume. Check its name and store=."
                )
            inputs = Values(self._codec() if spec.store.durable else None).load_keys(start.input, "the input")
        layout = await in_thread(Layout, self, inputs)  # It may have toolkits to import.
        if layout.problems:
            raise self.error(layout.problems)
        flow = PortFlow(layout)
        plan = Plan(
            kind="workflow",
            name=self.name or (Path(self.source.name).stem if self.source else ""),
            shape=digest(
                sorted((id, node.kind.name, sorted(node.feeds.items())) for id, node in layout.nodes.items())
            ),
            nodes={id: flow.node(id) for id in layout.nodes},
            codec=self._codec,
        )
        return WorkflowRun(plan, flow, spec, session, records)

    def _codec(self) -> Codec:
        kinds = node_types()
        used = [
            kinds[name] for name in dict.fromkeys(node.type for node in self.nodes.values()) if name in kinds
        ]
        ports = [port for kind in used for port in (*kind.inputs.values(), *kind.outputs.values())]
        return Codec([AgentValue, ToolkitValue, *(port.annotation for port in ports)])
