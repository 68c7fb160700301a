"""Score the embedded model on function calling, beside the same weights with the model card's prompt.

    FERRULE_TEST_DATA=folder python benchmarks/embedded/run.py [--sample tune] [--method baseline] [--table]

Each answer is appended to a file, so a run that is stopped goes on where it was. Ferrule's answers are filed in
the cache folder under --label: give a new one after changing the method. The baseline's take hours and do not
depend on the method, so they are kept in baseline/, beside this file.
"""

import argparse
import asyncio
import itertools
import json
import os
import re
import time
from pathlib import Path
from types import SimpleNamespace

import bfcl
import two_step

from ferrule import Agent
from ferrule.errors import LimitReached
from ferrule.events import ignore
from ferrule.messages import to_messages
from ferrule.models import Local, Request
from ferrule.models.local import process
from ferrule.models.local.drafting import CARD_FORMAT, CARD_TASK
from ferrule.models.local.weights import FALLBACK, cache_folder
from ferrule.tools.schema import compile_schema
from ferrule.tools.toolkit import as_tool

CATEGORIES = [*bfcl.FILES, "two-step"]
MAX_TOKENS = 400


class Decided(Exception):
    """The model has begun an answer in words. The rest of it would not change the score."""


async def stop_at_text(event) -> None:
    raise Decided


async def ferrule_calls(model: Local, case: dict) -> list[dict]:
    tools = [SimpleNamespace(**tool) for tool in case["tools"]]
    try:
        reply = await model.generate(Request(to_messages(case["messages"]), tools, stream=True), stop_at_text)
    except Decided:
        return []
    return [{"name": call["name"], "args": call["args"]} for call in reply.tool_calls]


async def baseline_calls(model: Local, case: dict) -> list[dict]:
    """The model card's prompt and its way of reading the reply, with no grammar."""
    listing = json.dumps([{"type": "function", "function": tool} for tool in case["tools"]])
    system = (
        f"{CARD_TASK}\n\nYou have access to the following tools:\n<tools>{listing}</tools>\n\n{CARD_FORMAT}"
    )
    reply = await model.generate(Request(to_messages([("system", system), *case["messages"]])), ignore)
    found = re.search(r"<tool_call>(.*?)</tool_call>", reply.content, re.DOTALL)
    try:
        return (
            [{"name": call["name"], "args": call["arguments"]} for call in json.loads(found[1])]
            if found
            else []
        )
    except (ValueError, LookupError, TypeError):
        return [{"name": "(unreadable)", "args": {}}]


async def one_turn(model: Local, case: dict, method: str) -> dict:
    calls = await (ferrule_calls if method == "ferrule" else baseline_calls)(model, case)
    checks = {tool["name"]: compile_schema(tool["parameters"], tool["name"]) for tool in case["tools"]}
    invalid = sum(call["name"] not in checks or bool(checks[call["name"]](call["args"])) for call in calls)
    return {"right": bfcl.is_right(case, calls), "calls": calls, "invalid": invalid}


async def whole_run(model: Local, case: dict) -> dict:
    def holds(text: str) -> bool:
        return case["expected"] in map(float, re.findall(r"\d+(?:\.\d+)?", text.replace(",", "")))

    try:
        result = await Agent(model, tools=case["tools"], max_steps=8).arun(case["prompt"])
    except LimitReached:
        return {"right": False, "calls": [], "invalid": 0}
    calls = [call for message in result.messages for call in getattr(message, "tool_calls", ())]
    results = [message.content for message in result.messages if message.role == "tool"]
    checks = {tool.name: compile_schema(tool.parameters, tool.name) for tool in map(as_tool, case["tools"])}
    return {
        "right": len(results) >= 2 and holds(results[-1]) and holds(result.content),
        "calls": [{"name": call["name"], "args": call["args"]} for call in calls],
        "invalid": sum(bool(checks[call["name"]](call["args"])) for call in calls),
        "answer": result.content,
    }


def engine_seconds(pid: int) -> float:
    """The engine's CPU time so far, where the system tells it."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return float("nan")
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def read_answers(path: Path, cases: list[dict]) -> dict[str, dict]:
    # A line without its end is from a run that was killed while writing.
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    rows = [json.loads(line) for line in lines if line.endswith('"end": true}')]
    wanted = {case["id"] for case in cases}
    return {row["id"]: row for row in rows if row["id"] in wanted}


async def measure(options: argparse.Namespace, cases: list[dict], method: str, path: Path) -> None:
    model = Local(options.model, threads=options.threads, max_tokens=MAX_TOKENS)
    done = read_answers(path, cases)
    for case in cases:
        is_run = case["category"] == "two-step"
        if case["id"] in done or (is_run and method == "baseline"):
            continue
        pid = process.start(options.model, None, options.threads)[1].pid
        wall, cpu = time.monotonic(), engine_seconds(pid)
        row = await (whole_run(model, case) if is_run else one_turn(model, case, method))
        spent = {"wall": round(time.monotonic() - wall, 1), "cpu": round(engine_seconds(pid) - cpu, 1)}
        line = json.dumps({"id": case["id"], "category": case["category"], **row, **spent, "end": True})
        with path.open("a", encoding="utf-8") as file:
            file.write(f"\n{line}")
        print(line, flush=True)


def print_table(cases: list[dict], paths: dict[str, Path]) -> None:
    print("| Method |", " | ".join(CATEGORIES), "| Invalid calls | CPU s a case | Wall s a case |")
    print("|---" * (len(CATEGORIES) + 4) + "|")
    for method, path in paths.items():
        if rows := list(read_answers(path, cases).values()):
            marks = [[row["right"] for row in rows if row["category"] == name] for name in CATEGORIES]
            cells = [f"{sum(m)}/{len(m)} ({sum(m) / len(m):.0%})" if m else "-" for m in marks]
            cells.append(f"{sum(row['invalid'] for row in rows)}/{sum(len(row['calls']) for row in rows)}")
            cells += [f"{sum(row[clock] for row in rows) / len(rows):.0f}" for clock in ("cpu", "wall")]
            print(f"| {method} |", " | ".join(cells), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sample", choices=list(bfcl.SAMPLES), default="test")
    parser.add_argument("--method", choices=["ferrule", "baseline"], help="by default both, in this order")
    parser.add_argument("--category", choices=CATEGORIES, action="append", help="by default all")
    parser.add_argument("--model", default=FALLBACK)
    parser.add_argument("--label", default="current")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--table", action="store_true", help="print the scores so far and run nothing")
    options = parser.parse_args()
    data = Path(os.environ.get("FERRULE_TEST_DATA", "")) / "bfcl"
    if not data.is_dir():
        parser.error("set FERRULE_TEST_DATA to the folder that holds bfcl/")

    single, runs = iter(bfcl.load(data, options.sample)), two_step.load(options.sample)
    cases = [case for run in runs for case in (*itertools.islice(single, 2 * len(bfcl.FILES)), run)]
    cases = [case for case in (*cases, *single) if case["category"] in (options.category or CATEGORIES)]
    model = re.sub(r"[^\w.-]", "_", options.model)
    paths = {
        "ferrule": cache_folder() / "benchmarks" / model / f"ferrule-{options.label}.jsonl",
        "baseline": Path(__file__).parent / "baseline" / f"{model}.jsonl",
    }
    for method, path in paths.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        if not options.table and options.method in (None, method):
            asyncio.run(measure(options, cases, method, path))
    print_table(cases, paths)


if __name__ == "__main__":
    main()
