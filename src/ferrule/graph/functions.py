"""Reading a user's node or router: what it takes, and where it may send the run."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import Any, Literal, get_args, get_origin

from ferrule.errors import ConfigError
from ferrule.runtime.signatures import inspect_signature
from ferrule.tools.context import RunContext

_LOADS_A_NAME = ("LOAD_CONST", "LOAD_GLOBAL", "LOAD_DEREF", "LIST_EXTEND")
"""The last instructions of a text, of a variable from outside the function, and of a list of texts."""


def resolve_hint(function: Any, hint: Any) -> Any:
    """One annotation at a time, so that a name which cannot be found loses only its own."""
    if not isinstance(hint, str):
        return hint
    try:
        return eval(hint, getattr(inspect.unwrap(function), "__globals__", {}))  # As typing does.
    except Exception:
        return RunContext if hint.partition("[")[0].endswith("RunContext") else Any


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
            if (get_origin(hint) or hint) is RunContext:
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

    def bound(self, context: Callable[[], RunContext], config: Mapping[str, Any]) -> Callable[[Any], Any]:
        if not (self._context or self._config):
            return self.function
        extras: dict[str, Any] = {self._context: context()} if self._context else {}
        if self._config:
            extras[self._config] = {"configurable": {}, **config}
        return partial(self.function, **extras)

    @property
    def _bare(self) -> Any:
        return inspect.unwrap(getattr(self.function, "func", self.function))

    def uses(self, name: str) -> bool:
        """Whether its code has this name from outside, such as "Send", also in a comprehension."""
        return any(
            name in (*code.co_names, *code.co_freevars)
            for code in _codes(getattr(self._bare, "__code__", None))
        )

    def computes_result(self) -> bool:
        """Whether it may return anything but a constant, so that `mentions` may have missed a target."""
        code = getattr(self._bare, "__code__", None)
        steps = list(dis.get_instructions(code)) if code else []
        returns = {step.offset for step in steps if step.opname == "RETURN_VALUE"}
        # A value is returned at once, or after a jump from a branch of `x if y else z`.
        return any(
            not _is_constant(steps, at - 1)
            for at, step in enumerate(steps)
            if step.offset in returns or (step.opcode in dis.hasjrel and step.argval in returns)
        )

    def mentions(self) -> set[str]:
        """The texts in the function's code and its constants: a guess at the targets of one that declares none."""
        function = self._bare
        texts = set(_texts(getattr(function, "__code__", None)))
        with suppress(TypeError, ValueError):  # It is no plain function, or a variable is not yet set.
            nonlocals, constants, *_ = inspect.getclosurevars(function)
            texts.update(_texts((*nonlocals.values(), *constants.values(), function.__defaults__)))
        return texts


def _is_constant(steps: list[dis.Instruction], last: int) -> bool:
    if steps[last].opname in ("BUILD_LIST", "BUILD_TUPLE"):
        return all(_is_constant(steps, at) for at in range(last - steps[last].argval, last))
    return steps[last].opname in _LOADS_A_NAME


def _codes(constant: Any) -> Iterator[CodeType]:
    if isinstance(constant, CodeType):
        yield constant
        for inner in constant.co_consts:
            yield from _codes(inner)


def _texts(constant: Any) -> Iterator[str]:
    if isinstance(constant, str):
        yield str.__str__(constant)
    elif isinstance(constant, CodeType | tuple | frozenset):
        for inner in constant.co_consts if isinstance(constant, CodeType) else constant:
            yield from _texts(inner)


def literals(hint: Any) -> list[Any]:
    """The values of every `Literal` in an annotation."""
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    return [value for argument in get_args(hint) for value in literals(argument)]
