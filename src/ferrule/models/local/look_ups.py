"""Brief thoughts that have a small model look a value up, where it would pass a name for an id or invent one.

The model does not hesitate over such a call, and an example in the prompt seldom changes it. Opening its own turn
with what the tool needs does. Urged on like this, a model takes any tool, even one that deletes, and it cannot tell
which those are. So a thought leads only to tools that are declared read-only.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from ferrule.events import ignore
from ferrule.messages import ToolMessage, is_from_user
from ferrule.models.local import grammar
from ferrule.models.local.engine import Engine
from ferrule.models.local.turns import has_failed
from ferrule.protocols import Request, ToolSpec
from ferrule.tools.base import Tool

_MOST_TOKENS = 10


class Thought(NamedTuple):
    text: str
    about: str
    """The tool that needs a value."""
    leads_to: Sequence[str]
    """What the model may take after it, in place of its first choice."""


async def think(engine: Engine, request: Request, prompt: str, chosen: str) -> Thought | None:
    """`prompt` ends where the model's turn begins, and `chosen` is what it would do with no thought."""
    recent = takewhile(lambda message: not is_from_user(message), reversed(request.messages))
    results = [message for message in recent if isinstance(message, ToolMessage)][::-1]
    tried = [result.name for result in results]
    failed = [result.name for result in results if has_failed(result)]
    tools = {tool.name: tool for tool in request.tools}
    # A thought follows only a request's first failure, so that it cannot keep the model trying.
    needy = tools.get(chosen if not results else failed[0] if len(failed) == 1 else "")
    if needy is None or len(required := _required(needy)) != 1:
        return None
    name, needed = engine.process.metadata.defuse([needy.name, *required])

    if results and not has_failed(results[-1]):
        if chosen in tools or tried.count(needy.name) > 1 or not _only_reads(needy):
            return None
        return Thought(
            f"Now I have the {needed}. I must call {name} again with it.\n", needy.name, [needy.name]
        )
    finders = [
        tool.name
        for tool in request.tools
        if _only_reads(tool) and tool.name not in tried and required[0] not in _required(tool)
    ]
    if not finders or chosen in finders:
        return None
    if results:
        return Thought(
            f"That {needed} was wrong. I must look it up with another function.\n", needy.name, finders
        )
    text = f"The function {name} needs the {needed}. The user gave me the"
    given = await engine.complete(
        prompt + text, ignore, grammar=grammar.CLAUSE, temperature=0, n_predict=_MOST_TOKENS, billed=False
    )
    text += f"{given.rstrip('.,')}. If that is not the {needed}, I must look it up first.\n"
    return Thought(text, needy.name, finders)


def _required(tool: ToolSpec) -> list[str]:
    return list(tool.parameters.get("required", ()))


def _only_reads(tool: ToolSpec) -> bool:
    return isinstance(tool, Tool) and tool.read_only
