"""Questions about what is at a path."""

import os
import stat
from collections.abc import Iterator
from typing import IO

from ferrule.toolkits.checkpoints.scanning import REBUILDABLE, UNSAVED, State, readable
from ferrule.toolkits.files.disk import open_content

ANY_MODE = 0
"""The mode in the state after a file tool's write, which leaves the real mode alone."""


def kind_of(state: State) -> int:
    return stat.S_IFMT(state.mode) if state.mode != ANY_MODE else stat.S_IFREG


def is_same(one: State | None, other: State | None) -> bool:
    """Whether they have the same kind and content. Permissions may differ."""
    if one is None or other is None:
        return one is other
    return kind_of(one) == kind_of(other) and (one.content == other.content or is_folder(one))


def is_folder(state: State | None) -> bool:
    return state is not None and stat.S_ISDIR(state.mode)


def is_file_or_link(state: State | None) -> bool:
    return state is not None and not stat.S_ISDIR(state.mode)


def has_no_copy(state: State | None) -> bool:
    """True for a dependency folder, a cache, and a file that was too large or could not be read."""
    return state is not None and state.content.startswith((REBUILDABLE, UNSAVED))


def open_whatever_its_mode(path: str) -> IO[bytes] | None:
    with readable(path):
        return open_content(path)


def tree_of(folder: str) -> Iterator[str]:
    """The folder and everything below it."""
    yield folder
    for parent, folders, files in os.walk(folder):
        yield from (os.path.join(parent, name) for name in (*folders, *files))
