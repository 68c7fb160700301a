"""What this process keeps from its tools: the keys it was given and the journal files it has open."""

import os

# Shorter values are placeholders such as "ollama", which ordinary text may contain.
_SHORTEST_KEY = 12

_keys: frozenset[str] = frozenset()
_files: set[str] = set()


def protect_key(key: str | None) -> None:
    """Have `redact` remove `key` from now on."""
    global _keys
    if key and len(key) >= _SHORTEST_KEY and key not in _keys:
        _keys = _keys | {key}


def redact(text: str) -> str:
    for key in _keys:
        if key in text:
            text = text.replace(key, "[redacted]")
    return text


def holds_key(data: bytes) -> bool:
    return any(key.encode() in data for key in _keys)


def protect_file(path: str) -> None:
    _files.add(os.path.realpath(path))


def is_protected_file(real_path: str) -> bool:
    """File tools must not even open these: closing any handle drops the process's POSIX locks on it."""
    return real_path in _files


def protected_files() -> list[str]:
    """The real paths of those files, for a sandbox to cover."""
    return sorted(_files)
