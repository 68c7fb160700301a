"""Python values as JSON for a durable store, and back with their types.

What JSON lacks becomes {"$": kind, "v": value}. A kind is looked up among the classes that the program's own
annotations name, so a journal cannot make us import anything.
"""

import base64
import contextlib
import dataclasses
import math
import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from ferrule.errors import StoreError
from ferrule.messages import AnyMessage, Media
from ferrule.runtime.protected import redact
from ferrule.text.safe import storable
from ferrule.text.values import to_text
from ferrule.usage import Usage


def _moment(value: datetime) -> list[Any]:
    return [value.isoformat(), value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None]


def _from_moment(stored: list[Any]) -> datetime:
    moment = datetime.fromisoformat(stored[0])
    return moment.astimezone(ZoneInfo(stored[1])) if stored[1] else moment


def _pairs(value: dict[Any, Any]) -> list[list[Any]]:
    return [list(pair) for pair in value.items()]


_BUILT_IN: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "tuple": (tuple, list, tuple),
    "set": (set, list, set),
    "frozenset": (frozenset, list, frozenset),
    "deque": (deque, lambda value: [list(value), value.maxlen], lambda stored: deque(*stored)),
    "dict": (dict, _pairs, dict),
    "OrderedDict": (OrderedDict, _pairs, OrderedDict),
    "Counter": (Counter, _pairs, lambda stored: Counter(dict(stored))),
    "float": (float, repr, float),
    "bytes": (bytes, lambda value: base64.b64encode(value).decode(), base64.b64decode),
    "datetime": (datetime, _moment, _from_moment),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (
        timedelta,
        lambda t: [t.days, t.seconds, t.microseconds],
        lambda stored: timedelta(*stored),
    ),
    "Decimal": (Decimal, str, Decimal),
    "UUID": (UUID, str, UUID),
    "Path": (type(Path()), str, Path),
}
_KINDS = {row[0]: kind for kind, row in _BUILT_IN.items()}
_MAX_SHOWN_DEPTH = 120
_OURS = (*get_args(AnyMessage), Media, Usage)


