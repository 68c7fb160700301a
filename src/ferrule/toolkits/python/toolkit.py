"""`run_python` and `run_python_file`."""

import os
import shlex
import shutil
import sys
import weakref
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Unpack

from pydantic import Field

from ferrule.errors import ConfigError
from ferrule.runtime.threads import in_thread
from ferrule.sandbox.layout import real
from ferrule.sandbox.options import StrPath, WorkspaceOptions, describe_sandbox, split_options
from ferrule.sandbox.pythons import environment_for
from ferrule.sandbox.result import CommandResult, CommandTool
from ferrule.sandbox.workspace import Workspace
from ferrule.toolkits.commands import effects_under, supervised, undo_caution
from ferrule.toolkits.python.interpreter import Interpreter, worker_source
from ferrule.toolkits.python.pool import Pool
from ferrule.toolkits.settings import require_seconds
from ferrule.tools.base import Arguments, ToolOptions
from ferrule.tools.context import RunContext
from ferrule.tools.result import Refused
from ferrule.tools.toolkit import Toolkit

MAX_CODE_CHARS = 1_000_000
_MIN_MEMORY_MB = 32


class PythonTools(Toolkit):
    """Runs Python in a sandboxed process, one for each session.

    `python` is the interpreter: by default the active environment's or the workspace's, else the one running now.
    """

    def __init__(
        self,
        workspace: StrPath | None = None,
        *,
        timeout: float = 120,
        max_memory_mb: int = 2048,
        python: StrPath | None = None,
        **options: Unpack[WorkspaceOptions],
    ) -> None:
        settings, rest = split_options("PythonTools", options, "timeout", "max_memory_mb", "python")
        require_seconds(timeout=timeout)
        if not isinstance(max_memory_mb, int) or not _MIN_MEMORY_MB <= max_memory_mb < 2**40:
            raise ConfigError(f"max_memory_mb= must be a whole number of megabytes from {_MIN_MEMORY_MB} up.")
        chosen = [] if python is None else [_find_python(python)]
        place = Workspace(workspace, chosen, **settings)
        project = environment_for(place.path)
        default = Path(sys.executable) if project is None else project / "bin" / "python"
        new = partial(Interpreter, place, chosen[0] if chosen else default, timeout, max_memory_mb)
        runner = _Runner(place, Pool(new))
        shared: ToolOptions = {"effects": effects_under(settings), "caution": runner.caution}
        code = CommandTool(runner.run_python, **shared | {"preview": _show_code})
        code.description += (
            f" The limits are {timeout:g} s and {max_memory_mb} MB.{describe_sandbox(settings)}"
        )
        file = CommandTool(runner.run_python_file, **shared | {"preview": _show_file})
        code.workspace = file.workspace = place
        super().__init__("python", [code, file], **rest)


class _Runner:
    """What the two tools share. Its processes end when neither tool is in use any more."""

    def __init__(self, workspace: Workspace, pool: Pool) -> None:
        self._workspace, self._pool = workspace, pool
        weakref.finalize(self, pool.request_stop)
        worker_source()  # Read now, and not on the event loop.

    async def run_python(
        self, code: Annotated[str, Field(max_length=MAX_CODE_CHARS)], *, context: RunContext
    ) -> CommandResult:
        """Run Python code. Get what it printed, the value of its last expression, and any traceback.

        Variables and imports are kept between calls. Stdin is closed.

        Args:
            code: The Python source.
        """
        return await self._call({"code": code}, context)

    async def run_python_file(
        self, path: str, args: list[str] | None = None, *, context: RunContext
    ) -> CommandResult:
        """Run a Python file as a script, in the process of run_python, which can then use its variables.

        Args:
            path: A file in the working directory.
            args: Its command-line arguments.
        """
        found = await in_thread(self._locate, path)
        return await self._call({"path": found, "args": args or []}, context)

    async def caution(self, arguments: Arguments, context: RunContext) -> str:
        return await undo_caution(self._workspace, context)

    async def _call(self, request: dict[str, Any], context: RunContext) -> CommandResult:
        return await supervised(self._workspace, context, partial(self._pool.call, request, context))

    def _locate(self, path: str) -> str:
        root = self._workspace.path
        found = real(root / path.replace("\0", "\ufffd"))
        if not found.is_relative_to(root):
            raise Refused(f"{path!r} is outside the working directory, {root}. Run a file inside it.")
        if not os.path.isfile(found):
            raise Refused(f"There is no file {path!r} in {root}. Check the path, or write the file first.")
        return str(found)


def _find_python(python: StrPath) -> Path:
    found = shutil.which(os.path.expanduser(python))
    if found is None:
        raise ConfigError(
            f"python= names {str(python)!r}, which is not a program. Give an interpreter's path."
        )
    return Path(os.path.abspath(found))


def _show_code(arguments: Arguments) -> str:
    return str(arguments["code"])


def _show_file(arguments: Arguments) -> str:
    return shlex.join(["python", arguments["path"], *(arguments["args"] or ())])
