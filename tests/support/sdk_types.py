"""Checks JSON against the TypedDicts of a vendor's SDK, as strictly as its host does: unknown fields are refused."""

import collections.abc
import types
from functools import cache
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict


@cache
def _fields(kind):
    hints = get_type_hints(kind, include_extras=True)
    return hints, {name for name, hint in hints.items() if get_origin(hint) is Required}


def type_problem(value, kind, path="body"):
    """Where `value` departs from `kind`, or None."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in (Any, object):
        return None
    if origin in (Required, NotRequired, Annotated):
        return type_problem(value, arguments[0], path)
    if origin in (Union, types.UnionType):
        problems = [type_problem(value, option, path) for option in arguments]
        # The option that got furthest is the one that was meant.
        return None if None in problems else max(problems, key=lambda text: len(text.partition(":")[0]))
    if origin is Literal:
        return None if value in arguments else f"{path}: Input should be one of {arguments}"
    if is_typeddict(kind) and isinstance(value, dict):
        hints, required = _fields(kind)
        if "type" in value and "type" in hints and type_problem(value["type"], hints["type"]):
            return f"{path}: Input tag {value['type']!r} does not match"
        if extra := value.keys() - hints.keys():
            return f"{path}.{min(extra)}: Extra inputs are not permitted"
        if missing := required - value.keys():
            return f"{path}.{min(missing)}: Field required"
        return _first(type_problem(item, hints[name], f"{path}.{name}") for name, item in value.items())
    if origin in (dict, collections.abc.Mapping) and isinstance(value, dict):
        return _first(type_problem(item, arguments[1], f"{path}.{name}") for name, item in value.items())
    if origin is not None and origin is not dict and arguments and isinstance(value, list):
        return _first(type_problem(item, arguments[0], f"{path}.{at}") for at, item in enumerate(value))
    fits = type(value) is kind or (kind is float and type(value) is int)
    return None if fits else f"{path}: Input should be {getattr(kind, '__name__', kind)}"


def _first(problems):
    return next(filter(None, problems), None)
