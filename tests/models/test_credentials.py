"""Which key goes to which address, and the clouds' own credentials. Every request ends at a loopback server."""

import hashlib
import hmac
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import quote

import pytest

from ferrule.errors import ConfigError, ModelError
from ferrule.models import Anthropic, AzureOpenAI, Bedrock, Gemini, Ollama, OpenAIChat, Vertex, resolve_model
from ferrule.models.presets import PRESETS
from tests.support.provider import error


def keys_sent(server):
    return re.findall(r"made-up-key-of-(\w+)", " ".join(map(str, server.headers)))


@pytest.mark.parametrize("name", [name for name in PRESETS if name not in ("local", "bedrock", "vertex")])
def test_a_providers_key_goes_to_no_other_address(serve, monkeypatch, name):
    preset, other = PRESETS[name], serve(error(401, "Who?"))
    monkeypatch.setenv(preset.key_variable, f"made-up-key-of-{name}")
    monkeypatch.setenv(preset.url_variable, serve().url)
    with pytest.raises(ModelError, match=f"{preset.url_variable}.*api_key_env="):
        resolve_model(f"{name}:m", base_url=other.url).invoke("Hi")
    assert keys_sent(other) == []


@pytest.mark.parametrize(
    ("build", "variable"),
    [
        (lambda: OpenAIChat("m", "https://api.openai.com/v1/"), "OPENAI_API_KEY"),
        (lambda: OpenAIChat("m", "https://eu.api.openai.com/v1"), "OPENAI_API_KEY"),
        (lambda: OpenAIChat("m", "https://api.groq.com/openai/v1"), "GROQ_API_KEY"),
        (lambda: Anthropic("claude-sonnet-5", "https://api.deepseek.com/anthropic"), "DEEPSEEK_API_KEY"),
        (lambda: AzureOpenAI("m", "https://other.openai.azure.com"), "AZURE_OPENAI_API_KEY"),
        (lambda: OpenAIChat("m", "https://gateway.test/other/v1"), "OPENAI_API_KEY"),
        (
            lambda: OpenAIChat("m", "https://elsewhere.test/v1", api_key_env="OPENAI_API_KEY"),
            "OPENAI_API_KEY",
        ),
        (lambda: OpenAIChat("m", "http://api.openai.com/v1"), None),
        (lambda: OpenAIChat("m", "https://api.openai.com.elsewhere.test/v1"), None),
        (lambda: OpenAIChat("m", "https://gateway.test:8443/v1"), None),
        (lambda: Gemini(base_url="https://elsewhere.test"), None),
        (lambda: Vertex(base_url="https://elsewhere.test", project="shop"), None),
    ],
)
def test_which_key_an_address_gets(host, monkeypatch, build, variable):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.test/v1")
    server = host("Done")
    build().invoke("Hi")
    assert keys_sent(server) == ([variable] if variable else [])


def test_another_known_host_is_not_sent_openais_key_for_lack_of_its_own(host, monkeypatch):
    monkeypatch.delenv("GROQ_API_KEY")
    server = host("Done")
    with pytest.raises(ConfigError, match="Set GROQ_API_KEY"):
        OpenAIChat("m", "https://api.groq.com/openai/v1").invoke("Hi")
    assert server.requests == []


@pytest.mark.parametrize(
    ("value", "origin"),
    [
        ("0.0.0.0", "http://localhost:11434"),
        (":9000", "http://localhost:9000"),
        ("[::]:9000", "http://localhost:9000"),
        ("::1", "http://[::1]:11434"),
        ("box.test", "http://box.test:11434"),
        ('"https://box.test/ollama/"', "https://box.test/ollama"),
    ],
)
def test_ollama_host_is_read_in_each_of_its_forms(host, monkeypatch, value, origin):
    monkeypatch.setenv("OLLAMA_HOST", value)
    server = host("Done")
    Ollama("qwen3").invoke("Hi")
    assert server.urls == [f"{origin}/api/show", f"{origin}/api/chat"]


def aws_signature(secret, host, path, headers):
    """Signature Version 4, from AWS's description of it."""
    scope, names = re.search(r"Credential=\w+/(\S+), SignedHeaders=(\S+),", headers["Authorization"]).groups()
    signed = "".join(f"{name}:{host if name == 'host' else headers[name]}\n" for name in names.split(";"))
    request = "\n".join(
        ["POST", quote(path), "", signed, names, hashlib.sha256(headers.signed_body).hexdigest()]
    )
    text = "\n".join(
        ["AWS4-HMAC-SHA256", headers["X-Amz-Date"], scope, hashlib.sha256(request.encode()).hexdigest()]
    )
    key = f"AWS4{secret}".encode()
    for step in [*scope.split("/"), text]:
        key = hmac.digest(key, step.encode(), "sha256")
    return key.hex()


