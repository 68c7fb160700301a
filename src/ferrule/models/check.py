"""A few small requests that show whether a model and its host do what an agent needs."""

import asyncio
import base64
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from ferrule.errors import ConfigError, EmptyReplies, ModelError
from ferrule.events import Event, Notice, TextDelta
from ferrule.messages import AIMessage, AnyMessage, HumanMessage, Media, SystemMessage, ToolMessage
from ferrule.protocols import Model, Request
from ferrule.text.safe import one_line
from ferrule.tools import tool
from ferrule.usage import NO_USAGE, Usage

_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_QUESTION = HumanMessage("How many units of SKU K7 are in stock? Use the tool.")


@tool
def stock(sku: str) -> int:
    """Count the units in stock of one SKU."""
    return 4817


@dataclass
class Finding:
    name: str
    outcome: Literal["ok", "unable", "failed"] = "ok"
    detail: str = ""
    seconds: float = 0.0
    usage: Usage = NO_USAGE
    notices: list[str] = field(default_factory=list)


class _Check:
    def __init__(self, model: Model, name: str) -> None:
        self._model = model
        self.finding = Finding(name)
        self.deltas: list[str] = []
        self.reply = AIMessage()

    async def ask(self, request: Request) -> AIMessage:
        self.reply = await self._model.generate(request, self._watch)
        self.finding.usage = self.reply.usage
        return self.reply

    async def _watch(self, event: Event) -> None:
        if isinstance(event, Notice):
            self.finding.notices.append(event.text)
        elif isinstance(event, TextDelta):
            self.deltas.append(event.text)

    async def run(self, attempt: "Callable[[_Check], Awaitable[bool]]") -> Finding:
        finding, began = self.finding, time.monotonic()
        try:
            if not await attempt(self):
                calls = len(self.reply.tool_calls)
                said = (
                    f"It made {calls} call{'s' * (calls != 1)}" if calls else f"It said: {self.reply.content}"
                )
                finding.outcome, finding.detail = "unable", one_line(said, 80)
        except EmptyReplies as empty:
            finding.outcome, finding.detail = "unable", "It said nothing"
            finding.usage = empty.usage or finding.usage
        except (ModelError, ConfigError) as error:
            finding.outcome, finding.detail = "failed", str(error)
        finding.seconds = round(time.monotonic() - began, 2)
        return finding


async def check_model(model: Model) -> list[Finding]:
    """If the plainest request fails, nothing more is tried. The others go side by side."""
    answer = await _Check(model, "answer").run(_answers)
    if answer.outcome == "failed":
        return [answer]
    others = {"stream": _streams, "parallel calls": _calls_twice, "schema": _follows_schema, "image": _sees}
    calls, rest = await asyncio.gather(
        _call_and_second_turn(model),
        asyncio.gather(*(_Check(model, name).run(attempt) for name, attempt in others.items())),
    )
    return [answer, *calls, *rest]


async def _call_and_second_turn(model: Model) -> list[Finding]:
    first = _Check(model, "call")
    await first.run(_calls)
    # The model's own reply goes back where there is one, since its signed reasoning is what hosts are strict about.
    made_up = AIMessage("", [{"id": "call00001", "name": stock.name, "args": {"sku": "K7"}}])
    reply = first.reply if first.reply.tool_calls else made_up
    history: list[AnyMessage] = [_QUESTION, reply]
    history += [ToolMessage("4817", call["id"], call["name"]) for call in reply.tool_calls]

    async def uses_result(check: _Check) -> bool:
        return "4817" in (await check.ask(Request(history, [stock]))).content.replace(",", "")

    return [first.finding, await _Check(model, "second turn").run(uses_result)]


async def _answers(check: _Check) -> bool:
    reply = await check.ask(Request([HumanMessage("What is the capital of France? Answer in one word.")]))
    return "paris" in reply.content.lower()


async def _streams(check: _Check) -> bool:
    reply = await check.ask(Request([HumanMessage("Say hello in one short sentence.")], stream=True))
    return bool(check.deltas) and "".join(check.deltas).endswith(reply.content)


async def _calls(check: _Check) -> bool:
    reply = await check.ask(Request([_QUESTION], [stock]))
    return [call["args"] for call in reply.tool_calls] == [{"sku": "K7"}]


async def _calls_twice(check: _Check) -> bool:
    question = HumanMessage("How many units of SKU K7 and of SKU M2 are in stock? Make both calls at once.")
    reply = await check.ask(Request([question], [stock], stream=True))
    return {str(call["args"].get("sku")) for call in reply.tool_calls} == {"K7", "M2"}


async def _follows_schema(check: _Check) -> bool:
    system = SystemMessage(
        f"Reply only with JSON that fits this schema: {msgspec.json.encode(_SCHEMA).decode()}"
    )
    request = Request([system, HumanMessage("What is the capital of France?")], output_schema=_SCHEMA)
    try:
        return isinstance(msgspec.json.decode((await check.ask(request)).content, type=dict).get("city"), str)
    except msgspec.DecodeError:
        return False


_PURPLE_SQUARE = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQMAAACQp+OdAAAAA1BMVEWAAICr96V6AAAAD0lE"
    "QVR42mNgGAWjgHwAAAJAAAHgTR1EAAAAAElFTkSuQmCC"
)


async def _sees(check: _Check) -> bool:
    square = Media("image/png", _PURPLE_SQUARE, name="square.png")
    reply = await check.ask(
        Request([HumanMessage("What colour is this image? Answer in one word.", (square,))])
    )
    was_left_out = any(square.name in text for text in check.finding.notices)
    return not was_left_out and any(
        colour in reply.content.lower() for colour in ("purple", "violet", "magenta")
    )
