"""Rows of text as aligned columns."""

from collections.abc import Sequence

from ferrule.text.safe import printable


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """A line for each row. A wide character takes two columns."""
    from rich.cells import cell_len, set_cell_size

    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells]
