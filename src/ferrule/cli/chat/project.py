"""What a chat takes from the folder that it runs in: its instructions and its default tools."""

import os
from collections.abc import Callable
from pathlib import Path

from ferrule.agent import Agent
from ferrule.cli.options import parse_tools
from ferrule.errors import ConfigError
from ferrule.text.decoding import decode_text
from ferrule.toolkits.skills import SkillTools

MAX_AGENTS_MD_BYTES = 32 * 1024

INSTRUCTIONS = (
    "You work in the user's project, which is the working directory, through a terminal chat. Read files before "
    "you change them, keep changes small, and check them with the project's tests. Answer briefly, in Markdown."
)


def agents_md_files() -> list[Path]:
    """From the repository's root down to here. Outside a repository, only this folder's."""
    here = Path.cwd()
    folders = [here, *here.parents]
    depth = next((at for at, folder in enumerate(folders) if os.path.exists(folder / ".git")), 0)
    files = (folder / "AGENTS.md" for folder in reversed(folders[: depth + 1]))
    # A cloned repository could otherwise link the name to a private file, and have that sent to the model.
    return [
        file
        for file in files
        if os.path.isfile(file) and os.access(file, os.R_OK) and file.resolve().is_relative_to(folders[depth])
    ]


def agents_md_room(agent: Agent) -> int:
    """In bytes: about an eighth of a small window."""
    window = getattr(agent.model, "context_window", None)
    return min(window // 2, MAX_AGENTS_MD_BYTES) if window else MAX_AGENTS_MD_BYTES


def with_agents_md(agent: Agent) -> list[str]:
    """The agent's instructions, then the files'. The nearest file has first claim on the room."""
    room = agents_md_room(agent)
    parts: list[str] = []
    for path in reversed(agents_md_files()):
        with path.open("rb") as file:
            data, more = file.read(room), file.read(1)
        room -= len(data)
        text = decode_text(data).replace("\r\n", "\n").strip()
        rest = "\n[The file goes on. Read the rest if you need it.]" if more else ""
        parts.insert(0, f"\nThe project's instructions, from {os.path.relpath(path)}:\n{text}{rest}")
    own = agent.settings["instructions"] or []
    return [*([own] if isinstance(own, str) else own), *parts]


def default_tools(model: str | None, warn: Callable[[str], None]) -> str:
    """As `--tools` takes them. A toolkit that cannot work here is left out."""
    is_embedded = (model or os.environ.get("FERRULE_MODEL") or "local").partition(":")[0].lower() == "local"
    names = ["files", "shell", "calculator"]
    try:
        parse_tools("shell")
    except ConfigError as error:
        warn(f"There is no shell in this chat. {error}")
        names.remove("shell")
    if is_embedded:  # It gets no skills, whose list would crowd its window.
        warn("The embedded model can take minutes to read these tools. --tools calculator is quicker.")
    else:
        found = SkillTools()
        for problem in found.problems:
            warn(problem)
        if found.skills:
            names.append("skills")
    return ",".join(names)
