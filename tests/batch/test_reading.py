import csv
import datetime
import io
import json

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrule import Agent, ConfigError
from ferrule.batch import read_results, run_batch
from ferrule.documents.tables.tables import Table
from ferrule.testing import ScriptedModel

KOREAN = [{"id": "007", "review": "배송이 빠르고, 좋아요"}, {"id": "008", "review": "별로예요"}]
CLEAN = 'id,review\n007,"배송이 빠르고, 좋아요"\n008,별로예요\n'


@pytest.fixture
def run(tmp_path):
    def run(data, name="in.csv", prompt="{{review}}", **options):
        if data is not None:
            (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        agent = Agent(ScriptedModel(lambda request: request.messages[-1].content))
        (tmp_path / "out.jsonl").unlink(missing_ok=True)
        run_batch(agent, tmp_path / name, prompt=prompt, out=tmp_path / "out.jsonl", **options)
        return list(read_results(tmp_path / "out.jsonl"))

    return run


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.encode("cp949"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        f"Review\nExported by,Kim\n,\n{CLEAN}\n,\n",
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace("008", "id,review\n008"),
        "id;review\n007;배송이 빠르고, 좋아요\n008;별로예요",
        "id\treview\t\n007\t배송이 빠르고, 좋아요\t\n\n008\t별로예요\t\n",
        "sep=:\nid:review\n007:배송이 빠르고, 좋아요\n008:별로예요\n",
        'id, review\n007, "배송이 빠르고, 좋아요" \n008, 별로예요\n',
        '{"id": "007", "review": "배송이 빠르고, 좋아요"}\n\n{"id": "008", "review": "별로예요"}'.encode(
            "cp949"
        ),
    ],
    ids=range(13),
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(run, data):
    assert [outcome.input for outcome in run(data)] == KOREAN


@pytest.mark.parametrize(
    ("data", "rows"),
    [
        ("编号,review\n01,质量很好\n".encode("gbk"), [{"编号": "01", "review": "质量很好"}]),
        ('review\nGood, but slow\n"a ""b""\nc"\n', [{"review": "Good, but slow"}, {"review": 'a "b"\nc'}]),
        ('id\treview\n1\t"Dune" is long\n', [{"id": "1", "review": '"Dune" is long'}]),
        ("review,id\n  indented\n", [{"review": "  indented", "id": ""}]),
        (",review,x,x\n0,a,b,c\n", [{"column 1": "0", "review": "a", "x (1)": "b", "x (2)": "c"}]),
        ("id,review\n1,a stray\0 in some text\n", [{"id": "1", "review": "a stray\0 in some text"}]),
        ('{"review": "\\ud800", "n": NaN}', [{"review": "\ufffd", "n": None}]),
        ("id,review\n1," + "x" * 200_000, [{"id": "1", "review": "x" * 200_000}]),
    ],
    ids=range(8),
)
def test_odd_cells_keep_their_value(run, data, rows):
    assert [outcome.input for outcome in run(data)] == rows


@given(
    st.lists(st.lists(st.text('ab ,;"\n\t|한', max_size=8), min_size=2, max_size=2), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
)
def test_whatever_a_csv_writer_wrote_comes_back(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([["id", "review"], *rows])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode())
    try:
        read = [list(row.values()) for row in Table(str(path), ["review"], None, print)]
    except ConfigError as error:  # Only a TSV cell with both a tab and a line break can pass for rows.
        assert separator == "\t" and "looks like a row" in str(error)
        assert any("\t" in "".join(row) and "\n" in "".join(row) for row in rows)
    else:
        assert read == [row for row in rows if "".join(row).strip()]


def test_names_match_regardless_of_case_and_space_and_cells_are_not_templates(run):
    (outcome,) = run(
        "ID, First  Name ,Price ($)\n1,{{ID}},5\n", prompt="{{first name}} {{id|length}} {{price ($)}}"
    )
    assert outcome.content == "{{ID}} 1 5"
    assert list(outcome.input) == ["ID", " First  Name ", "Price ($)"]


@pytest.mark.parametrize(
    ("data", "prompt", "message"),
    [
        (CLEAN, "{{reviw}}", "Did you mean 'review'"),
        (CLEAN, "{{review text}}", "no such column"),
        (CLEAN, "{{reviw|upper}}", "Did you mean 'review'"),
        (CLEAN, "x{% if id == '008' %}{{typo}}{% endif %}", "'typo'"),
        (CLEAN, "Judge {review}", "names no column"),
        ("Name,NAME\na,b\n", "{{name}}", "more than one"),
        ("x,x\na,b\n", "{{x}}", r"x \(1\), x \(2\)"),
        ("id,review\n1,fine\n2,good, but slow\n", "{{review}}", "line 3: it has 3 cells under 2"),
        ('id,review\n1,"open\n2,b\n', "{{review}}", "line 2: a quote"),
        ('{"review": "a"}\n{"review": \n', "{{review}}", "line 2: this is no JSON object"),
        ("id,review\n", "{{review}}", "no rows"),
        ("", "{{review}}", "no rows"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "{{review}}", "neither text nor xlsx"),
        (b"PK\x03\x04 torn", "{{review}}", "cannot be read as xlsx"),
    ],
    ids=range(14),
)
def test_a_mistake_is_named_before_anything_is_written(run, tmp_path, data, prompt, message):
    with pytest.raises(ConfigError, match=message):
        run(data, prompt=prompt)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_a_row_that_lacks_a_key_fails_alone(run):
    first, second = run(
        '{"id": 1}\n{"tags": ["a", "b"]}\n', prompt="{% for tag in tags %}{{tag}}{% endfor %}"
    )
    assert "{{tags}}" in first.error
    assert second.content == "ab"


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for y, row in enumerate(rows, 1):
            for x, cell in enumerate(row, 1):
                value, style = cell if isinstance(cell, tuple) else (cell, None)
                sheet.cell(y, x, value)
                if style:
                    sheet.cell(y, x).number_format = style
    book.save(path)


def test_xlsx_cells_read_as_they_are_meant(run, tmp_path):
    cells = {
        "00123": (123, "00000"),
        "010-1234-5678": (1012345678, r"000\-0000\-0000"),
        "2024-03-01": datetime.date(2024, 3, 1),
        "2024-03-01 09:30:00": datetime.datetime(2024, 3, 1, 9, 30),
        "12.5%": (0.125, "0%"),
        "0.3": 0.1 + 0.2,
        "1234.5": (1234.5, "#,##0.00"),
        "€1,500": (1500, "[$€-x-euro2]#,##0"),
        "¥1,500": (1500, '"¥"#,##0;[Red]\\-"¥"#,##0'),
        "1,500.00 €": (1500, r"#,##0.00\ [$€-407]"),
        "-$1,299.505": (-1299.505, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\)'),
        "3.5 kg": (3.5, 'General" kg"'),
        "5%": (5, '0"%"'),
        "INV-007": (7, '"INV-"000'),
        "1500000": (1500000, '#,##0,"K"'),
        "12345.678": (12345.678, "0.00E+00"),
        "0.75": (0.75, "# ?/?"),
        "TRUE": True,
        "": (None, "0.00"),
    }
    rows = [[None, "id", "review"], *([None, "x", cell] for cell in cells.values())]
    workbook(tmp_path / "in.xlsx", Cover=[["Made in March"]], Data=[["A title"], [], *rows])
    assert [outcome.input for outcome in run(None, "in.xlsx")] == [
        {"id": "x", "review": text} for text in cells
    ]


def test_several_sheets_need_a_choice(run, tmp_path):
    workbook(tmp_path / "in.xlsx", May=[["review"], ["a"]], June=[["review"], ["b"]])
    with pytest.raises(ConfigError, match="May, June"):
        run(None, "in.xlsx")
    assert run(None, "in.xlsx", sheet="June")[0].content == "b"


def test_a_formula_that_was_never_worked_out_is_not_read_as_empty(run, tmp_path):
    workbook(tmp_path / "in.xlsx", Data=[["id", "review"], [1, "a"], [2, "=A2+1"]])
    with pytest.raises(ConfigError, match="Data!B3"):
        run(None, "in.xlsx")


def test_an_underscore_in_the_prompt_matches_a_space_in_the_header(run):
    assert run("Report\nid,Review Text\n1,good\n", prompt="{{review_text}}")[0].content == "good"
    assert run("a b,a_b\nspace,underscore\n", prompt="{{a_b}} {{a b}}")[0].content == "underscore space"


def test_a_mapping_of_columns_or_nothing_in_place_of_rows_is_named(tmp_path):
    for rows in (None, {"review": ["good"]}):
        with pytest.raises(ConfigError, match="a path or a list of dicts"):
            run_batch(Agent(ScriptedModel([])), rows, prompt="{{review}}", out=tmp_path / "out.jsonl")


def test_arguments_of_the_wrong_kind_get_the_right_call(tmp_path):
    right = {"agent": Agent(ScriptedModel([])), "prompt": "{{review}}", "out": tmp_path / "out.jsonl"}
    for wrong in ({"agent": "openai:x"}, {"prompt": None}, {"out": None}):
        with pytest.raises(ConfigError, match="Call it as run_batch"):
            run_batch(rows=KOREAN, **right | wrong)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('id\treview\n1\t"Best ever\n2\tfine\n3\tit is 6"\n4\tbad\n', "line 2: a quote .* ends on line 4"),
        ('id\treview\tsize\n1\t"Best\tS\n2\tfine\t6"\n', "line 2: a quote .* ends on line 3"),
        ('id,review\n1,"Best ever\n2,fine\n3,it is 6"\n4,bad\n', "line 2: a quote .* ends on line 4"),
        ("id,review,label\n1,good\nand fast,yes\n2,bad,no\n", "line 3: 'and fast' .* rest of line 2"),
        ("id,label,review\n1,yes,good\nand fast, too\n2,no,bad\n", "line 3: 'and fast' .* rest of line 2"),
        ("name,review,label\nAl,good\nand fast,yes\n", "line 3: 'and fast' .* rest of line 2"),
        ("name,review\nAl,good\nand fast\nBo,bad\n", "line 3: 'and fast' .* rest of line 2"),
        ("review,label\ngood\nand fast,yes\n", "line 3: 'and fast' .* rest of line 2"),
        ('[{"review": "a"},\n {"review": "b"}\n', "line 3: a comma or the closing"),
        ('[{"review": "a"},\n {"review": b}]', "line 2: this is not valid JSON"),
        ('[{"review": "a"}, "b"]', "an object should start here"),
        ('[{"review": "a"}]\n[{"review": "b"}]', "line 2: there is more after"),
        ('{\n "rows": [{"review": "a"}]\n}', "all of them in one array"),
    ],
    ids=range(13),
)
def test_rows_that_would_merge_or_split_are_refused_with_their_line(run, data, message):
    with pytest.raises(ConfigError, match=message):
        run(data)


