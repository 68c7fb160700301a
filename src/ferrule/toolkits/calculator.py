"""Arithmetic, exact wherever the numbers allow: 0.1 + 0.2 is 0.3."""

import ast
import math
import operator
import re
import unicodedata
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from typing import Annotated, Any, Unpack

from pydantic import WithJsonSchema

from ferrule.errors import ToolError
from ferrule.text.safe import one_line
from ferrule.tools import Toolkit, tool
from ferrule.tools.toolkit import ToolkitOptions

MAX_EXPRESSION_CHARS = 1000
MAX_DIGITS = 1000
_MAX_BITS = int(MAX_DIGITS * math.log2(10))
_SHOWN = Context(prec=15)

# Whole numbers stay integers, since a float would round the large ones.
Number = Annotated[int | float, WithJsonSchema({"type": "number"})]


class CalculatorTools(Toolkit):
    def __init__(self, **options: Unpack[ToolkitOptions]) -> None:
        super().__init__("calculator", **options)

    @tool(read_only=True)
    async def add(self, a: Number, b: Number) -> int | Decimal:
        """Add two numbers: a + b."""
        return _shown(_exact(a) + _exact(b))

    @tool(read_only=True)
    async def subtract(self, a: Number, b: Number) -> int | Decimal:
        """Subtract one number from another: a - b."""
        return _shown(_exact(a) - _exact(b))

    @tool(read_only=True)
    async def multiply(self, a: Number, b: Number) -> int | Decimal:
        """Multiply two numbers: a * b."""
        return _shown(_exact(a) * _exact(b))

    @tool(read_only=True)
    async def divide(self, a: Number, b: Number) -> int | Decimal:
        """Divide one number by another: a / b."""
        return _shown(_operate(operator.truediv, _exact(a), _exact(b)))

    @tool(read_only=True)
    async def calculate(self, expression: str) -> int | Decimal:
        """Work out an expression with + - * / ^, brackets, sqrt and percentages, such as 20% of 50."""
        if len(expression) > MAX_EXPRESSION_CHARS:
            raise ToolError(
                f"The expression is over {MAX_EXPRESSION_CHARS} characters. Work it out in parts."
            )
        try:
            return _shown(_evaluate(ast.parse(_as_python(expression), mode="eval").body))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise ToolError(f"{one_line(expression)!r} is not an arithmetic expression. {_ALLOWED}") from None


def _exact(number: float) -> Fraction:
    if isinstance(number, float) and not math.isfinite(number):
        raise ToolError("A number is infinite, undefined or too large. Use finite numbers.")
    return _bounded(Fraction(repr(number) if isinstance(number, float) else number))


def _bounded(value: Fraction) -> Fraction:
    if max(value.numerator.bit_length(), value.denominator.bit_length()) <= _MAX_BITS:
        return value
    if value.numerator.bit_length() - value.denominator.bit_length() > 1000:
        raise _too_large()
    return Fraction(repr(float(value)))


def _too_large() -> ToolError:
    return ToolError(f"The result is too large: over {MAX_DIGITS} digits, or 300 when it is not whole.")


def _shown(value: Fraction) -> int | Decimal:
    if _bounded(value).denominator == 1:
        return _bounded(value).numerator
    whole_digits = len(str(abs(int(value))))
    context = _SHOWN if whole_digits < 13 else Context(prec=whole_digits + 2)
    return Decimal(f"{context.divide(value.numerator, value.denominator).normalize(context):f}")


def _power(base: Fraction, exponent: Fraction) -> Fraction | float:
    size = max(base.numerator.bit_length(), base.denominator.bit_length()) - 1
    if exponent.denominator == 1 and size * abs(exponent) <= _MAX_BITS:
        return base**exponent.numerator
    return math.pow(base, exponent)


def _round(value: Fraction, places: Fraction = Fraction(0)) -> Fraction:
    """Halves go up, as people expect, where Python's go to the even digit."""
    unit = Fraction(10) ** -max(min(int(places), 100), -100)
    return math.floor(abs(value) / unit + Fraction(1, 2)) * unit * (1 if value >= 0 else -1)


_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in "sqrt exp log log2 log10 sin cos tan floor ceil".split()},  # noqa: SIM905
    "ln": math.log,
    "abs": abs,
    "min": min,
    "max": max,
    "round": _round,
    "pow": _power,
    "percent": lambda value: value / 100,
}
_CONSTANTS = {"pi": math.pi, "e": math.e}
_ALLOWED = f"Use numbers, + - * / // % ^, brackets, pi, e and these functions: {', '.join(_FUNCTIONS)}."

_SUPERSCRIPTS = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_SYMBOLS = str.maketrans(
    {"×": "*", "·": "*", "÷": "/", "−": "-", "^": "**", "π": "pi", **dict.fromkeys("$€£¥₩")}
)
_THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(?:,\d{3})+(?![\d,])")
# After a number, % is a percentage unless an operand follows, which makes it the remainder.
_PERCENT = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*%(?!\s*[\w(.])")


def _as_python(expression: str) -> str:
    text = _SUPERSCRIPTS.sub(r"^\g<0>", expression)
    text = " ".join(unicodedata.normalize("NFKC", text).translate(_SYMBOLS).lower().split()).removesuffix("=")
    if not re.search(r"(min|max|pow|log|round) ?\(", text):  # There a comma parts arguments.
        text = _THOUSANDS.sub(lambda match: match[0].replace(",", ""), text)
    return _PERCENT.sub(r"percent(\1)", re.sub(r"\bof\b|(?<=\d )x(?= \d)", "*", text)).strip()


def _evaluate(node: ast.AST) -> Fraction:
    match node:
        case ast.Constant(value=int() | float() as number):
            return _exact(number)
        case ast.Name(id=name) if name in _CONSTANTS:
            return _exact(_CONSTANTS[name])
        case ast.BinOp(left, ast.Add() | ast.Sub() as op, ast.Call(ast.Name("percent")) as share) if (
            not _is_percentage(left)
        ):
            # As on a pocket calculator, 200 + 10% is 220.
            whole = _evaluate(left)
            return _operate(_OPERATORS[type(op)], whole, whole * _evaluate(share))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _operate(_OPERATORS[type(op)], _evaluate(left), _evaluate(right))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _operate(_OPERATORS[type(op)], _evaluate(operand))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            return _operate(_FUNCTIONS[name], *map(_evaluate, arguments))
    raise SyntaxError


def _is_percentage(node: ast.AST) -> bool:
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub(), right):
            return _is_percentage(left) and _is_percentage(right)
        case ast.Call(ast.Name("percent")):
            return True
    return False


def _operate(function: Callable[..., Any], *operands: Fraction) -> Fraction:
    try:
        value = function(*operands)
    except ZeroDivisionError:
        raise ToolError("Cannot divide by zero.") from None
    except OverflowError:
        raise _too_large() from None
    except ValueError:
        raise ToolError("The result is not a real number. Check the signs.") from None
    except TypeError:
        raise ToolError("A function got the wrong number of arguments.") from None
    return _bounded(value) if isinstance(value, Fraction) else _exact(value)
