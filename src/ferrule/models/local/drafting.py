"""What a model with no template for tools is asked about them, and its calls with their usual faults mended."""

import json
import logging
from collections.abc import Sequence
from typing import Any

from ferrule.messages import ToolCall
from ferrule.models.local import judging
from ferrule.models.local.engine import Engine, Turns
from ferrule.models.local.grounding import Evidence, is_named, untranslated
from ferrule.models.local.transcript import Transcript
from ferrule.models.local.writing import write_calls
from ferrule.protocols import ToolSpec

# The wording on which SmolLM2 was trained, from its model card (Hugging Face, Apache-2.0).
CARD_TASK = (
    "You are an expert in composing functions. You are given a question and a set of possible functions. \n"
    "Based on the question, you will need to make one or more function/tool calls to achieve the purpose. \n"
    "If none of the functions can be used, point it out and refuse to answer. \n"
    "If the given question lacks the parameters required by the function, also point it out."
)
CARD_FORMAT = (
    "The output MUST strictly adhere to the following format, and NO other text MUST be included.\n"
    "The example format is as follows. Please make sure the parameter type is correct. "
    "If no function call is needed, please make the tool calls an empty list '[]'.\n"
    '<tool_call>[\n{"name": "func_name1", "arguments": {"argument1": "value1", "argument2": "value2"}},\n'
    "... (more tool calls as required)\n]</tool_call>"
)

_log = logging.getLogger(__name__)


class Drafter:
    """The questions of one reply. They share one prompt, which the engine reads once."""

    def __init__(self, engine: Engine, tools: Sequence[ToolSpec], transcript: Transcript) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self.exchange = transcript.current
        self.evidence = Evidence(transcript.evidence)
        self._engine = engine
        self._transcript = transcript
        self._prompt = ""

    async def _prompt_for_calls(self) -> str:
        if not self._prompt:
            parts = [CARD_TASK, CARD_FORMAT, self._transcript.instructions, _listing([*self.tools.values()])]
            system = {"role": "system", "content": "\n\n".join(filter(None, parts))}
            user = {"role": "user", "content": self._transcript.for_calls()}
            self._prompt = await prompt_for(self._engine, [system, user])
        return self._prompt

    async def chance_of_call(self) -> float:
        (chance,) = await self._engine.chances(await self._prompt_for_calls(), "<")
        return chance

    async def fit(self, tool: ToolSpec, request: str | None = None) -> float:
        request = request or self.exchange.request
        fit = await judging.fit(self._engine, request, tool)
        _log.debug("%s fits the request by %.2f", tool.name, fit)
        return fit

    async def is_called_for(self, tool: ToolSpec, least_fit: float) -> bool:
        """By the instructions, by the request, or by the request as a follow-up such as "And in Paris?"."""
        is_ordered = tool.name in self._transcript.instructions or is_named(tool, self.exchange.request)
        if is_ordered or await self.fit(tool) >= least_fit:
            return True
        earlier = self._transcript.earlier
        return (
            bool(earlier)
            and await self.fit(tool, f"{earlier[-1].request} {self.exchange.request}") >= least_fit
        )

    def inventions(self, call: ToolCall) -> list[str]:
        return self.evidence.inventions(call["args"], self.tools[call["name"]].parameters)

    async def plan(self, allowed: Sequence[ToolSpec]) -> list[ToolCall]:
        return await self._write(allowed, single=False)

    async def call(self, allowed: Sequence[ToolSpec]) -> ToolCall:
        return (await self._write(allowed, single=True))[0]

    async def _write(self, allowed: Sequence[ToolSpec], *, single: bool) -> list[ToolCall]:
        """Calls without the model's three habits: translating values, inventing options and repeating itself."""
        prompt, request = await self._prompt_for_calls(), self.exchange.request
        calls = await write_calls(self._engine, prompt, allowed, single=single)
        if not self.exchange.steps and (stricter := untranslated(calls, allowed, request)):
            calls = await write_calls(self._engine, prompt, stricter, single=single)
        distinct: dict[str, ToolCall] = {}
        for call in calls:
            call["args"] = self.evidence.without_inventions(call["args"], self.tools[call["name"]].parameters)
            distinct.setdefault(repr((call["name"], call["args"])), call)
        return list(distinct.values())


async def prompt_for(engine: Engine, turns: Turns) -> str:
    turns = engine.process.metadata.defuse(turns)
    await engine.prepare(turns)
    return await engine.render(turns)


def _listing(tools: Sequence[ToolSpec]) -> str:
    """Parameters by name, without JSON Schema's wrapping: reading the prompt is most of a reply's time."""
    rows = []
    for tool in tools:
        required = tool.parameters.get("required", ())
        parameters: dict[str, Any] = {}
        for name, schema in tool.parameters.get("properties", {}).items():
            parameters[name] = row = dict(schema) if isinstance(schema, dict) else {}
            if name not in required:
                row["type"] = f"{row['type']}, optional" if isinstance(row.get("type"), str) else "optional"
        rows.append({"name": tool.name, "description": tool.description, "parameters": parameters})
    return f"You have access to the following tools:\n<tools>{json.dumps(rows, ensure_ascii=False)}</tools>"
