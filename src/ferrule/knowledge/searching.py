"""The best passages for a question, among those that the asker may see. The others affect no score."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.knowledge import postings, vectors
from ferrule.knowledge.collection import View, fetch
from ferrule.knowledge.database import Sql
from ferrule.knowledge.embedders import Floats
from ferrule.knowledge.fusion import fused
from ferrule.knowledge.sources import Passage, Source
from ferrule.toolkits.ranking import rarity, strength, terms_of


class Part(NamedTuple):
    source: Source
    view: View
    visible: NDArray[np.bool_]
    """For each passage of the view."""


class Meaning(NamedTuple):
    embedder: int
    vector: Floats
    word_weight: float


class Hit(NamedTuple):
    part: Part
    name: str
    passage: Passage


def best(sql: Sql, parts: Sequence[Part], question: str, meaning: Meaning | None, limit: int) -> list[Hit]:
    parts = [part for part in parts if part.visible.any()]
    if not parts:
        return []
    candidates = np.flatnonzero(np.concatenate([part.visible for part in parts]))
    scores = _by_words(sql, parts, question)[candidates]
    if meaning is None:
        candidates, scores = candidates[scores > 0], scores[scores > 0]
    else:
        similarity = np.concatenate([_by_meaning(sql, part.view, meaning) for part in parts])[candidates]
        # Another process may have just replaced a passage.
        similarity[np.isnan(similarity)] = np.nanmin(similarity, initial=1)
        scores = fused(scores, similarity, meaning.word_weight)
    if len(scores) > limit:
        near_top = scores >= np.partition(scores, -limit)[-limit]
        candidates, scores = candidates[near_top], scores[near_top]
    return _hits(sql, parts, candidates[np.argsort(-scores, kind="stable")[:limit]].tolist())


def _by_words(sql: Sql, parts: Sequence[Part], question: str) -> Floats:
    keys = list(map(postings.key_of, terms_of(question)))
    found = [postings.find(sql, part.view.id, part.view.blocks, keys) for part in parts]
    lengths = np.concatenate([part.view.lengths[part.visible] for part in parts])
    average, most = lengths.mean() or 1, 0.0
    scores = [np.zeros(len(part.visible), np.float32) for part in parts]
    for key in keys:
        matches = []
        for part, terms, score in zip(parts, found, scores, strict=True):
            if key in terms:
                places = part.view.places_of(terms[key][0])
                kept = (places >= 0) & part.visible[places]
                matches.append((part, score, places[kept], terms[key][1][kept].astype(np.float32)))
        weight = rarity(len(lengths), sum(len(places) for _, _, places, _ in matches))
        most += weight
        for part, score, places, counts in matches:
            score[places] += weight * strength(counts, part.view.lengths[places] / average)
    return np.concatenate(scores) / np.float32(most or 1)


def _by_meaning(sql: Sql, view: View, meaning: Meaning) -> Floats:
    if sql.has_pgvector:
        ids, found = vectors.compare_on_server(sql, view.id, meaning.embedder, meaning.vector)
    else:
        with view.loading:
            matrix = view.matrix = view.matrix or vectors.load(
                sql, view.id, meaning.embedder, len(meaning.vector)
            )
        ids, found = matrix.ids, vectors.compare_here(matrix, meaning.vector)
    similarity = np.full(len(view.ids) + 1, np.nan, np.float32)
    similarity[view.places_of(ids)] = found
    return similarity[:-1]


def _hits(sql: Sql, parts: Sequence[Part], chosen: list[int]) -> list[Hit]:
    hits, start = {}, 0
    for part in parts:
        view = part.view
        places = {int(view.ids[at - start]): at for at in chosen if 0 <= at - start < len(view.ids)}
        for id, passage in fetch(sql, view, list(places)).items():
            hits[places[id]] = Hit(part, view.files[view.file_numbers[places[id] - start]].name, passage)
        start += len(view.ids)
    return [hits[at] for at in chosen if at in hits]
