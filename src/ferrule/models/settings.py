"""The settings that every hosted model takes."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from ferrule.errors import ConfigError, suggest


class Settings(TypedDict, total=False):
    temperature: float | None
    max_tokens: int | None
    tool_choice: str | None
    """"auto", "none", "required" or a tool's name. It forces no further call after a result."""
    reasoning_effort: str | None
    cache: bool
    """Ask for prompt caching where a provider must be asked."""
    timeout: float | None
    """Seconds for a whole reply, or for each silence in a stream."""
    max_retries: int
    context_window: int | None
    headers: Mapping[str, str] | None
    extra_body: dict[str, Any] | None
    """Laid over the request, object by object. None removes a field."""
    provider_tools: Sequence[str | dict[str, Any]] | None
    """Tools that the provider runs itself: "web_search", "web_fetch", "code_execution", or its own dict."""
    api: Literal["chat", "responses"] | None
    """Which of OpenAI's two protocols to use, whatever the host says."""
    api_key_env: str | None
    provider: str
    """The row of `PRESETS` that gives the address, the key's variable and the quirks."""


# The type of each setting, and the least that a number may be.
_CHECKS: dict[str, tuple[Any, str, float | None]] = {
    "temperature": (int | float, "a number, 0 or more", 0),
    "max_tokens": (int, "a whole number above 0", 1),
    "tool_choice": (str, "'auto', 'none', 'required' or a tool's name", None),
    "reasoning_effort": (str, "a word such as 'low' or 'high'", None),
    "cache": (bool, "True or False", None),
    "timeout": (int | float, "a number of seconds above 0", 1e-9),
    "max_retries": (int, "a whole number, 0 or more", 0),
    "context_window": (int, "a number of tokens", 1),
    "headers": (Mapping, "a dict of text", None),
    "extra_body": (dict, "a dict", None),
    "provider_tools": (list | tuple, "a list of names, such as 'web_search', or of dicts", None),
    "api": (str, "'chat' or 'responses'", None),
    "api_key_env": (str, "the name of an environment variable", None),
    "provider": (str, "the name of a provider", None),
}

_LIKE_A_KEY = re.compile(r"(?=.*[a-z])(?=.*\d).{24,}")


def check_setting(name: str, value: Any) -> None:
    if name in ("model", "model_name", "model_id"):  # In extra_body it would be priced and adapted wrongly.
        raise ConfigError(f"Give the model's name first, or as id=, in place of {name}=.")
    if name not in _CHECKS:
        raise ConfigError(
            f"Models have no setting {name!r}. {suggest(name, _CHECKS)} Any other field goes in extra_body=."
        )
    kind, expected, least = _CHECKS[name]
    if value is not None and (not isinstance(value, kind) or (least is not None and not value >= least)):
        raise ConfigError(f"{name}= must be {expected}.")
    if (name == "api" and value not in (None, "chat", "responses")) or (
        name == "provider_tools" and not all(isinstance(tool, str | dict) for tool in value or ())
    ):
        raise ConfigError(f"{name}= must be {expected}.")
    if name == "api_key_env" and value and _LIKE_A_KEY.match(value) and value not in os.environ:
        # Taken for a name, it would be shown in errors and stored with the run.
        raise ConfigError(
            "api_key_env (--api-key-env) takes a variable's name, and this looks like a key. "
            "Put the key in a variable, and give its name without a $."
        )
    if name == "headers" and value:
        for text in (*value, *value.values()):
            if not isinstance(text, str) or not text.isprintable():
                raise ConfigError("headers= must hold text without line breaks, as names and as values.")
