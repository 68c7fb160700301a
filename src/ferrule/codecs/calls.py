"""Tool calls from the fragments that hosts send, however they split, merge, number or repeat them."""

from collections.abc import Container, Sequence
from itertools import pairwise
from typing import Any

import msgspec

from ferrule.codecs.wire import ANY_JSON, LENIENT_JSON, Json, decode, encode, new_id, wire_name
from ferrule.messages import ToolCall
from ferrule.protocols import ToolSpec
from ferrule.text.safe import one_line

CUT_OFF = (
    "Your output was cut off before this call's arguments ended, so the call did not run. "
    "Send it again with shorter arguments, or split the work into several calls."
)
MAX_ARGUMENT_DEPTH = 100

_KNOWN_FIELDS = ("index", "id", "type", "function")


def failed_call(call_id: str | None, name: str, error: str) -> ToolCall:
    return {"id": call_id or new_id(), "name": name, "args": {}, "error": error}


def unreadable_call(written: str, problem: str, tools: Sequence[ToolSpec]) -> ToolCall:
    """A call that the host could not read, so that the model is told and can try again."""
    named = [
        (at, tool.name) for tool in tools if (at := f"{written} {problem}".find(wire_name(tool.name))) >= 0
    ]
    name = min(named, key=lambda found: (found[0], -len(found[1])), default=(0, tools[0].name))[1]
    quoted = f" You wrote: {one_line(written, 400)}" if written else ""
    return failed_call(
        None, name, f"The provider could not read your call, so it did not run: {problem}{quoted}"
    )


def read_call(call_id: str | None, name: str, arguments: Any, *, cut_off: bool = False) -> ToolCall:
    """A call from arguments as an object or as JSON text. `cut_off` says that the reply ended inside it."""
    value = arguments
    try:
        # The second round is for arguments that were encoded twice.
        for _ in range(2):
            if isinstance(value, str):
                value = decode(ANY_JSON, value.encode(errors="replace")) if value.strip() else None
    except (ValueError, RecursionError):
        if cut_off or _is_truncated(arguments):
            return failed_call(call_id, name, CUT_OFF)
    if value is None and cut_off:
        return failed_call(call_id, name, CUT_OFF)
    if not isinstance(value, dict | None):
        sent = one_line(arguments if isinstance(arguments, str) else encode(arguments).decode(), 200)
        error = f"The arguments are not a valid JSON object, so the call did not run. Correct them: {sent}"
        return failed_call(call_id, name, error)
    if _is_too_deep(value):
        error = f"The arguments nest over {MAX_ARGUMENT_DEPTH} levels, so the call did not run. Flatten them."
        return failed_call(call_id, name, error)
    return {"id": call_id or new_id(), "name": name, "args": value or {}}


def _is_truncated(text: str) -> bool:
    try:
        msgspec.json.decode(text.replace("\n", " "))
    except (ValueError, RecursionError) as error:
        return "truncated" in str(error)
    return False


def _is_too_deep(value: Any) -> bool:
    level = [value] if value else []
    for _ in range(MAX_ARGUMENT_DEPTH):
        children = (item.values() if isinstance(item, dict) else item for item in level)
        level = [child for group in children for child in group if isinstance(child, dict | list)]
        if not level:
            return False
    return True


def _split_objects(text: str) -> list[str]:
    """The objects of `{...}{...}`, and any unfinished one at the end. Other text stays whole."""
    pieces, start = [], 0
    text = text.strip()
    while start < len(text):
        if text[start] != "{":
            return [text]
        try:
            end = LENIENT_JSON.raw_decode(text, start)[1]
        except (ValueError, RecursionError):
            end = len(text)
        pieces.append(text[start:end])
        start = end
        while start < len(text) and text[start] in " \t\r\n,":
            start += 1
    return pieces


