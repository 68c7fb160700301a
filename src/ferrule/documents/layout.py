"""Headings, paragraphs and tables, told from where a page's text stands. A PDF does not mark them.

The text keeps the file's order, which is nearly always the order of reading. So a wrong guess here changes
only the marks between words.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from ferrule.documents.document import markdown_table

_HEADING_SIZE = 1.15  # Of the body's size.
_HEADING_CHARS = 120
_CELL_LINES = 6  # Text that runs longer than this beside other text is a column of the page.
_LINE_GAP = 0.6  # In heights of the line. More than this parts two paragraphs.
_LIST_ITEM = re.compile(r"([-•◦▪*]|\d{1,2}[.)]) ")
_SPLIT_WORD = re.compile(r"\b(\w*)\x02\s*(\w*)")  # PDFium's mark for a hyphen at the end of a line.


class Span(NamedTuple):
    text: str
    left: float
    right: float
    bottom: float
    top: float

    @property
    def height(self) -> float:
        return self.top - self.bottom

    @property
    def middle(self) -> float:
        return (self.top + self.bottom) / 2


Cell = list[Span]
Row = list[Cell]
"""A row of one cell is ordinary text."""


def heading_levels(spans: list[Span]) -> dict[int, int]:
    """The level of each height that is well over the body's."""
    chars = Counter[int]()
    for span in spans:
        chars[round(span.height)] += len(span.text)
    body = max(chars, key=lambda height: chars[height], default=0)
    larger = sorted(
        (height for height in chars if height > max(body * _HEADING_SIZE, body + 1)), reverse=True
    )
    return {height: min(level, 4) for level, height in enumerate(larger, 1)}


def page_markdown(spans: list[Span], levels: dict[int, int]) -> str:
    blocks: list[str] = []
    lines: list[Span] = []
    for is_table, group in groupby(_rows(spans), lambda row: len(row) > 1):
        rows = list(group)
        if is_table and len(rows) > 1:
            blocks += [*_paragraphs(lines, levels), _table(rows)]
            lines = []
        else:
            lines += [line for row in rows for line in _lines(row)]
    return _mend_words("\n\n".join([*blocks, *_paragraphs(lines, levels)]))


def _rows(spans: list[Span]) -> list[Row]:
    rows: list[Row] = []
    for span in spans:
        row = rows[-1] if rows else None
        if row and _is_beside(span, row[-1]):
            _add_cell(rows, span)
        elif row and _is_below(span, row[-1][-1]) and (len(row) == 1 or span.left > _right(row[-2])):
            row[-1].append(span)
        else:
            rows.append([[span]])
    return rows


def _is_beside(span: Span, cell: Cell) -> bool:
    last = cell[-1]
    return span.left > last.right and last.bottom - 1 < span.top < last.top + _CELL_LINES * 1.3 * last.height


def _is_below(span: Span, above: Span) -> bool:
    return span.middle < above.bottom and above.bottom - span.top < _LINE_GAP * min(span.height, above.height)


def _add_cell(rows: list[Row], span: Span) -> None:
    """Of the lines before `span`, those that are wholly above it may belong to an earlier row, or to none."""
    row, cell = rows[-1], rows[-1][-1]
    above = sum(line.middle > span.top + line.height / 4 for line in cell[:-1])
    starts_level = len(row) == 1 or all(abs(other[0].top - cell[0].top) < 1 for other in row)
    if above and starts_level:
        row[-1] = cell[:above]
        rows.append([cell[above:]])
    rows[-1].append([span])


def _right(cell: Cell) -> float:
    return max(span.right for span in cell)


def _lines(row: Row) -> list[Span]:
    if all(len(cell) == 1 for cell in row):
        return [row[0][0]._replace(text=" ".join(span.text for [span] in row), right=row[-1][0].right)]
    return [span for cell in row for span in cell]


def _table(rows: list[Row]) -> str:
    """The row with the most cells gives the columns. Each cell goes to the nearest that is still free."""
    edges = [[(min(span.left for span in cell), _right(cell)) for cell in row] for row in rows]
    width = max(map(len, edges))
    full = zip(*(row for row in edges if len(row) == width), strict=True)
    columns = [(min(left for left, _ in column), max(right for _, right in column)) for column in full]
    table = []
    for row, places in zip(rows, edges, strict=True):
        texts, column = [""] * width, -1
        for at, (cell, (left, right)) in enumerate(zip(row, places, strict=True)):
            free = range(column + 1, width - (len(row) - at) + 1)
            column = max(free, key=lambda one: min(right, columns[one][1]) - max(left, columns[one][0]))
            texts[column] = " ".join(span.text for span in cell)
        table.append(texts)
    return markdown_table(table)


def _paragraphs(lines: list[Span], levels: dict[int, int]) -> Iterator[str]:
    """A paragraph is one line of Markdown where its text ran to the margin, so that a search finds any phrase."""
    starts = [
        0,
        *(at for at, (a, b) in enumerate(pairwise(lines), 1) if not _goes_on(a, b, levels)),
        len(lines),
    ]
    for start, end in pairwise(starts if lines else ()):
        paragraph = lines[start:end]
        margin = _right(paragraph)
        text = paragraph[0].text + "".join(_joint(a, b, margin) + b.text for a, b in pairwise(paragraph))
        level = levels.get(round(paragraph[0].height))
        yield f"{'#' * level} {' '.join(text.split())}" if level and len(text) <= _HEADING_CHARS else text


def _goes_on(above: Span, below: Span, levels: dict[int, int]) -> bool:
    return _is_below(below, above) and levels.get(round(above.height)) == levels.get(round(below.height))


def _joint(above: Span, below: Span, margin: float) -> str:
    letter = (below.right - below.left) / len(below.text or " ")
    first_word = 2 if _is_unspaced(below.text[:1]) else len(below.text.partition(" ")[0]) + 3
    is_wrapped = above.right + first_word * letter > margin and above.right - above.left > 12 * above.height
    if not is_wrapped or _LIST_ITEM.match(below.text):
        return "\n"
    return "" if _is_unspaced(above.text[-1:]) and _is_unspaced(below.text[:1]) else " "


def _is_unspaced(letter: str) -> bool:
    return "\u2e80" <= letter <= "\u9fff" or "\uff00" <= letter <= "\uffef" or "\u0e00" <= letter <= "\u0eff"


def _mend_words(text: str) -> str:
    """A hyphen at the end of a line stays if the page has the word with a hyphen elsewhere, or a capital follows."""

    def mend(split: re.Match[str]) -> str:
        whole = f"{split[1]}-{split[2]}"
        return whole if whole in text or not split[2][:1].islower() else split[1] + split[2]

    return _SPLIT_WORD.sub(mend, text) if "\x02" in text else text
