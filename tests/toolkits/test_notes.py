import asyncio
import sqlite3
from contextlib import closing

import pytest

from ferrule import Agent
from ferrule.runtime.paths import data_folder
from ferrule.runtime.protected import protect_key
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import NoteTools, notes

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


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    tools = NoteTools(tmp_path_factory.mktemp("notes") / "notes.db")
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
        (f"PRAGMA application_id = {notes.APPLICATION_ID}; PRAGMA user_version = 2", "Upgrade"),
    ],
)
async def test_a_file_that_is_not_ours_stays_as_it_is(tmp_path, script, said):
    with closing(sqlite3.connect(path := tmp_path / "other.db")) as db:
        db.executescript(script)
    before = path.read_bytes()
    assert said in (await NoteTools(path)["record_note"].execute(text="Hello.")).error
    assert path.read_bytes() == before
