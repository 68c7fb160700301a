"""`bash`, `bash_output` and `bash_kill`."""

import os
from collections.abc import Callable
from functools import partial
from typing import Annotated, Unpack

from pydantic import Field

from ferrule.errors import ConfigError, refuse_unknown
from ferrule.runtime.process import Process
from ferrule.runtime.threads import in_thread
from ferrule.sandbox.options import (
    SandboxOptions,
    StrPath,
    WorkspaceOptions,
    describe_sandbox,
    split_options,
)
from ferrule.sandbox.result import CommandResult, CommandTool, report
from ferrule.sandbox.workspace import Workspace
from ferrule.toolkits.commands import blocked_note, effects_under, supervised, undo_caution, watch_for
from ferrule.toolkits.settings import require_switch
from ferrule.toolkits.shell.filtering import check_pattern, matching_lines
from ferrule.toolkits.shell.jobs import BackgroundJob, find_job, start_job
from ferrule.tools.base import Arguments
from ferrule.tools.context import RunContext
from ferrule.tools.result import Refused
from ferrule.tools.toolkit import Toolkit

MAX_TIMEOUT = 3600
MAX_COMMAND_BYTES = 128_000  # Linux allows one argument 128 KiB.

Timeout = Annotated[float, Field(gt=0, le=MAX_TIMEOUT)]

_DESCRIPTION = (
    "Run a bash command and get its output. Each call is a new shell in the working directory, so cd and "
    "variables do not carry over. Stdin is closed, and long output keeps its start and end. Whatever the "
    "command leaves running is stopped when it ends: for a server or a long job use run_in_background, not &."
)


class BashTool(CommandTool):
    """With no arguments, a model's calls are sandboxed and `execute` is not. Any argument guards both."""

    name = "bash"

    def __init__(
        self,
        workspace: StrPath | None = None,
        *,
        ask_to_leave: bool = False,
        approval: bool | Callable[[Arguments], bool] = False,
        **options: Unpack[SandboxOptions],
    ) -> None:
        refuse_unknown("BashTool", options, SandboxOptions.__optional_keys__, ["workspace"])
        require_switch(ask_to_leave=ask_to_leave)
        self._guards_all = workspace is not None or ask_to_leave or bool(approval) or bool(options)
        # Without settings, a missing sandbox matters only once a model calls.
        self.workspace = Workspace(workspace, **options) if self._guards_all else None
        self._folder = os.getcwd() if self.workspace is None else self.workspace.path

        def needs_approval(arguments: Arguments) -> bool:
            widens = arguments.get("outside_sandbox") or arguments.get("with_secrets")
            return bool(widens or (approval(arguments) if callable(approval) else approval))

        may_leave = ask_to_leave and options.get("sandbox", True)
        super().__init__(
            self._bash if may_leave else partial(self._bash, outside_sandbox=False, with_secrets=False),
            name=self.name,
            description=_DESCRIPTION + describe_sandbox(options),
            effects=effects_under(options),
            approval=needs_approval if may_leave else approval,
            caution=self._caution,
            preview=_preview,
        )

    async def _caution(self, arguments: Arguments, context: RunContext) -> str:
        try:
            workspace, _ = await in_thread(self._prepare, True)
        except ConfigError:
            return ""  # The call itself will say what is wrong.
        cautions = [await undo_caution(workspace, context)]
        if arguments.get("with_secrets"):
            names = [os.path.relpath(path, workspace.path) for path in await in_thread(workspace.withheld)]
            cautions.append(
                f"Caution: it can read {', '.join(names) or 'secrets'}. The model sees its output."
            )
        return "\n".join(filter(None, cautions))

    async def _bash(
        self,
        command: str,
        timeout: Timeout = 120,
        run_in_background: bool = False,
        *,
        outside_sandbox: bool = False,
        with_secrets: bool = False,
        context: RunContext,
    ) -> CommandResult:
        """Run a command.

        Args:
            command: The command, or a script of several lines.
            timeout: Seconds before a foreground command is stopped.
            run_in_background: Return a bash_id at once, for bash_output and bash_kill. There is no timeout.
            outside_sandbox: Ask the user to let this one command run with the network and all their files.
                Use it only when the sandbox is what stops the command.
            with_secrets: Ask the user to let this one command read withheld files, such as .env.
        """
        _check_command(command)
        workspace, bash = await in_thread(self._prepare, context.from_model)
        argv = [bash, "--norc", "-c", "--", command, "bash"]
        start = partial(
            workspace.start, argv, context.session, outside_sandbox=outside_sandbox, with_secrets=with_secrets
        )
        if run_in_background:
            watch = watch_for(workspace, context, outside_sandbox=outside_sandbox, background=True)
            job = await start_job(command, start, context, workspace, watch)
            note = f"Started in the background with bash_id {job.id}. Read its output with bash_output."
            return CommandResult(content=note, bash_id=job.id)
        return await supervised(
            workspace, context, lambda: _finish(start(), timeout), outside_sandbox=outside_sandbox
        )

    def _prepare(self, from_model: bool) -> tuple[Workspace, str]:
        if from_model or self._guards_all:
            workspace = self.workspace = self.workspace or Workspace(self._folder)
        else:
            workspace = Workspace(None, sandbox=False)
        return workspace, workspace.bash()


