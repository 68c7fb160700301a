"""The body of a reply as text that a model can read."""

import re

from ferrule.documents.charsets import decode_declared
from ferrule.documents.downloads import read_download
from ferrule.text.decoding import decode_text, encoding_of
from ferrule.toolkits.http.client import Reply

_STRAY_NULS = 2

_HTML = ("text/html", "application/xhtml+xml")
_UNTYPED = ("", "application/octet-stream")
_BINARY = re.compile(r"(image|audio|video|font)/(?!.*xml)|application/(zip|gzip|x-tar|wasm)$")
_LOOKS_LIKE_HTML = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)\b", re.IGNORECASE)


def read_body(reply: Reply) -> str:
    if not reply.data:
        return ""
    if (document := read_download(reply.data, reply.mime, reply.url.name, cut=reply.cut)) is not None:
        return document
    is_html = reply.mime in _HTML or (reply.mime in _UNTYPED and bool(_LOOKS_LIKE_HTML.match(reply.data)))
    text = None if _BINARY.match(reply.mime) else _decode(reply, is_html)
    if text is None or text.count("\0", 0, 1024) > _STRAY_NULS:
        size = f"{'over ' * reply.cut}{len(reply.data):,} bytes"
        return f"(Binary data of type {reply.mime or 'unknown'}, {size}. It cannot be shown as text.)"
    if is_html:
        from ferrule.documents.html import to_markdown

        return to_markdown(text, str(reply.url)) or "(The page has no text. It may need JavaScript.)"
    return text


def _decode(reply: Reply, is_html: bool) -> str | None:
    data = reply.data
    if (text := decode_declared(data, is_html=is_html, header=reply.charset)) is not None:
        return text
    encoding = encoding_of(data)
    return decode_text(data, encoding) if encoding or reply.mime.startswith("text/") else None
