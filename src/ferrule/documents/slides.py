"""PowerPoint: each slide is a page, with its tables, the data of its charts, and its speaker's notes."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pptx.oxml import parse_xml
from pptx.oxml.ns import qn
from pptx.package import Package
from pptx.shapes.group import GroupShape

from ferrule.documents.document import PICTURES_ONLY, Document, Page, markdown_table


def read_slides(data: bytes) -> Document:
    # `pptx.Presentation` refuses a slide show or a template, which differ only in their label.
    slides = Package.open(io.BytesIO(data)).main_document_part.presentation.slides
    return Document([_page(number, slide) for number, slide in enumerate(slides, 1)], "slide")


def _page(number: int, slide: Any) -> Page:
    _mark_runs(slide.element)
    title = slide.shapes.title
    heading = " ".join(title.text_frame.text.split()) if title is not None and title.has_text_frame else ""
    parts = [heading and f"# {heading}", *_shapes(shape for shape in slide.shapes if shape != title)]
    for link in slide.part.rels.values():
        if link.reltype.endswith("/diagramData"):  # SmartArt
            parts.append(
                "\n".join(f"- {run.text}" for run in parse_xml(link.target_part.blob).iter(qn("a:t")))
            )
    if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame) and notes.text.strip():
        _mark_runs(slide.notes_slide.element)
        parts.append(f"Notes: {_paragraphs(notes)}")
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


def _chart(chart: Any) -> Iterator[str]:
    if chart.has_title:
        yield _paragraphs(chart.chart_title.text_frame)
    with suppress(ValueError, NotImplementedError):  # The library knows only the common kinds of chart.
        for plot in chart.plots:
            values = [
                [one.name, *("" if v is None else f"{v:.15g}" for v in one.values)] for one in plot.series
            ]
            yield markdown_table([["", *plot.categories], *values])
