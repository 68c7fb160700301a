"""The text of a web page or an HTTP reply, by the character set that it declares."""

import codecs
import re

import webencodings  # type: ignore[import-untyped]

_DECLARATION_BYTES = 64 * 1024

_PROLOG = re.compile(rb"""\s*<\?xml[^<>]*?\sencoding\s*=\s*["']([\w.:-]+)""")
_COMMENT_OR_META = re.compile(rb"<!--.*?(?:-->|\Z)|<meta\s[^<>]*", re.IGNORECASE | re.DOTALL)
_CHARSET = re.compile(rb"""[\s;"']charset\s*=\s*+["']?\s*([\w.:-]+)""", re.IGNORECASE)


def decode_declared(data: bytes, *, is_html: bool, header: str | None = None) -> str | None:
    """In a browser's order: a byte order mark, the header, the document's own word. None if nothing is declared."""
    if codec := _codec(header) or _declared(data, is_html):
        return str(webencodings.decode(data, webencodings.Encoding(codec, codecs.lookup(codec)))[0])
    return None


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
