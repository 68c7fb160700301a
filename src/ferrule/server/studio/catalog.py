"""What the page is drawn from: node types, providers and their models, examples, and the chat's agent."""

import os
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from fastapi import APIRouter

from ferrule.agent import Agent
from ferrule.codecs.profiles import successor_of
from ferrule.models.presets import PRESETS, Preset
from ferrule.protocols import model_name
from ferrule.runtime import net
from ferrule.runtime.threads import in_thread
from ferrule.server.studio.state import InStudio
from ferrule.toolkits import SkillTools
from ferrule.workflow import Workflow, can_connect, example_files, node_types

_ASK_SECONDS = 2
_PRICE_LIST_NAMES = {"gemini": "google", "openai-responses": "openai", "bedrock": "aws", "vertex": "google"}

router = APIRouter(prefix="/studio")


@router.get("/catalog")
def catalog(studio: InStudio) -> dict[str, Any]:
    kinds = node_types().values()
    given = {port.type for kind in kinds for port in kind.outputs.values()}
    taken = {port.type for kind in kinds for port in kind.inputs.values()}
    examples = {id: Workflow.load(path) for id, path in example_files().items()}
    return {
        "folder": os.fsencode(studio.folder.root).decode(errors="replace"),
        "types": [kind.describe() for kind in kinds],
        "accepts": {input: sorted(type for type in given if can_connect(type, input)) for input in taken},
        "providers": [{"name": name, "missing": _missing(preset)} for name, preset in PRESETS.items()],
        "examples": [{"id": id, "name": w.name, "description": w.description} for id, w in examples.items()],
        "graphs": [{"name": name, "inputs": [*g.wiring.input_keys]} for name, g in studio.graphs.items()],
        "chat": _describe(studio.agent),
    }


def _missing(preset: Preset) -> str:
    if preset.protocol == "local":
        return "" if find_spec("xllamacpp") else "the local extra"
    if preset.protocol in ("bedrock", "vertex"):  # The cloud's own sign-in finds credentials in many places.
        return ""
    # Another address may be a server of one's own, which needs no key.
    is_own = preset.base_url and preset.named_url
    return preset.key_variable if preset.needs_key and not (preset.has_key or is_own) else ""


def _describe(agent: Agent) -> dict[str, Any]:
    toolkits = [toolkit for toolkit in agent.settings["tools"] if isinstance(toolkit, SkillTools)]
    skills = [skill for toolkit in toolkits for skill in toolkit.skills.values()]
    return {
        "model": model_name(agent.model),
        "tools": [tool.name for tool in agent.tools],
        "skills": [{"name": skill.name, "description": skill.description} for skill in skills],
    }


@router.get("/models")
async def suggest_models(provider: str) -> list[str]:
    """No host on the internet is asked."""
    preset = PRESETS.get(provider)
    if preset is None:
        return []
    if preset.needs_key or preset.protocol == "local":
        known = await in_thread(_known_models, _PRICE_LIST_NAMES.get(provider, provider))
        return [id for id in known if successor_of(id) is None]
    return await _served_models(preset.named_url or preset.base_url)


def _known_models(provider: str) -> list[str]:
    if provider == "local":
        from ferrule.models.local.weights import DEFAULT, FALLBACK

        return [DEFAULT, FALLBACK]
    from genai_prices.data_snapshot import get_snapshot

    listed = [model for known in get_snapshot().providers if known.id == provider for model in known.models]
    return [model.id for model in listed if not model.deprecated]


async def _served_models(base_url: str) -> list[str]:
    """What Ollama, LM Studio or the like has on this machine. One that is not running has nothing."""
    try:
        url = f"{base_url.strip().rstrip('/')}/models"
        if not net.is_loopback(urlsplit(url).hostname or ""):
            return []
        timeout = aiohttp.ClientTimeout(_ASK_SECONDS)
        async with (await net.session()).get(url, timeout=timeout, allow_redirects=False) as reply:
            return sorted(str(model["id"]) for model in (await reply.json(content_type=None))["data"])
    except (*net.FAILURES, ValueError, LookupError, TypeError):
        return []
