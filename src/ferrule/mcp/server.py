"""The protocol side of serving: listing tools, and taking each call through its questions to its result."""

import secrets
import sys
from contextlib import redirect_stdout
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from ferrule import __version__
from ferrule.journal.records import Pending
from ferrule.mcp.calls import ServedAgent, ServedTools, Steps, next_step
from ferrule.mcp.results import write_result
from ferrule.text.safe import printable
from ferrule.tools.base import Tool
from ferrule.tools.result import ToolResult, to_result

MAX_OPEN_QUESTIONS = 100

# A box to tick, because some clients accept a form without fields on their user's behalf.
_FORM: dict[str, Any] = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Run this call"}},
    "required": ["approve"],
}


class Service:
    def __init__(self, served: ServedTools | ServedAgent) -> None:
        self._served = served
        self._waiting: dict[str, Steps] = {}

    async def run(self) -> None:
        served = self._served
        server = Server(
            served.name,
            version=__version__,
            instructions=served.instructions or None,
            on_list_tools=self._list,
            on_call_tool=self._call,
        )
        # The SDK points the descriptor at stderr; text buffered in sys.stdout would still come out later.
        async with stdio_server() as (incoming, outgoing):
            with redirect_stdout(sys.stderr):
                await server.run(incoming, outgoing, server.create_initialization_options())

    async def _list(self, context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_definition(tool) for tool in await self._served.load()])

    async def _call(
        self, context: Any, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        answer = None
        if params.request_state is None:
            steps = self._served.steps(params.name, params.arguments or {})
        elif params.request_state in self._waiting:
            steps = self._waiting.pop(params.request_state)
            answer = _approves((params.input_responses or {}).get("approval"))
        else:
            return write_result(
                ToolResult(False, error="That question is no longer open. Call the tool again.")
            )
        while isinstance(step := await next_step(steps, answer), Pending):
            if not _can_ask(context):
                answer = None
            elif context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                return self._park(steps, step)
            else:
                try:
                    answer = _approves(
                        await context.session.elicit_form(_wording(step), _FORM, context.request_id)
                    )
                except MCPError:
                    answer = None
        return write_result(step)

    def _park(self, steps: Steps, question: Pending) -> types.InputRequiredResult:
        if len(self._waiting) >= MAX_OPEN_QUESTIONS:
            del self._waiting[next(iter(self._waiting))]
        self._waiting[ticket := secrets.token_hex(16)] = steps
        form = types.ElicitRequestFormParams(message=_wording(question), requested_schema=_FORM)
        requests: Any = {"approval": types.ElicitRequest(params=form)}
        return types.InputRequiredResult(input_requests=requests, request_state=ticket)


def _definition(tool: Tool) -> types.Tool:
    hints = types.ToolAnnotations(read_only_hint=tool.read_only, idempotent_hint=tool.idempotent)
    return types.Tool(
        name=tool.name, description=tool.description, input_schema=tool.parameters, annotations=hints
    )


def _can_ask(context: Any) -> bool:
    able = getattr(context.session.client_capabilities, "elicitation", None)
    return able is not None and (able.form is not None or able.url is None)


def _wording(question: Pending) -> str:
    shown = f"Allow {question.name} with {to_result(question.args).content}?\n\n{question.preview}"
    return printable(shown.strip())


def _approves(reply: Any) -> bool:
    accepted = isinstance(reply, types.ElicitResult) and reply.action == "accept"
    return accepted and (reply.content or {}).get("approve") is True
