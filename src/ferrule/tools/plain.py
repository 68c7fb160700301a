"""A short cut past pydantic, which takes a fifth of the start-up, for signatures of text, numbers and flags.

It only ever accepts. Arguments that need converting or refusing go to pydantic, which loads then.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from inspect import Parameter
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Union, get_args, get_origin

from ferrule.tools.schema import Schema

if TYPE_CHECKING:
    from ferrule.tools.validator import Validator

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


def _members(annotation: Any) -> tuple[Any, ...]:
    """`(X,)`, or `(X, NoneType)` for an optional X."""
    if get_origin(annotation) in (Union, UnionType) and get_args(annotation)[1:] == (NoneType,):
        return get_args(annotation)
    return (annotation,)


def is_plain(parameter: Parameter) -> bool:
    default = parameter.default
    kinds = (*_members(parameter.annotation), str if default is parameter.empty else type(default))
    known = all(type(kind) is type and kind in _JSON_TYPES for kind in kinds)
    return known and (type(default) is not float or math.isfinite(default))


class PlainValidator:
    """Gives what `Validator` would, for parameters that are all `is_plain`."""

    def __init__(self, parameters: Sequence[Parameter], owner: str) -> None:
        self._parameters, self._owner = parameters, owner
        self._types = {p.name: _members(p.annotation) for p in parameters}
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        required = [name for name in self._types if name not in self._defaults]
        self.schema: Schema = {
            "additionalProperties": False,
            "properties": {name: _schema(kinds) for name, kinds in self._types.items()},
            **({"required": required} if required else {}),
            "type": "object",
        }

    def shown_default(self, name: str) -> Any:
        return self._defaults.get(name)

    def check(self, args: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
        if type(args) is dict and all(type(item) in self._types.get(name, ()) for name, item in args.items()):
            arguments = self._defaults | args
            if len(arguments) == len(self._types):
                return arguments, []
        return self._general.check(args)

    @cached_property
    def _general(self) -> "Validator":
        from ferrule.tools.validator import Validator

        return Validator(self._parameters, self._owner)


def _schema(kinds: tuple[type, ...]) -> Schema:
    options = [{"type": _JSON_TYPES[kind]} for kind in kinds]
    return options[0] if len(options) == 1 else {"anyOf": options}
