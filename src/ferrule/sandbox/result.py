"""How the tools that run processes report."""

from dataclasses import dataclass
from typing import Any, Self

from ferrule.runtime.output import Captured
from ferrule.sandbox.workspace import Workspace
from ferrule.tools.base import Arguments
from ferrule.tools.context import RunContext
from ferrule.tools.function import FunctionTool
from ferrule.tools.result import MAX_RESULT_CHARS, ToolResult

_LABEL_CHARS = 200


@dataclass
class CommandResult(ToolResult):
    """`content` is what the model reads: both streams and any note."""

    stdout: str = ""
    stderr: str = ""
    exit_code: int | None = None
    """None when the command was refused, is still running, or was stopped. 128 + N after signal N."""
    bash_id: str | None = None

    def noting(self, note: str) -> Self:
        """With one more line for the model. If that is too long, the middle is clipped later."""
        if note:
            self.content += note if not self.content or self.content.endswith("\n") else f"\n{note}"
        return self


def report(
    streams: tuple[Captured, Captured],
    *,
    note: str = "",
    error: str | None = None,
    exit_code: int | None = None,
    bash_id: str | None = None,
) -> CommandResult:
    """The streams share the room, so that a flood on one cannot push out the other."""
    room = MAX_RESULT_CHARS - _LABEL_CHARS - len(note) - len(error or "")
    shown, errors = _share(room, *(stream.as_shown() for stream in streams))
    result = CommandResult(error is None, shown, error, *_share(room, *streams), exit_code, bash_id)
    return result.noting(errors and f"[stderr]\n{errors}").noting(note)


def _share(room: int, out: Captured, err: Captured) -> tuple[str, str]:
    stderr = err.text(max(room // 2, room - len(out.data)))
    return out.text(room - len(stderr)), stderr


class CommandTool(FunctionTool[..., Any]):
    """Gives a `CommandResult` also for a call that was refused or had invalid arguments."""

    workspace: Workspace | None = None

    async def run(self, arguments: Arguments, context: RunContext) -> CommandResult:
        return _as_command_result(await super().run(arguments, context))

    async def execute(self, /, **args: Any) -> CommandResult:
        return _as_command_result(await super().execute(**args))


def _as_command_result(result: ToolResult) -> CommandResult:
    if isinstance(result, CommandResult):
        return result
    return CommandResult(result.success, result.content, result.error, no_effect=result.no_effect)
