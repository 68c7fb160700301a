"""A request's own sampling settings, laid over a body that already holds the model's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ferrule.codecs.wire import Json, merge
from ferrule.protocols import Request

if TYPE_CHECKING:
    from ferrule.codecs.base import Codec

# The fewest that any host allows. The reply is cut at the others when it arrives.
_MAX_STOPS = 4
_ABSENT = object()


def with_sampling(codec: Codec, request: Request, body: Json) -> Json:
    """It goes over `extra_body` too, but a field which that removes stays out."""
    fields = codec.sampling_fields()
    for name, value in _accepted(codec, request).items():
        if name not in fields or name in codec.refused:
            if name != "stop":
                codec.notice(request, f"takes no {name}, so it is left out.")
            continue
        path = fields[name].split(".")
        if _find(codec.target.extra_body, path) is None:
            continue
        own = _find(body, path)
        if name == "max_tokens" and isinstance(own, int) and own > 0:
            value = min(value, own)
        for key in reversed(path):
            value = {key: value}
        body = merge(body, value)
    return body


def _accepted(codec: Codec, request: Request) -> dict[str, Any]:
    """Within what the model takes. None removes the model's own value."""
    given = {name: value for name, value in (request.sampling or {}).items() if value is not None}
    for name in ("temperature", "top_p"):
        if name in given and not codec.takes_sampling(request, name):
            del given[name]
    if "temperature" in given:
        given["temperature"] = min(given["temperature"], codec.max_temperature)
    if codec.profile.family == "claude" and given.keys() & {
        "temperature",
        "top_p",
    }:  # It refuses the two together.
        if given.keys() >= {"temperature", "top_p"}:
            codec.notice(request, "takes no top_p beside a temperature, so it is left out.")
        given["top_p" if "temperature" in given else "temperature"] = None
    if "max_tokens" in given:
        tokens = min(given["max_tokens"], codec.profile.max_output or given["max_tokens"])
        given["max_tokens"] = max(codec.least("max_output", tokens), codec.min_output)
    # Claude refuses a sequence that is only white space.
    if stops := [text for text in given.pop("stop", ()) if text.strip()]:
        given["stop"] = stops[:_MAX_STOPS]
    return given


def _find(value: Any, path: list[str]) -> Any:
    for key in path:
        value = value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT
    return value
