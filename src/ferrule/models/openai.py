"""OpenAI's two protocols, at OpenAI, at Azure and at any compatible host."""

import inspect
import os
from collections.abc import Awaitable, Callable
from typing import ClassVar, Unpack
from urllib.parse import SplitResult, parse_qsl, quote, urlencode

from ferrule.codecs.base import Codec
from ferrule.codecs.chat import ChatCodec
from ferrule.codecs.profiles import DEFAULT_GPT, profile_of
from ferrule.codecs.refusals import Refused
from ferrule.codecs.responses import ResponsesCodec
from ferrule.errors import ConfigError
from ferrule.models.endpoint import Endpoint, Key, under
from ferrule.models.hosted import HostedModel
from ferrule.models.presets import PRESETS
from ferrule.models.settings import Settings
from ferrule.runtime.protected import protect_key
from ferrule.runtime.threads import in_thread

# An `extra_body` with one of these was written for Chat Completions, and Responses would refuse it.
_CHAT_FIELDS = {
    *("audio", "frequency_penalty", "logit_bias", "logprobs", "max_completion_tokens", "max_tokens"),
    *("modalities", "n", "prediction", "presence_penalty", "reasoning_effort", "response_format", "seed"),
    *("stop", "verbosity", "web_search_options"),
}


class OpenAIChat(HostedModel):
    """Chat Completions, at OpenAI or wherever `base_url` or OPENAI_BASE_URL points.

    It moves to Responses when the host says that a request needs it.
    """

    default_id = DEFAULT_GPT
    default_provider = "openai"
    codec: ClassVar[type[Codec]] = ChatCodec

    def _codec_class(self, endpoint: Endpoint, refused: Refused) -> type[Codec]:
        if api := self._settings.get("api"):
            return ChatCodec if api == "chat" else ResponsesCodec
        responses = "chat" in refused or ("responses" not in refused and self._prefers_responses(endpoint))
        return ResponsesCodec if responses else ChatCodec

    def _prefers_responses(self, endpoint: Endpoint) -> bool:
        """OpenAI's own tools are offered only there."""
        return bool(self._settings.get("provider_tools")) and endpoint.preset.name in ("openai", "azure")

    def _url(self, base: SplitResult, codec: Codec, *, stream: bool) -> SplitResult:
        path = _path(codec)
        base = base._replace(path=base.path.removesuffix("/chat/completions").removesuffix("/responses"))
        if self.provider == "griptape" and not base.path.endswith("/v1"):
            return under(base, f"/api/v1{path}")
        return under(base, path if base.path or PRESETS[self.provider].needs_key else f"/v1{path}")


class OpenAI(OpenAIChat):
    """What `openai:ID` names: Responses at OpenAI's own address, and Chat Completions at any other."""

    def _prefers_responses(self, endpoint: Endpoint) -> bool:
        needs_chat = (
            profile_of(self.id).chat_only or _CHAT_FIELDS & (self._settings.get("extra_body") or {}).keys()
        )
        is_openai = endpoint.is_known and endpoint.preset.name == "openai"
        return (is_openai and not needs_chat) or super()._prefers_responses(endpoint)


class OpenAIResponses(OpenAIChat):
    """OpenAI's Responses API. Nothing is stored there: the session holds the encrypted reasoning."""

    default_provider = "openai-responses"
    codec = ResponsesCodec

    def _prefers_responses(self, endpoint: Endpoint) -> bool:
        return True


def _path(codec: Codec) -> str:
    return "/responses" if isinstance(codec, ResponsesCodec) else "/chat/completions"


class AzureOpenAI(OpenAIChat):
    """A deployment at Azure. Without an API version it uses Azure's v1 API, which needs none.

    `azure_ad_token` is an Entra token, or a function that returns a fresh one for each attempt.
    """

    default_id = ""
    default_provider = "azure"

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

    def _url(self, base: SplitResult, codec: Codec, *, stream: bool) -> SplitResult:
        query = dict(parse_qsl(base.query))
        from_environment = os.environ.get("OPENAI_API_VERSION") or os.environ.get("AZURE_OPENAI_API_VERSION")
        version = self._api_version or query.get("api-version") or from_environment
        root = base._replace(path=base.path.partition("/openai")[0])
        if isinstance(codec, ResponsesCodec):  # Only the v1 API has it without a preview version.
            query.pop("api-version", None)
            return under(root, "/openai/v1/responses")._replace(query=urlencode(query))
        if not version or "/openai/v1" in base.path:
            return under(root, "/openai/v1/chat/completions")
        path = f"/openai/deployments/{quote(self._deployment, safe='')}/chat/completions"
        return under(root, path)._replace(query=urlencode({**query, "api-version": version}))

    def _find_key(self, endpoint: Endpoint) -> Key:
        if self._token is None:
            return super()._find_key(endpoint)
        return Key(self._token.strip() if isinstance(self._token, str) else "to come", "azure_ad_token=")

    async def _sign(self, key: Key, url: str, body: bytes) -> dict[str, str]:
        if callable(self._token):
            token = await in_thread(self._token)
            key = key._replace(value=await token if inspect.isawaitable(token) else token)
            protect_key(key.value)
        if key.source in ("azure_ad_token=", "AZURE_OPENAI_AD_TOKEN"):
            return await super()._sign(key, url, body)
        return {"api-key": key.value} if key.value else {}
