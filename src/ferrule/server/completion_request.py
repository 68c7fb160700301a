"""A Chat Completions request, as far as an agent reads it."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from ferrule.errors import ConfigError
from ferrule.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, to_message, to_messages
from ferrule.server.bodies import read_media

MAX_STOPS = 16
MAX_STOP_CHARS = 256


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


class FunctionDefinition(BaseModel):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class ClientTool(BaseModel):
    type: Literal["function"]
    function: FunctionDefinition


class Named(BaseModel):
    name: str


class NamedChoice(BaseModel):
    function: Named


class ChatRequest(BaseModel):
    """Other fields, such as `user` and `logit_bias`, are ignored."""

    model: str = Field(description="An agent's name.")
    messages: list[ChatMessage] = Field(min_length=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    response_format: ResponseFormat | None = None
    tools: list[ClientTool] | None = None
    tool_choice: Literal["auto", "none", "required"] | NamedChoice | None = None
    n: int | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    max_tokens: int | None = Field(default=None, ge=1, le=10**9)
    max_completion_tokens: int | None = Field(default=None, ge=1, le=10**9)
    stop: str | list[str] | None = None
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**63)

    def history(self, *, is_customer: bool) -> list[AnyMessage]:
        """In a form that every provider takes. A customer's system messages are only their own words."""
        messages = [message.read() for message in self.messages]
        if is_customer:
            messages = [HumanMessage(m.content) if isinstance(m, SystemMessage) else m for m in messages]
        said = to_messages([m for m in messages if m.content.strip() or m.role == "tool" or _has_more(m)])
        turns = [message for message in said if not isinstance(message, SystemMessage)]
        if turns and isinstance(turns[0], AIMessage):
            said.insert(said.index(turns[0]), HumanMessage("Begin."))
        if turns and isinstance(turns[-1], AIMessage):
            said.append(HumanMessage("Continue."))
        return said

    def sampling(self) -> dict[str, Any]:
        stop = [self.stop] if isinstance(self.stop, str) else self.stop or None
        if stop and (len(stop) > MAX_STOPS or max(map(len, stop)) > MAX_STOP_CHARS):
            raise ConfigError(
                f"stop takes up to {MAX_STOPS} texts of {MAX_STOP_CHARS} characters. Send fewer or shorter."
            )
        given = {"max_tokens": self.max_completion_tokens or self.max_tokens, "stop": stop}
        given |= self.model_dump(include={"temperature", "top_p", "seed"})
        return {name: value for name, value in given.items() if value is not None}

    def choice(self) -> str | None:
        """A client can force only its own tools, or rule all of them out."""
        chosen = (
            self.tool_choice.function.name if isinstance(self.tool_choice, NamedChoice) else self.tool_choice
        )
        names = [tool.function.name for tool in self.tools or ()]
        if chosen == "required" and len(names) == 1:
            return names[0]
        if chosen not in (None, "auto", "none", *names) and not (chosen == "required" and names):
            raise ConfigError("tool_choice can name only one of the request's own tools. Send it in tools.")
        return None if chosen == "auto" else chosen

    def output_schema(self) -> dict[str, Any] | None:
        wanted = self.response_format
        if wanted is None or wanted.type == "text":
            return None
        if wanted.type == "json_schema" and wanted.json_schema is None:
            raise ConfigError('response_format lacks its "json_schema". Add it, or use "json_object".')
        return wanted.json_schema.value if wanted.json_schema else {"type": "object"}


def _has_more(message: AnyMessage) -> bool:
    return bool(getattr(message, "media", ()) or getattr(message, "tool_calls", ()))
