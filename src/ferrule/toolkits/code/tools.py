"""The toolkit: one tool that runs a script, and tells the model what a script may call."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from ferrule.agent.run import AgentRun
from ferrule.agent.teams import Handoff, delegate
from ferrule.agent.turns import Turns
from ferrule.errors import ConfigError, ToolError
from ferrule.runtime.threads import in_thread
from ferrule.toolkits.code.checks import MODULES
from ferrule.toolkits.code.interpreter import Limits
from ferrule.toolkits.code.script import ScriptRun
from ferrule.toolkits.code.signatures import by_python_name, signature
from ferrule.toolkits.settings import require_positive
from ferrule.toolkits.tool_search import SEARCH, ToolSearch
from ferrule.tools.approval import Policy, read_policy
from ferrule.tools.base import Tool
from ferrule.tools.context import RunContext
from ferrule.tools.result import ToolResult
from ferrule.tools.toolkit import Toolkit, Tools, ToolSet

MAX_SCRIPT_CHARS = 100_000

_CODE = {"code": {"type": "string", "maxLength": MAX_SCRIPT_CHARS, "required": True}}
_QUERY = {"query": {"type": "string", "required": True}}
_DESCRIPTION = f"""\
Run a Python script that calls the functions below, as in `rows = await name(arg=1)`; use asyncio.gather for many. \
You see only what it prints and its last expression, so filter and sum in the script. Variables last for the next \
script. A failed call raises RuntimeError, and a denied one PermissionError. No files, network, yield or del. \
Modules: {MODULES}."""


class CodeMode(Toolkit):
    """Gives the model `run_code` in place of `tools`. Each call that a script makes is a step like any other.

    Args:
        tools: Functions, toolkits, MCP servers and delegates. The model finds those in a `ToolSearch` by searching.
        max_seconds: Of a script's own computing. Waiting for calls does not count.
        approval: A policy for the calls inside scripts, besides the agent's.
    """

    def __init__(
        self,
        tools: Tools = None,
        *,
        max_seconds: float = 30,
        max_memory_mb: int = 256,
        max_calls: int = 1000,
        approval: Policy | None = None,
    ) -> None:
        require_positive(int, max_memory_mb=max_memory_mb, max_calls=max_calls)
        require_positive(float, max_seconds=max_seconds)
        self._given, self._limits = ToolSet(tools), Limits(max_seconds, max_memory_mb, max_calls)
        for tool in self._given.tools:
            if isinstance(tool, Handoff):
                raise ConfigError(
                    f"A script cannot hand the conversation off. List {tool.name} beside the CodeMode."
                )
        self._rule = read_policy(approval, None if self._given.late else self._given.by_name)
        self._searches = [kit for kit in self._given.toolkits if isinstance(kit, ToolSearch)]
        self.nested = [self._given]
        guidance = "\n\n".join(filter(None, (toolkit.instructions for toolkit in self._given.toolkits)))
        super().__init__("code", self._offer(self._given), instructions=guidance)

    async def load(self) -> Iterable[Tool]:
        return (await self.choose(None))[0]

    async def choose(self, context: RunContext | None) -> tuple[Iterable[Tool], Sequence[Toolkit]]:
        return self._offer(await self._given.load(context)) if self._given.late else list(self), ()

    def _offer(self, loaded: ToolSet) -> list[Tool]:
        inner = ToolSet([tool for tool in loaded.tools if not (self._searches and tool.name == SEARCH)])
        named = by_python_name(inner.tools)
        shown = [name for name, tool in named.items() if not any(kit.hides(tool) for kit in self._searches)]
        description = "\n\n".join([_DESCRIPTION, *(signature(name, named[name]) for name in shown)])
        run = partial(self._run, Turns(ScriptRun, "code", inner, approval=self._rule))
        # A script has no effect of its own: each of its calls meets the policy by itself.
        run_code = Tool("run_code", description, _CODE, run, effects=["read"], idempotent=True)
        run_code.read_only = False
        if not self._searches:
            return [run_code]
        search = partial(self._search, named)
        return [run_code, Tool(SEARCH, "Find more functions for run_code.", _QUERY, search, read_only=True)]

    async def _run(self, scripts: Turns, args: dict[str, Any], context: RunContext) -> ToolResult:
        variables = context.run.state.variables if isinstance(context.run, AgentRun) else None
        result: ToolResult | None = await delegate(
            scripts, args["code"], context, limits=self._limits, variables=variables
        )
        if result is None:
            raise ToolError("A call in the script needs approval. Run the script from an agent.")
        return result

    async def _search(self, named: dict[str, Tool], args: dict[str, Any]) -> str:
        found = {tool.function for kit in self._searches for tool in await in_thread(kit.find, args["query"])}
        signatures = [signature(name, tool) for name, tool in named.items() if tool.function in found]
        return "\n\n".join(signatures) or "Nothing was found. Try other words, in the language of the tools."
