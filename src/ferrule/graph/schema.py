"""A graph's state: its keys, their reducers, and the form in which a node gets it."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections import abc
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin, get_type_hints

from ferrule.errors import ConfigError, suggest
from ferrule.graph.messages import add_messages, with_ids
from ferrule.graph.plan import Update
from ferrule.runtime.signatures import inspect_signature
from ferrule.tools.schema import pydantic_problems, tidy

_CONCRETE: dict[Any, type] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence), list),
    **dict.fromkeys((dict, abc.Mapping, abc.MutableMapping), dict),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), set),
    **{kind: kind for kind in (tuple, frozenset, str, int, float, bool)},
}


def is_schema(kind: Any) -> bool:
    return isinstance(kind, type) and (
        hasattr(kind, "__required_keys__") or hasattr(kind, "model_fields") or dataclasses.is_dataclass(kind)
    )


def fields_of(kind: Any) -> dict[str, Any]:
    if hasattr(kind, "model_fields"):
        return {name: field.rebuild_annotation() for name, field in kind.model_fields.items()}
    try:
        return get_type_hints(kind, include_extras=True)
    except NameError as error:
        raise ConfigError(
            f"The annotations of {kind.__name__} cannot be read: {error}. Define that name at the top of its module."
        ) from error


class StateSchema:
    def __init__(self, kind: Any) -> None:
        self.any_keys = (get_origin(kind) or kind) is dict
        if not self.any_keys and not is_schema(kind):
            raise ConfigError(
                f"{kind!r} cannot be a state. Use a TypedDict, a dataclass, a pydantic model or dict."
            )
        self.kind = kind
        self.keys: dict[str, Any] = {}
        self.reducers: dict[str, Callable[[Any, Any], Any]] = {}
        self._empty: dict[str, Callable[[], Any]] = {}
        self._defaults: dict[str, Callable[[], Any]] = {}
        self.add(kind)

    def add(self, kind: Any) -> None:
        """Take in the keys of a further class: the input's, the output's or one node's."""
        for key, hint in fields_of(kind).items() if is_schema(kind) else ():
            self.keys.setdefault(key, hint)
            base, extras = _unwrap(hint)
            reducer = next((extra for extra in reversed(extras) if callable(extra)), None)
            if reducer is None or key in self.reducers:
                continue
            try:
                with contextlib.suppress(ValueError):  # Some built-in functions have no signature.
                    inspect_signature(reducer).bind(None, None)
            except TypeError:
                raise ConfigError(
                    f"The reducer of {key!r} must take two values: the old and the new."
                ) from None
            self.reducers[key] = reducer
            empty, default = _CONCRETE.get(get_origin(base) or base), _default_of(kind, key)
            if default and (value := default()) is not None and not (empty and value == empty()):
                self._defaults[key] = default
            elif empty:
                self._empty[key] = empty

    def defaults(self) -> Update:
        """Of the keys with a reducer, which starts from there. The class itself fills in the others."""
        return self.read_update({key: default() for key, default in self._defaults.items()}, "A default")

    def json_schema(self, keys: Iterable[str]) -> dict[str, Any]:
        schema: dict[str, Any] = tidy(self._model(keys).model_json_schema())
        return {**schema, "additionalProperties": self.any_keys}

    def typed(self, args: Update) -> Update:
        """JSON data for some keys, as their annotations' types."""
        from pydantic import ValidationError

        keys = [key for key in args if key in self.keys and self.reducers.get(key) is not add_messages]
        try:
            known = self._model(keys).model_validate(args)
        except ValidationError as error:
            raise ConfigError(
                f"The input does not fit the state: {'; '.join(pydantic_problems(error))}."
            ) from None
        return args | {key: getattr(known, key) for key in known.model_fields_set}

    def _model(self, keys: Iterable[str]) -> Any:
        from pydantic import create_model

        from ferrule.tools.typeddicts import portable

        fields: dict[str, Any] = {key: (portable(_unwrap(self.keys[key])[0]), None) for key in keys}
        return create_model("Input", __config__={"arbitrary_types_allowed": True}, **fields)

    def initial(self) -> Update:
        return {key: empty() for key, empty in self._empty.items()}

    def viewer(self, kind: Any = None) -> Callable[[Update], Any]:
        """A function from the values to what a node gets: its own dict, or an instance of `kind`."""
        kind = kind if is_schema(kind) else self.kind
        if not is_schema(kind) or hasattr(kind, "__required_keys__"):
            return dict.copy
        names = fields_of(kind).keys()
        return lambda values: kind(**{key: value for key, value in values.items() if key in names})

    def read_update(self, value: Any, source: str) -> Update:
        """What a node returned, checked. Messages get their ids here, so that a replay finds the same ones."""
        if type(value) is dict or isinstance(value, Mapping):
            update = dict(value)
        elif value is None:
            return {}
        elif is_schema(type(value)):
            # A model's field that was left at None says nothing.
            update = {key: getattr(value, key) for key in fields_of(type(value))}
            given = getattr(value, "model_fields_set", update)
            update = {key: item for key, item in update.items() if item is not None or key in given}
        else:
            raise ConfigError(f"{source} is a {type(value).__name__}. It must be a dict of the state's keys.")
        for key in update:
            if key not in self.keys and not (self.any_keys and isinstance(key, str)):
                raise ConfigError(
                    f"{source} has {key!r}, which is no key of the state. {suggest(str(key), self.keys)}"
                )
            if self.reducers.get(key) is add_messages:
                update[key] = with_ids(update[key])
        return update

    def merge(self, values: Update, writes: Iterable[tuple[str, Update]]) -> Update:
        """The new values of the keys that one step's tasks wrote."""
        changed: Update = {}
        writers: dict[str, str] = {}
        for task, update in writes:
            for key, value in update.items():
                reducer = self.reducers.get(key)
                if reducer is None:
                    if writers.setdefault(key, task) != task:
                        raise ConfigError(
                            f"{writers[key]!r} and {task!r} both wrote {key!r} in one step. Give each its own key, "
                            f"or give the key a reducer, as in {key}: Annotated[list, operator.add]."
                        )
                    changed[key] = value
                elif key not in changed and key not in values:
                    # A reducer that works in place must not change the journal.
                    changed[key] = copy.copy(value)
                else:
                    try:
                        changed[key] = reducer(changed[key] if key in changed else values[key], value)
                    except Exception as error:
                        error.add_note(f"In the reducer of {key!r}, with the value from {task!r}.")
                        raise
        return changed


def _default_of(kind: Any, key: str) -> Callable[[], Any] | None:
    if hasattr(kind, "model_fields"):
        info = kind.model_fields[key]
        is_fixed = not (info.is_required() or info.default_factory_takes_validated_data)
        return partial(info.get_default, call_default_factory=True) if is_fixed else None
    if (field := getattr(kind, "__dataclass_fields__", {}).get(key)) is None:
        return None
    if field.default is not dataclasses.MISSING:
        return lambda: field.default
    return None if field.default_factory is dataclasses.MISSING else field.default_factory


def _unwrap(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    extras: tuple[Any, ...] = ()
    while get_origin(hint) in (Annotated, Required, NotRequired):
        hint, *more = get_args(hint)
        extras += tuple(more)
    return hint, extras
