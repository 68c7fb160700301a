"""What a row asks of the agent: the prompt, and the user, earlier turns and deps that the row may carry."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from ferrule.agent import Agent
from ferrule.batch.fingerprint import digest
from ferrule.batch.options import BatchOptions
from ferrule.documents.tables.columns import RowTemplate, find_column
from ferrule.errors import ConfigError
from ferrule.messages import AnyMessage, HumanMessage, to_messages
from ferrule.runtime.blocking import call_user_function
from ferrule.text.safe import one_line

Row = Mapping[str, Any]

_COLUMN_OPTIONS = ("history_column", "user_column", "deps_column")


class RowRequest(NamedTuple):
    """All that the agent gets of a row. Rows with equal requests can use each other's answers."""

    prompt: str
    history: Any
    user: Any
    deps: Any
    state: Mapping[str, Any]

    def messages(self) -> list[AnyMessage]:
        return [*read_history(self.history), HumanMessage(self.prompt)]


class RowRequests:
    def __init__(
        self, prompt: str, options: BatchOptions, state_for: Callable[[Row], Mapping[str, Any]] | None = None
    ) -> None:
        self.template, self._options, self._state_for = RowTemplate(prompt), options, state_for
        self.columns = {name: str(column) for name in _COLUMN_OPTIONS if (column := options.get(name))}

    def of(self, row: Row) -> RowRequest:
        if "text" not in row and row.keys() >= {"path", "unread"}:  # A folder's file that gave no text.
            raise ConfigError(row["unread"])
        history, user, deps = (cell(row, self.columns.get(name)) for name in _COLUMN_OPTIONS)
        state = self._state_for(row) if self._state_for else {}
        return RowRequest(self.template.fill(row), from_json(history), user, from_json(deps), state)

    def key(self, row: Row) -> str | None:
        """None for a row that cannot be asked."""
        try:
            return digest(self.of(row), 32)
        except ConfigError:
            return None

    async def deps(self, request: RowRequest, agent: Agent) -> Any:
        """Made anew for each row, so that no row sees what another did to them."""
        make, kind = self._options.get("deps_for"), agent.settings.get("deps_type")
        if make is not None:
            try:
                return await call_user_function(make, request.deps)
            except Exception as error:
                raise ConfigError(f"deps_for failed for this row: {type(error).__name__}: {error}") from error
        if request.deps is None:
            return self._options.get("deps")
        try:
            return request.deps if kind is None else TypeAdapter(kind).validate_python(request.deps)
        except (ValidationError, PydanticUserError) as error:
            raise ConfigError(
                f"The row's deps do not fit the agent's deps_type ({one_line(str(error), 200)}). "
                "Correct them, or build them with deps_for."
            ) from error


def cell(row: Row, name: str | None) -> Any:
    """None where it is missing or blank."""
    column = None if name is None else find_column(name, row)
    value = None if column is None else row[column]
    return None if isinstance(value, str) and not value.strip() else value


def from_json(value: Any) -> Any:
    """A table's cells are text, so a list or an object stands there as JSON."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"{one_line(value, 60)!r} is not valid JSON ({error}). Correct the cell."
        ) from error


def read_history(turns: Any) -> list[AnyMessage]:
    """Messages as dicts with `role` and `content`, or in short as `{"user": ...}` and `{"assistant": ...}`."""
    if turns is None:
        return []
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise ConfigError('Earlier turns must be a list, as in [{"user": "Hi"}, {"assistant": "Hello"}].')
    messages: list[Any] = []
    for turn in turns:
        messages += [turn] if "role" in turn else [(role, str(text)) for role, text in turn.items()]
    return to_messages(messages)
