"""Addresses, keys, retries and errors, which all hosted models share."""

import socket
import threading
import time
from email.utils import formatdate

import pytest

from ferrule import Agent
from ferrule.errors import ConfigError, ContextOverflow, ModelError
from ferrule.models import Anthropic, AzureOpenAI, Fallback, Gemini, OpenAIChat, resolve_model
from ferrule.models.presets import PRESETS
from ferrule.usage import Usage
from tests.support.provider import Raw, chunk, error, sse

KEY = "sk-test-0123456789abcdef"


@pytest.fixture
def no_requests(monkeypatch):
    async def refuse(url, *args, **options):
        pytest.fail(f"a request was sent to {url}")

    monkeypatch.setattr("ferrule.runtime.net.post", refuse)


def texts(events, kind):
    return [event.text for event in events if event.type == kind]


PATHS = {
    "openai-responses": "/responses",
    "azure": "/openai/v1/chat/completions",
    "anthropic": "/v1/messages",
    "gemini": "/v1beta/models/m:1:generateContent",
    "griptape": "/api/v1/chat/completions",
    **dict.fromkeys(["lmstudio", "llamacpp", "vllm"], "/v1/chat/completions"),
    "ollama": "/api/chat",
    "bedrock": "/model/m:1/converse",
    "vertex": "/v1/publishers/google/models/m:1:generateContent",
}
KEY_HEADERS = {
    "azure": "api-key",
    "anthropic": "x-api-key",
    **dict.fromkeys(["gemini", "vertex"], "x-goog-api-key"),
}


@pytest.mark.parametrize("name", [name for name in PRESETS if name != "local"])
def test_each_preset_takes_its_address_and_key_from_the_environment(serve, monkeypatch, name):
    provider, preset = serve(error(401, f"Incorrect key {KEY}")), PRESETS[name]
    model = resolve_model(f"{name}:m:1")
    assert not preset.has_key
    monkeypatch.setenv(preset.url_variable, provider.origin + "/")
    monkeypatch.setenv(preset.key_variable, f" {KEY}\n")
    assert preset.has_key
    with pytest.raises(ModelError, match=f"Check the key in {preset.key_variable}") as caught:
        model.invoke("Hi")
    assert provider.paths == [PATHS.get(name, "/chat/completions")]
    assert provider.headers[0][KEY_HEADERS.get(name, "Authorization")].removeprefix("Bearer ") == KEY
    assert KEY not in f"{caught.value!r} {caught.value.__context__} {model!r}"


@pytest.mark.parametrize("name", [name for name, row in PRESETS.items() if row.needs_key and row.base_url])
def test_a_missing_key_is_an_error_at_the_first_request(no_requests, name):
    model = resolve_model(f"{name}:m")
    with pytest.raises(ConfigError, match=f"Set {PRESETS[name].key_variable}"):
        model.invoke("Hi")


@pytest.mark.parametrize("suffix", ["", "/", "/chat/completions"])
def test_a_custom_host_needs_no_key(serve, suffix):
    provider = serve("Hello")
    assert resolve_model("qwen3:8b", base_url=provider.url + suffix).invoke("Hi").content == "Hello"
    assert (provider.paths, provider.requests[0]["model"]) == (["/v1/chat/completions"], "qwen3:8b")
    assert "Authorization" not in provider.headers[0]


def test_a_key_can_come_from_a_variable_of_ones_own(serve, monkeypatch):
    provider = serve("Hello")
    monkeypatch.setenv("OPENAI_API_KEY", "another")
    model = resolve_model("m", base_url=provider.url, api_key_env="GATEWAY_API_KEY")
    with pytest.raises(ConfigError, match="GATEWAY_API_KEY"):
        model.invoke("Hi")
    monkeypatch.setenv("GATEWAY_API_KEY", KEY)
    model.invoke("Hi")
    assert provider.headers[0]["Authorization"] == f"Bearer {KEY}"


def test_a_known_host_is_recognised_by_its_address(no_requests):
    with pytest.raises(ConfigError, match="DEEPSEEK_API_KEY"):
        OpenAIChat("deepseek-chat", "https://api.deepseek.com/v1").invoke("Hi")


