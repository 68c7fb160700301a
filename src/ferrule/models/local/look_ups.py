"""Brief thoughts that help a small model recover when it has passed a name for an id.

Left alone it gives up, or finds the id and then invents the answer. Opening its own turn with the next step mends that.
Urged on like this, it takes any tool, even one that deletes, so a thought leads only to tools declared read-only.
No thought comes before a first call: there it turns the model away from calls that were right.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ferrule.messages import ToolMessage
from ferrule.models.local.turns import has_failed, only_reads, since_user_spoke
from ferrule.protocols import Request, ToolSpec


class Thought(NamedTuple):
    text: str
    about: str
    """The tool whose call failed."""
    leads_to: Sequence[str]
    """What the model may take after it, in place of its first choice."""


def after_failure(request: Request, chosen: str) -> Thought | None:
    """`chosen` is what the model would do with no thought."""
    results = [message for message in since_user_spoke(request.messages) if isinstance(message, ToolMessage)]
    tried = [result.name for result in results]
    failed = [result.name for result in results if has_failed(result)]
    tools = {tool.name: tool for tool in request.tools}
    # A thought follows only a request's first failure, so that it cannot keep the model trying.
    if len(failed) != 1 or (name := failed[0]) not in tools or len(required := _required(tools[name])) != 1:
        return None
    (needed,) = required

    if not has_failed(results[-1]):
        if chosen in tools or tried.count(name) > 1 or not only_reads(tools[name]):
            return None
        return Thought(f"Now I have the {needed}. I must call {name} again with it.\n", name, [name])
    finders = [
        tool.name
        for tool in request.tools
        if only_reads(tool) and tool.name not in tried and needed not in _required(tool)
    ]
    if not finders or chosen in finders:
        return None
    return Thought(f"That {needed} was wrong. I must look it up with another function.\n", name, finders)


def _required(tool: ToolSpec) -> list[str]:
    return list(tool.parameters.get("required", ()))
