"""The bodies of requests and answers, as OpenAPI describes them."""

import base64
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from ferrule.errors import ConfigError
from ferrule.messages import Media

MAX_NAME = 128
MEDIA_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


def check_name(name: str) -> str:
    """It must survive as one part of a URL's path."""
    if "/" in name or "~" in name or not name.strip(".") or not name.isprintable():
        raise ValueError("use printable characters without / or ~, and not dots alone")
    return name


Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME), AfterValidator(check_name)]
Status = Literal["running", "unfinished", "completed", "paused", "limited", "failed", "cancelled", "rewound"]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Delivery(Strict):
    stream: bool = Field(default=False, description="Answer with the run's events.")
    wait: bool = Field(default=True, description="If false, answer with 202 as soon as the run is under way.")

    @property
    def is_live(self) -> bool:
        """Whether someone may follow the run, so that the model should stream."""
        return self.stream or not self.wait


class AgentRequest(Delivery):
    prompt: str
    session: Name | None = Field(default=None, description="Continues a conversation, or names a new one.")
    context: str | None = None
    media: list[str] = Field(default=[], description="Images and PDFs, as data: or https: URLs.")
    output_schema: dict[str, Any] | None = None
    keep_pending: bool = Field(default=False, description="Calls that wait for a decision go on waiting.")


class WorkflowRequest(Delivery):
    inputs: dict[str, Any] = {}
    session: Name | None = None


class Decision(Strict):
    approved: bool = True
    args: dict[str, Any] | None = Field(default=None, description="Arguments to change.")
    reason: str = Field(default="", description="What the model is told of a denial.")
    answer: Any = Field(default=None, description='For a question whose reason is "input".')

    @model_validator(mode="after")
    def _is_explicit(self) -> "Decision":
        """A call never runs on a decision that may have meant no."""
        given = self.model_fields_set
        if "answer" in given and not self.approved:
            raise ValueError("give either an answer or a denial")
        if not given & {"approved", "answer"} and (self.args is None or self.reason):
            raise ValueError("say whether it is approved: true or false")
        return self


class ResumeRequest(Delivery):
    decisions: dict[str, bool | Decision] = Field(default={}, description="By pending id.")
    name: str | None = Field(
        default=None, description="The agent or workflow, if no server began the session."
    )


class ForkRequest(Strict):
    at: int | None = Field(default=None, ge=1, description="How many records to keep. Left out, all.")
    name: Name | None = None


class RewindRequest(Strict):
    to: int | None = Field(
        default=None,
        ge=0,
        description="How many records still count. Left out, those before the latest prompt.",
    )
    files: bool = Field(default=True, description="Restore the files that the run changed.")
    keep_changed: bool = Field(default=False, description="Leave those that have changed since, and go on.")


class Rewind(BaseModel):
    to: int
    restored: list[str]
    not_undone: list[dict[str, Any]]
    kept: list[str] = []
    left_out: list[str] = []
    set_aside: str | None = None


class Erased(BaseModel):
    sessions: int


class Usage(BaseModel):
    input_tokens: int
    output_tokens: int
    total_tokens: int
    cached_tokens: int
    reasoning_tokens: int
    cost: float | None


class Pending(BaseModel):
    id: str
    name: str
    args: dict[str, Any]
    reason: Literal["approval", "unknown_outcome", "input"]
    preview: str


class Approval(Pending):
    session: str
    title: str
    user: str | None
    asked: float


class Run(BaseModel):
    session: str
    run: str
    kind: Literal["agent", "workflow"]
    name: str
    user: str | None
    status: Status
    content: str
    output: Any
    citations: list[dict[str, Any]]
    truncated: bool
    refused: bool
    error: str | None
    pending: list[Pending]
    usage: Usage
    records: int


class Session(BaseModel):
    id: str
    title: str
    status: Status
    records: int
    created: float
    updated: float


class SessionDetail(Session):
    run: Run | None


class AgentInfo(BaseModel):
    name: str
    model: str
    tools: list[dict[str, Any]]


class WorkflowInfo(BaseModel):
    name: str
    description: str
    inputs: list[str]


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: None
    code: str


class Error(BaseModel):
    error: ErrorDetail


def read_media(url: str, name: str = "") -> Media:
    """The server fetches nothing: a web address goes to the provider as it is."""
    if re.match(r"(?i)https?://[^\s/]", url):
        path = url.partition("?")[0].lower()
        mime = next((mime for mime in MEDIA_TYPES if path.endswith("." + mime.split("/")[1])), "image/jpeg")
        return Media(mime, url=url, name=name)
    header, _, data = url.partition(",")
    mime = header.lower().removeprefix("data:").partition(";")[0].replace("/jpg", "/jpeg")
    try:
        content = base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        content = b""
    if not content or mime not in MEDIA_TYPES or not header.endswith(";base64"):
        raise ConfigError(f"Media must be an https: URL, or a base64 data: URL of {', '.join(MEDIA_TYPES)}.")
    return Media(mime, content, name=name)
