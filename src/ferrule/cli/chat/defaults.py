"""The tools and instructions of a chat that names none."""

import os
from collections.abc import Callable

from ferrule.cli.options import parse_tools
from ferrule.errors import ConfigError
from ferrule.toolkits.skills import SkillTools

INSTRUCTIONS = (
    "You work in the user's project, which is the working directory, through a terminal chat. Read files before "
    "you change them, keep changes small, and check them with the project's tests. Answer briefly, in Markdown."
)


def default_tools(model: str | None, warn: Callable[[str], None]) -> str:
    """As `--tools` takes them. A toolkit that cannot work here is left out."""
    is_embedded = (model or os.environ.get("FERRULE_MODEL") or "local").partition(":")[0].lower() == "local"
    names = ["files", "shell", "calculate"]
    try:
        parse_tools("shell")
    except ConfigError as error:
        warn(f"There is no shell in this chat. {error}")
        names.remove("shell")
    if is_embedded:  # It gets no skills, whose list would crowd its window.
        warn("The embedded model can take minutes to read these tools. --tools calculator is quicker.")
    else:
        names.append("plan")
        found = SkillTools()
        for problem in found.problems:
            warn(problem)
        if found.skills:
            names.append("skills")
    return ",".join(names)
