"""Word, by way of mammoth's HTML. A Word file does not say where its pages break."""

import io
import re
import zipfile
from typing import Any

import mammoth  # type: ignore[import-untyped]
from lxml import etree  # type: ignore[import-untyped]

from ferrule.documents.document import PICTURES_ONLY, Document, Page
from ferrule.documents.formulas import Formula, linear
from ferrule.documents.html import to_markdown

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_M = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"
# Bold and italics would put marks inside the phrases that people search for.
_STYLES = "p[style-name='Title'] => h1:fresh\ncomment-reference => sup\nb =>\ni =>"
# The MathML element that has the same parts, and those parts in its order.
_AS_MATHML = {
    "f": ("mfrac", "num den"),
    "sSup": ("msup", "e sup"),
    "sSub": ("msub", "e sub"),
    "sSubSup": ("msubsup", "e sub sup"),
    "rad": ("mroot", "e deg"),
}
_parser = etree.XMLParser(resolve_entities=False, huge_tree=True)


def read_word(archive: zipfile.ZipFile) -> Document:
    pictures = []

    def leave_out(image: Any) -> list[Any]:
        pictures.append(image)
        return [mammoth.html.text(f"[Picture: {image.alt_text}]")] if image.alt_text else []

    html = mammoth.convert_to_html(
        _with_formulas_as_text(archive),
        style_map=_STYLES,
        convert_image=leave_out,
        include_embedded_style_map=False,
    ).value
    text = "\n\n".join(filter(None, [to_markdown(html, "", limited=False), *_margins(archive)]))
    return Document([Page(None, text, PICTURES_ONLY if pictures and not text else "")])


def _margins(archive: zipfile.ZipFile) -> dict[str, None]:
    """The text of headers and footers, which mammoth leaves out."""
    names = sorted(name for name in archive.namelist() if re.fullmatch(r"word/(header|footer)\d*\.xml", name))
    paragraphs = (
        one for name in names for one in etree.fromstring(archive.read(name), _parser).iter(f"{_W}p")
    )
    runs = ((run.text or " " for run in paragraph.iter(f"{_W}t", f"{_W}tab")) for paragraph in paragraphs)
    return dict.fromkeys("".join(texts).strip() for texts in runs)


def _with_formulas_as_text(archive: zipfile.ZipFile) -> io.BytesIO:
    """A copy without pictures, in which each equation is ordinary text. mammoth would drop it."""
    copy = io.BytesIO()
    with zipfile.ZipFile(copy, "w") as target:
        for name in archive.namelist():
            data = archive.read(name) if name.endswith((".xml", ".rels")) else b""
            if b"oMath" in data:
                root = etree.fromstring(data, _parser)
                for equation in [*root.iter(f"{_M}oMathPara"), *root.iter(f"{_M}oMath")]:
                    run = etree.Element(f"{_W}r")
                    etree.SubElement(run, f"{_W}t").text = linear(_formula(equation))
                    equation.getparent().replace(equation, run)
                data = etree.tostring(root)
            target.writestr(name, data)
    return copy


def _formula(element: Any) -> Formula:
    tag = element.tag.removeprefix(_M)
    parts = (
        {child.tag.removeprefix(_M): _formula(child) for child in element.iterchildren(f"{_M}*")}
        if tag in _AS_MATHML or tag == "nary"
        else {}
    )

    def setting(name: str, default: str) -> str:
        found = element.find(f"{_M}{tag}Pr/{_M}{name}")
        return default if found is None else str(found.get(f"{_M}val", default))

    if tag in _AS_MATHML:
        kind, order = _AS_MATHML[tag]
        return Formula(kind, [parts.get(name, "") for name in order.split()])
    if tag == "nary":
        sign = Formula("msubsup", [setting("chr", "∫"), parts.get("sub", ""), parts.get("sup", "")])
        return Formula("mrow", [sign, " ", parts.get("e", "")])
    inner: list[Formula | str] = [_formula(child) for child in element.iterchildren(f"{_M}*")]
    if tag == "d":
        return Formula("mrow", [setting("begChr", "("), *inner, setting("endChr", ")")])
    kind = {"m": "mtable", "mr": "mtr"}.get(tag, "mrow")
    return Formula(kind, [element.text or ""] if tag == "t" else inner)
