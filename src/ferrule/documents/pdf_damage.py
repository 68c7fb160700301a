"""PDFium draws what it can of a damaged page and reports nothing, so a second library checks each page's bytes."""

import io
import logging
import re
import zlib
from typing import Any

import pypdf
from pypdf.errors import DependencyError
from pypdf.generic import ArrayObject, NullObject

_NAMED_DRAWING = re.compile(rb"(/[^\s/]{1,127})\s+Do\b")

logging.getLogger("pypdf").setLevel(logging.CRITICAL)


def damaged_pages(data: bytes, count: int) -> list[int]:
    """Counted from 0. None of them, where this library cannot open a file that PDFium can."""
    try:
        pages = list(pypdf.PdfReader(io.BytesIO(data)).pages)
    except Exception:
        return []
    verdicts: dict[int, bool] = {}
    return [at for at, page in enumerate(pages) if len(pages) == count and not _is_whole(page, verdicts)]


def _is_whole(page: Any, verdicts: dict[int, bool]) -> bool:
    try:
        contents = page.get("/Contents", ArrayObject()).get_object()
        streams = contents if isinstance(contents, list) else [contents]
        return all(_stream_is_whole(stream.get_object(), page, verdicts) for stream in streams)
    except DependencyError:  # It cannot decrypt this file without another package.
        return True
    except Exception:  # The stream is gone, or is something else.
        return False


def _stream_is_whole(stream: Any, owner: Any, verdicts: dict[int, bool]) -> bool:
    """With the drawings that it names, which many pages may share."""
    if isinstance(stream, NullObject) or id(stream) in verdicts:
        return verdicts.get(id(stream), True)
    verdicts[id(stream)] = True  # For a drawing that names itself.
    is_deflated = stream.get("/Filter") in ("/FlateDecode", ["/FlateDecode"]) and stream._data.strip()
    try:
        # The library's own decoding would recover what it can, and say nothing.
        commands = zlib.decompress(stream._data) if is_deflated else stream.get_data()
    except zlib.error:
        verdicts[id(stream)] = False
        return False
    owner = stream if "/Resources" in stream else owner
    drawings = _entry(_entry(owner, "/Resources"), "/XObject")
    named = (_entry(drawings, name.decode("latin-1")) for name in set(_NAMED_DRAWING.findall(commands)))
    verdicts[id(stream)] = (bool(is_deflated) or _starts_with_commands(commands)) and all(
        _stream_is_whole(one, owner, verdicts) for one in named if one.get("/Subtype") == "/Form"
    )
    return verdicts[id(stream)]


def _starts_with_commands(data: bytes) -> bool:
    """For a stream that has no checksum. Outside strings, comments and pictures, commands are plain ASCII."""
    return not re.search(rb"[^\s -~]", re.split(rb"[(%]|\bID\b", data[:200])[0])


def _entry(dictionary: Any, name: str) -> Any:
    return dictionary.get(name, {}) and (dictionary[name] or {})
