"""Claude, through Anthropic's own protocol."""

from urllib.parse import SplitResult

from ferrule.codecs.anthropic import AnthropicCodec
from ferrule.codecs.base import Codec
from ferrule.codecs.profiles import DEFAULT_CLAUDE
from ferrule.models.endpoint import Key, under
from ferrule.models.hosted import HostedModel

# The later version takes no temperature.
_VERSION = "2023-06-01"


class Anthropic(HostedModel):
    """Anthropic's Messages API, with the key in ANTHROPIC_API_KEY."""

    default_id = DEFAULT_CLAUDE
    default_provider = "anthropic"
    codec = AnthropicCodec

    def _url(self, base: SplitResult, codec: Codec, *, stream: bool) -> SplitResult:
        return under(base, "/v1/messages")

    async def _sign(self, key: Key, url: str, body: bytes) -> dict[str, str]:
        return {"anthropic-version": _VERSION, **({"x-api-key": key.value} if key.value else {})}
