"""Headers of two rows, where a label in the upper row stands over several columns of the lower."""

from collections.abc import Sequence
from itertools import zip_longest

from ferrule.documents.tables.doubts import MISSING, holds_numbers, is_units

Line = Sequence[str]


def joined(upper: Line, lower: Line) -> list[str]:
    """The label "2031" over "Q1" and "Q2" gives "2031 Q1" and "2031 Q2"."""
    names = [""] * max(len(upper), len(lower))
    for label, columns in _groups(upper, lower):
        for at in columns:
            names[at] = " ".join(dict.fromkeys(filter(None, [label, _cell(lower, at)])))
    return names


def needs_upper_row(upper: Line, header: Line) -> bool:
    """Whether the header has blank or repeated names, which the row above it would tell apart."""
    is_title = not any(cell.strip() for cell in upper[1:])
    return not is_title and _distinct(joined(upper, header)) > _distinct(header)


def is_lower_row(header: Line, row: Line, below: Sequence[Line]) -> bool:
    """Whether the first row under the header is more of the header, and no data."""
    groups = _groups(header, row)
    wide = [at for label, columns in groups if label and len(columns) > 1 for at in columns]
    alone = [(label, _cell(row, columns[0])) for label, columns in groups if label and len(columns) == 1]
    if wide and alone and all(cell in ("", label) for label, cell in alone):
        return True
    if not wide and is_units(row, header, below):
        return False
    # Else it takes different words over each column of numbers, where a row of data would have "n/a" in all.
    words = [_cell(row, at) for at in range(len(row)) if holds_numbers(below, at)]
    if wide:
        words = list(filter(None, words))
    are_names = all(word[:1].isalpha() and word.lower() not in MISSING for word in words)
    return are_names and len(set(words)) > 1 and bool(wide or not any(map(str.isdigit, "".join(words))))


def _groups(upper: Line, lower: Line) -> list[tuple[str, list[int]]]:
    """Each label with its columns. A merged cell is saved with blanks after it, or with its text again."""
    groups: list[tuple[str, list[int]]] = []
    for at, (label, name) in enumerate(zip_longest(upper, lower, fillvalue="")):
        has_own_name = at and _cell(lower, at - 1) not in ("", groups[-1][0])
        if has_own_name and name.strip() and label.strip() in ("", groups[-1][0]):
            groups[-1][1].append(at)
        else:
            groups.append((label.strip(), [at]))
    return groups


def _cell(row: Line, at: int) -> str:
    return row[at].strip() if at < len(row) else ""


def _distinct(names: Line) -> int:
    return len({name.strip() for name in names} - {""})
