"""Documents and images as `read_file`, `grep` and `--attach` present them."""

import io
import os
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from typing import IO

from ferrule.documents.document import Document, DocumentError, lacks_extra
from ferrule.documents.reader import (
    HEAD_BYTES,
    MAX_BYTES,
    MAX_SECONDS,
    has_libraries,
    is_document,
    read_document,
)
from ferrule.errors import ConfigError, ToolError
from ferrule.messages import MAX_MEDIA_BYTES, Media, mime_of

MAX_ATTACHED_CHARS = 4_000_000

# These show the model a PDF's pages, which keeps its figures and reads a scan.
_TAKE_PDFS = ("openai", "openai-responses", "azure", "anthropic", "gemini", "vertex", "bedrock", "openrouter")
_IMAGE_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF")


class Lines:
    """A document as numbered lines, which are the same for `read_file` and for `grep`."""

    def __init__(self, document: Document, name: str) -> None:
        self.document = document
        self._name = name
        heights = (document.page_text(page).count("\n") + 1 for page in document.pages)
        self._starts = [*accumulate(heights, initial=1)][:-1]

    def open(self) -> IO[str]:
        return io.StringIO(self.document.text)

    def start_of(self, number: int) -> int:
        unit, numbers = self.document.unit, [page.number for page in self.document.pages]
        if not unit or not numbers:
            raise ToolError(f"{self._name} has no pages. Use offset.")
        if number not in numbers:
            raise ToolError(f"{self._name} has no {unit} {number}. Its last is {unit} {numbers[-1]}.")
        return self._starts[numbers.index(number)]

    def label_of(self, line: int) -> str:
        """Such as "[page 3] "."""
        unit, page = self.document.unit, self.document.pages[bisect_right(self._starts, line) - 1]
        return f"[{unit} {page.number}] " if unit else ""


def document_lines(file: IO[bytes], name: str, seconds: float = MAX_SECONDS) -> Lines | None:
    """None for any other file. A web page is one of those, since whoever edits it needs its source."""
    file.seek(0)
    if not is_document(file.read(HEAD_BYTES), name):
        return None
    return Lines(read_document(file, name, seconds=seconds), name)


def image_in(file: IO[bytes], name: str) -> Media | None:
    file.seek(0)
    head = file.read(16)
    if not (mime_of(head) or head.startswith((b"BM", b"II*\0", b"MM\0*")) or head[4:12] == b"ftypavif"):
        return None
    if not (mime := _image_type(file, head, name)):
        return None
    file.seek(0)
    if len(data := file.read(MAX_MEDIA_BYTES + 1)) > MAX_MEDIA_BYTES:
        raise DocumentError(f"is an image over the limit of {MAX_MEDIA_BYTES >> 20} MB. Scale it down.", name)
    return Media(mime, data, name=os.path.basename(name))


def _image_type(file: IO[bytes], head: bytes, name: str) -> str | None:
    try:
        from PIL import Image
    except ImportError:
        if name.lower().endswith((".bmp", ".tif", ".tiff", ".avif")):
            raise DocumentError(lacks_extra("images"), name) from None
        return None if mime_of(head) == "application/pdf" else mime_of(head)
    try:
        opened = Image.open(file, formats=_IMAGE_FORMATS)
    except (OSError, ValueError, Image.DecompressionBombError):
        return None
    return mime_of(head) or opened.get_format_mimetype()


def attachment(file: IO[bytes], path: str, model: object) -> Media | str:
    """A file as a part of a prompt: itself where the model can see it, and else its text."""
    name = os.path.basename(path)
    try:
        if image := image_in(file, path):
            return image
        file.seek(0)
        data = file.read(MAX_MEDIA_BYTES + 1)
        fits = mime_of(data) == "application/pdf" and len(data) <= MAX_MEDIA_BYTES
        if fits and (_takes_pdfs(model) or not has_libraries()):
            return Media("application/pdf", data, name=name)
        text = read_document(file, path).text
    except DocumentError as error:
        raise ConfigError(str(error)) from None
    if len(text) > MAX_ATTACHED_CHARS:
        raise ConfigError(
            f"{path} has over {MAX_ATTACHED_CHARS:,} characters. Search it with --tools knowledge={path} instead."
        )
    return f"The file {name}:\n{text.strip() or '(It is empty.)'}"


def _takes_pdfs(model: object) -> bool:
    """A `Fallback` has several models."""
    return all(getattr(one, "provider", "") in _TAKE_PDFS for one in getattr(model, "models", [model]))


def with_attachments(prompt: str, paths: Iterable[str], model: object) -> list[Media | str]:
    parts: list[Media | str] = [prompt]
    for path in paths:
        try:
            with open(path, "rb") as file:
                whole = file if file.seekable() else io.BytesIO(file.read(MAX_BYTES + 1))
                parts.append(attachment(whole, path, model))
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    text = "\n\n".join(part for part in parts if isinstance(part, str) and part)
    return [text, *(part for part in parts if isinstance(part, Media))]
