"""What a GGUF file says of itself. The `gguf` package takes seconds to read a vocabulary; this takes a tenth."""

import mmap
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ferrule.errors import ConfigError
from ferrule.text.safe import storable

_SCALARS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4
_BREAK = "\u200b"
# What Qwen3's makers advise with thinking off. They warn that greedy decoding makes it repeat itself.
_QWEN3_SAMPLING = {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "min_p": 0, "presence_penalty": 1.5}


@dataclass(frozen=True)
class Metadata:
    template: str
    context_length: int
    special_starts: re.Pattern[str]
    """Matches the first character of each token that structures a prompt."""
    sampling: dict[str, Any]
    """The engine's settings for an answer in words."""

    def defuse(self, value: Any) -> Any:
        """Put a zero-width space into every special token, so that it is read as the text it looks like."""
        return _map_text(value, lambda text: self.special_starts.sub(rf"\g<0>{_BREAK}", text))

    def restore(self, value: Any) -> Any:
        """Undo `defuse` in what the model has copied."""

        def mend(text: str) -> str:
            plain = text.replace(_BREAK, "")
            return plain if self.defuse(plain) == text else text

        return _map_text(value, mend)


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {_map_text(key, change): _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_text(item, change) for item in value]
    return change(storable(value)) if isinstance(value, str) else value


def smollm3_template() -> str:
    return Path(__file__).with_name("smollm3.jinja").read_text(encoding="utf-8")


def read_metadata(path: Path) -> Metadata:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            magic, version, _, count = struct.unpack("<4sIQQ", data.read(24))
            if magic != b"GGUF" or version < 2:
                raise ValueError("its first bytes are not those of one")
            fields = {_read(data, _STRING): _read(data, _read(data, 4)) for _ in range(count)}
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError, struct.error) as error:
        raise ConfigError(
            f"{path} is not a whole GGUF file ({error}). Download it again, or name another model."
        ) from error
    template, architecture = fields.get("tokenizer.chat_template", ""), fields.get("general.architecture")
    if architecture == "smollm3" and "xml_tools" in template:  # Its makers' own, which drops earlier calls.
        template = smollm3_template()
    tokens = zip(
        fields.get("tokenizer.ggml.tokens", ()), fields.get("tokenizer.ggml.token_type", ()), strict=False
    )
    # Some vocabularies mark runs of spaces and HTML tags as user-defined too. Those structure nothing.
    special = [
        text
        for text, kind in tokens
        if len(text.strip()) > 1
        and (kind in (_UNKNOWN, _CONTROL) or (kind == _USER_DEFINED and text in template))
    ]
    endings: dict[str, list[str]] = {}
    for text in special:
        endings.setdefault(text[0], []).append(re.escape(text[1:]))
    pattern = "|".join(f"{re.escape(first)}(?={'|'.join(rest)})" for first, rest in endings.items())
    length = fields.get(f"{architecture}.context_length", 0)
    sampling = _QWEN3_SAMPLING if architecture in ("qwen3", "qwen3moe") else {}
    return Metadata(template, length, re.compile(pattern or "(?!)"), sampling)


def _read(data: mmap.mmap, kind: int) -> Any:
    if kind == _STRING:
        return data.read(_read(data, 10)).decode(errors="replace")
    if kind == _ARRAY:
        item_kind = _read(data, 4)
        return [_read(data, item_kind) for _ in range(_read(data, 10))]
    layout = "<" + _SCALARS[kind]
    return struct.unpack(layout, data.read(struct.calcsize(layout)))[0]
