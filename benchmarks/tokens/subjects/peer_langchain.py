"""LangChain's agent, on LangGraph. Its switch for caching is a middleware, for Claude only."""

from langchain.agents import create_agent
from langchain.agents.middleware import ProviderToolSearchMiddleware, dynamic_prompt, wrap_model_call
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import trim_messages
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI

from benchmarks.tokens import workload
from benchmarks.tokens.workload import CATALOGUE, MODELS, SYSTEM, look_up


@wrap_model_call
def recent(request, handler):
    kept = trim_messages(request.messages, max_tokens=workload.WINDOW, token_counter=len, start_on="human")
    return handler(request.override(messages=kept))


@dynamic_prompt
def changing(request) -> str:
    return f"{SYSTEM}\n\n{workload.changing_instruction(request.runtime.context['turn'])}"


def run(feature: str, provider: str, url: str, caching: bool) -> None:
    settings = {"model": MODELS[provider], "base_url": url, "api_key": "made-up", "max_tokens": 4096}
    model = (
        ChatAnthropic(**settings) if provider == "claude" else ChatOpenAI(**settings, use_responses_api=True)
    )
    tools, middleware = [look_up], {"window": [recent], "instructions": [changing]}.get(feature, [])
    if feature == "search":
        tools = [
            StructuredTool.from_function(look_up, name=name, description=text)
            for name, text in CATALOGUE.items()
        ]
        middleware = [ProviderToolSearchMiddleware(searchable_tools=list(CATALOGUE))]
    if caching and provider == "claude":
        middleware.append(AnthropicPromptCachingMiddleware())
    agent = create_agent(model, tools, system_prompt=SYSTEM, middleware=middleware)
    history = []
    for turn in range(workload.TURNS):
        asked = [*history, ("user", workload.question(turn))]
        history = agent.invoke({"messages": asked}, context={"turn": turn})["messages"]
