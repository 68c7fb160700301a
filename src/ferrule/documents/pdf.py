"""PDF: the text of each page, as pieces with their places, which `layout` turns into Markdown."""

import ctypes
import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise

import pypdfium2 as pdfium  # type: ignore[import-untyped]
import pypdfium2.raw as raw  # type: ignore[import-untyped]

from ferrule.documents.document import DAMAGED, ENCRYPTED, PICTURES_ONLY, Document, DocumentError, Page
from ferrule.documents.layout import Span, heading_levels, page_markdown
from ferrule.documents.pdf_damage import damaged_pages

_FEW_CHARS = 60  # A page number or a scanner's stamp.
_FEW_WORDS = 4
_CELL_GAP, _TIGHT_CELL_GAP = 0.8, 0.4  # In heights of the line.
_LINE = re.compile("[^\n\x02]+\x02?")  # PDFium writes \x02 for a hyphen that ends a line.
_WORD = re.compile(r"\S+")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u065f\u066e-\u06ef\ufb1d-\ufefc]{2}")
_BULLET = re.compile(r"[^\w$€£¥]|\(?\w{1,2}[.)]")
# Ligatures, Arabic letter shapes and Chinese radicals, which fonts give in place of the letters that were typed.
_SHAPES = re.compile("[\u2f00-\u2fdf\ufb00-\ufdff\ufe70-\ufefc]")
_UNREADABLE = re.compile("[\x00\x01\x03-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")


def read_pdf(data: bytes) -> Document:
    try:
        pdf = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise DocumentError(ENCRYPTED) from None
        raise
    with pdf:
        pdf.init_forms()
        pages = [_read_page(pdf, index) for index in range(len(pdf))]
    for index in damaged_pages(data, len(pages)):
        pages[index] = pages[index][0], DAMAGED
    levels = heading_levels([span for spans, _ in pages for span in spans])
    return Document(
        [Page(at, page_markdown(spans, levels), unread) for at, (spans, unread) in enumerate(pages, 1)],
        "page",
    )


def _read_page(pdf: pdfium.PdfDocument, index: int) -> tuple[list[Span], str]:
    try:
        page = pdf[index]
        # Flattening makes what was typed into a form part of the page.
        if pdf.formenv and page.flatten() == raw.FLATTEN_SUCCESS:
            page.close()
            page = pdf[index]
        spans = list(_spans(page.get_textpage()))
    except pdfium.PdfiumError:
        return [], DAMAGED
    text = "".join(span.text for span in spans)
    try:
        if len(_UNREADABLE.findall(text)) > len(text) / 2:
            return [], "a font that does not say which letters it draws"
        return spans, PICTURES_ONLY if len(text) < _FEW_CHARS and _is_picture(page, bool(text)) else ""
    finally:
        page.close()


def _is_picture(page: pdfium.PdfPage, has_text: bool) -> bool:
    if not has_text:
        return any(
            part.type in (raw.FPDF_PAGEOBJ_IMAGE, raw.FPDF_PAGEOBJ_PATH) for part in page.get_objects()
        )
    boxes = (image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return bool(covered > page.get_width() * page.get_height() / 2)


def _spans(page: pdfium.PdfTextPage) -> Iterator[Span]:
    """Runs of words on one line, in the file's order. The gap between two cells of a table ends one."""
    text = "".join(chr(raw.FPDFText_GetUnicode(page, at)) for at in range(page.count_chars()))
    found = [words for line in _LINE.finditer(text) if (words := list(_WORD.finditer(text, *line.span())))]
    lines = [[_word(page, word) for word in words] for words in found]
    # PDFium adds a space where it sees a gap. In a file that writes its own spaces, that hints at a new cell.
    added = [[raw.FPDFText_IsGenerated(page, word.start() - 1) == 1 for word in words[1:]] for words in found]
    writes_spaces = sum(line.count(False) for line in added) > sum(map(len, added)) / 5
    gaps = [
        _wide_gaps(line, [_TIGHT_CELL_GAP if one and writes_spaces else _CELL_GAP for one in are_added])
        for line, are_added in zip(lines, added, strict=True)
    ]
    # A column's longest cell may stand only a space from the next, but it lines up with the others.
    rights = {round(line[at - 1].right, 1) for line, wide in zip(lines, gaps, strict=True) for at in wide}
    lefts = {round(line[at].left, 1) for line, wide in zip(lines, gaps, strict=True) for at in wide}
    for line, cuts in zip(lines, gaps, strict=True):
        for at in range(1, len(line)) if cuts else ():
            if round(line[at - 1].right, 1) in rights or round(line[at].left, 1) in lefts:
                cuts.add(at)
        for start, end in pairwise([0, *sorted(cuts), len(line)]):
            run = " ".join(word.text for word in line[start:end])
            yield line[start]._replace(text=_as_typed(run), right=line[end - 1].right)


def _wide_gaps(line: list[Span], least: list[float]) -> set[int]:
    """The words that have a wide gap before them."""
    gaps = {at: (b.left - a.right) / (a.height or 1) for at, (a, b) in enumerate(pairwise(line), 1)}
    if _BULLET.fullmatch(line[0].text):
        gaps.pop(1, None)
    if not gaps or (len(gaps) > _FEW_WORDS and max(gaps.values()) - min(gaps.values()) < 0.01):
        return set()  # Justified text, however far it is stretched.
    return {at for at, gap in gaps.items() if gap > least[at - 1]}


def _word(page: pdfium.PdfTextPage, word: re.Match[str]) -> Span:
    text, first, last = word[0], _box(page, word.start()), _box(page, word.end() - 1)
    if _RIGHT_TO_LEFT.search(text) and first.left < last.left:
        text = text[::-1]  # Some files hold these letters from left to right, as they are drawn.
    elif _is_raised(last, first):  # Or else 2.08 with footnote 3 would read as 2.083.
        cut = next(at for at in range(len(text)) if _is_raised(_box(page, word.start() + at), first))
        text = f"{text[:cut]}^{text[cut:]}" if text[cut].isdigit() else text
    return Span(text, min(first.left, last.left), max(first.right, last.right), first.bottom, first.top)


def _is_raised(letter: Span, base: Span) -> bool:
    return letter.height < 0.85 * base.height and letter.bottom > base.bottom + 0.2 * base.height


def _box(page: pdfium.PdfTextPage, index: int) -> Span:
    box = raw.FS_RECTF()
    raw.FPDFText_GetLooseCharBox(page, index, ctypes.byref(box))
    return Span("", box.left, box.right, box.bottom, box.top)


def _as_typed(text: str) -> str:
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return _SHAPES.sub(lambda shape: unicodedata.normalize("NFKC", shape[0]), text).replace("\0", "")
