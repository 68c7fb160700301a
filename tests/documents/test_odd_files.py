"""Documents that are damaged in part, or that hold what their libraries would drop without a word."""

import io
import re
import zlib

import pytest
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from ferrule.documents import DocumentError, read_document
from tests.support.documents import NAMESPACES, deck, docx, paragraph, pdf, png, saved, unzipped, zipped

DAMAGED = "2: content that is damaged"
FRACTION = "<m:oMath><m:f><m:num><m:r><m:t>a</m:t></m:r></m:num><m:den><m:r><m:t>b</m:t></m:r></m:den></m:f></m:oMath>"


def read(data):
    return read_document(io.BytesIO(data), "file")


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def with_second_page(content, settings=b"/Filter/FlateDecode"):
    """The places in the file's index are wrong afterwards, which readers mend."""
    stream = b"7 0 obj\n<</Length %d%s>>\nstream\n%s\nendstream\nendobj\n" % (len(content), settings, content)
    return re.sub(rb"(?s)7 0 obj.*?endobj\n", lambda _: stream, pdf("One", "Two"))


LINES = zlib.compress(
    b"\n".join(b"BT /F 11 Tf 72 %d Td (Line %d) Tj ET" % (700 - 11 * n, n) for n in range(60))
)


@pytest.mark.parametrize(
    "data",
    [
        with_second_page(bytes(len(LINES))),
        with_second_page(LINES[:200]),
        with_second_page(LINES[:200] + b"????" + LINES[204:]),
        with_second_page(b"\x80\x01\xfe" * 9, b""),
        re.sub(rb"(?s)7 0 obj.*?endobj", lambda gone: bytes(len(gone[0])), pdf("One", "Two")),
    ],
    ids=["zeroed", "cut", "changed", "noise", "gone"],
)
def test_a_damaged_pdf_page_is_named(data):
    document = read(data)
    assert (document.pages[0].text, document.unread) == ("One", f"page {DAMAGED}")


@pytest.mark.parametrize("content", [LINES, zlib.compress(b""), zlib.compress(b"q Q"), b""], ids=range(4))
def test_a_whole_or_blank_pdf_page_is_not(content):
    assert read(with_second_page(content)).unread == ""


def test_a_pdf_whose_only_page_is_damaged_is_not_sent_to_ocr():
    with pytest.raises(DocumentError, match=r"damaged\)\. Get it or save it again"):
        read(pdf("One").replace(b"BT /F", b"\0\0\0\0(").replace(b"Tj", b"\0\0"))


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (run("Due ") + f'<w:fldSimple w:instr="DATE">{run("1 May")}</w:fldSimple>', "Due 1 May"),
        (f"<w:dir>{run('a')}</w:dir><w:bdo>{run('b')}</w:bdo>", "ab"),
        (f"<w:r><w:ruby><w:rt>{run('とう')}</w:rt><w:rubyBase>{run('東')}</w:rubyBase></w:ruby></w:r>", "東"),
        (
            '<w:r><w:t>1</w:t><w:cr/><w:t>2</w:t><w:br w:type="page"/><w:t>3</w:t><w:ptab/><w:t>4</w:t></w:r>',
            "1\n2\n3 4",
        ),
        (run("a") + run("hidden", "<w:vanish/>") + run("b", '<w:vanish w:val="0"/>'), "ab"),
        (run("100", "<w:dstrike/>"), "~~100~~"),
        (f"<w:del><w:r><w:delText>100</w:delText></w:r></w:del><w:ins>{run('200')}</w:ins>", "200"),
        (
            f"<w:r><w:drawing><w:txbxContent>{paragraph('In a box')}</w:txbxContent></w:drawing></w:r>",
            "In a box",
        ),
        (
            '<w:r><w:fldChar w:fldCharType="begin"><w:ffData><w:checkBox><w:checked/></w:checkBox></w:ffData>'
            "</w:fldChar>"
            f'<w:instrText>FORMCHECKBOX</w:instrText><w:fldChar w:fldCharType="end"/></w:r>{run(" Yes")}',
            "☒ Yes",
        ),
    ],
    ids=range(9),
)
def test_word_reads_as_it_is_shown(content, text):
    assert read(docx(f"<w:p>{content}</w:p>")).text == text


def test_a_row_that_starts_late_stays_under_its_headers():
    a, b, two = (f"<w:tc>{paragraph(text)}</w:tc>" for text in "ab2")
    table = f'<w:tbl><w:tr>{a}{b}</w:tr><w:tr><w:trPr><w:gridBefore w:val="1"/></w:trPr>{two}</w:tr></w:tbl>'
    assert read(docx(table)).text.endswith("|  | 2 |")


