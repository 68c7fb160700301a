"""Calls, results and questions as lines of text. Nothing in them can drive the terminal."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any, TypeAlias

from ferrule.journal.records import Pending
from ferrule.messages import ToolMessage
from ferrule.sandbox.git import git_folder_of
from ferrule.sessions import Rewind
from ferrule.text.safe import one_line, printable

Line: TypeAlias = tuple[str, str]
"""Text and its style."""

_RESULT_LINES = 4
_DIFF_LINES = 30
_LISTED_FILES = 12
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_IN_DIFF = {
    "edit_file": ("old_str", "new_str", "more_edits"),
    "write_file": ("content",),
    "update_plan": ("steps",),
    "run_code": ("code",),
}
_CLIPPED = re.compile(r"\[[^\]\n]{0,40}clipped")
"""Any of the notes that stand where a text, a diff or one of its lines was shortened."""


def describe_call(name: str, args: dict[str, Any], width: int = 60) -> str:
    each = max(width, width * 3 // max(len(args), 1))
    shown = (f"{key}={one_line(json.dumps(value, ensure_ascii=False), each)}" for key, value in args.items())
    return one_line(printable(f"{name}({', '.join(shown)})"), width * 4)


def call_heading(name: str, args: dict[str, Any]) -> str:
    """Without the texts that the diff below it shows."""
    return describe_call(name, {key: args[key] for key in args if key not in _IN_DIFF.get(name, ())})


def styled_lines(text: str, plain: str = "") -> list[Line]:
    lines = printable(text).expandtabs(4).rstrip("\n").split("\n")
    is_diff = any(line.startswith("@@ ") for line in lines[:6])
    return [(line, _DIFF_STYLES.get(line[:1], plain) if is_diff else plain) for line in lines]


def diff_lines(diff: str) -> list[Line]:
    return [(line, _DIFF_STYLES.get(line[:1], "")) for line, _ in styled_lines(diff)]


def result_lines(
    message: ToolMessage, width: int = 200, args: dict[str, Any] | None = None, *, whole: bool = False
) -> Iterator[Line]:
    """`width` is in columns. Diffs and errors may wrap beyond it, because their ends matter."""
    lines = styled_lines(message.content, "red" if message.is_error else "dim")
    is_new = message.name == "write_file" and message.content.startswith("Created")
    written = (args or {}).get("content") if is_new else None
    if isinstance(written, str) and written:
        lines += [(f"+{line}", "green") for line, _ in styled_lines(written)]
    is_diff = any(style in ("cyan", "green") for _, style in lines)
    room = _DIFF_LINES if is_diff else _RESULT_LINES * (2 if message.is_error else 1)
    width = max(width, 300) if is_diff or message.is_error else width
    if whole or message.name == "update_plan":
        room, width = len(lines), len(message.content) * 4 + 300
    if len(lines) > room + 1:
        # The end matters as much as the start: that is where a command says how it went.
        lines = [*lines[: room - 1], (f"… {len(lines) - room} more lines", "dim"), lines[-1]]
    for index, (line, style) in enumerate(lines):
        yield f"  {' ' if index else '→'} {fit(line, width - 4)}", style


def fit(line: str, width: int) -> str:
    """At most `width` columns, of which a wide character takes two."""
    if line.isascii():
        return line if len(line) <= width else line[: width - 1] + "…"
    from rich.cells import cell_len, set_cell_size

    line = line[: width * 8]
    return line if cell_len(line) <= width else set_cell_size(line, width - 1) + "…"


def question_lines(pending: Pending) -> Iterator[Line]:
    """Everything that a decision would let happen. Nothing is shortened here."""
    name = printable(pending.name)
    if pending.reason == "approval":
        yield f"{name} needs approval:", "bold yellow"
    else:
        yield f"{name} was interrupted, and may or may not have taken effect:", "bold yellow"
    details = [pending.preview] if pending.preview else []
    if pending.args and (not pending.preview or _CLIPPED.search(pending.preview)):
        details.append(json.dumps(pending.args, ensure_ascii=False, indent=2))
    for detail in details:
        yield from ((f"  {line}", style) for line, style in styled_lines(detail))


def leaves_sandbox(pending: Pending) -> bool:
    return pending.args.get("outside_sandbox") not in (None, False)


def rewind_lines(rewind: Rewind) -> Iterator[Line]:
    yield f"Rewound to record {rewind.to}." if rewind.to else "Rewound to the start.", ""
    # Objects that leave a repository which stays are part of restoring it.
    removed = {path for path in rewind.removed if not os.path.isdir(git_folder_of(path) or "")}
    yield from _listing("Restored {}", [path for path in rewind.restored if path not in removed], "green")
    yield from _listing("Removed {}", sorted(removed), "green")
    yield from _listing("Kept {}, which may hold your own work", rewind.kept, "yellow")
    yield from _listing("Left out of undo: {}", rewind.left_out, "yellow")
    if rewind.set_aside:
        yield f"In case any of it was yours, what this replaced is in {printable(rewind.set_aside)}", "yellow"
    for call in rewind.not_undone:
        yield f"Not undone: {describe_call(call.name, call.args)}", "yellow"


def _listing(template: str, paths: list[str], style: str) -> Iterator[Line]:
    """All that changed inside a `.git` is one entry."""
    short = (path.removeprefix(os.getcwd() + os.sep) for path in paths)
    names = list(dict.fromkeys(re.sub(r"((^|/)\.git/).*", r"\1", path, flags=re.DOTALL) for path in short))
    for name in names[:_LISTED_FILES]:
        yield template.format(printable(name).replace("\n", "\\n")), style
    if len(names) > _LISTED_FILES:
        yield template.format(f"{len(names) - _LISTED_FILES:,} more"), style