def test_the_default_model_is_announced_once(monkeypatch, capsys):
    monkeypatch.setenv("FERRULE_MODEL", "ollama:announced")
    assert [resolve_model(None).id for _ in range(2)] == ["announced"] * 2
    assert capsys.readouterr().err.count("ollama:announced") == 1


@pytest.mark.parametrize(
    ("build", "advice"),
    [
        (lambda: resolve_model("antropic:x"), "Did you mean 'anthropic'"),
        (lambda: resolve_model("gpt-4o"), "provider:id"),
        (lambda: resolve_model("openai:"), "lacks an id"),
        (lambda: resolve_model(OpenAIChat), "not a model"),
        (lambda: resolve_model("local:x", base_url="http://127.0.0.1:1"), "no base URL"),
        (lambda: OpenAIChat(temprature=1), "Did you mean 'temperature'"),
        (lambda: OpenAIChat(max_tokens=0), "max_tokens= must be"),
        (lambda: OpenAIChat(timeout="5"), "timeout= must be"),
        (lambda: OpenAIChat(headers={"X": "a\r\nb"}), "line breaks"),
        (lambda: OpenAIChat("m", "localhost:11434").invoke("Hi"), "starts with http"),
        (lambda: OpenAIChat("m", "http://127.0.0.1:1", "a\nb").invoke("Hi"), "line break"),
        (lambda: OpenAIChat("m", "http://127.0.0.1:1", extra_body={"a": object}).invoke("Hi"), "extra_body"),
        (lambda: AzureOpenAI(), "azure_deployment="),
        (lambda: AzureOpenAI(azure_deployment="d").invoke("Hi"), "AZURE_OPENAI_ENDPOINT"),
        (lambda: Fallback([]), "list of models"),
    ],
)
def test_mistakes_in_the_set_up_say_what_to_do(no_requests, build, advice):
    with pytest.raises(ConfigError, match=advice):
        build()


def test_azure_deployments_and_entra_tokens(serve):
    provider, tokens = serve("a", "b", "c"), iter(["first", "second"])
    options = {"azure_endpoint": provider.origin, "azure_deployment": "my gpt", "api_version": "2024-10-21"}
    AzureOpenAI(api_key=KEY, max_tokens=5, **options).invoke("Hi")
    model = AzureOpenAI(azure_ad_token=lambda: next(tokens), **options)
    model.invoke("Hi"), model.invoke("Hi")
    assert set(provider.paths) == {"/openai/deployments/my%20gpt/chat/completions?api-version=2024-10-21"}
    assert provider.requests[0]["max_completion_tokens"] == 5
    sent = [(headers["api-key"], headers["Authorization"]) for headers in provider.headers]
    assert sent == [(KEY, None), (None, "Bearer first"), (None, "Bearer second")]


@pytest.mark.parametrize("kind", [OpenAIChat, Anthropic, Gemini])
def test_a_key_does_not_follow_a_redirect(serve, kind):
    other = serve("Hello")
    provider = serve(Raw(status=307, headers={"Location": other.url}))
    with pytest.raises(ModelError, match=f"redirects to {other.url}"):
        kind("m", provider.url, KEY).invoke("Hi")
    assert not other.connections


@pytest.mark.parametrize(
    "failure",
    [
        *(error(status, "Busy") for status in (408, 409, 429, 500, 503, 529)),
        error(400, "Odd", {"x-should-retry": "true"}),
        error(429, "Slow down", {"Retry-After": formatdate(0, usegmt=True)}),
        error(429, "Slow down", {"Retry-After": "soon"}),
        Raw("<html><h1>Bad Gateway</h1></html>", 502),
        Raw(sse({"error": {"type": "overloaded_error", "message": "Overloaded"}})),
        Raw(sse(chunk(role="assistant")), hang_up=True),
        Raw(""),
    ],
)
def test_passing_failures_are_retried_with_a_notice(serve, failure):
    events = list(serve(failure, failure, "Hello").model().stream("Hi"))
    assert texts(events, "text_delta") == ["Hello"]
    assert ["Retry" in text for text in texts(events, "notice")] == [True, True]


def test_retries_are_bounded(serve):
    provider = serve(*[error(503, "Down")] * 9)
    with pytest.raises(ModelError, match="HTTP 503: Down") as caught:
        provider.model(max_retries=3).invoke("Hi")
    assert (len(provider.requests), caught.value.status, caught.value.retryable) == (4, 503, True)


