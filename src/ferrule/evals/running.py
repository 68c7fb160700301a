"""An evaluation from start to end. Everything that costs money is a batch, which is what makes it safe to kill."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypedDict, Unpack, cast

from msgspec.structs import replace

from ferrule.agent import Agent
from ferrule.batch.fingerprint import digest
from ferrule.batch.job import run_job
from ferrule.batch.options import BatchOptions, JobSetup, Progress, check_options
from ferrule.batch.output import JobState, read_results
from ferrule.batch.results import BLOCKED, Outcome, real_path
from ferrule.batch.scoring.checks import Check
from ferrule.batch.scoring.expected import LEFT_OUT
from ferrule.batch.scoring.tally import Graded, grade, in_order, read_share
from ferrule.errors import ConfigError, SessionBusy, StoreError, refuse_unknown, suggest
from ferrule.evals.answers import StoredAnswers, VariantRunner, answers_path, run_answers
from ferrule.evals.cases import Case, Cases
from ferrule.evals.definition import Eval
from ferrule.evals.disk_map import DiskMap
from ferrule.evals.file import load_eval
from ferrule.evals.judge import Judge, Judged, judge_agent, question
from ferrule.evals.report import CaseResult, Report
from ferrule.evals.stand_ins import STATE_KEY, given_result
from ferrule.protocols import model_name
from ferrule.runtime.blocking import on_callers_thread, run_blocking
from ferrule.runtime.threads import in_thread
from ferrule.stores import StoreLike, locks, open_store

Source: TypeAlias = Eval | str | os.PathLike[str]

_FOR_EVERY_BATCH = ("concurrency", "rate", "max_cost", "max_tokens", "retry_failed")


class EvalOptions(TypedDict, total=False):
    out: str | os.PathLike[str] | None
    """The folder that keeps the answers and the report. Left out, nothing is kept."""
    fresh: bool
    """Discard the answers that the folder has for these variants, and with a `limit` only for those cases."""
    only: Sequence[str] | None
    """The variants to run."""
    limit: int | None
    """Only the first cases."""
    concurrency: int | None
    rate: float | None
    max_cost: float | None
    max_tokens: int | None
    """Both are for all that this call spends, the judge included."""
    retry_failed: bool
    threshold: float | str | None
    max_drop: float | str | None
    """Both take the place of the evaluation's own."""
    store: StoreLike
    temporal: str | None
    task_queue: str | None
    on_progress: Callable[[str, Progress], None] | None
    """Gets the name of the variant that is running, or "judge"."""
    on_note: Callable[[str], None] | None


async def arun_eval(evaluation: Source, **options: Unpack[EvalOptions]) -> Report:
    """Answer the cases that have no answer in `out` yet, and score them all."""
    refuse_unknown("An evaluation's run", options, EvalOptions.__optional_keys__)
    check_options({name: options.get(name) for name in (*_FOR_EVERY_BATCH, "limit")})
    definition = _narrowed(_loaded(evaluation), options)
    try:
        with contextlib.ExitStack() as held:
            return await _Run(definition, options, held).report()
    except OSError as error:
        raise StoreError(
            f"Cannot use {error.filename or 'the results folder'}: {error.strerror or error}. "
            "Check the path, its permissions and the free space."
        ) from error


def run_eval(evaluation: Source, **options: Unpack[EvalOptions]) -> Report:
    """The blocking form of `arun_eval`."""
    return run_blocking(arun_eval(_loaded(evaluation), **options))


def assert_eval(evaluation: Source, **options: Unpack[EvalOptions]) -> Report:
    """For pytest: run it, and fail with the report unless its limits hold. With none set, every case must pass."""
    __tracebackhide__ = True
    definition = _narrowed(_loaded(evaluation), options)
    if definition.threshold is None and definition.max_drop is None:
        definition.threshold = 1.0
    report = run_eval(definition, **options)
    if report.shortfalls or report.unjudged:
        raise AssertionError("\n".join([*report.shortfalls, "", str(report)]).strip())
    return report


def _loaded(evaluation: Source) -> Eval:
    if not isinstance(evaluation, Eval | str | os.PathLike):
        raise ConfigError("Give an Eval, or the path of an evaluation's file.")
    return evaluation if isinstance(evaluation, Eval) else load_eval(evaluation)


