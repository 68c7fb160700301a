"""What a message takes along: files named with @, and the output of commands run with !."""

import os
import re
from collections.abc import Callable, Iterator

from ferrule.documents.viewing import attachment
from ferrule.errors import ConfigError
from ferrule.messages import Media
from ferrule.runtime.protected import is_protected_file
from ferrule.runtime.secrets import hide_secrets
from ferrule.sandbox.result import report
from ferrule.sandbox.secret_files import Secrets
from ferrule.sandbox.workspace import Workspace
from ferrule.toolkits.exposure import as_attached
from ferrule.toolkits.files.paths import is_within

MAX_MENTIONS = 20
COMMAND_SECONDS = 3600
_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')

Part = Media | str


def mentioned_files(message: str, *, anywhere: bool) -> Iterator[str]:
    """A word such as @override, which names no file, stays a word."""
    for quoted, bare in _MENTION.findall(message):
        paths = (os.path.expanduser(name) for name in (quoted or bare, bare.rstrip(".,;:!?)'\"。，")))
        path = next((path for path in paths if "\0" not in path and os.path.isfile(path)), None)
        if path and (anywhere or is_within(os.path.realpath(path), os.getcwd())):
            yield path


def read_files(paths: list[str], model: object, secrets: Secrets, note: Callable[[str], None]) -> list[Part]:
    paths = list(dict.fromkeys(paths))
    if len(paths) > MAX_MENTIONS:
        raise ConfigError(
            f"A message takes at most {MAX_MENTIONS} files. Name a folder, and the agent reads them."
        )
    parts: list[Part] = []
    for path in paths:
        real = os.path.realpath(path)
        if secrets.withholds(real, os.path.basename(path)) or is_protected_file(real):
            note(f"{path} holds secrets, so it was not attached. --allow-secrets {path} allows it.")
            continue
        try:
            with open(path, "rb") as file:
                part = attachment(file, path, model)
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
        parts.append(part if isinstance(part, Media) else as_attached("file", part))
        note(f"Attached {path}.")
    return parts


async def run_command(command: str) -> tuple[str, Part]:
    """As the user, outside the sandbox. Returns the output to show, and the same for the model."""
    workspace = Workspace(None, sandbox=False)
    process = workspace.start([workspace.bash(), "--norc", "-c", "--", command, "bash"])
    await process.finish(COMMAND_SECONDS)
    output = report(process.take(), note=f"[exit code {process.exit_code}]" * bool(process.exit_code)).content
    return output, as_attached("command", hide_secrets(f"The user ran: {command}\n{output.rstrip()}"))


def with_parts(message: str, parts: list[Part]) -> list[Part]:
    text = message + "".join(part for part in parts if isinstance(part, str))
    return [text, *(part for part in parts if isinstance(part, Media))]
