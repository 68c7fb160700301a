"""The tools or the agent that Ferrule serves, and what a client's call of them does.

A call is a generator. It yields each question, is sent the answer, and yields its result last. That lets it wait
from one request to the next, which the newer protocol needs, and an answer can reach only the call that asked.
"""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import re
from collections.abc import AsyncGenerator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ferrule.errors import FerruleError, ToolError, suggest
from ferrule.journal.records import Pending
from ferrule.journal.store import new_id
from ferrule.run.decisions import Deny
from ferrule.runtime.blocking import call_user_function
from ferrule.tools.approval import Policy, read_policy, under_rule
from ferrule.tools.base import Arguments, Tool
from ferrule.tools.context import RunContext
from ferrule.tools.result import ToolResult, to_failure, to_result
from ferrule.tools.toolkit import Tools, ToolSet

if TYPE_CHECKING:
    from ferrule.agent import Agent

ServedCall: TypeAlias = AsyncGenerator[Pending | ToolResult, Any]
"""An answer is True or False, or any value for the reason "input". It is None if the client cannot ask."""

_DENIED = "The user denied this call, so it did not run."
_UNASKED = "This call needs a person's approval, and this MCP client cannot ask for one, so it did not run."

_UNANSWERED = "This MCP client cannot put a question to its user."

_TASK = {
    "task": {"type": "string", "description": "The whole task, with all it needs to know.", "required": True},
    "conversation": {"type": "string", "description": "Any name. Calls with one name share their history."},
}


class ServedTools:
    name = "ferrule"

    def __init__(self, tools: Tools, approval: Policy | None) -> None:
        self._given, self._approval = ToolSet(tools), approval
        self._tools: dict[str, Tool] = {}
        self._id = new_id()
        self._writing = asyncio.Lock()
        self.instructions = "\n\n".join(kit.instructions for kit in self._given.toolkits if kit.instructions)

    async def load(self) -> Sequence[Tool]:
        loaded = (await self._given.load()).by_name
        rule = read_policy(self._approval, loaded)
        self._tools = {name: under_rule(tool, rule) for name, tool in loaded.items()}
        return list(self._tools.values())

    async def call(self, name: str, args: Arguments, caller: str) -> ServedCall:
        tool = _find(name, self._tools)
        arguments = tool.validate(args)
        context = RunContext(_session(self._id, caller), call_id=new_id(), from_model=True)
        if await tool.must_wait(arguments, context):
            answer = yield Pending("", name, args, "approval", await _preview(tool, arguments, context))
            if not answer:
                raise ToolError(_UNASKED if answer is None else _DENIED)
            context.approved = True
        # As in a run, calls that may change something go one at a time, in the order they came.
        async with contextlib.nullcontext() if tool.read_only else self._writing:
            result = await tool.run(arguments, context)
        yield result


class ServedAgent:
    """One tool, which runs the agent with its own tools, policy, budget and store."""

    instructions = ""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.name = re.sub(r"[^A-Za-z0-9_-]+", "_", agent.name).strip("_")[:64] or "agent"
        description = f"Give a task to the agent {agent.name}".rstrip() + " and get its answer."
        self._tool = Tool(self.name, description, _TASK, lambda args: None)
        self._id = new_id()

    async def load(self) -> Sequence[Tool]:
        return [self._tool]

    async def call(self, name: str, args: Arguments, caller: str) -> ServedCall:
        arguments = _find(name, {self.name: self._tool}).validate(args)
        conversation = arguments.get("conversation")
        session = _session(self._id, caller, conversation) if conversation else None
        result = await self._agent.arun(arguments["task"], session)
        while result.status == "paused":
            decisions: dict[str, Any] = {}
            for question in result.pending:
                answer = yield question
                unasked = _UNANSWERED if question.reason == "input" else _UNASKED
                decisions[question.id] = Deny(unasked) if answer is None else answer
            result = await self._agent.aresume(result.session or "", decisions)
        yield to_result(result.content)


def _session(*names: str) -> str:
    """A caller picks among the sessions that it began with this server, never among others in the store."""
    return f"mcp-{hashlib.sha256(ascii(names).encode()).hexdigest()[:24]}"


def _find(name: str, tools: dict[str, Tool]) -> Tool:
    if name not in tools:
        raise ToolError(f"There is no tool named {name!r}. {suggest(name, tools)}")
    return tools[name]


async def _preview(tool: Tool, arguments: Arguments, context: RunContext) -> str:
    try:
        caution = await tool.caution(arguments, context) if tool.caution else ""
        preview = str(await call_user_function(tool.preview, arguments)) if tool.preview else ""
        return to_result(f"{caution}\n{preview}".strip()).content
    except Exception as error:
        return f"(No preview: {to_failure(error).error})"


async def advance_call(call: ServedCall, answer: Any) -> Pending | ToolResult:
    try:
        outcome = await call.asend(answer)
    except FerruleError as error:
        return to_failure(error)
    if isinstance(outcome, ToolResult):
        await call.aclose()
    return outcome
