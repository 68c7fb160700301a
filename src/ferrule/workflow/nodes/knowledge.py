"""A search of documents as a step of its own, whose passages can go into a prompt."""

from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, TypedDict

import msgspec

from ferrule.errors import ConfigError
from ferrule.text.safe import one_line
from ferrule.tools import RunContext
from ferrule.workflow.cautions import Caution, leaves_working_directory
from ferrule.workflow.ports import PortOptions
from ferrule.workflow.registry import built_in
from ferrule.workflow.secrets import find_secret


class Found(TypedDict):
    text: Annotated[str, PortOptions("The passages under their sources, for an agent's context.")]
    passages: Annotated[list[dict[str, Any]], PortOptions("Each with its path, page, section and text.")]


def _cautions(values: Mapping[str, Any], connected: Collection[str]) -> Iterator[Caution]:
    effects = {
        "paths": "is read",
        "index": "gets the documents' text",
        "embedder": "gets the documents' text",
    }
    for port, effect in effects.items():
        if port in connected:
            yield Caution(port, f"Another node decides what {effect}.", is_grave=port != "embedder")
        elif values.get(port) not in (None, "", "local", "none"):
            is_grave = port != "embedder" and leaves_working_directory(values[port])
            yield Caution(port, f"{one_line(repr(values[port]), 200)} {effect}.", is_grave)


@built_in("Knowledge", "Data", cautions=_cautions)
async def knowledge(
    context: RunContext,
    paths: Annotated[list[str], PortOptions("Folders or files of documents.", many=True)],
    question: Annotated[str, PortOptions(multiline=True)],
    limit: Annotated[int, PortOptions("How many passages to give.")] = 5,
    index: Annotated[str, PortOptions("A SQLite file or a Postgres URL. Left empty, the cache folder.")] = "",
    embedder: Annotated[str, PortOptions("local, provider:id, or none for words alone.")] = "local",
) -> Found:
    """The passages of your documents that best fit a question."""
    from ferrule.toolkits import KnowledgeTools

    if problem := find_secret("url", index):  # One that came along an edge.
        raise ConfigError(f"index: {problem}")
    tools = KnowledgeTools(paths, index or None, embedder or "local")
    found = await tools.asearch(question, limit, user=context.user, emit=context.emit)
    return {
        "text": "\n\n".join(f"From {one.source}:\n{one.text}" for one in found) or "No passage matches.",
        "passages": [msgspec.structs.asdict(one) for one in found],
    }
