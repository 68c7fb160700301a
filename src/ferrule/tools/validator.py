"""The schema and the check of a function's arguments, by pydantic. That loads slowly, so import this late."""

from collections.abc import Sequence
from inspect import Parameter
from typing import Annotated, Any, NotRequired

import msgspec
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, SchemaError, to_jsonable_python

from ferrule.errors import ConfigError
from ferrule.tools.schema import Schema, pydantic_problems, tidy
from ferrule.tools.typeddicts import portable, typed_dict

_UNUSABLE = (PydanticUserError, SchemaError, TypeError, NameError)


class Validator:
    def __init__(self, parameters: Sequence[Parameter], owner: str) -> None:
        self._defaults: dict[str, Any] = {}
        fields: dict[str, Any] = {}
        for parameter in parameters:
            name, default, annotation = parameter.name, parameter.default, portable(parameter.annotation)
            if isinstance(default, FieldInfo):
                fields[name] = Annotated[annotation, default]
            elif default is parameter.empty:
                fields[name] = annotation
            else:
                fields[name] = NotRequired[annotation]
                self._defaults[name] = default
        self._adapter, self.schema = _build(fields, owner)

    def shown_default(self, name: str) -> Any:
        """As JSON data, or None."""
        try:
            return to_jsonable_python(self._defaults.get(name), inf_nan_mode="null")
        except (PydanticSerializationError, ValueError):
            return None  # A sentinel: Python applies it, and the model need not know.

    def check(self, args: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """The converted arguments with their defaults, or the problems."""
        try:
            return {**self._defaults, **self._adapter.validate_python(args)}, []
        except ValidationError as error:
            problems = pydantic_problems(error)
        try:
            # Strict types take a date or an enum from JSON text, but not from a Python string.
            return {**self._defaults, **self._adapter.validate_json(msgspec.json.encode(args))}, []
        except (TypeError, ValueError, RecursionError):
            return args, problems


def _build(fields: dict[str, Any], owner: str) -> tuple[TypeAdapter[dict[str, Any]], Schema]:
    try:
        return _adapt(fields)
    except _UNUSABLE as error:
        culprit = next((name for name in fields if not _works({name: fields[name]})), "?")
        reason = str(error).split(". ")[0].splitlines()[0]
        raise ConfigError(
            f"A model cannot supply parameter {culprit!r} of {owner}: {reason}. Give it a type that JSON can "
            "express, bind it with functools.partial, or pass it through deps= and a RunContext."
        ) from error


def _adapt(fields: dict[str, Any]) -> tuple[TypeAdapter[dict[str, Any]], Schema]:
    # A TypedDict, unlike a model, allows any key: `_private`, `schema`, `model_config`.
    shape = typed_dict("Arguments", fields)
    # JSON has no NaN, but the text "NaN" would become one, and pass a test such as `amount > 100`.
    shape.__pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)
    adapter: TypeAdapter[dict[str, Any]] = TypeAdapter(shape)
    return adapter, tidy(adapter.json_schema())


def _works(fields: dict[str, Any]) -> bool:
    try:
        _adapt(fields)
    except _UNUSABLE:
        return False
    return True