def test_bedrock_signs_each_attempt_with_the_profiles_credentials(host, monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_BEARER_TOKEN_BEDROCK")
    monkeypatch.delenv("AWS_REGION")
    (tmp_path / "AWS_CONFIG_FILE").write_text(
        "[profile shop]\nregion = ap-northeast-2\naws_access_key_id = MADEUP\n"
        "aws_secret_access_key = made-up-secret-key\naws_session_token = made-up-session\n"
    )
    server = host(error(400, "This model doesn't support the temperature field."), "Done")
    assert Bedrock("us.amazon.nova-pro-v1:0", profile="shop", temperature=0).invoke("Hi").content == "Done"
    address = "bedrock-runtime.ap-northeast-2.amazonaws.com"
    assert server.urls == [f"https://{address}/model/us.amazon.nova-pro-v1%3A0/converse"] * 2
    for path, headers in zip(server.paths, server.headers, strict=True):
        assert "/ap-northeast-2/bedrock/aws4_request" in headers["Authorization"]
        assert headers["Authorization"].endswith(aws_signature("made-up-secret-key", address, path, headers))
        assert headers["X-Amz-Security-Token"] == "made-up-session"


def test_bedrock_takes_an_api_key_and_an_arns_region(host):
    server = host("Done")
    Bedrock("arn:aws:bedrock:us-west-2:000000000000:application-inference-profile/abc").invoke("Hi")
    assert server.urls[0].startswith("https://bedrock-runtime.us-west-2.amazonaws.com/model/arn%3Aaws")
    assert keys_sent(server) == ["AWS_BEARER_TOKEN_BEDROCK"]


@pytest.mark.parametrize(
    ("build", "advice"),
    [
        (lambda: Bedrock("nova"), "Set AWS_REGION"),
        (lambda: Bedrock("nova", region="a.test/"), "Set AWS_REGION"),
        (lambda: Bedrock("nova", region="us-east-1"), "Set AWS_BEARER_TOKEN_BEDROCK"),
        (lambda: Bedrock("nova", region="us-east-1", profile="nobody"), "nobody"),
        (lambda: Vertex(), "gcloud auth application-default login"),
        (lambda: Vertex(location="a.test/"), "no location"),
    ],
)
def test_missing_cloud_settings_say_what_to_do(host, monkeypatch, build, advice):
    for name in ("AWS_BEARER_TOKEN_BEDROCK", "AWS_REGION", "VERTEX_API_KEY"):
        monkeypatch.delenv(name)
    server = host()
    with pytest.raises(ConfigError, match=advice):
        build().invoke("Hi")
    assert server.urls == []


@pytest.fixture
def service_account(host, monkeypatch, tmp_path):
    """Default credentials whose tokens come from a loopback server. Yields the lifetimes that it will grant."""
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    lifetimes = []

    class Tokens(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            token = {
                "access_token": f"made-up-token-{len(lifetimes)}",
                "expires_in": lifetimes and lifetimes.pop(0),
            }
            self.send_response(200 if token["expires_in"] else 400)
            self.end_headers()
            self.wfile.write(
                json.dumps(token if token["expires_in"] else {"error": "invalid_grant"}).encode()
            )

        def log_message(self, *args):
            pass

    # Whatever google-auth asks for, nothing leaves this machine.
    monkeypatch.setattr("google.auth.transport.requests.Request.__call__", only_loopback())
    monkeypatch.delenv("VERTEX_API_KEY")
    key = rsa.generate_private_key(65537, 2048)
    with HTTPServer(("127.0.0.1", 0), Tokens) as tokens:
        account = {
            "type": "service_account",
            "project_id": "shop",
            "client_email": "agent@shop.test",
            "token_uri": f"http://127.0.0.1:{tokens.server_port}/token",
            "private_key": key.private_bytes(
                forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()
            ).decode(),
        }
        (tmp_path / "GOOGLE_APPLICATION_CREDENTIALS").write_text(json.dumps(account))
        threading.Thread(target=tokens.serve_forever, args=(0.01,), daemon=True).start()
        yield lifetimes
        tokens.shutdown()


def only_loopback():
    from google.auth.transport.requests import Request

    send = Request.__call__

    def guarded(self, url, *args, **options):
        assert url.startswith("http://127.0.0.1:"), url
        return send(self, url, *args, **options)

    return guarded


@pytest.mark.parametrize(
    ("model", "location", "address", "path"),
    [
        ("gemini-3.8-flash", "global", "aiplatform", "google/models/gemini-3.8-flash:generateContent"),
        ("claude-sonnet-5", "us-east5", "us-east5-aiplatform", "anthropic/models/claude-sonnet-5:rawPredict"),
        ("claude-sonnet-5", "eu", "aiplatform.eu.rep", "anthropic/models/claude-sonnet-5:rawPredict"),
    ],
)
def test_vertex_refreshes_its_token_when_it_has_run_out(
    host, service_account, monkeypatch, model, location, address, path
):
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", location)
    service_account += [1, 3600]
    server, vertex = host(lambda body: "Done"), resolve_model(f"vertex:{model}")
    assert [vertex.invoke("Hi").content for _ in range(3)] == ["Done"] * 3
    assert set(server.urls) == {
        f"https://{address}.googleapis.com/v1/projects/shop/locations/{location}/publishers/{path}"
    }
    assert [headers["Authorization"] for headers in server.headers] == [
        f"Bearer made-up-token-{n}" for n in (2, 1, 1)
    ]


def test_googles_default_credentials_go_only_to_google(host, service_account):
    server = host("Done")
    Vertex(base_url="https://elsewhere.test", project="shop").invoke("Hi")
    assert "Authorization" not in server.headers[0]
    with pytest.raises(ConfigError, match=r"invalid_grant.*gcloud auth"):
        Vertex().invoke("Hi")


@pytest.mark.parametrize("key", ["sk-made-up-key-0123456789abcdef", "gsk_madeUpKey0123456789abcdef"])
def test_a_key_given_as_its_variables_name_is_refused_and_not_shown(serve, key):
    with pytest.raises(ConfigError, match="looks like a key") as caught:
        OpenAIChat("m", serve().url, api_key_env=key)
    assert key not in str(caught.value)
