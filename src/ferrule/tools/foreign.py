"""LangChain's and Agno's tools as ours. They are known by their classes' names, so neither is imported."""

import base64
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from ferrule.errors import ConfigError
from ferrule.messages import Media
from ferrule.text.values import to_text
from ferrule.tools.base import Arguments, Tool
from ferrule.tools.context import RunContext
from ferrule.tools.result import ToolResult
from ferrule.tools.schema import tidy

_IMAGES = {"image/png", "image/jpeg", "image/gif", "image/webp"}
_AGNO_QUESTIONS = {"get_user_input": "user_input_fields", "ask_user": "questions"}


class ForeignToolkit(NamedTuple):
    name: str
    tools: Iterable[Any]
    instructions: str = ""


def adapt(item: object) -> Tool | ForeignToolkit | None:
    """Our form of another framework's tool or toolkit, or None for anything else."""
    for kind in type(item).__mro__:
        if convert := _CONVERTERS.get((kind.__module__.partition(".")[0], kind.__name__)):
            return convert(item)
    return None


def _langchain_toolkit(kit: Any) -> ForeignToolkit:
    return ForeignToolkit(type(kit).__name__, kit.get_tools())


def _langchain_tool(tool: Any) -> Tool:
    def request(args: Arguments, context: RunContext) -> dict[str, Any]:
        # A whole call, not bare arguments, so that the reply says whether the tool failed.
        return {"type": "tool_call", "id": context.call_id or "call", "name": tool.name, "args": args}

    def run(args: Arguments, context: RunContext) -> ToolResult:
        return _langchain_result(tool.invoke(request(args, context)))

    async def arun(args: Arguments, context: RunContext) -> ToolResult:
        return _langchain_result(await tool.ainvoke(request(args, context)))

    own_async = not type(tool)._arun.__module__.startswith("langchain_core.")
    is_async = own_async or getattr(tool, "coroutine", None) is not None
    return Tool(
        tool.name,
        tool.description,
        _langchain_schema(tool),
        arun if is_async else run,
        approval=_langchain_asks(tool),
    )


def _langchain_schema(tool: Any) -> dict[str, Any]:
    shape = tool.tool_call_schema  # Without the parameters that LangChain injects.
    if tool.args_schema is None and list(tool.args) == ["tool_input"]:  # Tool(func=), which takes one text.
        return {
            "type": "object",
            "properties": {"tool_input": {"type": "string"}},
            "required": ["tool_input"],
        }
    if not isinstance(shape, dict):
        shape = shape.model_json_schema() if hasattr(shape, "model_json_schema") else shape.schema()
        shape = {"additionalProperties": False, **shape}  # Or a model could set an injected parameter.
    schema = {"type": "object", **tidy(shape)}
    schema.pop("description", None)  # It repeats the tool's.
    return schema


def _langchain_asks(tool: Any) -> bool:
    """LangChain has no standard flag. These are the ones that its tools and its users set."""
    flags = ("requires_confirmation", "requires_approval")
    return any(getattr(tool, flag, False) or (tool.metadata or {}).get(flag) for flag in flags)


def _langchain_result(reply: Any) -> ToolResult:
    content = getattr(reply, "content", reply)
    texts, media = [], []
    for block in content if isinstance(content, list) else [content]:
        kind = block.get("type") if isinstance(block, dict) else None
        if (
            kind == "image"
            and block.get("mime_type") in _IMAGES
            and (data := block.get("base64") or block.get("data"))
        ):
            media.append(Media(block["mime_type"], base64.b64decode(data)))
        else:
            texts.append(to_text(block["text"] if kind == "text" and "text" in block else block))
    if getattr(reply, "status", None) == "error":
        return ToolResult(False, error="\n".join(texts))
    artifact = getattr(reply, "artifact", None)
    return ToolResult(
        content="\n".join(texts), media=tuple(media), value=content if artifact is None else artifact
    )


