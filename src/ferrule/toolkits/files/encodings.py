"""How a file's text lies in its bytes, which an edit must know in order to keep every other byte."""

from typing import IO, NamedTuple

from ferrule.errors import ToolError
from ferrule.text.decoding import SAMPLE_BYTES, encoding_of, is_unicode, known_codec


class Encoding(NamedTuple):
    codec: str
    """A Python codec that writes no byte order mark, so that it can encode a piece from the middle."""
    bom: bytes = b""

    @property
    def remark(self) -> str:
        """For the end of a tool's result."""
        return "" if is_unicode(self.codec) else f" The encoding is {self.codec}."


UTF8 = Encoding("utf-8")


def file_encoding(file: IO[bytes], given: str | None = None) -> Encoding | None:
    """None means that the file is binary."""
    file.seek(0)
    head = file.read(SAMPLE_BYTES)
    name = known_codec(given, ToolError) if given else encoding_of(head)
    if name is None or not is_unicode(name):
        return Encoding(name) if name else None
    codec = name.removesuffix("-sig")
    if codec in ("utf-16", "utf-32"):
        codec += "-be" if head.startswith("\ufeff".encode(f"{codec}-be")) else "-le"
    bom = "\ufeff".encode(codec)
    # A new file gets a mark if its encoding's name asks for one.
    return Encoding(codec, bom if head.startswith(bom) or (not head and codec != name) else b"")


def text_encoding(file: IO[bytes], name: str, given: str | None = None) -> Encoding:
    encoding = file_encoding(file, given)
    if encoding is None:
        raise ToolError(
            f"{name} is a binary file, {file.seek(0, 2):,} bytes. If it is text after all, give its encoding."
        )
    # Small models name UTF-8 unasked. They would read nonsense, and an edit would mix two encodings.
    if (
        given
        and _garbles(file, encoding)
        and (found := file_encoding(file))
        and found.codec != encoding.codec
    ):
        raise ToolError(
            f"{name} is not {encoding.codec}: it looks like {found.codec}. Call again without encoding."
        )
    return encoding


def _garbles(file: IO[bytes], encoding: Encoding) -> bool:
    """Whether most of what is not ASCII fits no character. A few such bytes are only damage."""
    file.seek(0)
    text = file.read(SAMPLE_BYTES).decode(encoding.codec, "replace")
    return 2 * text.count("\ufffd") > len(text) - len(text.encode("ascii", "ignore"))
