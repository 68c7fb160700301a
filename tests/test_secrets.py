"""One definition of a secret, seen through the files that refuse one."""

import json
import random
import string

import pytest

from ferrule.agentfile import load_agent
from ferrule.errors import ConfigError
from ferrule.runtime.secrets import hide_secrets, holds_secret, may_be_secret, without_passwords
from ferrule.testing import ScriptedModel
from ferrule.workflow import Workflow, WorkflowError

ALPHANUMERIC = string.ascii_letters + string.digits
SECRET_SETTINGS = [
    ("AWS_SECRET_ACCESS_KEY", "hunter2"),
    ("PGPASSWORD", "hunter2"),
    ("DB_PASS", "hunter2"),
    ("GITHUB_PAT", "hunter2"),
    ("npm_config__authToken", "hunter2"),
    ("OPENAI_API_KEY_2", "hunter2"),
    ("SERVICE_KEY", "9f2c1e7a5b3d4f60a8c2"),
    ("DATABASE", "postgresql://me:hunter2@db/app"),
    ("ENDPOINT", "https://example.com/?access_token=hunter2"),
    ("ANY", "sk-" + "a1B2" * 8),
]
PLAIN_SETTINGS = [
    ("SORT_KEY", "created_at"),
    ("MAX_TOKENS", "4096"),
    ("USE_TOKEN", "false"),
    ("TOKEN_FILE", "/run/token"),
    ("SSH_KEY", "~/.ssh/id_ed25519"),
    ("TOKENIZERS_PARALLELISM", "yes please"),
    ("PROJECT", "sk-learn-pipeline-v2-tutorial"),
]


def refusals(tmp_path, name, value):
    """Whether an agent file and a workflow refuse the variable."""
    env = {"env": {name: value}}
    (tmp_path / "a.json").write_text(json.dumps({"tools": [{"shell": env | {"sandbox": False}}]}))
    (tmp_path / "w.json").write_text(json.dumps({"nodes": {"a": {"type": "ShellTools", "inputs": env}}}))
    for load in (
        lambda: load_agent(tmp_path / "a.json", model=ScriptedModel([])),
        lambda: Workflow.load(tmp_path / "w.json"),
    ):
        try:
            load()
            yield False
        except (ConfigError, WorkflowError) as error:
            assert "a key or a password" in str(error) and value not in str(error)
            yield True


@pytest.mark.parametrize(("name", "value"), SECRET_SETTINGS)
def test_every_kind_of_file_refuses_a_secret_setting(tmp_path, name, value):
    assert list(refusals(tmp_path, name, value)) == [True, True]
    assert may_be_secret(name, value)


@pytest.mark.parametrize(("name", "value"), PLAIN_SETTINGS)
def test_every_kind_of_file_takes_a_plain_setting(tmp_path, name, value):
    assert list(refusals(tmp_path, name, value)) == [False, False]


@pytest.mark.parametrize(
    "text",
    [
        "Summarise sk-learn-pipeline-v2-tutorial.",
        "sk-learn-HistGradientBoostingClassifier-2024",
        "Call hf_hub_download_with_retries_v2, then gsk_annual_report_20241231.",
        "sk-internationalization-guide and xai-grok-4-release-notes",
        "A key file begins with -----BEGIN PRIVATE KEY-----.",
        "Write to https://example.com:8443/users/@me",
    ],
)
def test_ordinary_text_is_no_secret(tmp_path, text):
    Workflow().add("a", "Agent", prompt=text).save(tmp_path / "w.json")
    assert text in (tmp_path / "w.json").read_text()
    assert hide_secrets(text) == text


@pytest.mark.parametrize(
    ("prefix", "alphabet", "length"),
    [
        ("sk-", ALPHANUMERIC, 48),
        ("sk-proj-", ALPHANUMERIC + "-_", 120),
        ("sk-ant-api03-", ALPHANUMERIC + "-_", 95),
        ("sk-or-v1-", "0123456789abcdef", 64),
        ("sk-", "0123456789abcdef", 32),
        ("hf_", string.ascii_letters, 34),
        ("ghp_", ALPHANUMERIC, 36),
        ("gsk_", ALPHANUMERIC, 52),
        ("AIza", ALPHANUMERIC + "-_", 35),
        ("AKIA", string.ascii_uppercase + "234567", 16),
    ],
)
def test_keys_of_well_known_forms_are_found_and_hidden_whole(prefix, alphabet, length):
    chance = random.Random(0)
    for _ in range(300):
        text = f"Use {prefix}{''.join(chance.choices(alphabet, k=length))}, please."
        assert holds_secret(text)
        assert hide_secrets(text) == "Use [redacted], please."


def test_a_url_loses_its_passwords_and_keeps_the_rest():
    url = "postgresql://me:a,b@db/app?sslpassword=c,d&sslmode=require&sslkey=my.key"
    assert without_passwords(url) == "postgresql://me@db/app?sslmode=require&sslkey=my.key"
    assert hide_secrets(url) == "postgresql://me:***@db/app?sslpassword=***&sslmode=require&sslkey=my.key"
