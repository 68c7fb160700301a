"""The runs that one try at a step starts: how a later try finds each again, and what they have spent.

A child is known by its input, and not by its order, which may differ between tries. Its `place` names its session and
its questions. The first child's is empty; any other's is the digest of its input and a count of its like.
"""

from __future__ import annotations

import asyncio
import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from ferrule.errors import ConfigError
from ferrule.journal.codec import to_json
from ferrule.journal.fold import Fold, Spent
from ferrule.journal.records import Pending
from ferrule.journal.store import child_session, latest_start
from ferrule.messages import AnyMessage, Media
from ferrule.run.decisions import as_decision
from ferrule.run.spec import RunSpec
from ferrule.usage import Usage

if TYPE_CHECKING:
    from ferrule.journal.step import Step
    from ferrule.run.run import Run

_UNWINDING_SECONDS = 3
_SIBLING_SECONDS, _SIBLING_LOOKS = 60, 3000
_IN_ONCE = "0."
_MAX_DEPTH = 40
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class _Live(NamedTuple):
    task: asyncio.Task[Any] | None
    ended: Future[None]


class Children:
    def __init__(self, run: Run[Any], step: Step, *, is_first_try: bool) -> None:
        self._run, self._step, self._is_first_try = run, step, is_first_try
        self._like: Counter[str] = Counter()
        self._places: dict[str, str] = {}
        """What each place that this try has used stands for. `setdefault` settles a race between threads."""
        self._live: dict[Run[Any], _Live] = {}
        self._spent = Spent()
        self.counted: list[Usage] = []
        self.excused: list[Usage] = []
        """Used before a limit was hit, and so outside the fresh budget that came after it."""
        self.unreported: list[Usage] = []
        """What no later try will report: the step's own requests, and children that will not be started again."""
        self.completed: list[Fold[Any]] = []

    async def place(self, spec: RunSpec, once_call: int | None, *, has_siblings: bool) -> tuple[str, str]:
        """The child's place and its run's id. With `has_siblings`, other tasks of the step may start more."""
        step = self._step
        if spec.is_steps_own:
            return "", step.key
        # Those of a `once` call count apart, as a later try may not start them.
        like = (
            f"{'' if once_call is None else f'{_IN_ONCE}{once_call}.'}{_digest([spec.session, spec.input])}"
        )
        self._like[like] += 1
        place = own = f"{like}.{self._like[like]}"
        run_id = f"{step.key}.{own}"
        first = None if self._is_first_try else await self._stored_run("")
        is_stored = first == run_id or (not self._is_first_try and await self._stored_run(own) is not None)
        may_be_first = (
            spec.session is None and once_call is None and (first == run_id or not (first or is_stored))
        )
        if may_be_first and self._places.setdefault("", own) == own:
            place = ""
        self._places[place] = own
        is_new = not is_stored and spec.session is None
        # It may be the child that asked, with another input, and would then repeat that one's effects.
        for _ in range(_SIBLING_LOOKS if is_new and has_siblings else 0):
            if not self._undelivered():
                break
            await asyncio.sleep(_SIBLING_SECONDS / _SIBLING_LOOKS)
        if is_new and (orphan := self._undelivered()):
            raise ConfigError(
                f"{step.name!r} now starts a run with another input than the one that asked {orphan!r}, so that answer "
                "was not used. Make the input the same each time, by putting whatever makes it in once()."
            )
        return place, run_id

    async def _stored_run(self, place: str) -> str | None:
        start = latest_start(await self._run.spec.store.read(self.session(place)))
        return start.run if start else None

    def _undelivered(self) -> str | None:
        """The id of a question that was answered for this try, and whose child has not been started again."""
        for id in self._step.fresh_answers:
            inner = id.removeprefix(f"{self._step.id}/")
            place = inner[1:].partition("/")[0] if inner.startswith("#") else ""
            if place not in self._places and not place.startswith(_IN_ONCE):
                return id
        return None

    def session(self, place: str) -> str:
        return child_session(self._run.session, self._step.started_at or 0, place)

    def _prefix(self, place: str) -> str:
        return f"{self._step.id}/#{place}/" if place else f"{self._step.id}/"

    def adopt(self, spec: RunSpec, place: str, run_id: str) -> RunSpec:
        """`spec` with what it takes from the run around it, the answers to its questions among that."""
        outer, prefix, given = self._run, self._prefix(place), spec.decisions
        child = replace(spec, host=outer.spec.host)
        if spec.session is None:
            child.store, child.session, outer.has_children = outer.spec.store, self.session(place), True
        if spec.input is not None and (spec.session is None or spec.run_id is None):
            child.run_id = run_id
        child.deps = outer.spec.deps if spec.deps is None else spec.deps
        child.user = outer.user if spec.user is None else spec.user
        child.stream = outer.spec.stream if spec.stream is None else spec.stream
        answers = dict(self._step.inner_answers)

        def decisions(pending: list[Pending]) -> Mapping[str, Any]:
            passed_on = {
                q.id: as_decision(answers[prefix + q.id], outer.values)
                for q in pending
                if prefix + q.id in answers
            }
            return passed_on or (given(pending) if callable(given) else given)

        child.decisions = decisions
        return child

    def questions(self, child: Run[Any], place: str) -> list[Pending]:
        return [msgspec.structs.replace(q, id=self._prefix(place) + q.id) for q in child.fold.pending]

    @contextmanager
    def counting(self, child: Run[Any], place: str, ended: Future[None]) -> Iterator[None]:
        """Around a child's work. `ended` is set once its session is free."""
        fold = child.fold
        is_replayed = fold.status == "completed" and not child.starts
        is_excused = is_replayed and self._run.fold.was_limited
        self._live[child] = _Live(asyncio.current_task(), ended)
        try:
            yield
        finally:
            parts, counted = fold.usage.parts, Usage.sum(() if is_excused else fold.spent.usages)
            before = len(parts) - len(counted.parts) if fold.was_limited or is_excused else 0
            if place.startswith(_IN_ONCE) and fold.status == "completed":
                self.unreported += () if is_replayed else parts
            else:
                self.excused += parts[:before]
                self.counted += parts[before:]
            self._spent.add(counted)
            del self._live[child]

    def count(self, usage: Usage) -> None:
        self.unreported.append(usage)
        self._spent.add(usage)

    def tokens_spent(self) -> int:
        return self._spent.tokens + sum(run.tokens_spent() for run in [*self._live])

    def cost_spent(self) -> float:
        return self._spent.cost() + sum(run.cost_spent() for run in [*self._live])

    async def wait(self) -> None:
        while self._live:
            await asyncio.wait([asyncio.wrap_future(live.ended) for live in [*self._live.values()]])

    async def cancel(self) -> None:
        running = [*self._live.values()]
        for task in (live.task for live in running if live.task):
            task.get_loop().call_soon_threadsafe(task.cancel)
        if running:
            await asyncio.wait(
                [asyncio.wrap_future(live.ended) for live in running], timeout=_UNWINDING_SECONDS
            )


def _digest(value: Any) -> int:
    """A number above 0, the same in every process."""
    return int(hashlib.sha256(msgspec.json.encode(_plain(value))).hexdigest()[:10], 16) + 1


def _plain(value: Any, depth: int = 0) -> Any:
    """Without what differs between tries by itself: messages' ids, and the order of sets and keys."""
    if depth > _MAX_DEPTH:
        return None
    if isinstance(value, AnyMessage):
        return _plain(
            [value.role, value.content, getattr(value, "media", ()), getattr(value, "tool_calls", ())], depth
        )
    if isinstance(value, Media):
        return [value.url, hashlib.sha256(value.data).hexdigest()]
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, dict | set | frozenset):
        items = value.items() if isinstance(value, dict) else value
        return sorted((_plain(item, depth + 1) for item in items), key=msgspec.json.encode)
    shown = to_json(value)
    # An object's address tells nothing, and a fresh one has another.
    return _ADDRESS.sub("", shown) if isinstance(shown, str) and not isinstance(value, str) else shown
