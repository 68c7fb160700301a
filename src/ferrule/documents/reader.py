"""Which kind a file is, and its text. The libraries for binary formats run in a child process, with limits."""

import hashlib
import os
import re
from collections import OrderedDict
from contextlib import suppress
from importlib.util import find_spec
from typing import IO, Any, TypeVar

from ferrule.documents.document import Document, DocumentError, Page, lacks_extra
from ferrule.runtime.service import Service, ServiceFailed
from ferrule.text.decoding import SAMPLE_BYTES, decode_text, encoding_of

T = TypeVar("T")

MAX_BYTES = 200 << 20
MAX_SECONDS = 120
HEAD_BYTES = 2048

ZIP = b"PK\x03\x04"
OLE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"  # The container of .doc, .xls and .ppt, and of any encrypted Office file.
_ZIPPED = (".docx", ".docm", ".dotx", ".pptx", ".pptm", ".ppsx", ".xlsx", ".xlsm", ".xlsb", ".ods")
_NOT_READ = (".doc", ".ppt", ".odt", ".odp", ".epub", ".pages", ".numbers", ".hwp", ".hwpx", ".msg")
_OFFICE_PART = re.compile(rb"\[Content_Types\]\.xml|_rels/\.rels|docProps/|word/|ppt/|xl/")
_PDF = re.compile(rb"(\xef\xbb\xbf)?\s*%PDF-\d")
_HTML = re.compile(r"\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body|table)\b", re.IGNORECASE)
_MARKDOWN = (".md", ".markdown", ".mdx")
_KEPT_DOCUMENTS = 4

converter = Service("ferrule.documents.converting", processes=4, env={"OPENBLAS_NUM_THREADS": "1"})
_recent: OrderedDict[bytes, Document] = OrderedDict()
"""A long document is read a part at a time, and converted once."""


def is_document(head: bytes, name: str) -> bool:
    """Whether a file that starts with `head` is, or claims to be, a PDF or an office document."""
    suffix = os.path.splitext(name)[1].lower()
    if head.startswith(ZIP):
        return suffix in _ZIPPED + _NOT_READ or bool(_OFFICE_PART.match(head, 30))
    if head.startswith(OLE):
        return suffix in (*_ZIPPED, *_NOT_READ, ".xls", "")
    # Many programs export HTML or CSV under the name .xls or .doc, so those names claim nothing.
    return suffix in (*_ZIPPED, ".pdf") or bool(_PDF.match(head))


def read_document(file: IO[bytes], name: str, *, seconds: float = MAX_SECONDS) -> Document:
    """Any document, web page or text file. Raises `DocumentError` for one that gives no text. This blocks."""
    file.seek(0)
    data = file.read(MAX_BYTES + 1)
    try:
        if len(data) > MAX_BYTES:
            raise DocumentError(f"is over the limit of {MAX_BYTES >> 20} MB. Split it into smaller files.")
        return _converted(data, seconds) if is_document(data[:HEAD_BYTES], name) else read_typed(data, name)
    except DocumentError as error:
        raise DocumentError(error.reason, name) from None


def read_typed(data: bytes, name: str) -> Document:
    """A web page or a text file."""
    suffix = os.path.splitext(name)[1].lower()
    if (encoding := encoding_of(data[:SAMPLE_BYTES])) is None:
        raise DocumentError("is neither text nor a PDF, Word, PowerPoint or Excel file. Convert it to one.")
    text = decode_text(data, encoding).removeprefix("\ufeff")
    if text.startswith("{\\rtf"):
        raise DocumentError("is in Rich Text Format, which is not read. Save it as .docx or PDF.")
    if suffix in (".html", ".htm", ".xhtml") or (suffix in ("", ".xls", ".doc") and _HTML.match(text)):
        return _web_page(data, text)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return Document([Page(None, text)], markdown=suffix in _MARKDOWN)


def _web_page(data: bytes, guessed: str) -> Document:
    from ferrule.documents.charsets import decode_declared
    from ferrule.documents.html import CUT_SHORT, to_markdown

    # An editor that saves a page as UTF-8 leaves its old declaration in place.
    is_utf8 = guessed.encode() == data and not data.isascii()
    text = to_markdown(guessed if is_utf8 else decode_declared(data, is_html=True) or guessed, "")
    if not text and "<script" in guessed.lower():
        raise DocumentError("has no text without JavaScript. Print it to PDF in a browser.")
    unread = "the end, which is beyond the size that can be converted" * text.endswith(CUT_SHORT)
    return Document([Page(None, text.removesuffix(CUT_SHORT), unread)])


def _converted(data: bytes, seconds: float) -> Document:
    key = hashlib.sha256(data).digest()
    if (document := _recent.get(key)) is None:
        document = _recent[key] = convert(["text", data], Document, seconds)
        with suppress(KeyError):
            while len(_recent) > _KEPT_DOCUMENTS:
                _recent.popitem(last=False)
    return document


def convert(job: list[Any], kind: type[T], seconds: float = MAX_SECONDS) -> T:
    """One of the jobs in `converting`, with its arguments."""
    if job[0] == "text" and not has_libraries():
        raise DocumentError(lacks_extra("documents"))
    try:
        answer: T | str = converter.ask(job, kind | str, seconds)  # type: ignore[arg-type]
    except ServiceFailed as failure:
        raise DocumentError(
            f"is too large or damaged: reading it {failure}. Split it, or save it again."
        ) from None
    if isinstance(answer, str):
        raise DocumentError(answer)
    return answer


def has_libraries() -> bool:
    return all(map(find_spec, ("pypdfium2", "pypdf", "mammoth", "pptx", "python_calamine")))
