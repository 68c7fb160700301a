"""Which model an Agent node talks to."""

import os
import re
import sys
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ferrule.errors import ConfigError
from ferrule.models.presets import PRESETS, resolve_model
from ferrule.protocols import Model

PROVIDERS = (*PRESETS, "custom")
GRIPTAPE_MODEL = "gpt-4.1"

_NAME_A_KEY = (
    "It needs a key. Put the key in an environment variable before Ferrule starts, "
    "and write that variable's name in this node's api_key_env."
)
_SPELLINGS = {re.sub(r"\W", "", name): name for name in PROVIDERS} | {
    "griptapecloud": "griptape",
    "customendpoint": "custom",
    "embedded": "local",
}


def provider_name(value: object) -> object:
    """ "Griptape Cloud" and "LM Studio" are understood too."""
    return _SPELLINGS.get(re.sub(r"[\W_]", "", value.lower()), value) if isinstance(value, str) else value


@dataclass(frozen=True)
class ModelChoice:
    provider: str = ""
    model: str = ""
    base_url: str = ""
    api_key_env: str = ""
    max_tokens: int | None = None
    temperature: float | None = None
    reasoning_effort: str | None = None

    @property
    def _named_provider(self) -> str:
        """From `provider`, or from a model written as provider:id. Other ids have colons too."""
        prefix = self.model.partition(":")[0]
        return self.provider or (prefix if prefix in PRESETS else "")

    def over(self, earlier: "ModelChoice") -> "ModelChoice":
        """A bare model id keeps the earlier agent's endpoint. A key is never taken to a new one."""
        if self._named_provider or self.base_url:
            return self
        provider = earlier._named_provider if self.model else earlier.provider
        key = self.api_key_env or earlier.api_key_env
        endpoint = ModelChoice(provider, self.model or earlier.model, earlier.base_url, key)
        return replace(endpoint, **earlier._settings | self._settings)

    @property
    def _settings(self) -> dict[str, Any]:
        names = ("max_tokens", "temperature", "reasoning_effort")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def reworded(self, message: str) -> str:
        """A model's advice is for a Python program, and a node has ports instead."""
        if self.base_url and not self.api_key_env:
            message = re.sub(r"It needs a key: .*", _NAME_A_KEY, message)
        return message.replace(", or pass api_key=.", " in the environment that Ferrule starts in.")

    def check_key(self) -> None:
        variable = self.api_key_env or PRESETS["griptape"].key_variable
        if self._named_provider == "griptape" and not os.environ.get(variable, "").strip():
            raise ConfigError(
                f'Griptape Cloud needs a key. Set {variable}, or choose a provider such as "local".'
            )

    def build(self) -> tuple[Model, str]:
        """The model, and a sentence about it where the choice was ours."""
        provider, model, reason = self.provider, self.model, ""
        if not (self._named_provider or self.base_url):
            if not model and (model := os.environ.get("FERRULE_MODEL", "").strip()):
                reason = f"Using the model {model}, from FERRULE_MODEL."
            elif PRESETS["griptape"].has_key:
                provider = "griptape"
                reason = f"Using {model or GRIPTAPE_MODEL} on Griptape Cloud, as GT_CLOUD_API_KEY is set."
            elif not model:
                provider = "local"
                reason = "No provider was chosen, so using the embedded model. Set FERRULE_MODEL for another."
        model = model or (GRIPTAPE_MODEL if provider == "griptape" else "")
        name = "openai" if provider == "custom" else provider
        spec = f"{name}:{model.removeprefix(name + ':')}" if name else model
        # A file's own endpoint gets no key but the one that the file names in plain sight.
        keyless = {"api_key": ""} if self.base_url and not self.api_key_env and provider != "local" else {}
        settings = self._settings | keyless
        if spec.partition(":")[0] == "local":
            settings.pop("reasoning_effort", None)  # The embedded model has no such setting.
        built = resolve_model(
            spec, base_url=self.base_url or None, api_key_env=self.api_key_env or None, **settings
        )
        return built, reason


@cache
def announce(reason: str) -> None:
    print(reason, file=sys.stderr)
