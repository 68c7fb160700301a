"""Formulas on one line, with brackets where the layout showed what belongs together: (a+b)/(2c)."""

import re
from typing import NamedTuple

_ATOM = re.compile(r"[\d.]+|.|\([^()]*\)")
_SCRIPTS = {"msub": "_", "munder": "_", "msup": "^", "mover": "^", "msubsup": "_^", "munderover": "_^"}
_UNSEEN = ("annotation", "annotation-xml", "mphantom")
_INVISIBLE_OPERATORS = str.maketrans({"\u2061": " ", "\u2062": "", "\u2063": ",", "\u2064": "+"})


class Formula(NamedTuple):
    tag: str
    """A MathML element's."""
    parts: "list[Formula | str]"


def linear(formula: Formula | str) -> str:
    if isinstance(formula, str):
        return formula.translate(_INVISIBLE_OPERATORS)
    tag, parts = formula.tag, [linear(part) for part in formula.parts]
    if tag == "mfrac" and len(parts) == 2:
        return f"{_grouped(parts[0])}/{_grouped(parts[1])}"
    if tag in _SCRIPTS and parts:
        scripts = (
            mark + _grouped(part) for mark, part in zip(_SCRIPTS[tag], parts[1:], strict=False) if part
        )
        return _grouped(parts[0]) + "".join(scripts)
    if tag == "mroot" and len(parts) == 2 and parts[1]:
        return f"{_grouped(parts[0])}^(1/{_grouped(parts[1])})"
    if tag in ("msqrt", "mroot"):
        return f"sqrt({''.join(parts)})"
    if tag in ("mtable", "mtr", "mfenced"):
        return ("({})" if tag == "mfenced" else "[{}]").format(", ".join(filter(None, parts)))
    return "" if tag in _UNSEEN else _in_a_row(formula.parts, parts)


def _in_a_row(formulas: list[Formula | str], parts: list[str]) -> str:
    """Without brackets or a space, what follows a fraction or an exponent would read as part of it."""
    row = ""
    for formula, part, following in zip(formulas, parts, [*parts[1:], ""], strict=False):
        tag = "" if isinstance(formula, str) else formula.tag
        joins = following[:1].isalnum() or following[:1] == "("
        if tag == "mfrac" and (joins or row[-1:].isalnum()):
            part = f"({part})"
        row += f"{part} " if tag in _SCRIPTS and joins else part
    return row


def _grouped(text: str) -> str:
    return text if not text or _ATOM.fullmatch(text) else f"({text})"
