import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path_factory):
    """No test sees the developer's keys, endpoints, proxies or stored sessions."""
    for name in list(os.environ):
        endpoint = name.upper().endswith(("_API_KEY", "_BASE_URL", "_ENDPOINT", "_AD_TOKEN", "_PROXY"))
        if endpoint or name in ("FERRULE_MODEL", "FERRULE_STORE", "OLLAMA_HOST", "AWS_BEARER_TOKEN_BEDROCK"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("FERRULE_DATA_DIR", str(tmp_path_factory.mktemp("data")))
    monkeypatch.setattr("ferrule.models.hosted.refused_by_model", {})  # Stand-ins reuse ports.


@pytest.fixture(scope="session")
def test_data():
    """The folder of outside data: recorded exchanges in `wire/`, function-calling cases in `bfcl/`."""
    folder = os.environ.get("FERRULE_TEST_DATA")
    if not folder:
        pytest.skip("set FERRULE_TEST_DATA to the folder that holds wire/ and bfcl/")
    return Path(folder)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests on the embedded model take turns, since each wants every core."""
    for item in items:
        if item.get_closest_marker("embedded"):
            item.add_marker(pytest.mark.xdist_group("embedded"))
            if not item.get_closest_marker("timeout"):
                item.add_marker(pytest.mark.timeout(900))
