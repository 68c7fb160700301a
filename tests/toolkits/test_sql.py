# ruff: noqa: F811
import asyncio
import json
import sqlite3
import tracemalloc
from contextlib import closing

import pytest

from ferrule.errors import ConfigError
from ferrule.runtime.protected import protect_file
from ferrule.toolkits import SqlTools
from tests.support.postgres import new_postgres_database  # noqa: F401

SCHEMA = """
    CREATE TABLE users (id integer PRIMARY KEY, name text NOT NULL UNIQUE, city text DEFAULT 'Seoul');
    CREATE TABLE "Order Lines" (id integer, user_id integer REFERENCES users (id));
    CREATE VIEW names AS SELECT name FROM users;
    INSERT INTO users (id, name) VALUES (1, '김민수'), (2, 'O''Neil'), (3, '100%');
"""
COUNT = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"
FOREVER = f"{COUNT} SELECT count(*) FROM n"


def directly(url, sql):
    if str(url).startswith("postgres"):
        import psycopg

        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None
    with closing(sqlite3.connect(url)) as connection:
        return (
            connection.execute(sql).fetchall() if sql.startswith("SELECT") else connection.executescript(sql)
        )


@pytest.fixture
def sqlite(tmp_path):
    path = tmp_path / "상점 #1 100%.db"
    directly(path, SCHEMA)
    return path


@pytest.fixture(scope="module")
def postgres_url(new_postgres_database):
    return new_postgres_database()


@pytest.fixture
def postgres(postgres_url):
    directly(postgres_url, f"DROP SCHEMA public CASCADE; CREATE SCHEMA public; {SCHEMA}")
    return postgres_url


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    return request.getfixturevalue(request.param)


async def query(url, sql, parameters=None, **settings):
    return await SqlTools(url, **settings)["query"].execute(sql=sql, parameters=parameters)


async def rows(url, sql, parameters=None, **settings):
    result = await query(url, sql, parameters, **settings)
    assert result.success, result.error
    return json.loads(result.content)["rows"]


async def test_tables_are_listed_and_described(url):
    tools = SqlTools(url)
    first, *others = (await tools["list_tables"].execute()).content.splitlines()
    assert (first.strip('"'), others) == ("Order Lines", ["names (view)", "users"])
    assert (await tools["list_tables"].execute(contains="USER")).content == "users"
    users = (await tools["describe_table"].execute(table="Users")).content.lower()
    for line in ("name text not null", "city text default 'seoul'", "primary key (id)", "unique (name)"):
        assert line in users
    for name in (first, "Order Lines"):
        lines = await tools["describe_table"].execute(table=name)
        assert "FOREIGN KEY (user_id) REFERENCES users(id)" in lines.content
    assert "Did you mean 'users'" in (await tools["describe_table"].execute(table="user")).error


async def test_parameters_stay_values(url):
    assert await rows(url, "SELECT id FROM users WHERE name = ?;", ["O'Neil"]) == [[2]]
    assert await rows(url, "SELECT id FROM users WHERE name = ?", ["' OR ''='"]) == []
    sql = "SELECT name, ':id ?' FROM users /* ? */ WHERE name LIKE '%0%' AND id IN (:id, :id) -- it's :id"
    assert await rows(url, sql, {"id": 3}) == [["100%", ":id ?"]]
    assert await rows(url, "SELECT name FROM users ORDER BY id LIMIT ?; -- one", [1]) == [["김민수"]]
    assert not (await query(url, "SELECT ?", [1, 2])).success


async def test_columns_of_one_name_are_both_kept(url):
    result = await query(url, "SELECT a.id, b.id FROM users a, users b WHERE a.id = 1 AND b.id = 2")
    assert result.value == {"columns": ["id", "id"], "rows": [[1, 2]]}


