"""Whether a column of text holds numbers or dates, judged from all its cells. What is in doubt stays text."""

import datetime
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ferrule.documents.tables.doubts import MISSING
from ferrule.documents.tables.numbers import Number, read_number
from ferrule.text.safe import one_line

_PLAIN = re.compile(r"-?(?:0|[1-9][0-9]{0,17})")
# 1,234 and 1.234 each have two readings.
_EITHER = re.compile(r"\D*[1-9]\d{0,2}([.,])\d{3}\D*")
_DECIMAL_COMMA = re.compile(
    r"\D*(?:[\d. \u00a0\u202f]*,(?:\d\d?|\d{4,})|0,\d+|.*\d\.\d{3}(?:,\d+|\.\d{3}))\D*"
)
_SWAPPED = str.maketrans(".,", ",.")
_DATE = re.compile(r"(\d{4}|\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d?)\.?")
_NAMED_DATE = re.compile(r"\d\d?[ -][A-Za-z]{3,9}[ -]\d{4}|[A-Za-z]{3,9} \d\d?, \d{4}")
_NAME_OF_A_DATE = re.compile(
    r"date|day\b|datum|fecha|\bdata\b|time|due|born|dob|created|since|start|\bend|[ _](at|on)$|날짜|일자|일시|일$|日",
    re.IGNORECASE,
)
_EXCEL_DAYS = range(10_000, 80_000)  # 1927 to 2119.
_EXCEL_DAY_0 = datetime.date(1899, 12, 30)
_ORDERS = {"year first": (0, 1, 2), "day first": (2, 1, 0), "month first": (2, 0, 1)}


class Column:
    def __init__(self, name: str) -> None:
        self.name = name
        self.type = "TEXT"
        self.marks: set[str] = set()
        """The decimal marks that its numbers surely have."""
        self._numbers = self._dates = self._texts = 0
        self._a_text = self._in_doubt = ""
        self._is_whole = self._may_be_days = True
        self._doubtful_marks: set[str] = set()
        self._a_number = 0
        self._currencies: set[str] = set()
        self._has_percent = False
        self._orders = set(_ORDERS)
        self._swaps = self._are_dates = False

    def see(self, cell: str) -> None:
        cell = cell.strip()
        if _PLAIN.fullmatch(cell):
            self._count_number(int(cell))
        elif number := _number(cell):
            self._see_number(cell, number)
        elif orders := {order for order in _ORDERS if _date(cell, order)} if _is_like_a_date(cell) else None:
            self._dates += 1
            self._orders &= orders
        elif cell.lower() not in MISSING:
            self._texts += 1
            self._a_text = self._a_text or cell

    def _count_number(self, whole_part: int) -> None:
        self._numbers += 1
        self._a_number = whole_part
        self._may_be_days &= whole_part in _EXCEL_DAYS

    def _see_number(self, cell: str, number: Number) -> None:
        self._count_number(int(number.value))
        self._currencies |= {number.currency} - {""}
        self._has_percent |= "%" in cell
        if _EITHER.fullmatch(cell):
            self._in_doubt = cell
            self._doubtful_marks.add("," if "," in cell else ".")
            return
        self._is_whole &= number.value == number.value.to_integral_value() and abs(number.value) < 1 << 63
        if "." in cell or "," in cell:
            self.marks.add("," if _DECIMAL_COMMA.fullmatch(cell) else ".")

    @property
    def has_only_numbers(self) -> bool:
        return bool(self._numbers) and not (self._texts or self._dates)

    def settle(self, decimal_commas: bool | None) -> list[str]:
        """Choose the type, given what the whole table shows. Gives the remarks on that choice."""
        if self._dates and not (self._texts or self._numbers):
            if len(self._orders) == 1:
                self._are_dates = True
                return []
            return [
                f"The dates in {self.name} do not show whether the day or the month is first, so they stay text."
            ]
        if self._dates > self._texts or (self._dates and self._numbers):
            odd = one_line(self._a_text, 30) or self._a_number
            return [
                f"{self.name} stays text, because it mixes dates with {odd!r}. It may sort and compare wrongly."
            ]
        if not self.has_only_numbers:
            odd = one_line(self._a_text, 30)
            is_mostly_numbers = self._numbers > self._texts > 0
            return [
                f"{self.name} stays text, because of {odd!r}. Sums over it may be wrong."
            ] * is_mostly_numbers
        if len(self._currencies) > 1 or (len(self.marks) > 1 and self._in_doubt):
            return [f"{self.name} stays text, because it mixes currencies or decimal marks."]
        self._swaps = bool(self._in_doubt) and (self.marks == {","} if self.marks else bool(decimal_commas))
        has_fractions = self._has_percent or ("," if self._swaps else ".") in self._doubtful_marks
        self.type = "INTEGER" if self._is_whole and not has_fractions else "REAL"
        remarks = [f"{self.name} is in {currency}." for currency in self._currencies]
        if self._has_percent:
            remarks.append(f"In {self.name}, 5% is 0.05.")
        if self._in_doubt and not self.marks and decimal_commas is None:
            remarks.append(f"In {self.name}, {self._in_doubt} is read as {self.value(self._in_doubt)}.")
        if self._may_be_days and _NAME_OF_A_DATE.search(self.name):
            # Nothing in the file tells such a date from an amount, so it is not converted.
            day = _EXCEL_DAY_0 + datetime.timedelta(self._a_number)
            remarks.append(
                f"{self.name} holds numbers that may be Excel's dates: {self._a_number} would be {day}. "
                f"If so, date('{_EXCEL_DAY_0}', x || ' days') gives the date of x."
            )
        return remarks

    def value(self, cell: str) -> Any:
        cell = cell.strip()
        if self.type == "TEXT":
            return _date(cell, *self._orders) if self._are_dates else cell.replace("\xa0", " ") or None
        if _PLAIN.fullmatch(cell):
            return int(cell)
        number = _number(cell.translate(_SWAPPED) if self._swaps and _EITHER.fullmatch(cell) else cell)
        return number and (int if self.type == "INTEGER" else float)(number.value)


def decimal_commas(columns: Iterable[Column]) -> bool | None:
    """None if the table's numbers do not show it."""
    marks = {mark for column in columns if column.has_only_numbers for mark in column.marks}
    return marks == {","} if len(marks) == 1 else None


def _number(cell: str) -> Number | None:
    """A telephone number and a long id only look like numbers. Accountants write -5 as (5) or 5-."""
    if not any(map(str.isdigit, cell[:8])) or re.fullmatch(r"\+[\d ]{8,}|-?\d{19,}", cell):
        return None
    is_negative = cell[0] + cell[-1] == "()" or cell[-1] == "-"
    return read_number(f"-{cell.strip('()-')}" if is_negative else cell)


def _is_like_a_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell) or _NAMED_DATE.fullmatch(cell))


def _date(cell: str, order: str) -> str | None:
    if order == "day first" and _NAMED_DATE.fullmatch(cell):
        for form in ("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"):
            with suppress(ValueError):
                return datetime.datetime.strptime(cell.replace("-", " "), form).date().isoformat()
    if parts := _DATE.fullmatch(cell):
        year, month, day = (parts.group(1, 3, 4)[at] for at in _ORDERS[order])
        # With dots, nobody puts the month first.
        if len(year) == 4 and (order, parts[2]) != ("month first", "."):
            with suppress(ValueError):
                return datetime.date(int(year), int(month), int(day)).isoformat()
    return None
