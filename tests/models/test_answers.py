"""Replies that are paused, empty, unreadable or no replies at all, and the providers' own tools."""

import dataclasses
import itertools
import json
import threading

import msgspec
import pytest
from click.testing import CliRunner

from ferrule import Agent, tool
from ferrule.cli import main
from ferrule.errors import ConfigError, ContextOverflow, ModelError
from ferrule.messages import AIMessage, Media, ProviderCall, Source, take_media
from ferrule.models import Anthropic, Gemini, resolve_model
from tests.models.test_protocols import answer, claude, claude_stream, gemini, response, said
from tests.support.hosts import aws_frame, walk
from tests.support.provider import Raw, call, chunk, error, sse


@tool
def stock(sku: str) -> int:
    return 17


def texts(events, kind):
    return [event.text for event in events if event.type == kind]


SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "ferrule"}}
PAGE = {"url": "https://shop.test/a", "title": "Ferrules"}
FOUND = {
    "type": "web_search_tool_result",
    "tool_use_id": "srvtoolu_1",
    "content": [{"type": "web_search_result", "encrypted_content": "eA==", **PAGE}],
}
CITATION = {"type": "web_search_result_location", "cited_text": "A ring", "encrypted_index": "eQ==", **PAGE}


def test_claude_goes_on_after_a_pause_and_its_search_goes_back_unchanged(host):
    opening = {"type": "text", "text": "Searching. "}
    server = host(
        claude_stream(
            ({"type": "text", "text": ""}, {"text": opening["text"]}),
            ({**SEARCH, "input": {}}, {"partial_json": '{"query":'}, {"partial_json": '"ferrule"}'}),
            stop="pause_turn",
        ),
        claude_stream(
            (FOUND,),
            ({"type": "text", "text": ""}, {"citation": CITATION}, {"text": "A ring."}),
            stop="end_turn",
        ),
        "Done",
    )
    agent = Agent(Anthropic(provider_tools=["web_search"]), tools=[stock])
    events = list(stream := agent.stream("What is a ferrule?", "s"))
    assert stream.result.content == "".join(texts(events, "text_delta")) == "Searching. A ring."
    assert stream.result.usage.output_tokens == 18
    assert ["ferrule" in text or PAGE["url"] in text for text in texts(events, "notice")] == [True, True]
    [reply] = [event.message for event in events if event.type == "model_replied"]
    assert (reply.provider_calls, reply.sources) == (
        (ProviderCall("web_search", SEARCH["input"]),),
        (Source(**PAGE),),
    )
    agent.run("More", "s")
    assert [tool["name"] for tool in server.requests[0]["tools"]] == ["stock", "web_search"]
    assert server.requests[1]["messages"][-1] == {"role": "assistant", "content": [opening, SEARCH]}
    cited = {"type": "text", "text": "A ring.", "citations": [CITATION]}
    assert server.requests[2]["messages"][1]["content"] == [opening, SEARCH, FOUND, cited]
    assert server.rejections == []


def test_the_fee_for_claudes_searches_is_in_the_cost(host):
    usage = {"input_tokens": 0, "output_tokens": 0, "server_tool_use": {"web_search_requests": 3}}
    host(Raw({"content": [{"type": "text", "text": "A ring."}], "stop_reason": "end_turn", "usage": usage}))
    result = Agent(Anthropic(provider_tools=["web_search"])).run("Hi")
    assert (result.usage.web_searches, result.usage.cost) == (3, pytest.approx(0.03))


def test_pauses_are_bounded(host):
    host(lambda body: claude(SEARCH, stop="pause_turn"))
    with pytest.raises(ModelError, match="pauses"):
        Agent(Anthropic()).run("Hi")


@pytest.mark.parametrize("stream", [False, True])
def test_gemini_goes_on_with_its_continuation_token(host, stream):
    def hop(text, stop, **fields):
        reply = gemini({"text": text}, stop=stop)
        reply["candidates"][0].update(fields)
        reply["usageMetadata"] = {"promptTokenCount": 5, "candidatesTokenCount": 2}
        return Raw(sse(reply) if stream else reply)

    server = host(hop("One, ", "CONTINUATION", continuationToken="YQ=="), hop("two.", "STOP"))
    agent = Agent(Gemini())
    if stream:
        list(events := agent.stream("Count"))
    result = events.result if stream else agent.run("Count")
    assert (result.content, result.usage.output_tokens) == ("One, two.", 4)
    assert server.requests[1] == {**server.requests[0], "continuationToken": "YQ=="}


