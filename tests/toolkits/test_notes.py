import asyncio
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from ferrule import Agent, ConfigError, ModelError
from ferrule.knowledge.notebooks import APPLICATION_ID
from ferrule.runtime.paths import data_folder
from ferrule.runtime.protected import protect_key
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import NoteTools, notes
from tests.support.embedding import Topics
from tests.support.postgres import new_postgres_database, postgres_url  # noqa: F401

NOTES = [
    "The user prefers PostgreSQL for new databases.",
    "用户住在北京，养了一只猫叫咪咪。",
    "下周三去上海出差",
    "사용자는 서울에서 근무하고 커피를 좋아합니다.",
    "집을 구하는 중입니다",
    "東京でラーメンを食べた",
    "Le café de Zoé ouvre à huit heures.",
    "Кошку зовут Мурка.",
    "ผู้ใช้ชอบกินข้าวผัด",
    "Die Krankenversicherung läuft im Mai aus.",
    "اجتماع الفريق يوم الخميس",
    "मुझे किताबें पसंद हैं",
    "服务器用Python3部署",
]


def ask(tools, request, **options):
    return Agent(ScriptedModel([request, "Done."]), tools=tools).run("Go.", **options).messages[2].content


@pytest.fixture(scope="module", params=[None, pytest.param("auto", marks=pytest.mark.embedded)])
def filled(request, tmp_path_factory):
    tools = NoteTools(tmp_path_factory.mktemp("notes") / "notes.db", embedder=request.param)
    for text in NOTES:
        ask(tools, call("record_note", text=text))
    return tools


def test_notes_outlast_the_session_in_a_private_file():
    assert ask(NoteTools(), call("recall_notes")) == "There are no notes yet."
    assert not (data_folder() / "notes.db").exists()
    ask(NoteTools(), call("record_note", text="Deploys happen on Tuesdays."))
    assert "Deploys happen on Tuesdays." in ask(NoteTools(), call("recall_notes", query="when to deploy"))
    assert (data_folder() / "notes.db").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("query", "number"),
    [
        *[(query, 0) for query in ("postgresql", "database preference", "postgres")],
        *[(query, 1) for query in ("北京", "猫", "我的猫叫什么名字")],
        ("什么时候出差", 2),
        *[(query, 3) for query in ("서울", "커피는", "서울의 날씨")],
        ("집에", 4),
        ("ﾗｰﾒﾝ", 5),
        ("CAFE zoe", 6),
        ("кошка", 7),
        ("ข้าวผัด", 8),
        ("Versicherung", 9),
        ("فريق", 10),
        ("किताब", 11),
        ("python3", 12),
    ],
)
async def test_notes_are_found_in_any_language(filled, query, number):
    found = await filled["recall_notes"].execute(query=query)
    assert found.content.splitlines()[0].endswith(NOTES[number])


@pytest.mark.parametrize("query", ["zebra", '" OR * NEAR(', "%", "'; --", "\0"])
async def test_a_query_is_only_words(filled, query):
    assert (await filled["recall_notes"].execute(query=query)).content.startswith("No note matches, of 13")


async def test_recording_twice_forgetting_and_seeing_anothers_changes(tmp_path):
    one, other = NoteTools(tmp_path / "n.db"), NoteTools(tmp_path / "n.db")
    await one["record_note"].execute(text="Likes tea.")
    assert (await one["record_note"].execute(text="Likes tea. ")).content == "Already saved as note 1."
    assert "tea" in (await one["recall_notes"].execute(query="likes")).content
    await other["forget_note"].execute(number=1)
    assert (await other["record_note"].execute(text="Likes milk.")).content == "Saved as note 2."
    assert (await one["recall_notes"].execute(query="likes")).content.endswith("): Likes milk.")
    assert b"tea." not in (tmp_path / "n.db").read_bytes()


def test_each_user_has_a_notebook_of_their_own():
    tools = NoteTools(notebook=lambda context: context.deps)
    ask(tools, call("record_note", text="Locker 41."), deps="first")
    assert "no notes" in ask(tools, call("recall_notes"), deps="second")
    assert "no note 1" in ask(tools, call("forget_note", number=1), deps="second")
    assert "must be some text" in ask(tools, call("recall_notes"), deps=None)
    assert "Locker 41." in ask(tools, call("recall_notes"), deps="first")


async def test_writers_that_start_together_lose_nothing():
    saved = await asyncio.gather(*(NoteTools()["record_note"].execute(text=f"fact {n}") for n in range(12)))
    assert {result.content for result in saved} == {f"Saved as note {n}." for n in range(1, 13)}


