"""Tools made from typed functions."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any, Generic, ParamSpec, TypeVar, Unpack, overload

from ferrule.errors import ConfigError
from ferrule.runtime.signatures import inspect_signature
from ferrule.tools.base import Arguments, Tool, ToolOptions
from ferrule.tools.context import RunContext
from ferrule.tools.signature import signature_of, unwrap

P = ParamSpec("P")
R = TypeVar("R")


class FunctionTool(Tool, Generic[P, R]):
    """What `@tool` returns. It can still be called as the plain function, and binds like one in a class."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        **options: Unpack[ToolOptions],
    ) -> None:
        inner = _wrapped_tool(function)
        if inner is not None:
            # Renaming a tool, or binding one of its arguments, must not cost it its approval.
            inherited = inner.options
            if options.keys() & {"read_only", "effects"}:
                del inherited["effects"], inherited["idempotent"]
            options = inherited | options
            name, description = name or inner.name, inner.description if description is None else description
        if isinstance(function, FunctionTool | staticmethod):
            function = function.__wrapped__
        if not callable(function):
            raise ConfigError(
                f"@tool takes a function, not {function!r}. To rename one, write @tool(name=...)."
            )
        target, _ = unwrap(function)
        name = name or getattr(target, "__name__", type(target).__name__)
        if name == "<lambda>":
            raise ConfigError("A lambda has no name for the model to call. Use tool(function, name=...).")
        self.unbound = _awaits_instance(function)
        self.signature = signature_of(function, skip_first=self.unbound)
        description = self.signature.description if description is None else description
        self._describe(name, description, self.signature.schema, function, options)
        self.takes_context = self.signature.context_name is not None
        self.__name__ = name
        self.__wrapped__: Callable[..., Any] = function
        if type(self) is FunctionTool:
            for attribute in ("__doc__", "__module__", "__qualname__", "__annotations__"):
                with suppress(NameError):  # From Python 3.14, reading annotations evaluates them.
                    setattr(self, attribute, getattr(target, attribute, None))

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickled by name, like the function whose place it has taken."""
        name = getattr(self, "__qualname__", None) or ""
        return name if getattr(sys.modules.get(self.__module__), name, None) is self else super().__reduce__()

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.function(*args, **kwargs)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> FunctionTool[..., R]:
        if instance is None or not self.unbound:
            return self
        bound = copy(self)
        bound.function = bound.__wrapped__ = self.function.__get__(instance, owner)
        bound.unbound = False
        return bound

    def _check(self, args: Arguments) -> tuple[Arguments, list[str]]:
        return self.signature.check(args)

    def _call(self, arguments: Arguments, context: RunContext) -> Any:
        return self.signature.call(self.function, arguments, context)


def _wrapped_tool(function: Any) -> Tool | None:
    while function is not None and not isinstance(function, Tool):
        function = function.func if isinstance(function, partial) else getattr(function, "__wrapped__", None)
    return function


def _awaits_instance(function: Callable[..., Any]) -> bool:
    """Whether this is a method still in its class body, whose first parameter is the instance."""
    if not inspect.isfunction(function):
        return False
    scope = function.__qualname__.rpartition(".")[0]
    if not scope or scope.endswith("<locals>"):
        return False
    return next(iter(inspect_signature(function).parameters), None) in ("self", "cls")


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[ToolOptions],
) -> FunctionTool[P, R]: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a tool of a function. Its signature gives the schema, and its docstring the descriptions."""
    if function is None:
        return lambda function: FunctionTool(function, **options)
    return FunctionTool(function, **options)
