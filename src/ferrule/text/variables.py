"""`${NAME}`, `${env:NAME}` and `${NAME:-default}` in settings, filled from the environment."""

import os
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ferrule.errors import ConfigError
from ferrule.text.safe import one_line

_VARIABLE = re.compile(r"\$\{(?:env:)?([^{}]{1,200}?)(?::-([^{}]*))?\}")


class Variable(NamedTuple):
    name: str
    value: str
    is_password: bool
    """It stands where a URL has its password."""


def fill_variables(text: str, write: Callable[[Variable], str], own: Mapping[str, str] | None = None) -> str:
    """`write` gives the text for each variable, and is the place to protect a key. `own` hides the environment.

    An empty variable counts as a missing one, or `${FOLDER}/` would quietly become the root.
    """

    def fill(match: re.Match[str]) -> str:
        name, default = match.groups()
        value = (own or {}).get(name) or os.environ.get(name, "").strip() or default
        if value is None:
            name = one_line(name)
            raise ConfigError(
                f"The environment variable {name} is not set, or is empty. "
                f"Set it, or give a default, as in ${{{name}:-text}}."
            )
        is_password = text.endswith(":", 0, match.start()) and text.startswith("@", match.end())
        return write(Variable(name, value, is_password))

    return _VARIABLE.sub(fill, text)


def mask_variables(text: str) -> str:
    """What `text` gives away: each variable's default, or *** where it has none."""
    return _VARIABLE.sub(lambda match: match[2] or "***", text)
