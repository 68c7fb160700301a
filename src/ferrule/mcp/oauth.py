"""How to sign in to a server. These are only settings: `sign_in` hands them to the SDK."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ferrule.errors import ConfigError
from ferrule.runtime.paths import data_folder
from ferrule.runtime.protected import protect_key


class SignInRequired(ConfigError):
    """The server wants a sign-in that is missing, has lapsed or allows too little. It ran nothing."""


@dataclass(frozen=True, kw_only=True)
class OAuth:
    """A person's sign-in, for a server that needs more than the defaults."""

    client_id: str | None = None
    """Of an app that you registered. Without it, Ferrule registers itself."""
    client_secret: str | None = field(default=None, repr=False)
    issuer: str | None = None
    """The authorization server. A secret goes to no other, so `client_secret` needs it."""
    scopes: Sequence[str] | None = None
    """In place of those that the server suggests."""
    redirect_uri: str | None = None
    """The loopback address that you registered, such as http://localhost:8976/callback."""
    client_metadata_url: str | None = None
    """The address of a client ID metadata document that you publish."""
    resource: str | None = None
    """What the token is for, where the server calls itself by another address than its `url`."""

    def __post_init__(self) -> None:
        _check(self, "redirect_uri", "client_metadata_url")
        if self.client_secret and not self.client_id:
            raise ConfigError("client_secret needs the client_id that it belongs to.")


@dataclass(frozen=True, kw_only=True)
class ClientCredentials:
    """A service's sign-in, which needs no person. Its tokens stay in memory."""

    client_id: str
    issuer: str
    """The authorization server. The credentials go to no other, whichever the MCP server names."""
    client_secret: str | None = field(default=None, repr=False)
    private_key: str | None = field(default=None, repr=False)
    """In PEM form, to sign with in place of a secret."""
    algorithm: str = "RS256"
    """For `private_key`."""
    scopes: Sequence[str] = ()
    assertion: Callable[[str, str], str | Awaitable[str]] | None = field(default=None, repr=False)
    """Gives a JWT from your identity provider for an issuer and a resource, to exchange for a token."""
    resource: str | None = None
    """What the token is for, where the server calls itself by another address than its `url`."""

    def __post_init__(self) -> None:
        _check(self, "private_key", "algorithm")
        protect_key(self.private_key)
        if not (self.client_id and self.issuer):
            raise ConfigError("Client credentials need client_id, and issuer: who gave them to you.")
        if (self.client_secret and self.private_key) or not (
            self.client_secret or self.private_key or self.assertion
        ):
            raise ConfigError("Client credentials need either client_secret or private_key.")


def _check(settings: OAuth | ClientCredentials, *texts: str) -> None:
    for name in ("client_id", "client_secret", "issuer", "resource", *texts):
        if not isinstance(value := getattr(settings, name), str | None):
            raise ConfigError(f"{name} must be text, not {type(value).__name__}.")
        # A secret read from a file often ends in a line break.
        object.__setattr__(settings, name, value and value.strip())
    protect_key(settings.client_secret)
    if (scopes := settings.scopes) is not None:
        listed = [scopes] if isinstance(scopes, str) else scopes
        if not isinstance(listed, Sequence) or not all(isinstance(scope, str) for scope in listed):
            raise ConfigError("scopes must be a list of texts.")
        object.__setattr__(settings, "scopes", tuple(re.findall(r"[^\s,]+", " ".join(listed))))


def token_file() -> Path:
    """The SDK's store chooses the file's name."""
    return data_folder() / "mcp" / "oauth.sqlite3"
