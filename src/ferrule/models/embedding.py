"""Texts as vectors, from a hosted model. Its address, key and signature are found as they are for a reply."""

import asyncio
import random
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import msgspec

from ferrule.codecs.failures import Failure, Unreachable
from ferrule.codecs.wire import Json, encode
from ferrule.errors import ConfigError, ModelError
from ferrule.models.advice import explain
from ferrule.models.endpoint import Endpoint
from ferrule.models.hosted import MAX_WAIT_SECONDS, HostedModel
from ferrule.models.presets import PRESETS

MAX_RETRIES = 5  # Indexing a folder runs into rate limits as a matter of course.
TIMEOUT_SECONDS = 300

_TOGETHER = 4
_CHAT_ROUTES = ("/chat/completions", "/responses", "/chat", ":generateContent", "/converse")
# What these open models were trained to see before a question, and before a passage.
_PREFIXES = {
    "nomic-embed-text": ("search_query: ", "search_document: "),
    "embeddinggemma": ("task: search result | query: ", "title: none | text: "),
    "multilingual-e5": ("query: ", "passage: "),
    "mxbai-embed": ("Represent this sentence for searching relevant passages: ", ""),
}


def check_embeds(model: HostedModel) -> None:
    protocol = PRESETS[model.provider].protocol
    if protocol == "anthropic":
        raise ConfigError("Anthropic has no embedding models. Use another provider's, or the embedded one.")
    if protocol == "bedrock" and "titan-embed" not in model.id and "cohere.embed" not in model.id:
        raise ConfigError("On Bedrock, the embedder must be one of Amazon's Titan models or Cohere's.")


async def embed(model: HostedModel, texts: Sequence[str], *, questions: bool) -> list[list[float]]:
    endpoint = await model._prepare()
    prefix = next((pair[not questions] for name, pair in _PREFIXES.items() if name in model.id.lower()), "")
    route, bodies = _requests(model, [prefix + text for text in texts], questions)
    chat = urlsplit(model._url(endpoint.base, model._codec(endpoint, frozenset()), stream=False).geturl())
    stem = next((chat.path.removesuffix(end) for end in _CHAT_ROUTES if chat.path.endswith(end)), chat.path)
    url = chat._replace(path=stem + route).geturl()
    vectors = []
    for start in range(0, len(bodies), _TOGETHER):
        posts = (_post(model, endpoint, url, body) for body in bodies[start : start + _TOGETHER])
        for reply in await asyncio.gather(*posts):
            try:
                vectors += _vectors(msgspec.json.decode(reply))
            except (ValueError, LookupError, TypeError):
                raise ModelError(
                    f"{model._label} answered without vectors. Check that it is an embedding model, and the base URL."
                ) from None
    return vectors


def _requests(model: HostedModel, texts: list[str], questions: bool) -> tuple[str, list[Json]]:
    """The route that takes the place of the chat route, and the bodies. Some take one text each."""
    protocol, task = (
        PRESETS[model.provider].protocol,
        "RETRIEVAL_QUERY" if questions else "RETRIEVAL_DOCUMENT",
    )
    contents = [{"content": {"parts": [{"text": text}]}} for text in texts]
    if protocol == "ollama":
        return "/embed", [{"model": model.id, "input": texts}]
    if protocol == "gemini":
        name = f"models/{model.id.removeprefix('models/')}"
        return ":batchEmbedContents", [
            {"requests": [{"model": name, "taskType": task, **one} for one in contents]}
        ]
    if protocol == "vertex" and "gemini" in model.id:
        return ":embedContent", [{**one, "embedContentConfig": {"taskType": task}} for one in contents]
    if protocol == "vertex":
        return ":predict", [{"instances": [{"content": text, "task_type": task}]} for text in texts]
    if protocol == "bedrock" and "cohere" in model.id:
        return "/invoke", [{"texts": texts, "input_type": "search_query" if questions else "search_document"}]
    if protocol == "bedrock":
        return "/invoke", [{"inputText": text} for text in texts]
    return "/embeddings", [{"model": model._wire_id, "input": texts}]


def _vectors(reply: Any) -> list[list[float]]:
    if "data" in reply:
        found = [item["embedding"] for item in sorted(reply["data"], key=lambda item: item.get("index", 0))]
    elif "predictions" in reply:
        found = [item["embeddings"] for item in reply["predictions"]]
    else:
        found = reply["embeddings"] if "embeddings" in reply else [reply["embedding"]]
    found = found["float"] if isinstance(found, dict) else found
    return msgspec.convert(
        [one["values"] if isinstance(one, dict) else one for one in found], list[list[float]]
    )


async def _post(model: HostedModel, endpoint: Endpoint, url: str, fields: Json) -> bytes:
    from ferrule.models.exchange import send  # It loads aiohttp, which is slow.
    from ferrule.runtime import net

    body = encode(fields | (model._settings.get("extra_body") or {}))
    timeout, retries = model._settings.get("timeout", TIMEOUT_SECONDS), 0
    while True:
        try:
            async with await send(
                url, await model._headers(endpoint, url, body, {}), body, timeout, False
            ) as reply:
                return await reply.read()
        except Failure as raised:
            failure = raised
        except net.FAILURES as error:
            text, retryable = net.explain(error, url, timeout)
            failure = Unreachable(text, retryable=retryable)
        wait = 2**retries * random.uniform(0.4, 0.5) if failure.wait is None else failure.wait
        limit = model._settings.get(
            "max_retries", MAX_RETRIES if failure.kind == "rate" else model._max_retries
        )
        if not failure.retryable or retries >= (limit or 0) or wait > MAX_WAIT_SECONDS:
            raise explain(failure, model.id, endpoint, model._find_key(endpoint))
        retries += 1
        await asyncio.sleep(wait)
