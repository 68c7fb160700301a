"""A hook that limits the history by count."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from ferrule.errors import ConfigError
from ferrule.hooks import Hook
from ferrule.journal.state import State
from ferrule.messages import AIMessage, AnyMessage, Instructions, SystemMessage, ToolMessage, is_from_user
from ferrule.protocols import Request
from ferrule.tools.context import RunContext

_TOO_FEW_TO_HALVE = 10


class KeepLast(Hook):
    """Send at most the last `count` messages. The journal keeps all of them.

    Old messages leave in blocks, down to half of `count` but not below 10, so that the provider's prompt cache
    holds in between. The system message, the user's newest message and the turn in hand always go, and a call
    goes with all its results or not at all.
    """

    def __init__(self, count: int) -> None:
        if not isinstance(count, int) or count < 1:
            raise ConfigError(f"KeepLast needs a count of 1 or more, not {count!r}.")
        self.count = count
        self._block = max(count - max(count // 2, _TOO_FEW_TO_HALVE), 1)

    def start(self, messages: Sequence[AnyMessage], first: int = 0, unread: int = 0) -> int:
        """Where the kept messages begin. The history itself begins at `first`, after `unread` more."""
        excess = len(messages) - first - self.count
        if excess <= 0:
            return first
        newest = len(messages) - 1
        while newest > first and isinstance(messages[newest], Instructions):
            newest -= 1
        start = min(first + excess + -(excess + unread) % self._block, newest)
        while start < newest and isinstance(messages[start], ToolMessage):
            start += 1
        while start > first and isinstance(messages[start], ToolMessage):
            start -= 1
        # Rather than open with the end of an exchange, begin at the next one if that is near.
        near = range(start, min(start + (2 if self._block > 1 else self.count), len(messages)))
        return next((at for at in near if is_from_user(messages[at])), start)

    def reach(self, messages: Sequence[AnyMessage]) -> int:
        """How far back this request or a later one can go, counted in messages from the end."""
        starts = range(len(messages) - self.count - 1, -1, -1)
        return len(messages) - next((at for at in starts if is_from_user(messages[at])), 0)

    async def around_model(
        self, request: Request, context: RunContext, proceed: Callable[[Request], Awaitable[AIMessage]]
    ) -> AIMessage:
        messages = request.messages
        first = next((at for at, one in enumerate(messages) if not isinstance(one, SystemMessage)), 0)
        start = self.start(messages, first, _unread(context))
        if start == first:
            return await proceed(request)
        opener = [] if is_from_user(messages[start]) else self._opener(request, start)
        return await proceed(replace(request, messages=[*messages[:first], *opener, *messages[start:]]))

    def _opener(self, request: Request, start: int) -> list[AnyMessage]:
        """What the user last said before `start`. Providers want a conversation to open with the user."""
        messages = request.messages
        # In a long run it lies far back, so the search stops at the cut before this one.
        earlier_cut, opener = request.memo.get(self, (None, []))
        for at in range(start, -1, -1):
            if (message := messages[at]) is earlier_cut:
                break
            if is_from_user(message):
                opener = [message]
                break
        request.memo[self] = messages[start], opener
        return list(opener)


def _unread(context: RunContext) -> int:
    state = getattr(context.run, "state", None)
    return state.view_skipped if isinstance(state, State) else 0


def kept_by(hooks: Sequence[Hook], state: State) -> int:
    """Where the part of the view begins that any `KeepLast` among `hooks` lets through."""
    keepers = (hook for hook in hooks if isinstance(hook, KeepLast))
    return max((hook.start(state.view, 0, state.view_skipped) for hook in keepers), default=0)
