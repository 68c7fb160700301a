"""How the tools that run processes report."""

from dataclasses import dataclass
from typing import Any

from ferrule.runtime.output import Captured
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


def report(
    streams: tuple[Captured, Captured],
    *,
    note: str = "",
    error: str | None = None,
    exit_code: int | None = None,
    bash_id: str | None = None,
) -> CommandResult:
    """The streams share the room, so that a flood on one cannot push out the other."""
    out, err = streams
    room = MAX_RESULT_CHARS - _LABEL_CHARS - len(note) - len(error or "")
    stderr = err.text(max(room // 2, room - len(out.data)))
    stdout = out.text(room - len(stderr))
    content = ""
    for part in filter(None, (stdout, stderr and f"[stderr]\n{stderr}", note)):
        content += part if not content or content.endswith("\n") else f"\n{part}"
    return CommandResult(error is None, content, error, stdout, stderr, exit_code, bash_id)


class CommandTool(FunctionTool[..., Any]):
    """Gives a `CommandResult` also for a call that was refused or had invalid arguments."""

    async def run(self, arguments: Arguments, context: RunContext) -> CommandResult:
        return _widen(await super().run(arguments, context))

    async def execute(self, /, **args: Any) -> CommandResult:
        return _widen(await super().execute(**args))


def _widen(result: ToolResult) -> CommandResult:
    if isinstance(result, CommandResult):
        return result
    return CommandResult(result.success, result.content, result.error)
