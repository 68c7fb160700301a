"""Models on an Ollama server, through its own protocol."""

import os
import re
from urllib.parse import SplitResult

import msgspec

from ferrule.codecs.base import Codec, Target
from ferrule.codecs.failures import Failure
from ferrule.codecs.ollama import OllamaCodec
from ferrule.codecs.wire import Json, encode
from ferrule.models.endpoint import Endpoint, under
from ferrule.models.hosted import HostedModel

DEFAULT_WINDOW = 32_768
"""Ollama sets memory aside for the whole window when it loads a model, and a model's own may be ten times this."""

_LOOK_UP_SECONDS = 30


class _Description(msgspec.Struct):
    """What /api/show says of a model."""

    parameters: str = ""
    model_info: Json | None = None
    capabilities: list[str] | None = None
    remote_host: str = ""

    @property
    def trained_window(self) -> int | None:
        info = self.model_info or {}
        tokens = info.get(f"{info.get('general.architecture')}.context_length")
        return tokens if isinstance(tokens, int) else None


class Ollama(HostedModel):
    """Ollama, on this machine or wherever `base_url`, OLLAMA_BASE_URL or OLLAMA_HOST points.

    Each request asks for a window: `context_window`, else the Modelfile's `num_ctx`, else OLLAMA_CONTEXT_LENGTH,
    else 32,768 tokens, and never more than the model's own. What does not fit is refused, never cut.
    """

    default_provider = "ollama"
    codec = OllamaCodec

    _described: tuple[str, _Description] | None = None

    @property
    def context_window(self) -> int | None:
        """Known from the first request on."""
        return self._latest[1].window if self._latest else self._settings.get("context_window")

    @context_window.setter
    def context_window(self, tokens: int | None) -> None:
        self._settings["context_window"] = tokens
        self._latest = None

    def _url(self, base: SplitResult, codec: Codec, *, stream: bool) -> SplitResult:
        return _api(base, "chat")

    async def _prepare(self) -> Endpoint:
        endpoint = await super()._prepare()
        if self._described is None or self._described[0] != endpoint.base_url:
            if description := await self._describe(endpoint):
                self._described, self._latest = (endpoint.base_url, description), None
                # Ollama drops an image without a word for some models that cannot see.
                if description.capabilities and "vision" not in description.capabilities:
                    self._remember(endpoint, frozenset({"images"}))
            self.least_window = 0
        return endpoint

    async def _describe(self, endpoint: Endpoint) -> _Description | None:
        """None if the server does not say. Where that matters, the request that follows gives the reason."""
        from ferrule.models.exchange import send
        from ferrule.runtime import net

        url, body = _api(endpoint.base, "show").geturl(), encode({"model": self.id})
        try:
            async with await send(
                url, await self._headers(endpoint, url, body, {}), body, _LOOK_UP_SECONDS, False
            ) as said:
                return msgspec.json.decode(await said.read(), type=_Description)
        except (Failure, ValueError, *net.FAILURES):
            return None

    def _target(self, endpoint: Endpoint) -> Target:
        description = self._described[1] if self._described else _Description()
        options = (self._settings.get("extra_body") or {}).get("options") or {}
        in_modelfile = re.search(r"^num_ctx\s+(\d+)", description.parameters, re.MULTILINE)
        in_environment = re.fullmatch(r"\s*(\d+)\s*", os.environ.get("OLLAMA_CONTEXT_LENGTH", ""))
        is_hosted = endpoint.is_known or description.remote_host
        wanted = (
            options.get("num_ctx")
            or self._settings.get("context_window")
            or next((int(found[1]) for found in (in_modelfile, in_environment) if found), None)
            or (description.trained_window if is_hosted else None)
            or DEFAULT_WINDOW
        )
        return (
            super()
            ._target(endpoint)
            ._replace(context_window=min(wanted, description.trained_window or wanted))
        )


def _api(base: SplitResult, route: str) -> SplitResult:
    """The base URL may be that of Ollama's Chat Completions route."""
    return under(
        base._replace(path=re.sub(r"/v1(/chat/completions)?$|/api/chat$", "", base.path)), f"/api/{route}"
    )
