"""The index over a set of paths: it follows their files, and searches them."""

import asyncio
import os
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from ferrule.citations import passage
from ferrule.errors import ModelError
from ferrule.events import Emit
from ferrule.knowledge import searching, vectors
from ferrule.knowledge.collection import Collection, View, erase
from ferrule.knowledge.database import Database, in_groups
from ferrule.knowledge.embedders import Embedder, Floats
from ferrule.knowledge.progress import Progress
from ferrule.knowledge.searching import Hit, Meaning, Part
from ferrule.knowledge.sources import Source, Sources, scan, stamp_of
from ferrule.messages import Citation
from ferrule.runtime.threads import in_thread

# A folder of more files than this is checked at most so often. The files of the hits are always checked.
MANY_FILES = 1000
RECHECK_SECONDS = 10
KEPT_USERS = 64

T = TypeVar("T")
Filter = Callable[[str], bool]


@dataclass
class Update:
    """The state of the index, after it was brought up to date."""

    files: int = 0
    """Those that gave text."""
    passages: int = 0
    changed: int = 0
    """The files that were read, because they were new or had changed."""
    removed: int = 0
    embedded: int = 0
    """The passages that were given to the embedder."""
    unread: dict[str, str] = field(default_factory=dict)
    """By path, why a document is missing from the index, in whole or in part."""


