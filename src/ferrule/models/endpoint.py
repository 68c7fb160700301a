"""Where a model's requests go, and which key may go with them."""

import contextlib
import os
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from ferrule.errors import ConfigError
from ferrule.models.presets import Preset, preset_at
from ferrule.runtime.protected import protect_key


class Key(NamedTuple):
    value: str
    """Empty where there is none."""
    source: str
    """The variable or argument that it comes from, or would."""


class Endpoint(NamedTuple):
    base_url: str
    base: SplitResult
    own: Preset
    """The provider that the model was named with."""
    known: Preset | None
    """The provider whose own service this address is."""

    @classmethod
    def at(cls, base_url: str, own: Preset) -> "Endpoint":
        base = _split(base_url, own)
        return cls(base_url, base, own, preset_at(base.hostname or "") if base.scheme == "https" else None)

    @property
    def is_known(self) -> bool:
        return self.known is not None

    @property
    def preset(self) -> Preset:
        """Behind OpenAI's name there may be any server, so there the address says who answers."""
        return self.known if self.known and self.own.name.startswith("openai") else self.own

    @property
    def shown(self) -> str:
        """The address without a password or a query, for errors."""
        return f"{self.base.scheme}://{self.base.netloc.rpartition('@')[2]}{self.base.path}"

    @property
    def is_own(self) -> bool:
        """Whether this is the named provider's own address, or the one in its own variable."""
        if self.known and self.known.url_variable == self.own.url_variable:
            return True
        return _origin(self.base_url) in (_origin(self.own.named_url), _origin(self.own.base_url))

    def customary_key(self) -> Key:
        """The key from a provider's variable, which goes to no address but that provider's."""
        holders = [preset for preset in (self.known, self.own if self.is_own else None) if preset]
        if not holders:
            return Key("", "")
        variable = next((preset for preset in holders if preset.has_key), holders[0]).key_variable
        return key_in(variable)


def key_in(variable: str) -> Key:
    return Key(os.environ.get(variable, "").strip(), variable)


def _origin(url: str) -> tuple[str, str | None, int] | None:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        host = "localhost" if parts.hostname in ("127.0.0.1", "::1") else parts.hostname
        return parts.scheme, host, parts.port or (443 if parts.scheme == "https" else 80)
    return None


def _split(base_url: str, preset: Preset) -> SplitResult:
    with contextlib.suppress(ValueError):
        base = urlsplit(base_url)
        # URL parsers disagree on which host a backslash leaves, and a key must go to the one that was checked.
        is_plain = not {" ", "\\"} & set(base.netloc)
        if base.scheme in ("http", "https") and base.hostname and base.port != 0 and is_plain:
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
