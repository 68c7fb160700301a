"""What a plan would take back, as a unified diff."""

import io

from ferrule.sandbox.git import git_folder_of
from ferrule.text.decoding import decode_text, encoding_of
from ferrule.toolkits.files.diff import WINDOW_BYTES, diff_text
from ferrule.toolkits.files.disk import read_span
from ferrule.toolkits.files.paths import shown
from ferrule.toolkits.files.undo.plan import UndoPlan, UndoStep
from ferrule.toolkits.files.undo.states import is_file_or_link, open_whatever_its_mode

MAX_DIFFED_FILES = 200
_DIFF_CHARS = 20_000


def diff_of(plan: UndoPlan, base: str) -> str:
    """Paths in the folder `base` are shown relative to it."""
    steps = [
        step
        for path, step in sorted(plan.steps.items())
        if (is_file_or_link(step.found) or is_file_or_link(step.wanted)) and not git_folder_of(path)
    ]
    parts = [_file_diff(step, shown(step.path, base)) for step in steps[:MAX_DIFFED_FILES]]
    if len(steps) > MAX_DIFFED_FILES:
        parts.append(f"{len(steps) - MAX_DIFFED_FILES:,} more files have changed.")
    return "\n".join([*parts, *(f"{shown(path, base)} has also changed since." for path in plan.conflicts)])


def _file_diff(step: UndoStep, name: str) -> str:
    old = new = b""
    if has_old := is_file_or_link(step.wanted):
        with step.wanted_content() as content:
            old = read_span(content, 0, WINDOW_BYTES)
    if has_new := is_file_or_link(step.found):
        with open_whatever_its_mode(step.path) or io.BytesIO() as content:
            new = content.read(WINDOW_BYTES)
    header = f"--- {name if has_old else '/dev/null'}\n+++ {name if has_new else '/dev/null'}"
    if None in map(encoding_of, (old, new)):
        return f"{header}\n(binary file)"
    is_partial = WINDOW_BYTES in map(len, (old, new))
    return f"{header}\n{diff_text(decode_text(old), decode_text(new), _DIFF_CHARS, partial=is_partial)}"
