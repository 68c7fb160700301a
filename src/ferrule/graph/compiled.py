"""A compiled graph, and the ways to run it."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypedDict, Unpack

from msgspec import UNSET

from ferrule.errors import ConfigError, refuse_unknown
from ferrule.events import Emit, ignore
from ferrule.graph.chunks import INTERRUPT_KEY, AsyncChunks, Chunks, chunked, read_modes
from ferrule.graph.control import Command
from ferrule.graph.drawing import Drawing
from ferrule.graph.flow import StateFlow, Wiring
from ferrule.graph.plan import (
    Answers,
    Ending,
    GraphSpec,
    Plan,
    Update,
    check_decisions,
    check_limit,
)
from ferrule.graph.progress import Progress
from ferrule.graph.scheduler import advance
from ferrule.graph.stretch import Stretch
from ferrule.journal.graph_records import Question
from ferrule.journal.store import Store, check_session_name
from ferrule.runtime.blocking import run_blocking

if TYPE_CHECKING:
    from ferrule.sessions import Sessions

Session: TypeAlias = str | Mapping[str, Any] | None
"""A session's name, or a LangGraph config with its `thread_id`."""
Modes: TypeAlias = str | Sequence[str]


class GraphOptions(TypedDict, total=False):
    run_id: str | None
    """Makes a retried start safe: if the session's latest run has this id, that run is resumed."""
    max_steps: int | None
    config: Mapping[str, Any] | None
    """LangGraph's: `recursion_limit`, `max_concurrency` and `configurable`, with its `thread_id`."""


class GraphResult(dict[str, Any]):
    """The state. While the run is paused, the key "__interrupt__" also holds `pending`."""

    def __init__(self, values: Update, ending: Ending) -> None:
        super().__init__(values)
        self.status, self.pending, self.session, self.usage = ending
        if self.pending:
            self[INTERRUPT_KEY] = self.pending


class Snapshot(NamedTuple):
    values: Update
    next: tuple[str, ...]
    """The nodes that a resumed run would go on with."""
    pending: list[Question]


