"""Matching the names in a prompt to the columns of a file, whatever their case and spacing."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from ferrule.errors import ConfigError, suggest
from ferrule.text.templates import fill

_PLACEHOLDER = re.compile(r"\{\{\s*([^{}]{1,500}?)\s*\}\}")
_TAG = re.compile(r"\{[{%](.{1,500}?)[%}]\}", re.DOTALL)
_BINDING = re.compile(r"\{%[-+]?\s*(?:for|set|with|macro)\b(.{1,500}?)(?:\bin\b|=|%\})", re.DOTALL)
_RAW = re.compile(r"\{%[-+]?\s*raw\b.*?endraw\s*[-+]?%\}", re.DOTALL)
_PLAIN_NAME = re.compile(r"(?!.*\b(?:if|in|is|and|or|not|true|false|none)\b)[^\W\d][\w ]*")


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Underscores count as spaces, since that is how people write a header as a name."""
    return fold_text(name.replace("_", " ")) or name


def fold_text(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def find_column(name: str, columns: Collection[str]) -> str | None:
    """The column written exactly so, else the only one that differs by case or spacing."""
    if name in columns:
        return name
    alike = [column for column in columns if fold(column) == fold(name)]
    return alike[0] if len(alike) == 1 else None


def require_column(name: str, columns: Collection[str], user: str) -> str:
    found = find_column(name, columns)
    if found is None:
        count = "more than one" if any(fold(column) == fold(name) for column in columns) else "no"
        raise ConfigError(
            f"{user} names {name!r}, and the input has {count} such column. {suggest(name, columns)}"
        )
    return found


class RowTemplate:
    def __init__(self, source: str) -> None:
        self.source = source
        code = _RAW.sub("", source)
        bound = set(re.findall(r"\w+", " ".join(_BINDING.findall(code))))
        whole = set(_PLACEHOLDER.findall(code))
        self.names = whole | set(re.findall(r"\w+", " ".join(_TAG.findall(code))))
        """Everything that may be a column's name."""
        self.required = sorted(name for name in whole - bound if _PLAIN_NAME.fullmatch(name))
        """Names that can be nothing else."""
        if not self.names:
            raise ConfigError(
                "The prompt names no column, so every row would ask the same. "
                "Put a column's name in double braces, as in 'Translate: {{text}}'."
            )

    def fill(self, row: Mapping[str, Any]) -> str:
        values = {name: row[column] for name in self.names if (column := find_column(name, row)) is not None}
        text = fill(self.source, {**row, **values})[0]
        if not text.strip():
            raise ConfigError("The prompt is empty for this row. Fill in its cells.")
        return text
