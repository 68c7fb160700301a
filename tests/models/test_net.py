"""The pool of connections: reuse, many at once, proxies, certificates, clean exits and fork."""

import asyncio
import os
import shutil
import ssl
import subprocess
import sys
import threading

import pytest

from ferrule.errors import ConfigError, ModelError
from ferrule.models import OpenAIChat
from ferrule.runtime import net
from tests.support.provider import Provider, Raw


def test_streams_reuse_their_connection_and_keep_no_cookies(serve, monkeypatch):
    monkeypatch.setattr("ferrule.models.exchange._LINGER_SECONDS", 60)
    first = Raw({"choices": [{"message": {"content": "a"}}]}, headers={"Set-Cookie": "id=1"})
    provider = serve(first, "b c", "d e", "f")
    for _ in range(4):
        list(provider.model().stream("Hi"))
    assert len(provider.connections) == 1
    assert not any("Cookie" in headers for headers in provider.headers)


async def test_no_cap_holds_concurrent_requests_back():
    together = threading.Barrier(150, timeout=60)
    with Provider(lambda body: str(together.wait())) as provider:
        model = provider.model(max_retries=0)
        replies = await asyncio.gather(*(model.ainvoke("Hi") for _ in range(150)))
    assert len({reply.content for reply in replies}) == 150


def test_a_large_request_arrives_whole(serve):
    provider = serve("Done")
    provider.model().invoke("é" * 2_000_000)
    assert len(provider.requests[0]["messages"][0]["content"]) == 2_000_000


def test_requests_go_through_the_proxy_of_the_environment(serve, monkeypatch):
    proxy = serve("Hello")
    monkeypatch.setenv("HTTP_PROXY", proxy.origin)
    assert net.proxy_for("http://model.invalid") == proxy.origin
    assert OpenAIChat("m", "http://model.invalid/v1").invoke("Hi").content == "Hello"
    assert proxy.paths == ["http://model.invalid/v1/chat/completions"]


def test_which_addresses_get_a_proxy(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", ".inside.invalid")
    assert net.proxy_for("https://a.invalid") == "http://proxy.invalid:3128"
    for url in ("https://a.inside.invalid", "http://localhost:11434", "http://[::1]", "http://127.0.0.1"):
        assert net.proxy_for(url) is None
    monkeypatch.setenv("HTTPS_PROXY", "socks5://proxy.invalid")
    with pytest.raises(ConfigError, match="only HTTP proxies"):
        net.proxy_for("https://a.invalid")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_an_authority_of_ones_own(serve, tmp_path, monkeypatch):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
    subject = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{command} {subject}".split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    model = serve("Hello", tls=tls).model()
    with pytest.raises(ModelError, match="SSL_CERT_FILE"):
        model.invoke("Hi")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing"))
    with pytest.raises(ConfigError, match="SSL_CERT_FILE"):
        model.invoke("Hi")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    assert model.invoke("Hi").content == "Hello"


def run_program(provider, code):
    start = (
        "import asyncio, os, sys\nfrom ferrule.models import OpenAIChat\nmodel = OpenAIChat(max_retries=0)\n"
    )
    environment = {**os.environ, **provider.environment}
    return subprocess.run(
        [sys.executable, "-c", start + code], env=environment, capture_output=True, text=True
    )


def test_every_kind_of_loop_ends_without_a_warning(serve):
    code = """
assert "aiohttp" not in sys.modules
model.invoke("background")
for _ in range(2):
    asyncio.run(model.ainvoke("run"))
closed, left_open = asyncio.new_event_loop(), asyncio.new_event_loop()
closed.run_until_complete(model.ainvoke("closed by hand"))
closed.close()
left_open.run_until_complete(model.ainvoke("left open"))
assert "genai_prices" not in sys.modules
"""
    done = run_program(serve(*"abcde"), code)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_leaves_its_parents_connection_alone(serve):
    code = """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)
model.invoke("parent")
if os.fork() == 0:
    print(model.invoke("child").content)
    sys.exit()
os.wait()
print(model.invoke("parent").content)
"""
    provider = serve(*"abc")
    done = run_program(provider, code)
    assert (done.stdout.split(), done.stderr, len(provider.connections)) == (["b", "c"], "", 2)
