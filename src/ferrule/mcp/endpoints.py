"""Where a server is: a program to start, or an address. Neither shows its arguments, which may hold keys."""

import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from ferrule.errors import ConfigError
from ferrule.mcp.oauth import ClientCredentials, OAuth
from ferrule.runtime.secrets import protect_if_secret

MAX_MESSAGE_BYTES = 48 * 1024 * 1024
TOO_LARGE = f"it sent a message of over {MAX_MESSAGE_BYTES >> 20} MB"


@dataclass(frozen=True, repr=False)
class Program:
    argv: list[str]
    env: dict[str, str]
    cwd: str

    @property
    def label(self) -> str:
        return os.path.basename(self.argv[0])


@dataclass(frozen=True, repr=False)
class Address:
    url: str
    headers: dict[str, str]
    oauth: OAuth | ClientCredentials | None

    @property
    def label(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]


def program(
    command: str | Sequence[str | os.PathLike[str]],
    env: Mapping[str, str] | None,
    cwd: str | os.PathLike[str] | None,
) -> Program:
    try:
        argv = split_command(command) if isinstance(command, str) else [os.fspath(part) for part in command]
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"command= must be a list of texts: the program, then its arguments ({error})."
        ) from None
    if not argv or not argv[0]:
        raise ConfigError('command= is empty. Pass a list such as ["npx", "-y", "the-server"].')
    return Program(argv, _texts(env, "env"), os.path.abspath(os.path.expanduser(cwd or ".")))


def split_command(command: str) -> list[str]:
    """On Windows a backslash is part of a path, and no escape."""
    words = shlex.shlex(command, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape = ""
    return list(words)


def address(url: str, headers: Mapping[str, str] | None, oauth: OAuth | ClientCredentials | bool) -> Address:
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except (AttributeError, ValueError):
        usable = False
    if not usable:
        raise ConfigError("url= must be an address such as https://example.com/mcp.")
    # A key read from a file often ends in a line break.
    cleaned = {name: value.strip() for name, value in _texts(headers, "headers").items()}
    for name, value in cleaned.items():
        if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not (value.isascii() and value.isprintable()):
            raise ConfigError(f"The header {name!r} has characters that HTTP forbids. Use one line of ASCII.")
    if not isinstance(oauth, OAuth | ClientCredentials | bool):
        raise ConfigError("oauth= takes OAuth(...), ClientCredentials(...) or False.")
    has_key = "@" in parts.netloc or "authorization" in map(str.lower, cleaned)
    if isinstance(oauth, bool):
        return Address(url.strip(), cleaned, OAuth() if oauth and not has_key else None)
    if has_key:
        raise ConfigError("oauth= would replace the Authorization header or the URL's password. Keep one.")
    return Address(url.strip(), cleaned, oauth)


def _texts(values: Mapping[str, str] | None, what: str) -> dict[str, str]:
    if not isinstance(values, Mapping | None):
        raise ConfigError(f"{what}= must map names to texts.")
    for name, value in (values or {}).items():
        if not isinstance(name, str) or not isinstance(value, str):
            raise ConfigError(f"{what}= must map names to texts, but {name!r} is {type(value).__name__}.")
        protect_if_secret(name, value)
    return dict(values or {})
