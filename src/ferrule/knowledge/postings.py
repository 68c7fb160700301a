"""Which passages have which terms.

A row lists a term's passages within one block of ids, as pairs of 16-bit numbers: the place in the block, and the
count. So a search reads a few rows for each term, and a change rewrites only small ones. The databases' own text
search would not do: Postgres has no BM25, and SQLite's would count the passages that a user may not see.
"""

import hashlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ferrule.knowledge.database import Sql, in_groups, marks

BLOCK = 4096

Rows = list[tuple[int, bytes]]
"""One term's blocks, with their entries."""


@lru_cache(maxsize=1 << 16)
def key_of(term: str) -> int:
    return int.from_bytes(hashlib.blake2b(term.encode(errors="replace"), digest_size=8).digest(), signed=True)


def add(sql: Sql, collection: int, passages: Iterable[tuple[int, Counter[str]]]) -> None:
    blocks: defaultdict[int, defaultdict[str, array[int]]] = defaultdict(
        lambda: defaultdict(lambda: array("H"))
    )
    for id, terms in passages:
        entries, place = blocks[id // BLOCK], id % BLOCK
        for term, count in terms.items():
            entries[term].extend((place, count))
    for block, entries in blocks.items():
        added = {key_of(term): np.asarray(pairs, "<u2").tobytes() for term, pairs in entries.items()}
        stored = {key: data for _, key, data in _rows(sql, collection, [block], list(added))}
        _write(sql, collection, block, {key: stored.get(key, b"") + data for key, data in added.items()})


def remove(sql: Sql, collection: int, passages: Iterable[tuple[int, Counter[str]]]) -> None:
    blocks: defaultdict[int, tuple[NDArray[np.bool_], set[str]]] = defaultdict(
        lambda: (np.ones(BLOCK, bool), set())
    )
    for id, terms in passages:
        stays, affected = blocks[id // BLOCK]
        stays[id % BLOCK] = False
        affected.update(terms)
    for block, (stays, affected) in blocks.items():
        rows = _rows(sql, collection, [block], list(map(key_of, affected)))
        pairs = {key: _pairs(data) for _, key, data in rows}
        _write(
            sql, collection, block, {key: some[stays[some[:, 0]]].tobytes() for key, some in pairs.items()}
        )


def find(sql: Sql, collection: int, blocks: Sequence[int], keys: Sequence[int]) -> dict[int, Rows]:
    found: defaultdict[int, Rows] = defaultdict(list)
    for block, key, data in _rows(sql, collection, blocks, keys):
        found[key].append((block, data))
    return found


def unpack(rows: Rows) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """The ids of a term's passages, and its counts there."""
    places, counts = _pairs(b"".join(data for _, data in rows)).T
    starts = np.array([block * BLOCK for block, _ in rows], np.int64)
    return np.repeat(starts, [len(data) // 4 for _, data in rows]) + places, counts.astype(np.float32)


def _pairs(data: bytes) -> NDArray[np.uint16]:
    return np.frombuffer(data, "<u2").reshape(-1, 2)


def _rows(
    sql: Sql, collection: int, blocks: Sequence[int], keys: Sequence[int]
) -> Iterator[tuple[int, int, bytes]]:
    for some_blocks in in_groups(blocks):
        for some_keys in in_groups(sorted(keys)):
            yield from sql.run(
                "SELECT block, term, entries FROM ferrule_postings "
                f"WHERE collection = ? AND block IN ({marks(some_blocks)}) AND term IN ({marks(some_keys)})",
                *(collection, *some_blocks, *some_keys),
            )


def _write(sql: Sql, collection: int, block: int, entries: dict[int, bytes]) -> None:
    rows = [(collection, block, key, entries[key]) for key in sorted(entries)]
    sql.many(
        "INSERT INTO ferrule_postings VALUES (?, ?, ?, ?) "
        "ON CONFLICT (collection, block, term) DO UPDATE SET entries = excluded.entries",
        (row for row in rows if row[3]),
    )
    sql.many(
        "DELETE FROM ferrule_postings WHERE collection = ? AND block = ? AND term = ?",
        (row[:3] for row in rows if not row[3]),
    )
