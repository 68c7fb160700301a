"""What every codec shares: a request fitted to its model, and encoded a message at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from operator import is_
from typing import Any, ClassVar, NamedTuple
from weakref import WeakKeyDictionary

import msgspec
from msgspec import Raw

from ferrule.codecs import media
from ferrule.codecs.found import with_found_tools
from ferrule.codecs.profiles import EFFORTS, Profile, nearest_effort, profile_of
from ferrule.codecs.quirks import Quirks
from ferrule.codecs.reader import Reader as Reader
from ferrule.codecs.refusals import Refused, files_of, reply_fingerprint
from ferrule.codecs.sampling import with_sampling
from ferrule.codecs.wire import Json, encode, fingerprint, merge, wire_name
from ferrule.errors import ConfigError, suggest
from ferrule.messages import (
    AIMessage,
    AnyMessage,
    HumanMessage,
    Instructions,
    Media,
    SystemMessage,
    ToolMessage,
)
from ferrule.protocols import Request, ToolSpec
from ferrule.usage import ON_OWN_HARDWARE

NOTHING = "(empty)"
"""Stands in for text where a provider refuses to have none."""
CHOICES = ("auto", "none", "required")
NOTICES = "notices"
"""The key in `Request.memo` of what was changed to fit the model: each notice, and whether it has been shown."""

Encoded = tuple[AnyMessage, list[Raw]]

# Claude's limit once a request holds more than 20 images.
_SIDE_AMONG_MANY = 2000


class Target(NamedTuple):
    """The model that a codec writes for, and its settings."""

    model: str
    provider: str = ""
    host: str = ""
    quirks: Quirks = Quirks()
    listed_as: str = ""
    """The model's own name, where `model` is that of a deployment."""
    temperature: float | None = None
    max_tokens: int | None = None
    tool_choice: str | None = None
    reasoning_effort: str | None = None
    cache: bool = True
    extra_body: Json | None = None
    provider_tools: Sequence[str | Json] = ()
    context_window: int | None = None

    @property
    def origin(self) -> str:
        """Signed or encrypted reasoning is valid only for the model and the host that wrote it."""
        return f"{self.provider}:{self.model}@{self.host}"


class _Offer(NamedTuple):
    tools: tuple[ToolSpec, ...]
    encoded: list[Raw]
    by_wire_name: dict[str, ToolSpec]


