"""Pydantic AI. Its switch for caching is `cache=True`, and `on_change="append"` for an instruction."""

from pydantic_ai import Agent, RunContext, Tool
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.tokens import workload
from benchmarks.tokens.workload import CATALOGUE, MODELS, look_up


def recent(messages: list) -> list:
    """The newest messages, from a user's prompt on."""
    kept = messages[-workload.WINDOW :]
    return kept[next(at for at, one in enumerate(kept) if one.parts[0].part_kind == "user-prompt") :]


def run(feature: str, provider: str, url: str, caching: bool) -> None:
    if provider == "claude":
        model = AnthropicModel(MODELS[provider], provider=AnthropicProvider(base_url=url, api_key="made-up"))
    else:
        model = OpenAIResponsesModel(
            MODELS[provider], provider=OpenAIProvider(base_url=url, api_key="made-up")
        )
    many = [
        Tool(look_up, name=name, description=text, defer_loading=True) for name, text in CATALOGUE.items()
    ]
    agent = Agent(
        model,
        instructions=workload.SYSTEM,
        deps_type=int,
        tools=many if feature == "search" else [look_up],
        capabilities=[ProcessHistory(recent)] if feature == "window" else [],
        model_settings={"max_tokens": 4096, **({"cache": True} if caching else {})},
    )
    if feature == "instructions":

        @agent.instructions(**({"name": "count", "on_change": "append"} if caching else {}))
        def changing(context: RunContext[int]) -> str:
            return workload.changing_instruction(context.deps)

    history = []
    for turn in range(workload.TURNS):
        history = agent.run_sync(workload.question(turn), message_history=history, deps=turn).all_messages()
