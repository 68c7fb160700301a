"""nDCG@10 of KnowledgeTools on public retrieval sets, beside Agno with the same embedder.

    FERRULE_TEST_DATA=FOLDER python benchmarks/knowledge/quality.py [--agno] [--vectors FILE]

Each document is a file, and ranks by its best passage. --agno needs `pip install lancedb`. --vectors keeps what the
embedder gave, so that a second run takes seconds.
"""

import argparse
import json
import math
import os
import sqlite3
import statistics
import tempfile
from pathlib import Path

import numpy as np

from ferrule.knowledge.embedders import resolve_embedder
from ferrule.runtime.blocking import run_blocking
from ferrule.toolkits import KnowledgeTools

PASSAGES = 40


def remembering(embedder, path):
    db = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
    db.execute("CREATE TABLE IF NOT EXISTS vectors (text PRIMARY KEY, vector)")

    def known(text):
        return db.execute("SELECT vector FROM vectors WHERE text = ?", [text]).fetchone()

    async def embed(texts, questions):
        if new := [text for text in dict.fromkeys(texts) if not known(text)]:
            vectors = await embedder.embed(new, questions=questions)
            db.executemany("INSERT INTO vectors VALUES (?, ?)", zip(new, map(bytes, vectors), strict=True))
        return [np.frombuffer(known(text)[0], np.float32) for text in texts]

    return embedder._replace(function=embed)


def ferrule(folder, embedder):
    knowledge = KnowledgeTools(folder, folder / ".index.db", embedder)
    return lambda question: [Path(one.path).stem for one in knowledge.search(question, PASSAGES)]


def agno(folder, embedder):
    """Agno has no default store. LanceDB is one that needs no server, and all its settings are the defaults."""
    os.environ["AGNO_TELEMETRY"] = "false"
    from agno.knowledge.embedder.base import Embedder
    from agno.knowledge.knowledge import Knowledge
    from agno.knowledge.reader.text_reader import TextReader
    from agno.utils.log import set_log_level_to_error
    from agno.vectordb.lancedb import LanceDb

    class Same(Embedder):
        def get_embedding(self, text):
            return run_blocking(embedder.embed([text]))[0].tolist()

        def get_embedding_and_usage(self, text):
            return self.get_embedding(text), None

    set_log_level_to_error()
    store = LanceDb(uri=str(folder / ".lance"), table_name="documents", embedder=Same(dimensions=384))
    knowledge = Knowledge(vector_db=store)
    # As `knowledge.insert(path=folder)` reads them, but in one write: a write for each file takes many minutes.
    store.insert("all", [part for file in sorted(folder.glob("*.txt")) for part in TextReader().read(file)])
    return lambda question: [one.name for one in knowledge.search(question, max_results=PASSAGES)]


def ndcg(ranked, relevant):
    gains = [1 / math.log2(rank + 2) for rank in range(10)]
    found = sum(gain for gain, id in zip(gains, dict.fromkeys(ranked), strict=False) if id in relevant)
    return found / sum(gains[: len(relevant)])


def read(path):
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--agno", action="store_true")
    parser.add_argument("--vectors", default=":memory:")
    options = parser.parse_args()
    embedder = remembering(resolve_embedder("local"), options.vectors)
    data = Path(os.environ["FERRULE_TEST_DATA"]) / "retrieval"
    sets = {path.name: (path, path) for path in sorted(data.iterdir()) if path.is_dir()}
    if {"xquad-zh", "xquad-en"} <= sets.keys():
        sets["xquad, English questions on Chinese text"] = data / "xquad-zh", data / "xquad-en"
    subjects = {"Ferrule": (ferrule, embedder), "words alone": (ferrule, None)}
    subjects |= {"Agno": (agno, embedder)} if options.agno else {}
    print(f"| Set | {' | '.join(subjects)} |")
    for name, (documents, asked) in sets.items():
        with tempfile.TemporaryDirectory() as folder:
            for document in read(documents / "documents.jsonl"):
                Path(folder, f"{document['id']}.txt").write_text(document["text"], "utf-8")
            questions = read(asked / "questions.jsonl")
            searches = (build(Path(folder), given) for build, given in subjects.values())
            means = (
                statistics.mean(ndcg(search(one["question"]), set(one["relevant"])) for one in questions)
                for search in searches
            )
            print(f"| {name} | {' | '.join(f'{mean:.3f}' for mean in means)} |", flush=True)


if __name__ == "__main__":
    main()
