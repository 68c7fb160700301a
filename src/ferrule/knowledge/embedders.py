"""What turns texts into vectors: the embedded model, a hosted one, or the caller's own function."""

import inspect
import os
from collections.abc import Awaitable, Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule.errors import ConfigError, ModelError, needs_extra
from ferrule.runtime.service import Service, ServiceFailed
from ferrule.runtime.threads import in_thread

Floats = NDArray[np.float32]

EMBEDDED = "ibm-granite/granite-embedding-97m-multilingual-r2"
HOSTED_AT_ONCE = 64
MAX_SECONDS = 600

_FILES = ("config.json", "tokenizer.json", "model.safetensors")
# Each text gets a thread. Threads that share one matrix product were ten times slower on a busy machine.
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")

encoder = Service("ferrule.knowledge.encoding", processes=1, env=_ONE_THREAD)


class Embedder(NamedTuple):
    name: str
    at_once: int
    function: Callable[[list[str], bool], Awaitable[Any]]
    word_weight: float = 30
    """See `fusion`. This is high enough for words to decide in a language that the embedder does not know."""

    async def embed(self, texts: Sequence[str], *, questions: bool = False) -> Floats:
        """One row of length 1 for each text."""
        given = await self.function(list(texts), questions)
        try:
            vectors = np.array(given, np.float32)
        except (ValueError, TypeError):
            vectors = np.empty(0, np.float32)
        if (
            vectors.ndim != 2
            or len(vectors) != len(texts)
            or not vectors.size
            or not np.isfinite(vectors).all()
        ):
            raise ModelError(
                f"The embedder {self.name} must give one list of numbers for each text, all of one length."
            )
        unit: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
        return unit


def resolve_embedder(given: object) -> Embedder | None:
    if isinstance(given, Embedder):
        return given
    if given is None or given == "none":
        return None
    if given == "local":
        return Embedder(f"local:{EMBEDDED}", 4 * min(os.cpu_count() or 1, 16), _embed_here, word_weight=16)
    if isinstance(given, str) and given.startswith("local:"):
        raise ConfigError(
            "There is one embedded embedder, 'local'. Serve another with Ollama, and write ollama:ID."
        )
    if callable(given) and not isinstance(given, type):
        return Embedder(
            getattr(given, "__qualname__", type(given).__name__), HOSTED_AT_ONCE, partial(_call, given)
        )
    from ferrule.models import embedding
    from ferrule.models.hosted import HostedModel
    from ferrule.models.presets import resolve_model

    model = resolve_model(given) if isinstance(given, str) else given
    if not isinstance(model, HostedModel):
        raise ConfigError(
            f"embedder= takes 'local', 'provider:id', a hosted model, a function or None, not {given!r}."
        )
    embedding.check_embeds(model)
    return Embedder(
        f"{model.provider}:{model.id}",
        HOSTED_AT_ONCE,
        lambda texts, questions: embedding.embed(model, texts, questions=questions),
    )


async def _call(function: Callable[[list[str]], Any], texts: list[str], questions: bool) -> Any:
    vectors = await in_thread(function, texts)
    return await vectors if inspect.isawaitable(vectors) else vectors


async def _embed_here(texts: list[str], questions: bool) -> list[Floats]:
    from ferrule.models.local.weights import cache_folder

    try:
        files = await in_thread(_model_files, cache_folder())
        vectors = await in_thread(encoder.ask, [files, texts], list[bytes], MAX_SECONDS)
    except (ServiceFailed, OSError) as error:
        raise ModelError(
            f"The embedded embedder failed: {error}. Check the free memory and disk space, "
            f"or delete {cache_folder() / 'models' / EMBEDDED} to fetch it again."
        ) from None
    return [np.frombuffer(vector, np.float32) for vector in vectors]


@cache
def _model_files(folder: object) -> list[str]:
    from ferrule.models.local.weights import _alone, _fetch, _folder

    if all((_folder(EMBEDDED) / name).exists() for name in _FILES):
        return [str(_folder(EMBEDDED) / name) for name in _FILES]
    with needs_extra("documents", "The embedded embedder"):
        import huggingface_hub  # noqa: F401
    try:
        with _alone(EMBEDDED):
            return [str(_fetch(EMBEDDED, name)) for name in _FILES]
    except ModelError as error:
        advice = "To search by words alone, set embedder to None."
        raise ModelError(f"{error} {advice}", status=error.status, retryable=error.retryable) from None
