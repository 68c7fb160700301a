"""What someone should read before they run a workflow that another person wrote."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ferrule.runtime.secrets import hide_passwords


class Caution(NamedTuple):
    port: str
    message: str
    is_grave: bool = False
    """It hands out a secret, runs code unconfined or reaches files elsewhere, so someone must agree to it."""


def given_ports(values: Mapping[str, Any], connected: Collection[str]) -> set[str]:
    return {port for port, value in values.items() if value} | set(connected)


def shown_value(port: str, values: Mapping[str, Any], connected: Collection[str]) -> str:
    value = values.get(port) or ""
    text = value if isinstance(value, str) else ", ".join(value)
    return "whatever another node gives" if port in connected else hide_passwords(text)


def leaves_working_directory(locations: str | Iterable[str]) -> bool:
    """Links are followed, since a folder from someone else may hold one. A server's URL is no path."""
    for location in [locations] if isinstance(locations, str) else locations:
        path = location.removeprefix("sqlite:///")
        if "\0" in path:
            return True
        if "://" not in path and not Path(os.path.realpath(os.path.expanduser(path))).is_relative_to(
            Path.cwd()
        ):
            return True
    return False
