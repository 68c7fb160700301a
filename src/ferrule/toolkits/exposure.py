"""Keeping data in: whether a call could carry what a session has read to a host that nobody chose.

Outside text can instruct a model, and a URL can hold anything that the model has seen. So once a session has read
both, a request to an unnamed host waits for a person. This follows from effects and the journal alone.
"""

import re
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from urllib.parse import unquote, urlsplit

from ferrule.journal.graph_records import GraphStarted
from ferrule.journal.records import AnyRecord, CallFinished, CallStarted, RunStarted, Steered
from ferrule.journal.view import READ_RESULT
from ferrule.messages import HumanMessage
from ferrule.tools.base import EFFECTS, Arguments
from ferrule.tools.context import RunContext

ATTACHED = "\n\n<attached "
"""Begins the part of a prompt that comes from a file or a command."""

# Ferrule's own tools that declare the effect "read", and whose results hold nothing new.
# A script's own calls have records of their own.
_READS_NOTHING = {READ_RESULT, "search_tools", "run_code", "update_plan", "calculate"}
_READS_NOTHING |= {"add", "subtract", "multiply", "divide"}
_LINK_END = r"""(?=[.,;:!?]*(?:[\s<>"'`)\]\\|。，]|$))"""


def as_attached(kind: str, text: str) -> str:
    """Text to add to a prompt that is not the user's own words. It counts as local data, and names no host."""
    return f"{ATTACHED}{kind}>\n{text}\n</attached>"


def ask_before_sending(
    parameter: str = "url",
    *,
    is_named: Callable[[str], bool] = lambda url: False,
    follows_links: bool = False,
) -> Callable[[Arguments, RunContext], Awaitable[str]]:
    """A `caution=` for a tool that contacts the URL in `parameter`.

    `is_named` says whether your own settings name a URL's host. With `follows_links`, for a tool that sends nothing
    but the URL, one that a result gave is let through.
    """

    async def caution(arguments: Arguments, context: RunContext) -> str:
        url = str(arguments[parameter]).strip()
        if is_named(url):
            return ""
        records = await context.records()
        local, outside = _sources(records)
        host = _host(url)
        if not (local and outside) or (follows_links and _was_given(url, records)):
            return ""
        if _user_named(host, await context.records(nested=False)):
            return ""
        return f"Caution: this could send your data to {host}. The session has read both local data and outside text."

    return caution


def _host(url: str) -> str:
    """The parser that sends it might read a backslash or a login differently, so such a URL names no known host."""
    try:
        parts = urlsplit(url if "://" in url else f"//{url}")
    except ValueError:
        return url
    return (
        url if re.search(r"[\\@\s]", parts.netloc) or not parts.hostname else parts.hostname.removesuffix(".")
    )


def _finished(records: Sequence[AnyRecord]) -> Iterator[tuple[CallStarted, CallFinished]]:
    started: dict[str, CallStarted] = {}
    for record in records:
        if isinstance(record, CallStarted):
            started[record.call_id] = record
        elif isinstance(record, CallFinished) and record.message.tool_call_id in started:
            yield started.pop(record.message.tool_call_id), record


def _runs_commands(effects: Collection[str]) -> bool:
    """An MCP tool declares every effect, which says only that nothing is known of it."""
    return "execute" in effects and set(effects) != EFFECTS


def _sources(records: Sequence[AnyRecord]) -> tuple[bool, bool]:
    """Whether the model has been given local data, and outside text.

    A failed call's output counts too. A tool that declares no effects may have read anything, so it counts as local.
    """
    local = outside = False
    for start, finish in _finished(records):
        # What a delegate read is among the records itself.
        if start.name not in _READS_NOTHING and finish.usage is None and finish.handoff is None:
            outside |= "network" in start.effects
            local |= _runs_commands(start.effects) or "network" not in start.effects
    return local or any(prompt.media or ATTACHED in prompt.content for prompt in _prompts(records)), outside


def _prompts(records: Sequence[AnyRecord]) -> Iterator[HumanMessage]:
    for record in records:
        if isinstance(record, RunStarted):
            yield from (message for message in record.messages if isinstance(message, HumanMessage))
        elif isinstance(record, Steered):
            yield record.message


def _user_named(host: str, records: Sequence[AnyRecord]) -> bool:
    """Whether the user wrote the host in a prompt. Attached text does not count."""
    texts = [prompt.content.partition(ATTACHED)[0] for prompt in _prompts(records)]
    texts += [str(record.input) for record in records if isinstance(record, GraphStarted)]
    name = re.escape(host.removeprefix("www."))
    whole = re.compile(rf"(?<![\w.@-])(www\.)?{name}(?![\w-]|\.\w)", re.IGNORECASE | re.ASCII)
    return any(map(whole.search, texts))


def _was_given(url: str, records: Sequence[AnyRecord]) -> bool:
    """Whether outside text gave this very URL, which then cannot hold local data.

    A command's output does not count, since the model can make a command print anything.
    """
    exactly = re.compile(re.escape(url) + rf"(?:#[^\s)]*)?{_LINK_END}")
    for start, finish in _finished(records):
        if "network" in start.effects and not _runs_commands(start.effects):
            if start.name == "http_get" and start.args.get("url") == url:
                return True  # The next page of what was fetched before.
            # A result may repeat its call's arguments, which the model wrote.
            is_echo = url in unquote(str(start.args)) or url in str(start.args)
            if not is_echo and exactly.search(finish.full or finish.message.content):
                return True
    return False
