"""One source's part of the index, and what this process remembers of it. Everything here blocks.

Each write is a transaction that leaves the index whole, so a kill loses only the step in progress.
"""

import hashlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ferrule.knowledge import postings, vectors
from ferrule.knowledge.database import Database, Sql, in_groups, marks
from ferrule.knowledge.embedders import Floats
from ferrule.knowledge.sources import Passage, Reading, Source, read, searchable, with_section
from ferrule.knowledge.tables import new_id
from ferrule.knowledge.vectors import Ids

STEP_SECONDS = 2
STEP_PASSAGES = postings.BLOCK

_IN_SPAN = "FROM ferrule_passages WHERE collection = ? AND id BETWEEN ? AND ?"


class File(NamedTuple):
    name: str
    digest: bytes
    unread: str


@dataclass
class View:
    """A collection at one moment. The arrays have an entry for each passage, in the order of their ids."""

    id: int
    generation: int
    files: list[File]
    stamps: dict[str, str]
    ids: Ids
    file_numbers: Ids
    lengths: Floats
    cache: vectors.Cache
    complete_for: int | None = None
    """The embedder that is known to have a vector for every passage."""
    id_limit: int = field(init=False)
    """The size of an array that goes by id, and has a last entry for the passages that came since."""
    blocks: list[int] = field(init=False)

    def __post_init__(self) -> None:
        self.id_limit = int(self.ids.max(initial=0)) + 2
        self.blocks = np.unique(self.ids // postings.BLOCK).tolist()


class Collection:
    def __init__(self, database: Database, source: Source) -> None:
        self.source = source
        self.checked_at = -float("inf")
        self._database = database
        self._view: View | None = None
        self._cache = vectors.Cache()

    def view(self) -> View:
        with self._database.transaction() as sql:
            id, generation, _ = self._row(sql) or (0, 0, 0)
            view = self._view
            if view is None or (view.id, view.generation) != (id, generation):
                view = self._view = _load(sql, id, generation, self._cache)
        return view

    def _row(self, sql: Sql) -> tuple[int, int, int] | None:
        found = sql.run(
            "SELECT id, generation, next_passage FROM ferrule_collections WHERE name = ?", self.source.key
        )
        return found[0] if found else None

    def read_some(self, view: View, waiting: list[tuple[str, str]], digests: dict[str, bytes]) -> int:
        """Take names and stamps off the end of `waiting`, and store those files. Gives how many had changed."""
        readings: list[Reading] = []
        passages, deadline = 0, time.monotonic() + STEP_SECONDS
        while waiting and passages < STEP_PASSAGES and time.monotonic() < deadline:
            name, stamp = waiting.pop()
            readings.append(read(self.source, name, stamp, digests.get(name, b"")))
            passages += len(readings[-1].passages or ())
        same = [one for one in readings if one.passages is None]
        changed = [one for one in readings if one.passages is not None]
        with self._database.transaction(write=True) as sql:
            sql.many(
                "UPDATE ferrule_files SET stamp = ? WHERE collection = ? AND path = ? AND digest = ?",
                ((one.stamp, view.id, os.fsencode(one.name), one.digest) for one in same),
            )
            if changed:
                self._replace(sql, changed, [one.name for one in changed])
        view.stamps.update({one.name: one.stamp for one in same})
        return len(changed)

    def remove(self, names: Sequence[str]) -> None:
        with self._database.transaction(write=True) as sql:
            self._replace(sql, [], names)

    def _replace(self, sql: Sql, readings: list[Reading], outdated: Sequence[str]) -> None:
        if (row := self._row(sql)) is None:
            row = new_id(), 0, 0
            sql.run(
                "INSERT INTO ferrule_collections VALUES (?, ?, ?, 0, 0)",
                row[0],
                self.source.key,
                self.source.owner,
            )
        id, _, first = row
        passages: list[tuple[Any, ...]] = []
        files, terms = [], []
        for reading in readings:
            start, own = first + len(passages), reading.passages or []
            counts = [searchable(self.source, reading.name, one.section, one.text) for one in own]
            lengths = np.array([count.total() for count in counts], "<u2").tobytes()
            files.append(
                (id, os.fsencode(reading.name), reading.stamp, reading.digest, reading.unread, start, lengths)
            )
            passages += [(id, number, _digest(one), *one) for number, one in enumerate(own, start)]
            terms += counts
        vectors.inherit(sql, id, {row[1]: row[2] for row in passages})  # Before the old passages go.
        sql.many("INSERT INTO ferrule_passages VALUES (?, ?, ?, ?, ?, ?)", passages)
        self._delete(sql, id, outdated)
        sql.many("INSERT INTO ferrule_files VALUES (?, ?, ?, ?, ?, ?, ?)", files)
        postings.add(sql, id, enumerate(terms, first))
        sql.run(
            "UPDATE ferrule_collections SET generation = generation + 1, next_passage = ? WHERE id = ?",
            *(first + len(passages), id),
        )

    def _delete(self, sql: Sql, id: int, names: Sequence[str]) -> None:
        gone = []
        embedders = sql.run("SELECT id FROM ferrule_embedders")
        for paths in in_groups(list(map(os.fsencode, names))):
            these = f"FROM ferrule_files WHERE collection = ? AND path IN ({marks(paths)})"
            for path, first, size in sql.run(f"SELECT path, first, length(lengths) {these}", id, *paths):
                span = id, first, first + size // 2 - 1
                rows = sql.run(f"SELECT id, section, text {_IN_SPAN}", *span)
                sql.run(f"DELETE {_IN_SPAN}", *span)
                gone += [(number, os.fsdecode(path), section, text) for number, section, text in rows]
                sql.many(
                    "DELETE FROM ferrule_vectors WHERE collection = ? AND passage BETWEEN ? AND ? AND embedder = ?",
                    ((*span, embedder) for [embedder] in embedders),
                )
            sql.run(f"DELETE {these}", id, *paths)
        postings.remove(sql, id, ((number, searchable(self.source, *rest)) for number, *rest in gone))

    def without_vectors(self, view: View, embedder: int) -> list[int]:
        with self._database.transaction() as sql:
            missing: list[int] = np.setdiff1d(view.ids, vectors.embedded_ids(sql, view.id, embedder)).tolist()
        return missing

    def texts_to_embed(self, view: View, ids: Sequence[int]) -> dict[int, str]:
        with self._database.transaction() as sql:
            return {id: with_section(one.section, one.text) for id, one in fetch(sql, view, ids).items()}

    def store_vectors(self, view: View, embedder: int, ids: Sequence[int], found: Floats) -> None:
        with self._database.transaction(write=True) as sql:
            vectors.store(sql, view.id, embedder, ids, found)


def _load(sql: Sql, id: int, generation: int, cache: vectors.Cache) -> View:
    rows = sql.run(
        "SELECT path, digest, unread, stamp, first, lengths FROM ferrule_files WHERE collection = ? ORDER BY first",
        id,
    )
    files = [File(os.fsdecode(path), digest, unread) for path, digest, unread, *_ in rows]
    counts = np.array([len(row[5]) // 2 for row in rows], np.int64)
    firsts = np.array([row[4] for row in rows], np.int64)
    return View(
        id,
        generation,
        files,
        {file.name: row[3] for file, row in zip(files, rows, strict=True)},
        ids=np.arange(counts.sum()) + np.repeat(firsts - (counts.cumsum() - counts), counts),
        file_numbers=np.repeat(np.arange(len(rows)), counts),
        lengths=np.frombuffer(b"".join(row[5] for row in rows), "<u2").astype(np.float32),
        cache=cache,
    )


def fetch(sql: Sql, view: View, ids: Sequence[int]) -> dict[int, Passage]:
    select = "SELECT id, page, section, text FROM ferrule_passages WHERE collection = ? AND id IN"
    rows = (row for some in in_groups(ids) for row in sql.run(f"{select} ({marks(some)})", view.id, *some))
    return {id: Passage(*rest) for id, *rest in rows}


def erase(database: Database, owner: str) -> None:
    with database.transaction(write=True) as sql:
        for [id] in sql.run("SELECT id FROM ferrule_collections WHERE owner = ?", owner):
            sql.run("DELETE FROM ferrule_collections WHERE id = ?", id)
            for table in ("files", "passages", "postings", "vectors"):
                sql.run(f"DELETE FROM ferrule_{table} WHERE collection = ?", id)


def _digest(passage: Passage) -> bytes:
    return hashlib.sha256(with_section(passage.section, passage.text).encode()).digest()[:16]
