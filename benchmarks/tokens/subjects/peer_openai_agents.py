"""OpenAI's Agents SDK, on its own provider. It needs no switch for caching."""

from agents import (
    Agent,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    SessionSettings,
    SQLiteSession,
    ToolSearchTool,
    function_tool,
)
from openai import AsyncOpenAI

from benchmarks.tokens import workload
from benchmarks.tokens.workload import CATALOGUE, MODELS, SYSTEM, look_up


def changing(context, agent) -> str:
    return f"{SYSTEM}\n\n{workload.changing_instruction(context.context)}"


def run(feature: str, provider: str, url: str, caching: bool) -> None:
    many = [
        function_tool(look_up, name_override=name, description_override=text, defer_loading=True)
        for name, text in CATALOGUE.items()
    ]
    agent = Agent(
        "desk",
        model=OpenAIResponsesModel(MODELS[provider], AsyncOpenAI(base_url=url, api_key="made-up")),
        instructions=changing if feature == "instructions" else SYSTEM,
        tools=[*many, ToolSearchTool()] if feature == "search" else [function_tool(look_up)],
    )
    limit = SessionSettings(limit=workload.WINDOW if feature == "window" else None)
    session, config = SQLiteSession("session"), RunConfig(tracing_disabled=True, session_settings=limit)
    for turn in range(workload.TURNS):
        Runner.run_sync(agent, workload.question(turn), context=turn, session=session, run_config=config)