@pytest.mark.parametrize(
    ("data", "reviews"),
    [
        ('id,review\n1,"good,\nand fast, at 6"\n', ["good,\nand fast, at 6"]),
        ('id\treview\n1\t"good\nat 6"\n', ["good\nat 6"]),
        ("id,review,label\nA-9,good\nB-10,bad\nB-11,fine,yes\n", ["good", "bad", "fine"]),
        (
            "id,review,stars\n1,good,1\n2,bad,2\n7,Total,5\n8,Total rubbish,1\n",
            ["good", "bad", "Total", "Total rubbish"],
        ),
        ("review,stars\nm,N/A\ngood,5\n", ["m", "good"]),
    ],
    ids=range(5),
)
def test_rows_that_only_resemble_those_are_read(run, data, reviews):
    assert [outcome.content for outcome in run(data)] == reviews


@pytest.mark.parametrize(
    ("data", "line"),
    [
        ("review,price\na,5\nb,7\nTotal,12\n", 4),
        ('review,price\na,"1,000"\n소계,"1,000"\nb,7\n', 3),
        ("id,review,price\n1,a,5\n2,b,7.5\n,,12.50\n", 4),
        ("id,review,price\n1,a,5\n2,b,7\n,Grand total:,$12\n", 4),
        ("review,price,weight\n,EUR,kg\na,5,1\nb,7,2\n", 2),
        ("review,price\n(text),[원]\na,5\nb,7\n", 2),
    ],
    ids=range(6),
)
def test_totals_and_units_are_pointed_out_before_anything_is_paid_for(run, tmp_path, data, line):
    with pytest.raises(ConfigError, match=f"line {line}: this looks like a row of"):
        run(data)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]
    notes = []
    assert [outcome.content for outcome in run(data, odd_rows="skip", on_note=notes.append)] == ["a", "b"]
    assert notes[0].startswith(f"Line {line} is left out")
    assert len(run(data, odd_rows="keep")) == 3


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_json_array_is_read_across_chunks(tmp_path, indent, encoding):
    rows = [{"review": '좋아요 ]}," ' * size, "n": [size, None]} for size in (1, 30_000, *range(300))]
    (tmp_path / "in.json").write_text(json.dumps(rows, indent=indent, ensure_ascii=False), encoding)
    assert list(Table(str(tmp_path / "in.json"), [], None, print)) == rows


