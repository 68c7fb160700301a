"""mammoth silently drops the elements that it does not know. These functions rewrite them as ones that it does."""

from typing import Any

from lxml import etree  # type: ignore[import-untyped]

from ferrule.documents.equations import M, equation_text
from ferrule.documents.office import choose_alternatives, unwrap
from ferrule.documents.word_numbering import Numbering, W, setting

_OFF = ("", "0", "false", "off")


def simplify(root: Any, numbering: Numbering) -> None:
    choose_alternatives(root)
    for equation in [*root.iter(f"{M}oMathPara"), *root.iter(f"{M}oMath")]:
        equation.getparent().replace(equation, text_run(equation_text(equation)))
    # A field's result, and text that runs from right to left.
    etree.strip_tags(root, f"{W}fldSimple", f"{W}dir", f"{W}bdo")
    for ruby in list(root.iter(f"{W}ruby")):  # Characters with their reading above them.
        unwrap(ruby, ruby.iterfind(f"{W}rubyBase//{W}t"))
    for run in list(root.iter(f"{W}r")):
        _simplify_run(run)
    for row in root.iter(f"{W}tr"):
        if (skipped := setting(row, "trPr/gridBefore")) not in _OFF:
            row.insert(0, cell := etree.Element(f"{W}tc"))
            etree.SubElement(etree.SubElement(cell, f"{W}tcPr"), f"{W}gridSpan", {f"{W}val": skipped})
    for paragraph in root.iter(f"{W}p"):
        if not setting(paragraph, "pPr/rPr/del") and (label := numbering.label(paragraph)):
            _write_number(paragraph, label)


def text_run(text: str) -> Any:
    run = etree.Element(f"{W}r")
    etree.SubElement(run, f"{W}t").text = text
    return run


def _simplify_run(run: Any) -> None:
    if setting(run, "rPr/vanish") not in _OFF:
        run.clear()
    if setting(run, "rPr/dstrike") not in _OFF:
        run.find(f"{W}rPr/{W}dstrike").tag = f"{W}strike"
    for gap in run.iterchildren(f"{W}br", f"{W}cr", f"{W}ptab"):
        # Also a break of page or column, or the words on its two sides would be joined.
        gap.tag = f"{W}tab" if gap.tag == f"{W}ptab" else f"{W}br"
        gap.attrib.clear()
    for drawing in run.findall(f"{W}drawing"):
        while (box := drawing.find(f".//{W}txbxContent")) is not None:
            drawing.addprevious(holder := etree.Element(f"{W}pict"))
            holder.append(box)


def _write_number(paragraph: Any, label: str) -> None:
    """As text, since mammoth's own lists start again at 1 after any other paragraph."""
    properties = paragraph.find(f"{W}pPr")
    etree.strip_elements(properties, f"{W}numPr")
    no_list = etree.SubElement(properties, f"{W}numPr")
    for name in ("ilvl", "numId"):
        etree.SubElement(no_list, W + name, {f"{W}val": "0"})
    properties.addnext(text_run(f"{label} "))
