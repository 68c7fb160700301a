"""The one reader of a user's YAML or JSON file.

Values are built from the parser's events, so no tag can construct an object and every limit applies before the
work is done. Scalars follow YAML 1.2 and keys are always text: `no`, `2024-05-01`, `12:30` and `010` stay as written.
"""

import copy
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ferrule.errors import ConfigError
from ferrule.text.decoding import decode_text, encoding_of
from ferrule.text.safe import one_line

MAX_BYTES = 10 * 1024 * 1024
MAX_DEPTH = 100
MAX_VALUES = 500_000
"""This and `MAX_BYTES` also count what aliases stand for."""

Step = str | int

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})")
_DECIMAL = re.compile(r"[-+]?((0|[1-9][0-9]{0,99})(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{}\n]|[^\s,:\[\]{}"]+')
_ODD_SPACE = re.compile(r"(?m)^[ -]*+(?:[\xa0\u3000][ \xa0\u3000]*+(?:- |[\w.-]+:)|[a-z_]+:\xa0)")
_TAGS = {
    None,
    "!",
    *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")),
}


@dataclass(slots=True)
class _Place:
    line: int
    spelling: str | None = None
    inside: dict[Step, "_Place"] = field(default_factory=dict)


@dataclass(frozen=True)
class DataFile:
    """A file's content. A `path` is the keys and list positions that lead to a value."""

    name: str
    value: Any
    """Dicts with text keys, lists, text, numbers, booleans and None. An empty file gives None."""
    _root: _Place = field(repr=False)

    def line(self, *path: Step) -> int:
        """The line of a key or item or, when there is none, of the nearest one around it."""
        place = self._root
        for step in path:
            if step not in place.inside:
                break
            place = place.inside[step]
        return place.line

    def spelling(self, *path: Step) -> str | None:
        """A scalar as it was written, for a reader that wants text: "1.10" where `value` has 1.1."""
        place = self._root
        for step in path:
            if step not in place.inside:
                return None
            place = place.inside[step]
        return place.spelling

    def error(self, message: str, *path: Step) -> ConfigError:
        return _error(self.name, self.line(*path), message)


def read_datafile(path: str | os.PathLike[str]) -> DataFile:
    name = os.fspath(path)
    try:
        with open(os.path.expanduser(name), "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"Cannot read {name}: {getattr(error, 'strerror', error)}. Check the path."
        ) from error
    return parse_datafile(data, name)


def parse_datafile(data: bytes | str, name: str = "The text") -> DataFile:
    """`name` goes into errors. If it ends in .json, YAML is not tried."""
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{name} is larger than {MAX_BYTES >> 20} MB. Check that it is the right file.")
    if isinstance(data, bytes):
        if (encoding := encoding_of(data)) is None:
            raise ConfigError(f"{name} is not a text file. Save it as plain YAML or JSON.")
        data = decode_text(data, encoding)
    text = re.sub("\r\n?", "\n", data)
    if text.lstrip().startswith("```"):
        raise ConfigError(f"{name} starts with a Markdown fence. Remove the lines that start with ```.")
    builder = _Builder(name, _json_events(text) if _is_json(text, name) else _yaml_events(text, name))
    return DataFile(name, *builder.document())


def _error(name: str, line: int, message: str) -> ConfigError:
    return ConfigError(f"{name}, line {line}: {message}")


class _Event(NamedTuple):
    kind: str
    """One of: scalar, alias, {, [, end."""
    line: int
    value: Any = None
    spelling: str = ""
    anchor: str | None = None


def _is_json(text: str, name: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError) as error:
        if not name.lower().endswith(".json") or not text.strip():
            return False
        if isinstance(error, json.JSONDecodeError):
            advice = "Correct it; JSON needs straight double quotes, and has no comments or trailing commas."
            raise _error(name, error.lineno, f"This is not valid JSON ({error.msg}). {advice}") from None
        raise ConfigError(f"{name} is nested too deeply or has too long a number. Simplify it.") from None
    return True


def _json_events(text: str) -> Iterator[_Event]:
    """For valid JSON, some of which a YAML parser refuses: tabs, surrogate pairs and long keys."""
    line = 1
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            line += 1
        elif token in "{[]}":
            yield _Event(token if token in "{[" else "end", line)
        else:
            value = token if token in ("NaN", "Infinity", "-Infinity") else json.loads(token)
            yield _Event("scalar", line, value, value if isinstance(value, str) else token)


