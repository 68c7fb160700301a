"""A program's output as a terminal would leave it: without colours, and with only the last of each progress bar."""

import re

_CONTROL = re.compile(
    r"(\r|\n|\x08|\x1b(?:\[[0-?]{0,64}[ -/]?[@-~]|\][^\x07\x1b\n]{0,2100}(?:\x07|\x1b\\)|[()][0-B]|[78=>]))"
)
_MOVE = re.compile(r"\x1b\[(\d{0,4})([ABCDEFGJK])")
_MAX_BLANKS = 200


def as_shown(output: str) -> str:
    """Takes time in step with the output, which a screen emulator's fixed grid does not."""
    if not any(character in output for character in "\r\x08\x1b"):
        return output
    lines: list[list[str]] = [[]]
    row = column = 0
    for index, piece in enumerate(_CONTROL.split(output)):
        line = lines[row]
        if index % 2 == 0:
            if piece:
                line += " " * min(column - len(line), _MAX_BLANKS)
                column = min(column, len(line))
                line[column : column + len(piece)] = piece
                column += len(piece)
        elif piece == "\n":
            row, column = row + 1, 0
            lines += [[]] * (row == len(lines))
        elif piece in "\r\x08":
            column = 0 if piece == "\r" else max(column - 1, 0)
        elif move := _MOVE.fullmatch(piece):
            number, action = int(move[1] or 0), move[2]
            steps = number or 1
            if action in "AFBE":
                row = max(row - steps, 0) if action in "AF" else min(row + steps, len(lines) - 1)
                column = 0 if action in "EF" else column
            elif action in "CDG":
                column = max({"C": column + steps, "D": column - steps, "G": steps - 1}[action], 0)
            elif action == "K":
                del line[0 if number else column :]
            elif not number:  # Clearing the whole screen would lose what a person could scroll back to.
                del line[column:], lines[row + 1 :]
    return "\n".join(map("".join, lines))