def test_openais_search_shows_and_goes_back_unchanged(host):
    search = {
        "type": "web_search_call",
        "id": "ws_1",
        "status": "completed",
        "action": {"type": "search", "query": "a"},
    }
    message = {**said("A ring."), "status": "completed"}
    message["content"][0]["annotations"] = [
        {"type": "url_citation", "start_index": 0, "end_index": 6, **PAGE}
    ]
    server = host(response(search, message), "Done")
    model = resolve_model("azure:gpt-6-luna", provider_tools=["web_search", {"type": "image_generation"}])
    reply = msgspec.json.decode(msgspec.json.encode(model.invoke("Hi")), type=AIMessage)
    assert (reply.provider_calls, reply.sources) == (
        (ProviderCall("web_search", search["action"]),),
        (Source(**PAGE),),
    )
    assert (reply.usage.web_searches, reply.usage.cost >= 0.01) == (1, True)
    model.invoke(["Hi", reply, "More"])
    assert server.requests[0]["tools"] == [{"type": "web_search"}, {"type": "image_generation"}]
    assert (server.requests[1]["input"][1:3], server.rejections) == ([search, message], [])


def test_geminis_search_shows_and_goes_back_unchanged(host):
    search = {
        "toolCall": {"toolType": "GOOGLE_SEARCH_WEB", "args": {"queries": ["a"]}},
        "thoughtSignature": "YQ==",
    }
    found = gemini(search, {"text": "A ring."})
    grounding = {
        "webSearchQueries": ["a"],
        "groundingChunks": [{"web": {"uri": PAGE["url"], "title": PAGE["title"]}}],
    }
    found["candidates"][0]["groundingMetadata"] = grounding
    server = host(Raw(found), "Done")
    model = Gemini(provider_tools=["web_search"]).bind_tools([stock])
    reply = model.invoke("Hi")
    assert ([call.args for call in reply.provider_calls], reply.sources) == (
        [{"queries": ["a"]}],
        (Source(**PAGE),),
    )
    assert (reply.usage.web_searches, reply.usage.cost >= 0.01) == (1, True)
    model.invoke(["Hi", reply, "More"])
    assert server.requests[0]["tools"][1] == {"googleSearch": {}}
    assert server.requests[0]["toolConfig"] == {"includeServerSideToolInvocations": True}
    assert (server.requests[1]["contents"][1]["parts"], server.rejections) == (
        [search, {"text": "A ring."}],
        [],
    )


@pytest.mark.parametrize(
    "spec", ["openai:gpt-6-luna", "anthropic:claude-sonnet-5", "gemini:gemini-3.8-flash", "bedrock:nova"]
)
def test_every_named_provider_tool_fits_the_vendors_types(host, spec):
    server, model = host("Done"), resolve_model(spec)
    names = ["web_search", "code_execution", "web_fetch"][: {"bedrock": 1, "openai": 2}.get(model.provider)]
    assert resolve_model(spec, provider_tools=names).invoke("Hi").content == "Done"
    assert [len(node["tools"]) for node in walk(server.requests[0]) if "tools" in node] == [len(names)]
    with pytest.raises(ConfigError, match="Did you mean 'web_search'"):
        resolve_model(spec, provider_tools=["websearch"]).invoke("Hi")


EMPTY = {
    "openai": Raw(
        {"choices": [{"message": {"content": " \n", "reasoning": "Hm."}, "finish_reason": "stop"}]}
    ),
    "openai-responses": response(),
    "anthropic": claude(),
    "gemini": Raw(gemini()),
}


@pytest.mark.parametrize("name", EMPTY)
def test_an_empty_reply_is_asked_for_again_and_never_completes_a_run(serve, name):
    provider = serve(EMPTY[name], answer(name), *[EMPTY[name]] * 3)
    agent = Agent(resolve_model(f"{name}:m", base_url=provider.url))
    result = agent.run("Hi")
    assert [message.content for message in result.messages] == ["Hi", "Done"]
    with pytest.raises(ModelError, match="only empty replies"):
        agent.run("Hi")
    assert provider.script == []


GROQ = {
    "message": "Tool call validation failed: missing properties: 'sku'",
    "code": "tool_use_failed",
    "failed_generation": '{"name": "stock", "arguments": {"item": "prompt is too long"}}',
}


