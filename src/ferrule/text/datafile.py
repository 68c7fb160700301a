"""The one reader of a user's YAML or JSON file.

PyYAML and `json` parse it. Three things are ours: the line of each value, for errors; limits that hold with
aliases written out; and text that stays text, where PyYAML would change `no`, `2024-05-01`, `12:30` and `010`.
"""

import json
import os
import re
from functools import cached_property
from typing import Any

import yaml

from ferrule.errors import ConfigError
from ferrule.text.decoding import decode_text, encoding_of
from ferrule.text.safe import one_line

MAX_BYTES = 10 * 1024 * 1024
MAX_DEPTH = 100
MAX_VALUES = 500_000
"""This and `MAX_BYTES` also count what aliases stand for."""

Step = str | int

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})")
_DECIMAL = re.compile(r"[-+]?((0|[1-9][0-9]{0,99})(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_ODD_SPACE = re.compile(r"(?m)^[ -]*+(?:[\xa0\u3000][ \xa0\u3000]*+(?:- |[\w.-]+:)|[a-z_]+:\xa0)")
_TAG = "tag:yaml.org,2002:"
_KNOWN_TAGS = {None, "!", *(_TAG + name for name in ("str", "int", "float", "bool", "null", "map", "seq"))}
_TOO_DEEP = f"Values are nested more than {MAX_DEPTH} deep. Flatten them."


class _Composer(_Loader):  # type: ignore[misc,valid-type]
    """Leaves a bare scalar untagged, so that it can be told from one in quotes or under `!!str`."""

    def resolve(self, kind: type, value: Any, implicit: Any) -> str:
        return "" if kind is yaml.ScalarNode and implicit[0] else _TAG + "str"


class DataFile:
    """A file's content. A `path` is the keys and list positions that lead to a value."""

    def __init__(self, name: str, text: str) -> None:
        self.name, self._text = name, text
        self._tables: dict[yaml.Node, dict[str, tuple[yaml.Node, yaml.Node]]] = {}
        self._values = self._characters = 0
        self._is_json = True
        self.value: Any = self._read()
        """Dicts with text keys, lists, text, numbers, booleans and None. An empty file gives None."""

    def line(self, *path: Step) -> int:
        """The line of a key or item or, when there is none, of the nearest one around it."""
        return self._find(path)[0]

    def spelling(self, *path: Step) -> str | None:
        """A scalar as it was written, for a reader that wants text: "1.10" where `value` has 1.1."""
        value = self.value
        for step in path:
            steps = range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
            if step not in steps:
                return None
            value = value[step]
        if isinstance(value, str | dict | list):
            return value if isinstance(value, str) else None
        node = self._find(path)[1]
        return str(node.value) if node else None if value is None else json.dumps(value)

    def error(self, message: str, *path: Step) -> ConfigError:
        return self._error(self.line(*path), message)

    def _error(self, line: int, message: str) -> ConfigError:
        return ConfigError(f"{self.name}, line {line}: {message}")

    def _find(self, path: tuple[Step, ...]) -> tuple[int, yaml.Node | None]:
        node = self._root
        line = _line(node) if node else 1
        for step in path:
            if isinstance(node, yaml.MappingNode) and step in self._table(node):
                key, node = self._table(node)[str(step)]
            elif isinstance(node, yaml.SequenceNode) and step in range(len(node.value)):
                key = node = node.value[step]
            else:
                return line, None
            line = _line(key)
        return line, node

    def _read(self) -> Any:
        try:
            value = json.loads(self._text, object_pairs_hook=self._json_object, parse_constant=str)
        except ConfigError:
            raise
        except (ValueError, RecursionError) as error:
            if self.name.lower().endswith(".json") and self._text.strip():
                if not isinstance(error, json.JSONDecodeError):
                    raise ConfigError(
                        f"{self.name} is nested too deeply or has too long a number. Simplify it."
                    ) from None
                advice = (
                    "Correct it; JSON needs straight double quotes, and has no comments or trailing commas."
                )
                raise self._error(error.lineno, f"This is not valid JSON ({error.msg}). {advice}") from None
            self._is_json = False
            return self._root and self._build(self._root, 0)
        level = [value]
        for depth in range(MAX_DEPTH + 2):
            self._count(1, len(level), 0, depth if level else 0)
            inner = (each.values() if isinstance(each, dict) else each for each in level)
            level = [
                item for each in inner if not isinstance(each, str | int | float | None) for item in each
            ]
        return value

    def _json_object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        table = dict(pairs)
        if len(table) < len(pairs):
            if self._root:
                self._build(self._root, 0)  # Raises the same, with the lines.
            raise ConfigError(f"{self.name} has the same key twice in one object. Keep one of them.")
        return table

    @cached_property
    def _root(self) -> yaml.Node | None:
        if not self._is_json:
            return self._compose(self._text)
        try:
            # JSON is YAML too, but for tabs and escaped emoji. Only lines and numbers are taken from this.
            return self._compose(
                re.sub(r"\t|(?<=\\u)[dD]", lambda c: " " if c[0] == "\t" else "4", self._text)
            )
        except ConfigError:
            return None

    def _compose(self, text: str) -> yaml.Node | None:
        if found := yaml.reader.Reader.NON_PRINTABLE.search(text):
            line = text.count("\n", 0, found.start()) + 1
            raise self._error(line, f"YAML does not allow the character U+{ord(found[0]):04X}. Remove it.")
        # Text copied from a web page is indented with no-break spaces, which YAML would read as part of a key.
        if found := _ODD_SPACE.search(text):
            line = text.count("\n", 0, found.start()) + 1
            raise self._error(line, "The line is laid out with no-break or wide spaces. Use ordinary spaces.")
        try:
            self._screen(text)
            # A stray --- leaves an empty document.
            documents = [node for node in yaml.compose_all(text, _Composer) if node.value != ""]
        except yaml.MarkedYAMLError as error:
            # Not chained: the parser's own message quotes the line, which may hold a key.
            raise self._error(*_explain(error, text)) from None
        if len(documents) > 1:
            raise self._error(_line(documents[1]), "A second document starts here. Remove the --- before it.")
        return documents[0] if documents else None

    def _screen(self, text: str) -> None:
        """Before composing, which recurses in C and would crash the process on deep nesting."""
        depth = 0
        for count, event in enumerate(yaml.parse(text, _Loader)):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH or count > 2 * MAX_VALUES:
                self._count(_line(event), count // 2 + 1, 0, depth)
            if (tag := getattr(event, "tag", None)) not in _KNOWN_TAGS:
                message = f"The tag {tag!r} is not read. Remove it, or put the text in quotes."
                raise self._error(_line(event), message)

    def _build(self, node: yaml.Node, depth: int) -> Any:
        is_scalar = isinstance(node, yaml.ScalarNode)
        self._count(_line(node), 1, len(node.value) if is_scalar else 0, depth)
        if is_scalar:
            return node.value if node.tag == _TAG + "str" else _plain(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self._build(item, depth + 1) for item in node.value]
        table = self._table(node, depth)
        self._count(_line(node), len(table), sum(map(len, table)), depth)
        return {name: self._build(value, depth + 1) for name, (_, value) in table.items()}

    def _table(self, node: yaml.Node, depth: int = 0) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's keys and values by name, with those that `<<` merges in."""
        if node in self._tables:
            return self._tables[node]
        self._count(_line(node), 0, 0, depth)
        table: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(_line(key), "A key must be text. Put text that starts with {{ in quotes.")
            if key.value in table:
                where = f"is already on line {_line(table[key.value][0])}"
                raise self._error(_line(key), f"The key {one_line(key.value)!r} {where}. Keep one of them.")
            table[key.value] = key, value
        if "<<" in table and not table["<<"][0].tag:
            merged = table["<<"][1]
            bases = merged.value if isinstance(merged, yaml.SequenceNode) else [merged]
            if all(isinstance(base, yaml.MappingNode) for base in bases):
                del table["<<"]
                for base in dict.fromkeys(bases):
                    for name, pair in self._table(base, depth + 1).items():
                        table.setdefault(name, pair)
        self._tables[node] = table
        return table

    def _count(self, line: int, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        if depth > MAX_DEPTH:
            raise self._error(line, _TOO_DEEP)
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            limit = f"{MAX_VALUES:,} values or {MAX_BYTES >> 20} MB"
            raise self._error(line, f"There are more than {limit}, with aliases written out. Use fewer.")


def read_data(path: str) -> bytes:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"Cannot read {path}: {getattr(error, 'strerror', error)}. Check the path."
        ) from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_BYTES >> 20} MB. Check that it is the right file.")
    return data


def read_datafile(path: str | os.PathLike[str]) -> DataFile:
    name = os.fspath(path)
    return parse_datafile(read_data(name), name)


def parse_datafile(data: bytes | str, name: str = "The text") -> DataFile:
    """`name` goes into errors. If it ends in .json, YAML is not tried. Whoever reads the data limits its size."""
    if isinstance(data, bytes):
        if (encoding := encoding_of(data)) is None:
            raise ConfigError(f"{name} is not a text file. Save it as plain YAML or JSON.")
        data = decode_text(data, encoding)
    text = re.sub("\r\n?", "\n", data)
    if text.lstrip().startswith("```"):
        raise ConfigError(f"{name} starts with a Markdown fence. Remove the lines that start with ```.")
    return DataFile(name, text)


def _line(place: Any) -> int:
    return int(place.start_mark.line) + 1


def _plain(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _DECIMAL.fullmatch(text) else text


def _explain(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    start = error.context_mark.line + 1 if error.context_mark else line
    advice = "Check the indentation, and put text with :, # or * in quotes."
    if re.match(" *\t", [*text.split("\n"), ""][line - 1]):
        advice = "Indent with spaces, not tabs."
    within = f", {error.context} from line {start}" if error.context and start != line else ""
    return line, f"This is not valid YAML ({error.problem}{within}). {advice}"
