"""PowerPoint: each slide is a page, with its tables, the data of its charts, and its speaker's notes."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from lxml import etree  # type: ignore[import-untyped]
from pptx.chart.chart import Chart
from pptx.oxml import parse_xml
from pptx.oxml.ns import qn
from pptx.package import Package
from pptx.shapes.group import GroupShape

from ferrule.documents.document import DAMAGED, PICTURES_ONLY, Document, Page, markdown_table
from ferrule.documents.equations import equation_text
from ferrule.documents.office import Parts, choose_alternatives, parse

_SLIDE = re.compile(r"ppt/(slides|notesSlides)/[^/]+\.xml")
_EQUATION = "{http://schemas.microsoft.com/office/drawing/2010/main}m"


def read_slides(archive: zipfile.ZipFile) -> Document:
    parts = Parts(archive)
    for name in filter(_SLIDE.fullmatch, parts):
        try:
            parts[name] = _simplified(parts[name])
        except etree.XMLSyntaxError:
            parts[name] = b"<damaged/>"  # So that the library opens the other slides.
    # `pptx.Presentation` refuses a slide show or a template, which differ only in their label.
    main = Package.open(parts.zipped()).main_document_part
    pages = []
    for number, listed in enumerate(main._element.xpath("p:sldIdLst/p:sldId"), 1):
        try:
            pages.append(_page(number, main.related_slide(listed.rId)))
        except (KeyError, AttributeError, etree.XPathError):
            pages.append(Page(number, "", DAMAGED))
    return Document(pages, "slide")


def _simplified(data: bytes) -> bytes:
    """The library skips any shape that holds an equation."""
    choose_alternatives(root := parse(data))
    for equation in list(root.iter(_EQUATION)):
        text = equation_text(equation)
        equation.clear()
        equation.tag = qn("a:r")
        etree.SubElement(equation, qn("a:t")).text = text
    return bytes(etree.tostring(root))


def _page(number: int, slide: Any) -> Page:
    _mark_runs(slide.element)
    title = slide.shapes.title
    heading = " ".join(title.text_frame.text.split()) if title is not None and title.has_text_frame else ""
    parts = [heading and f"# {heading}", *_shapes(shape for shape in slide.shapes if shape != title)]
    for link in slide.part.rels.values():
        if link.reltype.endswith("/diagramData"):  # SmartArt
            parts.append(smart_art_text(link.target_part.blob))
    if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame) and notes.text.strip():
        _mark_runs(slide.notes_slide.element)
        parts.append(f"Notes: {_paragraphs(notes)}")
    if slide.element.get("show") in ("0", "false"):
        parts.append("(This slide is hidden.)")
    text = "\n\n".join(filter(None, parts))
    return Page(number, text, PICTURES_ONLY if not text and slide.element.xpath(".//p:pic") else "")


def _mark_runs(element: Any) -> None:
    """As plain text, ten to the sixth would read 106, and a price that is struck out would stand."""
    for style in element.xpath(".//a:r[normalize-space(a:t)]/a:rPr"):
        run, shift = style.getparent(), style.get("baseline", "0")
        if shift.strip("-0.%"):
            tag = "sub" if shift.startswith("-") else "sup"
            run.text = f"<{tag}>{run.text}</{tag}>"
        if style.get("strike", "noStrike") != "noStrike":
            run.text = f"~~{run.text}~~"


def _shapes(shapes: Any) -> Iterator[str]:
    for shape in sorted(shapes, key=lambda shape: (shape.top or 0, shape.left or 0)):
        if isinstance(shape, GroupShape):
            yield from _shapes(shape.shapes)
        elif shape.has_text_frame:
            yield _paragraphs(shape.text_frame)
        elif getattr(shape, "has_table", False):
            yield _table(shape.table)
        elif getattr(shape, "has_chart", False):
            yield from _chart(shape.chart)


def _paragraphs(frame: Any) -> str:
    lines = ("  " * paragraph.level + paragraph.text.replace("\v", "\n") for paragraph in frame.paragraphs)
    return "\n".join(line for line in lines if line.strip())


def _table(table: Any) -> str:
    rows = [[cell.text for cell in row.cells] for row in table.rows]
    for at, row in enumerate(table.rows):
        for column, cell in enumerate(row.cells):
            for below in rows[at + 1 : at + cell.span_height] if cell.is_merge_origin else ():
                below[column] = cell.text
    return markdown_table(rows)


def smart_art_text(data: bytes) -> str:
    return "\n".join(f"- {run.text}" for run in parse_xml(data).iter(qn("a:t")))


def chart_text(data: bytes) -> str:
    return "\n\n".join(_chart(Chart(parse_xml(data), None)))  # type: ignore[no-untyped-call]


def _chart(chart: Any) -> Iterator[str]:
    if chart.has_title:
        yield _paragraphs(chart.chart_title.text_frame)
    with suppress(ValueError, NotImplementedError):  # The library knows only the common kinds of chart.
        for plot in chart.plots:
            values = [
                [one.name, *("" if v is None else f"{v:.15g}" for v in one.values)] for one in plot.series
            ]
            yield markdown_table([["", *plot.categories], *values])
