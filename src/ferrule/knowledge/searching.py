"""The best passages for a question, among those that the asker may see. The others affect no score."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.knowledge import postings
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


def best(sql: Sql, parts: Sequence[Part], words: Floats, meaning: Meaning | None, limit: int) -> list[Hit]:
    """`words` is what `by_words` gave. Each part has a visible passage."""
    candidates = np.flatnonzero(np.concatenate([part.visible for part in parts]))
    scores = words[candidates]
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


def by_words(sql: Sql, parts: Sequence[Part], question: str) -> Floats:
    """BM25 for every passage, as a share of the most that the question could score."""
    keys = list(map(postings.key_of, terms_of(question)))
    found = [postings.find(sql, part.view.id, part.view.blocks, keys) for part in parts]
    lengths = np.concatenate([part.view.lengths[part.visible] for part in parts])
    average, most = float(lengths.mean()) or 1, 0.0
    # These go by id. A passage that is hidden or gone counts as endlessly long, so that it scores nothing.
    scores = [np.zeros(part.view.id_limit, np.float32) for part in parts]
    relative = [np.full(part.view.id_limit, np.inf, np.float32) for part in parts]
    for part, by_id in zip(parts, relative, strict=True):
        by_id[part.view.ids[part.visible]] = part.view.lengths[part.visible] / average
    for key in keys:
        matches, holders = [], 0
        for terms, by_id, score in zip(found, relative, scores, strict=True):
            if key in terms:
                ids, counts = postings.unpack(terms[key])
                strengths = strength(counts, by_id[np.minimum(ids, len(by_id) - 1, out=ids)])
                matches.append((score, ids, strengths))
                holders += int(np.count_nonzero(strengths))
        most += (weight := rarity(len(lengths), holders))
        for score, ids, strengths in matches:
            score[ids] += weight * strengths
    in_order = [score[part.view.ids] for part, score in zip(parts, scores, strict=True)]
    return np.concatenate(in_order) / np.float32(most or 1)


def _by_meaning(sql: Sql, view: View, meaning: Meaning) -> Floats:
    matrix = view.cache.matrix(sql, view.id, meaning.embedder, view.ids, len(meaning.vector))
    return matrix.similarity(meaning.vector)


def _hits(sql: Sql, parts: Sequence[Part], chosen: list[int]) -> list[Hit]:
    hits, start = {}, 0
    for part in parts:
        view = part.view
        places = {int(view.ids[at - start]): at for at in chosen if 0 <= at - start < len(view.ids)}
        for id, passage in fetch(sql, view, list(places)).items():
            hits[places[id]] = Hit(part, view.files[view.file_numbers[places[id] - start]].name, passage)
        start += len(view.ids)
    return [hits[at] for at in chosen if at in hits]
