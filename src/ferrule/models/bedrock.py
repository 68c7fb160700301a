"""Models on Amazon Bedrock, through its Converse protocol."""

import os
import re
from functools import cached_property
from typing import Any, Unpack
from urllib.parse import SplitResult, quote

from ferrule.codecs.base import Codec
from ferrule.codecs.bedrock import BedrockCodec
from ferrule.errors import ConfigError, needs_extra
from ferrule.models.endpoint import Key, under
from ferrule.models.hosted import HostedModel
from ferrule.models.settings import Settings
from ferrule.runtime.protected import protect_key
from ferrule.runtime.threads import in_thread


class Bedrock(HostedModel):
    """Amazon Bedrock, with the API key in AWS_BEARER_TOKEN_BEDROCK, or else the usual AWS credentials.

    Args:
        id: A model, an inference profile such as `global.anthropic.claude-sonnet-5-5`, or an ARN.
        region: By default the ARN's, else AWS_REGION, else that of the AWS configuration.
        profile: The AWS profile. By default AWS_PROFILE.
    """

    default_provider = "bedrock"
    codec = BedrockCodec
    needs_key = False

    def __init__(
        self,
        id: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        region: str | None = None,
        profile: str | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        super().__init__(id, base_url, api_key, **settings)
        self._given_region = region
        self._profile = profile

    @cached_property
    def _session(self) -> Any:
        with needs_extra("bedrock", "Bedrock"):
            from botocore.session import Session  # type: ignore[import-untyped]
        return Session(profile=self._profile)

    def _region(self, url: str = "") -> str:
        named = re.search(r"bedrock-runtime(?:-fips)?\.([a-z0-9-]+)\.", url) or re.match(
            r"arn:[\w-]+:bedrock:([a-z0-9-]+):", self.id
        )
        region = self._given_region or (named and named[1]) or os.environ.get("AWS_REGION")
        region = region or self._ask_aws(lambda session: session.get_config_variable("region"))
        if not region or not re.fullmatch(r"[a-z0-9-]+", region):
            raise ConfigError("Bedrock needs a region, such as us-east-1. Set AWS_REGION, or pass region=.")
        return region

    def _ask_aws(self, ask: Any) -> Any:
        session = self._session
        from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]

        try:
            return ask(session)
        except (BotoCoreError, ClientError, RuntimeError) as error:
            raise ConfigError(
                f"The AWS credentials cannot be used: {error} Check them, or sign in again."
            ) from error

    def _default_url(self) -> str:
        return f"https://bedrock-runtime.{self._region()}.amazonaws.com"

    def _url(self, base: SplitResult, codec: Codec, *, stream: bool) -> SplitResult:
        stream = stream and "streaming" not in codec.refused  # Some models take tools only without.
        return under(base, f"/model/{quote(self.id, safe='')}/converse{'-stream' * stream}")

    async def _sign(self, key: Key, url: str, body: bytes) -> dict[str, str]:
        if key.value:
            return await super()._sign(key, url, body)
        # Finding or refreshing credentials may read files, run a program or ask a service.
        headers: dict[str, str] = await in_thread(
            lambda: self._ask_aws(lambda session: self._signature(session, url, body))
        )
        return headers

    def _signature(self, session: Any, url: str, body: bytes) -> dict[str, str]:
        """It holds for this one request to this one host, and the secret key is not in it."""
        from botocore.auth import SigV4Auth  # type: ignore[import-untyped]
        from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]
        from yarl import URL

        if (found := session.get_credentials()) is None:
            raise ConfigError(
                "Bedrock needs credentials. Set AWS_BEARER_TOKEN_BEDROCK to an API key, or sign in with the AWS CLI."
            )
        credentials = found.get_frozen_credentials()
        protect_key(credentials.secret_key)
        protect_key(credentials.token)
        # The HTTP client writes a path in its own way, and that is the one to sign.
        request = AWSRequest("POST", str(URL(url)), data=body)
        SigV4Auth(credentials, "bedrock", self._region(url)).add_auth(request)
        return dict(request.headers)