class Codec:
    """`encode` and `decode` raise ValueError with the end of a sentence about the value."""

    def __init__(self, annotations: Iterable[Any] = ()) -> None:
        self._classes: dict[str, Any] = {}
        self._names: dict[type, str] = {}
        self._seen: set[type] = set()
        self._annotations = tuple(annotations)
        for annotation in (*_OURS, *self._annotations):
            self._learn(annotation)

    def with_result_of(self, function: Callable[..., Any]) -> "Codec":
        """This codec, or a copy that also knows the classes in the function's return annotation."""
        try:
            result = get_type_hints(function)["return"]
        except (KeyError, NameError, TypeError):
            return self
        return Codec([*self._annotations, result])

    def _learn(self, annotation: Any) -> None:
        for argument in get_args(annotation):
            self._learn(argument)
        kind = get_origin(annotation) or annotation
        if hasattr(kind, "__value__") and kind not in self._seen:  # A `type` statement.
            self._seen.add(kind)
            self._learn(kind.__value__)
        if not isinstance(kind, type) or kind in self._seen:
            return
        self._seen.add(kind)
        if _is_model(kind):
            inner = [field.annotation for field in kind.model_fields.values()]  # type: ignore[attr-defined]
        elif _has_fields(kind) or is_typeddict(kind) or hasattr(kind, "__required_keys__"):
            inner = []
            # Then the error comes with the value, if one does.
            with contextlib.suppress(NameError, TypeError):
                inner = list(get_type_hints(kind).values())
        elif issubclass(kind, Enum):
            inner = []
        else:
            return
        # Without its module, which is __main__ one day and the file's name the next.
        name = kind.__name__
        if name in self._classes or name in _BUILT_IN:
            name = f"{kind.__module__}.{kind.__qualname__}"
        self._classes[name], self._names[kind] = kind, name
        for member in inner:
            self._learn(member)

    def encode(self, value: Any) -> Any:
        try:
            return self._encode(value)
        except RecursionError:
            raise ValueError("it contains itself, or is nested too deeply") from None

    def _encode(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            if not value.isascii():
                value.encode()  # Refuses a lone surrogate.
            if redact(value) != value:
                raise ValueError("it holds an API key, and keys are never stored. Pass the key in deps=")
            return value
        if value is None or kind is int or kind is bool or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [self._encode(item) for item in value]
        if kind is dict and "$" not in value and all(type(key) is str for key in value):
            return {self._encode(key): self._encode(item) for key, item in value.items()}
        if kind in _KINDS:
            return {"$": _KINDS[kind], "v": self._encode(_BUILT_IN[_KINDS[kind]][1](value))}
        if kind in self._names:
            return {"$": self._names[kind], "v": self._encode(_take_apart(value))}
        if _is_model(kind) or _has_fields(kind) or isinstance(value, Enum):
            raise ValueError(f"no annotation names its class, {kind.__name__}. Add it to the annotation")
        raise ValueError(
            f"it holds a {kind.__name__}. Use plain data, a dataclass or a pydantic model, and pass objects in deps="
        )

    def decode(self, stored: Any) -> Any:
        if type(stored) is list:
            return [self.decode(item) for item in stored]
        if type(stored) is not dict:
            return stored
        if "$" not in stored:
            return {key: self.decode(item) for key, item in stored.items()}
        name, value = stored["$"], self.decode(stored["v"])
        if name in _BUILT_IN:
            return _BUILT_IN[name][2](value)
        if name not in self._classes:
            raise ValueError(f"it holds a {name}, which no annotation names now. Restore the annotation")
        try:
            return _put_together(self._classes[name], value)
        except (TypeError, ValueError) as error:
            raise ValueError(f"the class {name} has changed ({error}). Restore it") from error


class Values:
    """A run's values on their way into the journal and out. A store in memory keeps the objects themselves."""

    def __init__(self, codec: Codec | None) -> None:
        self.codec = codec

    def dump(self, value: Any, what: str) -> Any:
        try:
            return value if self.codec is None or value is msgspec.UNSET else self.codec.encode(value)
        except ValueError as error:
            raise StoreError(f"{what} cannot be stored: {error}.") from error

    def load(self, stored: Any, what: str) -> Any:
        try:
            return stored if self.codec is None else self.codec.decode(stored)
        except ValueError as error:
            raise StoreError(f"The session has {what} that cannot be read: {error}.") from error

    def dump_keys(self, values: dict[str, Any], source: str) -> dict[str, Any]:
        if self.codec is None:
            return values
        return {key: self.dump(value, f"{key!r} from {source}") for key, value in values.items()}

    def load_keys(self, stored: dict[str, Any], source: str) -> dict[str, Any]:
        if self.codec is None:
            return stored
        return {key: self.load(value, f"a {key!r} from {source}") for key, value in stored.items()}


def _is_model(kind: type) -> bool:
    return "pydantic" in sys.modules and issubclass(kind, sys.modules["pydantic"].BaseModel)


def _has_fields(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or issubclass(kind, msgspec.Struct) or hasattr(kind, "_asdict")


def _take_apart(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, msgspec.Struct):
        names, defaults = value.__struct_fields__, type(value).__struct_defaults__
        usual = dict(zip(reversed(names), reversed(defaults), strict=False))
        return {n: item for n in names if (item := getattr(value, n)) is not usual.get(n, msgspec.UNSET)}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(value._asdict() if hasattr(value, "_asdict") else value)


def _put_together(kind: Any, fields: Any) -> Any:
    """Validators and `__post_init__` have already run once on these values, and do not run again."""
    if issubclass(kind, Enum):
        return kind(fields)
    if _is_model(kind):
        return kind.model_construct(**fields)
    if not dataclasses.is_dataclass(kind):
        return kind(**fields)
    value = object.__new__(kind)  # type: ignore[arg-type]
    for name, item in fields.items():
        object.__setattr__(value, name, item)
    return value


def to_json(value: Any, depth: int = 0) -> Any:
    """Any value as plain JSON data, for showing. There is no way back."""
    if value is None or type(value) in (bool, int) or (type(value) is float and math.isfinite(value)):
        return value
    if depth > _MAX_SHOWN_DEPTH:
        return "…"
    if isinstance(value, dict):
        return {to_json(to_text(key)): to_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [to_json(item, depth + 1) for item in value]
    if _is_model(type(value)) or _has_fields(type(value)):
        return to_json(_take_apart(value), depth + 1)
    # Turning a generator or a file into text would use it up.
    return redact(storable(repr(value) if isinstance(value, Iterator) else to_text(value)))
