"""Lines of a table that parse without error and are probably not what their author meant as a row."""

import re
from collections.abc import Sequence

from ferrule.documents.tables.columns import fold_text
from ferrule.documents.tables.numbers import read_number
from ferrule.text.safe import one_line

MISSING = {
    *("", "-", "–", "—", "na", "n/a", "nan", "null", "none"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!"),
}
"""What stands for no value, in lower case."""

_TOTAL = re.compile(
    r"(?:(?:grand|sub|overall)[ -]?)?(?:totals?|sum|average|mean)(?: ?\(.*\))?|.{1,30} (?:sub)?total"
    r"|(?:gesamt|zwischen)?summe|gesamt|totale|totaal|total général|итого|всего"
    r"|총? ?합 ?계|총 ?계|소 ?계|총합|평균|[合总總小総] ?[计計]|平均"
)
_UNIT = re.compile(
    r"[(\[].{1,20}[)\]]|units?|in .{1,12}|[%‰$€£¥₩#-]|°[cf]?|[kmµμ]?[glmsvw]|[cdk]m|m[23]|km/h|m/s|kwh|[kmgt]b"
    r"|lbs?|oz|ft|in|h|hrs?|min|sec|hours|minutes|seconds|days|years|pcs|ea|count|percent|stars|points|text"
    r"|usd|eur|gbp|jpy|krw|cny|chf|[ymd]{2,4}(?:[-/.][ymd]{2,4}){2}|[천만]?원|개|명|건|점|万?元|円|个|件|人"
)


def swallowed_rows(lines: Sequence[str], separator: str, width: int) -> bool:
    """Whether the lines of one quoted record were typed as rows, with a quote that is only text.

    Prose in a quoted cell has commas, so outside TSV it takes an inch mark to raise the doubt.
    """
    typed = [line for line in lines if line.strip()]
    if width < 2 or len(typed) < 2:
        return False
    each_is_a_row = all(line.count(separator) == width - 1 for line in typed)
    ends_in_inches = re.search(rf'\d"(?:{re.escape(separator)}|$)', typed[-1]) is not None
    if separator == "\t":
        return each_is_a_row or (ends_in_inches and all("\t" in line.strip() for line in typed))
    return each_is_a_row and ends_in_inches and not any(f"{separator} " in line for line in typed[1:])


def continues_row(previous: Sequence[str], cells: Sequence[str], width: int) -> bool:
    """Whether a short row is the rest of the one before, after a line break that has no quotes around it."""
    if len(cells) >= width:
        # A break in the first cell leaves that cell's start alone on its line.
        return len(previous) == 1 < width and not _id_shape(previous[0])
    if shape := _id_shape(previous[0]):
        return shape != _id_shape(cells[0])
    return len(cells) == 1 or len(previous) + len(cells) - 1 == width


def _id_shape(cell: str) -> str:
    """`A-17` and `B-203` have one shape. Text that is no number, date or code has none."""
    cell = cell.strip()
    is_id = len(cell) <= 40 and " " not in cell and re.search(r"\d", cell)
    return re.sub(r"[^\W_]+", "x", cell) if is_id else ""


def is_units(cells: Sequence[str], header: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """For the first row under the header. It may also be the lower half of a header that has merged cells."""
    filled = {at: fold_text(cell) for at, cell in enumerate(cells) if cell.strip()}
    if len(header) < 2 or not below or any(map(read_number, filled.values())):
        return False
    repeated = [at for at, text in filled.items() if at < len(header) and text == fold_text(header[at])]
    units = [at for at, text in filled.items() if _UNIT.fullmatch(text)]
    if len(repeated) > 1 or (len(units) == len(filled) and all(text[0] in "([" for text in filled.values())):
        return True
    over_numbers = any(holds_numbers(below, at) for at in units if filled[at] != "-")
    return over_numbers and 2 * (len(units) + len(repeated)) > len(filled)


def holds_numbers(rows: Sequence[Sequence[str]], at: int) -> bool:
    cells = [row[at] for row in rows if at < len(row) and row[at].strip()]
    return bool(cells) and all(map(read_number, cells))


class Totals:
    """Finds a row of totals by its label or, where it has none, by its sums."""

    def __init__(self) -> None:
        self._sums: dict[int, float] = {}
        self._rows = 0
        self._always_text: set[int] = set()

    def sees(self, cells: Sequence[str]) -> bool:
        """Give it each row in turn."""
        filled = {at: cell for at, cell in enumerate(cells) if cell.strip()}
        numbers = {at: float(number.value) for at, cell in filled.items() if (number := read_number(cell))}
        texts = [at for at in filled if at not in numbers and filled[at].strip() != "-"]
        if self._rows and len(cells) > 1 and self._is_total(filled, numbers, texts):
            return True
        self._always_text = self._always_text.intersection(texts) if self._rows else set(texts)
        self._rows += 1
        for at, value in numbers.items():
            self._sums[at] = self._sums.get(at, 0.0) + value
        return False

    def _is_total(self, filled: dict[int, str], numbers: dict[int, float], texts: list[int]) -> bool:
        adds_up = [abs(value - self._sums.get(at, 0.0)) < 0.005 for at, value in numbers.items() if value]
        if not texts:
            return self._rows > 1 and bool(self._always_text and adds_up) and all(adds_up)
        label = fold_text(one_line(filled[texts[0]], 60)).strip("*:： ")
        if len(texts) > 1 or not _TOTAL.fullmatch(label):
            return False
        return texts[0] == min(filled) or (self._rows > 1 and any(adds_up))
