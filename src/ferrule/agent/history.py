"""A hook that limits the history by count."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from ferrule.errors import ConfigError
from ferrule.hooks import Hook
from ferrule.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from ferrule.protocols import Request
from ferrule.tools.context import RunContext


class KeepLast(Hook):
    """Send about the last `count` messages. The journal keeps all of them.

    The system message, the user's newest message and the turn in hand always go, and a call goes with all
    its results or not at all.
    """

    def __init__(self, count: int) -> None:
        if not isinstance(count, int) or count < 1:
            raise ConfigError(f"KeepLast needs a count of 1 or more, not {count!r}.")
        self.count = count

    async def around_model(
        self, request: Request, context: RunContext, proceed: Callable[[Request], Awaitable[AIMessage]]
    ) -> AIMessage:
        messages = request.messages
        turns = [at for at, message in enumerate(messages) if not isinstance(message, ToolMessage)]
        start = next((at for at in turns if at >= len(messages) - self.count), turns[-1])
        asked = [at for at in turns if isinstance(messages[at], HumanMessage)]
        # Providers want a conversation to open with the user.
        opener = max((at for at in asked if at <= start), default=start)
        if asked and asked[-1] > start:
            opener = start = next(at for at in asked if at >= start)
        kept = [
            m for at, m in enumerate(messages) if at >= start or at == opener or isinstance(m, SystemMessage)
        ]
        return await proceed(replace(request, messages=kept))