def _yaml_events(text: str, name: str) -> Iterator[_Event]:
    import yaml

    if found := yaml.reader.Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise _error(name, line, f"YAML does not allow the character U+{ord(found[0]):04X}. Remove it.")
    # Text copied from a web page is indented with no-break spaces, which YAML would read as part of a key.
    if found := _ODD_SPACE.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise _error(name, line, "The line is laid out with no-break or wide spaces. Use ordinary spaces.")
    try:
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            line, tag = event.start_mark.line + 1 if event.start_mark else 1, getattr(event, "tag", None)
            if tag not in _TAGS:
                raise _error(
                    name, line, f"The tag {tag!r} is not read. Remove it, or put the text in quotes."
                )
            if isinstance(event, yaml.ScalarEvent):
                is_text = tag.endswith(("!", "str")) if tag else event.style
                value = event.value if is_text else _plain(event.value)
                yield _Event("scalar", line, value, event.value, event.anchor)
            elif isinstance(event, yaml.AliasEvent):
                yield _Event("alias", line, anchor=event.anchor)
            elif isinstance(event, yaml.CollectionStartEvent):
                yield _Event(
                    "{" if isinstance(event, yaml.MappingStartEvent) else "[", line, anchor=event.anchor
                )
            elif isinstance(event, yaml.CollectionEndEvent):
                yield _Event("end", line)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        start = error.context_mark.line + 1 if error.context_mark else line
        tabbed = re.match(" *\t", [*text.split("\n"), ""][line - 1])
        advice = (
            "Indent with spaces, not tabs."
            if tabbed
            else "Check the indentation, and put text with : or # in quotes."
        )
        within = f", {error.context} from line {start}" if error.context and start != line else ""
        # Not chained: the parser's own message quotes the line, which may hold a key.
        raise _error(name, line, f"This is not valid YAML ({error.problem}{within}). {advice}") from None


def _plain(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _DECIMAL.fullmatch(text) else text


class _Anchor(NamedTuple):
    value: Any
    place: _Place
    values: int
    characters: int
    height: int


class _Builder:
    def __init__(self, name: str, events: Iterator[_Event]) -> None:
        self.name, self.events = name, events
        self.anchors: dict[str | None, _Anchor] = {}
        self.values = self.characters = self.deepest = 0

    def document(self) -> tuple[Any, _Place]:
        value, place = None, _Place(1)
        for event in self.events:
            if event.kind == "scalar" and not event.spelling:
                continue  # What a stray --- leaves.
            if value is not None:
                raise _error(
                    self.name, event.line, "A second document starts here. Remove the --- before it."
                )
            value, place = self.node(event, 0)
        return value, place

    def node(self, event: _Event, depth: int) -> tuple[Any, _Place]:
        if event.kind == "alias":
            return self.alias(event, depth)
        values, characters, deepest = self.values, self.characters, self.deepest
        self.deepest = 0
        self.count(event.line, 1, len(event.spelling), depth)
        place = _Place(event.line, event.spelling if event.kind == "scalar" else None)
        value = event.value
        if event.kind == "{":
            value = self.mapping(place, depth + 1)
        elif event.kind == "[":
            value = []
            while (item := next(self.events)).kind != "end":
                inner, place.inside[len(value)] = self.node(item, depth + 1)
                value.append(inner)
        if event.anchor:
            size = (self.values - values, self.characters - characters, self.deepest - depth)
            self.anchors[event.anchor] = _Anchor(value, place, *size)
        self.deepest = max(deepest, self.deepest)
        return value, place

    def mapping(self, place: _Place, depth: int) -> dict[str, Any]:
        table: dict[str, Any] = {}
        lines: dict[str, int] = {}
        while (event := next(self.events)).kind != "end":
            key = self.node(event, depth)[1].spelling
            if key is None:
                raise _error(
                    self.name, event.line, "A key must be text. Put text that starts with {{ in quotes."
                )
            if key in lines:
                message = f"The key {one_line(key)!r} is already on line {lines[key]}. Keep one of them."
                raise _error(self.name, event.line, message)
            lines[key] = event.line
            value, inner = self.node(next(self.events), depth)
            bases = (
                list(zip(value, inner.inside.values(), strict=True))
                if isinstance(value, list)
                else [(value, inner)]
            )
            if key == "<<" and self.anchors and all(isinstance(base, dict) for base, _ in bases):
                for base, base_place in bases:
                    for name in [name for name in base if name not in table]:
                        table[name], place.inside[name] = base[name], base_place.inside[name]
            else:
                table[key], place.inside[key] = value, _Place(event.line, inner.spelling, inner.inside)
        return table

    def alias(self, event: _Event, depth: int) -> tuple[Any, _Place]:
        if (anchor := self.anchors.get(event.anchor)) is None:
            message = (
                f"No complete &{event.anchor} comes before *{event.anchor}. If it is text, put it in quotes."
            )
            raise _error(self.name, event.line, message)
        self.count(event.line, anchor.values, anchor.characters, depth + anchor.height)
        return copy.deepcopy(anchor.value), _Place(event.line, anchor.place.spelling, anchor.place.inside)

    def count(self, line: int, values: int, characters: int, depth: int) -> None:
        self.values += values
        self.characters += characters
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise _error(self.name, line, f"Values are nested more than {MAX_DEPTH} deep. Flatten them.")
        if self.values > MAX_VALUES or self.characters > MAX_BYTES:
            limit = f"{MAX_VALUES:,} values or {MAX_BYTES >> 20} MB"
            raise _error(
                self.name, line, f"There are more than {limit}, with aliases written out. Use fewer."
            )