def test_the_wait_that_a_host_asks_for_is_kept(serve):
    events = serve(error(429, "Slow down", {"Retry-After": "42"})).model().stream("Hi")
    with events:
        assert "in 42.0 s" in next(iter(events)).text


@pytest.mark.parametrize(
    ("failure", "advice"),
    [
        (error(400, "Bad temperature"), "Bad temperature"),
        (error(401, "Who?"), "needs a key: set OPENAI_API_KEY"),
        (error(403, "No"), "may use this model"),
        (error(404, "No such model"), "Check the model's id"),
        (error(400, "No", code="model_not_found"), "Check the model's id"),
        (error(429, "Out", code="insufficient_quota"), "no credit"),
        (error(429, "Later", {"Retry-After": "3600"}), "Wait 3600 s"),
        (error(429, "Later", {"Retry-After": formatdate(time.time() + 9e4, usegmt=True)}), "Wait"),
        (error(429, "Later", {}, details=[{"retryDelay": "90s"}]), "Wait 90 s"),
        (error(500, "Never", {"x-should-retry": "false"}), "Never"),
        (Raw({"detail": "Not Found"}, 404), "Not Found"),
        (Raw({"error": "plain \x1b[2J"}, 400), "plain ␛"),
        (Raw("<html><title>Sign in</title></html>"), "Sign in.*base URL"),
        (Raw({"status": "ok"}), "base URL"),
    ],
)
def test_lasting_failures_say_what_to_do_at_once(serve, failure, advice):
    provider = serve(failure, "Hello")
    with pytest.raises(ModelError, match=advice) as caught:
        provider.model().invoke("Hi")
    assert len(provider.requests) == 1
    assert not isinstance(caught.value, ContextOverflow)


