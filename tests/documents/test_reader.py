"""The text of each kind of file. Those in files/ were written by reportlab and xlwt."""

import datetime
import io
import os
import signal
import threading
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from ferrule.documents import DocumentError, read_document, reader
from tests.support.documents import SCAN, deck, docx, paragraph, pdf, png, saved, workbook, zipped

FILES = Path(__file__).with_name("files")


def read(data, name="file", **settings):
    return read_document(io.BytesIO(data.encode() if isinstance(data, str) else data), name, **settings)


def test_a_pdf_keeps_its_pages_and_headings():
    first = [
        (72, 720, "Travel", 20),
        (72, 690, "Rates", 15),
        (72, 660, "A night in a hotel costs 210 € at most."),
    ]
    assert read(pdf(first, "", "The end.")).text == (
        "[Page 1]\n# Travel\n\n## Rates\n\nA night in a hotel costs 210 € at most.\n[Page 2]\n[Page 3]\nThe end."
    )


def test_a_pdf_table_keeps_values_under_their_headers():
    cells = [
        *((72, 700, "City"), (200, 700, "Hotel"), (300, 700, "Note")),
        *((72, 680, "New York"), (300, 680, "ask the"), (300, 668, "desk first")),
        *((200, 648, "150"), (300, 648, "none")),
    ]
    assert read(pdf(cells)).pages[0].text.splitlines() == [
        "| City | Hotel | Note |",
        "| --- | --- | --- |",
        "| New York |  | ask the desk first |",
        "|  | 150 | none |",
    ]


def test_a_phrase_in_a_pdf_is_whole_across_lines_and_columns_stay_apart():
    left = ["Every employee who makes an inter-", "national journey needs the director's"] * 6
    right = ["The second column is about something"] * 12
    page = [
        (x, 700 - 13 * at, line) for x, lines in ((72, left), (320, right)) for at, line in enumerate(lines)
    ]
    first, second = read(pdf(page)).pages[0].text.split("\n\n")
    assert first == " ".join(["Every employee who makes an international journey needs the director's"] * 6)
    assert second == " ".join(right)


def test_a_footnote_mark_does_not_become_a_digit():
    assert read(pdf([(72, 700, "It costs 2.08"), (132.6, 704, "3", 7)])).pages[0].text == "It costs 2.08^3"


def test_a_filled_form_and_a_pdf_that_only_forbids_copying_are_read():
    assert "Mina Park" in read((FILES / "form.pdf").read_bytes()).text
    assert "walnut harvest" in read((FILES / "no-copying.pdf").read_bytes()).text


def test_scanned_pages_among_others_are_named():
    document = read(pdf("Typed.", SCAN, SCAN))
    assert document.unread == "pages 2, 3: only pictures, as in a scan"
    assert "[Page 2]\n[Not read: only pictures, as in a scan.]" in document.text


def test_word_keeps_headings_tables_equations_and_the_header():
    def cell(text, merge=""):
        return f"<w:tc><w:tcPr>{merge}</w:tcPr>{paragraph(text)}</w:tc>"

    def run(text):
        return f"<m:r><m:t>{text}</m:t></m:r>"

    rows = [
        cell("Region") + cell("Item"),
        cell("North", '<w:vMerge w:val="restart"/>') + cell("Tea"),
        cell("", "<w:vMerge/>") + cell("a|b"),
    ]
    table = f"<w:tbl>{''.join(f'<w:tr>{row}</w:tr>' for row in rows)}</w:tbl>"
    bold = paragraph("Pay in </w:t></w:r><w:r><w:rPr><w:b/></w:rPr><w:t>30 days")
    fraction = f"<m:f><m:num>{run('a+b')}</m:num><m:den>{run('2')}</m:den></m:f>"
    equation = f"<w:p><m:oMathPara><m:oMath>{run('x=')}{fraction}</m:oMath></m:oMathPara></w:p>"
    assert read(docx(paragraph("규정", "Heading1"), bold, table, equation, header="Draft 7")).text.split(
        "\n\n"
    ) == [
        "# 규정",
        "Pay in 30 days",
        "| Region | Item |\n| --- | --- |\n| North | Tea |\n| North | a\\|b |",
        "x=(a+b)/2",
        "Draft 7",
    ]


