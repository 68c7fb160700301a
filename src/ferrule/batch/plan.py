"""What happens before any model call: the whole input is read, checked, and compared with earlier results."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import msgspec
from msgspec.structs import replace

from ferrule.batch.fingerprint import split_job, what_changed
from ferrule.batch.options import BatchOptions, JobSetup, Progress, count_row
from ferrule.batch.output import JobState, Output
from ferrule.batch.request import RowRequests
from ferrule.batch.results import MAX_ROWS, LineIndex, Outcome
from ferrule.batch.spreadsheets import MAX_XLSX_ROWS
from ferrule.documents.tables.columns import find_column, require_column
from ferrule.errors import ConfigError
from ferrule.runtime.protected import redact
from ferrule.text.safe import storable
from ferrule.text.values import to_text

MAX_COLUMNS = 20_000


class BatchPlan:
    """What a job is to do. `job` is its fingerprint."""

    def __init__(
        self, output: Output, requests: RowRequests, job: str, options: BatchOptions, setup: JobSetup
    ) -> None:
        self.output, self.requests, self.job, self.options, self.setup = output, requests, job, options, setup
        self.progress = Progress(job=job)
        self.queue: IO[bytes]
        """The rows to run, each with its number and any session that it has.

        In a file, memory stays flat and the input is read only once.
        """
        self.amended: LineIndex
        """Lines that take the place of those in the output."""
        self._limit = options.get("limit") or MAX_ROWS
        self._spent = JobState()
        """What the rows that already have a line have cost."""

    def read(self, rows: Iterable[Any]) -> None:
        output, progress = self.output, self.progress
        self.queue, self.amended = output.scratch_file(), LineIndex(output.scratch_file())
        self._replaced = output.open_replaced(self.job, self.requests.key)
        unanswered = output.scratch_file()
        if self.setup.fresh:
            output.state.id = JobState().id  # The old sessions would give the old answers.
        for number, row in self._checked(rows):
            progress.total = number
            if not self._settle_with_own_line(number, row):
                unanswered.write(msgspec.json.encode((number, row)) + b"\n")
        for number in output.index.rows():
            if number > progress.total:
                self._set_aside(self._line(number), f"The input no longer has a row {number}")
        # Only now is it known which answers belong to rows that have moved.
        unanswered.seek(0)
        for line in unanswered:
            number, row = msgspec.json.decode(line)
            if earlier := self._replaced.take(row):
                self._settle(number, row, earlier, amend=True)
            else:
                self._enqueue(number, row, None)
        self.queue.seek(0)
        output.state.settings = output.state.settings or split_job(self.job)[1]
        if self._spent.tokens > output.state.tokens:  # A job that once completed has only its lines.
            output.state.tokens, output.state.cost = self._spent.tokens, self._spent.cost

    def _checked(self, rows: Iterable[Any]) -> Iterator[tuple[int, dict[str, Any]]]:
        """The rows with their numbers. What is wrong with the input as a whole is raised at its end."""
        template, expected = self.requests.template, self.options.get("expected")
        columns: dict[str, None] = {}
        missing = dict.fromkeys(template.required, "The prompt")
        missing |= {expected: "The scoring"} if expected else {}
        if not self.setup.columns_are_optional:
            missing |= {column: option for option, column in self.requests.columns.items()}
        problem: ConfigError | None = None
        number, is_askable = 0, False
        for number, given in enumerate(rows, 1):
            row = plain_row(number, given)
            if missing and len(columns) < MAX_COLUMNS:
                columns.update(dict.fromkeys(row))
                missing = {name: user for name, user in missing.items() if find_column(name, row) is None}
            if not is_askable:
                try:
                    is_askable = bool(self.requests.of(row).messages())
                except ConfigError as error:
                    problem = problem or error
            yield number, row
        if not number:
            raise ConfigError("The input has no rows. A table needs a header and at least one row under it.")
        if number > MAX_XLSX_ROWS and self.output.path.lower().endswith(".xlsx"):
            raise ConfigError(
                f"A sheet holds at most {MAX_XLSX_ROWS:,} rows. Write to a .csv or .jsonl file."
            )
        for name, user in missing.items():
            require_column(name, columns, user)
        if problem and not is_askable:
            raise problem

    def _line(self, number: int) -> Outcome:
        """Version 0.1.0 did not note the model's settings, so they are taken to be today's."""
        old = self.output.index[number]
        first, rest = split_job(old.job)
        if not rest:
            old = replace(old, job=f"{first}.{split_job(self.job)[1]}")
            self.amended.append(old)
        return old

    def _settle_with_own_line(self, number: int, row: dict[str, Any]) -> bool:
        """Keep or resume the row's own line. False if it has none, or if the row or the job has changed since."""
        if number not in self.output.index:
            return False
        old, key = self._line(number), self.requests.key
        self._spent.add(int(old.usage.get("total_tokens") or 0), old.usage.get("cost", 0.0))
        if old.job == self.job and (old.input == row or key(old.input) == key(row) is not None):
            self._settle(number, row, old, amend=old.input != row)
        elif old.job == self.job:
            column = next(key for key in [*row, *old.input] if row.get(key, ...) != old.input.get(key, ...))
            self._set_aside(old, f"The input changed since row {number} was answered, first in {column!r}")
            return False
        elif earlier := self._replaced.take(row):  # A change was undone, which costs nothing.
            self._set_aside(old, None)
            self._settle(number, row, earlier, amend=True)
        elif number > self._limit:
            self.progress.outdated += 1
        else:
            self._set_aside(
                old, f"The {what_changed(old.job, self.job)} changed since row {number} was answered"
            )
            return False
        return True

    def _settle(self, number: int, row: dict[str, Any], old: Outcome, *, amend: bool) -> None:
        """The row keeps this outcome, or goes on with its session."""
        if number <= self._limit and self.setup.fresh:
            self._drop(number)
            return self._enqueue(number, row, None)
        # Asking again about a paused row is free, and finds any decision.
        if number <= self._limit and (
            old.status == "paused" or (old.error and self.options.get("retry_failed"))
        ):
            self._drop(number)
            return self._enqueue(number, row, old.session)
        if amend:
            self.amended.append(replace(old, row=number, input=row))
        return count_row(self.progress, old)

    def _enqueue(self, number: int, row: dict[str, Any], session: str | None) -> None:
        if number <= self._limit:
            self.queue.write(msgspec.json.encode((number, row, session)) + b"\n")
            self.progress.planned += 1

    def _set_aside(self, old: Outcome, change: str | None) -> None:
        if change and old.status != "failed" and not self.options.get("redo_changed"):
            raise ConfigError(
                f"{change}. Undo the change, choose another output, or add --redo-changed "
                "to set aside the answers that no longer fit and pay for those rows again."
            )
        if old.status != "failed" or old.usage.get("total_tokens"):
            self._replaced.keep(old)
        self._drop(old.row)

    def _drop(self, number: int) -> None:
        self.output.index.drop(number)
        self.amended.drop(number)


def plain_row(number: int, row: Any) -> dict[str, Any]:
    """The row as it will read when it comes back from the results."""
    if number > MAX_ROWS:
        raise ConfigError(f"A batch takes at most {MAX_ROWS:,} rows. Split the input.")
    if not isinstance(row, Mapping):
        raise ConfigError(f"Row {number} is a {type(row).__name__}. Give each row as a dict.")
    try:
        text = json.dumps({str(key): row[key] for key in row}, ensure_ascii=False, default=to_text)
        plain: dict[str, Any] = json.loads(redact(storable(text)), parse_constant=lambda name: None)
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"Row {number} cannot be kept as JSON: {error}. Use plain values.") from error
    return plain
