"""Keys and passwords that have strayed into a workflow. The messages never repeat them."""

import re
from collections.abc import Mapping
from typing import Any

from ferrule.runtime.secrets import holds_secret, is_secret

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
    if port == "pass_env" and isinstance(value, str | list):
        names = [value] if isinstance(value, str) else value
        if problem := next(filter(None, (find_secret("api_key_env", name) for name in names)), None):
            return problem
    if value and port.lower().replace("-", "_") in ("api_key", "apikey"):
        return f"A workflow holds no keys. {_ADVICE}"
    if port.endswith("url") and isinstance(value, str) and is_secret(port, value):
        return f"The URL has a password or a key in it. {_ADVICE}"
    stack, seen = [value], set()
    while stack:
        item = stack.pop()
        if isinstance(item, str):
            if holds_secret(item):
                return f"This holds what looks like a key or a password. {_ADVICE}"
        elif isinstance(item, Mapping | list | tuple) and id(item) not in seen:
            seen.add(id(item))
            if (
                isinstance(item, Mapping)
                and port in ("headers", "env")
                and any(
                    is_secret(str(name), str(text))
                    for name, text in item.items()
                    if not isinstance(text, Mapping)
                )
            ):
                return (
                    "This holds a key or a password, which a workflow must not. Build this toolkit in Python."
                )
            stack += item.values() if isinstance(item, Mapping) else item
    return None
