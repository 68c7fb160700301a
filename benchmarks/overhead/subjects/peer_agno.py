from agno.agent import Agent
from agno.models.openai import OpenAIChat
from tools import TOOLS


def build(url, **options):
    return Agent(
        model=OpenAIChat(id="gpt-4o-mini", base_url=url, api_key="none", timeout=600),
        tools=TOOLS,
        telemetry=False,
        **options,
    )


async def run(agent, prompt):
    return (await agent.arun(prompt)).content


async def stream(agent, prompt):
    events = agent.arun(prompt, stream=True)
    return "".join([event.content or "" async for event in events if event.event == "RunContent"])
