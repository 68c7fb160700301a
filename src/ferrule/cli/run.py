"""`ferrule run`."""

import contextlib
import io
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
from ferrule.documents.reader import is_document
from ferrule.documents.viewing import attachment, with_attachments
from ferrule.errors import ConfigError
from ferrule.journal.store import new_id
from ferrule.messages import Media
from ferrule.text.decoding import decode_text, encoding_of
from ferrule.toolkits.exposure import as_attached

_PIPE_WAIT_SECONDS = 2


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
    piped = _piped_input(wait=not words or "-" in prompt)
    encoding = encoding_of(piped) if piped and not is_document(piped, "") else None
    piped_text = decode_text(piped, encoding).strip("\r\n") if encoding else ""
    if not words.strip():
        words, piped_text = piped_text, ""
    is_file = bool(piped) and not encoding
    if not (words.strip() or is_file or attach):
        raise ConfigError('There is no prompt. Try: ferrule run "What is 23 * 47?"')
    _listen_to_terminal()
    described, attended = AgentFlags(**flags), is_attended()
    agent = described.build(store, attended=attended)
    piped_part = attachment(io.BytesIO(piped), "standard input", agent.model) if is_file else piped_text
    parts = _prompt(words, [piped_part, *with_attachments("", attach, agent.model)])
    spec = agent.start_spec(parts, new_id() if session is None else session)
    spec.origin = described.origin(attended=attended)
    show_run(agent, spec, as_json=as_json, store=store)


def _prompt(words: str, attached: list[Media | str]) -> list[Media | str]:
    texts = [as_attached("input", part) for part in attached if isinstance(part, str) and part.strip()]
    return [words + "".join(texts), *(part for part in attached if isinstance(part, Media))]


def _piped_input(*, wait: bool) -> bytes:
    if sys.stdin is None or sys.stdin.isatty():
        return b""
    if _is_silent():
        # ssh and many parent programs give every child a socket, with nothing to say on it.
        if not wait and stat.S_ISSOCK(os.fstat(sys.stdin.fileno()).st_mode):
            remark("Nothing came on standard input, so it was left out. Add - to the prompt to wait.")
            return b""
        remark("Waiting for standard input to end. To run without it, add: < /dev/null")
    data = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
    if len(data) > MAX_INPUT_BYTES:
        raise ConfigError(
            f"The piped input is over {MAX_INPUT_BYTES >> 20} MB. Save it and use --tools files."
        )
    return data


def _listen_to_terminal() -> None:
    """With its input read, a command at the end of a pipe can still ask the person who typed it."""
    if sys.stdin is None or sys.stdin.isatty() or not sys.stderr.isatty():
        return
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            sys.stdin = open("CONIN$")  # noqa: SIM115 (it stays open)
        elif os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp():  # In the background, reading would stop it.
            sys.stdin = open("/dev/tty")  # noqa: SIM115


def _is_silent() -> bool:
    try:
        if sys.platform == "win32" or stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode):
            return False
        return not select.select([sys.stdin], [], [], _PIPE_WAIT_SECONDS)[0]
    except (OSError, ValueError):
        return False
