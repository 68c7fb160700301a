"""Keys and passwords that have strayed into a workflow. The messages never repeat them."""

import re
from collections.abc import Mapping
from typing import Any

from ferrule.runtime.protected import KNOWN_KEY, hide_passwords, redact

_URL_PASSWORD = re.compile(r"://[^/@:\s]{0,200}:[^/@\s]{1,200}@")
_SECRET_NAME = re.compile(r"(?i)(?:^|[-_])(?:api[-_]?key|token|secret|password|authorization|cookie)$")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_ADVICE = "Workflows are shared and journalled: keep it in an environment variable, named in api_key_env or url_env."


def find_secret(port: str, value: Any) -> str | None:
    if (
        port in ("api_key_env", "url_env")
        and isinstance(value, str)
        and value
        and not _VARIABLE.fullmatch(value)
    ):
        return "This takes the name of an environment variable, such as MY_API_KEY, and never its value."
    if value and port.lower().replace("-", "_") in ("api_key", "apikey"):
        return f"A workflow holds no keys. {_ADVICE}"
    if port.endswith("url") and isinstance(value, str) and hide_passwords(value) != value:
        return f"The URL has a password or a key in it. {_ADVICE}"
    stack, seen = [value], set()
    while stack:
        item = stack.pop()
        if isinstance(item, str):
            if _URL_PASSWORD.search(item):
                return f"A URL here has a password in it. {_ADVICE}"
            if KNOWN_KEY.search(item) or redact(item) != item:
                return f"This holds what looks like a key. {_ADVICE}"
        elif isinstance(item, Mapping | list | tuple) and id(item) not in seen:
            seen.add(id(item))
            if (
                isinstance(item, Mapping)
                and port in ("headers", "env")
                and any(map(_SECRET_NAME.search, map(str, item)))
            ):
                return (
                    "This holds a key or a password, which a workflow must not. Build this toolkit in Python."
                )
            stack += item.values() if isinstance(item, Mapping) else item
    return None
