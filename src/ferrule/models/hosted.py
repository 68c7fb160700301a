"""A model behind HTTP. One reply may take several requests:

- The host refuses something optional. It is left out, and once a request succeeds that way, it stays out for that
  model in this process.
- The failure may pass. The request is sent again after a wait.
- The host pauses midway, or the reply is empty. It is asked for the rest, or asked again.
"""

from __future__ import annotations

import asyncio
import random
import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Unpack
from urllib.parse import SplitResult

import msgspec

from ferrule.codecs.base import NOTICES, Codec, Target
from ferrule.codecs.calls import unreadable_call
from ferrule.codecs.failures import Failure
from ferrule.codecs.profiles import input_window, profile_of
from ferrule.codecs.quirks import Quirks
from ferrule.codecs.reader import Pause, join_replies
from ferrule.codecs.refusals import Refused, remedies
from ferrule.codecs.turns import with_user_turns
from ferrule.codecs.wire import Json
from ferrule.errors import ConfigError, EmptyReplies, ModelError, suggest
from ferrule.events import Emit, Notice
from ferrule.messages import AIMessage, HumanMessage
from ferrule.models.advice import explain
from ferrule.models.base import ChatModel
from ferrule.models.endpoint import Endpoint, Key, key_in
from ferrule.models.presets import PRESETS
from ferrule.models.settings import Settings, check_setting
from ferrule.models.stopping import until_stop
from ferrule.protocols import Request
from ferrule.runtime.protected import protect_key
from ferrule.usage import Usage

TIMEOUT_SECONDS = 600
MAX_RETRIES = 2
FIRST_WAIT_SECONDS = 0.5
MAX_WAIT_SECONDS = 60
MAX_ADAPTATIONS = 10
MAX_PAUSES = 16
MAX_REMEMBERED = 1024

_TEXT = str | None
# Ollama turns a call of a tool that does not exist into an empty reply.
_ASK_AGAIN = HumanMessage("Your reply was empty. Go on: call a tool by its exact name, or give your answer.")

refused_by_model: dict[tuple[str, str], Refused] = {}
"""What each model has refused in this process, by its address and name."""


class _Wire(NamedTuple):
    """One request, ready to be sent."""

    codec: Codec
    url: str
    body: bytes


