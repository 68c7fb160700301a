"""Structured answers: one schema for the model, and a check of every answer against it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, get_origin

import msgspec

from ferrule.errors import ConfigError
from ferrule.tools.schema import Schema, compile_schema, pydantic_problems, tidy

_FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*?)```", re.DOTALL | re.IGNORECASE)
_PARSES_PER_DOUBLING = 100
_CONSTRAINING = {
    "type",
    "properties",
    "required",
    "items",
    "enum",
    "const",
    "$ref",
    "anyOf",
    "oneOf",
    "allOf",
}


class OutputSchema:
    """From a JSON Schema, or any type that pydantic accepts: a model, a dataclass, a TypedDict, a list."""

    def __init__(self, source: Any) -> None:
        self._check: Callable[[str], tuple[Any, list[str]]]
        if isinstance(source, Mapping):
            self.schema: Schema = dict(source)
            self._check = _schema_check(self.schema)
        elif not isinstance(source, type) and get_origin(source) is None:
            raise ConfigError(
                "output_schema= takes a class, not an instance, or a JSON Schema as a dict. Parse JSON text first."
            )
        else:
            self.schema, self._check = _type_check(source)
        self.instruction = (
            "Your final answer must be one JSON value that fits this JSON Schema, with no other text:\n"
            + msgspec.json.encode(self.schema).decode()
        )

    def parse(self, text: str) -> tuple[Any, list[str]]:
        """The validated value, or what is wrong. JSON in a code fence or amid prose is found."""
        found: list[str] = []
        for candidate in _candidates(text):
            try:
                msgspec.json.decode(candidate)
            except (ValueError, RecursionError):
                continue
            try:
                value, problems = self._check(candidate)
            except Exception as error:  # From a user's own validator.
                value, problems = None, [f"{type(error).__name__}: {error}"]
            # What lies inside a whole answer is no answer.
            if not problems or candidate is text:
                return value, problems
            found = found or problems
        return None, found or ["the answer is not valid JSON"]


class GrowingOutput:
    """A structured answer as far as it has been streamed. It is not validated yet."""

    def __init__(self) -> None:
        self.value: Any = None
        self._pieces: list[str] = []
        self._length = self._parsed = 0

    def add(self, piece: str) -> bool:
        """Whether `value` has changed. A long answer is parsed less often, so that the whole cost stays linear."""
        from pydantic_core import from_json

        self._pieces.append(piece)
        self._length += len(piece)
        if self._length - self._parsed < self._parsed // _PARSES_PER_DOUBLING:
            return False
        text, self._parsed, before = "".join(self._pieces), self._length, self.value
        if start := re.search(r"[{\[]", text):
            with suppress(ValueError):
                self.value = from_json(text[start.start() :], allow_partial="trailing-strings")
        return bool(self.value) and self.value != before


def as_json(value: Any) -> Any:
    """A validated value as JSON data that its schema would accept again."""
    if value is None:
        return None
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, round_trip=True, fallback=str)


def _candidates(text: str) -> list[str]:
    spans = sorted((text.find(first), text.rfind(last) + 1) for first, last in ("{}", "[]") if first in text)
    if len(spans) == 2 and spans[1][0] < spans[0][1]:
        spans.pop()
    return [text, *reversed(_FENCED.findall(text)), *(text[start:end] for start, end in spans)]


def _schema_check(schema: Schema) -> Callable[[str], tuple[Any, list[str]]]:
    if schema and not schema.keys() & _CONSTRAINING:
        raise ConfigError(
            "output_schema is not a JSON Schema, and would accept any answer. "
            'Write it as {"type": "object", "properties": {...}}.'
        )
    problems = compile_schema(schema, "output_schema")

    def check(text: str) -> tuple[Any, list[str]]:
        value = msgspec.json.decode(text)
        return value, problems(value)

    return check


@lru_cache(maxsize=256)
def _type_check(kind: Any) -> tuple[Schema, Callable[[str], tuple[Any, list[str]]]]:
    from pydantic import PydanticUserError, TypeAdapter, ValidationError

    from ferrule.tools.typeddicts import portable

    try:
        adapter: TypeAdapter[Any] = TypeAdapter(portable(kind))
        schema = tidy(adapter.json_schema())
    except (PydanticUserError, TypeError, NameError) as error:
        raise ConfigError(
            f"{kind!r} cannot be an output_schema: {str(error).split('. ')[0]}. "
            "Use a pydantic model, a dataclass, a TypedDict or a JSON Schema."
        ) from error

    def check(text: str) -> tuple[Any, list[str]]:
        try:
            return adapter.validate_json(text), []
        except ValidationError as error:
            return None, pydantic_problems(error)

    return schema, check
