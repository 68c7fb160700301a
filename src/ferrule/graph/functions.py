"""Reading a user's node or router: what it takes and returns."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, get_args, get_origin

from ferrule.errors import ConfigError
from ferrule.runtime.signatures import inspect_signature
from ferrule.tools.context import RunContext, is_context


def resolve_hint(function: Any, hint: Any) -> Any:
    """One annotation at a time, so that a name which cannot be found loses only its own."""
    if not isinstance(hint, str):
        return hint
    try:
        return eval(hint, getattr(inspect.unwrap(function), "__globals__", {}))  # As typing does.
    except Exception:
        return RunContext if re.search(r"\bRunContext\b", hint) else Any


class Function:
    def __init__(self, function: Callable[..., Any], what: str) -> None:
        if not callable(function):
            raise ConfigError(f"{what} must be a function, not {function!r}.")
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self.takes: Any = None
        self.returns: Any = None
        self._context = self._config = ""
        try:
            signature = inspect_signature(function)
        except ValueError:
            return
        parameters = list(signature.parameters.values())
        for parameter in parameters[1:]:
            hint = resolve_hint(function, parameter.annotation)
            if is_context(hint):
                self._context = parameter.name
            elif parameter.name == "config":
                self._config = parameter.name
        try:
            signature.bind(None, **dict.fromkeys(filter(None, (self._context, self._config))))
        except TypeError:
            raise ConfigError(
                f"{what} must take the state, and after it at most a RunContext and a parameter named config."
            ) from None
        self.takes = resolve_hint(function, parameters[0].annotation)
        self.returns = resolve_hint(function, signature.return_annotation)

    @property
    def takes_context(self) -> bool:
        return bool(self._context)

    def bound(self, context: Callable[[], RunContext], config: Mapping[str, Any]) -> Callable[[Any], Any]:
        if not (self._context or self._config):
            return self.function
        extras: dict[str, Any] = {self._context: context()} if self._context else {}
        if self._config:
            extras[self._config] = {"configurable": {}, **config}
        return partial(self.function, **extras)


def literals(hint: Any) -> list[Any]:
    """The values of every `Literal` in an annotation."""
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    return [value for argument in get_args(hint) for value in literals(argument)]
