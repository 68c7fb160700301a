"""What openpyxl's streaming reader leaves out of a sheet: hidden rows, merged cells and links."""

import re
import zipfile
from collections import defaultdict
from xml.sax.handler import ContentHandler
from xml.sax.xmlreader import AttributesImpl

from defusedxml import sax  # type: ignore[import-untyped]
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.utils.cell import range_boundaries

_LINK_FORMULA = re.compile(r'HYPERLINK\(\s*"((?:[^"]|"")+)"\s*[,;)]', re.IGNORECASE)


class Layout(ContentHandler):
    """Merges and links stand after the cells in the file, so they take a pass of their own."""

    def __init__(self, archive: zipfile.ZipFile, part: str) -> None:
        self.hidden_rows: set[int] = set()
        self.merges: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        """By the first row: the column, from 0, and the last row."""
        self.links: defaultdict[int, list[tuple[int, str]]] = defaultdict(list)
        """By the row: the column, from 0, and the address."""
        self._row, self._cell = 0, ""
        self._formula: list[str] | None = None
        relations = get_rels_path(part)  # type: ignore[no-untyped-call]
        found = get_dependents(archive, relations) if relations in archive.namelist() else []
        self._addresses = {relation.Id: relation.Target for relation in found}
        with archive.open(part) as source:
            sax.parse(source, self)

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        match name.rpartition(":")[2]:
            case "c":
                self._cell = attrs.get("r", "")
            case "f":
                self._formula = []
            case "row":
                self._row = int(float(attrs.get("r") or self._row + 1))
                if attrs.get("hidden") in ("1", "true"):
                    self.hidden_rows.add(self._row)
            case "mergeCell":
                column, first, last = _span(attrs["ref"])
                if last > first:
                    self.merges[first].append((column, last))
            case "hyperlink":
                relation = next((value for key, value in attrs.items() if key.endswith(":id")), None)
                if address := self._addresses.get(relation):
                    place = attrs.get("location")
                    self._link(attrs["ref"], f"{address}#{place}" if place else address)

    def characters(self, content: str) -> None:
        if self._formula is not None:
            self._formula.append(content)

    def endElement(self, name: str) -> None:
        if self._formula is not None:
            if self._cell and (link := _LINK_FORMULA.match("".join(self._formula))):
                self._link(self._cell, link[1].replace('""', '"'))
            self._formula = None

    def _link(self, cells: str, address: str) -> None:
        column, first, last = _span(cells)
        for row in range(first, min(last, self._row) + 1):
            self.links[row].append((column, address))


def _span(cells: str) -> tuple[int, int, int]:
    column, first, _, last = range_boundaries(cells)
    return (column or 1) - 1, first or 1, last or 1
