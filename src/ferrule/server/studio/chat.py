"""Sending a message, with the files attached to it."""

import io

from fastapi import APIRouter, Response
from pydantic import Base64Bytes, BaseModel

from ferrule.agent.prompt import prompt_messages
from ferrule.documents import DocumentError, read_document
from ferrule.errors import ConfigError
from ferrule.messages import AnyMessage, HumanMessage, Media, mime_of
from ferrule.runtime.threads import in_thread
from ferrule.server.bodies import Delivery
from ferrule.server.caller import Calling
from ferrule.server.problems import Problem
from ferrule.server.studio.origins import began, why_not_here
from ferrule.server.studio.state import CHAT, InStudio
from ferrule.server.summary import find_start
from ferrule.text.safe import one_line, storable

MAX_DOCUMENT_CHARS = 200_000
ATTACHMENT = "attachment:"
"""The id of a message that holds a document begins with this, and goes on with the file's name."""

router = APIRouter(prefix="/studio")


class Attachment(BaseModel):
    name: str
    data: Base64Bytes


class Message(BaseModel):
    prompt: str
    session: str | None = None
    attachments: list[Attachment] = []


@router.post("/chat")
async def send(body: Message, caller: Calling, studio: InStudio) -> Response:
    """A conversation from the command line keeps its own agent. The studio's own get the one that it has now."""
    name, agent = CHAT, studio.agent
    records = await caller.runs.records(body.session) if body.session else []
    if body.session and (start := find_start(records) or find_start(records[:1])):
        if reason := why_not_here(studio, body.session, start):
            raise Problem(409, "began_elsewhere", reason)
        if start.runnable_kind == "agent" and start.note.get("deployment") != studio.deployment:
            name, agent = f"{CHAT} {body.session}", await in_thread(began, studio, body.session, start)
            caller.runs.origins[name] = start.record.origin or {}
    messages = await in_thread(_messages, body)
    return await caller.run("agent", name, agent, body.session, messages, Delivery(wait=False))


def _messages(body: Message) -> list[AnyMessage]:
    """An image goes as it is. A document goes as text, which every model reads."""
    documents, images = [], []
    for file in body.attachments:
        name, mime = one_line(storable(file.name), 200), mime_of(file.data) or ""
        if mime.startswith("image/"):
            images.append(Media(mime, file.data, name=name))
        else:
            text = f"The user attached the file {name!r}. Its text follows.\n\n{_text(file.data, name)}"
            documents.append(HumanMessage(text, id=ATTACHMENT + name))
    return prompt_messages([*documents, HumanMessage(body.prompt, tuple(images))], None)


def _text(data: bytes, name: str) -> str:
    try:
        text = read_document(io.BytesIO(data), name).text
    except DocumentError as error:
        raise ConfigError(str(error)) from error
    if len(text) > MAX_DOCUMENT_CHARS:
        raise ConfigError(
            f"{name} has {len(text):,} characters, and an attachment may have {MAX_DOCUMENT_CHARS:,}. "
            "Put it in the studio's folder, where the agent can read it a part at a time."
        )
    return text
