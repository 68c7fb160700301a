"""A model behind HTTP: its address, its key, timeouts, retries, and errors that say what to do."""

from __future__ import annotations

import asyncio
import contextlib
import os
import random
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Unpack
from urllib.parse import SplitResult, urlsplit

from ferrule.codecs.base import Codec, Target
from ferrule.codecs.failures import Failure, Unreachable
from ferrule.codecs.quirks import Quirks
from ferrule.errors import ConfigError, ContextOverflow, ModelError, suggest
from ferrule.events import Emit, Notice
from ferrule.messages import AIMessage
from ferrule.models.base import ChatModel
from ferrule.models.presets import PRESETS, Preset, preset_at
from ferrule.models.settings import Settings, check_setting
from ferrule.models.windows import context_window
from ferrule.protocols import Request
from ferrule.runtime.protected import protect_key

TIMEOUT_SECONDS = 600
MAX_RETRIES = 2
FIRST_WAIT_SECONDS = 0.5
MAX_WAIT_SECONDS = 60

_TEXT = str | None


class _Endpoint(NamedTuple):
    base_url: str
    preset: Preset
    codec: Codec
    needs_key: bool
    urls: tuple[str, str]
    """For a whole reply, and for a stream."""
    shown: str
    """The address without a password or a query, for errors."""


