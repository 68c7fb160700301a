import pytest

from ferrule.runtime.protected import protect_key
from ferrule.sandbox.environment import child_environment

SECRET_NAMES = """OPENAI_API_KEY AWS_SECRET_ACCESS_KEY AWS_ACCESS_KEY_ID GITHUB_TOKEN PGPASSWORD DB_PASS
    MYSQL_PWD npm_config__authToken SENTRY_DSN OTEL_EXPORTER_OTLP_HEADERS my_apikey OPENAI_KEY2"""
PLAIN_NAMES = "PATH HOME PWD OLDPWD SSH_AUTH_SOCK GIT_AUTHOR_NAME TOKENIZERS_PARALLELISM KEYBOARD MY_SETTING"


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_secret_names_are_dropped(monkeypatch, name):
    monkeypatch.setenv(name, "x")
    assert name not in child_environment()


@pytest.mark.parametrize("name", PLAIN_NAMES.split())
def test_ordinary_names_are_kept(monkeypatch, name):
    monkeypatch.setenv(name, "x")
    assert child_environment()[name] == "x"


@pytest.mark.parametrize(
    "value",
    ["postgresql://me:pw@localhost/db", "host=db password=pw", "sk-" + "a" * 30, "x a-key-given-to-a-model"],
)
def test_secret_values_are_dropped_under_any_name(monkeypatch, value):
    protect_key("a-key-given-to-a-model")
    monkeypatch.setenv("LANGUAGE", value)
    assert "LANGUAGE" not in child_environment()
    assert "LANGUAGE" not in child_environment(minimal=True)


def test_minimal_keeps_a_short_list_and_extras_pass(monkeypatch):
    monkeypatch.setenv("MY_SETTING", "x")
    env = child_environment({"SERVICE_TOKEN": "given"}, minimal=True)
    assert "MY_SETTING" not in env
    assert "PATH" in env
    assert env["SERVICE_TOKEN"] == "given"
