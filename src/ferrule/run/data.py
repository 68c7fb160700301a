"""`context.state`: a dict that tools and hooks change freely, and whose changes are stored with the step."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import msgspec

from ferrule.errors import ConfigError
from ferrule.journal.records import StateChanged
from ferrule.runtime.protected import redact


class SessionData:
    def __init__(self, stored: dict[str, Any]) -> None:
        self.values: dict[str, Any] = {}
        self._saved = {key: msgspec.json.encode(value) for key, value in stored.items()}
        self.restore()

    def restore(self) -> None:
        """Forget what has changed since the last record."""
        self.values.clear()
        self.values.update({key: msgspec.json.decode(data) for key, data in self._saved.items()})

    def changes(self) -> StateChanged | None:
        """What has changed since the last call. A value that would not come back the same is refused."""
        now, changed = {}, {}
        for key, value in self.values.copy().items():
            problem = "is not JSON data. Use text keys, and numbers, text, lists and dicts as values"
            with suppress(TypeError, ValueError, RecursionError):
                now[key] = data = msgspec.json.encode(value)
                if self._saved.get(key) == data:
                    continue
                changed[key] = msgspec.json.decode(data)
                if redact(text := data.decode()) != text:
                    problem = "holds an API key, and keys are never stored. Pass the key in deps="
                elif type(key) is str and changed[key] == value:
                    continue
            self.restore()
            raise ConfigError(f"context.state[{key!r}] {problem}.")
        removed, self._saved = tuple(key for key in self._saved if key not in now), now
        return StateChanged(changed, removed) if changed or removed else None
