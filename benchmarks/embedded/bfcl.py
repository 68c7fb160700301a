"""Cases from the Berkeley Function Calling Leaderboard: two fixed samples, and how a reply is judged."""

import hashlib
import itertools
import json
import re
from pathlib import Path

from ferrule.tools.schema import map_schema

FILES = {
    "simple": "simple_python",
    "multiple": "multiple",
    "parallel": "parallel",
    "irrelevance": "irrelevance",
}
# Positions in each category's fixed order. The two samples share no case.
SAMPLES = {"scored": dict.fromkeys(FILES, slice(60, 100)), "tuning": dict.fromkeys(FILES, slice(0, 40))}
# This category has 20 more cases, which come first because no earlier method was measured on them.
SAMPLES["scored"]["irrelevance"] = slice(119, 79, -1)
_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def load(folder: Path, sample: str) -> list[dict]:
    """The categories take turns, so that a run that stops early has measured each of them alike."""
    columns = []
    for category, file in FILES.items():
        rows = map(json.loads, (folder / f"{file}.jsonl").read_text(encoding="utf-8").splitlines())
        ordered = sorted(rows, key=lambda row: hashlib.sha256(row["id"].encode()).digest())
        columns.append([_case(category, row) for row in ordered[SAMPLES[sample][category]]])
    return [case for row in zip(*columns, strict=True) for case in row]


def _case(category: str, row: dict) -> dict:
    tools = [{**tool, "parameters": map_schema(tool["parameters"], _json_type)} for tool in row["function"]]
    return {
        "id": row["id"],
        "category": category,
        "messages": row["question"][0],
        "tools": tools,
        "expected": row.get("ground_truth") or [],
    }


def _json_type(node: dict) -> dict:
    node.pop("optional", None)
    kind = node.pop("type", "any")
    return node if kind == "any" else {"type": _TYPES.get(kind, kind), **node}


def is_right(case: dict, calls: list[dict]) -> bool:
    """The expected calls and no others, in any order."""
    expected = case["expected"]
    return len(calls) == len(expected) and any(
        all(
            call["name"] in wanted and _fields_match(call["args"], wanted[call["name"]])
            for call, wanted in zip(order, expected, strict=True)
        )
        for order in itertools.permutations(calls)
    )


def _fields_match(given: object, accepted: dict) -> bool:
    if not isinstance(given, dict) or not given.keys() <= accepted.keys():
        return False
    return all(
        any(_same(given[name], option) for option in options) if name in given else "" in options
        for name, options in accepted.items()
    )


def _same(value: object, option: object) -> bool:
    if isinstance(option, dict):
        return _fields_match(value, option)
    if isinstance(option, list):
        return isinstance(value, list) and len(value) == len(option) and all(map(_same, value, option))
    if isinstance(option, str):
        return isinstance(value, str) and _plain(value) == _plain(option)
    return value == option and isinstance(value, bool) == isinstance(option, bool)


def _plain(text: str) -> str:
    """Strings compare without case, spaces or light punctuation."""
    return re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"')
