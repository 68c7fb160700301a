"""A compiled graph, and the ways to run it."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeAlias, TypedDict, Unpack

from msgspec import UNSET

from ferrule.agent.teams import TASK, completed, delegate, tool_name
from ferrule.errors import ConfigError
from ferrule.events import Emit
from ferrule.graph.chunks import AsyncChunks, Chunks, chunked, read_modes
from ferrule.graph.control import Command
from ferrule.graph.drawing import Drawing
from ferrule.graph.flow import StateFlow, Wiring
from ferrule.graph.history import Snapshot, checkpoint_config, find_checkpoint, history, snapshot
from ferrule.graph.messages import messages_of
from ferrule.graph.plan import Plan, check_limit
from ferrule.graph.progress import Progress
from ferrule.graph.run import GraphResult, GraphRun
from ferrule.graph.unfinished import before_rejected_run
from ferrule.journal.codec import Values
from ferrule.journal.journal import Journal
from ferrule.journal.records import AnyRecord, Pending
from ferrule.journal.store import Store
from ferrule.messages import HumanMessage
from ferrule.run.attempt import open_attempt
from ferrule.run.runnable import Runnable, Session
from ferrule.run.spec import Decisions, RunSpec
from ferrule.runtime.blocking import run_blocking
from ferrule.tools.base import Tool, ToolOptions
from ferrule.tools.context import RunContext
from ferrule.tools.toolkit import ToolSet

Modes: TypeAlias = str | Sequence[str]


class GraphOptions(TypedDict, total=False):
    run_id: str | None
    """Makes a retried start safe: if the session's latest run has this id, that run is resumed."""
    user: str | int | None
    state: Mapping[str, Any] | None
    max_steps: int | None
    config: Mapping[str, Any] | None
    """LangGraph's: `recursion_limit`, `max_concurrency`, and `configurable` with `thread_id` and `checkpoint_id`."""