def _agno_toolkit(kit: Any) -> ForeignToolkit:
    functions = [*{**getattr(kit, "async_functions", {}), **kit.functions}.values()]
    if not functions:
        raise ConfigError(
            f"The Agno toolkit {kit.name!r} has no tools. Enable some, or connect it first; "
            "for an MCP server, use ferrule.mcp.MCPTools."
        )
    guidance = [part.instructions for part in (kit, *functions) if part.add_instructions]
    instructions = "\n".join(text for text in guidance if isinstance(text, str))
    return ForeignToolkit(kit.name, map(_agno_tool, functions), instructions=instructions)


def _agno_tool(original: Any) -> Tool:
    if original.requires_user_input:
        raise ConfigError(
            f"The Agno tool {original.name!r} has the user fill in its arguments, which only Agno does. "
            "Call ferrule.interrupt() in it to ask for them, or give it requires_confirmation=True instead."
        )
    function = original.model_copy(deep=True)  # Working out the schema changes it.
    function.process_entrypoint()
    described = function.name, function.description or "", {"type": "object", **function.parameters}
    approval = bool(function.requires_confirmation or getattr(function, "approval_type", None) == "required")
    # These do nothing themselves. Agno's loop knows them by these names, and asks the user in their place.
    if (field := _AGNO_QUESTIONS.get(function.name, "")) in function.parameters.get("properties", ()):
        return Tool(
            *described, external=True, read_only=True, preview=lambda args: _agno_question(args[field])
        )
    if original.external_execution:
        return Tool(*described, external=True, approval=approval)

    def run(args: Arguments, context: RunContext) -> Any:
        return _agno_result(_agno_call(function, args, context).execute())

    async def arun(args: Arguments, context: RunContext) -> Any:
        outcome = await _agno_call(function, args, context).aexecute()
        if inspect.isasyncgen(outcome.result):
            return "".join([to_text(piece) async for piece in outcome.result])
        return _agno_result(outcome)

    # Agno's blocking path skips hooks that are async, and a hook may be a guard.
    code = [original.entrypoint, function.pre_hook, function.post_hook, *(function.tool_hooks or ())]
    is_async = any(inspect.iscoroutinefunction(part) or inspect.isasyncgenfunction(part) for part in code)
    return Tool(*described, arun if is_async else run, approval=approval)


def _agno_call(function: Any, args: Arguments, context: RunContext) -> Any:
    """Agno's own call object, which runs the tool's hooks and cache."""
    agno = sys.modules["agno.tools.function"]  # It is loaded, since it made `function`.
    own = function.model_copy(deep=True)  # Runs share `function`, and each has its own user.
    own._run_context = agno.RunContext(
        run_id=context.run.id if context.run else context.idempotency_key,
        session_id=context.session or "",
        user_id=context.user
        or "default",  # Agno's name for no user. With None, a tool sees every user's data.
        session_state=context.state,
        dependencies=context.deps if isinstance(context.deps, dict) else None,
    )
    return agno.FunctionCall(function=own, arguments=args)


def _agno_question(parts: list[dict[str, Any]]) -> str:
    """A line for each field of a form, or for each question with its options."""
    lines = []
    for part in parts:
        labels = ", ".join(str(option.get("label")) for option in part.get("options") or ())
        text = part.get("question") or part.get("field_description") or part.get("field_name")
        lines.append(f"{text} ({labels})" if labels else str(text))
    return "\n".join(lines)


def _agno_result(outcome: Any) -> Any:
    if outcome.status != "success":
        return ToolResult(False, error=outcome.error)
    value = outcome.result
    if isinstance(value, Iterator):  # Agno's tools yield pieces of one text.
        return "".join(map(to_text, value))
    if not (type(value).__module__.startswith("agno.") and hasattr(value, "images")):
        return value
    images = [(image.mime_type or f"image/{image.format or 'png'}", image) for image in value.images or ()]
    media = [
        Media(m, i.content or b"", i.url or "") for m, i in images if m in _IMAGES and (i.content or i.url)
    ]
    return ToolResult(content=value.content, media=tuple(media), value=value)


_CONVERTERS: dict[tuple[str, str], Callable[[Any], Tool | ForeignToolkit]] = {
    ("langchain_core", "BaseTool"): _langchain_tool,
    ("langchain_core", "BaseToolkit"): _langchain_toolkit,
    ("agno", "Function"): _agno_tool,
    ("agno", "Toolkit"): _agno_toolkit,
}
