"""What this process keeps from its tools: the keys it was given and the journal files it has open."""

import os
import re

KEY_PREFIXES = "sk-|gh[pousr]_|github_pat_|xox[abp]-|hf_|gsk_|AKIA|AIza"
KNOWN_KEY = re.compile(rf"\b(?:{KEY_PREFIXES})(?=[\w-]{{0,200}}\d)[\w-]{{16,}}")
"""How the keys of well-known services look."""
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


def hide_passwords(text: str) -> str:
    """`text` with *** for the password of every URL in it."""
    text = re.sub(r"(://[^/@:\s]*):[^/\s]*@", r"\1:***@", text)
    return re.sub(r"(?i)([?&](?:password|api[-_]?key|key|token)=)[^&,\s]*", r"\1***", text)


def protect_file(path: str) -> None:
    _files.add(os.path.realpath(path))


def is_protected_file(real_path: str) -> bool:
    """File tools must not even open these: closing any handle drops the process's POSIX locks on it."""
    return real_path in _files


def protected_files() -> list[str]:
    """The real paths of those files, for a sandbox to cover."""
    return sorted(_files)
