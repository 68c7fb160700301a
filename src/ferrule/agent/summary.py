"""A summary of the turns that leave a history. The model reads all that was said in them, in parts if need be."""

from collections.abc import Awaitable, Callable, Sequence

import msgspec

from ferrule.errors import ContextOverflow, ModelError
from ferrule.journal.view import text_tokens
from ferrule.messages import AIMessage, AnyMessage, HumanMessage, Instructions, SystemMessage, ToolMessage
from ferrule.protocols import Request
from ferrule.text.safe import clip
from ferrule.usage import Usage

MAX_REQUESTS = 32

_SUMMARISE = (
    "Summarise this conversation for an assistant that must continue it without seeing it. Keep every requirement, "
    "goal and preference of the user's, and the facts, names, paths and decisions, what was already done and what is "
    "left. Keep all of this from any summary so far, too. Be brief: about {words} words, unless that needs more."
)
_ONLY_THE_SUMMARY = (
    "Include the newest message, but do not answer it. Leave out your own instructions. "
    "Call no tool, and reply with the summary only."
)
_SHORTEST_CLIP = 200
_SMALLEST_SHARE = 100
_SMALLEST_PART = 500


class _Question(Instructions, frozen=True):
    """Asks for the summary at the end of the conversation itself."""


def asks_for_summary(request: Request) -> bool:
    first, last = request.messages[0], request.messages[-1]
    return isinstance(last, _Question) or (
        isinstance(first, SystemMessage) and first.content.startswith(_SUMMARISE[:60])
    )


class Summariser:
    """`allowance` is how many tokens one request may hold, and `length` how many the summary should have."""

    def __init__(
        self, ask: Callable[[Request], Awaitable[AIMessage]], allowance: float, length: float
    ) -> None:
        self._ask = ask
        self._allowance = allowance
        self._length = length
        self._usages: list[Usage] = []
        self.failure = ""
        """Why an excerpt stands in for some of the summary, if one does."""

    @property
    def usage(self) -> Usage | None:
        return Usage.sum(self._usages) if self._usages else None

    async def summarise(self, summary: str, messages: Sequence[AnyMessage]) -> str:
        """`summary` brought up to date with `messages`."""
        unread = _transcript(messages, self._allowance - text_tokens(summary))
        for _ in range(MAX_REQUESTS):
            so_far = f"Summary so far: {fit(summary, self._allowance / 2)}\n" if summary else ""
            part = _opening(unread, self._allowance - text_tokens(so_far))
            try:
                summary = await self._summary_of(so_far + part)
            except ContextOverflow as error:
                self._allowance = text_tokens(so_far + part) / 2
                if self._allowance >= _SMALLEST_PART:
                    continue
                return self._excerpt(summary, unread, str(error))
            except ModelError as error:
                return self._excerpt(summary, unread, str(error))
            if not (unread := unread[len(part) :]):
                return summary
        return self._excerpt(summary, unread, f"It takes over {MAX_REQUESTS} requests. Use a larger window.")

    async def summarise_in_place(self, ask: Callable[[AnyMessage], Awaitable[AIMessage]]) -> str | None:
        """Ask at the end of the conversation itself, which the provider has cached. None if that gives no summary."""
        try:
            return self._read(await ask(_Question(f"{self._task} {_ONLY_THE_SUMMARY}")))
        except ModelError:
            return None

    @property
    def _task(self) -> str:
        return _SUMMARISE.format(words=int(min(self._length * 0.6, 3000)))

    async def _summary_of(self, text: str) -> str:
        # "none" also rules out the provider's own tools.
        request = Request([SystemMessage(self._task), HumanMessage(text)], tool_choice="none")
        return self._read(await self._ask(request))

    def _read(self, reply: AIMessage) -> str:
        self._usages.append(reply.usage)
        if reply.finish == "length":
            raise ModelError("It was cut off at the output limit. Raise max_tokens.")
        if reply.finish == "refusal" or reply.tool_calls or not reply.content.strip():
            raise ModelError("The model wrote none. Try again, or use another model.")
        return reply.content.strip()

    def _excerpt(self, summary: str, unread: str, failure: str) -> str:
        self.failure = failure
        # Every message gets its share, so that one long one does not push the others out.
        lines = unread.split("\n\n")
        share = _share([text_tokens(line) for line in lines], self._length)
        excerpt = fit("\n".join(fit(line, share) for line in lines), self._length)
        return f"{summary}\n{excerpt}" if summary else excerpt


def fit(text: str, allowance: float) -> str:
    count = text_tokens(text)
    return text if count <= allowance else clip(text, max(int(len(text) * allowance / count), _SHORTEST_CLIP))


def _transcript(messages: Sequence[AnyMessage], allowance: float) -> str:
    """What the user and the model said is whole. Calls and their results share what is left of one request."""
    said = ["" if isinstance(message, ToolMessage) else message.content for message in messages]
    bulk = [_tool_text(message) for message in messages]
    share = _share(list(map(text_tokens, bulk)), allowance - sum(text_tokens(text) + 4 for text in said))
    return "\n\n".join(
        f"{message.role}: {words}{fit(text, share)}"
        for message, words, text in zip(messages, said, bulk, strict=True)
    )


def _tool_text(message: AnyMessage) -> str:
    if isinstance(message, ToolMessage):
        return message.content
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    return "".join(f" [called {call['name']} {msgspec.json.encode(call['args']).decode()}]" for call in calls)


def _share(sizes: list[int], allowance: float) -> float:
    """The size to which the largest must be clipped for all to fit."""
    for count, size in zip(range(len(sizes), 0, -1), sorted(sizes), strict=True):
        if size * count > allowance:
            return max(allowance / count, _SMALLEST_SHARE)
        allowance -= size
    return max(sizes, default=0)


def _opening(text: str, allowance: float) -> str:
    """As much of the start of `text` as fits, up to the end of a line where there is one near."""
    part = text[: int(allowance * 4)]
    if (count := text_tokens(part)) > allowance:
        part = part[: int(len(part) * allowance / count)]
    if len(part) == len(text):
        return text
    return part[: part.rfind("\n", len(part) // 2) + 1] or part or text[:1]
