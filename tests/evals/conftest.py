from tests.batch.conftest import ferrule, provider  # noqa: F401
