"""One score from words and from meaning.

Meaning counts in standard deviations over the texts, since each embedder has a scale of its own. Words count by
the share of the question that a text matches. So a text that has the question's rare words wins whatever the
embedder says, and a stray match, as with a question in another language, counts for almost nothing. Merging
two rankings, the usual way, loses both: it gives the best of a useless ranking as much say as a sure hit.
"""

import numpy as np

from ferrule.knowledge.embedders import Floats


def fused(words: Floats, similarity: Floats, word_weight: float) -> Floats:
    """`words` are BM25 scores as a share of the most that the question could score."""
    spread = similarity.std()
    meaning = (similarity - similarity.mean()) / spread if spread > 1e-6 else np.zeros_like(similarity)
    scores: Floats = word_weight * words + meaning
    return scores
