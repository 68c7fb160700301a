"""Checks of the settings that toolkits share."""

import math

from ferrule.errors import ConfigError

MAX_SECONDS = 86_400


def require_positive(kind: type[int] | type[float], **settings: object) -> None:
    for name, value in settings.items():
        if isinstance(value, bool) or not isinstance(value, int | kind) or not 0 < value < math.inf:
            raise ConfigError(f"{name}= must be a positive {'whole ' * (kind is int)}number, not {value!r}.")


def require_seconds(**settings: float) -> None:
    require_positive(float, **settings)
    for name, value in settings.items():
        if value > MAX_SECONDS:
            raise ConfigError(f"{name}= is in seconds, up to a day, not {value!r}.")


def require_switch(**settings: object) -> None:
    """None, 0 or "false" from a settings file must not decide a guard by accident."""
    for name, value in settings.items():
        if not isinstance(value, bool):
            raise ConfigError(f"{name}= must be True or False, not {value!r}.")
