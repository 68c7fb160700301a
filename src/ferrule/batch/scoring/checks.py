"""Checks of an answer. Any text that a check wants may name the row's cells, as in `Equals("{{label}}")`."""

import re
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from decimal import Decimal
from itertools import chain, count
from typing import Any, NamedTuple, TypeAlias

from ferrule.batch.results import Outcome
from ferrule.batch.scoring.expected import LEFT_OUT, columns_in, resolve, sole_column
from ferrule.batch.scoring.matching import ABSENT, field_of, same, structured, without_decoration
from ferrule.documents.tables.columns import fold_text
from ferrule.documents.tables.numbers import last_number, read_number
from ferrule.errors import ConfigError
from ferrule.runtime.blocking import call_user_function
from ferrule.text.safe import one_line
from ferrule.text.values import to_text

Scorer: TypeAlias = Callable[[Outcome], Any]
"""Gives an outcome True, False or a mark from 0 to 1, alone or in a pair with a reason. It may be async."""


class Verdict(NamedTuple):
    score: float
    reason: str = ""
    expected: Any = None
    answer: Any = None
    """The part that was checked."""
    fields: Mapping[str, float] = {}
    """The marks of its fields, where a whole object was compared."""
    lacks_field: bool = False


def shown(value: Any) -> str:
    return f'"{one_line(value, 120)}"' if isinstance(value, str) else one_line(to_text(value) or "null", 120)


class Check:
    """The base of all checks. For one of your own, a function is enough."""

    kind = "check"
    is_label = False
    """Its expected values may be classes, for a confusion matrix."""

    def __init__(self, wanted: Any, name: str | None) -> None:
        self.wanted, self.name = wanted, name or self.kind
        self.columns = list(columns_in(wanted))

    def expected(self, row: Mapping[str, Any]) -> Any:
        """What it wants of this row, or `LEFT_OUT`. It raises for a bad label, before any answer is paid for."""
        value = resolve(self.wanted, row)
        return value if value is LEFT_OUT else self._read(value)

    def _read(self, value: Any) -> Any:
        return value

    async def grade(self, expected: Any, outcome: Outcome) -> Verdict:
        raise NotImplementedError

    def unanswered(self, expected: Any, outcome: Outcome) -> Verdict:
        return Verdict(0.0, "", expected, outcome.answer)

    def parts(self) -> Sequence["Check"]:
        """The checks that are reported in its place."""
        return [self]

    def tool_names(self, expected: Any) -> list[str]:
        return []


class AnswerCheck(Check):
    """A check of the answer or, with `field`, of that part of a structured one."""

    def __init__(self, value: Any, *, field: str | None = None, name: str | None = None) -> None:
        super().__init__(value, name or (f"{field} {self.kind}" if field else None))
        self.field = field

    async def grade(self, expected: Any, outcome: Outcome) -> Verdict:
        whole = outcome.answer
        field = self.field or self._usual_field(expected, whole)
        answer = field_of(whole, field) if field else whole
        if answer is ABSENT:
            fields = structured(whole)
            has = f"It has: {', '.join(fields)}." if isinstance(fields, dict) else "It has no fields at all."
            return Verdict(
                0,
                f"The answer has no field {field!r}. {has}",
                expected,
                whole,
                self._fields(expected, ABSENT),
                True,
            )
        problem = self._problem(expected, answer)
        return Verdict(float(not problem), problem, expected, answer, self._fields(expected, answer))

    def unanswered(self, expected: Any, outcome: Outcome) -> Verdict:
        return Verdict(0.0, "", expected, outcome.answer, self._fields(expected, ABSENT))

    def _usual_field(self, expected: Any, answer: Any) -> str | None:
        return None

    def _problem(self, expected: Any, answer: Any) -> str:
        raise NotImplementedError

    def _fields(self, expected: Any, answer: Any) -> Mapping[str, float]:
        return {}


class _OneValueCheck(AnswerCheck):
    def _usual_field(self, expected: Any, answer: Any) -> str | None:
        """Of an object, the field that is named like the column, else its only one."""
        if not isinstance(answer, dict) or isinstance(structured(expected), dict):
            return None
        column = sole_column(self.wanted)
        if len(answer) == 1 and (column is None or field_of(answer, column) is ABSENT):
            return str(next(iter(answer)))
        return column


class Equals(_OneValueCheck):
    """The answer says the same as `value`. With `exact`, it has the very same characters."""

    kind = "equals"
    is_label = True

    def __init__(
        self, value: Any, *, field: str | None = None, exact: bool = False, name: str | None = None
    ) -> None:
        super().__init__(value, field=field, name=name)
        self.exact = exact

    def _same(self, expected: Any, answer: Any) -> bool:
        if not self.exact:
            return same(expected, answer)
        if isinstance(expected, dict | list) or isinstance(answer, dict | list):
            return bool(structured(expected) == structured(answer))
        return to_text(expected) == to_text(answer)

    def _problem(self, expected: Any, answer: Any) -> str:
        return "" if self._same(expected, answer) else f"Expected {shown(expected)}, got {shown(answer)}."

    def _fields(self, expected: Any, answer: Any) -> Mapping[str, float]:
        wanted, given = structured(expected), structured(answer)
        if not isinstance(wanted, dict):
            return {}
        return {
            key: float(isinstance(given, dict) and self._same(wanted[key], given.get(key))) for key in wanted
        }


