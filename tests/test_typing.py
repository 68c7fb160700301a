"""mypy and pyright on users' programs: mistakes are errors, and the manual's examples have none."""

import json
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.test_docs import BLOCK, PAGES, ROOT
from tests.test_tutorial import BLOCKS as TUTORIAL

PROGRAM = """
from dataclasses import dataclass
from typing import Any, assert_type

from pydantic import BaseModel

from ferrule import Agent, Guardrail, RunContext, RunResult


@dataclass
class Shop:
    name: str


class Reply(BaseModel):
    text: str


def shout(reply: Reply, context: RunContext[Shop]) -> Reply:
    return Reply(text=reply.text.upper() + context.deps.name)


def of_a_bank(context: RunContext[int]) -> str:
    return ""


agent = Agent(deps_type=Shop, output_schema=Reply, hooks=Guardrail(output=shout))
assert_type(agent, Agent[Shop, Reply])
assert_type(agent.run("Hi.", deps=Shop("a")), RunResult[Reply])
assert_type(agent.resume("s", deps=Shop("a")).output.text, str)
assert_type(agent.replace(max_steps=3).stream("Hi.").result.output, Reply)
assert_type(Agent(output_schema=list[Reply]).run("Hi.").output, list[Reply])
assert_type(Agent(output_schema={"type": "object"}).run("Hi.").output, Any)
assert_type(Agent().run("Hi.", deps=5).output, Any)
agent.run("Hi.", deps="a shop")  # wrong
agent.resume("s", deps=5)  # wrong
agent.run("Hi.").output.txet  # wrong
agent.run("Hi.", sesion="s")  # wrong
Agent(deps_type=Shop, instructions=["Be brief.", lambda context: context.deps.name])
Agent(deps_type=Shop, instructions=of_a_bank)  # wrong


async def watch() -> None:
    assert_type((await agent.arun("Hi.")).output, Reply)
    async for event in agent.astream("Hi."):
        if event.type == "text_delta":
            assert_type(event.text, str)
        elif event.type == "call_finished":
            event.text  # wrong
"""


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """A page's blocks are one program, in a function so that they may await."""
    folder = tmp_path_factory.mktemp("programs")
    (folder / "typed.py").write_text(PROGRAM)
    for page in PAGES:
        if blocks := BLOCK.findall(page.read_text("utf-8")):
            source = "async def page() -> None:\n" + textwrap.indent("\n".join(blocks), "    ")
            (folder / f"page_{page.stem.replace('-', '_')}.py").write_text(source, "utf-8")
    for _, name, text in TUTORIAL:
        if name:
            (folder / name).write_text(text, "utf-8")
    for example in [*ROOT.glob("examples/*.py"), *ROOT.glob("examples/support/*.py")]:
        shutil.copy(example, folder)
    return folder


def mypy(folder):
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--allow-redefinition",
        "--follow-imports=silent",
        "--config-file=",
        ".",
    ]
    said = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    return {(name, int(line)): why for name, line, why in re.findall(r"(?m)^(\S+?):(\d+): error: (.*)", said)}


def pyright(folder):
    if not shutil.which("pyright"):
        pytest.skip("put pyright, from npm, on PATH")
    said = subprocess.run(
        ["pyright", "--outputjson", "--pythonpath", sys.executable, "."], cwd=folder, capture_output=True
    )
    errors = [
        found for found in json.loads(said.stdout)["generalDiagnostics"] if found["severity"] == "error"
    ]
    return {(Path(e["file"]).name, e["range"]["start"]["line"] + 1): e["message"] for e in errors}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("checker", [mypy, pyright])
def test_exactly_the_mistakes_are_errors(checker, programs):
    errors = checker(programs)
    wrong = {
        ("typed.py", number) for number, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")
    }
    lines = {name: (programs / name).read_text("utf-8").split("\n") for name, _ in errors}
    others = [
        f"{name}: {lines[name][at - 1].strip()}: {why}"
        for (name, at), why in errors.items()
        if (name, at) not in wrong
    ]
    assert not others, "\n".join(others)
    assert errors.keys() == wrong
