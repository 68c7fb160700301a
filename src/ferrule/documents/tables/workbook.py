"""The rows of an xlsx file, as a spreadsheet shows them."""

import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, Any

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL

from ferrule.documents.tables.cell_text import cell_text
from ferrule.documents.tables.sheet_layout import Layout
from ferrule.errors import ConfigError

MAX_UNPACKED_BYTES = 2 << 30


@contextmanager
def open_sheets(
    file: IO[bytes],
    path: str,
    on_hidden: Callable[[str, int], None] | None,
    on_unsaved: Callable[[str], None] | None = None,
) -> Iterator[tuple[dict[str, Iterator[tuple[int, list[str]]]], set[str]]]:
    """Each sheet's rows that are not blank, with their numbers; and the names of the hidden sheets.

    Given `on_hidden`, hidden rows are left out, and it gets their sheet and their count once that is read.
    Given `on_unsaved`, a formula with no saved value is blank instead of an error, and it gets the sheet.
    """

    @cache
    def load(values: bool) -> Any:
        return openpyxl.load_workbook(file, read_only=True, data_only=values, keep_links=False)

    try:
        with zipfile.ZipFile(file) as archive, warnings.catch_warnings():
            if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ConfigError(f"{path} unpacks to over {MAX_UNPACKED_BYTES >> 30} GB. Save it as CSV.")
            warnings.filterwarnings("ignore", module="openpyxl")  # They concern styles and saving.
            sheets = load(True).worksheets
            hidden = {sheet.title for sheet in sheets if sheet.sheet_state != "visible"}

            def shown(sheet: Any) -> Iterator[tuple[int, list[str]]]:
                layout, left_out = Layout(archive, sheet._worksheet_path), 0
                for number, cells in _laid_out(_rows(load, sheet.title, path, on_unsaved), layout):
                    if on_hidden and number in layout.hidden_rows:
                        left_out += 1
                    else:
                        yield number, cells
                if on_hidden and left_out:
                    on_hidden(sheet.title, left_out)

            yield {sheet.title: shown(sheet) for sheet in sheets}, hidden
    except ConfigError:
        raise
    except Exception as error:  # A damaged file can make the library raise nearly anything.
        raise ConfigError(
            f"{path} cannot be read as xlsx ({error}). Save it again as xlsx or CSV."
        ) from error


def _rows(
    load: Callable[[bool], Any], title: str, path: str, on_unsaved: Callable[[str], None] | None
) -> Iterator[tuple[int, list[str]]]:
    def read(values: bool) -> Iterator[tuple[int, Any]]:
        sheet = load(values)[title]
        sheet.reset_dimensions()  # Some programs state a wrong size, which would cut rows off.
        yield from enumerate(sheet.iter_rows(), 1)

    formulas = read(False)
    for number, row in read(True):
        # Only a second reading tells an empty cell from a formula that no spreadsheet has worked out yet.
        blanks = [
            at for at, c in enumerate(row) if c is not EMPTY_CELL and c.value is None and c.data_type == "n"
        ]
        written = next(cells for at, cells in formulas if at == number) if blanks else ()
        for cell in (written[at] for at in blanks if written[at].data_type == "f"):
            if on_unsaved is None:
                raise ConfigError(
                    f"{path}: the formula in {title}!{cell.coordinate} has no saved value. "
                    "Open the file in a spreadsheet program and save it."
                )
            on_unsaved(title)
        cells = [cell_text(cell.value, cell.number_format or "") for cell in row]
        if any(cell.strip() for cell in cells):
            yield number, cells


def _laid_out(rows: Iterator[tuple[int, list[str]]], layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """A link has its address after its text, and a merged cell has its text in each of its rows."""
    merged: dict[int, tuple[int, str]] = {}
    for number, cells in rows:
        for column, address in layout.links.get(number, ()):
            text = cells[column] if column < len(cells) else ""
            if text and text.rstrip("/") != address.removeprefix("mailto:").rstrip("/"):
                cells[column] = f"{text} ({address})"
        merged = {column: span for column, span in merged.items() if span[0] >= number}
        for column, (_, text) in merged.items():
            cells += [""] * (column + 1 - len(cells))
            cells[column] = text
        for column, last in layout.merges.get(number, ()):
            if column < len(cells):
                merged[column] = last, cells[column]
        yield number, cells
