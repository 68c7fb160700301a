"""What a chat takes from the folder that it runs in."""

import os
import platform
from datetime import date
from pathlib import Path
from typing import Any

from ferrule.agent import Agent
from ferrule.sandbox.git import git_text, status_lines
from ferrule.text.decoding import decode_text
from ferrule.text.safe import storable

MAX_AGENTS_MD_BYTES = 32 * 1024
MAX_STATUS_LINES = 30


def folders_up_to_root() -> list[Path]:
    """From here up to the repository's root. Outside a repository, only this folder."""
    here = Path.cwd()
    folders = [here, *here.parents]
    return folders[
        : next((at for at, folder in enumerate(folders) if os.path.exists(folder / ".git")), 0) + 1
    ]


def agents_md_files() -> list[Path]:
    """The outermost first."""
    folders = folders_up_to_root()
    files = (folder / "AGENTS.md" for folder in reversed(folders))
    # A cloned repository could otherwise link the name to a private file, and have that sent to the model.
    return [
        file
        for file in files
        if os.path.isfile(file) and os.access(file, os.R_OK) and file.resolve().is_relative_to(folders[-1])
    ]


def agents_md_room(agent: Agent) -> int:
    """In bytes: about an eighth of a small window."""
    window = getattr(agent.model, "context_window", None)
    return min(window // 2, MAX_AGENTS_MD_BYTES) if window else MAX_AGENTS_MD_BYTES


def chat_instructions(agent: Agent, *, agents_md: bool, is_ours: bool) -> list[Any]:
    """The agent's instructions, then the files', then the surroundings unless it is the user's own agent.

    The nearest file has first claim on the room.
    """
    room = agents_md_room(agent)
    parts: list[str] = []
    for path in reversed(agents_md_files()) if agents_md else ():
        with path.open("rb") as file:
            data, more = file.read(room), file.read(1)
        room -= len(data)
        text = decode_text(data).replace("\r\n", "\n").strip()
        rest = "\n[The file goes on. Read the rest if you need it.]" if more else ""
        parts.insert(0, f"\nThe project's instructions, from {os.path.relpath(path)}:\n{text}{rest}")
    own = agent.settings["instructions"] or []
    around = surroundings() if is_ours else ""
    return [
        *([own] if isinstance(own, str) or callable(own) else own),
        *parts,
        # As a function, its new text goes late in a continued chat's prompt, which keeps the provider's cache.
        *([lambda context: around] if around else []),
    ]


def surroundings() -> str:
    """Read once, when the chat starts or is continued."""
    lines = [
        f"Working directory: {storable(os.getcwd())}",
        f"Date: {date.today():%A %Y-%m-%d}",
        f"System: {platform.system()} {platform.machine()}",
    ]
    if (status := status_lines(os.getcwd())) is None:
        return "\n".join(["", *lines, "This is not a git repository."])
    more = [f"... and {len(status) - MAX_STATUS_LINES:,} more"] * (len(status) > MAX_STATUS_LINES)
    log = git_text(os.getcwd(), "log", "--oneline", "--no-show-signature", "--no-color", "-5").splitlines()
    lines += ["Git status when this chat began:", *status[:MAX_STATUS_LINES], *more]
    lines += ["Latest commits:", *log] if log else []
    return storable("\n".join(["", *(line[:300] for line in lines)]))
