"""`ferrule models`."""

import os
from importlib.util import find_spec

import click

from ferrule.cli.options import json_option
from ferrule.cli.printing import print_json, print_table
from ferrule.models.presets import PRESETS, Preset
from ferrule.runtime.protected import hide_passwords


@click.command("models")
@json_option("a JSON list")
def command(as_json: bool) -> None:
    """List the providers that --model PROVIDER:ID can name, and which have a key. No key is shown or tried."""
    rows = [
        {
            "provider": preset.name,
            "key": _key_state(preset),
            "variable": preset.key_variable,
            "endpoint": _endpoint(preset),
        }
        for preset in PRESETS.values()
    ]
    if as_json:
        print_json(rows)
    else:
        print_table([[key.upper() for key in rows[0]], *(list(row.values()) for row in rows)])


def _key_state(preset: Preset) -> str:
    return "set" if preset.has_key else "missing" if preset.needs_key else "not needed"


def _endpoint(preset: Preset) -> str:
    if preset.protocol == "local":
        return "embedded" if find_spec("xllamacpp") else "embedded; needs the 'local' extra"
    url = os.environ.get(preset.url_variable) or preset.base_url or f"set {preset.url_variable}"
    return hide_passwords(url)