async def _finish(process: Process, timeout: float) -> CommandResult:
    if not await process.finish(timeout):
        error = f"The command timed out after {timeout:g} s and was stopped. Raise timeout, or use run_in_background."
        return report(process.take(), error=error)
    return report(process.take(), error=_failure(process.exit_code), exit_code=process.exit_code)


def _check_command(command: str) -> None:
    if not command.strip():
        raise Refused("The command is empty. Pass the bash command to run.")
    if "\0" in command:
        raise Refused(r"A command cannot hold a NUL character. To make one, use printf '\0'.")
    if len(command.encode(errors="replace")) > MAX_COMMAND_BYTES:
        raise Refused(f"The command is over {MAX_COMMAND_BYTES:,} bytes. Write long text to a file in parts.")


def _preview(arguments: Arguments) -> str:
    place = "# Outside the sandbox, with the network and all your files:\n"
    return f"{place if arguments.get('outside_sandbox') else ''}{arguments['command']}"


def _failure(exit_code: int | None) -> str | None:
    return None if exit_code == 0 else f"The command failed with exit code {exit_code}."


class BashOutputTool(CommandTool):
    def __init__(self) -> None:
        super().__init__(_bash_output, name="bash_output", read_only=True)


async def _bash_output(
    bash_id: str, filter_str: Annotated[str, Field(max_length=2000)] | None = None, *, context: RunContext
) -> CommandResult:
    """Get a background job's status, and the output it wrote since you last asked.

    Args:
        bash_id: The id that bash returned.
        filter_str: A regular expression. Only matching lines are returned, and the others are discarded.
    """
    job = find_job(bash_id, context.session)
    if filter_str:
        check_pattern(filter_str)
    # The status comes first: a job that is reported as finished has no output still to come.
    note, exit_code = await _status(job)
    streams = job.process.take(whole_lines=bool(filter_str))
    if filter_str:
        out, err = [await matching_lines(stream, filter_str) for stream in streams]
        if out is None or err is None:
            note = f"[filter_str took too long, so this output is unfiltered]\n{note}"
        else:
            if unsearched := sum(stream.omitted for stream in streams):
                note = f"[{unsearched:,} bytes were omitted before filtering; ask more often]\n{note}"
            streams = (out, err)
    return report(streams, note=note, exit_code=exit_code, bash_id=job.id)


class BashKillTool(CommandTool):
    def __init__(self) -> None:
        super().__init__(_bash_kill, name="bash_kill", effects=["execute"], idempotent=True)


async def _bash_kill(bash_id: str, *, context: RunContext) -> CommandResult:
    """Stop a background job and everything it started, and get its remaining output.

    Args:
        bash_id: The id that bash returned.
    """
    job = find_job(bash_id, context.session)
    job.killed = job.killed or job.process.running
    await job.process.stop()
    note, exit_code = await _status(job)
    return report(job.process.take(), note=note, exit_code=exit_code, bash_id=job.id)


async def _status(job: BackgroundJob) -> tuple[str, int | None]:
    status, code = "running" if job.process.running else "killed", None
    if status != "running" and not job.killed:
        code = job.process.exit_code
        status = f"{'failed' if code else 'completed'}, exit code {code}"
    changes = "" if status == "running" else await job.watch.end()
    blocked = blocked_note(job.workspace.shared(job.session).proxy.take_notes()[0])
    return "\n".join(filter(None, [blocked, changes, f"[status: {status}]"])), code


class ShellTools(Toolkit):
    """The three shell tools, confined to `workspace`, which is the working directory unless given.

    With `ask_to_leave`, the model may ask to run one command outside the sandbox, or with secret files shown.
    That always needs approval.
    """

    def __init__(
        self,
        workspace: StrPath | None = None,
        *,
        ask_to_leave: bool = False,
        **options: Unpack[WorkspaceOptions],
    ) -> None:
        settings, rest = split_options("ShellTools", options, "ask_to_leave")
        bash = BashTool("." if workspace is None else workspace, ask_to_leave=ask_to_leave, **settings)
        super().__init__("shell", [bash, BashOutputTool(), BashKillTool()], **rest)
