"""What a grammar makes any model write: a tool's name, its arguments, and an answer."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ferrule.codecs.calls import CUT_OFF, failed_call
from ferrule.codecs.wire import new_id
from ferrule.events import Emit, Event, TextDelta, ignore
from ferrule.messages import AIMessage, ToolCall
from ferrule.models.local import grammar
from ferrule.models.local.engine import Engine
from ferrule.models.local.turns import only_reads
from ferrule.protocols import Request, ToolSpec

MAX_CALLS = 8
_SURE = 0.9
_WHOLE_CHARACTERS = re.compile(r'(?:[^"\\]|\\.)*')
_ARGUMENT_CLOSING = "}}\n"


async def choose(engine: Engine, prompt: str, names: Sequence[str]) -> str:
    """The likeliest of `names` to follow a prompt that ends with an opening quote."""
    if len(names) == 1:
        return names[0]
    spelled = {_spell(engine, name) + '",': name for name in names}
    # A token holds at least a byte.
    longest = max(len(text.encode()) for text in spelled)
    text = await engine.complete(
        prompt, ignore, grammar=grammar.for_choice(spelled), temperature=0, n_predict=longest, billed=False
    )
    return spelled.get(text, names[0])


def _spell(engine: Engine, name: str) -> str:
    return json.dumps(engine.process.metadata.defuse(name), ensure_ascii=False)[1:-1]


async def call(
    engine: Engine, prompt: str, tool: ToolSpec, closing: str, separator: str, end: str = ""
) -> tuple[ToolCall, str]:
    """The call whose name follows `prompt`, and its text: up to `closing`, then `separator` or `end`."""
    start = f'{_spell(engine, tool.name)}", "arguments":'
    prompt += start
    for short_lists in (False, True):
        grammars = grammar.for_arguments(tool.parameters, closing, (separator, end), short_lists)
        rules = await _strictest(engine, prompt, grammars)
        text = await engine.complete(
            prompt, ignore, grammar=rules, temperature=0, n_probs=int(only_reads(tool))
        )
        if '", "' not in engine.loop:  # A list that repeats its items ends if it has to.
            break
    try:
        arguments, _ = json.JSONDecoder().raw_decode(text.lstrip())
    except (ValueError, RecursionError):
        return failed_call(None, tool.name, CUT_OFF), start + text
    for name in _guessed(engine, tool, arguments, text):
        del arguments[name]
    return {
        "id": new_id(),
        "name": tool.name,
        "args": engine.process.metadata.restore(arguments),
    }, start + text


def _guessed(engine: Engine, tool: ToolSpec, arguments: dict[str, Any], text: str) -> list[str]:
    """The optional numbers for which the model had no value and copied the minimum, as in a limit of one line.

    Their defaults serve better. A tool that changes something keeps them all, since one may bound the change.
    Doubt alone proves nothing: the model also wavers between two values when it needs one of them.
    """
    if not only_reads(tool):
        return []
    guessed = []
    fields, required = tool.parameters.get("properties", {}), tool.parameters.get("required", ())
    for name, value in arguments.items():
        if type(value) in (int, float) and name not in required and _is_minimum(value, fields.get(name)):
            key = f"{json.dumps(name, ensure_ascii=False)}: "
            if key in text and engine.sureness.get(text.index(key) + len(key), 1) < _SURE:
                guessed.append(name)
    return guessed


def _is_minimum(value: float, field: object) -> bool:
    return isinstance(field, dict) and (
        field.get("minimum") == value or any(_is_minimum(value, one) for one in field.get("anyOf", ()))
    )


async def answer(engine: Engine, prompt: str, request: Request, emit: Emit) -> AIMessage:
    shown = emit if request.stream else ignore
    if request.output_schema is None:
        text = await engine.complete(prompt, shown, **engine.prose)
    else:
        rules = await _strictest(engine, prompt, grammar.for_value(request.output_schema))
        text = await engine.complete(prompt, shown, grammar=rules)
    return AIMessage(text, finish=engine.finish, usage=engine.usage)


async def answer_as_argument(engine: Engine, prompt: str, request: Request, emit: Emit) -> AIMessage:
    """The answer as the value of a call's only argument, whose name and colon end `prompt`."""
    shown = emit if request.stream else ignore
    if request.output_schema is None:
        reader: _Text | _Value = _Text(shown)
        await engine.complete(
            prompt + ' "', reader, grammar=grammar.for_text(_ARGUMENT_CLOSING), **engine.prose
        )
    else:
        reader = _Value(shown)
        grammars = grammar.for_value(request.output_schema, " ", _ARGUMENT_CLOSING)
        await engine.complete(prompt, reader, grammar=await _strictest(engine, prompt, grammars))
        await reader.show(reader.held.removesuffix(_ARGUMENT_CLOSING))
    return AIMessage(reader.text, finish=engine.finish, usage=engine.usage)


@dataclass
class _Reader:
    emit: Emit
    text: str = ""
    held: str = ""

    async def show(self, piece: str) -> None:
        if piece:
            self.text += piece
            await self.emit(TextDelta(piece))


class _Text(_Reader):
    """Decodes the inside of a JSON string as it arrives."""

    async def __call__(self, event: Event) -> None:
        assert isinstance(event, TextDelta)
        self.held += event.text
        whole = _WHOLE_CHARACTERS.match(self.held)
        assert whole
        self.held = self.held[whole.end() :]
        await self.show(json.loads(f'"{whole[0]}"', strict=False))


class _Value(_Reader):
    """Passes JSON on, but holds back braces that may turn out to close the call around it."""

    async def __call__(self, event: Event) -> None:
        assert isinstance(event, TextDelta)
        pending = self.held + (event.text if self.text else event.text.lstrip())
        piece = pending.rstrip(_ARGUMENT_CLOSING)
        self.held = pending[len(piece) :]
        await self.show(piece)


async def _strictest(engine: Engine, prompt: str, grammars: Iterable[str]) -> str:
    """The engine silently ignores a grammar that it cannot compile, so each is made to prove itself once."""
    for rules in grammars:
        if hash(rules) in engine.process.grammars_proven:
            break
        probe = rules.replace(grammar.START, f'{grammar.START}"~" ', 1)
        text = await engine.complete(prompt, ignore, grammar=probe, n_predict=1, temperature=0, billed=False)
        if text.startswith("~"):
            engine.process.grammars_proven.add(hash(rules))
            break
    return rules