async def test_limits_and_keys(monkeypatch):
    monkeypatch.setattr(notes, "MAX_NOTES", 1)
    protect_key("notes-secret-0123456789")
    record = NoteTools()["record_note"]
    assert not (await record.execute(text=" ")).success
    assert "4,000" in (await record.execute(text="x" * 4001)).error
    assert (await record.execute(text="The key is notes-secret-0123456789")).success
    assert "full" in (await record.execute(text="One more.")).error
    assert b"notes-secret" not in (data_folder() / "notes.db").read_bytes()


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("CREATE TABLE orders (id)", "something else"),
        (f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = 99", "Upgrade"),
    ],
)
async def test_a_file_that_is_not_ours_stays_as_it_is(tmp_path, script, said):
    with closing(sqlite3.connect(path := tmp_path / "other.db")) as db:
        db.executescript(script)
    before = path.read_bytes()
    assert said in (await NoteTools(path)["record_note"].execute(text="Hello.")).error
    assert path.read_bytes() == before


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    return tmp_path / "notes.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")


def test_notes_belong_to_their_user_who_can_have_them_listed_exported_and_erased(place):
    tools = NoteTools(place, embedder=Topics())
    for user, text in (
        ("mina", "Has a dog."),
        ("mina", "커피"),
        ("joon", "Has a cat."),
        (None, "A puppy visits."),
    ):
        ask(tools, call("record_note", text=text), user=user)
    assert ask(tools, call("recall_notes", query="pet"), user="mina").endswith("): Has a dog.")
    assert "dog" not in ask(tools, call("recall_notes")) + ask(tools, call("recall_notes"), user="joon")
    assert "no note 1" in ask(tools, call("forget_note", number=1), user="joon")
    assert [note["text"] for note in json.loads(tools.export("mina"))] == ["커피", "Has a dog."]

    asyncio.run(tools.erase_user("mina"))
    assert tools.notes("mina") == []
    assert [note.text for note in (*tools.notes("joon"), *tools.notes())] == ["Has a cat.", "A puppy visits."]
    assert isinstance(place, str) or b"a dog" not in place.read_bytes()
    with pytest.raises(ConfigError, match="whose"):
        tools.erase(None)


def test_users_share_the_notebook_that_a_function_chooses_and_erasing_takes_only_ones_own(place):
    tools = NoteTools(place, notebook=lambda context: context.deps, embedder=None)
    ask(tools, call("record_note", text="By Mina."), user="mina", deps=7)
    ask(tools, call("record_note", text="By Joon."), user="joon", deps=7)
    assert "By Mina." in ask(tools, call("recall_notes"), user="joon", deps=7)
    assert tools.erase("mina") == 1
    assert [note.text for note in tools.notes(notebook="7")] == ["By Joon."]


def test_without_a_user_notes_belong_to_the_project(tmp_path, monkeypatch):
    def ask_in(folder, request):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        monkeypatch.chdir(tmp_path / folder)
        return ask(NoteTools(), request)

    (tmp_path / "shop/.git").mkdir(parents=True)
    ask_in("shop", call("record_note", text="Uses tabs."))
    assert "Uses tabs." in ask_in("shop/src", call("recall_notes"))
    assert ask_in("blog", call("recall_notes")) == "There are no notes yet."


def test_what_the_release_stored_in_the_default_file_is_in_the_notebook_named_default():
    shutil.copy(Path(__file__).parents[1] / "durability/released/notes.db", data_folder())
    with closing(sqlite3.connect(data_folder() / "notes.db")) as db, db:
        db.execute("UPDATE sqlite_sequence SET seq = 40")  # As if later notes had been forgotten.
    tools = NoteTools(notebook="default", embedder=None)
    assert "北京" in ask(tools, call("recall_notes"))
    assert ask(tools, call("record_note", text="New.")) == "Saved as note 41."


def test_the_reminder_shows_a_users_relevant_notes_unasked():
    tools = NoteTools(embedder=Topics())
    for user, text in (
        ("mina", "Allergic to peanuts."),
        ("mina", "Owns one dog."),
        ("joon", "Loves peanuts."),
    ):
        ask(tools, call("record_note", text=text), user=user)
    model = ScriptedModel([call("record_note", text="Wanted food."), "An apple."])
    result = Agent(model, tools=tools, hooks=tools.reminder()).run("Suggest a snack", user="mina")
    first, second = (request.messages[1].content for request in model.requests)
    assert (
        first == second and first.startswith("Suggest a snack\n\n") and first.endswith("Allergic to peanuts.")
    )
    assert "dog" not in first and "Loves" not in first
    assert result.messages[0].content == "Suggest a snack"


def test_recall_goes_by_words_while_the_embedder_is_down(caplog):
    def down(texts):
        raise ModelError("Cannot connect.")

    tools = NoteTools(embedder=down)
    ask(tools, call("record_note", text="Likes tea."))
    assert "Likes tea." in ask(tools, call("recall_notes", query="tea"))
    assert "words alone for now. Cannot connect." in caplog.text


@pytest.mark.embedded
@pytest.mark.parametrize("query", ["food restrictions", "음식 알레르기"])
def test_notes_are_found_by_meaning(query):
    tools = NoteTools()
    for text in ("The user is allergic to peanuts.", "Deploys happen on Tuesdays."):
        ask(tools, call("record_note", text=text))
    [found] = ask(tools, call("recall_notes", query=query)).splitlines()
    assert found.endswith("peanuts.")
