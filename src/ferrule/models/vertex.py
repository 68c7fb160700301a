"""Gemini and Claude on Google Cloud's Vertex AI."""

import os
import re
import threading
from typing import Any, Unpack
from urllib.parse import SplitResult, quote

from ferrule.codecs.anthropic import VertexAnthropicCodec
from ferrule.codecs.base import Codec
from ferrule.codecs.failures import Unreachable
from ferrule.codecs.gemini import GeminiCodec
from ferrule.codecs.profiles import DEFAULT_GEMINI, profile_of
from ferrule.codecs.refusals import Refused
from ferrule.errors import ConfigError, needs_extra
from ferrule.models.endpoint import Endpoint, Key, under
from ferrule.models.hosted import HostedModel
from ferrule.models.settings import Settings
from ferrule.runtime.protected import protect_key
from ferrule.runtime.threads import in_thread

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_SIGN_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."


class Vertex(HostedModel):
    """Vertex AI, with Google's application default credentials, or for Gemini an API key in VERTEX_API_KEY.

    Args:
        project: By default GOOGLE_CLOUD_PROJECT, else that of the credentials.
        location: By default GOOGLE_CLOUD_LOCATION, else "global".
        credentials: Any credentials object of google-auth.
    """

    default_id = DEFAULT_GEMINI
    default_provider = "vertex"
    codec = GeminiCodec
    needs_key = False

    def __init__(
        self,
        id: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        project: str | None = None,
        location: str | None = None,
        credentials: Any = None,
        **settings: Unpack[Settings],
    ) -> None:
        super().__init__(id, base_url, api_key, **settings)
        self._given_project = project
        self._given_location = location
        self._given_credentials = credentials
        self._found: tuple[Any, str | None] = None, None
        self._refreshing = threading.Lock()

    @property
    def _location(self) -> str:
        location = self._given_location or os.environ.get("GOOGLE_CLOUD_LOCATION", "").strip() or "global"
        if not re.fullmatch(r"[a-z0-9-]+", location):
            raise ConfigError(
                f"{location!r} is no location of Google Cloud. Use one such as global or us-east5."
            )
        return location

    @property
    def _project(self) -> str | None:
        named = self._given_project or os.environ.get("GOOGLE_CLOUD_PROJECT", "").strip()
        return named or self._found[1] or getattr(self._given_credentials, "project_id", None)

    def _default_url(self) -> str:
        location = self._location
        if location in ("us", "eu"):
            return f"https://aiplatform.{location}.rep.googleapis.com"
        return f"https://{'' if location == 'global' else f'{location}-'}aiplatform.googleapis.com"

    def _codec_class(self, endpoint: Endpoint, refused: Refused) -> type[Codec]:
        return VertexAnthropicCodec if profile_of(self.id).family == "claude" else GeminiCodec

    async def _prepare(self) -> Endpoint:
        endpoint = await super()._prepare()
        if self._find_key(endpoint).value:
            return endpoint
        # The default credentials open the whole cloud account, so like any key they go only to their provider.
        if endpoint.is_own and self._given_credentials is None and self._found[0] is None:
            self._found = await in_thread(_default_credentials)
        if not self._project:
            raise ConfigError("Vertex needs a project. Set GOOGLE_CLOUD_PROJECT, or pass project=.")
        return endpoint

    def _url(self, base: SplitResult, codec: Codec, *, stream: bool) -> SplitResult:
        if is_gemini := isinstance(codec, GeminiCodec):
            publisher, method = "google", "streamGenerateContent" if stream else "generateContent"
        else:
            publisher, method = "anthropic", "streamRawPredict" if stream else "rawPredict"
        # An API key alone names its project.
        scope = (
            f"/projects/{quote(self._project, safe=':')}/locations/{self._location}" if self._project else ""
        )
        model = quote(self.id.rpartition("/")[2], safe="@")
        url = under(base, f"/v1{scope}/publishers/{publisher}/models/{model}:{method}")
        return url._replace(query=f"{base.query}&alt=sse".lstrip("&")) if stream and is_gemini else url

    async def _sign(self, key: Key, url: str, body: bytes) -> dict[str, str]:
        if key.value:
            return {"x-goog-api-key": key.value}
        is_own = self._endpoint is not None and self._endpoint.is_own
        credentials = self._given_credentials or (self._found[0] if is_own else None)
        return await in_thread(lambda: self._fresh_headers(credentials)) if credentials else {}

    def _fresh_headers(self, credentials: Any) -> dict[str, str]:
        with needs_extra("vertex", "Vertex"):
            from google.auth.exceptions import GoogleAuthError, TransportError
            from google.auth.transport.requests import Request
        headers: dict[str, str] = {}
        try:
            with self._refreshing:
                if not credentials.valid:
                    credentials.refresh(Request())
                credentials.apply(headers)
        except TransportError:
            raise Unreachable(
                "Google's sign-in service cannot be reached. Check the network.", retryable=True
            ) from None
        except GoogleAuthError as error:
            raise ConfigError(f"Google refused the credentials ({error.args[0]}). {_SIGN_IN}") from None
        protect_key(credentials.token)
        return {"Authorization": headers.pop("authorization"), **headers}


def _default_credentials() -> tuple[Any, str | None]:
    with needs_extra("vertex", "Vertex"):
        import google.auth
        from google.auth.exceptions import DefaultCredentialsError
    try:
        return google.auth.default(_SCOPES)
    except DefaultCredentialsError as error:
        raise ConfigError(f"Vertex found no Google credentials. {_SIGN_IN}") from error
