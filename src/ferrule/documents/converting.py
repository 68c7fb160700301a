"""The process that opens binary documents. An answer that is a string says why a file gives no text."""

import io
import re
import sys
import warnings
import zipfile
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from ferrule.documents.document import DAMAGED, ENCRYPTED, Document, DocumentError
from ferrule.documents.reader import HEAD_BYTES, OLE, ZIP
from ferrule.text.safe import one_line

MAX_MEMORY_BYTES = 3 << 30
MAX_UNPACKED_BYTES = 1 << 30

warnings.simplefilter("ignore")
if sys.platform == "linux":
    import resource

    with suppress(ValueError):  # The limit is lower already.
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))


def answer(request: list[Any]) -> object:
    job, *arguments = request
    try:
        if job == "tables":
            from ferrule.documents.loading import load

            return load(*arguments)
        return _with_text(_read(*arguments))
    except DocumentError as error:
        return error.reason
    except MemoryError:
        return f"needs over {MAX_MEMORY_BYTES >> 30} GB of memory to read. Split it into smaller files."
    except BaseException as error:  # A library in Rust raises even what is no Exception.
        return f"is damaged ({one_line(str(error) or type(error).__name__, 120)}). Get it or save it again."


def _with_text(document: Document) -> Document:
    if document.unread and not any(page.text for page in document.pages):
        is_damaged = all(page.unread in ("", DAMAGED) for page in document.pages)
        advice = "Get it or save it again" if is_damaged else "Run it through OCR, or save it again"
        raise DocumentError(f"has no text that can be read ({document.unread}). {advice}.")
    # A search for a phrase must not fail on a no-break space or a soft hyphen.
    pages = [
        replace(page, text=page.text.replace("\xa0", " ").replace("\xad", "")) for page in document.pages
    ]
    return replace(document, pages=pages)


def _read(data: bytes) -> Document:
    if data.startswith(ZIP):
        return _zipped(data)
    if data.startswith(OLE):
        return _older_office(data)
    if b"%PDF-" in data[:HEAD_BYTES]:
        from ferrule.documents.pdf import read_pdf

        return read_pdf(data)
    cause = "its content is not what its name says" if data else "it has 0 bytes"
    raise DocumentError(f"is damaged: {cause}. Get it or save it again.")


def _zipped(data: bytes) -> Document:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise DocumentError(
                f"unpacks to over {MAX_UNPACKED_BYTES >> 30} GB. Split it into smaller files."
            )
        folders = {re.split(r"[/\\]", name)[0] for name in archive.namelist()}
        is_ods = "mimetype" in folders and archive.read("mimetype").endswith(b".spreadsheet")
        if "word" in folders:
            from ferrule.documents.word import read_word

            return read_word(archive)
        if "ppt" in folders:
            from ferrule.documents.slides import read_slides

            return read_slides(archive)
    if "xl" in folders or is_ods:
        from ferrule.documents.sheets import read_sheets

        return read_sheets(data)
    raise DocumentError("is in a format that is not read. Save it as PDF, .docx, .pptx or .xlsx.")


def _older_office(data: bytes) -> Document:
    def has_stream(name: str) -> bool:
        return f"{name}\0".encode("utf-16-le") in data

    if has_stream("EncryptedPackage"):
        raise DocumentError(ENCRYPTED)
    if has_stream("WordDocument") or has_stream("PowerPoint Document") or not has_stream("Workbook"):
        raise DocumentError("is in an older format that is not read. Save it as PDF, .docx, .pptx or .xlsx.")
    from ferrule.documents.sheets import read_sheets

    return read_sheets(data)
