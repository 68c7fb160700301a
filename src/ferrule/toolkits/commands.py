"""What happens around every command and every piece of Python: checkpoints, and notes on what was blocked."""

import os
import re
from collections.abc import Awaitable, Callable
from functools import partial

from ferrule.runtime.threads import in_thread
from ferrule.sandbox.options import SandboxOptions
from ferrule.sandbox.pythons import project_environment
from ferrule.sandbox.result import CommandResult
from ferrule.sandbox.run_later import revert_start_up_files, start_up_files
from ferrule.sandbox.secret_files import note_as_own
from ferrule.sandbox.workspace import Workspace
from ferrule.toolkits.checkpoints.recording import CommandWatch, coverage_caution
from ferrule.tools.base import Effect
from ferrule.tools.context import RunContext

_REFUSED = re.compile(
    r"connection refused|ECONNREFUSED|(failed to|could not|couldn't|can't) connect", re.IGNORECASE
)


def effects_under(options: SandboxOptions) -> list[Effect]:
    """With a network, a command's output may be outside text."""
    return ["execute", "network"] if options.get("network") else ["execute"]


async def undo_caution(workspace: Workspace, context: RunContext) -> str:
    return await coverage_caution(str(workspace.path), context) if workspace.checkpoints else ""


def watch_for(
    workspace: Workspace, context: RunContext, *, outside_sandbox: bool = False, background: bool = False
) -> CommandWatch:
    context.on_discard(partial(in_thread, workspace.end_session, context.session))
    sandboxed = workspace.sandboxed and not outside_sandbox
    may_connect = workspace.has_whole_network or (background and bool(workspace.sites or workspace.ask_host))
    contained = sandboxed and not may_connect and workspace.writes_only_to_roots
    roots = workspace.roots if workspace.checkpoints else []
    return CommandWatch(roots, context, sandboxed=sandboxed, contained=contained, background=background)


async def supervised(
    workspace: Workspace,
    context: RunContext,
    command: Callable[[], Awaitable[CommandResult]],
    *,
    outside_sandbox: bool = False,
) -> CommandResult:
    """Run `command` between two checkpoints. Its result then says what changed, and what the sandbox stopped."""
    confined = workspace.sandboxed and not outside_sandbox
    environment = project_environment(workspace.path) if confined else None
    start_up = await in_thread(start_up_files, environment) if environment else {}
    watch = watch_for(workspace, context, outside_sandbox=outside_sandbox)
    await watch.begin()
    try:
        result = await command()
    finally:
        blocked, has_connected = workspace.shared(context.session).proxy.take_notes()
        reverted = (
            await in_thread(revert_start_up_files, environment, start_up, workspace.allows_change)
            if environment
            else []
        )
        changes = await watch.end(has_connected=has_connected)
    for path in watch.created if confined else ():
        note_as_own(path)
    if reverted:
        names = ", ".join(os.path.relpath(path, workspace.path) for path in reverted)
        result.success = False
        result.error = result.error or "A change was taken back."
        result.noting(
            f"[The change to {names} was taken back, because Python runs such files whenever it starts, also "
            "outside the sandbox. Ask the user.]"
        )
    network = blocked_note(blocked) or (localhost_note(workspace, result) if confined else "")
    return result.noting(network).noting(changes)


def blocked_note(hosts: list[str]) -> str:
    if not hosts:
        return ""
    return (
        f"[The sandbox blocked the network for {', '.join(hosts)}. Retrying will not help. "
        "The user can allow a host with network= or --network.]"
    )


def localhost_note(workspace: Workspace, result: CommandResult) -> str:
    """Other hosts are reached through the proxy, so a refused connection was one to the sandbox's own loopback.

    Nothing of ours sees such a connection, which is why this goes by what the command printed.
    """
    printed = result.stderr if result.success else result.content + (result.error or "")
    if workspace.has_whole_network or not _REFUSED.search(printed):
        return ""
    return (
        "[The sandbox has a localhost of its own, with only the servers that your commands started. To reach one "
        "that runs outside it, the user can allow localhost:PORT with network= or --network.]"
    )
