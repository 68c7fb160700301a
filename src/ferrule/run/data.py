"""`context.state`: a dict that tools and hooks change freely, and whose changes are stored with the step."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import msgspec

from ferrule.errors import ConfigError
from ferrule.journal.records import StateChanged
from ferrule.runtime.protected import redact

Encoded = dict[str, bytes]


class _Watched(dict[str, Any]):
    """Notes which steps may have changed each key. Handing out a list or a dict counts as that."""

    def __init__(self, current_step: Callable[[], object]) -> None:
        self._current_step = current_step
        self.writers: dict[str, set[object]] = {}

    def _note(self, key: str, *, reads: bool = False) -> None:
        if not reads or isinstance(super().get(key), list | dict):
            self.writers.setdefault(key, set()).add(self._current_step())

    def __getitem__(self, key: str) -> Any:
        self._note(key, reads=True)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None, /) -> Any:
        self._note(key, reads=True)
        return super().get(key, default)

    def __setitem__(self, key: str, value: Any) -> None:
        self._note(key)
        super().__setitem__(key, value)

    def __delitem__(self, key: str) -> None:
        self._note(key)
        super().__delitem__(key)

    def setdefault(self, key: str, default: Any = None, /) -> Any:
        self._note(key, reads=key in self)
        return super().setdefault(key, default)

    def pop(self, key: str, /, *default: Any) -> Any:
        self._note(key)
        return super().pop(key, *default)

    def update(self, *others: Any, **more: Any) -> None:
        for key, value in dict(*others, **more).items():
            self[key] = value

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)


class SessionData:
    """Steps that run side by side share one dict, and the keys that only one of them changes are stored with it."""

    def __init__(self, stored: dict[str, Any], current_step: Callable[[], object]) -> None:
        self.values = _Watched(current_step)
        self._saved = {key: msgspec.json.encode(value) for key, value in stored.items()}
        self.restore()

    def restore(self) -> None:
        """Forget what has changed since the last record."""
        self.values.clear()
        self.values.writers.clear()
        dict.update(self.values, {key: msgspec.json.decode(data) for key, data in self._saved.items()})

    def restore_keys_of(self, step: object) -> None:
        for key in self._keys_of([step]):
            dict.pop(self.values, key, None)
            if key in self._saved:
                dict.update(self.values, {key: msgspec.json.decode(self._saved[key])})
            del self.values.writers[key]

    def _keys_of(self, steps: Collection[object]) -> set[str]:
        return {
            key for key, writers in self.values.writers.copy().items() if writers and writers.issubset(steps)
        }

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

    def changes(self, since: Encoded | None, unfinished: Collection[object]) -> StateChanged | None:
        """The record of what has changed since the last one, or only `since` a later moment.

        What only the `unfinished` steps have changed is left for their own records.
        """
        now, before = self.encoded(), self._saved if since is None else since
        theirs = self._keys_of(unfinished)
        changed = {key: data for key, data in now.items() if before.get(key) != data and key not in theirs}
        removed = tuple(key for key in before if key not in now and key not in theirs)
        for writers in self.values.writers.copy().values() if since is None else ():
            writers.intersection_update(unfinished)
        if not (changed or removed):
            return None
        self._saved = {key: data for key, data in (self._saved | changed).items() if key not in removed}
        return StateChanged({key: msgspec.json.decode(data) for key, data in changed.items()}, removed)
