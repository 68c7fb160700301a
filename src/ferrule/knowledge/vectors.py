"""Passages' vectors. A process reads each one once, keeps it at a byte for each number, and compares them itself.

Postgres could compare them, but would read them all from its table for every search, which takes several times as
long. An approximate index would be quicker still, but misses passages once a filter applies.
"""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.knowledge.database import AT_ONCE, Sql, in_groups, marks
from ferrule.knowledge.embedders import Floats
from ferrule.knowledge.tables import new_id

PROBE = "The quick brown fox jumps over the lazy dog."
"""Its vector tells one embedder from another, also when a server puts a new model behind an old name."""

_SAME_WITHIN = 0.1  # Hosts do not give exactly the same vector twice.
_NUMBERS_AT_ONCE = 1 << 17  # They stay in the CPU's cache.
_OF_EMBEDDER = "FROM ferrule_vectors WHERE collection = ? AND embedder = ?"

Ids = NDArray[np.int64]


class Matrix(NamedTuple):
    collection: int
    embedder: int
    ids: Ids
    records: NDArray[np.void]
    """For each id, a `row` of numbers and the `scale` that they share, which is NaN where there is no vector."""

    def similarity(self, question: Floats) -> Floats:
        rows, step = self.records["row"], max(_NUMBERS_AT_ONCE // len(question), 1)
        products = np.empty(len(self.ids), np.float32)
        for start in range(0, len(products), step):
            products[start : start + step] = np.vecdot(
                rows[start : start + step].astype(np.float32), question
            )
        products *= self.records["scale"]
        return products


class Cache:
    """One collection's vectors. An id is never used twice, so after a change only the new ones are read."""

    def __init__(self) -> None:
        self._matrix: Matrix | None = None
        self._lock = threading.Lock()

    def matrix(self, sql: Sql, collection: int, embedder: int, ids: Ids, size: int) -> Matrix:
        with self._lock:
            old = self._matrix if self._matrix and self._matrix[:2] == (collection, embedder) else None
            if old and old.ids is ids:
                return old
            new = Matrix(collection, embedder, ids, np.zeros(len(ids), _record(size)))
            new.records["scale"] = np.nan
            if old:
                _fill(new, old.ids, old.records)
            missing = ids[np.isnan(new.records["scale"])]
            for start in range(0, len(missing), AT_ONCE):
                _read(sql, new, *map(int, missing[start : start + AT_ONCE][[0, -1]]))
            self._matrix = new
            return new


def known_embedder(sql: Sql, name: str, probe: Floats) -> int | None:
    for id, data in sql.run("SELECT id, probe FROM ferrule_embedders WHERE name = ? ORDER BY id", name):
        stored = np.frombuffer(data, "<f4")
        if stored.shape == probe.shape and np.linalg.norm(stored - probe) < _SAME_WITHIN:
            return int(id)
    return None


def add_embedder(sql: Sql, name: str, probe: Floats) -> int:
    if (id := known_embedder(sql, name, probe)) is None:
        sql.run(
            "INSERT INTO ferrule_embedders VALUES (?, ?, ?)",
            id := new_id(),
            name,
            probe.astype("<f4").tobytes(),
        )
    return id


def embedded_ids(sql: Sql, collection: int, embedder: int) -> Ids:
    return np.fromiter(
        (id for [id] in sql.each(f"SELECT passage {_OF_EMBEDDER}", collection, embedder)), np.int64
    )


def store(sql: Sql, collection: int, embedder: int, ids: Sequence[int], vectors: Floats) -> None:
    """A passage that was deleted meanwhile gets none."""
    values = (
        map(str, vectors.tolist()) if sql.has_pgvector else (one.tobytes() for one in _as_records(vectors))
    )
    sql.many(
        f"INSERT INTO ferrule_vectors SELECT collection, ?, id, ?{'::vector' * sql.has_pgvector} "
        "FROM ferrule_passages WHERE collection = ? AND id = ? ON CONFLICT DO NOTHING",
        ((embedder, value, collection, id) for id, value in zip(ids, values, strict=True)),
    )


def inherit(sql: Sql, collection: int, digests: dict[int, bytes]) -> None:
    """New passages take the vectors of any with the same text, so an edit or a move pays only for what changed."""
    twins: dict[bytes, list[int]] = {}
    for some in in_groups(list(set(digests.values()))):
        select = f"SELECT digest, collection, id FROM ferrule_passages WHERE digest IN ({marks(some)})"
        for digest, *place in sql.each(select, *some):
            twins.setdefault(digest, place)
    for [embedder] in sql.run("SELECT id FROM ferrule_embedders") if twins else ():
        sql.many(
            "INSERT INTO ferrule_vectors SELECT ?, embedder, ?, embedding FROM ferrule_vectors "
            "WHERE embedder = ? AND collection = ? AND passage = ?",
            ((collection, id, embedder, *twins[digest]) for id, digest in digests.items() if digest in twins),
        )


def _read(sql: Sql, matrix: Matrix, first: int, last: int) -> None:
    column = "vector_send(embedding)" if sql.has_pgvector else "embedding"
    select = f"SELECT passage, {column} {_OF_EMBEDDER} AND passage BETWEEN ? AND ?"
    if rows := sql.run(select, matrix.collection, matrix.embedder, first, last):
        data = b"".join(stored for _, stored in rows)
        if sql.has_pgvector:  # Each vector comes after four bytes that give its size.
            records = _as_records(np.frombuffer(data, ">f4").reshape(len(rows), -1)[:, 1:].astype(np.float32))
        else:
            records = np.frombuffer(data, matrix.records.dtype)
        _fill(matrix, np.array([id for id, _ in rows]), records)


def _fill(matrix: Matrix, ids: Ids, records: NDArray[np.void]) -> None:
    """Those that the matrix has no place for are left out. A few at a time, so that no whole copy is made."""
    places = np.searchsorted(matrix.ids, ids)
    wanted = np.flatnonzero(matrix.ids.take(places, mode="clip") == ids)
    for start in range(0, len(wanted), AT_ONCE):
        some = wanted[start : start + AT_ONCE]
        matrix.records[places[some]] = records[some]


def _record(size: int) -> np.dtype[np.void]:
    """Also how SQLite stores a vector."""
    return np.dtype([("scale", "<f4"), ("row", "i1", (size,))])


def _as_records(vectors: Floats) -> NDArray[np.void]:
    records = np.empty(len(vectors), _record(vectors.shape[1]))
    largest = np.abs(vectors).max(axis=1)
    records["scale"] = scales = np.where(largest, largest / 127, 1)
    records["row"] = np.round(vectors / scales[:, None])
    return records
