"""`ferrule run`."""

import os
import select
import stat
import sys
from typing import Any

import click

from ferrule.cli.options import (
    MAX_INPUT_BYTES,
    AgentFlags,
    agent_options,
    json_option,
    session_option,
    store_option,
)
from ferrule.cli.outcome import is_attended, show_run
from ferrule.cli.printing import remark
from ferrule.documents.viewing import with_attachments
from ferrule.errors import ConfigError
from ferrule.journal.store import new_id

_PIPE_WAIT_SECONDS = 3


@click.command("run")
@click.argument("prompt", nargs=-1)
@agent_options
@click.option(
    "--attach",
    metavar="FILE",
    multiple=True,
    help="An image, a document or a text file to send with the prompt.",
)
@session_option
@store_option
@json_option()
def command(
    prompt: tuple[str, ...],
    attach: tuple[str, ...],
    session: str | None,
    store: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Answer PROMPT, with the calculator unless --tools says otherwise.

    Piped input is added to the prompt, or is the prompt when there is none.

    \b
    Exit codes: 0 completed, 1 failed, 2 a mistake in the command,
    3 paused for a decision, 4 a limit was reached, 130 interrupted.
    """
    words = " ".join(word for word in prompt if word != "-")
    piped = _piped_text(wait=not words or "-" in prompt)
    if not (words.strip() or piped.strip() or attach):
        raise ConfigError('There is no prompt. Try: ferrule run "What is 23 * 47?"')
    described, attended = AgentFlags(**flags), is_attended()
    agent = described.build(store, attended=attended)
    text = "\n\n".join(part for part in (words, piped.strip("\r\n")) if part.strip())
    spec = agent.start_spec(
        with_attachments(text, attach, agent.model), new_id() if session is None else session
    )
    spec.origin = described.origin(attended=attended)
    show_run(agent, spec, as_json=as_json, store=store)


def _piped_text(*, wait: bool) -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    if not wait and _is_silent():
        remark("Nothing came on standard input, so it was left out. Add - to the prompt to wait.")
        return ""
    data = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
    if len(data) > MAX_INPUT_BYTES:
        raise ConfigError(
            f"The piped input is over {MAX_INPUT_BYTES >> 20} MB. Save it and use --tools files."
        )
    if not data:
        return ""
    from ferrule.text.decoding import decode_text, encoding_of

    if (encoding := encoding_of(data)) is None:
        raise ConfigError("The piped input is not text. Send an image or a PDF with --attach.")
    return decode_text(data, encoding)


def _is_silent() -> bool:
    """A scheduler or a parent program may leave a pipe open for ever without writing to it."""
    try:
        if sys.platform == "win32" or stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode):
            return False
        return not select.select([sys.stdin], [], [], _PIPE_WAIT_SECONDS)[0]
    except (OSError, ValueError):
        return False
