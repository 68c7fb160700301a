"""The body of a reply as text that a model can read."""

import codecs
import re

import webencodings  # type: ignore[import-untyped]

from ferrule.text.decoding import decode_text, encoding_of
from ferrule.toolkits.http.client import Reply

_DECLARATION_BYTES = 64 * 1024
_STRAY_NULS = 2

_HTML = ("text/html", "application/xhtml+xml")
_UNTYPED = ("", "application/octet-stream")
_BINARY = re.compile(r"(image|audio|video|font)/(?!.*xml)|application/(pdf|zip|gzip|x-tar|wasm)$")
_LOOKS_LIKE_HTML = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)\b", re.IGNORECASE)
_PROLOG = re.compile(rb"""\s*<\?xml[^<>]*?\sencoding\s*=\s*["']([\w.:-]+)""")
_COMMENT_OR_META = re.compile(rb"<!--.*?(?:-->|\Z)|<meta\s[^<>]*", re.IGNORECASE | re.DOTALL)
_CHARSET = re.compile(rb"""[\s;"']charset\s*=\s*+["']?\s*([\w.:-]+)""", re.IGNORECASE)


def read_body(reply: Reply) -> str:
    if not reply.data:
        return ""
    is_html = reply.mime in _HTML or (reply.mime in _UNTYPED and bool(_LOOKS_LIKE_HTML.match(reply.data)))
    text = None if _BINARY.match(reply.mime) else _decode(reply, is_html)
    if text is None or text.count("\0", 0, 1024) > _STRAY_NULS:
        size = f"{'over ' * reply.cut}{len(reply.data):,} bytes"
        return f"(Binary data of type {reply.mime or 'unknown'}, {size}. It cannot be shown as text.)"
    if is_html:
        from ferrule.toolkits.http.markdown import to_markdown

        return to_markdown(text, str(reply.url)) or "(The page has no text. It may need JavaScript.)"
    return text


def _decode(reply: Reply, is_html: bool) -> str | None:
    """In a browser's order: a byte order mark, the header, the document's own word, then a guess."""
    data = reply.data
    if codec := _codec(reply.charset) or _declared(data, is_html):
        return str(webencodings.decode(data, webencodings.Encoding(codec, codecs.lookup(codec)))[0])
    encoding = encoding_of(data)
    return decode_text(data, encoding) if encoding or reply.mime.startswith("text/") else None


def _declared(data: bytes, is_html: bool) -> str | None:
    head = data[:_DECLARATION_BYTES]
    tags = [tag for tag in _COMMENT_OR_META.findall(head) if not tag.startswith(b"<!")] if is_html else []
    for found in [*map(_CHARSET.search, tags), _PROLOG.match(head)]:
        if found and (codec := _codec(found[1].decode())):
            # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
            return "utf-8" if codec.startswith("utf-16") else codec
    return None


def _codec(label: str | None) -> str | None:
    """Labels mean what they mean on the web: iso-8859-1 is cp1252, and euc-kr is cp949."""
    encoding = webencodings.lookup(label) if label and label.isascii() else None
    if encoding is None or encoding.name in ("replacement", "x-user-defined"):
        return label if label and label.lower() in ("cp932", "cp936", "cp949", "cp950", "utf-32") else None
    return "gb18030" if encoding.name == "gbk" else str(encoding.codec_info.name)
