"""Keeping a long conversation inside the model's window. The journal keeps all of it.

Old tool output goes first. Then the oldest turns give way to a summary: the model's, or an excerpt where the
model fails. Last, oversized results in the newest turn are clipped. A call always stays with its result.
"""

from __future__ import annotations

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from ferrule.agent.run import Run
from ferrule.errors import ModelError
from ferrule.events import ignore
from ferrule.hooks import Hook
from ferrule.journal.records import Compacted
from ferrule.journal.state import State
from ferrule.journal.view import cleared, compacted_view, text_tokens, tokens
from ferrule.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolMessage
from ferrule.protocols import Request
from ferrule.text.safe import clip
from ferrule.usage import Usage

FULL = 0.8
"""The share of the window at which a history is shortened, leaving room for the reply."""
SHORTENED = 0.5
"""The share that it is shortened to. Each change costs the provider's prompt cache, so they should be rare."""

_SUMMARISE = (
    "Summarise this conversation for an assistant that must continue it without seeing it. Keep the user's "
    "goals and preferences, facts, names, paths, decisions, what was already done and what is left. Be brief."
)
_SHORTEST_CLIP = 200


def room(run: Run) -> float | None:
    """How much history fits the window, in our own estimate of tokens. None where no window is known."""
    model = run.config.model
    # Finding a hosted model's window loads a large list, which a history this short does not need.
    is_short = run.state.view_tokens < getattr(model, "least_window", 0) / 4
    window = None if is_short else getattr(model, "context_window", None)
    if not window:
        return run.window
    fixed = _tool_bytes(run) // 4 + (tokens(run.system) if run.system else 0)
    scale = 1.0
    if run.state.measured:
        estimated, counted = run.state.measured
        scale = min(max(counted / (estimated + fixed + 1), 0.8), 3.0)
    fits: float = max(window / scale - fixed, window / 10)
    return min(fits, run.window or fits)


def _tool_bytes(run: Run) -> int:
    if run.sent_tools is run.tools.tools:
        return run.tools.size
    if run.sent_tools is None:
        return 0 if any(isinstance(kit, Hook) for kit in run.config.tools.toolkits) else run.tools.size
    return len(
        msgspec.json.encode([(tool.name, tool.description, tool.parameters) for tool in run.sent_tools])
    )


async def shorten(run: Run, target: float) -> bool:
    """Bring the history down to about `target` tokens. False if nothing more can go."""
    state = run.state
    messages = state.messages
    old = state.cut or Compacted(0, 0)
    newest = _turn_start(messages, len(messages) - 1)
    cut = Compacted(old.start, old.cleared, old.summary)

    size = _size(state, cut)
    index = max(cut.start, cut.cleared)
    while size > target and index < newest:
        size -= tokens(messages[index]) - tokens(cleared(messages[index]))
        index += 1
    cut = replace(cut, cleared=index)

    if size > target and (start := _keep_from(messages, newest, target / 2)) > cut.start:
        dropped = messages[cut.start : start]
        if any(at != state.prompt_index for at in range(cut.start, start)):
            summary, usage = await _summarise(run, cut.summary, dropped, target)
            cut = replace(cut, start=start, summary=summary, usage=usage)

    if _size(state, cut) > target:
        cut = replace(cut, summary=_fit(cut.summary, target / 4))
    limit = int(target * 4)
    while _size(state, cut) > target and limit >= _SHORTEST_CLIP:
        cut, limit = replace(cut, clip=limit), limit // 2

    if _size(state, cut) > target * FULL / SHORTENED:  # Very many results, which can be read one by one.
        cut = replace(cut, cleared=len(messages))

    shorter = _size(state, cut) < state.view_tokens
    if shorter or cut.usage:
        await run.journal.append(cut)
    return shorter


def _size(state: State, cut: Compacted) -> int:
    return sum(map(tokens, compacted_view(state.messages, state.prompt_index, cut)))


def _turn_start(messages: Sequence[AnyMessage], index: int) -> int:
    while index > 0 and isinstance(messages[index], ToolMessage):
        index -= 1
    return index


def _keep_from(messages: Sequence[AnyMessage], newest: int, allowance: float) -> int:
    """The earliest start of a turn from which the rest fits the allowance. The newest turn always stays."""
    start, size = newest, sum(map(tokens, messages[newest:]))
    for index in range(newest - 1, -1, -1):
        size += tokens(cleared(messages[index]))
        if size > allowance:
            break
        if not isinstance(messages[index], ToolMessage):
            start = index
    return start


def _fit(text: str, allowance: float) -> str:
    count = text_tokens(text)
    return text if count <= allowance else clip(text, max(int(len(text) * allowance / count), _SHORTEST_CLIP))


def _transcript(earlier: str, dropped: Sequence[AnyMessage], allowance: float) -> str:
    """Every message gets its share, so that one long result does not push the others out."""
    share = max(allowance / (len(dropped) + 1), 100)
    lines = [f"Summary so far: {_fit(earlier, allowance / 3)}"] if earlier else []
    for message in dropped:
        calls = message.tool_calls if isinstance(message, AIMessage) else []
        made = "".join(f" [called {c['name']} {msgspec.json.encode(c['args']).decode()}]" for c in calls)
        lines.append(f"{message.role}: {_fit(message.content + made, share)}")
    return _fit("\n".join(lines), allowance)


async def _summarise(
    run: Run, earlier: str, dropped: Sequence[AnyMessage], target: float
) -> tuple[str, Usage | None]:
    request = Request([SystemMessage(_SUMMARISE), HumanMessage(_transcript(earlier, dropped, target * 1.2))])
    try:
        reply = await run.generate(request, lambda request: run.config.model.generate(request, ignore))
    except ModelError:
        reply = None
    if reply and reply.content.strip() and reply.finish != "refusal":
        return _fit(reply.content.strip(), target / 4), reply.usage
    return _transcript(earlier, dropped, target / 4), reply.usage if reply else None
