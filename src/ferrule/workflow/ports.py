"""Ports: their types, which types connect, and how a value is checked on its way in."""

from __future__ import annotations

import types
from collections import abc
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from ferrule.errors import ConfigError
from ferrule.journal.codec import to_json
from ferrule.text.values import to_text
from ferrule.tools.schema import pydantic_problems, tidy
from ferrule.tools.typeddicts import portable

NO_DEFAULT: Any = object()

_NAMES: dict[Any, str] = {
    str: "text",
    int: "integer",
    float: "number",
    bool: "boolean",
    **dict.fromkeys((dict, abc.Mapping), "object"),
    **dict.fromkeys((list, tuple, set, abc.Sequence, abc.Iterable), "list"),
}
_ALSO_TAKES = {
    "text": {"integer", "number"},
    "number": {"integer"},
    "object": {"schema"},
    "schema": {"object", "text"},
    "ruleset": {"text"},
    "context": {"text", "object"},
}


def can_connect(source: str, target: str) -> bool:
    """Whether an output of one type may feed an input of another. A value of type "any" is checked when it comes."""
    return source == target or "any" in (source, target) or source in _ALSO_TAKES.get(target, ())


@dataclass(frozen=True)
class PortOptions:
    """Goes into `Annotated`, as in `Annotated[str, PortOptions("What to say.", multiline=True)]`."""

    description: str = ""
    multiline: bool = field(default=False, kw_only=True)
    many: bool = field(default=False, kw_only=True)
    """On a `list[X]`: several edges, each with an X, are collected."""
    type: str = field(default="", kw_only=True)
    """A type name in place of the one that follows from the annotation."""
    aliases: tuple[str, ...] = field(default=(), kw_only=True)


class Port:
    def __init__(self, name: str, annotation: Any, default: Any = NO_DEFAULT, description: str = "") -> None:
        while get_origin(annotation) in (Required, NotRequired):
            annotation = get_args(annotation)[0]
        extras = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
        options = next((extra for extra in reversed(extras) if isinstance(extra, PortOptions)), PortOptions())
        self.name, self.annotation = name, annotation
        self.description = options.description or description
        self.multiline, self.many, self.aliases = options.multiline, options.many, options.aliases
        self.required = default is NO_DEFAULT
        self.default = None if self.required else default
        self._item = (*get_args(_bare(annotation)), Any)[0] if self.many else annotation
        item = _bare(self._item)
        self.choices: list[Any] = list(get_args(item)) if get_origin(item) is Literal else []
        self.type = options.type or _type_name(item)

    @cached_property
    def _adapter(self) -> Any:
        from pydantic import ConfigDict, PydanticUserError, TypeAdapter

        try:
            return TypeAdapter(portable(self._item), config=ConfigDict(arbitrary_types_allowed=True))
        except PydanticUserError:  # Models and dataclasses bring their own configuration.
            return TypeAdapter(portable(self._item))

    @cached_property
    def schema(self) -> dict[str, Any]:
        """Of a value, or of one item where the port takes many. Empty where JSON Schema cannot say."""
        from pydantic import PydanticUserError

        try:
            return tidy(self._adapter.json_schema())
        except PydanticUserError:
            return {}

    def items(self, value: Any) -> Sequence[Any]:
        """For a port that takes many: one item, or a list of them."""
        return value if isinstance(value, list | tuple) else [value]

    def read(self, value: Any, *, from_edge: bool = False) -> Any:
        """One value or item as the node will get it. The error never shows the value, which may be a key."""
        from pydantic import ValidationError

        if self.type == "text" and value is not None and (from_edge or type(value) in (int, float)):
            value = to_text(value)
        try:
            return self._adapter.validate_python(value)
        except ValidationError as error:
            problems = "; ".join(pydantic_problems(error)).replace("Value error, ", "")
            raise ConfigError(f"{problems.rstrip('.')}.") from None

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "type": self.type,
            "description": self.description,
            "schema": self.schema,
            "default": to_json(self.default),
            "required": self.required,
            "many": self.many,
            "choices": to_json(self.choices),
            "multiline": self.multiline,
            "aliases": list(self.aliases),
        }


def _bare(annotation: Any) -> Any:
    """Without `Annotated` and `| None`."""
    if get_origin(annotation) is Annotated:
        return _bare(get_args(annotation)[0])
    if get_origin(annotation) in (Union, types.UnionType):
        members = [member for member in get_args(annotation) if member is not type(None)]
        return _bare(members[0]) if len(members) == 1 else Any
    return annotation


def _type_name(annotation: Any) -> str:
    if get_origin(annotation) is Literal:
        return _NAMES.get(type(get_args(annotation)[0]), "any")
    kind = get_origin(annotation) or annotation
    if kind in (Any, object) or not isinstance(kind, type):
        return "any"
    return "object" if hasattr(kind, "__required_keys__") else _NAMES.get(kind, kind.__name__)
