"""Whether a call must wait for a person, what that person is shown, and whether their approval still holds."""

from __future__ import annotations

import msgspec

from ferrule.agent.run import AgentRun
from ferrule.journal.open_call import OpenCall
from ferrule.journal.records import Pending, Reason
from ferrule.runtime import protected
from ferrule.runtime.blocking import call_user_function
from ferrule.runtime.protected import redact
from ferrule.text.safe import clip, storable
from ferrule.tools.approval import NamedRule
from ferrule.tools.base import Arguments, Tool
from ferrule.tools.result import MAX_RESULT_CHARS

KEY_IN_ARGUMENTS = "The arguments hold an API key, which cannot be stored while the call waits."


def holds_key(args: Arguments) -> bool:
    return protected.holds_key(msgspec.json.encode(args))


async def needs_approval(run: AgentRun, open: OpenCall, tool: Tool, arguments: Arguments) -> bool:
    rules = run.approval_rules()
    if not (callable(tool.approval) or tool.caution) and all(isinstance(rule, NamedRule) for rule in rules):
        return bool(tool.approval) or any(rule(tool, arguments) for rule in rules)
    await run.journal.append()  # The user's own code may be slow.
    return await tool.must_wait(arguments, run.context(open.id, open.key), *rules)


async def ask(run: AgentRun, open: OpenCall, tool: Tool | None, reason: Reason, args: Arguments) -> None:
    await run.journal.append()  # A preview may be slow.
    question = Pending(open.question_id, open.name, args, reason, await _preview(run, open, tool, args))
    if open.pending != [question]:
        await run.journal.append(open.ask_record([question]))


async def approval_lapsed(run: AgentRun, open: OpenCall, tool: Tool) -> bool:
    """An approval is for what was shown.

    This is checked before any call of the turn starts, so that edits approved together do not void each other.
    """
    shown = open.shown
    if shown is None or shown.reason != "approval" or not shown.preview:
        return False
    return await _preview(run, open, tool, shown.args) != shown.preview


async def _preview(run: AgentRun, open: OpenCall, tool: Tool | None, args: Arguments) -> str:
    if tool is None or not (tool.preview or tool.caution):
        return ""
    try:
        arguments = tool.validate(args)
        caution = await tool.caution(arguments, run.context(open.id, open.key)) if tool.caution else ""
        preview = str(await call_user_function(tool.preview, arguments)) if tool.preview else ""
        text = "\n".join(filter(None, [caution, preview]))
    except Exception as error:
        text = f"(No preview: {error})"
    return clip(redact(storable(text)), MAX_RESULT_CHARS)