def test_a_sheet_keeps_its_currencies_and_says_when_formulas_were_never_worked_out():
    book = workbook(A=[["Price", "Tax"], [1500, 0.19]])
    book["A"]["A2"].number_format, book["A"]["B2"].number_format = '"€"#,##0', "0%"
    assert read(saved(book)).text.endswith("| €1,500 | 19% |")
    document = read(saved(workbook(A=[["Price", "Double"], [2, "=A2*2"]])))
    assert "| 2 |" in document.text and "no saved value" in document.unread


def test_a_formula_with_no_saved_value_costs_only_its_own_cell():
    book = workbook(A=[["Item", "Tax"], ["Tea", 0.19]], B=[["Double", "Tax"], ["=A!B2*2", 0.07]])
    book["A"]["B2"].number_format = book["B"]["B2"].number_format = "0%"
    document = read(saved(book))
    assert "| Tea | 19% |" in document.text and "|  | 7% |" in document.text
    assert document.unread == "sheet 2: any formula that has no saved value"


@pytest.mark.parametrize(
    ("style", "shown"),
    [
        ({"baseline": "30000"}, "10<sup>6</sup>"),
        ({"baseline": "-25%"}, "10<sub>6</sub>"),
        ({"strike": "sngStrike"}, "10~~6~~"),
        ({"baseline": "0", "strike": "noStrike"}, "106"),
    ],
)
def test_slides_keep_raised_lowered_and_struck_text_apart(style, shown):
    made = deck(("10", "10"))
    slide = made.slides[0]
    slide.notes_slide.notes_text_frame.text = "10"
    for frame in (*(shape.text_frame for shape in slide.shapes), slide.notes_slide.notes_text_frame):
        run = frame.paragraphs[0].add_run()
        run.text = "6"
        run.font._element.attrib.update(style)
    assert read(saved(made)).text == f"[Slide 1]\n# {shown}\n\n{shown}\n\nNotes: {shown}"


def test_slides_keep_tables_charts_groups_and_notes():
    made = deck(("Plan", "Grow walnuts"), ("Numbers", ""))
    first, second = made.slides
    first.notes_slide.notes_text_frame.text = "Speak slowly"
    table = second.shapes.add_table(2, 2, 0, 10, 900, 900).table
    for at, text in enumerate(["Year", "Tons", "2031", "4"]):
        table.cell(*divmod(at, 2)).text = text
    chart = CategoryChartData()
    chart.categories = ["Q1", "Q2"]
    chart.add_series("Sales", [1.5, 2])
    second.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 20, 900, 900, chart)
    second.shapes.add_group_shape().shapes.add_textbox(0, 30, 9, 9).text = "In a group"
    assert read(saved(made)).text == (
        "[Slide 1]\n# Plan\n\nGrow walnuts\n\nNotes: Speak slowly\n[Slide 2]\n# Numbers\n\n"
        "| Year | Tons |\n| --- | --- |\n| 2031 | 4 |\n\n"
        "|  | Q1 | Q2 |\n| --- | --- | --- |\n| Sales | 1.5 | 2 |\n\nIn a group"
    )


def test_labels_above_an_exported_table_are_not_its_header():
    table = [
        ["Day", "Payee", "Kind", "Sum"],
        ["Monday", "Tea shop", "Card", 4],
        ["Friday", "Baker", "Cash", 2],
    ]
    assert read(saved(workbook(Bank=[["Account", "DE12"], ["Year", 2031], [], *table]))).text.startswith(
        "[Sheet 1]\n# Bank\n\nAccount DE12\n\nYear 2031\n\n| Day | Payee | Kind | Sum |\n| --- |"
    )
    narrow = [["Tea", "Price"], ["Assam", 3, "sold", "out"], ["Sencha", 4]]
    assert "| Tea | Price |  |  |\n| --- |" in read(saved(workbook(A=narrow))).text


