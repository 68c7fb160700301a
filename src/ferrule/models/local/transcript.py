"""A conversation with tool calls, retold as plain user and assistant turns."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from ferrule.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolCall, ToolMessage
from ferrule.models.local.engine import Turns

_ASK_FOR_ANSWER = "Answer me briefly, with the values that were returned."


@dataclass
class Exchange:
    """A user's request, the calls made for it, and the answer if it has one yet."""

    request: str
    steps: list[tuple[ToolCall, ToolMessage]] = field(default_factory=list)
    answer: str = ""

    @property
    def results(self) -> str:
        return "\n".join(_describe(call, result) for call, result in self.steps)


def _describe(call: ToolCall, result: ToolMessage) -> str:
    arguments = ", ".join(
        f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in call["args"].items()
    )
    return f"{call['name']}({arguments}) {'failed:' if result.is_error else 'returned'} {result.content}"


@dataclass
class Transcript:
    instructions: str
    earlier: list[Exchange]
    current: Exchange

    @classmethod
    def of(cls, messages: Sequence[AnyMessage]) -> "Transcript":
        instructions: list[str] = []
        exchanges = [Exchange("")]
        calls: dict[str, ToolCall] = {}
        for message in messages:
            last = exchanges[-1]
            match message:
                case SystemMessage():
                    instructions.append(message.content)
                case HumanMessage() if last.steps or last.answer:
                    exchanges.append(Exchange(message.content))
                case HumanMessage():
                    last.request = f"{last.request}\n\n{message.content}" if last.request else message.content
                case AIMessage():
                    calls = {call["id"]: call for call in message.tool_calls}
                    last.answer = "" if calls else message.content
                case ToolMessage() if message.tool_call_id in calls:
                    last.steps.append((calls[message.tool_call_id], message))
        if exchanges[-1].answer:
            exchanges.append(Exchange("Go on."))
        return cls("\n\n".join(instructions), exchanges[:-1], exchanges[-1])

    def for_answer(self) -> Turns:
        """No tools are shown: a small model that sees them calls another rather than answer."""
        turns: Turns = [{"role": "system", "content": self.instructions}] if self.instructions else []
        for exchange in (*self.earlier, self.current):
            text = exchange.request
            if exchange.steps:
                text += f"\n\nTool results:\n{exchange.results}\n\n{_ASK_FOR_ANSWER}"
            turns.append({"role": "user", "content": text})
            turns.append({"role": "assistant", "content": exchange.answer or "(no answer)"})
        return turns[:-1]

    def for_calls(self) -> str:
        """One user message. After assistant turns in prose, the model would go on in prose."""
        text = self.current.request
        if self.earlier:
            told = "\n".join(f"User: {past.request}\nAssistant: {past.answer}" for past in self.earlier)
            text = f"Earlier conversation, already dealt with:\n{told}\n\nNew question: {text}"
        if self.current.steps:
            text += f"\n\nAlready done: {self.current.results}\nUse this result for the next step."
        return text

    @property
    def evidence(self) -> str:
        """Everything from which an argument's value may be taken."""
        exchanges = (*self.earlier, self.current)
        return "\n".join([self.instructions, *(f"{e.request}\n{e.results}\n{e.answer}" for e in exchanges)])
