"""JSON, names and ids as providers take them."""

import json
import os
import re
from base64 import b64encode
from functools import lru_cache
from typing import Any, TypeVar

import msgspec

from ferrule.messages import Media
from ferrule.text.safe import storable

T = TypeVar("T")

Json = dict[str, Any]

FOREIGN_SIGNATURE = b64encode(b"context_engineering_is_the_way_to_go").decode()
"""Google's documented stand-in for the thought signature of a call that another model made."""

_encode = msgspec.json.Encoder().encode
ANY_JSON: msgspec.json.Decoder[Any] = msgspec.json.Decoder()


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


LENIENT_JSON = json.JSONDecoder(strict=False, parse_constant=_refuse)


def encode(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return storable(json.dumps(value, ensure_ascii=False, default=_unwrap)).encode()


def _unwrap(value: Any) -> Any:
    return msgspec.json.decode(value if isinstance(value, msgspec.Raw) else _encode(value))


def decode(decoder: msgspec.json.Decoder[T], data: bytes) -> T:
    """Decode JSON, forgiving broken characters and raw line breaks in its strings. Raises ValueError."""
    try:
        return decoder.decode(data)
    except msgspec.ValidationError:
        raise
    except ValueError:
        return decoder.decode(encode(LENIENT_JSON.decode(data.decode(errors="replace"))))


def merge(body: Json, extra: Json) -> Json:
    """`body` with `extra` laid over it, object by object. None removes a field."""
    merged = dict(body)
    for key, value in extra.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = merge(merged[key], value)
        else:
            merged[key] = value
    return merged


def present(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


@lru_cache(maxsize=4096)
def wire_name(name: str) -> str:
    """A tool's name in a form that every provider takes. It depends on no other tool, so it is stable."""
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name):
        return name
    plain = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name)
    return f"{plain[:54]}_{digest(name)}"


def wire_key(name: str) -> str:
    """A parameter's name in the form that Claude takes."""
    if re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9_.-]', '', name)[:54] or 'field'}_{digest(name)}"


def rename_keys(value: Any, names: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {names.get(key, key): rename_keys(item, names) for key, item in value.items()}
    return [rename_keys(item, names) for item in value] if isinstance(value, list) else value


def fingerprint(value: Any) -> int:
    """Tells JSON values apart within one process."""
    return hash(encode(value))


def wire_id(call_id: str, pattern: str) -> str:
    """A call's id, or a stand-in where another provider issued one that this one would refuse."""
    return call_id if not pattern or re.fullmatch(pattern, call_id) else digest(call_id)


def new_id() -> str:
    """Nine letters and digits, the one form that every provider takes."""
    return _nine(os.urandom(12))


def digest(text: str) -> str:
    from hashlib import sha256

    return _nine(sha256(text.encode(errors="replace")).digest())


def _nine(data: bytes) -> str:
    return b64encode(data, b"Aa")[:9].decode()


def base64(media: Media) -> str:
    return b64encode(media.data).decode()


def media_url(media: Media) -> str:
    return media.url or f"data:{media.mime};base64,{base64(media)}"
