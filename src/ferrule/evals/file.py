"""An evaluation's YAML or JSON file. Every mistake is named with its line."""

import os
import re
import sys
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from ferrule.agent import Agent
from ferrule.agentfile import load_agent, load_module
from ferrule.agentfile.reader import read_setting
from ferrule.agentfile.values import Node
from ferrule.batch.scoring.checks import Check, Function
from ferrule.batch.scoring.tally import read_share
from ferrule.documents.tables.columns import RowTemplate
from ferrule.errors import ConfigError
from ferrule.evals.check_specs import read_check, read_own_checks
from ferrule.evals.definition import MAX_REPEAT, Eval, Variant
from ferrule.evals.stand_ins import read_tool_results
from ferrule.text.datafile import read_datafile
from ferrule.text.decoding import decode_text

VERSION = 1

_AGENT_KEYS = (
    "model",
    "instructions",
    "rulesets",
    "tools",
    "output_schema",
    "markdown",
    "approval",
    "max_steps",
    "budget",
)
_VARIANT_KEYS = ("agent", "prompt", *_AGENT_KEYS)
_MAX_TYPED_LINE = 2000
_POLICY: Any = bool | list[str]


def load_eval(path: str | os.PathLike[str]) -> Eval:
    """Read an evaluation's file. Paths in it start at its folder, and code that it names is imported."""
    file = read_datafile(path)
    root = Node(file, (), file.value)
    version = root.table().get("version")
    if version and version.read(str) not in (str(VERSION), f"{VERSION}.0"):
        raise version.error(
            f"This Ferrule reads evaluations of format {VERSION}. Write that, or upgrade Ferrule."
        )
    lines = re.split(r"\r\n?|\n", decode_text(Path(path).expanduser().read_bytes()))
    _refuse_cut_text(root, {at: line for at, line in enumerate(lines, 1) if " #" in line[:_MAX_TYPED_LINE]})
    nodes = _filled(root, ("version", "compare", "cases", "checks", *_READERS, *_VARIANT_KEYS))
    if "cases" not in nodes:
        raise ConfigError(
            f"{file.name} has no cases. Add `cases:` with a list of them, or the path of a file."
        )
    settings = {key: read(nodes[key]) for key, read in _READERS.items() if key in nodes}
    checks = [_check(item) for item in nodes["checks"].items()] if "checks" in nodes else []
    variants, cases = _variants(nodes), _cases(nodes["cases"])
    with nodes.get("compare", root).blamed():
        return Eval(variants, cases, checks, **{"name": Path(path).stem, **settings})


def _refuse_cut_text(node: Node, lines: Mapping[int, str]) -> None:
    """YAML ends unquoted text at " #", and between braces at a comma. Cases are prose, which has both."""
    file, value = node.file, node.value
    if isinstance(value, str) and lines:
        head, _, comment = lines.get(file.line(*node.path), "")[:_MAX_TYPED_LINE].partition(f" {value} #")
        if head.endswith((":", "-")) and comment[:1].isalnum():
            raise node.error("The text is cut off at #, which starts a comment. Put it in quotes.")
    elif isinstance(value, dict):
        for before, key in pairwise(value):
            is_leftover = (
                value[key] is None
                and isinstance(value[before], str | int | float)
                and not file.spelling(*node.path, key)
            )
            if is_leftover and file.line(*node.path, key) == file.line(*node.path, before):
                raise node.error(f"{before} is cut off at a comma, before {key!r}. Put its text in quotes.")
    for step in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        _refuse_cut_text(node[step], lines)


def _filled(node: Node, known: tuple[str, ...]) -> dict[str, Node]:
    """A key without a value is refused, since `threshold:` alone would look like a limit and enforce nothing."""
    nodes = node.table(known)
    for key in (key for key in node.value or () if key not in nodes):
        raise node[key].error(f"{key} has no value. Give it one, or remove it.")
    return nodes


def _variants(nodes: Mapping[str, Node]) -> dict[str, Variant]:
    shared = {key: node for key, node in nodes.items() if key in _VARIANT_KEYS}
    if "compare" not in nodes:
        variant = _variant(shared)
        return {(variant.agent and variant.agent.name) or "agent": variant}
    compare, variants = nodes["compare"], {}
    if not isinstance(compare.value, dict):
        raise compare.error("compare names each variant, as in `short: {prompt: ...}`. Leave the dashes out.")
    for name in compare.value:
        if name in _VARIANT_KEYS and not isinstance(compare[name].value, dict | None):
            raise compare[name].error(f"{name} belongs to a variant. Indent it under the variant's name.")
        own = _filled(compare[name], (*_VARIANT_KEYS, "results"))
        if "results" in own and len(own) > 1:
            raise compare[name].error("A variant with results is not run. Remove its other keys.")
        stored = own.get("results")
        variants[name] = (
            Variant(results=stored.locate(stored.read(str))) if stored else _variant(shared | own)
        )
    return variants


