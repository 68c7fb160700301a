"""Whether the conversation supports an argument. A small model fills in what nobody asked for."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from ferrule.messages import ToolCall
from ferrule.protocols import ToolSpec
from ferrule.tools.schema import Schema

_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_SCALES = {
    "k": 1e3,
    "thousand": 1e3,
    "万": 1e4,
    "m": 1e6,
    "million": 1e6,
    "亿": 1e8,
    "bn": 1e9,
    "billion": 1e9,
}
# Without the look-behind, a long run of digits would be searched again from each of them.
_SCALED = re.compile(rf"(?<!\d)({_NUMBER.pattern}) ?({'|'.join(_SCALES)})(?![a-z])")
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u3040-\u9fff]|\d+|[^\W\d_\u3040-\u9fff]+")
_SPELLED = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
# A stem this long makes "monthly" meet "months".
_STEM = 4
_NON_LATIN = re.compile(r"[^\W\x00-\u024f\u1e00-\u1eff]+(?: [^\W\x00-\u024f\u1e00-\u1eff]+)*")
# Unlike a ticker, a code or a path.
_ENGLISH = re.compile(r"[A-Za-z][a-z']+(?:,? [A-Za-z][a-z']+)*")
_RESULT = r"(?:that|it|the (?:result|answer|total|sum|difference|product|quotient))"
_BACK_REFERENCE = re.compile(
    rf"\b{_RESULT} (?:by|to|from) -?\d|\d (?:by|to|from) {_RESULT}\b|结果", re.IGNORECASE
)
_TOKEN = re.compile(r"[\w./@:~-]+", re.ASCII)
_IDENTIFYING = re.compile(r"\w\w[.@][a-z]|[A-Za-z]-?\d{3}|\d{5}")
_FILLERS = {"a", "an", "and", "at", "by", "for", "from", "in", "is", "of", "on", "the", "to", "with"}
_LOOK_UP_VERBS = {"fetch", "find", "get", "list", "locate", "look", "lookup", "read", "retrieve", "search"}
MAX_QUOTED_REQUEST = 300
MAX_QUOTE = 24


def stems(text: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return {word[:_STEM] for word in _WORD.findall(spaced.lower())}


def _spelled_numbers(text: str) -> list[float]:
    return [float(_SPELLED.index(word)) for word in _WORD.findall(text.lower()) if word in _SPELLED]


def refers_to_result(request: str) -> bool:
    return bool(_BACK_REFERENCE.search(request))


def identifiers(text: str) -> set[str]:
    """File names, addresses and order numbers: what a model cannot know about without a tool."""
    return {token.rstrip(".:") for token in _TOKEN.findall(text) if _IDENTIFYING.search(token)}


def passes_identifier(call: ToolCall, request: str) -> bool:
    given = " ".join(value for value in call["args"].values() if isinstance(value, str))
    return any(identifier in given for identifier in identifiers(request))


def is_latin(text: str) -> bool:
    return not _NON_LATIN.search(text)


class Evidence:
    def __init__(self, text: str) -> None:
        self._identifiers = identifiers(text)
        self._stems = stems(text)
        self._numbers = Counter(map(float, _NUMBER.findall(text)))
        self._numbers |= Counter(map(float, _NUMBER.findall(text.replace(",", ""))))
        self._numbers.update(_spelled_numbers(text))
        self._numbers.update(round(float(n) * _SCALES[unit], 3) for n, unit in _SCALED.findall(text.lower()))

    def mentions(self, number: float) -> int:
        # A percentage may be passed as a fraction.
        return self._numbers[abs(number)] or self._numbers[round(abs(number) * 100, 9)]

    def supports(self, value: Any) -> bool:
        if isinstance(value, bool):
            return True
        if isinstance(value, int | float):
            return self.mentions(value) > 0
        if isinstance(value, str):
            return bool((stems(value) - _FILLERS or stems(value)) & self._stems)
        if isinstance(value, dict):
            value = list(value.values())
        return isinstance(value, list) and 2 * sum(map(self.supports, value)) >= len(value) > 0

    def inventions(self, arguments: dict[str, Any], schema: Schema) -> list[str]:
        return [
            name
            for name, value in arguments.items()
            if not (_is_choice(schema, name) or self.supports(value))
        ]

    def without_inventions(self, arguments: dict[str, Any], schema: Schema) -> dict[str, Any]:
        """Leave out the optional arguments that have no support, so that the tool's defaults apply."""

        def is_wanted(name: str, value: Any) -> bool:
            if name in schema.get("required", ()) or _is_choice(schema, name):
                return True
            return bool(stems(name) & self._stems) if isinstance(value, bool) else self.supports(value)

        return {
            name: self._without_invented_folder(value) if isinstance(value, str) else value
            for name, value in arguments.items()
            if is_wanted(name, value)
        }

    def _without_invented_folder(self, value: str) -> str:
        """Told of notes.txt, the model asks for /home/user/notes.txt."""
        folder, _, name = value.rpartition("/")
        is_path = name in self._identifiers and "//" not in value and _TOKEN.fullmatch(folder)
        is_invented = is_path and value not in self._identifiers and not self.supports(folder)
        return name if is_invented else value


