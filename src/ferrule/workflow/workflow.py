"""`Workflow`: nodes with typed ports, built in Python or read from a file, and the ways to run them."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

from ferrule.errors import ConfigError, FerruleError, StoreError, refuse_unknown
from ferrule.events import Emit, ignore
from ferrule.graph.codec import Codec
from ferrule.graph.plan import (
    Answers,
    GraphSpec,
    Plan,
    Update,
    check_decisions,
    check_node_name,
    digest,
)
from ferrule.graph.scheduler import advance
from ferrule.journal.graph_records import GraphStarted
from ferrule.journal.store import check_session_name, latest_start, new_id
from ferrule.models.presets import resolve_model
from ferrule.protocols import Model
from ferrule.runtime.blocking import run_blocking
from ferrule.runtime.streams import AsyncStream, Stream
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
from ferrule.workflow.result import WorkflowResult, show_event

Inputs = Mapping[str, Any] | None
"""One run's values by "node.port", in place of the workflow's own."""


class ResumeOptions(TypedDict, total=False):
    model: Model | str | None
    """Takes the place of every Agent node's model."""


class RunOptions(ResumeOptions, total=False):
    run_id: str | None
    """Makes a retried start safe: if the session's latest run has this id, that run is resumed."""


class Workflow(Document):
    """`nodes`, `edges`, `name` and `description` may be read and changed. Each run checks them first."""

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

    def cautions(self, inputs: Inputs = None) -> list[Problem]:
        """Settings to read before running someone else's file: where keys go, and what tools can reach."""
        return Layout(self, inputs or {}).cautions()

    def run(
        self,
        inputs: Inputs = None,
        session: str | None = None,
        deps: Any = None,
        **options: Unpack[RunOptions],
    ) -> WorkflowResult:
        return run_blocking(self.advance(self.start_spec(inputs, session, deps, **options)))

    async def arun(
        self,
        inputs: Inputs = None,
        session: str | None = None,
        deps: Any = None,
        **options: Unpack[RunOptions],
    ) -> WorkflowResult:
        return await self.advance(self.start_spec(inputs, session, deps, **options))

    def stream(
        self,
        inputs: Inputs = None,
        session: str | None = None,
        deps: Any = None,
        **options: Unpack[RunOptions],
    ) -> Stream[WorkflowResult]:
        """The run's events, all of them JSON data; then read `.result`. Leaving early cancels the run."""
        return Stream(self._streamed(self.start_spec(inputs, session, deps, **options)))

    def astream(
        self,
        inputs: Inputs = None,
        session: str | None = None,
        deps: Any = None,
        **options: Unpack[RunOptions],
    ) -> AsyncStream[WorkflowResult]:
        return AsyncStream(self._streamed(self.start_spec(inputs, session, deps, **options)))

    def resume(
        self,
        session: str,
        decisions: Answers | None = None,
        deps: Any = None,
        **options: Unpack[ResumeOptions],
    ) -> WorkflowResult:
        """Go on with a paused, failed or interrupted run. No finished node runs again."""
        return run_blocking(self.advance(self.resume_spec(session, decisions, deps, **options)))

    async def aresume(
        self,
        session: str,
        decisions: Answers | None = None,
        deps: Any = None,
        **options: Unpack[ResumeOptions],
    ) -> WorkflowResult:
        return await self.advance(self.resume_spec(session, decisions, deps, **options))

    def stream_resume(
        self,
        session: str,
        decisions: Answers | None = None,
        deps: Any = None,
        **options: Unpack[ResumeOptions],
    ) -> Stream[WorkflowResult]:
        return Stream(self._streamed(self.resume_spec(session, decisions, deps, **options)))

    def astream_resume(
        self,
        session: str,
        decisions: Answers | None = None,
        deps: Any = None,
        **options: Unpack[ResumeOptions],
    ) -> AsyncStream[WorkflowResult]:
        return AsyncStream(self._streamed(self.resume_spec(session, decisions, deps, **options)))

    def start_spec(
        self,
        inputs: Inputs = None,
        session: str | None = None,
        deps: Any = None,
        **options: Unpack[RunOptions],
    ) -> GraphSpec:
        """With `resume_spec` and `advance`, the level below `run` on which front ends are built."""
        if not isinstance(inputs, Mapping | None):
            raise ConfigError('A workflow\'s inputs map ports to values, as in {"topic.value": "rain"}.')
        spec = self._spec(session, deps, options, RunOptions.__optional_keys__)
        spec.input = dict(inputs or {})
        return spec

    def resume_spec(
        self,
        session: str,
        decisions: Answers | None = None,
        deps: Any = None,
        **options: Unpack[ResumeOptions],
    ) -> GraphSpec:
        spec = self._spec(check_session_name(session), deps, options, ResumeOptions.__optional_keys__)
        spec.decisions = check_decisions(decisions)
        return spec

    async def advance(self, spec: GraphSpec, emit: Emit = ignore) -> WorkflowResult:
        inputs = await self._stored_inputs(spec) if spec.input is None else spec.input
        layout = await in_thread(Layout, self, inputs)  # It may have toolkits to import.
        if layout.problems:
            raise self.error(layout.problems)
        if spec.session is None and spec.store.durable:
            spec = dataclasses.replace(spec, session=new_id())  # So that any error can name it.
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
        try:
            ending = await advance(
                plan, flow, spec, emit if emit is ignore else partial(show_event, emit, flow)
            )
        except Exception as error:
            id = next((id for failure, id in flow.failures if failure is error), None)
            if id is None:
                raise
            if isinstance(error, FerruleError):
                error.args = (f"Node {id!r} failed: {error.args[0] if error.args else ''}",)
                raise
            wrapped = FerruleError(f"Node {id!r} failed: {type(error).__name__}: {error}")
            wrapped.session = spec.session
            raise wrapped from error
        return WorkflowResult(flow, ending)

    def _codec(self) -> Codec:
        kinds = node_types()
        used = [
            kinds[name] for name in dict.fromkeys(node.type for node in self.nodes.values()) if name in kinds
        ]
        ports = [port for kind in used for port in (*kind.inputs.values(), *kind.outputs.values())]
        return Codec([AgentValue, ToolkitValue, *(port.annotation for port in ports)])

    async def _stored_inputs(self, spec: GraphSpec) -> Update:
        start = latest_start(await spec.store.read(spec.session or ""))
        if not isinstance(start, GraphStarted) or start.kind != "workflow":
            return {}  # The scheduler says what is wrong with this session.
        if not spec.store.durable:
            return start.input
        codec = self._codec()
        try:
            return {key: codec.decode(value) for key, value in start.input.items()}
        except ValueError as error:
            raise StoreError(f"The session has an input that cannot be read: {error}.") from None

    def _spec(self, session: str | None, deps: Any, options: Any, known: frozenset[str]) -> GraphSpec:
        refuse_unknown("A workflow's run", options, known)
        model = options.get("model")
        return GraphSpec(
            store=self.store,
            session=None if session is None else check_session_name(session),
            run_id=options.get("run_id"),
            deps=deps,
            model=None if model is None else resolve_model(model),
        )

    def _streamed(self, spec: GraphSpec) -> partial[Any]:
        spec.stream = True
        return partial(self.advance, spec)
