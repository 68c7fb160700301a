"""What agents, graphs and workflows are to their callers: the ways to run and resume one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

from ferrule.errors import ConfigError, refuse_unknown
from ferrule.events import Emit, ignore
from ferrule.journal.records import AnyRecord, RunStarted
from ferrule.journal.store import Store, check_session_name, latest_start
from ferrule.run.advance import advance
from ferrule.run.run import Run
from ferrule.run.spec import Decisions, RunSpec
from ferrule.runtime.blocking import run_blocking
from ferrule.runtime.streams import AsyncStream, Stream

if TYPE_CHECKING:
    from ferrule.sessions import Sessions
    from ferrule.tools.toolkit import Toolkit, ToolSet

Deps = TypeVar("Deps")
R = TypeVar("R")

Kind: TypeAlias = Literal["agent", "graph", "workflow"]
Session: TypeAlias = str | Mapping[str, Any] | None
"""A session's name, as in `result.session`. A graph also takes a LangGraph config with its `thread_id`."""
MAX_USER_CHARS = 200


class Runnable(ABC, Generic[Deps, R]):
    """An agent, a graph or a workflow. `run`, `stream` and their async forms take the arguments of `start_spec`."""

    kind: ClassVar[Kind]
    store: Store

    @abstractmethod
    def start_spec(self, *args: Any, **options: Any) -> RunSpec:
        """The request that starts a run."""

    def resume_spec(
        self, session: Session, decisions: Decisions | None = None, deps: Deps | None = None, **options: Any
    ) -> RunSpec:
        """The request that goes on with the session's latest run. `user=` notes who decided."""
        if not isinstance(decisions, Mapping | None):
            raise ConfigError("decisions= maps pending ids to answers, as in {result.pending[0].id: True}.")
        spec = self._spec(session, deps, options, starts=False)
        if spec.session is None:
            raise ConfigError(
                "There is no session to resume. Pass the paused result's .session, or an input."
            )
        spec.decisions = decisions or {}
        return spec

    async def advance(self, spec: RunSpec, emit: Emit = ignore) -> R:
        """Carry a request out, and give each event to `emit`."""
        return await advance(self, spec, emit)

    async def load_run(self, spec: RunSpec, session: str, records: Sequence[AnyRecord]) -> Run[R]:
        """The run that `spec` asks for, with `records` folded."""
        if start := latest_start(records):
            owner = "agent" if isinstance(start, RunStarted) else start.kind
            if owner != self.kind:
                raise ConfigError(
                    f"Session {session!r} belongs to {_a(owner)}, so {_a(self.kind)} cannot use it. "
                    "Choose another session."
                )
        return await self._load_run(spec, session, records)

    def toolsets(self) -> Sequence[ToolSet]:
        """Its tools and those of the runnables in it, as far as they are known before a run."""
        return ()

    def toolkits(self) -> list[Toolkit]:
        return [toolkit for tools in self.toolsets() for toolkit in tools.toolkits]

    @abstractmethod
    async def _load_run(self, spec: RunSpec, session: str, records: Sequence[AnyRecord]) -> Run[R]: ...

    @abstractmethod
    def _spec(self, session: Any, deps: Any, options: dict[str, Any], *, starts: bool) -> RunSpec:
        """Reads the options of this kind, and leaves the rest to `_common_spec`."""

    def _common_spec(self, session: Any, deps: Any, options: dict[str, Any], own: Sequence[str]) -> RunSpec:
        spec = RunSpec(store=self.store, deps=deps)
        spec.session = None if session is None else check_session_name(session)
        if options:
            refuse_unknown(f"{_a(self.kind).capitalize()}'s run", options, ("run_id", "user", "state", *own))
            spec.run_id = None if options.get("run_id") is None else str(options["run_id"])
            spec.user = check_user(options.get("user"))
            if not isinstance(state := options.get("state"), Mapping | None):
                raise ConfigError("state= maps the keys of context.state to JSON values.")
            spec.state = state
        return spec

    @property
    def sessions(self) -> Sessions:
        """List, read, fork, rewind and delete the sessions in its store."""
        from ferrule.sessions import Sessions

        return Sessions(self.store)

    def run(self, *args: Any, **options: Any) -> R:
        """Run to the end or a pause."""
        return run_blocking(self.advance(self.start_spec(*args, **options)))

    async def arun(self, *args: Any, **options: Any) -> R:
        return await self.advance(self.start_spec(*args, **options))

    def stream(self, *args: Any, **options: Any) -> Stream[R]:
        """The run's events as they happen; then read `.result`. Leaving early cancels the run."""
        return Stream(self._streamed(self.start_spec(*args, **options)))

    def astream(self, *args: Any, **options: Any) -> AsyncStream[R]:
        return AsyncStream(self._streamed(self.start_spec(*args, **options)))

    def resume(
        self, session: Session, decisions: Decisions | None = None, deps: Deps | None = None, **options: Any
    ) -> R:
        """Go on with a paused, limited, failed or interrupted run. A completed one returns its result again.

        `decisions` maps a pending id to True, False, `Approve(args)`, `Deny(reason)`, or the answer to a question.
        """
        return run_blocking(self.advance(self.resume_spec(session, decisions, deps, **options)))

    async def aresume(
        self, session: Session, decisions: Decisions | None = None, deps: Deps | None = None, **options: Any
    ) -> R:
        return await self.advance(self.resume_spec(session, decisions, deps, **options))

    def stream_resume(
        self, session: Session, decisions: Decisions | None = None, deps: Deps | None = None, **options: Any
    ) -> Stream[R]:
        return Stream(self._streamed(self.resume_spec(session, decisions, deps, **options)))

    def astream_resume(
        self, session: Session, decisions: Decisions | None = None, deps: Deps | None = None, **options: Any
    ) -> AsyncStream[R]:
        return AsyncStream(self._streamed(self.resume_spec(session, decisions, deps, **options)))

    def _streamed(self, spec: RunSpec) -> partial[Any]:
        spec.stream = True
        return partial(self.advance, spec)


def check_user(user: object) -> str | None:
    if user is None:
        return None
    name = str(user)
    if isinstance(user, bool | Mapping) or not 0 < len(name) <= MAX_USER_CHARS or not name.isprintable():
        raise ConfigError(f"A user's id must be 1 to {MAX_USER_CHARS} printable characters, or a number.")
    return name


def _a(kind: str) -> str:
    return f"an {kind}" if kind == "agent" else f"a {kind}"
