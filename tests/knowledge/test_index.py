"""The index follows its files, on SQLite and on Postgres."""

import asyncio
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule import ConfigError, ModelError, StoreError
from ferrule.knowledge import index as indexing
from ferrule.knowledge import postings, progress, sources
from ferrule.toolkits import KnowledgeTools
from tests.support.documents import SCAN, deck, docx, pdf, png, saved, workbook
from tests.support.embedding import TOPICS, Topics

pytestmark = pytest.mark.usefixtures("own_cache")

KEY = "sk-proj-4fT9xQ2mZ7bK1vR8nW3cY6hJ0pL5"


def paths(found):
    return [one.path for one in found]


def test_mixed_documents_are_found_with_their_pages(write, index):
    write(
        {
            "a.pdf": pdf("Preface", "Walnuts ripen in autumn.", SCAN),
            "b.docx": docx("Hazelnuts like shade."),
            "c.pptx": saved(deck(("One", "Welcome"), ("Two", "Almonds need sun."))),
            "d.xlsx": saved(workbook(A=[["x"]], B=[["Nut", "Price"], ["Pecan", 9]])),
            "deep/e.html": "<h1>Trees</h1><p>Chestnuts fall.",
            "f.txt": "호두는 가을에 익는다. 아주 맛있는 열매입니다.".encode("cp949"),
            "g.png": png(),
            "h.pdf": b"%PDF-1.4",
        }
    )
    knowledge = KnowledgeTools("docs", index, Topics())
    best = [
        knowledge.search(word)[0].source
        for word in ("walnut", "hazelnut", "almond", "pecan", "chestnut", "호두")
    ]
    assert best == [
        *("docs/a.pdf, page 2", "docs/b.docx", "docs/c.pptx, slide 2", "docs/d.xlsx, sheet 2"),
        *("docs/deep/e.html", "docs/f.txt"),
    ]
    state = knowledge.update()
    assert (state.files, state.changed, list(state.unread)) == (6, 0, ["docs/a.pdf", "docs/h.pdf"])
    assert "page 3: only pictures" in state.unread["docs/a.pdf"] and "damaged" in state.unread["docs/h.pdf"]


def test_meaning_finds_what_words_miss_and_rare_words_overrule_it(write, index):
    write({"a.txt": "Bring your dog.", "b.txt": "Book a hotel.", "c.txt": "Form ZX81 is about the salary."})
    knowledge = KnowledgeTools("docs", index, Topics())
    assert knowledge.search("pet")[0].path == "docs/a.txt"
    assert knowledge.search("ZX81 pet")[0].path == "docs/c.txt"
    assert KnowledgeTools("docs", index, None).search("pet") == []


def test_only_what_changed_is_read_and_embedded(write, index):
    long = "\n\n".join(f"# Part {number}\n\n{f'word{number} ' * 60}" for number in range(3))
    write({"long.md": long, "moved.txt": "A dog.", "gone.txt": "A zebra.", "touched.txt": "A wage."})
    KnowledgeTools("docs", index, Topics()).update()
    write({"long.md": long.replace("word1", "giraffe"), "new.txt": "A flight."})
    os.rename("docs/moved.txt", "docs/renamed.txt")
    os.remove("docs/gone.txt")
    os.utime("docs/touched.txt", (1, 1))

    knowledge = KnowledgeTools("docs", index, Topics())
    state = knowledge.update()
    assert (state.changed, state.removed, state.embedded, state.passages) == (3, 2, 2, 6)
    assert paths(knowledge.search("pet", 1)) == ["docs/renamed.txt"]
    assert paths(knowledge.search("giraffe", 1)) == ["docs/long.md"]
    assert KnowledgeTools("docs", index, None).search("zebra") == []
    assert isinstance(index, str) or b"zebra" not in index.read_bytes()


