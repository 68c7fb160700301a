"""Agent files get shared and committed, so they name environment variables and hold no secrets."""

import re
from typing import Any
from urllib.parse import quote

from ferrule.agentfile.values import Node
from ferrule.runtime.protected import protect_key
from ferrule.runtime.secrets import is_secret, may_be_secret
from ferrule.text.variables import Variable, fill_variables, mask_variables

_FLAG_WITH_VALUE = re.compile(r"--(?!no-)([\w-]+)=([^-].*)")


def refuse_secrets(node: Node, before: str = "") -> None:
    """`before` is the command-line flag that the value follows. The message never repeats the value."""
    if isinstance(node.value, dict | list):
        for inner in node.table().values() if isinstance(node.value, dict) else node.items():
            refuse_secrets(inner, before)
            before = f"{inner.value}=" if node.key == "args" and str(inner.value).startswith("-") else ""
        return
    text = "" if node.value is None or isinstance(node.value, bool) else str(node.value)
    literal = mask_variables(text)
    flag = _FLAG_WITH_VALUE.match(literal) or _FLAG_WITH_VALUE.match(before + literal)
    if is_secret(node.key, literal) or (flag and is_secret(flag[1], flag[2])):
        in_model = node.path[0] == "model" and "key" in str(node.path[-1]) and "headers" not in node.path
        raise node.error(
            f"{node.key} holds a key or a password, and anyone who gets this file would have it. Put it in an "
            f"environment variable, and write {'api_key_env: NAME' if in_model else '${NAME} in its place'}."
        )


def expand(node: Node, value: Any, key: str = "") -> Any:
    """`value` with each `${NAME}` or `${NAME:-default}` filled from the environment."""
    if isinstance(value, dict):
        return {name: expand(node, item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [expand(node, item, key) for item in value]
    if not isinstance(value, str):
        return value

    def write(variable: Variable) -> str:
        if variable.is_password or any(may_be_secret(name, variable.value) for name in (key, variable.name)):
            protect_key(variable.value)
        return quote(variable.value, safe="") if variable.is_password else variable.value

    with node.blamed():
        return fill_variables(value, write)