def test_clauses_have_the_numbers_that_word_shows():
    def level(depth, form, text):
        settings = f'<w:start w:val="1"/><w:numFmt w:val="{form}"/><w:lvlText w:val="{text}"/>'
        return f'<w:lvl w:ilvl="{depth}">{settings}</w:lvl>'

    def numbered(depth, id=1):
        return f'<w:pPr><w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="{id}"/></w:numPr></w:pPr>'

    def item(text, *place):
        return f"<w:p>{numbered(*place)}{run(text)}</w:p>"

    levels = level(0, "decimal", "%1.") + level(1, "decimal", "%1.%2") + level(2, "lowerRoman", "(%3)")
    restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="7"/></w:lvlOverride>'
    numbering = (
        f'<w:abstractNum w:abstractNumId="0">{levels}{level(3, "bullet", "o")}</w:abstractNum>'
        '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
        f'<w:num w:numId="2"><w:abstractNumId w:val="0"/>{restart}</w:num>'
    )
    style = (
        f'<w:style w:type="paragraph" w:styleId="Heading1"><w:name w:val="heading 1"/>{numbered(0)}</w:style>'
    )
    parts = {
        "word/numbering.xml": f"<w:numbering {NAMESPACES}>{numbering}</w:numbering>",
        "word/styles.xml": f"<w:styles {NAMESPACES}>{style}</w:styles>",
    }
    blocks = [
        paragraph("Pay", "Heading1"),
        item("Rent", 1),
        "Between",
        item("Fees", 1),
        *[item("Fee", 2)] * 2,
    ]
    blocks += [paragraph("Notice", "Heading1"), item("Term", 1), item("Annex", 0, 2), item("More", 0, 2)]
    assert read(docx(*blocks, item("Point", 3), parts=parts)).text.split("\n\n")[:-1] == [
        *("# 1. Pay", "1.1 Rent", "Between", "1.2 Fees", "(i) Fee", "(ii) Fee"),
        *("# 2. Notice", "2.1 Term", "7. Annex", "8. More"),
    ]


def chart_part():
    data, made = CategoryChartData(), deck(("", ""))
    data.categories = ["Q1"]
    data.add_series("Sales", [4])
    return made.slides[0].shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 9, 9, data).chart.part.blob


INSERTED = '<w:altChunk r:id="x"/>'
CHARTS = "http://schemas.openxmlformats.org/drawingml/2006/chart"
CHART = f'<w:p><w:r><w:drawing><chart xmlns="{CHARTS}" r:id="x"/></w:drawing></w:r></w:p>'


@pytest.mark.parametrize(
    ("block", "name", "data", "text"),
    [
        (INSERTED, "in.html", "<h1>Inside</h1>", "# Inside\n\n"),
        (INSERTED, "in.docx", docx("Inside"), "Inside\n\n"),
        (
            INSERTED,
            "in.mht",
            "Content-Type: text/html; charset=utf-8\nContent-Transfer-Encoding: quoted-printable\n\n<p>Caf=C3=A9",
            "Café\n\n",
        ),
        (INSERTED, "in.rtf", r"{\rtf1 x}", ""),
        (CHART, "chart1.xml", chart_part(), "|  | Q1 |\n| --- | --- |\n| Sales | 4 |\n\n"),
    ],
    ids=range(5),
)
def test_parts_inside_a_word_file_are_read_in_place_or_named(block, name, data, text):
    link = f'<Relationship Id="x" Type="t" Target="/word/{name}"/>'
    links = f'<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">{link}</Relationships>'
    [page] = read(
        docx("A", block, "Z", parts={f"word/{name}": data, "word/_rels/document.xml.rels": links})
    ).pages
    assert (page.text, bool(page.unread)) == (f"A\n\n{text}Z", not text)


def as_strict(name, data):
    families = rb"(wordprocessingml|presentationml|drawingml|officeDocument)"
    return name, re.sub(rb"schemas.openxmlformats.org/%s/2006" % families, rb"purl.oclc.org/ooxml/\1", data)


def with_backslashes(name, data):
    return name.replace("/", "\\"), data


def in_utf16(name, data):
    return name, re.sub(r"^<\?xml.*?>\s*", "", data.decode()).encode("utf-16") if name.endswith(
        ".xml"
    ) else data


@pytest.mark.parametrize("resave", [as_strict, with_backslashes, in_utf16])
@pytest.mark.parametrize(
    "data",
    [docx(f"<w:p>{FRACTION}</w:p>", header="Draft"), saved(deck(("One", "Tea")))],
    ids=["docx", "pptx"],
)
def test_other_ways_of_saving_give_the_same_text(data, resave):
    assert read(zipped(dict(resave(*part) for part in unzipped(data).items()))) == read(data)


@pytest.mark.parametrize("rest", [None, 0, 500])
def test_a_damaged_slide_or_picture_costs_only_itself(rest):
    made, name = deck(("One", "Tea"), ("Two", "Coffee")), "ppt/slides/slide2.xml"
    made.slides[0].shapes.add_picture(io.BytesIO(png()), 0, 0)
    parts = unzipped(saved(made))
    whole = parts.pop(name)
    data = bytearray(zipped(parts if rest is None else {**parts, name: whole[:rest]}))
    data[data.index(b"ppt/media/image1.png") + 30] ^= 0xFF
    document = read(bytes(data))
    assert (document.pages[0].text, document.unread) == ("# One\n\nTea", f"slide {DAMAGED}")


def test_a_shape_with_an_equation_is_read():
    parts, name = unzipped(saved(deck(("One", "Half is ")))), "ppt/slides/slide1.xml"
    before, _, rest = parts[name].decode().rpartition("<p:sp>")
    shape, _, after = rest.partition("</p:sp>")
    equation = f'<m xmlns="http://schemas.microsoft.com/office/drawing/2010/main">{FRACTION}</m>'
    compatibility = 'xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'
    parts[name] = (
        f"{before}<mc:AlternateContent {compatibility} {NAMESPACES}>"
        f"<mc:Choice><p:sp>{shape.replace('</a:r>', f'</a:r>{equation}')}</p:sp></mc:Choice>"
        f"<mc:Fallback/></mc:AlternateContent>{after}"
    )
    assert read(zipped(parts)).pages[0].text == "# One\n\nHalf is a/b"
