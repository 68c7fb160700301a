"""Gemini, through Google's own protocol."""

from urllib.parse import SplitResult, quote

from ferrule.codecs.base import Codec
from ferrule.codecs.gemini import GeminiCodec
from ferrule.codecs.profiles import DEFAULT_GEMINI
from ferrule.models.endpoint import Key, under
from ferrule.models.hosted import HostedModel


class Gemini(HostedModel):
    """The Gemini API, with the key in GOOGLE_API_KEY or GEMINI_API_KEY."""

    default_id = DEFAULT_GEMINI
    default_provider = "gemini"
    codec = GeminiCodec

    def _url(self, base: SplitResult, codec: Codec, *, stream: bool) -> SplitResult:
        has_version = any(step in ("v1", "v1alpha", "v1beta", "v1beta1") for step in base.path.split("/"))
        model = quote(self.id.removeprefix("models/"), safe="")
        method = "streamGenerateContent" if stream else "generateContent"
        url = under(base, f"{'' if has_version else '/v1beta'}/models/{model}:{method}")
        return url._replace(query=f"{base.query}&alt=sse".lstrip("&")) if stream else url

    async def _sign(self, key: Key, url: str, body: bytes) -> dict[str, str]:
        return {"x-goog-api-key": key.value} if key.value else {}
