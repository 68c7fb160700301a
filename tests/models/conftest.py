import contextlib
import os
from urllib.parse import urlsplit

import pytest

from ferrule.models import hosted
from ferrule.models.presets import PRESETS
from ferrule.runtime import net
from tests.support.provider import Provider


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch, tmp_path):
    """No refusal is remembered from another test, and no cloud SDK finds real credentials or asks for any."""
    monkeypatch.setattr(hosted, "refused_by_model", {})
    monkeypatch.setattr(hosted, "FIRST_WAIT_SECONDS", 0.001)
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "GCLOUD_", "OLLAMA_", "OPENAI_", "AZURE_")):
            monkeypatch.delenv(name)
    for name in (
        "AWS_CONFIG_FILE",
        "AWS_SHARED_CREDENTIALS_FILE",
        "BOTO_CONFIG",
        "GOOGLE_APPLICATION_CREDENTIALS",
    ):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")


@pytest.fixture
def serve():
    """Start a provider that plays the given replies."""
    with contextlib.ExitStack() as stack:
        yield lambda *script, **options: stack.enter_context(Provider(script, **options))


@pytest.fixture
def host(monkeypatch):
    """Start a strict host, which then gets every request, whatever its address. Each provider has a made-up key."""
    from tests.support.hosts import Host

    for preset in PRESETS.values():
        if preset.needs_key:
            monkeypatch.setenv(preset.key_variables[0], f"made-up-key-of-{preset.key_variables[0]}")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://shop.openai.azure.com")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    post, started = net.post, []

    async def divert(url, *args, **options):
        started[-1].urls.append(url)
        path = urlsplit(url)._replace(scheme="", netloc="").geturl()
        return await post(started[-1].origin + path, *args, **options)

    def start(*script, **options):
        started.append(
            stack.enter_context(Host(script[0] if script and callable(script[0]) else script, **options))
        )
        started[-1].urls = []
        return started[-1]

    monkeypatch.setattr(net, "post", divert)
    with contextlib.ExitStack() as stack:
        yield start