def _variant(nodes: Mapping[str, Node]) -> Variant:
    settings = {key: read_setting(key, nodes[key]) for key in _AGENT_KEYS if key in nodes}
    prompt = None
    if "prompt" in nodes:
        prompt = nodes["prompt"].read(str)
        with nodes["prompt"].blamed():
            RowTemplate(prompt)
    if "agent" not in nodes:
        return Variant(Agent(**settings), prompt)
    node = nodes["agent"]
    source, _, name = (reference := node.read(str)).rpartition(":")
    reference = (
        f"{_module(node, source)}:{name}" if source and name.isidentifier() else node.locate(reference)
    )
    with node.blamed():
        return Variant(load_agent(reference, **settings, store=None), prompt)


def _module(node: Node, source: str) -> str:
    if source.endswith(".py"):
        return node.locate(source)
    if (folder := node.locate(".")) not in sys.path:
        sys.path.append(folder)
    return source


def _function(node: Node) -> Any:
    source, _, name = node.read(str).rpartition(":")
    with node.blamed():
        function = getattr(load_module(_module(node, source)), name, None) if source else None
    if not callable(function):
        raise node.error(f"{node.value} is no function. Name one, as in checks.py:is_polite.")
    return function


def _as_written(node: Node) -> Any:
    """A number whose spelling would be lost, such as 1.10 or +5, stays text. It still compares as a number."""
    if isinstance(node.value, dict):
        return {key: _as_written(node[key]) for key in node.value}
    if isinstance(node.value, list):
        return [_as_written(item) for item in node.items()]
    is_number = type(node.value) in (int, float)
    return node.read(str) if is_number and node.read(str) != repr(node.value) else node.value


def _check(node: Node) -> Check:
    if isinstance(node.value, dict) and "python" in node.value:
        keys = _filled(node, ("python", "name"))
        return Function(_function(keys["python"]), name=keys["name"].read(str) if "name" in keys else None)
    with node.blamed():
        return read_check(_as_written(node))


def _cases(node: Node) -> str | list[dict[str, Any]]:
    if isinstance(node.value, str):
        return node.locate(node.value)
    if not isinstance(node.value, list):
        raise node.error("cases is a list, with a dash before each case, or the path of a file.")
    cases = []
    for item in node.items():
        if item.value is None or isinstance(item.value, list):
            raise item.error("A case is its input as text, or lines of the form `key: value`.")
        if not isinstance(item.value, dict):
            cases.append({"input": item.read(str)})
            continue
        # These two go to code, which wants numbers as numbers.
        case = {
            key: item.value[key] if key in ("deps", "tool_results") else _as_written(item[key])
            for key in item.value
        }
        for own in item["checks"].items() if isinstance(case.get("checks"), list | dict) else ():
            with own.blamed():
                read_own_checks(_as_written(own))
        cases.append(case)
    return cases


def _repeat(node: Node) -> int:
    if not 1 <= (repeat := int(node.read(int))) <= MAX_REPEAT:
        raise node.error(f"repeat must be from 1 to {MAX_REPEAT}.")
    return repeat


def _allow(node: Node) -> bool | list[str]:
    allow = node.read(_POLICY)
    names = allow if isinstance(allow, bool) else " ".join(allow).replace(",", " ").split()
    return names == ["all"] if names in (["all"], ["none"]) else names


def _blamed(read: Any) -> Any:
    def reader(node: Node) -> Any:
        with node.blamed():
            return read(node)

    return reader


_READERS: dict[str, Any] = {
    "name": lambda node: node.read(str),
    "sheet": lambda node: node.read(str),
    "encoding": lambda node: node.read(str),
    "odd_rows": lambda node: node.read(Literal["skip", "keep"]),
    "repeat": _repeat,
    "allow": _allow,
    "tool_results": _blamed(lambda node: read_tool_results(node.value)),
    "judge": lambda node: read_setting("model", node),
    "deps_for": _function,
    "threshold": _blamed(lambda node: read_share(node.value, "threshold")),
    "max_drop": _blamed(lambda node: read_share(node.value, "max_drop")),
}
