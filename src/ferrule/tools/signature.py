"""One resolved signature, which gives both the schema that a model sees and the validator of its calls."""

import functools
import inspect
import sys
import typing
from collections.abc import Callable
from types import FrameType, SimpleNamespace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from ferrule.errors import ConfigError
from ferrule.runtime.signatures import inspect_signature
from ferrule.tools.context import RunContext, is_context
from ferrule.tools.docstring import read_docstring
from ferrule.tools.plain import PlainValidator, is_plain

if TYPE_CHECKING:
    from ferrule.tools.validator import Validator

_STARRED = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Signature:
    """`*args`, `**kwargs`, a partial's bound arguments and a `RunContext` are hidden from the model."""

    def __init__(self, function: Callable[..., Any], *, skip_first: bool = False) -> None:
        target, bound = unwrap(function)
        owner = getattr(target, "__qualname__", type(target).__name__)
        try:
            parameters = list(inspect_signature(function).parameters.values())[skip_first:]
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{owner} has no readable signature. Wrap it in a typed function.") from error
        parameters = [p for p in parameters if p.kind not in _STARRED and p.name not in bound]
        self._positional = [p for p in parameters if p.kind is p.POSITIONAL_ONLY]
        self.context_name: str | None = None
        shown = []
        for parameter in parameters:
            name = parameter.name
            annotation = resolve_annotation(parameter.annotation, target, f"parameter {name!r} of {owner}")
            if is_context(annotation):
                self.context_name = name
            else:
                shown.append(parameter.replace(annotation=annotation))
        validator = _validator_for(shown, owner)
        self.schema, self.check = validator.schema, validator.check
        self.description, notes = read_docstring(inspect.getdoc(target), [p.name for p in shown])
        for name, field in self.schema["properties"].items():
            if name in notes:
                field.setdefault("description", notes[name])
            if (default := validator.shown_default(name)) is not None:
                field["default"] = default

    def call(self, function: Callable[..., Any], arguments: dict[str, Any], context: RunContext) -> Any:
        if self.context_name:
            arguments = {**arguments, self.context_name: context}
        if not self._positional:
            return function(**arguments)
        named = dict(arguments)
        return function(*[named.pop(parameter.name) for parameter in self._positional], **named)


def _validator_for(parameters: list[inspect.Parameter], owner: str) -> "PlainValidator | Validator":
    if all(map(is_plain, parameters)):
        return PlainValidator(parameters, owner)
    from ferrule.tools.validator import Validator

    return Validator(parameters, owner)


def unwrap(function: Callable[..., Any]) -> tuple[Any, set[str]]:
    """The function under any partials and decorators, and the keywords that the partials bind."""
    bound: set[str] = set()
    target: Any = function
    while True:
        if isinstance(target, functools.partial):
            bound.update(target.keywords)
            target = target.func
        elif hasattr(target, "__wrapped__"):
            target = target.__wrapped__
        else:
            return target, bound


def resolve_annotation(annotation: Any, function: Any, what: str) -> Any:
    """Each annotation is resolved alone, so that an error can name it and an unused one cannot fail."""
    if annotation is inspect.Parameter.empty:
        return Any
    if type(annotation) is type:
        return annotation
    code = function if inspect.isroutine(function) or inspect.isclass(function) else type(function).__call__
    scope = getattr(code, "__globals__", None) or vars(sys.modules[code.__module__])
    holder = SimpleNamespace(__annotations__={"value": annotation})
    try:
        try:
            return typing.get_type_hints(holder, scope, {}, include_extras=True)["value"]
        except NameError:
            return typing.get_type_hints(holder, scope, _nearby(function, scope), include_extras=True)[
                "value"
            ]
    except Exception as error:
        raise ConfigError(
            f"The type of {what} cannot be resolved: {error}. "
            "Define or import it before the function, outside `if TYPE_CHECKING:`."
        ) from error


def _nearby(function: Any, scope: dict[str, Any]) -> dict[str, Any]:
    """Names that a postponed annotation may use besides globals: its class's, and enclosing locals."""
    names: dict[str, Any] = {}
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals is scope:
            names = {**frame.f_locals, **names}
        frame = frame.f_back
    for owner in reversed(type(getattr(function, "__self__", None)).__mro__):
        names.update({name: item for name, item in vars(owner).items() if isinstance(item, type)})
    return names


_functions: WeakKeyDictionary[Any, Signature] = WeakKeyDictionary()
_methods: WeakKeyDictionary[Any, Signature] = WeakKeyDictionary()


def signature_of(function: Callable[..., Any], *, skip_first: bool = False) -> Signature:
    """Cached, so that building an agent or a toolkit again costs almost nothing."""
    key = function.__func__ if inspect.ismethod(function) else function
    if not inspect.isfunction(key):
        return Signature(function, skip_first=skip_first)
    cache = _methods if skip_first or key is not function else _functions
    if key not in cache:
        cache[key] = Signature(function, skip_first=skip_first)
    return cache[key]