def _narrowed(definition: Eval, options: EvalOptions) -> Eval:
    definition, only = copy(definition), options.get("only")
    for name in [only] if isinstance(only, str) else only or ():
        if name not in definition.variants:
            raise ConfigError(f"There is no variant {name!r}. {suggest(name, definition.variants)}")
    if only:
        names = [only] if isinstance(only, str) else only
        definition.variants = {
            name: variant for name, variant in definition.variants.items() if name in names
        }
    for limit in ("threshold", "max_drop"):
        if (share := read_share(options.get(limit), limit)) is not None:
            setattr(definition, limit, share)
    if not any(variant.agent for variant in definition.variants.values()):
        raise ConfigError("Nothing is to be run. To compare two results files, use `ferrule batch compare`.")
    if definition.max_drop is not None and len(definition.variants) < 2 and not only:
        raise ConfigError(
            "max_drop has nothing to compare with. Add a variant, or the results of an earlier run."
        )
    return definition


def _for_scoring(outcome: Outcome, case: Case) -> Outcome:
    """A guardrail's message counts as the answer, since a case may expect the run to be blocked."""
    if (outcome.error or "").startswith(BLOCKED):
        outcome = replace(outcome, content=outcome.error, error=None, status="completed")
    if outcome.status == "paused":
        outcome = replace(outcome, error=f"{outcome.error} Answer a tool's question in tool_results.")
    return replace(outcome, row=case.number)


class _Answered(NamedTuple):
    case: Case
    checks: Sequence[Check]
    outcomes: dict[str, list[Outcome]]
    """Each variant's, one for each repeat."""


