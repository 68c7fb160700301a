"""What happens before any model call: the whole input is read, checked, and set against earlier results."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import IO, Any

import msgspec

from ferrule.agent import Agent
from ferrule.batch.columns import RowTemplate, find_column, require_column
from ferrule.batch.options import BatchOptions, Progress
from ferrule.batch.results import MAX_ROWS, Index, Outcome
from ferrule.errors import ConfigError
from ferrule.loop.output import OutputSchema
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
    name = model._engine_settings[0] if isinstance(model, Local) else getattr(model, "id", "")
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
    """Rows to run are copied to a file, so that memory stays flat and the input is read only once."""

    def __init__(self, index: Index, job: str, options: BatchOptions) -> None:
        self._index, self._job, self._options = index, job, options
        self._limit = options.get("limit") or MAX_ROWS
        self.found = Progress()

    def read(self, rows: Iterable[Any], template: RowTemplate, queue: IO[bytes]) -> None:
        expected = self._options.get("expected")
        columns: dict[str, None] = {}
        missing = dict.fromkeys(template.required, "The prompt")
        missing |= {expected: "The scoring"} if expected else {}
        problem: ConfigError | None = None
        fillable = False
        for self.found.total, given in enumerate(rows, 1):
            row = self._plain(given)
            if missing and len(columns) < MAX_COLUMNS:
                columns.update(dict.fromkeys(row))
                missing = {name: user for name, user in missing.items() if find_column(name, row) is None}
            if not fillable:
                try:
                    fillable = bool(template.fill(row))
                except ConfigError as error:
                    problem = problem or error
            if not self._stands(self.found.total, row) and self.found.total <= self._limit:
                queue.write(msgspec.json.encode((self.found.total, row)) + b"\n")
                self.found.planned += 1
        if not self.found.total:
            raise ConfigError("The input has no rows. A table needs a header and at least one row under it.")
        for name, user in missing.items():
            require_column(name, columns, user)
        if problem and not fillable:
            raise problem
        for number in self._index.rows():
            if number > self.found.total:
                self._changed(self._index[number], f"The input no longer has a row {number}")
        queue.seek(0)

    def _plain(self, row: Any) -> dict[str, Any]:
        """The row as it will read when it comes back from the results."""
        if self.found.total > MAX_ROWS:
            raise ConfigError(f"A batch takes at most {MAX_ROWS:,} rows. Split the input.")
        if not isinstance(row, Mapping):
            raise ConfigError(f"Row {self.found.total} is a {type(row).__name__}. Give each row as a dict.")
        try:
            text = json.dumps(
                {str(key): value for key, value in row.items()}, ensure_ascii=False, default=to_text
            )
            plain: dict[str, Any] = json.loads(redact(storable(text)), parse_constant=lambda name: None)
        except (TypeError, ValueError, RecursionError) as error:
            raise ConfigError(
                f"Row {self.found.total} cannot be kept as JSON: {error}. Use plain values."
            ) from error
        return plain

    def _stands(self, number: int, row: dict[str, Any]) -> bool:
        if number not in self._index:
            return False
        old = self._index[number]
        cost = old.usage.get("cost", 0.0)
        self.found.tokens += int(old.usage.get("total_tokens") or 0)
        self.found.cost = None if cost is None or self.found.cost is None else self.found.cost + cost
        if old.job != self._job:
            pairs = zip(_PARTS, old.job.split("."), self._job.split("."), strict=False)
            names = " and the ".join(name for name, then, now in pairs if then != now)
            self._changed(old, f"The {names or 'job'} changed since row {number} was answered")
        elif old.input != row:
            column = next(key for key in [*row, *old.input] if row.get(key, ...) != old.input.get(key, ...))
            self._changed(old, f"The input changed since row {number} was answered, first in {column!r}")
        elif number <= self._limit and (
            old.status == "paused" or (old.error and self._options.get("retry_failed"))
        ):
            self._index.drop(number)  # Asking again about a paused row is free, and finds any decision.
        else:
            setattr(self.found, old.status, getattr(self.found, old.status) + 1)
            return True
        return False

    def _changed(self, old: Outcome, what: str) -> None:
        if old.status != "failed" and not self._options.get("redo_changed"):
            raise ConfigError(
                f"{what}. Undo the change, choose another output, or add --redo-changed "
                "to discard the answers that no longer fit and pay for those rows again."
            )
        self._index.drop(old.row)
