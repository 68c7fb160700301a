"""Word, by way of mammoth's HTML. A Word file does not say where its pages break."""

import email
import email.policy
import io
import re
import uuid
import zipfile
from typing import Any

import mammoth  # type: ignore[import-untyped]
from lxml import etree  # type: ignore[import-untyped]

from ferrule.documents.document import PICTURES_ONLY, Document, DocumentError, Page
from ferrule.documents.html import to_markdown
from ferrule.documents.office import RELATIONS, Parts, parse
from ferrule.documents.reader import ZIP, read_typed
from ferrule.documents.word_markup import simplify, text_run
from ferrule.documents.word_numbering import Numbering, W

# Bold and italics would put marks inside the phrases that people search for.
_STYLES = "p[style-name='Title'] => h1:fresh\ncomment-reference => sup\nb =>\ni =>"
_WITH_TEXT = re.compile(r"word/(document|footnotes|endnotes|comments|header|footer)\d*\.xml")
_CHECKBOX = re.compile(r'<input [^>]*type="checkbox"[^>]*>')
_INSERTED = f"{W}altChunk"
_CHART = "{http://schemas.openxmlformats.org/drawingml/2006/chart}chart"
_SMART_ART = "{http://schemas.openxmlformats.org/drawingml/2006/diagram}relIds"


def read_word(archive: zipfile.ZipFile) -> Document:
    parts, pictures = Parts(archive), []
    rules = [parse(parts.get(f"word/{name}.xml", b"<none/>")) for name in ("numbering", "styles")]
    embedded: dict[str, Page] = {}
    margins: dict[str, None] = {}
    for name in sorted(filter(_WITH_TEXT.fullmatch, parts)):
        simplify(root := parse(parts[name]), Numbering(*rules))
        embedded |= _take_embedded(root, parts, name)
        parts[name] = etree.tostring(root)
        if root.tag in (f"{W}hdr", f"{W}ftr"):  # mammoth leaves them out.
            margins |= dict.fromkeys(map(_plain_text, root.iter(f"{W}p")))

    def leave_out(image: Any) -> list[Any]:
        pictures.append(image)
        return [mammoth.html.text(f"[Picture: {image.alt_text}]")] if image.alt_text else []

    html = mammoth.convert_to_html(
        parts.zipped(), style_map=_STYLES, convert_image=leave_out, include_embedded_style_map=False
    ).value
    html = _CHECKBOX.sub(lambda box: "☒" if "checked" in box[0] else "☐", html)
    blocks = to_markdown(html, "", limited=False).split("\n\n")
    blocks = [embedded[block].text if block in embedded else block for block in blocks]
    text = "\n\n".join(filter(None, [*blocks, *margins]))
    unread = next((page.unread for page in embedded.values() if page.unread), "")
    return Document([Page(None, text, unread or PICTURES_ONLY * bool(pictures and not text))])


def _plain_text(paragraph: Any) -> str:
    return "".join(run.text or " " for run in paragraph.iter(f"{W}t", f"{W}tab", f"{W}br")).strip()


def _take_embedded(root: Any, parts: Parts, name: str) -> dict[str, Page]:
    """The content that has a part of its own, by the word that now holds its place in the text."""
    embedded, targets = {}, parts.targets(name)
    for block in root.findall(f"{W}body/*"):
        for element in reversed(list(block.iter(_INSERTED, _CHART, _SMART_ART))):
            target = targets.get(element.get(f"{RELATIONS}id") or element.get(f"{RELATIONS}dm"), "")
            try:
                page = _embedded_page(element.tag, parts, target)
            except (DocumentError, KeyError):
                page = Page(None, "", "an inserted part that is missing or in another format")
            embedded[word := uuid.uuid4().hex] = page
            block.addnext(paragraph := etree.Element(f"{W}p"))
            paragraph.append(text_run(word))
    return embedded


def _embedded_page(tag: str, parts: Parts, target: str) -> Page:
    if tag != _INSERTED:
        from ferrule.documents.slides import chart_text, smart_art_text

        return Page(None, (chart_text if tag == _CHART else smart_art_text)(parts[target]))
    # Programs that export to Word often just wrap a web page, or a web archive, in this way.
    data = parts.original(target)
    if data.startswith(ZIP):
        with zipfile.ZipFile(io.BytesIO(data)) as inner:
            return read_word(inner).pages[0]
    if target.endswith((".mht", ".mhtml")):
        body = email.message_from_bytes(data, policy=email.policy.default).get_body(("html",))
        return (
            Page(None, to_markdown(body.get_content(), "", limited=False))
            if body
            else read_typed(data, "").pages[0]
        )
    return read_typed(data, target).pages[0]
