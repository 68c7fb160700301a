import pytest

from tests.support.postgres import new_postgres_database, postgres_url  # noqa: F401


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files under docs/, in a working directory and with a cache of the test's own."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").mkdir()

    def write(files):
        for name, content in files.items():
            (path := tmp_path / "docs" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    return write


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(params=["sqlite", "postgres"])
def index(request, tmp_path, own_cache):
    if request.param == "sqlite":
        return tmp_path / "index.db"
    url = request.getfixturevalue("postgres_url")
    import psycopg

    with psycopg.connect(url) as connection:
        if not connection.execute("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'").fetchone():
            pytest.skip("install pgvector on the server in FERRULE_TEST_POSTGRES_URL")
    return url
