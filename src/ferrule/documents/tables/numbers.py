"""Numbers as people and models write them: `1,299.50`, `1.299,50 €`, `-$5`, `12%`."""

import math
import re
import unicodedata
from decimal import Decimal
from typing import Any, NamedTuple

_CURRENCY = r"[$¢-¥₠-₿원円元]"
# The first form that fits decides, so 1,299 has a thousands separator and 1.299 a decimal point.
_FORMS = [
    (re.compile(r"(?:0|[1-9]\d*)(?:\.\d+)?(?:e[-+]\d{1,3})?|\.\d+|\d\.\d+e\d{1,3}"), "", "."),
    (re.compile(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?|[1-9]\d?(?:,\d\d)+,\d{3}(?:\.\d+)?"), ",", "."),
    (re.compile(r"[1-9]\d{0,2}(?:[ '’]\d{3})+(?:\.\d+)?"), " '’", "."),
    (re.compile(r"[1-9]\d{0,2}(?:[. ]\d{3})+,\d+|[1-9]\d{0,2}(?:\.\d{3}){2,}"), ". ", ","),
    (re.compile(r"(?:0|[1-9]\d*),\d\d?|0,\d+"), "", ","),
]
_WHOLE = re.compile(rf"([-+]?) ?({_CURRENCY}?) ?([-+]?)([\d.][\d.,'’ e+-]*?) ?(%|{_CURRENCY}?)")
_IN_PROSE = re.compile(r"(?<![A-Za-z\d.,])-?[$¢-¥₠-₿]?\.?\d(?:[\d.,]*\d)?(?:e[-+]\d+)?(?: ?%)?")
_MAX_CHARS = 100


class Number(NamedTuple):
    value: Decimal
    currency: str = ""


def read_number(value: Any) -> Number | None:
    """None for anything but one number. Digits with a leading zero, such as 007, are a code and no number."""
    if isinstance(value, bool):
        return None
    if isinstance(value, int):
        return Number(Decimal(value))
    if isinstance(value, float):
        return Number(Decimal(f"{value:.15g}")) if math.isfinite(value) else None
    if not isinstance(value, str) or len(value) > _MAX_CHARS:
        return None
    match = _WHOLE.fullmatch(_plain(value).strip())
    if match is None or (match[1] and match[3]):
        return None
    digits, unit = match[4], match[5]
    for form, separators, point in _FORMS:
        if form.fullmatch(digits):
            plain = "".join(mark for mark in digits if mark not in separators).replace(point, ".")
            number = Decimal(match[1] + match[3] + plain)
            return Number(number.scaleb(-2)) if unit == "%" else Number(number, match[2] or unit)
    return None


def last_number(text: str) -> Number | None:
    """A worked answer ends with its result."""
    found = _IN_PROSE.findall(_plain(text))
    return read_number(found[-1]) if found else None


def _plain(text: str) -> str:
    """Wide digits and no-break spaces become ordinary ones. A raised digit stays, as 10² is not 102."""
    if text.isascii():
        return text.lower()
    kept = (c if unicodedata.category(c) == "No" else unicodedata.normalize("NFKC", c) for c in text)
    return "".join(kept).replace("−", "-").lower()
