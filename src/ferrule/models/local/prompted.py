"""The profile of a model whose chat template drops tools, such as SmolLM2.

Such a model can write a list of calls, but cannot tell when to stop calling. So its list is taken as a plan: the
calls of the first tool run, each later one is written once the results before it are known, and then the answer is
asked for without tools. The rest of a plan travels in the reply's `native`.
"""

import json
from collections.abc import Sequence

from ferrule.codecs.turns import with_user_turns
from ferrule.events import Emit
from ferrule.messages import AIMessage, AnyMessage, ToolCall, ToolMessage, is_from_user
from ferrule.models.local import writing
from ferrule.models.local.engine import Engine, Turns
from ferrule.models.local.turns import definition
from ferrule.protocols import Request, ToolSpec

# The wording on which SmolLM2 was trained, from its model card (Hugging Face, Apache-2.0).
_TASK = (
    "You are an expert in composing functions. You are given a question and a set of possible functions. \n"
    "Based on the question, you will need to make one or more function/tool calls to achieve the purpose. \n"
    "If none of the functions can be used, point it out and refuse to answer. \n"
    "If the given question lacks the parameters required by the function, also point it out.\n\n"
    "The output MUST strictly adhere to the following format, and NO other text MUST be included.\n"
    "The example format is as follows. Please make sure the parameter type is correct. "
    "If no function call is needed, please make the tool calls an empty list '[]'.\n"
    '<tool_call>[\n{"name": "func_name1", "arguments": {"argument1": "value1", "argument2": "value2"}},\n'
    "... (more tool calls as required)\n]</tool_call>"
)
_LIST, _OPENING = "<tool_call>[", '{"name": "'
_NATIVE = "local"


async def reply(engine: Engine, request: Request, emit: Emit) -> AIMessage:
    request = with_user_turns(request)
    tools = {tool.name: tool for tool in request.tools}
    forced = [name for name in tools if request.tool_choice in ("required", name)]
    plan = _plan_so_far(request.messages)
    planned = [name for name in plan or () if name in tools]
    if tools and (forced or planned or plan is None):
        prompt = await engine.prompt_for(_retold(request.messages, _TASK, _listing(request.tools)))
        if forced or planned or (await engine.chances(prompt, "<"))[0] >= 0.5:
            offered = {name: tools[name] for name in forced or planned[:1] or tools}
            calls, later = await _write_plan(engine, prompt + _LIST, offered, single=plan is not None)
            native = {_NATIVE: {"plan": rest}} if (rest := planned[1:] or later) else {}
            return AIMessage("", calls, finish=engine.finish, usage=engine.usage, native=native)
    return await writing.answer(engine, await engine.prompt_for(_retold(request.messages)), request, emit)


async def _write_plan(
    engine: Engine, prompt: str, tools: dict[str, ToolSpec], *, single: bool
) -> tuple[list[ToolCall], list[str]]:
    """The calls that can run now, and the names of the tools that follow."""
    calls: list[ToolCall] = []
    later: list[str] = []
    for _ in range(1 if single else writing.MAX_CALLS):
        prompt += _OPENING
        tool = tools[await writing.choose(engine, prompt, [*tools])]
        call, text = await writing.call(engine, prompt, tool, "}", ",", "]")
        if any((call["name"], call["args"]) == (earlier["name"], earlier["args"]) for earlier in calls):
            break
        if later or (calls and tool.name != calls[0]["name"]):
            later.append(tool.name)
        else:
            calls.append(call)
        if "error" in call or not text.endswith(","):
            break
        prompt += text + " "
    return calls, later


def _plan_so_far(messages: Sequence[AnyMessage]) -> list[str] | None:
    """None before the first call for the user's latest request."""
    for message in reversed(messages):
        if is_from_user(message):
            break
        if isinstance(message, AIMessage) and message.tool_calls:
            return list(message.native.get(_NATIVE, {}).get("plan", ()))
    return None


def _listing(tools: Sequence[ToolSpec]) -> str:
    rows = [definition(tool.name, tool.description, tool.parameters)["function"] for tool in tools]
    return f"You have access to the following tools:\n<tools>{json.dumps(rows, ensure_ascii=False)}</tools>"


def _retold(messages: Sequence[AnyMessage], *system: str) -> Turns:
    """Alternating turns of the user and the assistant, with each result told as part of the user's."""
    instructions = [*system, *(message.content for message in messages if message.role == "system")]
    turns: Turns = [{"role": "system", "content": "\n\n".join(instructions)}] if instructions else []
    calls: dict[str, ToolCall] = {}
    for message in messages:
        role, text = message.role, message.content
        if isinstance(message, AIMessage) and message.tool_calls:
            calls = {call["id"]: call for call in message.tool_calls}
            continue
        if isinstance(message, ToolMessage) and (call := calls.get(message.tool_call_id)):
            outcome = "failed:" if message.is_error else "returned"
            text = f"{call['name']}({json.dumps(call['args'], ensure_ascii=False)}) {outcome} {text}"
        if role == "system":
            continue
        role = "assistant" if role == "assistant" else "user"
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += f"\n\n{text}"
        else:
            turns.append({"role": role, "content": text})
    return turns