class CompiledGraph:
    """It never changes, and runs share nothing through it but its store."""

    def __init__(self, plan: Plan, wiring: Wiring, store: Store, shown: set[str] | None) -> None:
        self.plan, self.wiring, self.store, self.name = plan, wiring, store, plan.name
        self._shown = shown

    @property
    def sessions(self) -> Sessions:
        from ferrule.sessions import Sessions

        return Sessions(self.store)

    def get_graph(self) -> Drawing:
        return Drawing(self.wiring.ways)

    def invoke(
        self, input: Any, session: Session = None, deps: Any = None, **options: Unpack[GraphOptions]
    ) -> GraphResult:
        """Run to the end or a pause, and return the state. In a `session`, `input` updates its last state."""
        return run_blocking(self.advance(self.start_spec(input, session, deps, **options)))

    async def ainvoke(
        self, input: Any, session: Session = None, deps: Any = None, **options: Unpack[GraphOptions]
    ) -> GraphResult:
        return await self.advance(self.start_spec(input, session, deps, **options))

    def stream(
        self,
        input: Any,
        session: Session = None,
        deps: Any = None,
        *,
        stream_mode: Modes = "updates",
        **options: Unpack[GraphOptions],
    ) -> Chunks[GraphResult]:
        """Yields `{node: update}` ("updates"), states ("values") or typed events ("events"). Then read `.result`."""
        return self._chunks(self.start_spec(input, session, deps, **options), stream_mode)

    def astream(
        self,
        input: Any,
        session: Session = None,
        deps: Any = None,
        *,
        stream_mode: Modes = "updates",
        **options: Unpack[GraphOptions],
    ) -> AsyncChunks[GraphResult]:
        return AsyncChunks(self._streamed(self.start_spec(input, session, deps, **options), stream_mode))

    def resume(
        self,
        session: Session,
        decisions: Answers | None = None,
        deps: Any = None,
        **options: Unpack[GraphOptions],
    ) -> GraphResult:
        """Go on with a paused, limited, failed or interrupted run. `decisions` answers pending ids."""
        return run_blocking(self.advance(self.resume_spec(session, decisions, deps, **options)))

    async def aresume(
        self,
        session: Session,
        decisions: Answers | None = None,
        deps: Any = None,
        **options: Unpack[GraphOptions],
    ) -> GraphResult:
        return await self.advance(self.resume_spec(session, decisions, deps, **options))

    def stream_resume(
        self,
        session: Session,
        decisions: Answers | None = None,
        deps: Any = None,
        *,
        stream_mode: Modes = "updates",
        **options: Unpack[GraphOptions],
    ) -> Chunks[GraphResult]:
        return self._chunks(self.resume_spec(session, decisions, deps, **options), stream_mode)

    def astream_resume(
        self,
        session: Session,
        decisions: Answers | None = None,
        deps: Any = None,
        *,
        stream_mode: Modes = "updates",
        **options: Unpack[GraphOptions],
    ) -> AsyncChunks[GraphResult]:
        return AsyncChunks(self._streamed(self.resume_spec(session, decisions, deps, **options), stream_mode))

    async def aget_state(self, session: Session) -> Snapshot:
        """The session as it is stored. Nothing runs, and a session that does not exist has no values."""
        flow = StateFlow(self.wiring)
        progress = Progress(self.plan, flow, durable=self.store.durable)
        progress.load(await self.store.read(self.resume_spec(session).session or ""))
        nodes = dict.fromkeys([*(task.node for task in progress.open.values()), *flow.waiting])
        return Snapshot(flow.values if progress.run else {}, tuple(nodes), progress.pending)

    def get_state(self, session: Session) -> Snapshot:
        return run_blocking(self.aget_state(session))

    def start_spec(
        self, input: Any, session: Session = None, deps: Any = None, **options: Unpack[GraphOptions]
    ) -> GraphSpec:
        """With `resume_spec` and `advance`, the level below `invoke`. None or a `Command` resumes, as in LangGraph."""
        if input is None or isinstance(input, Command):
            if input is not None and (input.update or input.goto or input.resume is UNSET):
                raise ConfigError(
                    "invoke() takes a Command only as Command(resume=answer). Pass the state itself."
                )
            spec = self.resume_spec(session, None, deps, **options)
            spec.decisions = self._go_ahead if input is None else partial(_answer, input.resume)
            return spec
        spec = self._spec(session, deps, options)
        spec.input = self.wiring.schema.read_update(input, "The input")
        return spec

    def resume_spec(
        self,
        session: Session,
        decisions: Answers | None = None,
        deps: Any = None,
        **options: Unpack[GraphOptions],
    ) -> GraphSpec:
        spec = self._spec(session, deps, options)
        if spec.session is None:
            raise ConfigError(
                "There is no session to resume. Pass the paused result's .session, or an input."
            )
        spec.decisions = check_decisions(decisions)
        return spec

    async def advance(
        self, spec: GraphSpec, emit: Emit = ignore, flow: StateFlow | None = None
    ) -> GraphResult:
        flow = flow or StateFlow(self.wiring)
        ending = await advance(self.plan, flow, spec, emit)
        shown = flow.values.keys() if self._shown is None else self._shown
        keys = [key for key in self.wiring.schema.keys | flow.values if key in flow.values and key in shown]
        return GraphResult({key: flow.values[key] for key in keys}, ending)

    def _spec(self, session: Session, deps: Any, options: GraphOptions) -> GraphSpec:
        refuse_unknown("A graph's run", options, GraphOptions.__optional_keys__)
        config = options.get("config") or {}
        if isinstance(session, Mapping):
            config, session = session, None
        thread = (config.get("configurable") or {}).get("thread_id", config.get("thread_id"))
        session = str(thread) if session is None and thread is not None else session
        check_limit("max_concurrency", config.get("max_concurrency"))
        return GraphSpec(
            store=self.store,
            session=None if session is None else check_session_name(session),
            run_id=options.get("run_id"),
            deps=deps,
            max_steps=check_limit("max_steps", options.get("max_steps", config.get("recursion_limit"))),
            config=config,
        )

    def _go_ahead(self, pending: list[Question]) -> Answers:
        """Passes the graph's own `interrupt_before`. An approval and an unknown outcome still need an answer."""
        own = [question for question in pending if question.reason == "approval" and "/" not in question.id]
        return {question.id: True for question in own if question.name in self.wiring.stops}

    def _chunks(self, spec: GraphSpec, stream_mode: Modes) -> Chunks[GraphResult]:
        streamed = self._streamed(spec, stream_mode)

        async def start(reader: Emit) -> GraphResult:
            spec.stretch = Stretch(reader)
            return await streamed(spec.stretch.emit)

        return Chunks(start)

    def _streamed(
        self, spec: GraphSpec, stream_mode: Modes
    ) -> Callable[[Emit], Coroutine[Any, Any, GraphResult]]:
        modes = read_modes(stream_mode)
        spec.stream = "events" in modes

        async def start(emit: Emit) -> GraphResult:
            flow = StateFlow(self.wiring)
            return await self.advance(
                spec, chunked(emit, flow, modes, not isinstance(stream_mode, str)), flow
            )

        return start


def _answer(answer: Any, pending: list[Question]) -> Answers:
    ids = [question.id for question in pending]
    if isinstance(answer, Mapping) and answer and all(key in ids for key in answer):
        return answer
    if len(ids) != 1:
        advice = f"Pass resume={{id: answer}} for: {', '.join(ids)}" if ids else "Pass None to go on"
        raise ConfigError(f"Command(resume=) answers one question, and {len(ids)} are pending. {advice}.")
    return {ids[0]: answer}