@pytest.mark.parametrize(
    ("name", "failure"),
    [
        ("groq", Raw(sse(chunk(reasoning="Hm.")) + f"event: error\ndata: {json.dumps({'error': GROQ})}\n\n")),
        ("groq", Raw({"error": GROQ}, 400)),
        ("gemini", Raw(sse(gemini({"text": "Hm.", "thought": True}, stop="MALFORMED_FUNCTION_CALL")))),
        ("ollama", Raw({"error": "error parsing tool call: raw='{\"sku\"'"}, 500)),
    ],
)
def test_a_call_that_the_host_cannot_read_goes_back_to_the_model(serve, name, failure):
    provider = serve(failure, answer(name))
    agent = Agent(resolve_model(f"{name}:m", base_url=provider.url, max_retries=0), tools=[stock])
    list(events := agent.stream("Hi"))
    _, asked, told, done = events.result.messages
    assert (asked.tool_calls[0]["name"], told.is_error, done.content) == ("stock", True, "Done")
    assert "could not read your call" in json.dumps(provider.requests[1])


def test_azures_prompt_filter_is_a_refusal(host):
    message = (
        "The response was filtered due to the prompt triggering Azure OpenAI's content management policy."
    )
    host(error(400, message, code="content_filter", innererror={"code": "ResponsibleAIPolicyViolation"}))
    events = list(stream := resolve_model("azure:gpt-4.1").stream("Hi"))
    assert (stream.result.finish, stream.result.content) == ("refusal", "")
    assert message in texts(events, "notice")[0]


@pytest.mark.parametrize(
    ("status", "message", "overflows"),
    [
        (
            429,
            "Request too large for gpt-6-luna on tokens per min (TPM). The input or output tokens must be reduced.",
            True,
        ),
        (400, "Trying to keep the first 9000 tokens when context the overflows.", True),
        (400, "Reached context length of 4096 tokens with model (arch: qwen3)", True),
        (400, "Input is too long for requested model.", True),
        (400, "the input length exceeds the context length", True),
        (400, "The input (9000 tokens) is longer than the model's context length (8192 tokens).", True),
        (400, "Input tokens exceed the configured limit of 272000 tokens.", True),
        (422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096.", True),
        (400, "Invalid request: Your request exceeded model token limit: 262144", True),
        (400, "Range of input length should be [1, 129024]", True),
        (429, "Too many tokens, please wait before trying again.", False),
        (429, "Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000, Requested 2000.", False),
    ],
)
def test_each_hosts_words_for_an_overflow(serve, status, message, overflows):
    with pytest.raises(ModelError) as caught:
        serve(error(status, message)).model(max_retries=0).invoke("Hi")
    assert (isinstance(caught.value, ContextOverflow), caught.value.retryable) == (overflows, not overflows)


@pytest.mark.parametrize("name", ["vllm", "ollama"])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Weighing it up.\n</think>\n\nOslo.", "Oslo."),
        ("Weighing it up.</think>Oslo.", "Oslo."),
        ("</think>\n\nOslo.", "Oslo."),
        (
            'Or <tool_call>{"name": "stock", "arguments": {"sku": "a"}}</tool_call>? No.\n</think>\nOslo.',
            "Oslo.",
        ),
        ("Close it with `</think>`.", None),
        ("The tag </think> ends it.", None),
        ("Like so:\n```\n</think>\n```", None),
        ('{"note": "Done.</think>"}', None),
    ],
)
def test_a_thought_that_only_ends_is_no_part_of_the_answer(serve, name, stream, text, expected):
    model = resolve_model(f"{name}:m", base_url=serve(text).url).bind_tools([stock])
    if stream:
        list(events := model.stream("Hi"))
    reply = events.result if stream else model.invoke("Hi")
    assert (reply.content, bool(reply.tool_calls)) == (expected or text, False)


def test_a_closing_tag_that_the_prompt_holds_may_be_quoted(serve):
    assert serve("a.\n</think>\nb").model().invoke("Repeat: a.\n</think>\nb").content == "a.\n</think>\nb"


@pytest.mark.parametrize("line", [b"noise\n", b": ping\n", b"\n", b"event: a\n", b"data: a\n"])
def test_an_endless_run_of_lines_that_are_no_events_is_refused_early(serve, line):
    pieces = itertools.chain([b": start\n"], itertools.repeat(line * 10_000))
    with pytest.raises(ModelError, match="no events"):
        list(serve(Raw(pieces)).model().stream("Hi"))


