"""What happens before any model call: the whole input is read, checked, and set against earlier results."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import IO, Any

import msgspec

from ferrule.agent import Agent
from ferrule.agent.output import OutputSchema
from ferrule.batch.columns import RowTemplate, find_column, require_column
from ferrule.batch.options import BatchOptions, Progress, count_row
from ferrule.batch.output import Output, State
from ferrule.batch.results import MAX_ROWS, Outcome
from ferrule.errors import ConfigError
from ferrule.models import Local
from ferrule.runtime.protected import redact
from ferrule.text.safe import storable
from ferrule.text.values import to_text

MAX_COLUMNS = 20_000

_PARTS = ("prompt", "model", "schema", "agent's instructions or tools")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=repr).encode()).hexdigest()[:8]


def fingerprint(agent: Agent, prompt: str) -> str:
    """What decides the answers. Limits, keys and addresses are left out, as people change them midway."""
    settings, model = agent.settings, agent.model
    schema, instructions = settings["output_schema"], settings["instructions"]
    # The embedded model's id changes when it is loaded.
    name = model.requested_id if isinstance(model, Local) else getattr(model, "id", "")
    parts = (
        prompt,
        [type(model).__name__, name],
        None if schema is None else OutputSchema(schema).schema,
        [
            sorted(instructions) if isinstance(instructions, set) else instructions,
            settings["rulesets"],
            settings["markdown"],
            sorted(tool.name for tool in agent.tools),
        ],
    )
    return ".".join(map(digest, parts))


class Plan:
    """What a job is to do. `job` is its fingerprint."""

    def __init__(self, output: Output, template: RowTemplate, job: str, options: BatchOptions) -> None:
        self.output, self.template, self.job, self.options = output, template, job, options
        self.progress = Progress()
        self.queue: IO[bytes]
        """The rows to run, with their numbers. In a file, memory stays flat and the input is read only once."""
        self._limit = options.get("limit") or MAX_ROWS
        self._spent = State()
        """By the rows that have a line."""

    def read(self, rows: Iterable[Any]) -> None:
        index, template, progress = self.output.index, self.template, self.progress
        self.queue = self.output.scratch_file()
        expected = self.options.get("expected")
        columns: dict[str, None] = {}
        missing = dict.fromkeys(template.required, "The prompt")
        missing |= {expected: "The scoring"} if expected else {}
        problem: ConfigError | None = None
        fillable = False
        for number, given in enumerate(rows, 1):
            row = _plain(number, given)
            progress.total = number
            if missing and len(columns) < MAX_COLUMNS:
                columns.update(dict.fromkeys(row))
                missing = {name: user for name, user in missing.items() if find_column(name, row) is None}
            if not fillable:
                try:
                    fillable = bool(template.fill(row))
                except ConfigError as error:
                    problem = problem or error
            if not self._stands(number, row) and number <= self._limit:
                self.queue.write(msgspec.json.encode((number, row)) + b"\n")
                progress.planned += 1
        if not progress.total:
            raise ConfigError("The input has no rows. A table needs a header and at least one row under it.")
        for name, user in missing.items():
            require_column(name, columns, user)
        if problem and not fillable:
            raise problem
        for number in index.rows():
            if number > progress.total:
                self._changed(index[number], f"The input no longer has a row {number}")
        self.queue.seek(0)
        state = self.output.state
        if self._spent.tokens > state.tokens:  # A job that once completed has only its lines.
            state.tokens, state.cost = self._spent.tokens, self._spent.cost

    def _stands(self, number: int, row: dict[str, Any]) -> bool:
        """Whether the row has an outcome that still counts. One that does not is dropped."""
        if number not in self.output.index:
            return False
        old = self.output.index[number]
        self._spent.add(int(old.usage.get("total_tokens") or 0), old.usage.get("cost", 0.0))
        if old.job != self.job:
            pairs = zip(_PARTS, old.job.split("."), self.job.split("."), strict=False)
            names = " and the ".join(name for name, then, now in pairs if then != now)
            self._changed(old, f"The {names or 'job'} changed since row {number} was answered")
        elif old.input != row:
            column = next(key for key in [*row, *old.input] if row.get(key, ...) != old.input.get(key, ...))
            self._changed(old, f"The input changed since row {number} was answered, first in {column!r}")
        elif number <= self._limit and (
            old.status == "paused" or (old.error and self.options.get("retry_failed"))
        ):
            self.output.index.drop(number)  # Asking again about a paused row is free, and finds any decision.
        else:
            count_row(self.progress, old.status)
            return True
        return False

    def _changed(self, old: Outcome, what: str) -> None:
        if old.status != "failed" and not self.options.get("redo_changed"):
            raise ConfigError(
                f"{what}. Undo the change, choose another output, or add --redo-changed "
                "to discard the answers that no longer fit and pay for those rows again."
            )
        self.output.index.drop(old.row)


def _plain(number: int, row: Any) -> dict[str, Any]:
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
