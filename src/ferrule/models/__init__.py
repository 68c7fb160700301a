"""Language models: hosted ones by protocol, the embedded one, and `provider:id` strings for both."""

from typing import TYPE_CHECKING

from ferrule.runtime.lazy import lazy_exports

if TYPE_CHECKING:
    from ferrule.models.anthropic import Anthropic
    from ferrule.models.base import ChatModel
    from ferrule.models.bedrock import Bedrock
    from ferrule.models.fallback import Fallback
    from ferrule.models.gemini import Gemini
    from ferrule.models.local import Local
    from ferrule.models.ollama import Ollama
    from ferrule.models.openai import AzureOpenAI, OpenAI, OpenAIChat, OpenAIResponses
    from ferrule.models.presets import resolve_model
    from ferrule.models.vertex import Vertex
    from ferrule.protocols import Model, Request

__all__ = [
    "Anthropic",
    "AzureOpenAI",
    "Bedrock",
    "ChatModel",
    "Fallback",
    "Gemini",
    "Local",
    "Model",
    "Ollama",
    "OpenAI",
    "OpenAIChat",
    "OpenAIResponses",
    "Request",
    "Vertex",
    "resolve_model",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "Anthropic": ".anthropic",
        "AzureOpenAI": ".openai",
        "Bedrock": ".bedrock",
        "ChatModel": ".base",
        "Fallback": ".fallback",
        "Gemini": ".gemini",
        "Local": ".local",
        "Model": "ferrule.protocols",
        "Ollama": ".ollama",
        "OpenAI": ".openai",
        "OpenAIChat": ".openai",
        "OpenAIResponses": ".openai",
        "Request": "ferrule.protocols",
        "Vertex": ".vertex",
        "resolve_model": ".presets",
    },
)
