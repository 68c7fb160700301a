"""The lines of a job's output that match a model's regular expression."""

import os
import re
import tempfile

from ferrule.errors import ToolError
from ferrule.runtime.output import Captured
from ferrule.runtime.process import BARE_PYTHON, Process
from ferrule.runtime.threads import in_thread

FILTER_SECONDS = 5

# A match can take years and holds the interpreter's lock meanwhile, so it runs in a process.
_SEARCH = """
import re, sys
search = re.compile(sys.argv[1]).search
for line in open(int(sys.argv[2]), "rb"):
    if search(line.decode(errors="replace").rstrip("\\r\\n")):
        sys.stdout.buffer.write(line)
"""


def check_pattern(pattern: str) -> None:
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ToolError(
            f"filter_str is not a valid regular expression: {error}. Escape special characters with a "
            "backslash. No output was consumed."
        ) from error


async def matching_lines(output: Captured, pattern: str) -> Captured | None:
    """None if the search did not finish."""
    if not output.data:
        return output
    fd = await in_thread(_as_file, output.data)
    argv = [*BARE_PYTHON, "-X", "utf8", "-c", _SEARCH, pattern.replace("\0", r"\x00"), str(fd)]
    process = Process(argv, env={}, give_fds=[fd])
    if not await process.finish(FILTER_SECONDS) or process.exit_code:
        return None
    return process.take()[0]


def _as_file(data: bytes) -> int:
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        return os.dup(file.fileno())
