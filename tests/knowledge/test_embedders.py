"""Hosted embedders against a loopback stand-in, and the embedded one for real."""

# ruff: noqa: F811
import json

import numpy as np
import pytest

from ferrule import ModelError
from ferrule.knowledge.embedders import resolve_embedder
from ferrule.models import AzureOpenAI, Bedrock, Gemini, Ollama, OpenAI, OpenAIResponses, Vertex
from ferrule.toolkits import KnowledgeTools
from tests.support.web import web  # noqa: F401

KEY = "made-up-key-0123456789"
OPENAI = {"data": [{"index": 0, "embedding": [3, 4]}]}
CONTENT, TASK = {"content": {"parts": [{"text": "tea"}]}}, {"taskType": "RETRIEVAL_QUERY"}


@pytest.mark.parametrize(
    ("make", "route", "sent", "reply"),
    [
        (
            lambda url: OpenAI("m", f"{url}/v1", KEY),
            "/v1/embeddings",
            {"model": "m", "input": ["tea"]},
            OPENAI,
        ),
        (
            lambda url: OpenAIResponses("m", url, KEY, extra_body={"dimensions": 2}),
            *("/embeddings", {"model": "m", "input": ["tea"], "dimensions": 2}, OPENAI),
        ),
        (
            lambda url: AzureOpenAI("m", url, KEY, api_version="1"),
            *("/openai/deployments/m/embeddings?api-version=1", {"model": "m", "input": ["tea"]}, OPENAI),
        ),
        (
            lambda url: Ollama("nomic-embed-text", url, KEY),
            *(
                "/api/embed",
                {"model": "nomic-embed-text", "input": ["search_query: tea"]},
                {"embeddings": [[3, 4]]},
            ),
        ),
        (
            lambda url: Gemini("m", url, KEY),
            "/v1beta/models/m:batchEmbedContents",
            {"requests": [{"model": "models/m", **TASK, **CONTENT}]},
            {"embeddings": [{"values": [3, 4]}]},
        ),
        (
            lambda url: Vertex("gemini-embedding-2", url, KEY),
            "/v1/publishers/google/models/gemini-embedding-2:embedContent",
            *({**CONTENT, "embedContentConfig": TASK}, {"embedding": {"values": [3, 4]}}),
        ),
        (
            lambda url: Vertex("text-embedding-005", url, KEY),
            "/v1/publishers/google/models/text-embedding-005:predict",
            {"instances": [{"content": "tea", "task_type": "RETRIEVAL_QUERY"}]},
            {"predictions": [{"embeddings": {"values": [3, 4]}}]},
        ),
        (
            lambda url: Bedrock("amazon.titan-embed-text", url, KEY),
            *("/model/amazon.titan-embed-text/invoke", {"inputText": "tea"}, {"embedding": [3, 4]}),
        ),
        (
            lambda url: Bedrock("cohere.embed-v4", url, KEY),
            "/model/cohere.embed-v4/invoke",
            *({"texts": ["tea"], "input_type": "search_query"}, {"embeddings": {"float": [[3, 4]]}}),
        ),
    ],
    ids=["openai", "responses", "azure", "ollama", "gemini", "vertex", "predict", "titan", "cohere"],
)
async def test_each_providers_request_and_reply(web, monkeypatch, make, route, sent, reply):
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT", raising=False)
    site = web.site()
    site.add(route.partition("?")[0], json.dumps(reply), "application/json")
    vectors = await resolve_embedder(make(site.url)).embed(["tea"], questions=True)
    request = site.requests[-1]
    assert (request.path, json.loads(request.body)) == (route, sent)
    assert KEY in str(request.headers) and np.allclose(vectors, [[0.6, 0.8]])


async def test_a_rate_limit_is_waited_out_and_other_failures_are_explained(web, monkeypatch):
    site = web.site()
    monkeypatch.setenv("OPENAI_BASE_URL", site.url)
    embedder = resolve_embedder("openai:m")
    site.add(
        "/embeddings", '{"error": {"message": "Slow down"}}', status=429, headers={"retry-after-ms": "0"}
    )
    with pytest.raises(ModelError, match="Slow down"):
        await embedder.embed(["a"])
    assert len(site.requests) == 6
    site.add("/embeddings", "<html>")
    with pytest.raises(ModelError, match="without vectors"):
        await embedder.embed(["a"])
    site.add(
        "/embeddings",
        json.dumps({"data": [{"index": 1, "embedding": [0, 1]}, {"index": 0, "embedding": [1, 0]}]}),
    )
    assert (await embedder.embed(["a", "b"])).tolist() == [[1, 0], [0, 1]]


@pytest.mark.embedded
async def test_the_embedded_embedder_gives_the_similarities_on_its_model_card():
    embedder = resolve_embedder("local")
    questions = ["What is the tallest mountain in Japan?", "ドイツの首都はどこですか？"]
    passages = ["富士山は、静岡県と山梨県にまたがる活火山で、標高3776.12 mで日本最高峰の独立峰である。"]
    similarity = await embedder.embed(questions) @ (await embedder.embed(passages)).T
    assert np.allclose(similarity, [[0.8869], [0.7534]], atol=0.005)
    assert (await embedder.embed(["", "\x00\x01\x7f\U0010ffff <|endoftext|>"])).shape == (2, 384)


@pytest.mark.embedded
def test_a_question_finds_its_answer_in_other_words_and_other_languages(write):
    write(
        {
            "pets.txt": "Animals are welcome in the office on Fridays.",
            "travel.txt": "출장 숙박비는 하루 15만 원까지 지원됩니다.",
            "keys.txt": "If you lose your badge, go to the front desk. How the desk works is up to the staff.",
            "leave.txt": "员工每年有十五天带薪休假。",
        }
    )
    knowledge = KnowledgeTools("docs", "index.db")
    questions = ["Can I bring my dog?", "How much is the hotel allowance?", "Wie viele Urlaubstage habe ich?"]
    assert [knowledge.search(one)[0].path for one in questions] == [
        f"docs/{name}.txt" for name in ("pets", "travel", "leave")
    ]
