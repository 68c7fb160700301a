"""The profile of a model that writes calls as JSON in <tool_call> tags, such as Qwen3 and SmolLM3.

Left to choose between a call and words, a small model stops after one step, and refuses whatever no tool is for.
It is far better at choosing among tools. So answering is offered as one more tool, and every reply is a call.
Nothing here reads the words of a request, so it works alike in every language and for every task.
"""

import logging
from collections.abc import Sequence

from ferrule.events import Emit
from ferrule.messages import AIMessage, Instructions, SystemMessage, ToolCall, is_from_user
from ferrule.models.local import look_ups, writing
from ferrule.models.local.engine import Engine, Turns
from ferrule.models.local.repeats import is_going_round
from ferrule.models.local.turns import definition, to_turns
from ferrule.protocols import Request, ToolSpec

_OPENING = '<tool_call>\n{"name": "'
_CLOSING, _SEPARATOR = "}\n</tool_call>", "\n"
_ANSWER_TOOL = "final_answer"
_ANSWER_PURPOSE = (
    "Reply to the user. Call it when the results answer the whole request, "
    "or when no other function fits and you answer by yourself."
)
_FIT_QUESTION = (
    "\n\nBefore you act: does the function {} give what I ask for, or a step towards it? Reply Yes or No."
)
# The question costs seconds, and a wrong no costs the answer. So it is asked only in doubt, and needs a firm no.
_LEAST_DOUBT, _LEAST_FIT = 0.002, 0.1
# Without this, a model that has no tool for an action says that it is done, and makes up today's weather.
_NOTHING_DONE = (
    "I have called no function for this request, so I have done nothing and have no live data. "
    "I reply in the language of the user.\n"
)

_log = logging.getLogger(__name__)


async def reply(engine: Engine, request: Request, emit: Emit) -> AIMessage:
    turns = to_turns(request)
    if not request.tools:
        return await writing.answer(engine, await engine.prompt_for(turns), request, emit)

    answer_tool = _ANSWER_TOOL
    while any(tool.name == answer_tool for tool in request.tools):
        answer_tool += "_"
    answer_type = (request.output_schema or {"type": "string"}).get("type", "object")
    listed = [
        definition(answer_tool, _ANSWER_PURPOSE, {"answer": {"type": answer_type}}),
        *(definition(tool.name, tool.description, tool.parameters) for tool in request.tools),
    ]
    turn_start = await engine.prompt_for(turns, listed)
    prompt = turn_start + _OPENING

    forced = [tool for tool in request.tools if request.tool_choice in ("required", tool.name)]
    tools = {tool.name: tool for tool in forced or request.tools}
    name = await writing.choose(engine, prompt, [*tools] if forced else [answer_tool, *tools])
    opening = prompt
    if not forced and (thought := look_ups.after_failure(request, name)):
        after_thought = turn_start + engine.process.metadata.defuse(thought.text) + _OPENING
        names = [*dict.fromkeys([name, thought.about, *thought.leads_to])]
        if (wanted := await writing.choose(engine, after_thought, names)) in thought.leads_to:
            opening, name = after_thought, wanted
    if name in tools and not forced and await _is_in_doubt(engine, request, prompt, name):
        name = name if await _fits(engine, turns, listed, name) else answer_tool
    if name in tools:
        calls = await _write_calls(engine, opening, tools[name], [*tools])
        if forced or not is_going_round(calls, request.messages):
            return AIMessage("", calls, finish=engine.finish, usage=engine.usage)
    if request.output_schema is None and is_from_user(request.messages[-1]):
        prompt = turn_start + _NOTHING_DONE + _OPENING
    prompt += f'{answer_tool}", "arguments": {{"answer":'
    return await writing.answer_as_argument(engine, prompt, request, emit)


async def _is_in_doubt(engine: Engine, request: Request, prompt: str, name: str) -> bool:
    """Whether the model also thought of answering, at a first step that the instructions do not call for."""
    *earlier, last = request.messages
    instructions = [one.content for one in earlier if isinstance(one, SystemMessage | Instructions)]
    if not is_from_user(last) or any(name in text for text in instructions):
        return False
    (doubt,) = await engine.chances(prompt, _ANSWER_TOOL.partition("_")[0])
    _log.debug("The chance of answering in place of %s is %.4f", name, doubt)
    return doubt >= _LEAST_DOUBT


async def _fits(engine: Engine, turns: Turns, listed: Turns, name: str) -> bool:
    """A model takes a tool that merely resembles what a request needs, but says so when it is asked."""
    asked = {"role": "user", "content": turns[-1]["content"] + _FIT_QUESTION.format(name)}
    yes, no = await engine.chances(await engine.prompt_for([*turns[:-1], asked], listed), "Yes", "No")
    _log.debug("%s fits the request: yes %.2f, no %.2f", name, yes, no)
    return yes >= _LEAST_FIT * (yes + no)


async def _write_calls(engine: Engine, prompt: str, tool: ToolSpec, names: Sequence[str]) -> list[ToolCall]:
    """Calls of one tool. Another waits for the next reply: written now, it would guess the results it needs."""
    calls: list[ToolCall] = []
    while True:
        call, text = await writing.call(engine, prompt, tool, _CLOSING, _SEPARATOR)
        if any(call["args"] == earlier["args"] and "error" not in call for earlier in calls):
            return calls
        calls.append(call)
        if "error" in call or not text.endswith(_SEPARATOR) or len(calls) == writing.MAX_CALLS:
            return calls
        prompt += text + _OPENING
        if await writing.choose(engine, prompt, names) != tool.name:
            return calls
