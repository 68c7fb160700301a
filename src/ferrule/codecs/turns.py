"""A history in which the user has a turn before each of the assistant's, as when one agent follows another."""

from dataclasses import replace
from operator import attrgetter

from ferrule.messages import AnyMessage, HumanMessage
from ferrule.protocols import Request

_BEGIN = HumanMessage("Begin.")
_CONTINUE = HumanMessage("Continue.")
_role = attrgetter("role")


def with_user_turns(request: Request) -> Request:
    """Claude and Mistral refuse a history that ends with the assistant, and other hosts go on with that message.

    The added turn keeps its place once a reply follows it, because caches and signed reasoning depend on the prefix.
    """
    # Searching the roles as text spares a long history a loop at each step. Its two ends count as the assistant's.
    roles = "".join(map(_role, request.messages)).replace("system", "")
    if "assistantassistant" not in f"assistant{roles}assistant":
        return request
    messages: list[AnyMessage] = []
    last = ""
    for message in request.messages:
        if message.role == "assistant" and last in ("", "assistant"):
            messages.append(_CONTINUE if last else _BEGIN)
        messages.append(message)
        if message.role != "system":
            last = message.role
    if last == "assistant":
        messages.append(_CONTINUE)
    return request if len(messages) == len(request.messages) else replace(request, messages=messages)