def test_a_change_that_keeps_size_and_time_is_seen(write):
    write({"a.txt": "apple"})
    knowledge, before = KnowledgeTools("docs", embedder=None), os.stat("docs/a.txt")
    assert knowledge.search("apple")
    write({"a.txt": "melon"})
    os.utime("docs/a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [one.text for one in knowledge.search("melon apple")] == ["melon"]


def test_a_large_folder_that_is_checked_rarely_still_gives_no_outdated_passage(write, monkeypatch):
    monkeypatch.setattr(indexing, "MANY_FILES", 0)
    write({"a.txt": "The rate is 5.", "b.txt": "An old rate."})
    knowledge = KnowledgeTools("docs", embedder=None)
    knowledge.update()
    write({"a.txt": "The rate is 7."})
    os.remove("docs/b.txt")
    assert [one.text for one in knowledge.search("rate")] == ["The rate is 7."]


@settings(max_examples=15)
@given(
    st.lists(st.dictionaries(st.sampled_from("abc"), st.text("xyz \n", max_size=12)), min_size=2, max_size=4)
)
def test_an_index_that_followed_changes_answers_like_a_new_one(tmp_path_factory, states):
    folder = tmp_path_factory.mktemp("docs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(postings, "BLOCK", 2)
        followed = KnowledgeTools(folder, embedder=None)
        for files in states:
            for name in "abc":
                (folder / name).write_text(files[name]) if name in files else (folder / name).unlink(True)
            question = " ".join(["x y z", *files.values()])
            found = followed.search(question)
        fresh = KnowledgeTools(folder, folder / ".fresh.db", None).search(question)
    assert set(found) == set(fresh)


def test_another_embedder_is_noticed_even_under_the_same_name(write, index):
    write({"a.txt": "A dog.", "b.txt": "A hotel."})
    for topics, embedded in ((TOPICS, 2), (TOPICS[::-1], 2), (TOPICS[:2], 2), (TOPICS, 0)):
        knowledge = KnowledgeTools("docs", index, Topics(topics))
        assert knowledge.update().embedded == embedded
        assert knowledge.search("trip")[0].path == "docs/b.txt"


_KILLED = """
import os, sys
from ferrule.toolkits import KnowledgeTools
from tests.support.embedding import Topics as Whole

class Topics(Whole):
    def __call__(self, texts):
        if len(self.texts) > 64:
            os._exit(9)
        return super().__call__(texts)

KnowledgeTools("docs", sys.argv[1], Topics()).update()
"""


def test_indexing_goes_on_after_a_kill(write, index):
    write({f"{number}.txt": f"Text {number}" for number in range(100)})
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    assert subprocess.run([sys.executable, "-c", _KILLED, index], env=env).returncode == 9
    state = KnowledgeTools("docs", index, Topics()).update()
    assert (state.passages, state.embedded) == (100, 36)


async def test_indexers_that_start_together_embed_each_passage_once(write, index):
    write({f"{number}.txt": f"Text {number}" for number in range(150)})
    embedder = Topics()
    found = await asyncio.gather(
        *(KnowledgeTools("docs", index, embedder).asearch("77", 1) for _ in range(4))
    )
    assert list(map(paths, found)) == [["docs/77.txt"]] * 4
    assert sum(text.startswith("Text") for text in embedder.texts) == 150


async def test_a_cancelled_or_failed_update_lets_the_next_go_on(write, index):
    write({"a.txt": "A dog."})
    reached = asyncio.Event()

    async def stuck(texts):
        if texts == ["A dog."]:
            reached.set()
            await asyncio.Event().wait()
        return Topics()(texts)

    task = asyncio.create_task(KnowledgeTools("docs", index, stuck).aupdate())
    await reached.wait()
    task.cancel()
    with pytest.raises(ModelError, match="one list of numbers for each text"):
        await KnowledgeTools("docs", index, lambda texts: [[float("nan")]]).aupdate()
    assert (await KnowledgeTools("docs", index, Topics()).aupdate()).embedded == 1


def test_long_work_shows_progress(write, monkeypatch, capsys):
    monkeypatch.setattr(progress, "FIRST_SECONDS", 0)
    write({"a.txt": "One.", "b.txt": "Two."})
    KnowledgeTools("docs", embedder=Topics()).update()
    assert capsys.readouterr().err.splitlines() == [
        "Indexing docs: file 2 of 2.",
        "Indexing docs: passage 2 of 2.",
    ]


def test_ignored_files_links_and_secrets_stay_out(write, tmp_path):
    (tmp_path / "outside.txt").write_text("word outside")
    write(
        {
            ".gitignore": "build/\n*.log",
            "build/a.txt": "word",
            "b.log": "word",
            ".env": "word",
            "~$c.docx": "word",
        }
    )
    write({"kept.md": f"word {KEY} postgresql://app:hunter2@db/x"})
    write({"credentials.json": "word", "id_rsa": "word", "node_modules/x/readme.md": "word"})
    os.symlink(tmp_path / "outside.txt", "docs/link.txt")
    embedder = Topics()
    knowledge = KnowledgeTools("docs", "docs/index.db", embedder)
    assert [one.text for one in knowledge.search("word")] == ["word [redacted] postgresql://app:***@db/x"]
    assert knowledge.update().unread == {
        "docs/link.txt": "is a link, which is not followed. List its target."
    }
    assert KEY not in str(embedder.texts) and KEY.encode() not in Path("docs/index.db").read_bytes()
    assert os.stat("docs/index.db").st_mode & 0o777 == 0o600


def test_folders_that_share_an_index_stay_apart_and_overlaps_count_once(write, index):
    write({"a/one.txt": "word", "b/two.txt": "word", "b/c/three.txt": "word"})

    def search(given):
        return sorted(paths(KnowledgeTools(given, index, Topics()).search("word")))

    assert search("docs/a") == ["docs/a/one.txt"]
    assert search(["docs/b/", "docs/b/c", Path("docs/b/two.txt")]) == ["docs/b/c/three.txt", "docs/b/two.txt"]
    assert search("docs/a") == ["docs/a/one.txt"]


def test_a_missing_folder_does_not_empty_the_index_and_a_deleted_index_is_rebuilt(write):
    write({"a.txt": "A dog.", os.fsdecode(b"caf\xe9.txt"): "A hotel."})
    knowledge = KnowledgeTools("docs", embedder=Topics())
    knowledge.update()
    os.rename("docs", "away")
    with pytest.raises(ConfigError, match="Cannot read docs"):
        knowledge.search("dog")
    os.rename("away", "docs")
    assert knowledge.update().embedded == 0
    shutil.rmtree("cache")
    assert knowledge.search("trip")[0].path == "docs/caf\ufffd.txt"


def test_limits_and_mistakes(write, monkeypatch):
    write({"a.txt": "word " * 10, "b.txt": ""})
    for arguments, said in [
        (["nowhere"], "no folder or file nowhere"),
        ([[]], "one or more"),
        (["docs/user-{user}"], "whole folder"),
        ([["docs", "docs/{user}"]], "holds the users' folders"),
        (["docs", "mysql://a:secret@db/x"], "postgresql://"),
        (["docs", None, "anthropic:claude"], "no embedding models"),
        (["docs", None, 3], "embedder= takes"),
    ]:
        with pytest.raises(ConfigError, match=said):
            KnowledgeTools(*arguments)
    with closing(sqlite3.connect("shop.db")) as db:
        db.execute("CREATE TABLE orders (id)")
    with pytest.raises(StoreError, match="something else"):
        KnowledgeTools("docs", "shop.db", None).update()
    monkeypatch.setattr(sources, "MAX_FILE_CHARS", 20)
    assert "over 20 characters" in KnowledgeTools("docs", embedder=None).update().unread["docs/a.txt"]
    monkeypatch.setattr(sources, "MAX_FILES", 1)
    with pytest.raises(ConfigError, match="over 1 files"):
        KnowledgeTools("docs", embedder=None).update()


def test_meaning_follows_what_another_process_indexed(write, index):
    write({"a.txt": "Bring your dog.", "b.txt": "Book a hotel.", "c.txt": "About the salary."})
    knowledge = KnowledgeTools("docs", index, Topics())
    assert knowledge.search("pet")[0].path == "docs/a.txt"
    write({"a.txt": "Nothing here.", "d.txt": "Walk the dog."})
    KnowledgeTools("docs", index, Topics()).update()
    assert [knowledge.search(word)[0].path for word in ("pet", "wage")] == ["docs/d.txt", "docs/c.txt"]


@pytest.mark.parametrize("index", ["postgres"], indirect=True)
def test_a_search_outlives_the_connections_that_the_server_closed(write, index):
    import psycopg

    write({"a.txt": "Bring your dog."})
    knowledge = KnowledgeTools("docs", index, Topics())
    knowledge.search("pet")
    with psycopg.connect(index) as connection:
        others = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'ferrule'"
        assert connection.execute(f"SELECT pg_terminate_backend(pid, 5000) {others}").fetchall()
    assert paths(knowledge.search("pet")) == ["docs/a.txt"]
