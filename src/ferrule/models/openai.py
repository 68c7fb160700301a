"""OpenAI's two protocols, at OpenAI, at Azure and at any compatible host."""

import inspect
import os
from collections.abc import Awaitable, Callable
from typing import Unpack
from urllib.parse import SplitResult, parse_qsl, quote, urlencode

from ferrule.codecs.chat import ChatCodec
from ferrule.codecs.responses import ResponsesCodec
from ferrule.errors import ConfigError
from ferrule.models.hosted import HostedModel, under
from ferrule.models.presets import PRESETS, Preset
from ferrule.models.settings import Settings
from ferrule.runtime.protected import protect_key
from ferrule.runtime.threads import in_thread


class OpenAIChat(HostedModel):
    """Chat Completions, at OpenAI or wherever `base_url` or OPENAI_BASE_URL points."""

    default_id = "gpt-4o-mini"
    default_provider = "openai"
    codec = ChatCodec

    def _url(self, base: SplitResult, *, stream: bool) -> SplitResult:
        if self.provider == "griptape" and not base.path.endswith("/v1"):
            return under(base, "/api/v1/chat/completions")
        if not base.path and not PRESETS[self.provider].needs_key:
            return under(base, "/v1/chat/completions")
        return under(base, "/chat/completions")


class OpenAIResponses(HostedModel):
    """OpenAI's Responses API. Nothing is stored there: the session holds the encrypted reasoning."""

    default_id = "gpt-5-mini"
    default_provider = "openai-responses"
    codec = ResponsesCodec

    def _url(self, base: SplitResult, *, stream: bool) -> SplitResult:
        return under(base, "/responses")


class AzureOpenAI(HostedModel):
    """A deployment at Azure. Without an API version it uses Azure's v1 API, which needs none.

    `azure_ad_token` is an Entra token, or a function that returns a fresh one for each request.
    """

    default_provider = "azure"
    codec = ChatCodec

    def __init__(
        self,
        id: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        azure_deployment: str | None = None,
        azure_endpoint: str | None = None,
        api_version: str | None = None,
        azure_ad_token: str | Callable[[], str | Awaitable[str]] | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        self._deployment = azure_deployment or id or ""
        if not self._deployment:
            raise ConfigError("AzureOpenAI needs azure_deployment=, the name of your deployment.")
        self._api_version = api_version
        self._token = azure_ad_token
        super().__init__(id or azure_deployment, base_url or azure_endpoint, api_key, **settings)

    @property
    def _wire_id(self) -> str:
        return self._deployment

    def _url(self, base: SplitResult, *, stream: bool) -> SplitResult:
        query = dict(parse_qsl(base.query))
        from_environment = os.environ.get("OPENAI_API_VERSION") or os.environ.get("AZURE_OPENAI_API_VERSION")
        version = self._api_version or query.get("api-version") or from_environment
        root = base._replace(path=base.path.partition("/openai")[0])
        if not version or "/openai/v1" in base.path:
            return under(root, "/openai/v1/chat/completions")
        path = f"/openai/deployments/{quote(self._deployment, safe='')}/chat/completions"
        return under(root, path)._replace(query=urlencode({**query, "api-version": version}))

    def _find_key(self, preset: Preset) -> tuple[str, str]:
        if self._token is None:
            return super()._find_key(preset)
        return self._token.strip() if isinstance(self._token, str) else "to come", "azure_ad_token="

    async def _headers(self, key: str) -> dict[str, str]:
        if callable(self._token):
            token = await in_thread(self._token)
            key = await token if inspect.isawaitable(token) else token
            protect_key(key)
        if self._find_key(PRESETS["azure"])[1] in ("azure_ad_token=", "AZURE_OPENAI_AD_TOKEN"):
            return await super()._headers(key)
        return {"api-key": key} if key else {}