class _Run:
    def __init__(self, definition: Eval, options: EvalOptions, held: contextlib.ExitStack) -> None:
        self._definition, self._options, self._held = definition, options, held
        self._cases = Cases(definition, held.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
        self._report = Report(definition)
        self._spending = JobState()
        self._jobs: dict[str, str] = {}
        self._stored: dict[str, StoredAnswers] = {}
        self._verdicts = self._disk_map()

    def _disk_map(self) -> DiskMap:
        return self._held.enter_context(contextlib.closing(DiskMap()))

    async def report(self) -> Report:
        await on_callers_thread(self._prepare)
        store = self._options.get("store") and open_store(self._options.get("store"))
        for name, variant in self._definition.variants.items():
            if variant.agent and variant.prompt:
                await self._answer(
                    name, VariantRunner(variant.agent, self._definition, store), variant.prompt
                )
        await self._judge()
        report = self._report
        report.spent_tokens, report.spent_cost = self._spending.tokens, self._spending.cost
        with open(os.path.join(self._folder, "scores.jsonl"), "wb") as scores:
            async for result in in_order(self._answered(), self._grade):
                report.add(result)
                scores.write(result.to_lines())
        if self._options.get("out") is not None:
            report.page = os.path.join(self._folder, "report.html")
            await in_thread(report.write_page, report.page)
        return report

    def _note(self, text: str) -> None:
        self._report.note(text)
        if on_note := self._options.get("on_note"):
            on_note(text)

    def _prepare(self) -> None:
        """Read and check everything before the first request, and lock the results folder."""
        definition, cases, options = self._definition, self._cases, self._options
        cases.read(self._note)
        self._report.all_cases = cases.count
        self._judge_agent = judge_agent(definition.judge) if cases.has_judge else None
        if options.get("temporal") and (cases.has_deps or definition.deps_for):
            raise ConfigError(
                "A case's deps are never stored, so they cannot reach a worker. Run it without workers."
            )
        for name, variant in definition.variants.items():
            if variant.results is not None:
                self._stored[name] = StoredAnswers(variant.results, cases, self._disk_map())
        out = options.get("out")
        self._folder = (
            self._held.enter_context(tempfile.TemporaryDirectory()) if out is None else real_path(out)
        )
        is_new = not os.path.exists(self._folder)
        os.makedirs(os.path.join(self._folder, "answers"), exist_ok=True)
        if is_new:  # It lies beside a file in a repository, and may hold people's conversations.
            Path(self._folder, ".gitignore").write_text("*\n")
        if not locks.acquire(lock := os.path.join(self._folder, "lock"), "eval"):
            raise SessionBusy(
                f"Another evaluation is using {self._folder}. Wait for it, or choose another folder."
            )
        self._held.callback(locks.release, lock, "eval")
        for name in cases.requests if options.get("fresh") and not options.get("limit") else ():
            with contextlib.suppress(FileNotFoundError):
                os.remove(answers_path(self._folder, name))  # A batch whose output is gone starts afresh.

    async def _batch(
        self, name: str, agent: Agent, rows: Any, prompt: str, out: str, own: BatchOptions, setup: JobSetup
    ) -> Progress:
        shared = cast(BatchOptions, {key: self._options.get(key) for key in _FOR_EVERY_BATCH})
        on_progress = self._options.get("on_progress")
        options = (
            shared | own | {"redo_changed": True, "on_progress": on_progress and partial(on_progress, name)}
        )
        return await run_job(agent, rows, prompt, out, options, setup)

    async def _answer(self, name: str, runner: VariantRunner, prompt: str) -> None:
        limit = self._options.get("limit")
        options: BatchOptions = {
            **self._cases.column_options,
            "deps_for": self._definition.deps_for,
            "limit": limit and limit * self._definition.repeat,
            "temporal": self._options.get("temporal"),
            "task_queue": self._options.get("task_queue"),
        }
        setup = JobSetup(
            code=runner.code,
            state_for=self._cases.state_for,
            decide=runner.stand_ins.decide,
            spending=self._spending,
            fresh=bool(self._options.get("fresh")),
            worker_name=runner.worker_name,
            columns_are_optional=True,
        )
        out = answers_path(self._folder, name)
        progress = await self._batch(name, runner.agent, self._cases.rows(), prompt, out, options, setup)
        self._jobs[name] = progress.job
        self._report.models[name] = model_name(runner.agent.model)
        self._report.new_runs += progress.finished

    def _answered(self) -> Iterator[_Answered]:
        cases = self._cases
        runs = {
            name: run_answers(answers_path(self._folder, name), job, cases)
            for name, job in self._jobs.items()
        }
        for case in islice(cases, self._options.get("limit")):
            rows, outcomes = cases.rows_of(case), {}
            for name in self._definition.variants:
                found = islice(runs[name], len(rows)) if name in runs else map(self._stored[name].get, rows)
                outcomes[name] = [_for_scoring(outcome, case) for outcome in found if outcome]
            yield _Answered(case, cases.checks_of(case), outcomes)

    def _question(self, check: Check, name: str, outcome: Outcome) -> str | None:
        if not isinstance(check, Judge) or outcome.error is not None:
            return None
        if (rubric := check.expected(outcome.input)) is LEFT_OUT:
            return None
        # Stored results do not say what their prompt was.
        requests = self._cases.requests.get(name) or next(iter(self._cases.requests.values()))
        return question(rubric, requests.of(outcome.input), outcome)

    def _questions(self) -> Iterator[dict[str, str]]:
        """Equal answers get one verdict, so the judge's own noise cannot tell two of them apart."""
        for answered in self._answered():
            runs = ((name, outcome) for name, outcomes in answered.outcomes.items() for outcome in outcomes)
            for text in (self._question(check, *run) for run in runs for check in answered.checks):
                if text and self._verdicts.reserve(digest(text, 32)):
                    yield {"question": text}

    async def _judge(self) -> None:
        if (judge := self._judge_agent) is None:
            return
        questions = self._questions()
        if (first := await in_thread(next, questions, None)) is None:
            return
        out = os.path.join(self._folder, "judge.jsonl")
        rows, setup = chain([first], questions), JobSetup(spending=self._spending)
        await self._batch("judge", judge, rows, "{{question}}", out, {"retry_failed": True}, setup)
        self._report.judge = model_name(judge.model)

        def load() -> None:
            for verdict in read_results(out):
                self._verdicts.put(digest(verdict.input["question"], 32), verdict)

        await in_thread(load)

    async def _grade(self, answered: _Answered) -> CaseResult:
        runs: dict[str, list[Graded]] = {name: [] for name in answered.outcomes}
        for name, outcomes in answered.outcomes.items():
            for outcome in outcomes:
                outcome = self._with_stand_ins_noted(name, outcome)
                checks = [self._with_verdict(check, name, outcome) for check in answered.checks]
                # Without one of its verdicts, a run is neither a pass nor a fail.
                runs[name].append(await grade(outcome, [] if None in checks else cast(list[Check], checks)))
        return CaseResult(answered.case, self._cases.asked(answered.case.values), runs)

    def _with_verdict(self, check: Check, name: str, outcome: Outcome) -> Check | None:
        if not isinstance(check, Judge) or (text := self._question(check, name, outcome)) is None:
            return check
        verdict = self._verdicts.get(digest(text, 32))
        if verdict is not None and verdict.error is None:
            return Judged(check, verdict)
        self._report.unjudged += 1
        self._report.judge_error = (verdict and verdict.error) or ""
        return None

    def _with_stand_ins_noted(self, name: str, outcome: Outcome) -> Outcome:
        """In the journal, a call that was given an error as its result looks like one that was refused."""
        if all(call.ran for call in outcome.calls) or outcome.status == "paused":
            return outcome
        results = [*self._cases.state_for(outcome.input).get(STATE_KEY, ()), *self._definition.tool_results]
        calls = []
        for call in outcome.calls:
            given = None if call.ran else given_result(results, call.name, call.args)
            calls.append(replace(call, failed=False) if given and "error" in given else call)
            if not (call.ran or call.failed or given) and name in self._jobs:
                self._report.stock_results[call.name] += 1
        return replace(outcome, calls=calls)
