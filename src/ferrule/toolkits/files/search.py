"""glob and grep. They run in a process of their own, because a slow pattern in a thread cannot be stopped."""

import asyncio
import contextlib
import json
import os
import re
import sys
from functools import cache
from importlib.util import find_spec
from typing import Any

from ferrule.errors import ToolError
from ferrule.runtime.process import Peer
from ferrule.runtime.protected import is_protected_file
from ferrule.runtime.threads import in_thread
from ferrule.sandbox.secret_files import own_files
from ferrule.text.decoding import known_codec
from ferrule.toolkits.files.paths import Scope, explained
from ferrule.toolkits.files.reading import PAGE_CHARS
from ferrule.tools.result import ToolResult

PAGE_HITS = 200
_LISTED_FILES = 3
_PASSED_ON = ("LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "SYSTEMROOT")
_PROGRAM = "import sys; sys.path += sys.argv[1:]; from ferrule.toolkits.files.searcher import main; main()"


def split_glob(pattern: str, path: str) -> tuple[str, str]:
    """Move a pattern's fixed folders into the path, where they are checked like any other."""
    fixed = re.match(r"[^*?\[{]*/(?=.)", pattern)
    if fixed is None:
        return pattern, path
    return pattern[fixed.end() :], fixed[0] if path == "." else os.path.join(path, fixed[0])


async def search(scope: Scope, path: str, offset: int, seconds: float, **request: Any) -> ToolResult:
    with explained("search", path):
        starts = await in_thread(_starts, scope, path)
    if request.get("encoding"):
        known_codec(request["encoding"], ToolError)
    request |= {"starts": starts, "roots": scope.roots, "base": scope.base}
    request |= {"max_file_size": scope.max_file_size, "seconds": seconds}
    request |= {"allow_secrets": scope.secrets.allows_all or [*scope.secrets.allowed, *own_files()]}
    page = _Page(offset, request.get("context", 0))
    # Isolated mode, so that a module written into the working directory is never imported.
    argv = [sys.executable, "-I", "-c", _PROGRAM, *await in_thread(_package_folders)]
    env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    try:
        async with asyncio.timeout(seconds), Peer(argv, env=env, supervisor=None) as process:
            with contextlib.suppress(BrokenPipeError):
                await process.send(json.dumps(request).encode(), last=True)
            async for row in process.lines():
                if not page.add(*json.loads(row)):
                    return ToolResult(content=page.text())
            await process.wait()
    except TimeoutError:
        error = f"The search timed out after {seconds:g} s. Use a simpler pattern or a narrower path."
        return ToolResult(False, page.text(), error)
    if code := process.exit_code:
        return ToolResult(False, page.text(), f"The search process failed with exit code {code}.")
    if page.hits < offset:
        hint = "" if request["include_ignored"] else " Files that .gitignore lists were left out."
        if not request["pattern"] and "**" not in (pattern := request["glob"]):
            hint = f" This pattern does not look in subfolders; **/{pattern} does."
        page.rows = [f"There are only {page.hits:,} matches." if page.hits else f"No matches.{hint}"]
    return ToolResult(content=page.text())


def _starts(scope: Scope, path: str) -> list[str]:
    starts = scope.starts(path)
    if os.path.islink(path) and scope.secrets.withholds(starts[0], os.path.basename(path)):
        raise ToolError(f"{path} holds secrets, so it is withheld from searches.")
    if starts != scope.roots:
        os.stat(starts[0])
    return starts


@cache
def _package_folders() -> list[str]:
    """Where the search process finds its imports when isolated mode hides them, as with a user install."""
    specs = map(find_spec, ("ferrule", "pathspec", "chardet"))
    return [os.path.dirname(os.path.dirname(spec.origin)) for spec in specs if spec and spec.origin]


class _Page:
    def __init__(self, offset: int, context: int) -> None:
        self.rows: list[str] = []
        self.hits = 0
        self._offset = offset
        self._context = context
        self._room = PAGE_CHARS
        self._notes: dict[str, list[str]] = {"skipped": [], "encoding": []}

    def add(self, kind: str, path: str, text: str) -> bool:
        """Take one row from the search process. False means that the page is full."""
        if kind == "error":
            raise ToolError(text)
        if is_protected_file(path):
            return True
        if kind in self._notes:
            self._notes[kind].append(f"{path[-200:]} ({text})" if kind == "skipped" else text[-200:])
            return True
        is_hit = kind == "hit"
        if self.hits + is_hit < self._offset:
            # Before the page starts, only what may be context for its first match is kept.
            self.rows = [] if is_hit else [*self.rows, text][-self._context :]
            self._room = PAGE_CHARS - sum(len(row) + 1 for row in self.rows)
        elif self.hits >= self._offset and (
            len(text) >= self._room or self.hits + is_hit >= self._offset + PAGE_HITS
        ):
            self.rows.append(f"[Clipped. Continue with offset={self.hits + 1}, or narrow the search.]")
            return False
        else:
            self.rows.append(text)
            self._room -= len(text) + 1
        self.hits += is_hit
        return True

    def text(self) -> str:
        notes = []
        for title, files in (("Not searched:", self._notes["skipped"]), ("Read", self._notes["encoding"])):
            more = f" and {len(files) - _LISTED_FILES:,} more" if len(files) > _LISTED_FILES else ""
            notes += [f"[{title} {', '.join(files[:_LISTED_FILES])}{more}.]"] if files else []
        return "\n".join([*self.rows, *notes])
