"""The protocol side of serving: listing tools, and taking each call through its questions to its result."""

import secrets
import sys
from contextlib import redirect_stdout
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.types import ASGIApp

from ferrule import __version__
from ferrule.journal.records import Pending
from ferrule.mcp.results import write_result
from ferrule.mcp.served import ServedAgent, ServedCall, ServedTools, advance_call
from ferrule.run.decisions import Deny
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
_TEXT_FORM: dict[str, Any] = {
    "type": "object",
    "properties": {"answer": {"type": "string", "title": "Your answer"}},
    "required": ["answer"],
}


class Service:
    def __init__(self, served: ServedTools | ServedAgent) -> None:
        self._served = served
        self._waiting: dict[str, dict[str, tuple[ServedCall, Pending]]] = {}
        """By caller, and then by ticket."""
        self._server = Server(
            served.name,
            version=__version__,
            instructions=served.instructions or None,
            on_list_tools=self._list,
            on_call_tool=self._call,
        )

    def unguarded_app(self, body_bytes: int) -> ASGIApp:
        """It checks no Host, Origin or key: the caller puts the server's `Guard` before it."""
        return self._server.streamable_http_app(
            max_request_body_size=body_bytes,
            transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
        )

    async def run(self) -> None:
        server = self._server
        # The SDK points the descriptor at stderr; text buffered in sys.stdout would still come out later.
        async with stdio_server() as (incoming, outgoing):
            with redirect_stdout(sys.stderr):
                await server.run(incoming, outgoing, server.create_initialization_options())

    async def _list(self, context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_definition(tool) for tool in await self._served.load()])

    async def _call(
        self, context: Any, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        answer, caller = None, _caller(context)
        waiting = self._waiting.setdefault(caller, {})
        if params.request_state is None:
            call = self._served.call(params.name, params.arguments or {}, caller)
        elif params.request_state in waiting:
            call, question = waiting.pop(params.request_state)
            answer = _answer(question, (params.input_responses or {}).get("approval"))
        else:
            return write_result(
                ToolResult(False, error="That question is no longer open. Call the tool again.")
            )
        while isinstance(outcome := await advance_call(call, answer), Pending):
            if not _can_ask(context):
                answer = None
            elif context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                return _ask_by_result(waiting, call, outcome)
            else:
                try:
                    reply = await context.session.elicit_form(
                        _wording(outcome), _form(outcome), context.request_id
                    )
                    answer = _answer(outcome, reply)
                except MCPError:
                    answer = None
        return write_result(outcome)


def _caller(context: Any) -> str:
    """The user that the guard admitted. It is empty on standard input, and on a server with no keys."""
    return "" if context.request is None else context.request.state.ferrule_caller.user or ""


def _ask_by_result(
    waiting: dict[str, tuple[ServedCall, Pending]], call: ServedCall, question: Pending
) -> types.InputRequiredResult:
    if len(waiting) >= MAX_OPEN_QUESTIONS:
        del waiting[next(iter(waiting))]
    waiting[ticket := secrets.token_hex(16)] = call, question
    form = types.ElicitRequestFormParams(message=_wording(question), requested_schema=_form(question))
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


def _form(question: Pending) -> dict[str, Any]:
    return _TEXT_FORM if question.reason == "input" else _FORM


def _wording(question: Pending) -> str:
    if question.reason == "input":
        return printable(question.preview or f"{question.name} {to_result(question.args).content}")
    shown = f"Allow {question.name} with {to_result(question.args).content}?\n\n{question.preview}"
    return printable(shown.strip())


def _answer(question: Pending, reply: Any) -> Any:
    accepted = isinstance(reply, types.ElicitResult) and reply.action == "accept"
    content = (reply.content or {}) if accepted else {}
    if question.reason == "input":
        return content.get("answer") or Deny("The user gave no answer.")
    return content.get("approve") is True
