"""Ferrule, with nothing set but the feature in question."""

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.tokens import workload
from benchmarks.tokens.workload import CATALOGUE, SYSTEM, TURNS, filler, look_up, question
from ferrule import Agent, KeepLast, tool
from ferrule.models import Anthropic, OpenAIChat, OpenAIResponses
from ferrule.toolkits import NoteTools, SkillTools, ToolSearch

FEATURES = {
    "plain": "Everything kept",
    "window": "The last 60 messages",
    "small_window": "The last 20 messages",
    "instructions": "An instruction that changes each turn",
    "search": "200 tools behind a search",
    "compaction": "Compaction, in a window of 12,000 tokens",
    "paging": "`read_result` appears in the last turn",
    "notes": "Recalled notes with each prompt",
    "skills": "A skill loaded every tenth turn",
    "handoffs": "A hand-off every fifth turn",
    "processes": "A new process every tenth turn",
}
_MODELS = {"claude": Anthropic, "gpt": OpenAIResponses, "automatic": OpenAIChat}
_ROOT = Path(__file__).parents[3]


def script(feature: str) -> list[list[tuple[str, dict]]]:
    replies = workload.script(feature)
    if feature == "paging":
        replies[-2] = [("dump", {})]
    for turn in range(5, TURNS, 5):
        if feature == "handoffs":
            replies[2 * turn] = [("transfer_to_billing" if turn % 10 else "transfer_to_desk", {})]
        elif feature == "skills" and turn % 10:
            replies[2 * turn] = [("load_skill", {"name": f"skill-{turn}"})]
    return replies


def build(feature: str, model: object, folder: Path) -> Agent:
    tools, instructions, hooks, store = [look_up], [SYSTEM], [], None
    match feature:
        case "window":
            hooks.append(KeepLast(workload.WINDOW))
        case "small_window":
            hooks.append(KeepLast(20))
        case "instructions":
            instructions.append(lambda context: workload.changing_instruction(context.deps))
        case "search":
            tools = ToolSearch(
                [tool(look_up, name=name, description=text) for name, text in CATALOGUE.items()]
            )
        case "compaction":
            model.context_window = 12_000
        case "paging":
            tools.append(tool(lambda: filler("Line", 10_000), name="dump"))
        case "notes":
            notes = NoteTools(folder / "notes.db", embedder=None)
            for turn in range(TURNS):
                text = f"Question {turn} was asked before. {filler('Fact', 20)}"
                asyncio.run(notes["record_note"].execute(text=text))
            hooks.append(notes.reminder())
        case "skills":
            for name in (f"skill-{turn}" for turn in range(5, TURNS, 10)):
                (folder / name).mkdir()
                text = f"---\nname: {name}\ndescription: About {name}.\n---\n{filler(name, 500)}"
                (folder / name / "SKILL.md").write_text(text)
            tools.append(SkillTools(folder))
        case "handoffs":
            billing = Agent(model, name="billing", instructions=filler("Policy", 1000), tools=look_up)
            tools.append(billing.as_handoff(can_return=True))
        case "processes":
            store = folder / "sessions.db"
            tools = {look_up, *(tool(look_up, name=name) for name in "abcdef")}
            instructions = {SYSTEM, *"abcdef"}
    return Agent(model, name="desk", instructions=instructions, tools=tools, hooks=hooks, store=store)


def model_for(provider: str, url: str) -> object:
    return _MODELS[provider](workload.MODELS[provider], url, "made-up")


def talk(feature: str, provider: str, url: str, folder: Path, turns: range) -> None:
    agent = build(feature, model_for(provider, url), folder)
    for turn in turns:
        assert agent.run(question(turn), "session", deps=turn).content == workload.ANSWER


def run(feature: str, provider: str, url: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if feature != "processes":
            talk(feature, provider, url, Path(folder), range(TURNS))
            return
        for first in range(0, TURNS, 10):
            subprocess.run(
                [sys.executable, "-m", __spec__.name, provider, url, folder, str(first)],
                check=True,
                cwd=_ROOT,
            )


if __name__ == "__main__":
    provider, url, folder, first = sys.argv[1:]
    talk("processes", provider, url, Path(folder), range(int(first), int(first) + 10))