class Index:
    def __init__(self, sources: Sources, database: Database, embedder: Embedder | None) -> None:
        self._sources = sources
        self._database = database
        self._embedder = embedder
        self._probe: Floats | None = None
        self._collections: dict[Source, Collection] = {}
        self._lock = threading.Lock()

    async def update(self, user: str | None, allows: Filter | None, emit: Emit) -> Update:
        report = Update()
        await self._parts(user, allows, report, Progress(emit), force=True)
        return report

    async def search(
        self, question: str, limit: int, user: str | None, allows: Filter | None, emit: Emit
    ) -> tuple[list[Citation], Update]:
        progress = Progress(emit)
        for force in (False, True):
            report = Update()
            parts, embedder = await self._parts(user, allows, report, progress, force=force)
            if not (parts := [part for part in parts if part.visible.any()]):
                return [], report
            words, meaning = await asyncio.gather(
                self._read(searching.by_words, parts, question), self._meaning(question, embedder)
            )
            hits = await self._read(searching.best, parts, words, meaning, limit)
            if await in_thread(all, map(_is_current, hits)):
                break
        return list(map(_citation, hits)), report

    async def _meaning(self, question: str, embedder: int | None) -> Meaning | None:
        if self._embedder is None or embedder is None:
            return None
        [vector] = await self._embed([question], questions=True)
        return Meaning(embedder, vector, self._embedder.word_weight)

    async def _read(self, function: Callable[..., T], *arguments: Any) -> T:
        def read() -> T:
            with self._database.transaction() as sql:
                return function(sql, *arguments)

        return await in_thread(read)

    async def erase_user(self, user: str) -> None:
        with self._lock:
            self._collections = {
                source: one for source, one in self._collections.items() if source.owner != user
            }
        if self._database.exists():
            await in_thread(erase, self._database, user)

    async def _parts(
        self, user: str | None, allows: Filter | None, report: Update, progress: Progress, *, force: bool
    ) -> tuple[list[Part], int | None]:
        parts, embedder = [], None
        for collection in await in_thread(self._collections_of, user):
            view = await self._follow(collection, report, progress, force)
            if self._embedder and len(view.ids):
                embedder = await self._identify(self._embedder) if embedder is None else embedder
                if view.complete_for != embedder:
                    await self._embed_missing(collection, view, embedder, report, progress)
            parts.append(await in_thread(_visible_part, collection.source, view, allows, report))
        return parts, embedder

    def _collections_of(self, user: str | None) -> list[Collection]:
        sources = self._sources.of(user)
        with self._lock:
            for source in sources:  # To the end, as the latest used.
                known = self._collections.pop(source) if source in self._collections else None
                self._collections[source] = known or Collection(self._database, source)
            for source in list(self._collections)[: -len(sources) - KEPT_USERS]:
                del self._collections[source]
            return [self._collections[source] for source in sources]

    async def _follow(self, collection: Collection, report: Update, progress: Progress, force: bool) -> View:
        view, source = await in_thread(collection.view), collection.source
        if (
            not force
            and len(view.files) > MANY_FILES
            and time.monotonic() < collection.checked_at + RECHECK_SECONDS
        ):
            return view
        if await in_thread(scan, source) != view.stamps:
            async with self._alone(source, progress):
                # Whoever had it before may have done the work.
                view, stamps = await in_thread(collection.view), await in_thread(scan, source)
                waiting = [
                    (name, stamp)
                    for name, stamp in reversed(stamps.items())
                    if view.stamps.get(name) != stamp
                ]
                digests = {file.name: file.digest for file in view.files}
                total, since = len(waiting), time.monotonic()
                while waiting:
                    report.changed += await in_thread(collection.read_some, view, waiting, digests)
                    await progress.count(f"Indexing {source.shown}: file", total - len(waiting), total, since)
                # Last, so that a file that was moved can take its vectors along.
                for names in in_groups([name for name in digests if name not in stamps]):
                    await in_thread(collection.remove, names)
                    report.removed += len(names)
            view = await in_thread(collection.view)
        collection.checked_at = time.monotonic()
        return view

    async def _embed_missing(
        self, collection: Collection, view: View, embedder: int, report: Update, progress: Progress
    ) -> None:
        assert self._embedder
        if await in_thread(collection.without_vectors, view, embedder):
            async with self._alone(collection.source, progress):
                missing, since = await in_thread(collection.without_vectors, view, embedder), time.monotonic()
                for number, ids in enumerate(in_groups(missing, self._embedder.at_once)):
                    if texts := await in_thread(collection.texts_to_embed, view, ids):
                        found = await self._embed(list(texts.values()))
                        await in_thread(collection.store_vectors, view, embedder, list(texts), found)
                    report.embedded += len(texts)
                    done = number * self._embedder.at_once + len(ids)
                    await progress.count(
                        f"Indexing {collection.source.shown}: passage", done, len(missing), since
                    )
        view.complete_for = embedder

    async def _embed(self, texts: list[str], *, questions: bool = False) -> Floats:
        assert self._embedder and self._probe is not None
        found = await self._embedder.embed(texts, questions=questions)
        if found.shape[1] != len(self._probe):
            self._probe = None
            raise ModelError(
                f"The embedder {self._embedder.name} has changed. Search again, to index with the new one."
            )
        return found

    async def _identify(self, embedder: Embedder) -> int:
        probe = self._probe = (
            (await embedder.embed([vectors.PROBE]))[0] if self._probe is None else self._probe
        )

        def look_up() -> int:
            with self._database.transaction() as sql:
                if (known := vectors.known_embedder(sql, embedder.name, probe)) is not None:
                    return known
            with self._database.transaction(write=True) as sql:
                return vectors.add_embedder(sql, embedder.name, probe)

        return await in_thread(look_up)

    @asynccontextmanager
    async def _alone(self, source: Source, progress: Progress) -> AsyncIterator[None]:
        """Two at once would do no harm, but both would pay the embedder."""
        pause = 0.01
        # A claim that arrives after a cancellation is dropped, which lets go of it.
        while (claim := await in_thread(self._claim, source)) is None:
            await progress.say(f"Waiting for another run that is indexing {source.shown}.")
            await asyncio.sleep(pause := min(pause * 2, 1))
        with claim:
            yield

    def _claim(self, source: Source) -> ExitStack | None:
        with ExitStack() as stack:
            return stack.pop_all() if stack.enter_context(self._database.claim(source.key)) else None


def _visible_part(source: Source, view: View, allows: Filter | None, report: Update) -> Part:
    allowed = np.ones(len(view.files), bool)
    if allows is not None:
        allowed[:] = [allows(source.show(file.name)) for file in view.files]
    visible = allowed[view.file_numbers]
    report.files += int(np.count_nonzero(np.bincount(view.file_numbers[visible])))
    report.passages += int(visible.sum())
    unread = (
        file
        for file, is_allowed in zip(view.files, allowed.tolist(), strict=True)
        if file.unread and is_allowed
    )
    report.unread |= {source.show(file.name): file.unread for file in unread}
    return Part(source, view, visible)


def _citation(hit: Hit) -> Citation:
    page, section, text = hit.passage
    return passage(hit.part.source.show(hit.name), page, text, section)


def _is_current(hit: Hit) -> bool:
    try:
        return stamp_of(os.lstat(hit.part.source.locate(hit.name))) == hit.part.view.stamps[hit.name]
    except OSError:
        return False
