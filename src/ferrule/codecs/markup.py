"""What open models write into their text when the server does not parse it: calls, and leading thoughts.

Calls come as Hermes `<tool_call>{"name": ..., "arguments": ...}</tool_call>` or as Qwen
`<function=NAME><parameter=KEY>VALUE</parameter></function>`.
"""

import re
from collections.abc import Mapping
from typing import Any

from ferrule.codecs.calls import CUT_OFF, failed_call, read_call
from ferrule.codecs.wire import ANY_JSON, LENIENT_JSON, Json, decode, encode
from ferrule.messages import ToolCall
from ferrule.protocols import ToolSpec

MAX_MARKUP_CALLS = 256

_OPENERS = ("<tool_call>", "<function=")
_LANDMARK = re.compile(
    r"^[ \t]*(?P<fence>`{3,}(?=[^`\n]*$)|~{3,})|`[^`\n]+`"
    r"|(?:<tool_call>\s*)?<function=(?P<function>[^<>\s]{1,200})>|(?P<hermes><tool_call>)\s*(?=\{)",
    re.MULTILINE,
)
_PARAMETER = re.compile(
    r"<parameter=([^<>\n]+)>\n?(.*?)(?:\n?</parameter>|\n?(?=<parameter=)|\n?\Z)", re.DOTALL
)
_NAME = re.compile(r'"name"\s*:\s*"([^"]+)"')
_CLOSER = re.compile(r"\s*(?:</tool_call>\s*)?")


def extract_calls(text: str, tools: Mapping[str, ToolSpec]) -> tuple[str, list[ToolCall]]:
    """`text` without its calls, and the calls. Code, and names that are not keys of `tools`, stay text."""
    kept: list[str] = []
    calls: list[ToolCall] = []
    fence = ""
    position = start = tries = 0
    while tries < MAX_MARKUP_CALLS and (found := _LANDMARK.search(text, position)):
        position = found.end()
        if mark := found["fence"]:
            fence = "" if fence and mark.startswith(fence) else fence or mark
        elif not fence and (found["function"] or found["hermes"]):
            tries += 1
            if found["hermes"]:
                call, end = _read_hermes(text, position)
            else:
                call, end = _read_function(text, position, found["function"], tools)
            if call["name"] in tools:
                calls.append(call)
                kept.append(text[start : found.start()])
                closer = _CLOSER.match(text, end)
                position = start = closer.end() if closer else end
    return "".join(kept) + text[start:], calls


def _read_hermes(text: str, start: int) -> tuple[ToolCall, int]:
    try:
        value, end = LENIENT_JSON.raw_decode(text, start)
        arguments = value.get("arguments", value.get("parameters"))
        as_text = arguments if isinstance(arguments, str) else encode(arguments).decode()
        return read_call(None, str(value.get("name")), as_text), end
    except (ValueError, RecursionError):
        end = text.find("</tool_call>", start)
        body = text[start:] if end < 0 else text[start:end]
        name = _NAME.search(body)
        return read_call(None, name[1] if name else "", body, cut_off=end < 0), start + len(body)


def _read_function(text: str, start: int, name: str, tools: Mapping[str, ToolSpec]) -> tuple[ToolCall, int]:
    end = text.find("</function>", start)
    if end < 0 or name not in tools:
        return failed_call(None, name, CUT_OFF), len(text)
    body = text[start:end].strip()
    fields = tools[name].parameters.get("properties", {})
    arguments = {key: _typed(value, fields.get(key)) for key, value in _PARAMETER.findall(body)}
    return read_call(None, name, arguments if body.startswith("<parameter=") else body), end + len(
        "</function>"
    )


def _typed(value: str, schema: Json | bool | None) -> Any:
    """Values have no quotes in this markup, so only the schema tells "7" from 7."""
    options = [schema, *schema.get("anyOf", ())] if isinstance(schema, dict) else []
    if any(isinstance(option, dict) and "string" in option.get("type", "") for option in options):
        return value
    literal = {"True": "true", "False": "false", "None": "null"}.get(value.strip(), value)
    try:
        return decode(ANY_JSON, literal.encode())
    except (ValueError, RecursionError):
        return value


class MarkupFilter:
    """`extract_calls` for a stream: text passes until a call may begin, and the rest waits for the end."""

    def __init__(self, tools: Mapping[str, ToolSpec]) -> None:
        self._tools = tools
        self._all: list[str] = []
        self._maybe = ""
        self._held: list[str] = []

    def feed(self, text: str) -> str:
        """The text that may be shown now."""
        self._all.append(text)
        if self._held:
            self._held.append(text)
            return ""
        if not self._maybe and "<" not in text:
            return text
        text, self._maybe = self._maybe + text, ""
        if starts := [text.find(opener) for opener in _OPENERS if opener in text]:
            self._held.append(text[min(starts) :])
            return text[: min(starts)]
        last = text.rfind("<")
        if last >= 0 and any(opener.startswith(text[last:]) for opener in _OPENERS):
            text, self._maybe = text[:last], text[last:]
        return text

    def finish(self) -> tuple[str, list[ToolCall]]:
        """The text that is still to be shown, and the calls."""
        if not self._held:
            return self._maybe, []
        whole = "".join(self._all)
        text, calls = extract_calls(whole, self._tools)
        return text[len(whole) - sum(map(len, self._held)) :], calls


def opens_in_thought(text: str) -> bool:
    """Whether `text` closes a `<think>` that it never opened. One in code, quotes or mid-sentence is only named."""
    before, closer, after = text.partition("</think>")
    if (
        not closer
        or "<think>" in before
        or before.count("```") % 2
        or before.rpartition("\n")[2].count("`") % 2
    ):
        return False
    if before.lstrip().startswith(("{", "[")):
        return False
    return before[-1:] in ("", "\n", ".", "!", "?", "。") or after.startswith("\n")


class ThinkFilter:
    """Parts a leading `<think>...</think>` from the answer, in a stream."""

    def __init__(self) -> None:
        self.passing = False
        """The answer has begun, so later text need not come here."""
        self.found = False
        self._thinking = False
        self._pending = ""

    def feed(self, text: str) -> tuple[str, str]:
        """The reasoning and the answer that may be shown now."""
        text, self._pending = self._pending + text, ""
        thought = ""
        if not self.found:
            start = text.lstrip()
            if not start.startswith("<think>"):
                self.passing = len(text) > 200 or not "<think>".startswith(start)
                self._pending = "" if self.passing else text
                return "", text if self.passing else ""
            self.found = self._thinking = True
            text = start.removeprefix("<think>")
        if self._thinking:
            thought, closed, text = text.partition("</think>")
            self._thinking = not closed
            last = thought.rfind("<")
            if not closed and last >= 0 and "</think>".startswith(thought[last:]):
                thought, self._pending = thought[:last], thought[last:]
        text = text.lstrip()
        self.passing = bool(text)
        return thought, text

    def finish(self) -> tuple[str, str]:
        return (self._pending, "") if self._thinking else ("", self._pending)
