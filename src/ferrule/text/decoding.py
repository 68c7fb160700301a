"""Users' bytes as text, by chardet."""

import codecs
import re

SAMPLE_BYTES = 1 << 20
"""How much of a file to read in order to name its encoding."""

# What people still save. Each rarer code page would make short text in these ones easier to mistake.
_IN_USE = (
    "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be gb18030 big5hkscs cp949 cp932 "
    "euc_jis_2004 cp874 cp866 koi8-r koi8-u cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp1257 cp1258 "
    "iso8859-2 iso8859-5 iso8859-7"
)
_NEVER_TYPED = re.compile(rb"[\x00-\x06\x0e-\x19]")


def encoding_of(data: bytes) -> str | None:
    """The Python codec for `data`, which may be the start of a file. None means that it is binary."""
    import chardet

    found = chardet.detect(
        data, include_encodings=_IN_USE.split(), compat_names=False, max_bytes=len(data) + 1
    )
    encoding = found["encoding"]
    if encoding is None:
        # chardet also says this of a short text with colour codes or one stray NUL.
        is_text = found["mime_type"] == "application/octet-stream" and len(_NEVER_TYPED.findall(data)) < 2
        return "utf-8" if is_text else None
    # ASCII is UTF-8, whatever charset its text mentions.
    return "utf-8" if data.isascii() and not is_unicode(encoding) else encoding


def decode_text(data: bytes, encoding: str | None = None) -> str:
    """Line ends stay, and a byte that fits no character becomes U+FFFD."""
    return data.decode(encoding or encoding_of(data) or "utf-8", "replace")


def known_codec(name: str, error: type[Exception]) -> str:
    try:
        # Python also has codecs that are no character sets, such as idna and unicode_escape.
        if "\\a.\n".encode(name, "replace").replace(b"\0", b"").endswith(b"\\a.\n"):
            return codecs.lookup(name).name
    except (LookupError, ValueError):
        pass
    raise error(f"{name!r} is not a known encoding. Use a name such as utf-8, cp1252 or gb18030.")


def is_unicode(encoding: str) -> bool:
    """Any other encoding was a guess, which whoever shows the text should name."""
    return encoding.startswith("utf")