class HostedModel(ChatModel):
    """The environment is read at each request, so a key may be set after the model is built."""

    default_id: ClassVar[str] = ""
    default_provider: ClassVar[str]
    codec: ClassVar[type[Codec]]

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
        self._endpoint: _Endpoint | None = None
        protect_key(self._find_key(PRESETS[self.provider])[0])
        for name, text in (settings.get("headers") or {}).items():
            if any(word in name.lower() for word in ("key", "auth", "token", "secret")):
                protect_key(text.rpartition(" ")[2])

    @cached_property
    def context_window(self) -> int | None:  # type: ignore[override]
        # A server of one's own often runs a model with less than its full window.
        known = context_window(self.id) if PRESETS[self.provider].needs_key else None
        return self._settings.get("context_window", known)

    @property
    def _wire_id(self) -> str:
        return self.id

    @abstractmethod
    def _url(self, base: SplitResult, *, stream: bool) -> SplitResult: ...

    async def _headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def _locate(self) -> _Endpoint:
        preset = PRESETS[self.provider]
        base_url = (self._base_url or os.environ.get(preset.url_variable) or preset.base_url).strip()
        if self._endpoint is not None and self._endpoint.base_url == base_url:
            return self._endpoint
        base = _split(base_url, preset)
        host = base.hostname or ""
        known = preset_at(host)
        if self.provider.startswith("openai") and known is not None:
            preset = known
        settings: Mapping[str, Any] = self._settings
        target = Target(
            self._wire_id,
            "ollama-cloud" if host == "ollama.com" else preset.name,
            host,
            # Behind OpenAI's name there may be any server.
            preset.quirks if known or preset.name != "openai" else Quirks(),
            **{name: settings[name] for name in Target._fields[4:] if settings.get(name) is not None},
        )
        whole, streamed = self._url(base, stream=False), self._url(base, stream=True)
        shown = f"{base.scheme}://{base.netloc.rpartition('@')[2]}{base.path}"
        urls = whole.geturl(), streamed.geturl()
        self._endpoint = _Endpoint(base_url, preset, self.codec(target), known is not None, urls, shown)
        return self._endpoint

    def _find_key(self, preset: Preset) -> tuple[str, str]:
        """The key, which may be empty, and where it comes from."""
        if self._api_key is not None:
            return self._api_key.strip(), "api_key="
        own = PRESETS[self.provider]
        use_own = preset is own or (own.has_key and not preset.has_key)
        variable = self._settings.get("api_key_env") or (own if use_own else preset).key_variable
        return os.environ.get(variable, "").strip(), variable

    async def _authorize(self, endpoint: _Endpoint) -> dict[str, str]:
        key, source = self._find_key(endpoint.preset)
        own_headers = self._settings.get("headers") or {}
        if not key and (self._settings.get("api_key_env") or (endpoint.needs_key and not own_headers)):
            variable = endpoint.preset.key_variable if source == "api_key=" else source
            raise ConfigError(f"{self._label} needs an API key. Set {variable}, or pass api_key=.")
        if not (key.isascii() and key.isprintable()):
            raise ConfigError(
                f"The key in {source} has a line break or a non-ASCII character. Copy it again."
            )
        protect_key(key)
        headers = {"Content-Type": "application/json", "User-Agent": "ferrule", **await self._headers(key)}
        if "@" in endpoint.base_url and urlsplit(endpoint.base_url).username:
            headers.pop("Authorization", None)  # The URL's own login takes its place.
        if not own_headers:
            return headers
        replaced = {name.lower() for name in own_headers}
        return {name: text for name, text in headers.items() if name.lower() not in replaced} | {
            **own_headers
        }

    @property
    def _label(self) -> str:
        return f"{self.provider}:{self.id}"

    async def generate(self, request: Request, emit: Emit) -> AIMessage:
        from ferrule.models.exchange import receive, send  # It loads aiohttp, which is slow.

        endpoint = self._locate()
        headers = await self._authorize(endpoint)
        # What a host refused earlier in this run stays out for the rest of it.
        codec: Codec = request.memo.get((endpoint.codec, "reduced"), endpoint.codec)
        body = codec.encode(request)
        limit = self._settings.get("max_retries")
        limit = MAX_RETRIES if limit is None else limit
        retries = 0
        url, timeout = endpoint.urls[request.stream], self._settings.get("timeout", TIMEOUT_SECONDS)
        while True:
            reader = None  # Made only when the reply begins, so that a waiting run holds little.
            try:
                response = await send(url, headers, body, timeout, request.stream)
                reader = codec.reader(codec, request)
                return await receive(response, timeout, reader, emit)
            except Failure as raised:
                failure = raised
            error = self._explain(failure, endpoint)
            if reader and reader.was_seen:
                raise error  # A second try would repeat text that has been shown.
            reduced = codec.without_refused(failure)
            if reduced is not None and (smaller := reduced.encode(request)) != body:
                await emit(
                    Notice(f"{self._label} refused an optional field, so it is left out: {failure.message}")
                )
                codec = request.memo[endpoint.codec, "reduced"] = reduced
                body = smaller
                continue
            backoff = min(FIRST_WAIT_SECONDS * 2 ** min(retries, 4), 8) * random.uniform(0.75, 1)
            wait = backoff if failure.wait is None else failure.wait
            if not failure.retryable or retries >= limit or wait > MAX_WAIT_SECONDS:
                raise error
            retries += 1
            cause = f"HTTP {failure.status}" if failure.status else failure.message.partition(". ")[0]
            text = f"{self._label} failed ({cause}). Retry {retries} of {limit} in {wait:.1f} s."
            await emit(Notice(text, failure.status))
            await asyncio.sleep(wait)

    def _explain(self, failure: Failure, endpoint: _Endpoint) -> ModelError:
        if isinstance(failure, Unreachable):
            return ModelError(failure.message, retryable=failure.retryable)
        key, source = self._find_key(endpoint.preset)
        pull = f" (`ollama pull {self.id}` fetches it)" if self.provider == "ollama" else ""
        pause = f"{failure.wait:.0f} s" if failure.wait else "a little"
        advice = {
            "key": f"Check the key in {source}."
            if key
            else f"It needs a key: set {source}, or pass api_key=.",
            "access": f"Check that the key in {source} may use this model.",
            "credit": "The account has no credit or quota left. Add some, or use another model.",
            "rate": f"Wait {pause} and try again, or send fewer requests at once.",
            "model": f"Check the model's id{pull} and the base URL, {endpoint.shown}.",
            "overflow": "The conversation is too long for this model. Shorten it, or use a larger window.",
            "other": "Try again later." if failure.retryable else "Check the settings and the base URL.",
        }[failure.kind]
        status = f" with HTTP {failure.status}" if failure.status else ""
        return (ContextOverflow if failure.kind == "overflow" else ModelError)(
            f"{self._label} failed{status}: {failure.message.rstrip('.')}. {advice}",
            status=failure.status,
            retryable=failure.retryable,
        )


def _split(base_url: str, preset: Preset) -> SplitResult:
    with contextlib.suppress(ValueError):
        base = urlsplit(base_url)
        if base.scheme in ("http", "https") and base.hostname and base.port != 0 and " " not in base.netloc:
            protect_key(base.password)
            return base._replace(path=base.path.rstrip("/"), fragment="")
    raise ConfigError(
        f"{preset.name} needs a base URL that starts with http:// or https:// and names a host. "
        f"Set {preset.url_variable}, or pass base_url=."
    )


def under(base: SplitResult, path: str) -> SplitResult:
    """`path` below a base URL. People often paste some of the path with it."""
    steps = path.split("/")
    given = ("/".join(steps[:count]) for count in range(len(steps), 0, -1))
    start = next(prefix for prefix in given if base.path.endswith(prefix))
    return base._replace(path=base.path + path[len(start) :])