async def test_mistakes_are_explained(url):
    assert "nmae" in (await query(url, "SELECT nmae FROM users")).error
    assert ":a" in (await query(url, "SELECT :a", {"b": 1})).error
    assert "syntax error" in (await query(url, "SELECT FROM WHERE")).error
    assert "one statement" in (await query(url, " ")).error
    assert await rows(url, "EXPLAIN SELECT * FROM users")


async def test_dates_and_decimals_become_json(postgres):
    sql = "SELECT timestamp '2030-01-02 03:04', 0.10, NULL"
    assert await rows(postgres, sql) == [["2030-01-02T03:04:00", "0.10", None]]


async def test_every_other_kind_of_value(postgres, sqlite):
    values = {
        "date 'infinity'": "infinity",
        "interval '1 month'": "1 mon",
        "'NaN'::float8": "nan",
        "0.1::float8": 0.1,
        "ARRAY[1.5, 12345678901234567890.1]": [1.5, "12345678901234567890.1"],
        """'{"a": [true]}'::json""": {"a": [True]},
        r"'\x00ff'::bytea": "x'00ff'",
        "int4range(1, 3)": "[1,3)",
        """'{"a": 1}'::jsonb ? 'a'""": True,
    }
    assert await rows(postgres, f"SELECT {', '.join(values)}") == [list(values.values())]
    sql = "SELECT x'00ff', 9e999, CAST(x'61ff' AS text), value FROM json_each('[7]')"
    assert await rows(sqlite, sql) == [["x'00ff'", "inf", "a\ufffd", 7]]


async def assert_refused(url, statements):
    for sql in statements:
        assert not (await query(url, sql)).success, sql
    assert directly(url, "SELECT count(*) FROM users WHERE city = 'Seoul'") == [(3,)]


async def test_reading_is_all_that_query_does(url):
    statements = [
        "DELETE FROM users",
        "/* SELECT */ UPDATE users SET city = 'x' RETURNING id",
        "WITH x AS (SELECT 1) INSERT INTO users (id, name) VALUES (9, 'x')",
        "CREATE TEMP TABLE t (a integer)",
        "DROP VIEW names",
        "SELECT 1; DELETE FROM users",
        "COMMIT; DELETE FROM users",
        "EXPLAIN SELECT 1; COMMIT; DELETE FROM users",
    ]
    await assert_refused(url, statements)
    assert "execute_statement" not in SqlTools(url)
    assert not (await query(url, "DELETE FROM users", read_only=False)).success


async def test_sqlite_touches_no_file(sqlite, tmp_path):
    before, other = sqlite.read_bytes(), tmp_path / "other.db"
    statements = [f"ATTACH '{other}' AS o", f"VACUUM INTO '{other}'", "VACUUM", "PRAGMA query_only = OFF"]
    statements += [
        "PRAGMA journal_mode = WAL",
        "PRAGMA user_version = 7",
        f"SELECT load_extension('{other}')",
    ]
    await assert_refused(sqlite, statements)
    for sql in statements:
        assert not (await SqlTools(sqlite, read_only=False)["execute_statement"].execute(sql=sql)).success
    assert len(await rows(sqlite, "PRAGMA table_info(users)")) == 3
    assert list(tmp_path.iterdir()) == [sqlite]
    assert sqlite.read_bytes() == before


async def test_sqlite_full_text_search_and_live_wal(sqlite):
    with closing(sqlite3.connect(sqlite)) as writer:
        writer.executescript(
            "PRAGMA journal_mode = WAL; CREATE VIRTUAL TABLE d USING fts5(t); INSERT INTO d VALUES ('a fox')"
        )
        assert await rows(sqlite, "SELECT t FROM d WHERE d MATCH ?", ["fox"]) == [["a fox"]]


