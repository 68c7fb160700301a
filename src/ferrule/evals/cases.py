"""An evaluation's cases: read once, checked before anything is paid for, and kept in a file."""

import difflib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import msgspec

from ferrule.batch.job import as_rows
from ferrule.batch.options import BatchOptions
from ferrule.batch.plan import MAX_COLUMNS, plain_row
from ferrule.batch.request import RowRequests, cell
from ferrule.batch.scoring.checks import Check, named_checks
from ferrule.batch.scoring.expected import LEFT_OUT
from ferrule.documents.tables.columns import RowTemplate, find_column, require_column
from ferrule.errors import ConfigError
from ferrule.evals.check_specs import read_own_checks
from ferrule.evals.definition import Eval
from ferrule.evals.judge import Judge
from ferrule.evals.stand_ins import STATE_KEY, read_tool_results, tool_names
from ferrule.run.runnable import check_user
from ferrule.text.values import to_text

REPEAT_COLUMN = "(repeat)"
_MAX_NAMES = 1000


class Case(NamedTuple):
    number: int
    values: dict[str, Any]

    @property
    def label(self) -> str:
        name = cell(self.values, "id")
        return f"Case {self.number}" + (
            "" if name in (None, self.number, str(self.number)) else f" ({to_text(name)})"
        )


class Cases:
    def __init__(self, definition: Eval, file: IO[bytes]) -> None:
        self._definition, self._file = definition, file
        self.count = 0
        self.has_deps = self.has_judge = False
        prompts = {name: variant.prompt for name, variant in definition.variants.items() if variant.prompt}
        self._prompt_names = {name for prompt in prompts.values() for name in RowTemplate(prompt).names}
        self.column_options: BatchOptions = {
            "history_column": self._special("history"),
            "user_column": self._special("user"),
            "deps_column": self._special("deps"),
        }
        self._checks_column, self._results_column = self._special("checks"), self._special("tool_results")
        self.requests = {
            name: RowRequests(text, self.column_options, self.state_for) for name, text in prompts.items()
        }

    def _special(self, name: str) -> str | None:
        """A column that a prompt names is an ordinary one, such as a patient's history."""
        return None if find_column(name, self._prompt_names) else name

    def asked(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """The cells that reach the agent."""
        names = [*self._prompt_names, *filter(None, self.column_options.values())]
        used = {find_column(str(name), row) for name in names}
        return {column: row[column] for column in row if column in used and cell(row, column) is not None}

    def state_for(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """The row's `context.state`. It holds the repeat's number, so that repeats do not share one answer."""
        state = {
            STATE_KEY: read_tool_results(cell(row, self._results_column)),
            "eval.repeat": row.get(REPEAT_COLUMN),
        }
        return {key: value for key, value in state.items() if value}

    def checks_of(self, case: Case) -> Sequence[Check]:
        shared, own = self._definition.checks, cell(case.values, self._checks_column)
        return shared if own is None else [*shared, *named_checks(read_own_checks(own), shared)]

    def rows_of(self, case: Case) -> list[dict[str, Any]]:
        repeats = range(2, self._definition.repeat + 1)
        return [case.values, *({**case.values, REPEAT_COLUMN: repeat} for repeat in repeats)]

    @property
    def row_count(self) -> int:
        return self.count * self._definition.repeat

    def rows(self) -> Iterator[dict[str, Any]]:
        return (row for case in self for row in self.rows_of(case))

    def __iter__(self) -> Iterator[Case]:
        """All iterators share one file, so only one may be in use at a time."""
        self._file.seek(0)
        return (Case(number, msgspec.json.decode(line)) for number, line in enumerate(self._file, 1))

    def read(self, note: Callable[[str], None]) -> None:
        definition = self._definition
        wanted = {name: f"The check {check.name}" for check in definition.checks for name in check.columns}
        for requests in self.requests.values():
            wanted |= dict.fromkeys(requests.template.required, "The prompt")
        options: BatchOptions = {**definition.reading, "on_note": note}
        columns: dict[str, None] = {}
        for given in as_rows(definition.cases, {*self._prompt_names, *wanted}, options):
            self.count += 1
            row = plain_row(self.count, given)
            columns |= dict.fromkeys(row) if len(columns) < MAX_COLUMNS else {}
            self._file.write(msgspec.json.encode(row) + b"\n")
        if not self.count:
            raise ConfigError(
                "There are no cases. List some, or name a file with a header and a row under it."
            )
        for name, user in wanted.items():
            require_column(name, columns, user)
        self._check_each(note)

    def _check_each(self, note: Callable[[str], None]) -> None:
        definition, any_applies = self._definition, False
        tools = {given["name"] for given in definition.tool_results}
        tools.update(() if isinstance(definition.allow, bool) else definition.allow)
        for case in self:
            try:
                for requests in self.requests.values():
                    request = requests.of(case.values)
                    request.messages()
                    check_user(request.user)
                    self.has_deps |= request.deps is not None
                    tools.update(given["name"] for given in request.state.get(STATE_KEY, ()))
                for check in self.checks_of(case):
                    if (expected := check.expected(case.values)) is not LEFT_OUT:
                        any_applies = True
                        self.has_judge |= isinstance(check, Judge)
                        tools.update(check.tool_names(expected))
            except ConfigError as error:
                source = f" of {definition.cases}" if isinstance(definition.cases, str | os.PathLike) else ""
                raise ConfigError(f"{case.label}{source}: {error}") from error
        if not any_applies:
            raise ConfigError(
                'No check applies to any case. Add one, such as equals: "{{label}}", and its labels.'
            )
        self._check_tool_names(tools, note)

    def _check_tool_names(self, named: set[str], note: Callable[[str], None]) -> None:
        """A misspelt name would make `never_calls` always pass. One that is like no tool's gets only a note."""
        found = [tool_names(variant.agent) for variant in self._definition.variants.values() if variant.agent]
        known = {name for names, _ in found for name in names}
        if not found or any(has_more for _, has_more in found):
            return
        for name in sorted(named - known)[:_MAX_NAMES]:
            for close in difflib.get_close_matches(name, known, 1, 0.85):
                raise ConfigError(f"No agent has a tool {name!r}. Did you mean {close!r}?")
            note(f"No agent is known to have a tool {name!r}.")
