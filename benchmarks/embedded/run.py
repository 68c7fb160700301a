"""Score the embedded model on single replies (BFCL) and on whole runs of an agent.

    FERRULE_TEST_DATA=folder python benchmarks/embedded/run.py [--sample tuning] [--table]

Each answer is appended to a file in the cache folder, so a run that is stopped goes on where it was. The file is
named for the model and the method: by default, for a digest of the embedded model's source.
"""

import argparse
import asyncio
import contextlib
import hashlib
import inspect
import itertools
import json
import os
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace

import bfcl
import psutil
import scored
import tasks
import tuning

from ferrule import Agent, tool
from ferrule.errors import LimitReached
from ferrule.events import TextDelta
from ferrule.messages import to_messages
from ferrule.models import Local, Request, local
from ferrule.models.local import process
from ferrule.models.local.weights import FALLBACK, cache_folder
from ferrule.tools.schema import compile_schema

MAX_TOKENS = 400
MAX_STEPS = 6


class Decided(Exception):
    """The model has begun an answer in words. The rest of it would not change the score."""


async def stop_at_text(event) -> None:
    if isinstance(event, TextDelta):
        raise Decided


class Checked:
    """A model whose calls are kept and checked against their tools' schemas."""

    def __init__(self, model: Local) -> None:
        self.model, self.calls, self.invalid = model, [], 0

    async def generate(self, request: Request, emit):
        reply = await self.model.generate(request, emit)
        schemas = {tool.name: tool.parameters for tool in request.tools}
        for call in reply.tool_calls:
            self.calls.append({"name": call["name"], "args": call["args"]})
            self.invalid += "error" in call or bool(compile_schema(schemas[call["name"]], "")(call["args"]))
        return reply


async def one_reply(model: Checked, case: dict) -> dict:
    tools = [SimpleNamespace(**tool) for tool in case["tools"]]
    with contextlib.suppress(Decided):
        await model.generate(Request(to_messages(case["messages"]), tools, stream=True), stop_at_text)
    return {"right": bfcl.is_right(case, model.calls)}


async def whole_run(model: Checked, task: tasks.Task, read_only: bool) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "files"
        folder.mkdir()
        for name, text in task.files.items():
            (folder / name).write_text(text, encoding="utf-8")
        tools = task.tools(folder) if callable(task.tools) else task.tools
        if read_only and isinstance(tools, list):
            tools = [tool(read_only=True)(one) if inspect.isfunction(one) else one for one in tools]
        agent = Agent(model, tools=tools, instructions=task.instructions, max_steps=MAX_STEPS)
        try:
            result = await agent.arun(task.prompt)
        except LimitReached:
            return {"right": False, "language": task.language}
        right = tasks.is_right(task, result.messages, folder)
    return {"right": right, "language": task.language, "answer": result.content}


def load(folder: Path, sample: str) -> list[dict]:
    """Replies and runs take turns, and so do their kinds, so that a partial score is a fair sample."""
    kinds: dict[str, list[dict]] = {}
    for n, task in enumerate((scored if sample == "scored" else tuning).TASKS):
        kinds.setdefault(task.kind, []).append({"id": f"{sample}_{n}", "category": task.kind, "task": task})
    runs = [case for row in itertools.zip_longest(*kinds.values()) for case in row if case]
    return [case for pair in itertools.zip_longest(runs, bfcl.load(folder, sample)) for case in pair if case]


def read_answers(path: Path, cases: list[dict]) -> dict[str, dict]:
    # A line without its end is from a run that was killed while writing.
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    rows = [json.loads(line) for line in lines if line.endswith('"end": true}')]
    wanted = {case["id"] for case in cases}
    return {row["id"]: row for row in rows if row["id"] in wanted}


async def measure(options: argparse.Namespace, cases: list[dict], path: Path) -> None:
    model = Local(options.model, threads=options.threads, max_tokens=MAX_TOKENS)
    for case in cases:
        if case["id"] in read_answers(path, cases):
            continue
        engine = psutil.Process(process.start(options.model, None, options.threads)[1].pid)
        before, checked = sum(engine.cpu_times()[:2]), Checked(model)
        row = await (
            whole_run(checked, case["task"], options.read_only)
            if "task" in case
            else one_reply(checked, case)
        )
        row = {"id": case["id"], "category": case["category"], **row, "calls": checked.calls}
        row |= {"invalid": checked.invalid, "cpu": round(sum(engine.cpu_times()[:2]) - before, 1)}
        line = json.dumps({**row, "end": True}, ensure_ascii=False)
        with path.open("a", encoding="utf-8") as file:
            file.write(f"\n{line}")
        print(line, flush=True)


def print_table(rows: list[dict]) -> None:
    replies = [row for row in rows if row["category"] in bfcl.FILES]
    runs = [row for row in rows if row["category"] not in bfcl.FILES]
    print("| Cases | Right | Invalid calls | CPU s a case |\n|---|---|---|---|")
    for title, part, keys in (
        ("BFCL", replies, ["category"]),
        ("Whole runs", runs, ["category", "language"]),
    ):
        groups = {title: part}
        for key, row in itertools.product(keys, part):
            groups.setdefault(f"- {row[key]}", []).append(row)
        for name, group in groups.items() if part else ():
            right, invalid, cpu = (sum(row[key] for row in group) for key in ("right", "invalid", "cpu"))
            calls = sum(len(row["calls"]) for row in group)
            score = f"{right}/{len(group)} ({right / len(group):.0%})"
            print(f"| {name} | {score} | {invalid}/{calls} | {cpu / len(group):.0f} |")


def source_digest() -> str:
    files = sorted(path for path in Path(local.__file__).parent.iterdir() if path.is_file())
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sample", choices=list(bfcl.SAMPLES), default="scored")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="categories, or ids of cases")
    parser.add_argument("--model", default=FALLBACK)
    parser.add_argument("--method", default=source_digest(), help="the name under which answers are kept")
    parser.add_argument("--read-only", action="store_true", help="declare the runs' functions read-only")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--table", action="store_true", help="print the scores so far and run nothing")
    options = parser.parse_args()
    data = Path(os.environ.get("FERRULE_TEST_DATA", "")) / "bfcl"
    if not data.is_dir():
        parser.error("set FERRULE_TEST_DATA to the folder that holds bfcl/")

    cases = load(data, options.sample)
    cases = [case for case in cases if not options.only or {case["id"], case["category"]} & {*options.only}]
    name = options.method + "-read-only" * options.read_only
    path = cache_folder() / "benchmarks" / re.sub(r"[^\w.-]", "_", options.model) / f"{name}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    if not options.table:
        asyncio.run(measure(options, cases, path))
    print_table(list(read_answers(path, cases).values()))


if __name__ == "__main__":
    main()