class Unserved:
    """The words and numbers of a request that the calls made so far do not account for."""

    def __init__(self, request: str, tools: Sequence[ToolSpec], calls: Sequence[ToolCall]) -> None:
        values = " ".join(str(call["args"]) for call in calls)
        served = " ".join([values, *(f"{tool.name} {tool.description}" for tool in tools)])
        # The first word is the verb that the first call served, whichever tool that was.
        rest = request.strip().partition(" ")[2]
        self.stems = {stem for stem in stems(rest) - stems(served) if len(stem) > 2}
        used = Evidence(values)
        numbers = map(float, _NUMBER.findall(request.replace(",", "")))
        self.numbers = {n for n in numbers if not (used.mentions(n) or used.mentions(round(n / 100, 9)))}
        self.spelled_numbers = {n for n in _spelled_numbers(request) if n > 2 and not used.mentions(n)}
        """One and two are seldom values, as in "add two numbers"."""


def _is_choice(schema: Schema, name: str) -> bool:
    """The user's words for one of a set of choices need not be the tool's."""
    field = schema.get("properties", {}).get(name)
    return isinstance(field, dict) and ("enum" in field or "const" in field)


def is_named(tool: ToolSpec, request: str) -> bool:
    """Whether the request holds most of the words of the tool's name."""
    words = stems(tool.name) - _FILLERS - {verb[:_STEM] for verb in (*_LOOK_UP_VERBS, "calculate")}
    return 2 * len(words & stems(request)) > len(words)


def changes_things(tool: ToolSpec) -> bool:
    """Such a tool is not brought in on a guess, and its arguments are not held to a result."""
    return bool({"write", "execute"} & {*getattr(tool, "effects", ())})


def looks_up(tool: ToolSpec) -> bool:
    """Whether it is declared or named so, and may therefore be called though the model did not choose it."""
    words = re.findall("[A-Z]?[a-z]+", tool.name.rpartition(".")[2])
    is_named_so = bool(words) and words[0].lower() in _LOOK_UP_VERBS and not changes_things(tool)
    return is_named_so or getattr(tool, "read_only", False)


def yields(tool: ToolSpec, parameter: str) -> bool:
    """Whether `tool` speaks of `parameter` without taking it, as a tool that looks it up would."""
    wanted = {stem for stem in stems(parameter) if len(stem) > 1}
    taken = tool.parameters.get("properties", {})
    return bool(wanted) and parameter not in taken and wanted <= stems(f"{tool.name} {tool.description}")


class _Spec(NamedTuple):
    name: str
    description: str
    parameters: Schema


def held_to(tool: ToolSpec, choices: dict[str, list[Any]]) -> ToolSpec:
    """The tool again, with only these values allowed for these parameters."""
    fields = dict(tool.parameters.get("properties", {}))
    for name, values in choices.items():
        fields[name] = {**(fields[name] if isinstance(fields.get(name), dict) else {}), "enum": values}
    return _Spec(tool.name, tool.description, {**tool.parameters, "properties": fields})


def untranslated(calls: list[ToolCall], tools: Sequence[ToolSpec], request: str) -> list[ToolSpec]:
    """The tools again, with each parameter that was put into English held to a quotation of the request.

    This applies only to a tool that is not described in English either. The list is empty if none is changed.
    """
    runs = _NON_LATIN.findall(request[-MAX_QUOTED_REQUEST:])
    quotes = {
        run[n : n + size].strip() for run in runs for n in range(len(run)) for size in range(1, MAX_QUOTE)
    }
    asked = Evidence(request)
    stricter: dict[str, ToolSpec] = {}
    for tool in tools:
        translated = {
            name: sorted(quotes - {""})
            for call in calls
            if call["name"] == tool.name and quotes and _NON_LATIN.search(tool.description)
            for name, value in call["args"].items()
            if isinstance(value, str) and _ENGLISH.fullmatch(value) and not asked.supports(value)
            if name in tool.parameters.get("required", ()) and not _is_choice(tool.parameters, name)
        }
        if translated:
            stricter[tool.name] = held_to(tool, translated)
    return [stricter.get(tool.name, tool) for tool in tools] if stricter else []
