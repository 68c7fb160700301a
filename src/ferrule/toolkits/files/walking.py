"""The files under a folder, in name order, without what Git ignores."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import TypeAlias
from unicodedata import normalize

from pathspec import GitIgnoreSpec

from ferrule.text.decoding import decode_text
from ferrule.toolkits.files.disk import open_file

MAX_ALTERNATIVES = 256
_MAX_IGNORE_BYTES = 1 << 20
_VERSION_CONTROL = {".git", ".hg", ".svn"}
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")

Rules: TypeAlias = list[tuple[str, GitIgnoreSpec]]
"""Each folder's ignore rules, outermost first."""


class Glob:
    """`*` and `?` stay within a name, `**` crosses folders, and `{a,b}` is either."""

    def __init__(self, pattern: str) -> None:
        self._patterns: list[list[str]] = []
        waiting = [pattern]
        while waiting:
            if len(waiting) + len(self._patterns) > MAX_ALTERNATIVES:
                raise ValueError(f"it has over {MAX_ALTERNATIVES} alternatives")
            text = normalize("NFC", waiting.pop())
            if braces := _BRACES.search(text):
                waiting += [
                    text[: braces.start()] + one + text[braces.end() :] for one in braces[1].split(",")
                ]
            else:
                self._patterns.append([part for part in text.split("/") if part not in ("", ".")])

    def matches(self, path: str, *, as_prefix: bool = False) -> bool:
        """With `as_prefix`, whether anything inside the folder `path` could match."""
        return any(
            _fits(normalize("NFC", path).split(os.sep), pattern, as_prefix) for pattern in self._patterns
        )


def _fits(names: list[str], pattern: list[str], as_prefix: bool) -> bool:
    if not names:
        return bool(pattern) == as_prefix
    if not pattern:
        return False
    if pattern[0] == "**":
        rest = pattern[1:]
        return as_prefix or not rest or any(_fits(names[i:], rest, False) for i in range(len(names)))
    # A name such as [id].tsx is more often meant as itself than as a set of characters.
    same = names[0] == pattern[0] or fnmatchcase(names[0], pattern[0])
    return same and _fits(names[1:], pattern[1:], as_prefix)


def walk(
    start: str, root: str, glob: Glob, include_ignored: bool, skipped: Callable[[str], None]
) -> Iterator[os.DirEntry[str]]:
    """Matching entries, folders too. Links are never followed. `skipped` hears of unreadable folders."""
    inherited = [] if include_ignored else _inherited_rules(start, root)
    stack = [_entries(start, inherited, include_ignored, skipped)]
    while stack:
        if (item := next(stack[-1], None)) is None:
            stack.pop()
            continue
        entry, rules = item
        relative = entry.path[len(start) :].lstrip(os.sep)
        if glob.matches(relative):
            yield entry
        if entry.is_dir(follow_symlinks=False) and glob.matches(relative, as_prefix=True):
            stack.append(_entries(entry.path, rules, include_ignored, skipped))


def _entries(
    folder: str, rules: Rules, include_ignored: bool, skipped: Callable[[str], None]
) -> Iterator[tuple[os.DirEntry[str], Rules]]:
    if not include_ignored:
        rules = _with_rules_of(folder, rules)
    try:
        with os.scandir(folder) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
    except OSError:
        skipped(folder)
        return
    for entry in entries:
        is_folder = entry.is_dir(follow_symlinks=False)
        if entry.name not in _VERSION_CONTROL and not _ignored(entry.path + "/" * is_folder, rules):
            yield entry, rules


def _ignored(path: str, rules: Rules) -> bool:
    for folder, spec in reversed(rules):
        verdict = spec.check_file(path[len(folder) :].lstrip(os.sep)).include
        if verdict is not None:
            return verdict
    return False


def _inherited_rules(start: str, root: str) -> Rules:
    """The rules of the folders above `start`, up to its repository or else the allowed root."""
    folders = [start, *map(str, PurePath(start).parents)]
    top = next((folder for folder in folders if os.path.lexists(os.path.join(folder, ".git"))), root)
    rules: Rules = []
    for folder in reversed(folders[1 : folders.index(top) + 1]):
        rules = _with_rules_of(folder, rules)
    # Whoever names an ignored folder wants to see inside it.
    return [] if _ignored(start + "/", rules) or _ignored(start + "/\x01", rules) else rules


def _with_rules_of(folder: str, rules: Rules) -> Rules:
    if os.path.lexists(os.path.join(folder, ".git")):
        rules = []  # A repository inside another has only its own rules.
    lines: list[str] = []
    for name in (os.path.join(".git", "info", "exclude"), ".gitignore"):
        with contextlib.suppress(OSError), open_file(os.path.join(folder, name)) as file:
            lines += filter(_is_rule, decode_text(file.read(_MAX_IGNORE_BYTES)).splitlines())
    return [*rules, (folder, GitIgnoreSpec.from_lines(lines))] if lines else rules


def _is_rule(line: str) -> bool:
    """Git passes over a malformed line, where the library would refuse the whole file."""
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True