class _Draft:
    def __init__(self) -> None:
        self.id = ""
        self.name = ""
        self.fragments: list[str] = []
        self.extra: Json = {}

    @property
    def is_complete(self) -> bool:
        if not self.fragments or not self.fragments[-1].rstrip().endswith("}"):
            return False
        return "error" not in read_call(self.id, "", "".join(self.fragments))

    def calls(self, cut_off: bool) -> list[ToolCall]:
        text = "".join(self.fragments)
        calls = [read_call(self.id, self.name, text, cut_off=cut_off)]
        if "error" in calls[0] and text:
            # Some hosts resend all the arguments so far in each chunk. Others run calls together.
            if all(later.startswith(earlier) for earlier, later in pairwise(self.fragments)):
                text = self.fragments[-1]
            pieces = list(dict.fromkeys(_split_objects(text)))
            pieces = [piece for piece in pieces if piece != "{}"] or pieces or [text]
            calls = [
                read_call(None if number else self.id, self.name, piece, cut_off=cut_off)
                for number, piece in enumerate(pieces)
            ]
        if self.extra:
            calls[0]["extra"] = self.extra
        return calls


class CallAssembler:
    """Joins the `tool_calls` of Chat Completions. Neither `index` nor `id` can be trusted alone."""

    def __init__(self, offered: Container[str]) -> None:
        self._offered = offered
        self._drafts: list[_Draft] = []
        self._by_id: dict[str, _Draft] = {}
        self._by_index: dict[Any, _Draft] = {}

    def add(self, delta: Json, *, whole: bool = False) -> None:
        function = delta.get("function") or {}
        call_id, index, name = str(delta.get("id") or ""), delta.get("index"), str(function.get("name") or "")
        text = function.get("arguments")
        if not isinstance(text, str):
            text = "" if text is None else encode(text).decode()
        draft = None if whole else self._continued(call_id, index, name, text)
        if draft is None:
            draft = _Draft()
            self._drafts.append(draft)
        if index is not None:
            self._by_index[index] = draft
        if call_id:
            self._by_id[call_id] = draft
            draft.id = draft.id or call_id
        if name:
            draft.name = name if name.startswith(draft.name) else draft.name + name
        if text and (draft.fragments or text.strip()):
            draft.fragments.append(text)
        for key, value in delta.items():
            if key not in _KNOWN_FIELDS and value is not None:
                draft.extra[key] = value

    def _continued(self, call_id: str, index: Any, name: str, text: str) -> _Draft | None:
        """The call that a delta continues, or None where it opens one."""
        if not self._drafts:
            return None
        at_index = self._by_index.get(index)
        same_id = at_index if at_index and call_id and at_index.id == call_id else self._by_id.get(call_id)
        draft = same_id or at_index or self._drafts[-1]
        new_index = index is not None and at_index is None
        other_id = bool(call_id and draft.id) and same_id is None
        if text and text.lstrip()[:1] != "{" and not (name and (other_id or new_index) and draft.is_complete):
            # The middle of some arguments, unless it is another tool's call that is not even an object.
            return None if name and draft.name and name != draft.name and draft.fragments else draft
        if not name:
            # An opening whose name is still to come.
            opens = (other_id and (new_index or draft.is_complete)) or (new_index and draft.is_complete)
            return None if opens and not same_id else draft
        if other_id:
            return None
        if not draft.name:
            return None if new_index and not same_id else draft
        if name != draft.name:
            joined = name if name.startswith(draft.name) else draft.name + name
            is_piece = joined in self._offered or draft.name not in self._offered
            return draft if is_piece and not new_index and not draft.fragments else None
        if new_index:
            return draft if same_id and text and not draft.is_complete else None
        return None if text and not same_id and draft.is_complete else draft

    def finish(self, *, cut_off: bool) -> list[ToolCall]:
        if not self._drafts:
            return []
        distinct: dict[object, _Draft] = {}
        for draft in self._drafts:
            # Some hosts send a call once more, under its id but at another index.
            key = (draft.id, draft.name, "".join(draft.fragments)) if draft.id else draft
            if draft.name or draft.fragments:
                distinct.setdefault(key, draft)
        drafts = list(distinct.values())
        return [call for draft in drafts for call in draft.calls(cut_off and draft is drafts[-1])]