class Codec(ABC):
    name: ClassVar[str]
    """The key of its entry in `AIMessage.native`."""
    reader: ClassVar[type[Reader]]
    own_tools: ClassVar[Mapping[str, Json]] = {}
    """The provider's tools that `provider_tools=` may give by name."""
    takes_urls: ClassVar[bool] = True
    max_temperature: ClassVar[float] = 2
    min_output: ClassVar[int] = 1
    """The lowest limit on a reply that the protocol takes."""
    _tools: ClassVar[WeakKeyDictionary[ToolSpec, Raw]]
    _last_offer = _Offer((), [], {})

    window: int | None = None
    """The context window that requests ask for, where the protocol has that."""

    def __init_subclass__(cls) -> None:
        cls._tools = WeakKeyDictionary()

    def __init__(self, target: Target, refused: Refused = frozenset()) -> None:
        self.target = target
        self.profile = self._profile()
        self.origin = target.origin
        self.refused = refused
        self._refused_kinds = {part[0] for part in refused if isinstance(part, tuple)}
        self.effort = self._effort()
        self.max_tokens = self.least("max_output", target.max_tokens) if target.max_tokens else None

    @abstractmethod
    def body(self, request: Request) -> Json: ...

    @abstractmethod
    def message(self, message: AnyMessage) -> Sequence[Any]:
        """The items, blocks or parts of one message."""

    @abstractmethod
    def tool(self, tool: ToolSpec) -> Json: ...

    @abstractmethod
    def sampling_fields(self) -> Mapping[str, str]:
        """Where in the body each key of `Request.sampling` goes, as a path with dots."""

    def headers(self) -> dict[str, str]:
        """Those that the body depends on."""
        return {}

    def encode(self, request: Request, fields: Json | None = None) -> bytes:
        if (wanted := self.target.reasoning_effort) != self.effort and (self.effort or wanted != "none"):
            instead = f"{self.effort!r} is used" if self.effort else "it is left out"
            self.notice(request, f"does not take reasoning_effort={wanted!r}, so {instead}.")
        # A server of one's own bills nothing, and its small models do best with a plain list of tools.
        if (
            request.found_tools is not None
            and self.target.cache
            and self.target.provider not in ON_OWN_HARDWARE
        ):
            request = with_found_tools(self, request)
        has_choice = request.tool_choice or self.target.tool_choice
        body = self.body(self._asking_for_call(request) if has_choice else request)
        if fields:
            body |= fields
        if self.target.extra_body:
            body = merge(body, self.target.extra_body)
        if request.sampling:
            body = with_sampling(self, request, body)
        try:
            return encode(body)
        except TypeError as error:
            raise ConfigError(f"The request is not JSON ({error}). Check extra_body=.") from error

    def notice(self, request: Request, text: str) -> None:
        request.memo.setdefault(NOTICES, {}).setdefault(
            f"{self.target.provider}:{self.target.model} {text}", False
        )

    def least(self, kind: str, tokens: int) -> int:
        """`tokens`, or the lower limit of that kind which the host has named."""
        named = (part[1] for part in self.refused if isinstance(part, tuple) and part[0] == kind)
        return min([tokens, *map(int, named)])

    def _profile(self) -> Profile:
        return profile_of(self.target.listed_as or self.target.model)

    def _effort(self) -> str | None:
        wanted = self.target.reasoning_effort
        if wanted is None or "effort" in self.refused:
            return None
        if wanted not in EFFORTS:
            if self.profile.effort_as_budget:
                raise ConfigError(f"There is no reasoning_effort {wanted!r}. {suggest(wanted, EFFORTS)}")
            return wanted  # It may be newer than this list.
        taken = EFFORTS if self.profile.efforts is None else self.profile.efforts
        return nearest_effort(wanted, tuple(name for name in taken if ("effort", name) not in self.refused))

    @property
    def introduces_tools(self) -> bool:
        """Whether `message` has a form for a `FoundResult` and its `Introduction`."""
        return False

    @property
    def marks_cache(self) -> bool:
        return self.target.cache and "cache" not in self.refused

    @property
    def thinks(self) -> bool:
        return self.profile.thinks_unasked if self.effort is None else self.effort != "none"

    def temperature(self, request: Request) -> float | None:
        wanted = self.target.temperature
        return wanted if wanted is not None and self.takes_sampling(request, "temperature") else None

    def takes_sampling(self, request: Request, name: str) -> bool:
        """For `temperature` and `top_p`, which the same models refuse."""
        takes = "never" if name in self.refused else self.profile.temperature
        if takes == "always" or (takes == "without_thinking" and not self.thinks):
            return True
        self.notice(request, f"takes no {name}{' while it reasons' * (takes != 'never')}, so it is left out.")
        return False

    def messages(self, request: Request) -> list[Encoded]:
        """Each message with its encoding. Most requests only add to the messages of the one before."""
        sent, encoded = request.memo.get(self, ((), ()))
        known: dict[int, Encoded] = {}
        if len(sent) > len(request.messages) or not all(map(is_, sent, request.messages)):
            known, encoded = {id(entry[0]): entry for entry in encoded}, []
        now = [*encoded]
        for message in request.messages[len(now) :]:
            now.append(known.get(id(message)) or self._encoded_message(message, request))
        request.memo[self] = [*request.messages], now
        return now

    def _encoded_message(self, message: AnyMessage, request: Request) -> Encoded:
        return message, [*map(Raw, map(encode, self.message(self._with_fit_files(message, request))))]

    def has_new_files(self, request: Request) -> bool:
        """Whether there are files in the messages that the run has added since the last request."""
        return any(map(files_of, request.messages[len(request.memo.get(self, ((), ()))[0]) :]))

    def _with_fit_files(self, message: AnyMessage, request: Request) -> AnyMessage:
        if not files_of(message):
            return message
        kept, text = [], message.content
        for file in files_of(message):
            try:
                kept.append(self.fit_file(file))
            except media.Unfit as reason:
                name = file.name or file.mime
                text += f"\n[The file {name} is not shown, because {reason}.]"
                self.notice(request, f"is sent a note in place of the file {name}, because {reason}.")
        return msgspec.structs.replace(message, content=text.strip(), media=tuple(kept))

    def fit_file(self, file: Media) -> Media:
        """Raises `media.Unfit`."""
        if "file" in self._refused_kinds and ("file", hash(file)) in self.refused:
            raise media.Unfit("the provider refused it")
        if file.url and not self.takes_urls:
            raise media.Unfit(f"the provider fetches no URLs. It is at {file.url}")
        profile = self.profile
        if "large_images" in self.refused:
            profile = profile._replace(max_image_pixels=_SIDE_AMONG_MANY)
        file = media.fit(file, profile)
        if file.mime.startswith("image/") and "images" in self.refused:
            raise media.Unfit("the model takes no images")
        if not file.mime.startswith("image/") and "pdfs" in self.refused:
            raise media.Unfit("the model takes no documents")
        return file

    def tools(self, request: Request) -> list[Raw]:
        return list(self._offer(request).encoded)

    def tools_by_wire_name(self, request: Request) -> Mapping[str, ToolSpec]:
        return self._offer(request).by_wire_name

    def _offer(self, request: Request) -> _Offer:
        """An agent offers the same tuple of tools in every request of every run."""
        offer, tools = self._last_offer, tuple(request.tools)
        if offer.tools is not tools:
            encoded = [self._encoded_tool(tool) for tool in tools]
            offer = self._last_offer = _Offer(tools, encoded, {wire_name(tool.name): tool for tool in tools})
        return offer

    def _encoded_tool(self, tool: ToolSpec) -> Raw:
        try:
            return self._tools.get(tool) or self._tools.setdefault(tool, Raw(encode(self.tool(tool))))
        except TypeError:  # A caller's own description of a tool need not be hashable.
            return Raw(encode(self.tool(tool)))

    def provider_tools(self, request: Request) -> list[Json]:
        tools = self.target.provider_tools
        if not tools or (not request.tools and (request.tool_choice or self.target.tool_choice) == "none"):
            return []
        for name in tools:
            if isinstance(name, str) and name not in self.own_tools:
                raise ConfigError(
                    f"No provider tool {name!r} is known for {self.target.provider}. "
                    f"{suggest(name, self.own_tools)} Give any other as the dict that the provider documents."
                )
        return [self.own_tools[tool] if isinstance(tool, str) else tool for tool in tools]

    def wanted_choice(self, request: Request) -> str | None:
        """One of `CHOICES`, the name of an offered tool, or None."""
        choice = request.tool_choice or self.target.tool_choice
        if not choice or not request.tools:
            return None
        if choice not in CHOICES and choice not in (names := [tool.name for tool in request.tools]):
            raise ConfigError(f"tool_choice {choice!r} names no tool. {suggest(choice, [*CHOICES, *names])}")
        # A setting that forced a call after every result would never let a run end.
        said = (message for message in reversed(request.messages) if not isinstance(message, Instructions))
        answered = isinstance(next(said, None), ToolMessage)
        return None if answered and not request.tool_choice and choice != "none" else choice

    def tool_choice(self, request: Request) -> str | None:
        """The wanted choice, where the model takes it."""
        choice = self.wanted_choice(request)
        if choice in (None, "auto", "none"):
            return choice
        return choice if self.profile.forces_calls and "forced_calls" not in self.refused else None

    def _asking_for_call(self, request: Request) -> Request:
        """A model that cannot be made to call a tool is asked to."""
        if (wanted := self.wanted_choice(request)) is None or self.tool_choice(request):
            return request
        self.notice(request, "cannot be forced to call a tool, so it is asked to.")
        tool = "one of your tools" if wanted == "required" else f"the tool {wire_name(wanted)}"
        return replace(request, messages=[*request.messages, HumanMessage(f"Reply by calling {tool}.")])

    def output_schema(self, request: Request) -> Json | None:
        schema = request.enforced_schema
        if not schema or schema.get("type") != "object" or "format" in self.refused:
            return None
        if self.provider_tools(request) and request.tool_choice != "none":
            return None  # As with our own tools, the model would skip them.
        return (
            None
            if "schema" in self._refused_kinds and ("schema", fingerprint(schema)) in self.refused
            else schema
        )

    def native(self, message: AIMessage) -> Json:
        """What this very model asked to have sent back with `message`."""
        native = message.native.get(self.name)
        if not isinstance(native, dict) or native.get("origin") != self.origin:
            return {}
        is_stale = "reply" in self._refused_kinds and ("reply", reply_fingerprint(message)) in self.refused
        return {} if is_stale else native

    def arrange(self, message: AIMessage) -> Iterator[tuple[str, Any, Json]]:
        """A reply in its first order, as ("item", item, {}), ("text", text, fields) or ("call", call, extra).

        Text and calls come from the message, not from its layout, because the loop or a hook may change them.
        """
        native = self.native(message)
        layout = native.get("layout", [])
        text, calls = message.content, iter(message.tool_calls)
        intact = sum(slot.get("text", 0) for slot in layout) == len(text)
        start = 0
        for slot in layout:
            if "item" in slot:
                yield "item", slot["item"], {}
            elif "text" in slot:
                end = start + slot["text"] if intact else len(text)
                yield "text", text[start:end], slot.get("fields", {})
                start = end
            elif call := next(calls, None):
                yield "call", call, call.get("extra", {})
        if text[start:]:
            yield "text", text[start:], {}
        for call in calls:
            yield "call", call, call.get("extra", {}) if native else {}


def system_of(request: Request) -> str:
    """For protocols that take the instructions apart from the history."""
    return "\n\n".join(message.content for message in request.messages if isinstance(message, SystemMessage))