async def test_postgres_cannot_be_talked_out_of_read_only(postgres):
    directly(
        postgres, "CREATE SEQUENCE s; CREATE FUNCTION wipe() RETURNS void AS 'DELETE FROM users' LANGUAGE sql"
    )
    statements = [
        "SET TRANSACTION READ WRITE",
        "SELECT set_config('transaction_read_only', 'off', true), wipe()",
        "SELECT wipe()",
        "SELECT nextval('s')",
        "SELECT * INTO copied FROM users",
        "WITH gone AS (DELETE FROM users RETURNING id) SELECT * FROM gone",
        "EXPLAIN ANALYZE DELETE FROM users",
        "COPY users TO STDOUT",
        "DO $$ BEGIN DELETE FROM users; END $$",
        "SELECT 1) AS q; COMMIT; DELETE FROM users; SELECT * FROM (SELECT 1",
    ]
    await assert_refused(postgres, statements)
    # Some versions allow these in a read-only transaction, which is why none is ever committed.
    await query(postgres, "EXPLAIN ANALYZE CREATE TABLE copied AS SELECT 1")
    await query(postgres, "SELECT lo_create(0)")
    assert directly(postgres, "SELECT to_regclass('copied'), count(*) FROM pg_largeobject_metadata") == [
        (None, 0)
    ]


async def test_rows_and_values_are_limited(url):
    endless = await query(url, f"{COUNT} SELECT i FROM n", max_rows=3)
    assert endless.value["rows"] == [[1], [2], [3]]
    assert "first 3 rows" in endless.value["note"]
    assert "note" not in (await query(url, "SELECT id FROM users", max_rows=3)).value
    wide = json.loads((await query(url, f"{COUNT} SELECT '{'x' * 5000}' FROM n")).content)
    assert wide["rows"][0] == ["x" * 2000 + "... (cut at 2,000 characters)"]
    assert f"first {len(wide['rows'])} rows" in wide["note"]


async def test_a_huge_value_is_not_loaded(postgres, sqlite):
    assert "too big" in (await query(sqlite, "SELECT zeroblob(900000000)")).error
    tracemalloc.start()
    try:
        [[text, array]] = await rows(postgres, "SELECT repeat('x', 20000000), ARRAY[repeat('x', 20000000)]")
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()
    assert len(text) == len(array) < 2100


async def test_a_slow_statement_is_stopped(url):
    assert "timed out after 0.2 s" in (await query(url, FOREVER, timeout=0.2)).error


def is_busy(url):
    if str(url).startswith("postgres"):
        active = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND state = 'active'"
        return bool(directly(url, f"{active} AND query LIKE 'INSERT%'"))
    with closing(sqlite3.connect(url, timeout=0)) as connection:
        try:
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return True
    return False


async def test_cancelling_stops_the_statement_and_undoes_it(url):
    write = SqlTools(url, read_only=False, timeout=600)["execute_statement"]
    task = asyncio.create_task(write.execute(sql=f"INSERT INTO users (id, name) SELECT ({FOREVER}), 'x'"))
    while not is_busy(url):
        assert not task.done(), task.result()
        await asyncio.sleep(0.01)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    while is_busy(url):
        await asyncio.sleep(0.01)
    assert directly(url, "SELECT count(*) FROM users") == [(3,)]


async def test_writes_are_a_separate_tool(url):
    tools = SqlTools(url, read_only=False)
    write = tools["execute_statement"]
    assert "write" in write.effects
    assert [tool.read_only for tool in tools] == [True, True, True, False]
    result = await write.execute(sql="UPDATE users SET city = ? RETURNING city", parameters=["北京"])
    assert result.value == {"committed": True, "rows_changed": 3, "columns": ["city"], "rows": [["北京"]] * 3}
    assert (await write.execute(sql="CREATE TABLE t (a integer)")).value["rows_changed"] == 0
    for sql in (
        "INSERT INTO users (id, name) VALUES (4, 'new'), (1, 'taken')",
        'INSERT INTO "Order Lines" VALUES (1, 99)',
        "DELETE FROM users; SELECT 1",
    ):
        assert not (await write.execute(sql=sql)).success
    assert directly(url, "SELECT city FROM users") == [("北京",)] * 3
    assert write.preview({"sql": "DELETE ?", "parameters": [1]}) == "DELETE ?\nParameters: [1]"


