"""Whether an answer says the same as a label, however either is dressed."""

import contextlib
import json
import re
from collections.abc import Mapping
from datetime import date, datetime
from typing import Any

from ferrule.documents.tables.columns import find_column, fold_text
from ferrule.documents.tables.numbers import read_number
from ferrule.text.values import to_text

ABSENT: Any = object()

_FENCED = re.compile(r"```(?:\w*\n)?(.*)```", re.DOTALL)
_RAISED = re.compile("[⁰¹²³⁴-⁹]+")
_WRAPPERS = {"*": "*", "_": "_", "`": "`", '"': '"', "'": "'", "“": "”", "‘": "’", "「": "」"}
_MAX_WRAPPERS = 8
_DATE_FORMS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%Y年%m月%d日", "%Y년 %m월 %d일"),
    *("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def same(wanted: Any, answer: Any) -> bool:
    """Case, spacing, Markdown emphasis, quotes, a final full stop and the form of a number or a date do not count."""
    wanted, answer = structured(wanted), structured(answer)
    if isinstance(wanted, dict) and isinstance(answer, dict):
        return all(same(wanted.get(key), answer.get(key)) for key in wanted.keys() | answer.keys())
    if isinstance(wanted, list) and isinstance(answer, list):
        return len(wanted) == len(answer) and all(map(same, wanted, answer))
    one, other = plain(wanted), plain(answer)
    if wanted is None or answer is None:
        return {one, other} <= {"", "null"}
    if one == other:
        return True
    if isinstance(wanted, bool) or isinstance(answer, bool):
        return _BOOLEANS.get(one) is _BOOLEANS.get(other)
    left, right = (read_number(without_decoration(v) if isinstance(v, str) else v) for v in (wanted, answer))
    if left is None or right is None:
        return (day := _date(one)) is not None and day == _date(other)
    return left.value == right.value and len({left.currency, right.currency} - {""}) < 2


def _date(text: str) -> date | None:
    """Only where there is one reading, so not 01/02/2024."""
    readings = set()
    for form in _DATE_FORMS if len(text) <= 20 and re.search(r"\d{4}", text) else ():
        with contextlib.suppress(ValueError):
            readings.add(datetime.strptime(text, form).date())
    return readings.pop() if len(readings) == 1 else None


def plain(value: Any) -> str:
    return fold_text(
        _RAISED.sub(r"^\g<0>", without_decoration(to_text(value)))
    )  # Or 10² would fold into 102.


def without_decoration(text: str) -> str:
    text = text.strip()
    text = fenced[1].strip() if (fenced := _FENCED.fullmatch(text)) else text
    for _ in range(_MAX_WRAPPERS):
        text = text.rstrip(".。!！").rstrip() or text
        if len(text) < 3 or _WRAPPERS.get(text[0]) != text[-1]:
            break
        text = text[1:-1].strip()
    return text


def structured(value: Any) -> Any:
    """The list or object that a text spells out in JSON. Anything else stays as it is."""
    if isinstance(value, str) and (text := without_decoration(value)).startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    return value


def field_of(answer: Any, path: str) -> Any:
    """`path` is a key, or keys and list positions joined by dots. `ABSENT` where the answer has no such part."""
    answer = structured(answer)
    if isinstance(answer, Mapping) and (key := find_column(path, answer)) is not None:
        return answer[key]
    if isinstance(answer, list) and re.fullmatch(r"\d{1,9}", path):
        return answer[int(path)] if int(path) < len(answer) else ABSENT
    first, dot, rest = path.partition(".")
    return field_of(field_of(answer, first), rest) if dot else ABSENT