@pytest.mark.parametrize(
    ("name", "filler"),
    [("openai", ": waiting\n\n"), ("openai", " "), ("anthropic", sse({"type": "ping"})), ("ollama", "\n")],
)
def test_a_host_that_only_keeps_the_connection_open_times_out(serve, name, filler):
    release = threading.Event()

    def trickle():
        while not release.wait(0.005):
            yield filler

    model = resolve_model(f"{name}:m", base_url=serve(Raw(trickle())).url, timeout=0.1, max_retries=0)
    with pytest.raises(ModelError, match="timed out"):
        list(model.stream("Hi"))
    release.set()


def test_an_exception_inside_bedrocks_stream_is_read_like_a_status(host):
    def failing(kind, message):
        return Raw(aws_frame("messageStart", {}) + aws_frame(kind, {"message": message}, ":exception-type"))

    host(
        failing("throttlingException", "Too many tokens, please wait."),
        "Done",
        failing("validationException", "Input is too long."),
    )
    model = resolve_model("bedrock:nova")
    assert texts(model.stream("Hi"), "text_delta") == ["Done"]
    with pytest.raises(ContextOverflow):
        list(model.stream("Hi"))


def test_a_model_that_takes_no_tools_in_a_stream_is_asked_without_one(host):
    server = host(Raw({"message": "This model doesn't support tool use in streaming mode."}, 400), "Done")
    assert texts(resolve_model("bedrock:llama").bind_tools([stock]).stream("Hi"), "text_delta") == ["Done"]
    assert [path.rpartition("/")[2] for path in server.paths] == ["converse-stream", "converse"]


def test_a_window_that_fills_while_claude_thinks_is_an_overflow(host):
    host(claude({"type": "thinking", "thinking": "Hm"}, stop="model_context_window_exceeded"))
    with pytest.raises(ContextOverflow):
        Anthropic().invoke("Hi")


def test_media_is_found_inside_any_plain_value():
    chart, scan = Media("image/png", b"a", name="chart.png"), Media("application/pdf", b"b")
    report = dataclasses.make_dataclass("Report", ["pages"])([scan])
    labelled = {
        "chart": "[attachment 1: chart.png]",
        "total": 3,
        "report": {"pages": ["[attachment 2: application/pdf]"]},
    }
    assert take_media({"chart": chart, "total": 3, "report": report}) == (labelled, (chart, scan))
    plain = {"rows": [(1, "a")]}
    plain["rows"].append(plain)
    assert take_media(plain)[0] is plain


def able_model(body):
    sent = json.dumps(body)
    for words, reply in {
        "4817": "There are 4,817.",
        "M2": [call("stock", sku="K7"), call("stock", sku="M2")],
        "K7": call("stock", sku="K7"),
        "colour": "Purple",
        "JSON": '{"city": "Paris"}',
    }.items():
        if f" {words}" in sent or f'"{words}"' in sent:
            return reply
    return "Paris"


def check(*words):
    return CliRunner().invoke(main, ["models", "check", *words], catch_exceptions=False)


@pytest.mark.parametrize(
    "spec", ["openai:gpt-6-luna", "anthropic:claude-sonnet-5-5", "gemini:gemini-3.8-flash"]
)
def test_checking_a_model_shows_what_worked_and_the_cost(host, spec):
    server = host(able_model)
    done = check(spec, "--json")
    report = json.loads(done.stdout)
    assert [one["outcome"] for one in report["checks"]] == ["ok"] * 7
    assert (done.exit_code, report["usage"]["input_tokens"], server.rejections) == (0, 70, [])
    assert report["usage"]["cost"] > 0


def test_checking_tells_an_unable_model_from_a_failed_request(host):
    host(able_model, sees=False)
    done = check("deepseek:deepseek-v4-flash")
    assert (done.exit_code, done.stdout.count(" ok "), done.stdout.count(" unable ")) == (0, 6, 1)
    assert "takes no images" in done.stdout
    host(lambda body: "" if "tools" in body else able_model(body))
    done = check("groq:m")
    assert (done.exit_code, done.stdout.count("It said nothing")) == (0, 3)
    assert "130 tokens in" in done.stdout
    server = host(error(401, "Wrong key made-up-key-of-GROQ_API_KEY"))
    done = check("groq:m")
    assert (done.exit_code, len(server.requests)) == (1, 1)
    assert "Check the key in GROQ_API_KEY" in done.stdout and "made-up" not in done.stdout