async def test_a_write_with_more_returned_rows_than_are_shown_is_whole(url):
    write = SqlTools(url, read_only=False, max_rows=1)["execute_statement"]
    assert (await write.execute(sql="DELETE FROM users RETURNING id")).value["rows_changed"] == 3
    assert directly(url, "SELECT count(*) FROM users") == [(0,)]


async def test_the_journal_cannot_be_changed(sqlite):
    protect_file(str(sqlite))
    result = await SqlTools(sqlite, read_only=False)["execute_statement"].execute(sql="DELETE FROM users")
    assert "own sessions" in result.error


async def test_sqlite_locations(sqlite, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for location in (f"sqlite:///{sqlite}", f"sqlite:///{sqlite.name}?mode=rw", sqlite.name):
        assert await rows(location, "SELECT count(*) FROM users") == [[3]]
    for location in ("missing.db", ":memory:", "sqlite://", tmp_path):
        with pytest.raises(ConfigError):
            SqlTools(location)
    tools = SqlTools(sqlite)
    sqlite.unlink()
    assert not (await tools["list_tables"].execute()).success
    assert list(tmp_path.iterdir()) == []
    sqlite.write_text("id,name\n" * 100)
    assert "not a database" in (await tools["list_tables"].execute()).error


async def test_a_new_sqlite_file_starts_empty(tmp_path):
    tools = SqlTools(tmp_path / "new.db", read_only=False)
    assert (await tools["list_tables"].execute()).content == "There are no tables."
    assert (await tools["execute_statement"].execute(sql="CREATE TABLE t (a)")).success
    assert (await tools["list_tables"].execute()).content == "t"


@pytest.mark.parametrize(
    "location",
    [
        "postgresql://me:a@hunter2@127.0.0.1/db",
        "postgresql://me:hunter2/b@127.0.0.1/db",
        "postgresql://me:hunter2%zz@127.0.0.1/db",
        "mysql://me:hunter2@127.0.0.1/db",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_a_bad_url_is_not_quoted(location):
    with pytest.raises(ConfigError) as caught:
        SqlTools(location)
    assert "hunter2" not in f"{caught.value} {caught.value.__context__}"


async def test_a_failed_connection_shows_no_password(postgres_url):
    joiner = "&" if "?" in postgres_url else "?"
    tools = SqlTools(f"{postgres_url}{joiner}password=hunter2&dbname=missing".replace("://", "+psycopg://"))
    result = await tools["list_tables"].execute()
    assert "Could not connect" in result.error
    assert "hunter2" not in f"{result} {tools} {vars(tools)}"


@pytest.mark.parametrize(
    "settings", [{"max_rows": 0}, {"max_rows": 1.5}, {"timeout": "5"}, {"timeout": None}]
)
def test_bad_limits_are_refused(sqlite, settings):
    with pytest.raises(ConfigError, match="must be a positive"):
        SqlTools(sqlite, **settings)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT pg_read_file('PG_VERSION')",
        "EXPLAIN ANALYZE SELECT pg_read_file('PG_VERSION')",
        "SELECT lo_export(0, '')",
        "SELECT set_config('role', 'none', true)",
        """SELECT U&"set\\005fconfig"('role', 'none', true)""",
        "SELECT query_to_xml('SELECT set' || '_config(''role'', ''none'', true)', true, true, '')",
    ],
)
async def test_a_superuser_url_only_reads_tables(postgres, sql):
    assert directly(postgres, "SHOW is_superuser") == [("on",)]
    error = (await SqlTools(postgres)["query"].execute(sql=sql)).error
    assert "permission denied" in error or "names a superuser" in error


async def test_row_security_never_hides_rows_from_a_superuser_silently(postgres):
    directly(postgres, "ALTER TABLE users ENABLE ROW LEVEL SECURITY")
    assert (
        "row-level security" in (await SqlTools(postgres)["query"].execute(sql="SELECT * FROM users")).error
    )
