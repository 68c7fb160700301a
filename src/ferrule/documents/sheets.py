"""Workbooks: each sheet is a page that holds a table."""

import datetime
import io
from itertools import compress, zip_longest
from statistics import median_low

import python_calamine as calamine

from ferrule.documents.document import ENCRYPTED, Document, DocumentError, Page, markdown_table
from ferrule.documents.tables.two_row_header import is_lower_row, joined
from ferrule.documents.tables.workbook import open_sheets
from ferrule.errors import ConfigError

MAX_MERGED_CELLS = 10_000

_SAMPLE_ROWS = 50


def read_sheets(data: bytes) -> Document:
    try:
        book = calamine.load_workbook(io.BytesIO(data))
    except calamine.PasswordError:
        raise DocumentError(ENCRYPTED) from None
    shown, unsaved = _as_shown(data)
    pages = []
    for number, about in enumerate(book.sheets_metadata, 1):
        if about.visible != calamine.SheetVisibleEnum.Visible:
            pages.append(Page(number, f"# {about.name} (hidden)"))
        elif about.typ == calamine.SheetTypeEnum.WorkSheet:
            rows = shown[about.name] if about.name in shown else _rows(book.get_sheet_by_name(about.name))
            unread = "any formula that has no saved value" if about.name in unsaved else ""
            pages.append(Page(number, _sheet_text(about.name, rows), unread))
    return Document(pages, "sheet")


def _as_shown(data: bytes) -> tuple[dict[str, list[list[str]]], set[str]]:
    """An xlsx file's cells with their currencies, per cent and links, which calamine does not give.

    Also the sheets that have formulas with no saved value.
    """
    unsaved: set[str] = set()
    try:
        with open_sheets(io.BytesIO(data), "", None, unsaved.add) as (sheets, hidden):
            return {name: [cells for _, cells in sheets[name]] for name in sheets.keys() - hidden}, unsaved
    except ConfigError:
        return {}, unsaved


def _sheet_text(name: str, rows: list[list[str]]) -> str:
    """Titles above the table become lines of their own, so that the header is the table's first row."""
    rows = [row for row in rows if any(row)]
    titles = _header_at(rows)
    used = [any(column) for column in zip_longest(*rows[titles:])]
    grid = [list(compress(row, used)) for row in rows[titles:]]
    if len(grid) > 2 and is_lower_row(grid[0], grid[1], grid[2:_SAMPLE_ROWS]):
        grid[:2] = [joined(*grid[:2])]  # Only the first row is repeated in each passage of an index.
    table = markdown_table(grid)
    lines = (" ".join(filter(None, row)) for row in rows[:titles])
    return "\n\n".join(filter(None, [f"# {name}", *lines, table]))


def _header_at(rows: list[list[str]]) -> int:
    """An export often starts with a few labels and values, such as its date, which are narrower than its table."""
    widths = [max(at for at, cell in enumerate(row, 1) if cell) for row in rows[:_SAMPLE_ROWS]]
    labels = 2 if widths and median_low(widths) > 3 else 0
    fits = (at for at, row in enumerate(rows) if len(set(row) - {""}) > 1 and any(row[labels:]))
    return next(fits, 0)


def _rows(sheet: calamine.CalamineSheet) -> list[list[str]]:
    rows = [list(map(_text, row)) for row in sheet.to_python()]
    top, left = sheet.start or (0, 0)
    for (first, column), (last, _) in sheet.merged_cell_ranges or ():
        if 0 <= first - top < len(rows) and 0 <= column - left < len(rows[0]):
            for row in rows[first - top + 1 : min(last, first + MAX_MERGED_CELLS) - top + 1]:
                row[column - left] = rows[first - top][column - left]
    return rows


def _text(value: object) -> str:
    match value:
        case bool():
            return str(value).upper()
        case float():
            return f"{value:.15g}"
        case datetime.datetime():
            return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    return str(value).strip()
