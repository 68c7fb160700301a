"""The providers that a `provider:id` string can name. A new compatible host is one more row."""

from __future__ import annotations

import os
import re
import sys
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from ferrule.codecs.profiles import DEFAULT_GPT
from ferrule.codecs.quirks import Quirks
from ferrule.errors import ConfigError, suggest

if TYPE_CHECKING:
    from ferrule.models.base import ChatModel
    from ferrule.protocols import Model


class Preset(NamedTuple):
    name: str
    protocol: str
    """A key of `_CLASSES`."""
    base_url: str = ""
    key_variables: tuple[str, ...] = ()
    """The first one that is set gives the key."""
    url_variable: str = ""
    """When set, it replaces `base_url`."""
    needs_key: bool = True
    quirks: Quirks = Quirks()

    @property
    def key_variable(self) -> str:
        """The variable that holds the key now, or else the customary one. Empty where there is none."""
        is_set = (name for name in self.key_variables if os.environ.get(name, "").strip())
        return next(is_set, self.key_variables[0] if self.key_variables else "")

    @property
    def named_url(self) -> str:
        """The address that the environment gives this provider, if it gives one."""
        url = os.environ.get(self.url_variable, "").strip()
        if not url and self.name == "bedrock":
            return os.environ.get("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "").strip()
        return _ollama_host() if not url and self.name == "ollama" else url

    @property
    def has_key(self) -> bool:
        return bool(self.key_variables and os.environ.get(self.key_variable, "").strip())


def _ollama_host() -> str:
    """OLLAMA_HOST, which may lack its scheme, host or port. A server's 0.0.0.0 means this machine."""
    given = os.environ.get("OLLAMA_HOST", "").strip().strip("\"'")
    if not given:
        return ""
    scheme, _, rest = given.rpartition("://")
    address, slash, path = rest.partition("/")
    address = (
        f"[{address}]" if address.count(":") > 1 and "[" not in address and "@" not in address else address
    )
    address = re.sub(r"^(0\.0\.0\.0|\[::\]|)(?=:\d+$|$)", "localhost", address, count=1)
    if not scheme and not re.search(r":\d+$", address):
        scheme, address = ("https", address) if address == "ollama.com" else ("http", f"{address}:11434")
    return f"{scheme or 'http'}://{address}{slash}{path}".rstrip("/").removesuffix("/v1") + "/v1"


def _row(name: str, protocol: str, base_url: str, keys: str, url_variable: str = "", **quirks: Any) -> Preset:
    needs_key = not base_url.startswith("http://localhost")
    url_variable = url_variable or f"{name.upper()}_BASE_URL"
    return Preset(name, protocol, base_url, tuple(keys.split()), url_variable, needs_key, Quirks(**quirks))


_NEW_LIMIT = "max_completion_tokens"

# fmt: off
PRESETS: dict[str, Preset] = {preset.name: preset for preset in (
    _row("openai", "openai", "https://api.openai.com/v1", "OPENAI_API_KEY",
         max_tokens_field=_NEW_LIMIT, call_ids=".{1,40}", cache_breakpoints=True),
    _row("openai-responses", "responses", "https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL",
         cache_breakpoints=True),
    _row("azure", "azure", "", "AZURE_OPENAI_API_KEY AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_ENDPOINT",
         max_tokens_field=_NEW_LIMIT, call_ids=".{1,40}", cache_breakpoints=True),
    _row("anthropic", "anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    _row("gemini", "gemini", "https://generativelanguage.googleapis.com", "GOOGLE_API_KEY GEMINI_API_KEY",
         needs_signature=True),
    _row("bedrock", "bedrock", "", "AWS_BEARER_TOKEN_BEDROCK"),
    _row("vertex", "vertex", "", "VERTEX_API_KEY"),
    _row("ollama", "ollama", "http://localhost:11434/v1", "OLLAMA_API_KEY"),
    _row("lmstudio", "chat", "http://localhost:1234/v1", "LMSTUDIO_API_KEY", alternates=True),
    _row("llamacpp", "chat", "http://localhost:8080/v1", "LLAMACPP_API_KEY", alternates=True),
    _row("vllm", "chat", "http://localhost:8000/v1", "VLLM_API_KEY", alternates=True),
    _row("deepseek", "chat", "https://api.deepseek.com", "DEEPSEEK_API_KEY",
         output_format="json_object", needs_reasoning=True),
    _row("groq", "chat", "https://api.groq.com/openai/v1", "GROQ_API_KEY", max_tokens_field=_NEW_LIMIT),
    _row("openrouter", "chat", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY",
         max_tokens_field=_NEW_LIMIT, cache_marks=True, reports_cost=True),
    _row("mistral", "chat", "https://api.mistral.ai/v1", "MISTRAL_API_KEY",
         stream_options=False, call_ids="[A-Za-z0-9]{9}", alternates=True, takes_names=False,
         seed_field="random_seed"),
    _row("minimax", "chat", "https://api.minimax.io/v1", "MINIMAX_API_KEY", output_format="none"),
    _row("griptape", "chat", "https://cloud.griptape.ai", "GT_CLOUD_API_KEY", "GT_CLOUD_BASE_URL"),
    Preset("local", "local", needs_key=False),
)}
# fmt: on

_CLASSES = {
    "chat": "OpenAIChat",
    "openai": "OpenAI",
    "responses": "OpenAIResponses",
    "azure": "AzureOpenAI",
    "anthropic": "Anthropic",
    "gemini": "Gemini",
    "bedrock": "Bedrock",
    "vertex": "Vertex",
    "ollama": "Ollama",
    "local": "Local",
}


def preset_at(host: str) -> Preset | None:
    """The provider whose own service runs at `host`."""
    if host.endswith((".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")):
        return PRESETS["azure"]
    if re.fullmatch(r"bedrock-runtime(-fips)?\.[a-z0-9-]+\.(amazonaws\.com(\.cn)?|api\.aws)", host):
        return PRESETS["bedrock"]
    if re.fullmatch(r"([a-z0-9-]+-)?aiplatform(\.[a-z]+\.rep)?\.googleapis\.com", host):
        return PRESETS["vertex"]
    if host.endswith(".api.openai.com"):  # Its regions.
        return PRESETS["openai"]
    if host == "ollama.com":
        return PRESETS["ollama"]
    return next((row for row in PRESETS.values() if f"{row.base_url}/".startswith(f"https://{host}/")), None)


@overload
def resolve_model(
    spec: str | None, *, base_url: str | None = None, api_key_env: str | None = None, **settings: Any
) -> ChatModel: ...
@overload
def resolve_model(
    spec: Model, *, base_url: str | None = None, api_key_env: str | None = None, **settings: Any
) -> Model: ...
def resolve_model(
    spec: str | Model | None, *, base_url: str | None = None, api_key_env: str | None = None, **settings: Any
) -> Model:
    """The model that `provider:id` names. With `base_url`, a bare id means any Chat Completions host.

    None means FERRULE_MODEL, or else the embedded model. `settings` go to the model's class.
    """
    if spec is None:
        named = os.environ.get("FERRULE_MODEL", "").strip()
        if base_url and not named:
            raise ConfigError("A base URL needs a model as well. Name the one that this server offers.")
        model = resolve_model(named or "local", base_url=base_url, api_key_env=api_key_env, **settings)
        _announce(named, getattr(model, "id", ""))
        return model
    if not isinstance(spec, str):
        if isinstance(spec, type) or not callable(getattr(spec, "generate", None)):
            raise ConfigError(
                f"{spec!r} is not a model. Pass 'provider:id', or an object such as OpenAIChat()."
            )
        if base_url or api_key_env or settings:
            raise ConfigError(f"{spec!r} is already built. Give the settings to its constructor instead.")
        return spec
    name, _, model_id = spec.strip().partition(":")
    preset = PRESETS.get("gemini" if name.lower() == "google" else name.lower())
    if base_url and name and (preset is None or not model_id):
        preset, model_id = PRESETS["openai"], spec.strip()
    if preset is None:
        raise ConfigError(
            f"The model {spec!r} names no known provider. Write provider:id, as in openai:{DEFAULT_GPT}, "
            f"or give a base URL. {suggest(name, PRESETS)}"
        )
    if preset.protocol == "local":
        if base_url or api_key_env:
            raise ConfigError("The embedded model takes no base URL or key. For a server, write openai:ID.")
    elif model_id:
        settings.update(base_url=base_url, api_key_env=api_key_env, provider=preset.name)
    else:
        raise ConfigError(f"The model {spec!r} lacks an id. Write {preset.name}:ID.")
    built: Model = getattr(import_module("ferrule.models"), _CLASSES[preset.protocol])(
        model_id or None, **settings
    )
    return built


@cache
def _announce(named: str, model_id: str) -> None:
    if named:
        print(f"Using the model {named}, from FERRULE_MODEL.", file=sys.stderr)
    else:
        embedded = f"the embedded model {model_id}".strip()
        print(f"No model was named, so using {embedded}. Set FERRULE_MODEL for another.", file=sys.stderr)
