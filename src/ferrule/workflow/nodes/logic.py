"""Branches and loops. A node whose input never comes is skipped, and so are those that depend on it."""

from typing import Annotated, Any, Literal, TypedDict

from ferrule.errors import ConfigError
from ferrule.text.safe import one_line
from ferrule.text.values import to_text
from ferrule.workflow.ports import PortOptions
from ferrule.workflow.registry import built_in

FOR_EACH, COLLECT = "ForEach", "Collect"

Test = Literal["is_true", "equals", "contains", "greater_than", "less_than"]


class Branches(TypedDict, total=False):
    then: Any
    otherwise: Any


class Chosen(TypedDict, total=False):
    value: Any


class Items(TypedDict):
    item: Any
    index: int


@built_in("IfElse", "Logic")
def if_else(
    condition: Annotated[Any, PortOptions("What is tested.")],
    test: Annotated[Test, PortOptions("Text is compared without case or surrounding spaces.")] = "is_true",
    operand: Annotated[Any, PortOptions("What the condition is compared with.")] = None,
    value: Annotated[Any, PortOptions("What is passed on. Left out, the condition.")] = None,
) -> Branches:
    """Passes a value to one of two branches. The nodes on the other are skipped."""
    value = condition if value is None else value
    return {"then": value} if _holds(condition, test, operand) else {"otherwise": value}


def _holds(condition: Any, test: Test, operand: Any) -> bool:
    if test == "is_true":
        return bool(condition) and _folded(condition).rstrip(".!") not in ("", "false", "no", "0")
    if test == "equals":
        return bool(condition == operand) or _folded(condition) == _folded(operand)
    if test == "contains":
        if isinstance(condition, list | dict):
            return any(_holds(item, "equals", operand) for item in condition)
        return _folded(operand) in _folded(condition)
    left, right = _number(condition), _number(operand)
    return left > right if test == "greater_than" else left < right


def _folded(value: Any) -> str:
    return to_text(value).strip().casefold()


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise ConfigError(
            f"{one_line(repr(value))} is not a number. Compare numbers, or use another test."
        ) from None


@built_in("FirstValue", "Logic")
def first_value(values: Annotated[list[Any], PortOptions(many=True)]) -> Chosen:
    """Joins branches again: passes on the first value that came, in the order of the edges."""
    return {"value": values[0]} if values else {}


@built_in(FOR_EACH, "Logic")
def for_each(items: list[Any]) -> Items:
    """Runs the nodes after it once for each item, side by side, up to a Collect node."""
    # The node's outputs are whole lists, from which each run of a later node gets its own entry.
    return {"item": items, "index": list(range(len(items)))}  # type: ignore[typeddict-item]


@built_in(COLLECT, "Logic", "items")
def collect(item: Any) -> list[Any]:
    """Ends a ForEach: a list of the values that came, in the order of the items."""
    return list(item)
