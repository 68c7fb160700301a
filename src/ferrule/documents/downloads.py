"""Documents that `http_get` fetches."""

import io

from ferrule.documents.document import DocumentError
from ferrule.documents.reader import HEAD_BYTES, OLE, is_document, read_document

_NAMES = {"application/pdf": "file.pdf", "application/vnd.ms-excel": "file.xls"}


def read_download(data: bytes, mime: str, name: str, *, cut: bool) -> str | None:
    """None if it is no document. An address that ends in .pdf proves nothing: it may lead to a login page."""
    claimed = _NAMES.get(mime) or (name if data.startswith((OLE, b"PK")) else "")
    if not is_document(data[:HEAD_BYTES], claimed):
        return None
    try:
        if cut:
            raise DocumentError("is larger than max_response_size, and a part of a document cannot be read.")
        return read_document(io.BytesIO(data), claimed).text or "(The document has no text.)"
    except DocumentError as error:
        raise DocumentError(error.reason, name or "The document") from None
