"""The equations of Word and PowerPoint, as text."""

from typing import Any

from ferrule.documents.formulas import Formula, linear

M = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"
# The MathML element that has the same parts, and those parts in its order.
_AS_MATHML = {
    "f": ("mfrac", "num den"),
    "sSup": ("msup", "e sup"),
    "sSub": ("msub", "e sub"),
    "sSubSup": ("msubsup", "e sub sup"),
    "rad": ("mroot", "e deg"),
}


def equation_text(element: Any) -> str:
    return linear(_formula(element))


def _formula(element: Any) -> Formula:
    tag = element.tag.removeprefix(M)
    parts = (
        {child.tag.removeprefix(M): _formula(child) for child in element.iterchildren(f"{M}*")}
        if tag in _AS_MATHML or tag == "nary"
        else {}
    )

    def setting(name: str, default: str) -> str:
        found = element.find(f"{M}{tag}Pr/{M}{name}")
        return default if found is None else str(found.get(f"{M}val", default))

    if tag in _AS_MATHML:
        kind, order = _AS_MATHML[tag]
        return Formula(kind, [parts.get(name, "") for name in order.split()])
    if tag == "nary":
        sign = Formula("msubsup", [setting("chr", "∫"), parts.get("sub", ""), parts.get("sup", "")])
        return Formula("mrow", [sign, " ", parts.get("e", "")])
    inner: list[Formula | str] = [_formula(child) for child in element.iterchildren(f"{M}*")]
    if tag == "d":
        return Formula("mrow", [setting("begChr", "("), *inner, setting("endChr", ")")])
    kind = {"m": "mtable", "mr": "mtr"}.get(tag, "mrow")
    return Formula(kind, [element.text or ""] if tag == "t" else inner)
