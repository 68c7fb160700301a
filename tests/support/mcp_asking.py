"""A server, on the SDK, whose tools ask questions. `log` gets a line for each thing that they do."""

import asyncio

from mcp import types
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError, UrlElicitationRequiredError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

SEATS = {
    "type": "object",
    "properties": {
        "seats": {"type": "integer", "minimum": 1},
        "room": {"type": "string", "enum": ["bar", "garden"], "default": "bar"},
    },
    "required": ["seats"],
}
NAME = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
TOOLS = ["book", "book_twice", "impatient", "pay", "slow"]


def build(log):
    async def list_tools(context, params):
        hints = types.ToolAnnotations(idempotent_hint=True)
        schema = {"type": "object"}
        return types.ListToolsResult(
            tools=[types.Tool(name=name, input_schema=schema, annotations=hints) for name in TOOLS]
        )

    def said(text):
        log.append(text)
        return types.CallToolResult(content=[types.TextContent(text=text)])

    def outcome(reply):
        return f"{reply.action} {reply.content or ''}".strip()

    async def call_tool(context, params):
        message = f"How many {(params.arguments or {}).get('who', 'guests')}?"
        forms = [(message, SEATS), ("Whose name?", NAME)][: 1 + (params.name == "book_twice")]
        if "form" in (params.arguments or {}):
            forms = [(message, params.arguments["form"])]
        if params.name == "slow":
            log.append("slow began")
            while "go on" not in log:
                await asyncio.sleep(0.01)
            return said("slow ended")
        if params.name == "pay":
            if "paid" in log:
                return said("receipt")
            page = {"message": "Pay first.", "url": "https://pay.example/1", "elicitation_id": "1"}
            raise UrlElicitationRequiredError([types.ElicitRequestURLParams(**page)])
        if params.request_state is None:
            log.append("held a table")
        if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            so_far = (params.request_state or "").split("|")[1:]
            so_far += [outcome(reply) for reply in (params.input_responses or {}).values()]
            if len(so_far) == len(forms):
                return said(", ".join(so_far))
            log.append("asked")
            text, schema = forms[len(so_far)]
            form = types.ElicitRequestFormParams(message=text, requested_schema=schema)
            return types.InputRequiredResult(
                input_requests={"q": types.ElicitRequest(params=form)},
                request_state="|".join(["", *so_far]) or "-",
            )
        replies = []
        for text, schema in forms:
            log.append("asked")
            asking = asyncio.ensure_future(context.session.elicit_form(text, schema, context.request_id))
            while params.name == "impatient" and not asking.done():
                if "give up" in log:
                    asking.cancel()
                    await asyncio.wait([asking])
                    return said("booked for two")
                await asyncio.sleep(0.01)
            try:
                replies.append(outcome(await asking))
            except MCPError as error:
                return said(error.message)
        return said(", ".join(replies))

    return Server("diner", on_list_tools=list_tools, on_call_tool=call_tool)
