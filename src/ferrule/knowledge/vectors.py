"""Passages' vectors. Postgres compares them itself. From SQLite they are read once, at a byte for each number.

Every vector is compared. An approximate index would be quicker, but misses passages once a filter applies.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.knowledge.database import Sql, in_groups, marks
from ferrule.knowledge.embedders import Floats
from ferrule.knowledge.tables import new_id

PROBE = "The quick brown fox jumps over the lazy dog."
"""Its vector tells one embedder from another, also when a server puts a new model behind an old name."""

_SAME_WITHIN = 0.1  # Hosts do not give exactly the same vector twice.
_NUMBERS_AT_ONCE = 1 << 17  # They stay in the CPU's cache.
_OF_EMBEDDER = "FROM ferrule_vectors WHERE collection = ? AND embedder = ?"

Ids = NDArray[np.int64]


class Matrix(NamedTuple):
    ids: Ids
    rows: NDArray[np.int8]
    scales: Floats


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
    values = map(_as_text if sql.has_pgvector else _as_bytes, vectors)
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


def load(sql: Sql, collection: int, embedder: int, size: int) -> Matrix:
    [[count]] = sql.run(f"SELECT count(*) {_OF_EMBEDDER}", collection, embedder)
    ids, data = np.empty(count, np.int64), bytearray(count * (4 + size))
    for at, (id, stored) in enumerate(
        sql.each(f"SELECT passage, embedding {_OF_EMBEDDER}", collection, embedder)
    ):
        ids[at], data[at * len(stored) : (at + 1) * len(stored)] = id, stored
    records = np.frombuffer(data, [("scale", "<f4"), ("row", "i1", (size,))])
    return Matrix(ids, records["row"], records["scale"])


def compare_here(matrix: Matrix, question: Floats) -> Floats:
    step = max(_NUMBERS_AT_ONCE // len(question), 1)
    products = np.empty(len(matrix.ids), np.float32)
    for start in range(0, len(products), step):
        products[start : start + step] = np.vecdot(
            matrix.rows[start : start + step].astype(np.float32), question
        )
    return products * matrix.scales


def compare_on_server(sql: Sql, collection: int, embedder: int, question: Floats) -> tuple[Ids, Floats]:
    [[data]] = sql.run(
        f"SELECT string_agg(int8send(passage) || float8send(embedding <#> ?::vector), '') {_OF_EMBEDDER}",
        *(_as_text(question), collection, embedder),
    )
    records = np.frombuffer(data or b"", [("id", ">i8"), ("negated", ">f8")])
    return records["id"].astype(np.int64), -records["negated"].astype(np.float32)


def _as_text(vector: Floats) -> str:
    return str(vector.tolist())


def _as_bytes(vector: Floats) -> bytes:
    scale = np.abs(vector).max() / 127 or 1
    return np.array(scale, "<f4").tobytes() + np.round(vector / scale).astype(np.int8).tobytes()