def test_a_header_of_two_rows_becomes_one():
    rows = [["Shop", "Sales", None], [None, "Q1", "Q2"], ["North", 1, 2]]
    assert "| Shop | Sales Q1 | Sales Q2 |\n| --- |" in read(saved(workbook(A=rows))).text


def test_sheets_read_as_they_are_shown():
    rows = [
        ["Harvest"],
        [],
        ["Farm", "Day", "Tons"],
        ["North", datetime.date(2031, 9, 1), 4],
        [None, None, 0.1 + 0.2],
    ]
    book = workbook(Crop=rows, Private=[["salary"]])
    book["Crop"].merge_cells("A4:A5")
    book["Private"].sheet_state = "hidden"
    assert read(saved(book)).text == (
        "[Sheet 1]\n# Crop\n\nHarvest\n\n| Farm | Day | Tons |\n| --- | --- | --- |\n"
        "| North | 2031-09-01 | 4 |\n| North |  | 0.3 |\n[Sheet 2]\n# Private (hidden)"
    )
    assert "| Walnut | 12 |\n| 호두 | 3.5 |" in read((FILES / "stock.xls").read_bytes(), "stock.xls").text


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("<tr><td rowspan=2>x<td>1<td>2<tr><td>3<td>4", ["x | 1 | 2", "x | 3 | 4"]),
        ("<tr><td>1<td rowspan=2 colspan=2>x<tr><td>2", ["1 | x | ", "2 | x | "]),
        (
            "<tr><td>1<td>2<td rowspan=0>x<tr><td>3<tbody><tr><td>4<td>5<td>6",
            ["1 | 2 | x", "3 |  | x", "4 | 5 | 6"],
        ),
        ("<tr><td><table><tr><td>in<td>side</table><td>2<td>3", ["in side | 2 | 3"]),
    ],
)
def test_merged_cells_of_a_web_page_stay_under_their_headers(rows, expected):
    lines = read(
        f"<table><caption>Title</caption><tr><th>A<th>B<th>C{rows}</table>", "a.html"
    ).text.splitlines()
    assert lines == ["Title", "", "| A | B | C |", "| --- | --- | --- |", *(f"| {row} |" for row in expected)]


def test_merged_cells_cannot_blow_a_small_page_up():
    page = "<table><tr>" + "<td colspan=50>x" * 500 + "<td rowspan=0>z" + "<tr><td>y" * 1000
    assert len(read(page, "a.html").text) < 3_000_000


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("<mfrac><mi>b</mi><mrow><mn>2</mn><mi>a</mi></mrow></mfrac>", "b/(2a)"),
        ("<mfrac><mn>1</mn><mn>2</mn></mfrac><mi>m</mi><msup><mi>v</mi><mn>2</mn></msup>", "(1/2)mv^2"),
        ("<msqrt><msub><mi>x</mi><mi>i</mi></msub><mo>+</mo><mn>1</mn></msqrt>", "sqrt(x_i+1)"),
        ("<semantics><mi>x</mi><annotation>\\tex</annotation></semantics>", "x"),
    ],
)
def test_a_formula_keeps_its_structure(formula, expected):
    assert read(f"<p>So <math>{formula}</math>.<p>Next", "a.html").text == f"So {expected}.\n\nNext"


