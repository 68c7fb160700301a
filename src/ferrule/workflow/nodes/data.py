"""Nodes that hold, combine and show values."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any

from ferrule.errors import ConfigError, suggest
from ferrule.journal.codec import to_json
from ferrule.text.safe import one_line
from ferrule.workflow.ports import PortOptions
from ferrule.workflow.registry import Check, built_in

Dictionaries = Annotated[list[dict[str, Any]], PortOptions("A later key replaces an earlier one.", many=True)]


def parse_json(value: Any) -> Any:
    """Text is read as JSON. Anything else is data already."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"The text is not valid JSON ({error}). Correct it.") from None


def checks_json(port: str) -> Check:
    def check(values: Mapping[str, Any], connected: Collection[str]) -> Iterator[tuple[str, str]]:
        try:
            parse_json(values.get(port))
        except ConfigError as error:
            yield port, str(error)

    return check


@built_in("TextInput", "Input", "text")
def text_input(text: Annotated[str, PortOptions(multiline=True, aliases=("value",))] = "") -> str:
    """A piece of text. It can also serve as a ruleset or as context."""
    return text


@built_in("JSONInput", "Input", "json", checks_json("json"))
def json_input(
    json: Annotated[Any, PortOptions("JSON text, or the data itself.", multiline=True, aliases=("value",))],
) -> Any:
    """Any JSON value, such as a JSON Schema or a list."""
    return parse_json(json)


@built_in("KeyValuePair", "Input", "dictionary")
def key_value_pair(key: str, value: Any) -> dict[str, Any]:
    """A dictionary with one key, which fills {{key}} in a prompt or a template."""
    return {key: value}


@built_in("MergeKeyValuePairs", "Data", "dictionary")
def merge_pairs(dictionaries: Dictionaries = ()) -> dict[str, Any]:  # type: ignore[assignment]
    """One dictionary from several."""
    return {key: value for dictionary in dictionaries for key, value in dictionary.items()}


@built_in("TextTemplate", "Data", "text")
def text_template(
    template: Annotated[str, PortOptions("Text with {{key}} placeholders.", multiline=True)],
    values: Dictionaries = (),  # type: ignore[assignment]
) -> str:
    """Text with its placeholders filled in from dictionaries."""
    from ferrule.text.templates import fill

    return fill(template, merge_pairs(values))[0]


@built_in("PickValue", "Data", "value")
def pick_value(json: Any, path: Annotated[str, PortOptions("Such as dishes[0].name")]) -> Any:
    """One value out of JSON data."""
    value = parse_json(json)
    value = value if isinstance(value, dict | list) else to_json(value)
    whole_key = isinstance(value, dict) and path in value
    for step in [path] if whole_key else re.findall(r"[^.\[\]]+", path.removeprefix("$")):
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif (
            isinstance(value, list)
            and re.fullmatch(r"-?[0-9]{1,9}", step)
            and -len(value) <= int(step) < len(value)
        ):
            value = value[int(step)]
        else:
            found = f"It is {one_line(repr(value), 60)}."
            found = f"The list has {len(value)} items, counted from 0." if isinstance(value, list) else found
            found = suggest(step, map(str, value)) if isinstance(value, dict) else found
            raise ConfigError(f"The data has nothing at {step!r} of the path {path!r}. {found}")
    return value


@built_in("Display", "Output", "value")
def display(value: Annotated[Any, PortOptions(aliases=("text",))]) -> Any:
    """Shows a value. The command line prints it."""
    return value