@pytest.mark.parametrize(
    "failure",
    [
        error(400, "Too much", code="context_length_exceeded"),
        error(400, "This model's maximum context length is 8192 tokens."),
        error(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        error(413, "Too large", type="request_too_large"),
        error(400, "The input token count exceeds the maximum number of tokens allowed (1048576)."),
        error(400, "Please reduce the length of the messages or completion."),
        error(500, "the request exceeds the available context size, try increasing it"),
        Raw({"error": "The number of tokens to keep is greater than the context length"}, 400),
        Raw({"base_resp": {"status_code": 2013, "status_msg": "context window exceeds limit"}}),
        Raw(sse({"error": {"message": "Your input exceeds the context window of this model."}})),
    ],
)
def test_overflow_is_told_apart(serve, failure):
    with pytest.raises(ContextOverflow):
        serve(failure).model().invoke("Hi")


def test_a_server_that_is_not_running():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://me:hunter2@127.0.0.1:{unused.getsockname()[1]}/v1?token=secret"
        with pytest.raises(ModelError, match="Is the server running") as caught:
            OpenAIChat("m", url, KEY).invoke("Hi")
    assert "hunter2" not in str(caught.value)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_silent_host_times_out(serve, streamed):
    release = threading.Event()

    def stall():
        yield ": thinking\n\n"
        release.wait()

    model = serve(Raw(stall())).model(timeout=0.05, max_retries=0)
    with pytest.raises(ModelError, match="timed out"):
        list(model.stream("Hi")) if streamed else model.invoke("Hi")
    release.set()


@pytest.mark.parametrize(
    "ending",
    [{}, {"hang_up": True}, sse({"error": {"code": 503}}), "event: error\ndata: Lost\n\n", 'data: {"cho'],
)
def test_a_stream_that_breaks_after_text_is_an_error_and_is_not_retried(serve, ending):
    start = sse(chunk(content="Half"))
    provider = serve(Raw(start, **ending) if isinstance(ending, dict) else Raw(start + ending), "Hello")
    seen = []
    with pytest.raises(ModelError):
        seen.extend(provider.model().stream("Hi"))
    assert (texts(seen, "text_delta"), len(provider.requests)) == (["Half"], 1)


GOOD = sse(chunk(content="é"), chunk("stop", content="\u2028!"), "[DONE]")


@pytest.mark.parametrize(
    "body",
    [
        "\ufeff" + GOOD,
        GOOD.replace("\n", "\r\n"),
        GOOD.replace("\n", "\r"),
        GOOD.replace("\n\n", "\n"),
        GOOD.replace("data: ", ": ping\nid: 1\nevent: message\ndata:"),
        GOOD.replace('"delta"', '\ndata: "delta"'),
        GOOD.replace("\\u00e9", "é").replace("\\u2028", "\u2028"),
        GOOD.removesuffix("\n\ndata: [DONE]\n\n"),
        '\n{"choices": [{"message": {"content": "é\\u2028!"}}]}',
    ],
)
def test_every_framing_reads_alike(serve, body):
    pieces = (bytes([byte]) for byte in body.encode())
    assert "".join(texts(serve(Raw(pieces)).model().stream("Hi"), "text_delta")) == "é\u2028!"


def test_broken_characters_stop_neither_a_request_nor_a_reply(serve):
    provider = serve(Raw(b'{"choices": [{"message": {"content": "a\\ud83d b\xff"}}]}'))
    assert provider.model().invoke("x\udc80").content == "a\ufffd b\ufffd"
    assert provider.requests[0]["messages"][0]["content"] == "x\ufffd"


def test_a_host_that_stays_open_after_its_end_mark(serve):
    release = threading.Event()

    def linger():
        yield GOOD
        release.wait()

    assert serve(Raw(linger())).model().invoke("Hi").content == "é\u2028!"
    release.set()


def test_fallback_moves_on_and_says_so(serve):
    down, up = serve(error(503, "Down")), serve("Hello")
    events = list(Fallback([down.model(max_retries=0), up.model("spare")]).stream("Hi"))
    assert texts(events, "text_delta") == ["Hello"]
    assert "spare" in texts(events, "notice")[0]


def test_fallback_reports_every_failure(serve):
    model = Fallback([serve(error(401, "First")).model(), serve(error(404, "Second")).model()])
    with pytest.raises(ModelError, match=r"(?s)First.*Second"):
        Agent(model).run("Hi")


@pytest.mark.parametrize("failure", [Raw(sse(chunk(content="Half"))), error(413, "Too large")])
def test_fallback_stays_put_after_shown_text_or_an_overflow(serve, failure):
    spare = serve("Hello")
    with pytest.raises(ModelError):
        list(Fallback([serve(failure).model(), spare.model()]).stream("Hi"))
    assert not spare.requests


@pytest.mark.parametrize(
    "model",
    [
        *("openai:gpt-4o-mini", "openai-responses:gpt-5", "azure:gpt-4o", "anthropic:claude-sonnet-4-5"),
        *("gemini:gemini-2.5-flash", "deepseek:deepseek-v4-flash", "groq:openai/gpt-oss-120b"),
        *("openrouter:openai/gpt-4o-mini", "mistral:mistral-large-2512", "minimax:MiniMax-M2"),
    ],
)
def test_presets_find_their_prices_and_windows(model):
    assert 0 < Usage(1000, 100, 500, model=model).cost < Usage(1000, 100, model=model).cost + 1e-9 < 0.1
    assert resolve_model(model).context_window >= 128_000


def test_cost_is_what_the_host_billed_or_nothing_on_ones_own_server(serve):
    reply = Raw({"choices": [{"message": {"content": "Hi"}}], "usage": {"prompt_tokens": 9, "cost": 0.25}})
    provider = serve(reply, reply, reply)
    names = ("openrouter", "ollama", "openai")
    assert [provider.model(provider=name).invoke("Hi").usage.cost for name in names] == [0.25, 0, None]
    assert resolve_model("ollama:gpt-oss").context_window is None
    assert OpenAIChat(context_window=9).context_window == 9


def test_spellings_from_other_frameworks_work_or_name_ours():
    assert isinstance(resolve_model("google:gemini-2.5-flash"), Gemini)
    assert Fallback("openai:a", OpenAIChat("b")).id == Fallback(["openai:a", "openai:b"]).id == "a, b"
    with pytest.raises(ConfigError, match="id=, in place of model="):
        OpenAIChat(model="gpt-4o")


def test_a_base_url_without_a_path_gets_a_hint(serve):
    host = serve(error(404, "Not Found"))
    with pytest.raises(ModelError, match="end in /v1"):
        resolve_model("openai:m", base_url=host.url.removesuffix("/v1")).invoke("Hi")