@pytest.mark.parametrize(
    ("data", "name", "text"),
    [
        ("<meta charset=euc-kr><p>값".encode("cp949"), "a.htm", "값"),
        ("<meta charset=euc-kr><p>값", "a.htm", "값"),
        ("<table><tr><td>a<td>b</table>", "export.xls", "| a | b |\n| --- | --- |"),
        ("<p>a <math><mi>x</mi></p><p>b", "a.html", "a x\n\nb"),
        ("one\r\n두\r\n".encode("utf-16"), "a.txt", "one\n두\n"),
        ("It starts with %PDF-1.7", "a.py", "It starts with %PDF-1.7"),
        (pdf("Misnamed"), "a.docx", "[Page 1]\nMisnamed"),
        (docx("No\xa0suf\xadfix"), "report", "No suffix"),
    ],
    ids=range(8),
)
def test_files_as_people_save_them(data, name, text):
    assert read(data, name).text == text


@pytest.mark.parametrize(
    ("data", "name", "reason"),
    [
        (pdf(SCAN), "a.pdf", "as in a scan.*OCR"),
        ((FILES / "locked.pdf").read_bytes(), "a.pdf", "is encrypted"),
        (reader.OLE + "EncryptedPackage\0".encode("utf-16-le"), "a.xlsx", "is encrypted"),
        (reader.OLE + "WordDocument\0".encode("utf-16-le"), "a.doc", "older format"),
        (pdf("Cut off")[:150], "a.pdf", "is damaged"),
        (docx("Cut off")[:300], "a.docx", "is damaged"),
        (b"", "a.pdf", "0 bytes"),
        (b"<html>Sign in", "a.pdf", "not what its name says"),
        (zipped({"content.xml": ""}), "a.odt", "format that is not read"),
        (rb"{\rtf1 x}", "a.rtf", "Rich Text"),
        (b"<script>app()</script>", "a.html", "JavaScript"),
        (png(), "a.png", "neither text nor"),
    ],
    ids=range(12),
)
def test_a_file_without_text_is_named_with_the_reason(data, name, reason):
    with pytest.raises(DocumentError, match=f"^{name} .*{reason}"):
        read(data, name)


def test_limits_on_size(monkeypatch):
    bomb = bytearray(docx("x"))
    size_at = bomb.rindex(b"PK\x01\x02") + 24
    bomb[size_at : size_at + 4] = (2 << 30).to_bytes(4, "little")
    with pytest.raises(DocumentError, match="unpacks to over 1 GB"):
        read(bytes(bomb))
    monkeypatch.setattr(reader, "MAX_BYTES", 1 << 20)
    with pytest.raises(DocumentError, match="over the limit of 1 MB"):
        read(b"x" * (2 << 20))


@pytest.mark.parametrize(
    ("fate", "reason"), [(signal.SIGSTOP, "took over 0.5 s"), (signal.SIGKILL, "crashed")]
)
def test_a_library_that_hangs_or_crashes_costs_only_that_file(fate, reason):
    read(pdf(f"Before {fate}"))
    pid = reader.converter._idle[-1][0].pid
    os.kill(pid, signal.SIGSTOP)
    if fate == signal.SIGKILL:
        threading.Timer(0.2, os.kill, [pid, fate]).start()
    with pytest.raises(DocumentError, match=reason):
        read(pdf(f"During {fate}"), seconds=0.5 if fate == signal.SIGSTOP else 60)
    assert "After" in read(pdf(f"After {fate}")).text


@settings(max_examples=60)
@given(st.sampled_from([pdf("One", "Two"), docx("One"), (FILES / "stock.xls").read_bytes()]), st.data())
def test_a_damaged_file_gives_text_or_a_reason(whole, data):
    at = data.draw(st.integers(8, len(whole)))
    try:
        text = read(whole[:at] + data.draw(st.binary(max_size=20)) + whole[at + 20 :], "a.xlsx").text
    except DocumentError as error:
        text = error.reason
    assert text.encode().decode() == text


def test_without_the_extra_the_message_names_it(monkeypatch):
    monkeypatch.setattr(reader, "find_spec", lambda name: None)
    with pytest.raises(DocumentError, match=r"\.\[documents\]"):
        read(pdf("No libraries"))
