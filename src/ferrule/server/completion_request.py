"""A Chat Completions request, as far as an agent reads it."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from ferrule.errors import ConfigError
from ferrule.messages import AnyMessage, HumanMessage, to_message
from ferrule.server.bodies import read_media


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class RefusalPart(BaseModel):
    type: Literal["refusal"]
    refusal: str


class Image(BaseModel):
    url: str


class ImagePart(BaseModel):
    type: Literal["image_url"]
    image_url: Image | str


class File(BaseModel):
    file_data: str
    filename: str = ""


class FilePart(BaseModel):
    type: Literal["file"]
    file: File


Part = Annotated[TextPart | RefusalPart | ImagePart | FilePart, Field(discriminator="type")]


class Function(BaseModel):
    name: str
    arguments: str = ""


class Call(BaseModel):
    id: str
    function: Function


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    tool_calls: list[Call] | None = None
    tool_call_id: str | None = None

    def read(self) -> AnyMessage:
        parts = [TextPart(type="text", text=self.content)] if isinstance(self.content, str) else self.content
        texts, media = [], []
        for part in parts or ():
            if isinstance(part, ImagePart):
                image = part.image_url
                media.append(read_media(image if isinstance(image, str) else image.url))
            elif isinstance(part, FilePart):
                media.append(read_media(part.file.file_data, part.file.filename))
            else:
                texts.append(part.text if isinstance(part, TextPart) else part.refusal)
        if self.role == "user":
            return HumanMessage("\n".join(texts), tuple(media))
        if media:
            raise ConfigError(
                f"A message from the {self.role} cannot hold media. Put it in a user's message."
            )
        return to_message({**self.model_dump(exclude={"content"}), "content": "\n".join(texts)})


class JsonSchema(BaseModel):
    value: dict[str, Any] = Field({"type": "object"}, alias="schema")


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """Other fields, such as `temperature` and `tools`, are ignored: the agent has settings of its own."""

    model: str = Field(description="An agent's name.")
    messages: list[ChatMessage] = Field(min_length=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    response_format: ResponseFormat | None = None
    tool_choice: Any = None
    n: int | None = None

    def output_schema(self) -> dict[str, Any] | None:
        wanted = self.response_format
        if wanted is None or wanted.type == "text":
            return None
        if wanted.type == "json_schema" and wanted.json_schema is None:
            raise ConfigError('response_format lacks its "json_schema". Add it, or use "json_object".')
        return wanted.json_schema.value if wanted.json_schema else {"type": "object"}
