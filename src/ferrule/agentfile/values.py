"""A value in a data file, checked against a Python type. Every error carries the value's line."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from ferrule.errors import ConfigError, suggest
from ferrule.text.datafile import DataFile, Step
from ferrule.text.safe import one_line

_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_QUOTED_NUMBER = re.compile(r"[0-9]{1,15}(\.[0-9]+)?")
_MISFIT: Any = object()


@dataclass(frozen=True)
class Node:
    file: DataFile
    path: tuple[Step, ...]
    value: Any

    def __getitem__(self, step: Step) -> Node:
        return Node(self.file, (*self.path, step), self.value[step])

    @property
    def key(self) -> str:
        return next((step for step in reversed(self.path) if isinstance(step, str)), "The file")

    def error(self, message: str) -> ConfigError:
        return self.file.error(message, *self.path)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give this line to the errors of whatever is built from the value."""
        try:
            yield
        except ConfigError as error:
            raise self.error(str(error)) from error

    def items(self) -> list[Node]:
        """One value counts as a list of one."""
        if isinstance(self.value, list):
            return [self[index] for index in range(len(self.value))]
        return [] if self.value is None else [self]

    def table(self, known: Collection[str] | None = None) -> dict[str, Node]:
        """Its entries, without the empty ones."""
        if not isinstance(self.value, dict | None):
            raise self.error(f"{self.key} must hold lines of the form `key: value`.")
        for key in self.value or ():
            if known is not None and key not in known:
                raise self[key].error(f"There is no key {one_line(key)!r} here. {suggest(key, known)}")
        return {key: self[key] for key, value in (self.value or {}).items() if value is not None}

    def read(self, kind: Any) -> Any:
        value = self._fit(kind)
        if value is _MISFIT:
            names = dict.fromkeys(filter(None, map(_describe, _options(kind))))
            has_colon = any(isinstance(item.value, dict) for item in self.items()) and "text" in names
            advice = " Put text that has a colon in quotes." * has_colon
            raise self.error(f"{self.key} must be {', or '.join(names) or 'set from Python'}.{advice}")
        return value

    def _fit(self, kind: Any) -> Any:
        value, options = self.value, _options(kind)
        if Any in options or (type(value) in options and not isinstance(value, dict | list)):
            return value
        spelling = None if value is None else self.file.spelling(*self.path)
        for option in options:
            origin, inner = get_origin(option) or option, get_args(option) or (Any, Any)
            if option is bool and spelling and spelling.lower() in _SWITCHES:
                return _SWITCHES[spelling.lower()]
            if option is str and spelling is not None:
                return spelling
            if (option is float and type(value) is int) or (origin is Literal and value in inner):
                return value
            if option is int and type(value) is float and value.is_integer():
                return int(value)
            if _is(origin, Mapping) and isinstance(value, dict):
                table = {key: self[key]._fit(inner[1]) for key in value}
                if _MISFIT not in table.values():
                    return table
            elif _is_list(origin) and value is not None:
                items = [item._fit(inner[0]) for item in self.items()]
                if _MISFIT not in items:
                    return items
            elif option in (int, float) and isinstance(value, str) and _QUOTED_NUMBER.fullmatch(value):
                return Node(self.file, self.path, float(value))._fit(option)
        return _MISFIT

    def locate(self, path: str) -> str:
        """A relative path starts at the file's folder."""
        if not path.strip() or "\0" in path:
            raise self.error(f"{self.key} has an empty or invalid path. Write . for this file's folder.")
        folder = os.path.dirname(os.path.abspath(self.file.name))
        return os.path.normpath(os.path.join(folder, os.path.expanduser(path)))


def takes_paths(kind: Any) -> bool:
    return _is(get_origin(kind) or kind, os.PathLike) or any(map(takes_paths, get_args(kind)))


def _options(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def _is(kind: Any, base: type) -> bool:
    return isinstance(kind, type) and issubclass(kind, base)


def _is_list(kind: Any) -> bool:
    return _is(kind, Iterable) and not issubclass(kind, str | Mapping)


def _describe(kind: Any) -> str:
    origin = get_origin(kind) or kind
    if origin is Literal:
        return "one of " + ", ".join(map(str, get_args(kind)))
    if _is(origin, Mapping):
        return "a table of names and values"
    return "a list of texts" if _is_list(origin) else "" if kind is NoneType else _NAMES.get(kind, "")
