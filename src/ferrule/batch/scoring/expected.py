"""What a check wants: a fixed value, or one that `{{column}}` takes from each row."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from ferrule.batch.request import cell
from ferrule.documents.tables.columns import RowTemplate
from ferrule.text.values import to_text

LEFT_OUT: Any = object()
"""The row has no label for this check, so it is neither right nor wrong."""

_WHOLE_CELL = re.compile(r"\s*\{\{\s*([^{}|]+?)\s*\}\}\s*")


class Column(str):
    """A column's name, which may hold any character."""


class Verbatim(str):
    """Text whose braces are only text."""


def verbatim(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: verbatim(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [verbatim(inner) for inner in value]
    return Verbatim(value) if isinstance(value, str) else value


def sole_column(value: Any) -> str | None:
    """The column of a value that is one whole cell."""
    if isinstance(value, Column):
        return value
    whole = _WHOLE_CELL.fullmatch(value) if is_template(value) else None
    return whole[1] if whole else None


def is_template(value: Any) -> bool:
    return isinstance(value, Column) or (type(value) is str and "{{" in value)


def columns_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from columns_in(inner)
    elif column := sole_column(value):
        yield column
    elif is_template(value):
        yield from _template(value).required


def resolve(value: Any, row: Mapping[str, Any], quote: Callable[[str], str] | None = None) -> Any:
    """`LEFT_OUT` if a cell that it names is blank. `quote` is for cells that stand inside other text."""
    if any(cell(row, column) is None for column in columns_in(value)):
        return LEFT_OUT

    def filled(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: filled(inner) for key, inner in part.items()}
        if isinstance(part, list | tuple):
            return [filled(inner) for inner in part]
        if column := sole_column(part):
            return cell(row, column)
        if is_template(part):
            return _template(part).fill({key: quote(to_text(row[key])) for key in row} if quote else row)
        return str(part) if isinstance(part, Verbatim) else part

    return filled(value)


_template = lru_cache(maxsize=256)(RowTemplate)
