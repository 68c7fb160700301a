from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from tools import TOOLS


def build(url, tools=TOOLS, **options):
    return Agent(
        OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(base_url=url, api_key="none")),
        model_settings={"timeout": 600},
        tools=tools,
        **options,
    )


async def run(agent, prompt):
    return (await agent.run(prompt, usage_limits=UsageLimits(request_limit=None))).output


async def stream(agent, prompt):
    async with agent.run_stream(prompt) as result:
        return "".join([text async for text in result.stream_text(delta=True, debounce_by=None)])