def test_merged_cells_links_and_hidden_rows_read_as_the_sheet_shows_them(run, tmp_path):
    book = openpyxl.Workbook()
    sheet = book.active
    rows = [["Reviews"], ["shop", "review"], ["North", "a"], [None, "b"], [None, "c"], [None, "d"]]
    for row in [*rows, ["South", "secret"], ["https://example.com", "e"]]:
        sheet.append(row)
    sheet.merge_cells("A1:B1")
    sheet.merge_cells("A3:A5")
    sheet["B4"].hyperlink = "https://example.com/b?x=1&y=2"
    sheet["A8"].hyperlink = "https://example.com/"
    sheet.row_dimensions[3].hidden = sheet.row_dimensions[7].hidden = True
    book.save(tmp_path / "in.xlsx")
    notes = []
    assert [list(outcome.input.values()) for outcome in run(None, "in.xlsx", on_note=notes.append)] == [
        ["North", "b (https://example.com/b?x=1&y=2)"],
        ["North", "c"],
        ["", "d"],
        ["https://example.com", "e"],
    ]
    assert "Hidden rows are left out: 2" in notes[-1]


def test_a_folder_gives_a_row_for_each_document_and_an_unreadable_one_fails(tmp_path):
    (tmp_path / "sub").mkdir()
    files = {"b.txt": "둘".encode("utf-16"), "sub/a.html": b"<p>Some <b>text</b></p>", ".env": b"KEY=1"}
    files |= {"empty.md": b"", "photo.bin": bytes(range(256)), "key.pem": b"-----BEGIN RSA PRIVATE KEY-----"}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "link.txt").symlink_to(tmp_path / ".env")
    model = ScriptedModel(lambda request: request.messages[-1].content)
    for _ in range(2):  # The second time, its own output lies in the folder.
        run_batch(Agent(model), tmp_path, prompt="{{name}}: {{text}}", out=tmp_path / "out.jsonl")
    found = {one.input["path"]: one.content or one.error for one in read_results(tmp_path / "out.jsonl")}
    assert list(found) == ["b.txt", "empty.md", "key.pem", "photo.bin", "sub/a.html"]
    assert (found["b.txt"], found["sub/a.html"]) == ("b.txt: 둘", "a.html: Some **text**")
    assert "empty" in found["empty.md"] and "private key" in found["key.pem"]
    assert "neither text" in found["photo.bin"] and len(model.requests) == 2


def test_a_guessed_encoding_is_shown_with_the_words_that_depend_on_it(run):
    notes = []
    run(CLEAN, on_note=notes.append)
    assert notes == []
    run(CLEAN.encode("cp949"), on_note=notes.append)
    assert "a guess: 배송이, 빠르고, 좋아요, 별로예요. If those words look wrong" in notes[0]


def test_a_named_encoding_is_used_in_place_of_a_guess(run):
    notes, data = [], "id,review\n1,très\n".encode("cp1252")
    assert [row.input["review"] for row in run(data, encoding="cp1252", on_note=notes.append)] == ["très"]
    assert notes == []
    with pytest.raises(ConfigError, match="'ansi1' is not a known encoding"):
        run(data, encoding="ansi1")
