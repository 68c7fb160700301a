"""The value of an xlsx cell as text, close to what a spreadsheet shows."""

import datetime
import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

# In a number format: quoted text, an escaped character, a currency, a colour or condition, padding, or one character.
_FORMAT_PART = re.compile(
    r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].|(General|.)', re.IGNORECASE
)


def cell_text(value: Any, style: str) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case str():
            return re.sub(r"(_x000D_|\r)\n?", "\n", value)
        case datetime.datetime():
            return value.isoformat(" ", "seconds").removesuffix("" if "h" in style.lower() else " 00:00:00")
        case int() | float():
            return _number(value, style.partition(";")[0])
    return str(value)


def _number(value: float, style: str) -> str:
    """No digit is rounded away. Of the format, leading zeros, per cent, a currency and a unit carry meaning."""
    pattern = re.sub(r'\[[^\]]*\]|[\\"]', "", style)
    if "[$" not in style and re.fullmatch(r"0[-0 ]*0", pattern) and value >= 0 and value == int(value):
        digits = list(str(int(value)).zfill(pattern.count("0")))
        tail = [digits.pop() if mark == "0" else mark for mark in reversed(pattern)]
        return "".join(digits + tail[::-1])
    before, shape, after = _split_format(style)
    if "%" in shape:
        return f"{value * 100:.15g}%"
    plain = str(value) if isinstance(value, int) else f"{value:.15g}"
    if not (before or after):
        return plain
    number = abs(Decimal(plain))
    whole, _, fraction = shape.partition(".")
    places = max(fraction.count("0"), -int(number.as_tuple().exponent))
    shown = f"{number:{',' * (',' in whole)}.{places}f}".zfill(whole.count("0"))
    return f"{'-' * (value < 0)}{before}{shown}{after}"


@lru_cache(maxsize=256)
def _split_format(style: str) -> tuple[str, str, str]:
    """The text before the digits, their shape, and the text after."""
    before = shape = after = ""
    is_plain = True
    for match in _FORMAT_PART.finditer(style):
        mark = match[4] or ""
        if mark and (mark in "0#?.,%" or len(mark) > 1):
            is_plain &= not after or mark == "%"
            shape += mark
        elif shape:
            after += "".join(filter(None, match.groups()))
        else:
            before += "".join(filter(None, match.groups()))
    # Text among the digits is a fraction or an exponent. After a final comma, the unit is for thousands.
    if not is_plain or not shape or shape.endswith(","):
        return "", shape, ""
    return before.lstrip(), shape, after.rstrip()
