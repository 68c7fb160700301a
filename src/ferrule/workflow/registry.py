"""The types of node that a workflow can name. A file finds them here and nowhere else."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypedDict, TypeVar, Unpack, get_type_hints, overload

from ferrule.errors import ConfigError, refuse_unknown
from ferrule.graph.functions import resolve_hint
from ferrule.graph.plan import check_node_name
from ferrule.graph.scheduler import NodeAttempt
from ferrule.runtime.signatures import inspect_signature
from ferrule.tools.context import RunContext, is_context
from ferrule.tools.docstring import read_docstring
from ferrule.workflow.cautions import Caution
from ferrule.workflow.ports import NO_DEFAULT, Port

F = TypeVar("F", bound=Callable[..., Any])

Check = Callable[[Mapping[str, Any], Collection[str]], Iterable[tuple[str, str]]]
"""From a node's values and its connected ports to (port, message) pairs."""

Feeds = Mapping[str, Collection[str]]
"""For each connected port, the types of the outputs that feed it."""


class NodeOptions(TypedDict, total=False):
    name: str
    category: str
    output: str
    """The name of its one output. A function that returns a TypedDict has an output for each key instead."""
    idempotent: bool
    """It may run again, unasked, after a crash."""


class Signature(NamedTuple):
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    single: str | None = None
    """The port that gets what the function returns. None where it returns a dict of outputs."""
    injected: Mapping[str, type] = {}


@dataclass
class NodeType:
    name: str
    category: str
    description: str
    function: Callable[..., Any] = field(repr=False)
    read_signature: Callable[[], Signature] = field(repr=False)
    idempotent: bool = False
    check: Check | None = field(default=None, repr=False)
    cautions: Callable[[Mapping[str, Any], Collection[str]], Iterable[Caution]] | None = field(
        default=None, repr=False
    )
    warnings: Callable[[Mapping[str, Any], Feeds], Iterable[tuple[str, str]]] | None = field(
        default=None, repr=False
    )

    @cached_property
    def signature(self) -> Signature:
        return self.read_signature()

    @property
    def inputs(self) -> dict[str, Port]:
        return self.signature.inputs

    @property
    def outputs(self) -> dict[str, Port]:
        return self.signature.outputs

    def input(self, name: str) -> Port | None:
        return self.inputs.get(name) or next((p for p in self.inputs.values() if name in p.aliases), None)

    def describe(self) -> dict[str, Any]:
        """JSON data, from which an editor can draw the node and its form."""
        return {
            "name": self.name,
            "category": self.category,
            "description": self.description,
            "idempotent": self.idempotent,
            "inputs": [port.describe() for port in self.inputs.values()],
            "outputs": [port.describe() for port in self.outputs.values()],
        }


_types: dict[str, NodeType] = {}


def node_types() -> dict[str, NodeType]:
    """By name: the built-in ones, then those that `@node` has added."""
    return dict(_types)


def type_name(written: str) -> str:
    """The registered name for one such as "Text Input" or "json_input". Any other stays as it is."""
    if written in _types:
        return written
    alike = [name for name in _types if _letters(name) == _letters(written)]
    return alike[0] if len(alike) == 1 else written


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def register(kind: NodeType) -> None:
    """A module may define its node again, as a notebook does. It may not take another module's name."""
    known = _types.get(check_node_name(kind.name))
    if known and known.function.__module__ != kind.function.__module__:
        raise ConfigError(f"There is already a node type {kind.name!r}. Choose another with @node(name=...).")
    _types[kind.name] = kind


def from_function(function: Callable[..., Any], options: NodeOptions) -> NodeType:
    summary = read_docstring(function.__doc__, ())[0].partition("\n\n")[0]
    return NodeType(
        options.get("name") or getattr(function, "__name__", ""),
        options.get("category", "Custom"),
        " ".join(summary.split()),
        function,
        lambda: _read_signature(function, options.get("output")),
        options.get("idempotent", False),
    )


def built_in(
    name: str, category: str, output: str = "", check: Check | None = None, **more_checks: Any
) -> Callable[[F], F]:
    """Its ports are read when first wanted, so that importing stays cheap."""

    def add(function: F) -> F:
        kind = from_function(
            function, {"name": name, "category": category, "output": output, "idempotent": True}
        )
        register(replace(kind, check=check, **more_checks))
        return function

    return add


@overload
def node(function: F, /, **options: Unpack[NodeOptions]) -> F: ...
@overload
def node(**options: Unpack[NodeOptions]) -> Callable[[F], F]: ...
def node(function: Any = None, /, **options: Unpack[NodeOptions]) -> Any:
    """Make a node type of a typed function, sync or async. Its parameters are the inputs. It stays a function."""
    refuse_unknown("@node", options, NodeOptions.__optional_keys__)
    if function is None:
        return lambda function: node(function, **options)
    if not callable(function):
        raise ConfigError(
            f"@node takes a function, not {function!r}. To name the node, write @node(name=...)."
        )
    kind = from_function(function, options)
    kind.signature  # noqa: B018 (a mistake in it should show here)
    register(kind)
    return function


def _read_signature(function: Callable[..., Any], output: str | None) -> Signature:
    signature = inspect_signature(function)
    _, notes = read_docstring(function.__doc__, signature.parameters)
    inputs, injected = {}, {}
    for name, parameter in signature.parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ConfigError(f"{parameter} of {function.__name__} cannot be a port. Use named parameters.")
        hint = (
            Any if parameter.annotation is parameter.empty else resolve_hint(function, parameter.annotation)
        )
        if hint is NodeAttempt or is_context(hint):
            injected[name] = hint if hint is NodeAttempt else RunContext
        else:
            default = NO_DEFAULT if parameter.default is parameter.empty else parameter.default
            inputs[name] = Port(name, hint, default, notes.get(name, ""))
    returns = signature.return_annotation
    returns = Any if returns is signature.empty else resolve_hint(function, returns)
    if hasattr(returns, "__required_keys__") and not output:
        hints = get_type_hints(returns, include_extras=True)
        return Signature(
            inputs, {name: Port(name, hint, None) for name, hint in hints.items()}, None, injected
        )
    output = output or "output"
    return Signature(inputs, {output: Port(output, returns, None)}, output, injected)
