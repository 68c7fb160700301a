"""Agno. Its switches for caching cover Claude's tools and system prompt. It has no tool search, so all are sent."""

from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.models.anthropic import Claude
from agno.models.openai import OpenAIResponses
from agno.tools import tool

from benchmarks.tokens import workload
from benchmarks.tokens.workload import CATALOGUE, MODELS, SYSTEM, look_up


def run(feature: str, provider: str, url: str, caching: bool) -> None:
    if provider == "claude":
        switches = {"cache_system_prompt": caching, "cache_tools": caching}
        model = Claude(MODELS[provider], api_key="made-up", client_params={"base_url": url}, **switches)
    else:
        model = OpenAIResponses(MODELS[provider], base_url=url, api_key="made-up", store=False)
    many = [tool(name=name, description=text)(look_up) for name, text in CATALOGUE.items()]
    kept = (
        {"num_history_messages": workload.WINDOW}
        if feature == "window"
        else {"num_history_runs": workload.TURNS}
    )
    now = [0]

    def changing() -> list[str]:
        return [SYSTEM, workload.changing_instruction(now[0])]

    agent = Agent(
        model=model,
        instructions=changing if feature == "instructions" else SYSTEM,
        tools=many if feature == "search" else [look_up],
        db=InMemoryDb(),
        add_history_to_context=True,
        telemetry=False,
        **kept,
    )
    for now[0] in range(workload.TURNS):
        agent.run(workload.question(now[0]), session_id="session")
