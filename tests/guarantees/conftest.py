import pytest

from ferrule.stores import SqliteStore
from tests.worker.conftest import new_postgres_database, postgres_url, queue, temporal  # noqa: F401


@pytest.fixture
def store(tmp_path):
    store = SqliteStore(tmp_path / "runs.db")
    store.lease_seconds = 4  # A worker hears of a cancel by its heartbeat, which this sets.
    return store
