"""Tools in an evaluation: those that could change something do not run, and get a stand-in result."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any

from ferrule.agent import Agent
from ferrule.agent.teams import Delegation
from ferrule.batch.request import from_json
from ferrule.batch.results import Call
from ferrule.batch.scoring.path_checks import WantedCall
from ferrule.errors import ConfigError
from ferrule.hooks import Hook
from ferrule.journal.records import Pending
from ferrule.messages import ToolCall
from ferrule.run.decisions import Deny
from ferrule.run.run import Run
from ferrule.text.values import to_text
from ferrule.tools.context import RunContext
from ferrule.tools.result import ToolResult

STOCK_RESULT = "Done."
STATE_KEY = "eval.tool_results"
"""A case's own results travel in `context.state`, which is how they reach delegates and workers."""

ToolResults = list[dict[str, Any]]


def read_tool_results(value: Any) -> ToolResults:
    """From `{name: result}`, or from a list of objects with `name`, `result` or `error`, and maybe `args`."""
    value = from_json(value)
    if isinstance(value, Mapping | None):
        return [{"name": str(name), "result": to_text(result)} for name, result in (value or {}).items()]
    if not isinstance(value, list) or not all(map(_is_result, value)):
        raise ConfigError(
            "tool_results maps each tool's name to its result, "
            "or lists objects with a name, maybe args, and a result or an error."
        )
    return value


def _is_result(item: Any) -> bool:
    if not isinstance(item, dict) or item.keys() - {"args"} not in ({"name", "result"}, {"name", "error"}):
        return False
    return isinstance(item["name"], str) and isinstance(item.get("args", {}), dict)


def given_result(
    results: Sequence[Mapping[str, Any]], name: str, args: dict[str, Any]
) -> Mapping[str, Any] | None:
    call = Call(name, args)
    return next(
        (given for given in results if WantedCall(given["name"], given.get("args", {})).fits(call)), None
    )


def tool_names(agent: Agent) -> tuple[set[str], bool]:
    """Those of the agent and of everyone who works for it, and whether more will be known once it connects."""
    toolsets = agent.toolsets()
    return {name for tools in toolsets for name in tools.by_name}, any(tools.late for tools in toolsets)


class StandIns(Hook):
    """A call really runs only if it needs no approval, and its tool only reads or is allowed."""

    def __init__(self, agent: Agent, allow: bool | Collection[str], results: ToolResults) -> None:
        self._allow, self._results = allow, results
        self._names = tool_names(agent)[0]

    def _given(self, name: str, args: dict[str, Any], state: Mapping[str, Any]) -> Mapping[str, Any] | None:
        return given_result([*state.get(STATE_KEY, ()), *self._results], name, args)

    async def around_tool(
        self, call: ToolCall, context: RunContext, proceed: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        if given := self._given(call["name"], call["args"], context.state):
            return ToolResult(content=to_text(given.get("result")), error=given.get("error"))
        if not context.approved and self._may_run(call["name"], context):
            return await proceed(call)
        return ToolResult(content=STOCK_RESULT)

    def _may_run(self, name: str, context: RunContext) -> bool:
        tools = context.run.tools_named(name) if isinstance(context.run, Run) else ()
        if not tools:
            return False
        is_allowed = self._allow if isinstance(self._allow, bool) else name in self._allow
        # A delegate does nothing by itself, and its own calls pass through this hook.
        return is_allowed or tools[0].read_only or type(tools[0]) is Delegation

    def decide(self, question: Pending, state: Mapping[str, Any]) -> Any:
        """Approving a tool call is safe, as it then gets a stand-in result. A graph's node would really run."""
        if question.reason == "unknown_outcome":
            return Deny()
        if question.reason == "input":
            given = self._given(question.name, question.args, state)
            return given and (Deny(given["error"]) if "error" in given else to_text(given["result"]))
        return True if self._is_tool_call(question) else None

    def _is_tool_call(self, question: Pending) -> bool:
        """A node's question is nested and has no arguments, and a graph runs only if it is allowed."""
        return (
            "/" not in question.id
            or bool(question.args)
            or (question.name in self._names and not self._allow)
        )
