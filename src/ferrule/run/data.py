"""`context.state`: a dict that tools and hooks change freely, and whose changes are stored with the step."""

from __future__ import annotations

from typing import Any

import msgspec

from ferrule.errors import ConfigError
from ferrule.journal.records import StateChanged
from ferrule.runtime.protected import redact

Encoded = dict[str, bytes]


class SessionData:
    def __init__(self, stored: dict[str, Any]) -> None:
        self.values: dict[str, Any] = {}
        self._saved = {key: msgspec.json.encode(value) for key, value in stored.items()}
        self.restore()

    def restore(self) -> None:
        """Forget what has changed since the last record."""
        self.values.clear()
        self.values.update({key: msgspec.json.decode(data) for key, data in self._saved.items()})

    def encoded(self) -> Encoded:
        """A value that would not come back the same is refused, and the changes are dropped."""
        try:
            return {key: self._encode(key, value) for key, value in self.values.copy().items()}
        except ConfigError:
            self.restore()
            raise

    def _encode(self, key: str, value: Any) -> bytes:
        try:
            data = msgspec.json.encode(value)
            is_json = self._saved.get(key) == data or (
                type(key) is str and msgspec.json.decode(data) == value
            )
        except (TypeError, ValueError, RecursionError):
            is_json = False
        if not is_json:
            raise ConfigError(
                f"context.state[{key!r}] is not JSON data. Use only text, numbers, lists and dicts."
            )
        if self._saved.get(key) != data and redact(text := data.decode()) != text:
            raise ConfigError(
                f"context.state[{key!r}] holds an API key, which is never stored. Pass it in deps=."
            )
        return data

    def changes(self, since: Encoded | None = None) -> StateChanged | None:
        """The record of what has changed since the last one, or only `since` a later moment."""
        now, before = self.encoded(), self._saved if since is None else since
        changed = {key: data for key, data in now.items() if before.get(key) != data}
        removed = tuple(key for key in before if key not in now)
        if not (changed or removed):
            return None
        self._saved = {key: data for key, data in (self._saved | changed).items() if key not in removed}
        return StateChanged({key: msgspec.json.decode(data) for key, data in changed.items()}, removed)
