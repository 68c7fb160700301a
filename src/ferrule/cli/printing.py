"""What the commands print. Results go to stdout, remarks to stderr, and neither can drive a terminal."""

import json
from collections.abc import Sequence
from typing import Any

import click

from ferrule.text.columns import aligned
from ferrule.text.safe import printable


def show(text: str) -> None:
    click.echo(printable(text))


def remark(text: str) -> None:
    click.echo(printable(text), err=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def print_json(value: Any) -> None:
    """ASCII only, so that it survives any pipe's encoding and cannot drive a terminal."""
    click.echo(json.dumps(value))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    for line in aligned(rows):
        click.echo(line)