class CompiledGraph(Runnable[Any, GraphResult]):
    """It never changes, and runs share nothing through it but its store."""

    kind = "graph"

    def __init__(self, plan: Plan, wiring: Wiring, store: Store) -> None:
        self.plan, self.wiring, self.store, self.name = plan, wiring, store, plan.name

    @property
    def has_messages(self) -> bool:
        return "messages" in self.wiring.schema.keys

    def get_graph(self) -> Drawing:
        return Drawing(self.wiring.all_edges)

    def start_spec(
        self, input: Any, session: Session = None, deps: Any = None, **options: Unpack[GraphOptions]
    ) -> RunSpec:
        """In a `session`, `input` updates its last state. None or a `Command` resumes, as in LangGraph."""
        if input is not None and not isinstance(input, Command):
            spec = self._spec(session, deps, dict(options), starts=True)
            spec.input = self.wiring.schema.read_update(self._shared(input), "The input")
            return spec
        if input is not None and (input.update or input.goto or input.resume is UNSET):
            raise ConfigError(
                "invoke() takes a Command only as Command(resume=answer). Use update_state() first."
            )
        spec = self.resume_spec(session, None, deps, **options)
        if input is None:
            spec.options["goes_ahead"] = True
        else:
            spec.decisions = partial(_answer, input.resume)
        return spec

    def invoke(
        self, input: Any, session: Session = None, deps: Any = None, **options: Unpack[GraphOptions]
    ) -> GraphResult:
        """Run to the end or a pause, and return the state."""
        return self.run(input, session, deps, **options)

    async def ainvoke(
        self, input: Any, session: Session = None, deps: Any = None, **options: Unpack[GraphOptions]
    ) -> GraphResult:
        return await self.arun(input, session, deps, **options)

    def stream(self, *args: Any, stream_mode: Modes = "updates", **options: Any) -> Chunks[GraphResult]:
        """Yields `{node: update}` ("updates"), states ("values"), "messages" or "events". Then read `.result`."""
        return Chunks(self._chunked(self.start_spec, args, options, stream_mode))

    def astream(self, *args: Any, stream_mode: Modes = "updates", **options: Any) -> AsyncChunks[GraphResult]:
        return AsyncChunks(self._chunked(self.start_spec, args, options, stream_mode))

    def stream_resume(
        self, *args: Any, stream_mode: Modes = "updates", **options: Any
    ) -> Chunks[GraphResult]:
        return Chunks(self._chunked(self.resume_spec, args, options, stream_mode))

    def astream_resume(
        self, *args: Any, stream_mode: Modes = "updates", **options: Any
    ) -> AsyncChunks[GraphResult]:
        return AsyncChunks(self._chunked(self.resume_spec, args, options, stream_mode))

    async def aget_state(self, session: Session) -> Snapshot:
        """The session as it is stored. Nothing runs, and a session that does not exist has no values."""
        spec = self.resume_spec(session)
        records = await self.store.read(spec.session or "")
        return self.snapshot(
            spec.session or "", records[: find_checkpoint(records, spec.options["checkpoint"])]
        )

    def get_state(self, session: Session) -> Snapshot:
        return run_blocking(self.aget_state(session))

    def snapshot(
        self, session: str, records: Sequence[AnyRecord], *, durable: bool | None = None
    ) -> Snapshot:
        """The state that these records hold."""
        progress = self._progress(self.store.durable if durable is None else durable)
        progress.load(records)
        return snapshot(progress, session, records, len(records))

    async def aget_state_history(
        self, session: Session, *, limit: int | None = None
    ) -> AsyncIterator[Snapshot]:
        name = self.resume_spec(session).session or ""
        for found in islice(
            history(partial(self._progress, self.store.durable), name, await self.store.read(name)), limit
        ):
            yield found

    def get_state_history(self, session: Session, *, limit: int | None = None) -> Iterator[Snapshot]:
        """The state at the start of each run and after each step, the latest first."""
        name = self.resume_spec(session).session or ""
        return islice(
            history(partial(self._progress, self.store.durable), name, run_blocking(self.store.read(name))),
            limit,
        )

    async def aupdate_state(
        self, session: Session, values: Any, as_node: str | None = None
    ) -> dict[str, Any]:
        spec = self.resume_spec(session)
        async with await Journal.open(self.store, spec.session or "") as journal:
            records = await journal.read()
            spec.input = None if records else {}
            run = await self.load_run(spec, journal.session, records)
            assert isinstance(run, GraphRun)
            run.attach(journal)
            await run.update(values, as_node)
            return checkpoint_config(journal.session, journal.position)

    def update_state(self, session: Session, values: Any, as_node: str | None = None) -> dict[str, Any]:
        """Write `values` through the reducers, as if the last node, or `as_node`, had returned them.

        Nothing runs. Returns a config for the new state, with which `invoke(None, config)` goes on.
        """
        return run_blocking(self.aupdate_state(session, values, as_node))

    def as_tool(
        self, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
    ) -> Tool:
        """A tool that runs this graph: on a task if it has `messages`, and otherwise on the keys of its input."""
        name = name or tool_name("", self.name)

        async def run(args: dict[str, Any], context: RunContext) -> Any:
            given = (
                {"messages": [HumanMessage(args["task"])]}
                if self.has_messages
                else self.wiring.schema.typed(args)
            )
            state = completed(
                await delegate(self, self.wiring.schema.read_update(given, "The input"), context), name
            )
            return messages_of(state, "messages", name)[-1].content if self.has_messages else dict(state)

        parameters = TASK if self.has_messages else self.wiring.schema.json_schema(self.wiring.input_keys)
        # Trying it again resumes the graph, which knows what it has done. Its nodes may do anything.
        own: ToolOptions = {"idempotent": True}
        return Tool(
            name, description or f"Run the graph {self.name or name}.", parameters, run, **(own | options)
        )

    def toolsets(self) -> list[ToolSet]:
        return [tools for node in self.plan.nodes.values() for tools in node.toolsets]

    async def _load_run(self, spec: RunSpec, session: str, records: Sequence[AnyRecord]) -> GraphRun:
        to = find_checkpoint(records, spec.options.get("checkpoint"))
        if to == len(records) and spec.input is not None:
            to = await before_rejected_run(spec, session, records)
        return GraphRun(self.plan, self.wiring, spec, session, records, to)

    def _shared(self, input: Any) -> Any:
        """A node may pass its whole state on. The keys that this graph lacks stay behind, as for a subgraph."""
        attempt, schema = open_attempt(), self.wiring.schema
        if attempt is None or schema.any_keys or not isinstance(input, Mapping):
            return input
        return {key: value for key, value in input.items() if key in schema.keys or key not in attempt.state}

    def _progress(self, durable: bool) -> Progress:
        return Progress(self.plan, StateFlow(self.wiring), durable=durable)

    def _spec(self, session: Session, deps: Any, options: dict[str, Any], *, starts: bool) -> RunSpec:
        config = options.get("config") or {}
        if isinstance(session, Mapping):
            config, session = session, None
        configurable = config.get("configurable") or {}
        if config.get("callbacks") or configurable.get("checkpoint_ns"):
            raise ConfigError(
                "A config's callbacks and checkpoint_ns are not supported. Use hooks, and stream events."
            )
        thread = configurable.get("thread_id", config.get("thread_id"))
        session = str(thread) if session is None and thread is not None else session
        check_limit("max_concurrency", config.get("max_concurrency"))
        spec = self._common_spec(session, deps, options, ("max_steps", "config"))
        max_steps = check_limit("max_steps", options.get("max_steps", config.get("recursion_limit")))
        spec.options = {
            "config": config,
            "max_steps": max_steps,
            "checkpoint": configurable.get("checkpoint_id"),
        }
        return spec

    def _chunked(
        self, make: Callable[..., RunSpec], args: Sequence[Any], options: dict[str, Any], stream_mode: Modes
    ) -> Callable[[Emit], Coroutine[Any, Any, GraphResult]]:
        shows_inner = options.pop("subgraphs", False)
        if shows_inner and "values" in read_modes(stream_mode):
            raise ConfigError('subgraphs=True does not work with the "values" mode. Use "updates".')
        spec = make(*args, **options)
        inner = Values(self.plan.codec() if spec.store.durable else None) if shows_inner else None
        spec.stream = bool(read_modes(stream_mode) & {"events", "messages"}) or None
        spec.options["reader_is_busy"] = "messages" in read_modes(stream_mode)  # With tokens, as they come.
        spec.options["flow"] = flow = StateFlow(self.wiring)
        return lambda emit: self.advance(spec, chunked(emit, flow, stream_mode, inner))


def _answer(answer: Any, pending: list[Pending]) -> Decisions:
    ids = [question.id for question in pending]
    if isinstance(answer, Mapping) and answer and all(key in ids for key in answer):
        return answer
    if len(ids) != 1:
        advice = f"Pass resume={{id: answer}} for: {', '.join(ids)}" if ids else "Pass None to go on"
        raise ConfigError(f"Command(resume=) answers one question, and {len(ids)} are pending. {advice}.")
    return {ids[0]: answer}
