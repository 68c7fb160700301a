"""Answers from the user's documents, with sources."""

from __future__ import annotations

import inspect
import logging
import os
import sys
import unicodedata
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Unpack
from weakref import WeakKeyDictionary

from ferrule.citations import to_line
from ferrule.errors import ConfigError, ToolError, needs_extra
from ferrule.events import Emit, Event, Notice
from ferrule.messages import Citation
from ferrule.run.runnable import check_user
from ferrule.runtime.blocking import run_blocking
from ferrule.text.safe import one_line, printable, storable
from ferrule.toolkits.ranking import MAX_QUERY_CHARS
from ferrule.toolkits.settings import require_positive
from ferrule.tools import RunContext, Toolkit, tool
from ferrule.tools.toolkit import ToolkitOptions

if TYPE_CHECKING:
    from ferrule.knowledge.index import Filter, Update

MAX_LIMIT = 1000
MAX_SHOWN = 12
"""So many passages fit in one tool result."""

_NAMED_FILES = 5
# With milder wording, the embedded model answers from what it thinks it knows.
_GUIDANCE = (
    "For every question, first call search_knowledge, since the user's documents may hold the answer. Answer from "
    "the passages that it returns, and cite each by its id in square brackets. If they lack the answer, say so."
)


class KnowledgeTools(Toolkit):
    """Search documents by words and by meaning. The index is built at the first search, and follows the files.

    Args:
        paths: Folders or files. In `uploads/{user}`, each user has a folder that no other can search.
        index: A SQLite file or a postgresql:// URL. Left out, a file in the cache folder.
        embedder: "local" for the embedded one, "provider:id", a hosted model, a function from a list of
            texts to their vectors, or None to search by words alone.
        limit: How many passages the model gets from each search.
        allow: Given a file's path and the user, whether that user may see it.
    """

    def __init__(
        self,
        paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        index: str | os.PathLike[str] | None = None,
        embedder: Any = "local",
        *,
        limit: int = 5,
        allow: Callable[[str, str | None], bool] | None = None,
        **options: Unpack[ToolkitOptions],
    ) -> None:
        with needs_extra("documents", "KnowledgeTools"):
            from ferrule.documents.reader import has_libraries
            from ferrule.knowledge.embedders import resolve_embedder
            from ferrule.knowledge.index import Index
            from ferrule.knowledge.opening import open_database
            from ferrule.knowledge.sources import Sources
            from ferrule.knowledge.tables import SCHEMA
            from ferrule.models.local.weights import cache_folder

            if not has_libraries():
                raise ImportError("the readers of documents are missing")
        require_positive(int, limit=limit)
        if limit > MAX_SHOWN:
            raise ConfigError(f"limit= is at most {MAX_SHOWN}, which fills a tool's result.")
        if allow is not None and (not callable(allow) or inspect.iscoroutinefunction(allow)):
            raise ConfigError(
                "allow= takes a plain function of a path and a user, which returns True or False."
            )
        sources = self._sources = Sources(paths)
        location = cache_folder() / "knowledge" / f"{sources.key}.db" if index is None else index
        self._index = Index(sources, open_database(location, SCHEMA), resolve_embedder(embedder))
        self._limit = limit
        self._allow = allow
        self._told: WeakKeyDictionary[object, set[str]] = WeakKeyDictionary()
        super().__init__("knowledge", **options)
        self.instructions = _GUIDANCE if "search_knowledge" in self else ""

    @tool(read_only=True)
    async def search_knowledge(self, question: str, context: RunContext, path: str = "") -> str:
        """Find the answer to any question in the user's documents.

        Args:
            question: What you want to know, as a whole question.
            path: Only to search a single file or folder that you have seen.
        """
        if not question.strip():
            raise ToolError("The question is empty. Say what to look for.")
        emit = context.emit if context.run else _print_progress
        found, state = await self._search(question, self._limit, path, context.user, emit)
        notes = []
        if path and not state.files and not state.unread:  # Small models make paths up.
            found, state = await self._search(question, self._limit, "", context.user, emit)
            notes.append(f"[There is no document at {one_line(path)!r}, so all were searched.]")
        if not found:
            notes.append(
                f"No passage matches, in {state.files:,} files." if state.files else "There are no documents."
            )
        return "\n".join(
            [*map(to_line, found), *notes, *self._warnings(state.unread, context, again=not found)]
        )

    def _warnings(self, unread: dict[str, str], context: RunContext, *, again: bool) -> list[str]:
        """Once in a run. The next run is told again, since its history may have been shortened or rewound."""
        notes = [f"[{one_line(f'{name} {why}', 400)}]" for name, why in islice(unread.items(), _NAMED_FILES)]
        if len(unread) > _NAMED_FILES:
            notes.append(f"[{len(unread) - _NAMED_FILES:,} more files could not be read.]")
        if context.run is None or not notes:
            return notes
        told = self._told.setdefault(context.run, set())
        new = [note for note in notes if again or note not in told]
        told.update(notes)
        return new

    def search(
        self,
        question: str,
        limit: int = 10,
        *,
        path: str | os.PathLike[str] = "",
        user: str | int | None = None,
    ) -> list[Citation]:
        """The passages that fit best, best first. `path` narrows the search to a file or a folder."""
        return run_blocking(self.asearch(question, limit, path=path, user=user))

    async def asearch(
        self,
        question: str,
        limit: int = 10,
        *,
        path: str | os.PathLike[str] = "",
        user: str | int | None = None,
        emit: Emit | None = None,
    ) -> list[Citation]:
        """`emit` gets the notices of progress, which otherwise go to standard error."""
        require_positive(int, limit=limit)
        if limit > MAX_LIMIT or not isinstance(question, str) or not question.strip():
            raise ConfigError(f"A search takes a question in words, and a limit of at most {MAX_LIMIT:,}.")
        found, state = await self._search(
            question, limit, os.fspath(path), check_user(user), emit or _print_progress
        )
        for name, why in state.unread.items() if state.changed else ():
            logging.getLogger("ferrule").warning("%s", printable(f"{name} {why}"))
        return found

    def update(self, *, user: str | int | None = None) -> Update:
        """Bring the index up to date now, so that no search has to wait for that."""
        return run_blocking(self.aupdate(user=user))

    async def aupdate(self, *, user: str | int | None = None) -> Update:
        user = check_user(user)
        return await self._index.update(user, self._filter("", user), _print_progress)

    async def erase_user(self, user: str | int) -> None:
        """Remove the user's own folders from the index. The files stay, and are yours to delete."""
        await self._index.erase_user(str(user))

    async def _search(
        self, question: str, limit: int, path: str, user: str | None, emit: Emit
    ) -> tuple[list[Citation], Update]:
        question = storable(question.strip()[:MAX_QUERY_CHARS])
        return await self._index.search(question, limit, user, self._filter(path, user), emit)

    def _filter(self, path: str, user: str | None) -> Filter | None:
        """`path` may be any run of a file's folders and name, so it can only narrow a search."""
        allow, part = (
            self._allow,
            _plain(PurePath(self._sources.as_shown(storable(path))).as_posix()).strip("/"),
        )
        if part == ".":
            return allow and (lambda name: allow(name, user))
        return lambda name: f"/{part}/" in f"/{_plain(name)}/" and (allow is None or allow(name, user))


def _plain(path: str) -> str:
    return unicodedata.normalize("NFC", path)


async def _print_progress(event: Event) -> None:
    if isinstance(event, Notice):
        print(printable(event.text), file=sys.stderr)
