"""`ferrule chat`."""

import os
import shlex
import sys
from dataclasses import replace
from typing import Any

import click

from ferrule.cli import project
from ferrule.cli.chat.conversation import HELP, Chat
from ferrule.cli.chat.defaults import INSTRUCTIONS, default_tools
from ferrule.cli.chat.settings import with_settings
from ferrule.cli.options import (
    AgentFlags,
    agent_options,
    session_option,
    store_hint,
    store_option,
    working_folder,
)
from ferrule.cli.outcome import is_attended
from ferrule.cli.printing import remark
from ferrule.errors import ConfigError
from ferrule.journal.records import RunStarted
from ferrule.journal.store import Store, check_session_name, new_id
from ferrule.runtime.blocking import run_blocking

MAX_SESSIONS_SEARCHED = 1000


@click.command("chat")
@click.argument("prompt", nargs=-1)
@agent_options
@click.option("-c", "--continue", "latest", is_flag=True, help="Continue the latest chat of this folder.")
@session_option
@click.option("--no-agents-md", is_flag=True, help="Do not read the project's AGENTS.md files.")
@click.option("--attach", metavar="FILE", multiple=True, help="A file to send with the first message.")
@store_option
def command(
    prompt: tuple[str, ...],
    latest: bool,
    session: str | None,
    no_agents_md: bool,
    attach: tuple[str, ...],
    store: str | None,
    **flags: Any,
) -> None:
    """Talk with an agent that reads, edits and runs things in this folder. PROMPT is the first message.

    Its tools are files, shell, a calculator, a plan and any skills, unless --tools or --agent says otherwise.
    Piped input is read as one message a line. Type /help for the commands.
    """
    from ferrule.cli.chat.prompts import piped_messages, typed_messages

    if latest and session is not None:
        raise ConfigError("--continue and --session both choose the session. Give one of them.")
    given, attended = AgentFlags(**flags), is_attended()
    journals = given.find_store(store)
    if latest:
        session = _latest_here(journals)
    session = new_id() if session is None else check_session_name(session)
    described = given.as_before(origin := _origin(journals, session))
    if not _is_chat(origin):  # A chat that goes on keeps what it had.
        described = with_settings(described, _confirm if attended else None)
    described = _with_defaults(
        replace(described, agents_md=not no_agents_md and described.agents_md is not False)
    )
    chat = Chat(described.build(journals, attended=attended), described, session, store, attended=attended)
    if attended:
        _greet(chat)
    chat.attempt(chat.recap)
    chat.attach(list(attach))
    chat.handle(" ".join(prompt))
    messages = typed_messages(HELP, chat.screen) if attended else piped_messages()
    for message in messages:
        if not chat.handle(message):
            break
        if attended and message.strip():
            chat.screen.note("")
    if not attended:
        sys.exit(chat.exit_code)
    if chat.records():
        where = store_hint(store) or (["--agent", given.agent] if given.agent else [])
        chat.screen.note(
            f"To go on: {shlex.join(['ferrule', 'chat', '--session', chat.session, *where])}", "dim"
        )


def _origin(store: Store, session: str) -> dict[str, Any]:
    """That of its latest turn in a chat, even if `ferrule run` has added one since."""
    records = reversed(run_blocking(store.read(session)))
    origins = [record.origin for record in records if isinstance(record, RunStarted) and record.origin]
    return next(filter(_is_chat, origins), origins[0] if origins else {})


def _is_chat(origin: dict[str, Any]) -> bool:
    return "agents_md" in origin.get("flags", {})


def _confirm(question: str) -> bool:
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        raise KeyboardInterrupt from None


def _latest_here(store: Store) -> str:
    for info in run_blocking(store.sessions(limit=MAX_SESSIONS_SEARCHED)):
        if _is_chat(origin := _origin(store, info.id)) and origin.get("cwd") == working_folder():
            return info.id
    raise ConfigError(
        "No recent chat began in this folder. Leave out --continue, or see: ferrule sessions list"
    )


def _with_defaults(flags: AgentFlags) -> AgentFlags:
    """They are written out as flags, so that `ferrule resume` builds the same agent."""
    if flags.agent:
        return flags
    tools = default_tools(flags.model, remark) if flags.tools is None else flags.tools
    return replace(flags, tools=tools, instructions=flags.instructions or INSTRUCTIONS)


def _greet(chat: Chat) -> None:
    screen = chat.screen
    screen.note(f"{chat.agent.name or 'Ferrule'} · {chat.model_name}", "bold")
    if chat.flags.agents_md and (files := project.agents_md_files()):
        room = project.agents_md_room(chat.agent)
        cut = f" (only {room:,} bytes fit)" if sum(file.stat().st_size for file in files) > room else ""
        screen.note(f"Following {', '.join(map(os.path.relpath, files))}{cut}.", "dim")
    screen.note("/help lists commands. Ctrl-D leaves.\n", "dim")