class HostedModel(ChatModel):
    """The environment is read at each request, so a key may be set after the model is built.

    A provider chooses three parts: its codec, `_url` and `_sign`. The codec's reader chooses the framing.
    """

    default_id: ClassVar[str] = ""
    default_provider: ClassVar[str]
    codec: ClassVar[type[Codec]]
    needs_key: ClassVar[bool] = True
    """False where the provider has other credentials too."""

    def __init__(
        self,
        id: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        self.id = id or self.default_id
        texts = isinstance(self.id, str) and isinstance(base_url, _TEXT) and isinstance(api_key, _TEXT)
        if not self.id or not texts:
            raise ConfigError(
                f"{type(self).__name__} needs a model's id, and takes id, base_url and api_key as text."
            )
        for name, value in settings.items():
            check_setting(name, value)
        self.provider = settings.get("provider") or self.default_provider
        if self.provider not in PRESETS:
            raise ConfigError(f"There is no provider {self.provider!r}. {suggest(self.provider, PRESETS)}")
        self._base_url = base_url
        self._api_key = api_key
        self._settings = settings
        self._endpoint: Endpoint | None = None
        self._latest: tuple[tuple[str, Refused], Codec] | None = None
        self._urls: dict[tuple[Codec, bool], str] = {}
        self._shown: set[str] = set()
        self.least_window = min(settings.get("context_window") or 8192, 8192)
        """No listed window is smaller, so a short history need not wait for the list to load."""
        protect_key((api_key or "").strip())
        protect_key(key_in(settings.get("api_key_env") or PRESETS[self.provider].key_variable).value)
        for name, text in (settings.get("headers") or {}).items():
            if re.search("key|auth|token|secret", name, re.IGNORECASE):
                protect_key(text.rpartition(" ")[2])

    @property
    def context_window(self) -> int | None:
        if "context_window" in self._settings:
            return self._settings["context_window"]
        preset = PRESETS[self.provider]
        # A server of one's own often runs an open model with less than its full window.
        is_elsewhere = self.provider.startswith("openai") and (self._base_url or preset.named_url)
        if not preset.needs_key or (is_elsewhere and not profile_of(self.id).family):
            return None
        return input_window(self.provider, self.id)

    @context_window.setter
    def context_window(self, tokens: int | None) -> None:
        self._settings["context_window"] = tokens
        self.least_window = min(tokens or 8192, 8192)
        self._latest = None

    @property
    def _wire_id(self) -> str:
        return self.id

    @property
    def _label(self) -> str:
        return f"{self.provider}:{self.id}"

    def _default_url(self) -> str:
        return PRESETS[self.provider].base_url

    def _codec_class(self, endpoint: Endpoint, refused: Refused) -> type[Codec]:
        return self.codec

    @abstractmethod
    def _url(self, base: SplitResult, codec: Codec, *, stream: bool) -> SplitResult: ...

    async def _sign(self, key: Key, url: str, body: bytes) -> dict[str, str]:
        """The headers that authenticate one attempt."""
        return {"Authorization": f"Bearer {key.value}"} if key.value else {}

    async def _prepare(self) -> Endpoint:
        """Called before each reply, for what a provider must look up first."""
        base_url = (self._base_url or PRESETS[self.provider].named_url or self._default_url()).strip()
        if self._endpoint is None or self._endpoint.base_url != base_url:
            self._endpoint = Endpoint.at(base_url, PRESETS[self.provider])
        return self._endpoint

    def _target(self, endpoint: Endpoint) -> Target:
        preset, host = endpoint.preset, endpoint.base.hostname or ""
        settings: Mapping[str, Any] = self._settings
        return Target(
            self._wire_id,
            "ollama-cloud" if host == "ollama.com" else preset.name,
            host,
            preset.quirks if endpoint.is_known or preset.name != "openai" else Quirks(),
            self.id,
            **{name: settings[name] for name in Target._fields[5:] if settings.get(name) is not None},
        )

    def _codec(self, endpoint: Endpoint, refused: Refused) -> Codec:
        """The same object while nothing changes, since a run's encoded messages are kept under it."""
        if self._latest is None or self._latest[0] != (endpoint.base_url, refused):
            codec = self._codec_class(endpoint, refused)(self._target(endpoint), refused)
            self._latest = (endpoint.base_url, refused), codec
        return self._latest[1]

    def _refused(self, endpoint: Endpoint) -> Refused:
        return refused_by_model.get((endpoint.base_url, self._wire_id), frozenset())

    def _remember(self, endpoint: Endpoint, refused: Refused) -> None:
        known = self._refused(endpoint)
        refused_by_model[endpoint.base_url, self._wire_id] = (
            known | refused if len(known) < MAX_REMEMBERED else refused - known
        )

    def _find_key(self, endpoint: Endpoint) -> Key:
        if self._api_key is not None:
            return Key(self._api_key.strip(), "api_key=")
        variable = self._settings.get("api_key_env")
        return key_in(variable) if variable else endpoint.customary_key()

    async def _headers(
        self, endpoint: Endpoint, url: str, body: bytes, more: dict[str, str]
    ) -> dict[str, str]:
        key = self._find_key(endpoint)
        own_headers = self._settings.get("headers") or {}
        is_required = self.needs_key and endpoint.is_known and not own_headers
        if not key.value and (is_required or self._settings.get("api_key_env")):
            variable = endpoint.preset.key_variable if key.source == "api_key=" else key.source
            raise ConfigError(f"{self._label} needs an API key. Set {variable}, or pass api_key=.")
        if not (key.value.isascii() and key.value.isprintable()):
            raise ConfigError(
                f"The key in {key.source} has a line break or a non-ASCII character. Copy it again."
            )
        protect_key(key.value)
        headers = {"Content-Type": "application/json", "User-Agent": "ferrule", **more}
        headers |= await self._sign(key, url, body)
        if "@" in endpoint.base.netloc and endpoint.base.username:
            headers.pop("Authorization", None)  # The URL's own login takes its place.
        for name, text in own_headers.items():
            ours = headers.pop(next((one for one in headers if one.lower() == name.lower()), ""), "")
            headers[name] = f"{text},{ours}" if ours and name.lower() in more else text
        return headers

    async def generate(self, request: Request, emit: Emit) -> AIMessage:
        request = with_user_turns(request)
        if request.sampling:
            return await until_stop(request, emit, partial(self._answer, request))
        return await self._answer(request, emit)

    async def _answer(self, request: Request, emit: Emit) -> AIMessage:
        endpoint = await self._prepare()
        reply = await self._whole_reply(endpoint, request, emit)
        for asked in range(self._max_retries + 1):
            if reply.tool_calls or reply.finish != "stop" or reply.content.strip():
                return reply
            if asked < self._max_retries:
                await emit(Notice(f"{self._label} gave an empty reply, so it is asked again."))
                # To the very same request, a model that thinks it has finished says nothing again.
                again = replace(request, messages=[*request.messages, _ASK_AGAIN])
                spent, reply = reply.usage, await self._whole_reply(endpoint, again, emit)
                reply = msgspec.structs.replace(reply, usage=Usage.sum([spent, reply.usage]))
        advice = "Try again, reword the prompt, or use another model."
        raise EmptyReplies(f"{self._label} gave only empty replies. {advice}", usage=reply.usage)

    @property
    def _max_retries(self) -> int:
        limit = self._settings.get("max_retries")
        return MAX_RETRIES if limit is None else limit

    async def _whole_reply(self, endpoint: Endpoint, request: Request, emit: Emit) -> AIMessage:
        reply, pause, codec = await self._exchange(endpoint, request, None, emit)
        for _ in range(MAX_PAUSES):
            if pause is None or (pause.resend and reply.tool_calls):
                return reply
            following = replace(request, messages=[*request.messages, reply]) if pause.resend else request
            rest, pause, codec = await self._exchange(endpoint, following, pause.fields, emit)
            reply = join_replies(codec, reply, rest)
        if pause is None:
            return reply
        raise ModelError(f"{self._label} had not finished after {MAX_PAUSES} pauses. Ask for less at once.")

    async def _encode(self, endpoint: Endpoint, codec: Codec, request: Request, fields: Json | None) -> _Wire:
        if (url := self._urls.get((codec, request.stream))) is None:
            url = self._url(endpoint.base, codec, stream=request.stream).geturl()
            self._urls = {(codec, request.stream): url}
        if codec.has_new_files(request):  # Scaling an image down can take seconds.
            return _Wire(codec, url, await asyncio.to_thread(codec.encode, request, fields))
        return _Wire(codec, url, codec.encode(request, fields))

    async def _exchange(
        self, endpoint: Endpoint, request: Request, fields: Json | None, emit: Emit
    ) -> tuple[AIMessage, Pause | None, Codec]:
        from ferrule.models.exchange import receive, send  # It loads aiohttp, which is slow.

        wire = await self._encode(endpoint, self._codec(endpoint, self._refused(endpoint)), request, fields)
        timeout = self._settings.get("timeout", TIMEOUT_SECONDS)
        retries = 0
        refusals: dict[int, Failure] = {}
        while True:
            codec = wire.codec
            reader = None  # Made only when the reply begins, so that a waiting run holds little.
            try:
                headers = await self._headers(endpoint, wire.url, wire.body, codec.headers())
                response = await send(wire.url, headers, wire.body, timeout, request.stream)
                try:
                    if refusals or NOTICES in request.memo:
                        await self._announce(request, list(refusals.values()), emit)
                    reader = codec.reader(codec, request)
                except BaseException:
                    response.release()
                    raise
                reply = await receive(response, timeout, reader, emit)
                if refusals:
                    self._remember(endpoint, codec.refused)
                return reply, reader.pause, codec
            except Failure as raised:
                failure = raised
            # A second try would repeat text that has been shown.
            may_resend = not (reader and reader.was_seen)
            if may_resend and len(refusals) < MAX_ADAPTATIONS:
                tried = refusals | {hash(wire[1:]): failure}
                if adapted := await self._adapt(endpoint, codec, request, fields, failure, tried):
                    wire, refusals = adapted, tried
                    continue
            if refusals and failure.status in (404, 405):  # The host lacks the protocol that it pointed to.
                failure = list(refusals.values())[-1]
            backoff = min(FIRST_WAIT_SECONDS * 2 ** min(retries, 4), 8) * random.uniform(0.75, 1)
            wait = backoff if failure.wait is None else failure.wait
            if not (
                may_resend and failure.retryable and retries < self._max_retries and wait <= MAX_WAIT_SECONDS
            ):
                return await self._give_up(endpoint, request, failure, emit), None, codec
            retries += 1
            cause = f"HTTP {failure.status}" if failure.status else failure.message.partition(". ")[0]
            text = f"{self._label} failed ({cause}). Retry {retries} of {self._max_retries} in {wait:.1f} s."
            await emit(Notice(text, failure.status))
            await asyncio.sleep(wait)

    async def _adapt(
        self,
        endpoint: Endpoint,
        codec: Codec,
        request: Request,
        fields: Json | None,
        failure: Failure,
        tried: Mapping[int, Failure],
    ) -> _Wire | None:
        """The request without what `failure` objects to. None if that makes none which has not been tried."""
        for refused in remedies(codec, request, failure):
            notices = request.memo.get(NOTICES, {})
            request.memo[NOTICES] = {text: True for text, was_shown in notices.items() if was_shown}
            if refused != codec.refused:
                wire = await self._encode(endpoint, self._codec(endpoint, refused), request, fields)
                if hash(wire[1:]) not in tried:
                    return wire
            request.memo[NOTICES] = notices
        return None

    async def _announce(self, request: Request, refusals: list[Failure], emit: Emit) -> None:
        """Say what was changed, now that the host has taken the request. A watcher is told each thing once."""
        notices: dict[str, bool] = (
            request.memo.setdefault(NOTICES, {}) if refusals else request.memo.get(NOTICES, {})
        )
        for failure in refusals:
            notices.setdefault(
                f"{self._label} refused the request as it was, so it was adapted: {failure.message}", False
            )
        for text, was_shown in list(notices.items()):
            notices[text] = True
            if not was_shown and text not in self._shown:
                if request.stream and len(self._shown) < MAX_REMEMBERED:
                    self._shown.add(text)
                await emit(Notice(text))

    async def _give_up(self, endpoint: Endpoint, request: Request, failure: Failure, emit: Emit) -> AIMessage:
        """Raises, unless what the host calls an error is a reply."""
        if failure.kind == "bad_call" and request.tools:
            return AIMessage(tool_calls=[unreadable_call(failure.generation, failure.message, request.tools)])
        if failure.kind == "filtered":
            await emit(Notice(f"{self._label} refused the prompt: {failure.message}"))
            return AIMessage(finish="refusal")
        raise explain(failure, self.id, endpoint, self._find_key(endpoint))
