"""Notes by meaning as well as by words.

Unlike a search of documents, this may find nothing. No one threshold of similarity suits every embedder, so a note
must be clearly nearer to the question than a few sentences that have nothing to do with it.
"""

import time

import numpy as np

from ferrule.events import Emit
from ferrule.knowledge.database import in_groups
from ferrule.knowledge.embedders import Embedder, Floats
from ferrule.knowledge.fusion import fused
from ferrule.knowledge.notebooks import Note, Notebook, Notebooks
from ferrule.knowledge.progress import Progress
from ferrule.runtime.threads import in_thread
from ferrule.toolkits.ranking import Index

_UNRELATED = (
    "The bridge was repainted last spring.",
    "Copper conducts heat well.",
    "The choir rehearses on the second floor.",
    "He collects old stamps.",
    "The tide turns at noon.",
    "A violin has four strings.",
    "Der Zaun ist frisch gestrichen.",
    "山上的雪开始融化了。",
)
_RELATED = 0.25  # Of the way from those sentences to the question itself.


class Recall:
    def __init__(self, notebooks: Notebooks, embedder: Embedder) -> None:
        self._notebooks = notebooks
        self._embedder = embedder
        self._unrelated: Floats | None = None

    async def find(
        self, notebook: Notebook, notes: list[Note], words: Index, query: str, emit: Emit
    ) -> list[Note]:
        """Best first. `words` is the index of `notes`."""
        [question] = await self._embedder.embed([query], questions=True)
        if self._unrelated is None or self._unrelated.shape[1] != len(question):
            self._unrelated = await self._embedder.embed(_UNRELATED)
        unrelated = self._unrelated
        similarity = await self._vectors(notebook, notes, len(question), Progress(emit)) @ question
        shares = np.zeros(len(notes), np.float32)
        for at, share in words.scores(query).items():
            shares[at] = share
        baseline = float((unrelated @ question).mean())
        is_found = similarity - baseline > max(_RELATED * (1 - baseline), 1e-3)
        is_found[words.search(query, len(notes))] = True
        order = np.argsort(-fused(shares, similarity, self._embedder.word_weight), kind="stable")
        return [notes[at] for at in order if is_found[at]]

    async def _vectors(self, notebook: Notebook, notes: list[Note], size: int, progress: Progress) -> Floats:
        """They are made at the first search, so that saving a note never waits for the embedder."""
        name = f"{self._embedder.name} {size}"
        stored = await in_thread(self._notebooks.vectors, notebook, name)
        missing, since = [note for note in notes if note.id not in stored], time.monotonic()
        for number, some in enumerate(in_groups(missing, self._embedder.at_once)):
            found = await self._embedder.embed([note.text for note in some])
            added = {
                note.id: vector.astype("<f2").tobytes() for note, vector in zip(some, found, strict=True)
            }
            await in_thread(self._notebooks.store_vectors, name, added)
            stored |= added
            await progress.count(
                "Indexing note", number * self._embedder.at_once + len(some), len(missing), since
            )
        return (
            np.frombuffer(b"".join(stored[note.id] for note in notes), "<f2")
            .reshape(-1, size)
            .astype(np.float32)
        )
