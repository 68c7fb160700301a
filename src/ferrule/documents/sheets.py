"""Workbooks: each sheet is a page that holds a table."""

import datetime
import io
from itertools import compress, zip_longest

import python_calamine as calamine

from ferrule.documents.document import ENCRYPTED, Document, DocumentError, Page, markdown_table
from ferrule.documents.tables.workbook import open_sheets
from ferrule.errors import ConfigError

MAX_MERGED_CELLS = 10_000


def read_sheets(data: bytes) -> Document:
    try:
        book = calamine.load_workbook(io.BytesIO(data))
    except calamine.PasswordError:
        raise DocumentError(ENCRYPTED) from None
    shown, unread = _as_shown(data)
    pages = []
    for number, about in enumerate(book.sheets_metadata, 1):
        if about.visible != calamine.SheetVisibleEnum.Visible:
            pages.append(Page(number, f"# {about.name} (hidden)"))
        elif about.typ == calamine.SheetTypeEnum.WorkSheet:
            rows = shown[about.name] if about.name in shown else _rows(book.get_sheet_by_name(about.name))
            pages.append(Page(number, _sheet_text(about.name, rows), unread))
    return Document(pages, "sheet")


def _as_shown(data: bytes) -> tuple[dict[str, list[list[str]]], str]:
    """An xlsx file's cells with their currencies, per cent and links, which calamine does not give."""
    try:
        with open_sheets(io.BytesIO(data), "", None) as (sheets, hidden):
            return {name: [cells for _, cells in sheets[name]] for name in sheets.keys() - hidden}, ""
    except ConfigError as error:
        return {}, "any formula that has no saved value" if "no saved value" in str(error) else ""


def _sheet_text(name: str, rows: list[list[str]]) -> str:
    """Titles above the table become lines of their own, so that the header is the table's first row."""
    rows = [row for row in rows if any(row)]
    titles = next((at for at, row in enumerate(rows) if len(set(row) - {""}) > 1), 0)
    used = [any(column) for column in zip_longest(*rows[titles:])]
    table = markdown_table(list(compress(row, used)) for row in rows[titles:])
    return "\n\n".join(filter(None, [f"# {name}", *(max(row) for row in rows[:titles]), table]))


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