class Contains(AnswerCheck):
    """The answer holds this text, or each in a list, whatever its case and spacing."""

    kind = "contains"

    def _read(self, value: Any) -> list[str]:
        # Only a cell spells a list as JSON. In the check itself, "[1]" is text to look for.
        items = structured(value) if sole_column(self.wanted) else value
        texts = [to_text(item) for item in (items if isinstance(items, list) else [value])]
        if not texts or not all(text.strip() for text in texts):
            raise ConfigError(f"{self.kind} needs a text, or a list of texts, and none may be empty.")
        return texts

    def _problem(self, expected: Any, answer: Any) -> str:
        text = fold_text(to_text(answer))
        missing = [shown(part) for part in expected if fold_text(part) not in text]
        return f"The answer lacks {', '.join(missing)}." if missing else ""


class Excludes(Contains):
    """The answer does not hold this text, or any in a list."""

    kind = "excludes"

    def _problem(self, expected: Any, answer: Any) -> str:
        text = fold_text(to_text(answer))
        found = [shown(part) for part in expected if fold_text(part) in text]
        return f"The answer holds {', '.join(found)}." if found else ""


class Matches(AnswerCheck):
    """A regular expression is found somewhere in the answer."""

    kind = "matches"

    def expected(self, row: Mapping[str, Any]) -> Any:
        pattern = resolve(self.wanted, row, re.escape)
        try:
            return pattern if pattern is LEFT_OUT else re.compile(to_text(pattern)).pattern
        except (re.error, RecursionError, OverflowError) as error:
            raise ConfigError(f"{shown(pattern)} is no regular expression ({error}). Correct it.") from error

    def _problem(self, expected: Any, answer: Any) -> str:
        return "" if re.search(expected, to_text(answer)) else f"Nothing in the answer matches {expected}"


class Near(_OneValueCheck):
    """The answer, or the last number in its text, is within an amount or a share such as "1%" of `value`."""

    kind = "near"

    def __init__(
        self, value: Any, *, within: float | str = 0, field: str | None = None, name: str | None = None
    ) -> None:
        super().__init__(value, field=field, name=name)
        tolerance = read_number(within)
        if tolerance is None or tolerance.value < 0:
            raise ConfigError(
                f"within must be an amount such as 0.01, or a share such as 1%, not {within!r}."
            )
        self.within, self._tolerance = within, tolerance.value

    def _read(self, value: Any) -> Any:
        if read_number(value) is None:
            raise ConfigError(f"near needs a number, and {shown(value)} is none. Correct it, or use equals.")
        return value

    def _problem(self, expected: Any, answer: Any) -> str:
        wanted = read_number(expected)
        got = (
            (read_number(without_decoration(answer)) or last_number(answer))
            if isinstance(answer, str)
            else read_number(answer)
        )
        if got is None or wanted is None:
            return f"Expected a number, got {shown(answer)}."
        if len({wanted.currency, got.currency} - {""}) > 1:
            return f"Expected an amount in {wanted.currency}, got one in {got.currency}."
        scale = abs(wanted.value) if "%" in str(self.within) else Decimal(1)
        if abs(got.value - wanted.value) <= self._tolerance * scale:
            return ""
        return f"Expected {expected}{f' within {self.within}' if self._tolerance else ''}, got {got.value:f}."


class Fields(Check):
    """A check for each field of a structured answer: a value that it must equal, or one of the checks above."""

    kind = "fields"

    def __init__(self, fields: Mapping[str, Any]) -> None:
        super().__init__(None, None)
        if not isinstance(fields, Mapping) or not fields:
            raise ConfigError('fields needs a value or a check for each field, as in total: "{{total}}".')
        self._checks: list[Check] = []
        for field, wanted in fields.items():
            if isinstance(wanted, Check) and not isinstance(wanted, AnswerCheck):
                raise ConfigError(
                    f"{wanted.kind} cannot check the field {field!r}. List it as a check of its own."
                )
            check = copy(wanted) if isinstance(wanted, AnswerCheck) else Equals(wanted)
            check.field, check.name = field, field if check.name == check.kind else check.name
            self._checks.append(check)

    def parts(self) -> Sequence[Check]:
        return self._checks


class Function(Check):
    """A function of the user's."""

    def __init__(self, function: Scorer, *, name: str | None = None) -> None:
        super().__init__(None, name or getattr(function, "__name__", "").strip("<>"))
        self._function = function

    async def grade(self, expected: Any, outcome: Outcome) -> Verdict:
        try:
            given = await call_user_function(self._function, outcome)
            mark, reason = given if isinstance(given, tuple) else (given, "")
            if not 0 <= (score := float(mark)) <= 1:
                raise ValueError(f"it gave {score}")
        except Exception as error:
            raise ConfigError(
                f"The scoring function {self.name} failed on row {outcome.row}: {type(error).__name__}: {error}. "
                "It must return True, False or a number from 0 to 1."
            ) from error
        return Verdict(
            score, str(reason) or ("" if score == 1 else f"It gave {score:g}."), None, outcome.answer
        )


def named_checks(given: Any, taken: Sequence[Check] = ()) -> list[Check]:
    """One check or function, or a list of them, as checks whose names differ from each other's and from `taken`."""
    checks: list[Check] = []
    names = {check.name for check in taken}
    for item in given if isinstance(given, list | tuple) else [given]:
        if isinstance(item, type) or not (isinstance(item, Check) or callable(item)):
            raise ConfigError(
                f'{item!r} is no check. Give one such as Equals("{{{{label}}}}"), or a function.'
            )
        for check in map(copy, (item if isinstance(item, Check) else Function(item)).parts()):
            numbered = (f"{check.name} ({number})" for number in count(2))
            check.name = next(name for name in chain([check.name], numbered) if name not in names)
            names.add(check.name)
            checks.append(check)
    return checks
