"""The two things that a grammar makes any model write: a list of calls, and an answer."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ferrule.codecs.calls import CUT_OFF, failed_call
from ferrule.codecs.wire import new_id
from ferrule.events import Emit, Event, TextDelta, ignore
from ferrule.messages import AIMessage, ToolCall
from ferrule.models.local import grammar
from ferrule.models.local.engine import Engine
from ferrule.protocols import Request, ToolSpec

_CALLS_OPENING = '<tool_call>[{"name":'
_LOOP = re.compile(r"(.{4,}?)\1{2,}")
_LOOP_WINDOW, _LOOP_CHARS = 1200, 100


async def write_answer(engine: Engine, prompt: str, request: Request, emit: Emit) -> AIMessage:
    rules = ""
    if request.output_schema is not None:
        rules = await _strictest(engine, prompt, grammar.for_value(request.output_schema))
    text = await engine.complete(prompt, emit if request.stream else ignore, grammar=rules)
    return AIMessage(text, finish=engine.finish, usage=engine.usage)


async def write_calls(
    engine: Engine, prompt: str, tools: Sequence[ToolSpec], *, single: bool = False
) -> list[ToolCall]:
    """At least one call."""
    prompt += _CALLS_OPENING
    rules = await _strictest(engine, prompt, grammar.for_calls(tools, single=single))
    try:
        text = await engine.complete(prompt, _LoopWatch(prompt), grammar=rules, temperature=0)
    except _Looping as looping:
        if whole := [call for call in _read_calls(engine, looping.text, tools) if "error" not in call]:
            return whole
        rules = await _strictest(engine, prompt, grammar.for_calls(tools, single=single, short_lists=True))
        text = await engine.complete(prompt, ignore, grammar=rules, temperature=0)
    return _read_calls(engine, text, tools)


def _read_calls(engine: Engine, text: str, tools: Sequence[ToolSpec]) -> list[ToolCall]:
    text = '{"name":' + text
    calls: list[ToolCall] = []
    while text.startswith("{"):
        try:
            value, end = json.JSONDecoder().raw_decode(text)
        except (ValueError, RecursionError):
            name = next((tool.name for tool in tools if f'"{tool.name}"' in text), tools[0].name)
            return [*calls, failed_call(None, name, CUT_OFF)]
        arguments = engine.process.metadata.restore(value.get("arguments", {}))
        calls.append({"id": new_id(), "name": value["name"], "args": arguments})
        text = text[end:].removeprefix(", ")
    return calls


@dataclass
class _Looping(Exception):
    text: str


@dataclass
class _LoopWatch:
    """Stops a model that is going round in a list, which it would do until its tokens ran out."""

    prompt: str
    text: str = ""

    async def __call__(self, event: Event) -> None:
        assert isinstance(event, TextDelta)
        self.text += event.text
        # Reversed, so that the search is anchored.
        if found := _LOOP.match(self.text[:-_LOOP_WINDOW:-1]):
            stretch = found[0][::-1]
            if len(stretch) >= _LOOP_CHARS and '", "' in stretch and stretch not in self.prompt:
                raise _Looping(self.text)


async def _strictest(engine: Engine, prompt: str, grammars: Iterable[str]) -> str:
    """The engine silently ignores a grammar that it cannot compile, so each is made to prove itself."""
    for rules in grammars:
        probe = rules.replace(grammar.START, f'{grammar.START}"~" ', 1)
        reply = await engine.post("/completion", prompt=prompt, grammar=probe, n_predict=1, temperature=0)
        engine.count(reply["timings"], output=False)
        if reply["content"].startswith("~"):
            break
    return rules
