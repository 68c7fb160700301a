"""Who may call a server, and how much they may ask of it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields

from ferrule.errors import ConfigError
from ferrule.runtime.protected import protect_key


def _keys_from_environment() -> list[str]:
    text = os.environ.get("FERRULE_API_KEY", "")
    keys = [key.strip() for key in text.split(",") if key.strip()]
    if text and not keys:
        raise ConfigError("FERRULE_API_KEY is set but holds no key. Give it one, or unset it.")
    return keys


@dataclass(frozen=True, kw_only=True)
class Access:
    keys: Sequence[str] = field(default_factory=_keys_from_environment, repr=False)
    """Bearer keys. Left out, those in `FERRULE_API_KEY`."""
    shared: bool = False
    """Every caller sees the whole store, in place of their own sessions."""
    hosts: Sequence[str] = ()
    """Names that the Host header may carry besides loopback's. "*" is any."""
    origins: Sequence[str] = ()
    """Other sites whose pages may call the server, such as "https://chat.example.com"."""
    public: Sequence[str] = ()
    """Patterns of further paths that need no key, such as "/assets/*"."""
    authenticated_elsewhere: bool = False
    """The app around this one checks callers, so a network address needs no key. It needs `identify` or `shared`."""

    def __post_init__(self) -> None:
        for name in ("keys", "hosts", "origins", "public"):
            value = getattr(self, name)
            object.__setattr__(self, name, (value,) if isinstance(value, str) else tuple(value))
        for key in self.keys:
            if not key or not key.isascii() or not key.isprintable() or " " in key:
                raise ConfigError("A server's key must be ASCII without spaces. Part several keys by commas.")
            protect_key(key)
        for host in self.hosts:
            if "/" in host or ("*" in host and host != "*"):
                raise ConfigError(f"{host!r} is not a host's name. Write it as in agents.example.com.")
        # As a browser sends them, though they may have been copied from its address bar.
        object.__setattr__(self, "origins", tuple(one.lower().removesuffix("/") for one in self.origins))
        for origin in self.origins:
            scheme, _, address = origin.partition("://")
            if not scheme or not address or "/" in address or "*" in address:
                raise ConfigError(f"{origin!r} is not an origin. Write it as in https://chat.example.com.")
        if "*" in self.hosts and not self.is_authenticated:
            raise ConfigError(
                "Any web page could drive a server that takes any host. "
                "Set FERRULE_API_KEY, or use identify= with authenticated_elsewhere=True."
            )

    @property
    def is_authenticated(self) -> bool:
        return bool(self.keys) or self.authenticated_elsewhere


@dataclass(frozen=True, kw_only=True)
class Limits:
    body_bytes: int = 20 * 1024 * 1024
    runs: int = 1000
    """Under way at once in this process."""
    runs_per_user: int = 20
    """Of those, for each user that `identify` names, other than staff."""
    open_requests: int = 2000
    """Streams included."""
    open_requests_per_user: int = 100
    requests_per_minute: int = 6000
    """For each key or user."""
    grace_seconds: float = 25
    """How long a shutdown waits for runs. Container platforms commonly kill after 30."""
    keep_alive_seconds: float = 15

    def __post_init__(self) -> None:
        for name in (limit.name for limit in fields(self)):
            value = getattr(self, name)
            if not isinstance(value, int | float) or not (value > 0 or (name, value) == ("grace_seconds", 0)):
                raise ConfigError(f"The limit {name} must be a number above 0, not {value!r}.")
