"""SqlTools on CSV, xlsx and Parquet files. files/orders.parquet was written by pyarrow."""

import datetime
import json
import os
from pathlib import Path

import pytest

from ferrule import ConfigError
from ferrule.toolkits import SqlTools
from tests.support.documents import saved, workbook


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def query(tools, sql):
    result = await tools["query"].execute(sql=sql)
    assert result.success, result.error
    return json.loads(result.content)


@pytest.mark.parametrize(
    ("cells", "values", "remark"),
    [
        (["1", "20", "", "N/A"], [1, 20, None, None], ""),
        (["1,299.50", "1,200", "(5)", "6-", "#DIV/0!"], [1299.5, 1200, -5, -6, None], ""),
        (["1.299,50", "1.200", "0,125"], [1299.5, 1200, 0.125], ""),
        (["1,200", "7"], [1200, 7], "1,200 is read as 1200"),
        (["$5", "$1,000.00"], [5, 1000], "is in $"),
        (["12%", "5%"], [0.12, 0.05], "5% is 0.05"),
        (["007", "120"], ["007", "120"], ""),
        (["+4930123456", "12345678901234567890"], ["+4930123456", "12345678901234567890"], ""),
        (["1234567890123456789", "1"], ["1234567890123456789", "1"], ""),
        (["€5", "$5"], ["€5", "$5"], "mixes currencies"),
        (["1", "2", "three"], ["1", "2", "three"], "because of 'three'"),
        (["1.2.2031", "31.12.2031"], ["2031-02-01", "2031-12-31"], ""),
        (["1/2/2031", "12/31/2031"], ["2031-01-02", "2031-12-31"], ""),
        (["1 Feb 2031", "March 4, 2031"], ["2031-02-01", "2031-03-04"], ""),
        (["2031-01-02", "48213"], ["2031-01-02", "48213"], "mixes dates with 48213"),
        (["1.200", "1.000.000"], [1200, 1000000], ""),
        (["1/2/2031", "3/4/2031"], ["1/2/2031", "3/4/2031"], "day or the month"),
    ],
)
async def test_a_column_is_numbers_or_dates_only_where_that_is_clear(cells, values, remark):
    Path("t.csv").write_text(
        "name;value\n" + "".join(f"row {chr(97 + at)};{cell}\n" for at, cell in enumerate(cells)), "utf-8"
    )
    found = await query(SqlTools("t.csv"), "SELECT value FROM t")
    assert [value for [value] in found["rows"]] == values
    assert remark in str(found["remarks"]) if remark else "remarks" not in found


async def test_a_folder_gives_a_table_for_each_file_and_sheet_and_follows_changes():
    Path("2031 sales.csv").write_text(
        'Report\n\ntea,Cups,"a ""b"""\nGreen,2,x\nBlack,3,y\nOolong,4,z\nTotal,9,\n'
    )
    Path("stock.xlsx").write_bytes(
        saved(
            workbook(
                Teas=[["tea", "since"], ["Green", datetime.date(2031, 9, 1)]],
                Farms=[["farm"], ["North"]],
                Empty=[],
            )
        )
    )
    Path("broken.parquet").write_bytes(b"PAR1 and no more")
    tools = SqlTools(".")
    assert (await tools["list_tables"].execute()).content.split()[:3] == [
        "stock_Farms",
        "stock_Teas",
        "t_2031_sales",
    ]
    found = await query(
        tools, "SELECT sum(cups), max(since) FROM t_2031_sales LEFT JOIN stock_Teas USING (tea)"
    )
    assert found["rows"] == [[9, "2031-09-01"]]
    assert "left out as a row of totals" in str(found["remarks"]) and "broken.parquet: It is left out" in str(
        found
    )
    Path("2031 sales.csv").write_text("tea,cups\nGreen,7\n")
    assert (await query(tools, "SELECT cups FROM t_2031_sales"))["rows"] == [[7]]


async def test_a_hidden_sheet_is_named():
    book = workbook(Teas=[["tea"], ["Green"]], Old=[["tea"], ["Black"]])
    book["Old"].sheet_state = "hidden"
    Path("t.xlsx").write_bytes(saved(book))
    found = await query(SqlTools("t.xlsx"), "SELECT * FROM t")
    assert found["rows"] == [["Green"]] and "'Old' is hidden" in str(found["remarks"])


async def test_parquet_keeps_its_types():
    found = await query(
        SqlTools(Path(__file__).with_name("files") / "orders.parquet"), "SELECT * FROM orders"
    )
    assert found["rows"] == [
        [
            1,
            4.5,
            "2031-09-01",
            "2031-09-01 08:30:00",
            "2031-09-01 08:30:00+00:00",
            '["a"]',
            "녹차",
            1,
            '{"g":5}',
        ],
        [2, None, None, None, None, "[]", "tea", 0, None],
    ]


async def test_no_statement_reaches_another_file_or_changes_this_one(tmp_path):
    os.mkdir("data")
    Path("data/t.csv").write_text("a,b\n1,2\n")
    Path("private.csv").write_text("a,b\n3,4\n")
    os.symlink(tmp_path / "private.csv", "data/link.csv")
    tools = SqlTools("data")
    for sql in (
        *("SELECT * FROM link", "SELECT * FROM 'private.csv'", "SELECT readfile('private.csv')"),
        *("ATTACH 'other.db' AS other", "VACUUM INTO 'copy.db'", "DELETE FROM t"),
    ):
        assert not (await tools["query"].execute(sql=sql)).success
    assert sorted(os.listdir()) == ["data", "private.csv"]
    with pytest.raises(ConfigError, match="can only read"):
        SqlTools("data/t.csv", read_only=False)


async def test_a_file_that_cannot_be_read_says_where():
    Path("t.csv").write_text('a,b\n1,2\n"3,4\n')
    assert "t.csv, line 3: a quote opens" in (await SqlTools("t.csv")["list_tables"].execute()).error


@pytest.mark.parametrize(
    ("header", "names"),
    [
        (",2030,,2031,\nshop,Q1,Q2,Q1,Q2", "shop,2030 Q1,2030 Q2,2031 Q1,2031 Q2"),
        (",2030,2030,2031,2031\nshop,Q1,Q2,Q1,Q2", "shop,2030 Q1,2030 Q2,2031 Q1,2031 Q2"),
        ("shop,Sales,,Costs,\n,2030,2031,2030,2031", "shop,Sales 2030,Sales 2031,Costs 2030,Costs 2031"),
        ("shop,Sales,,,Staff\n,low,usual,high,", "shop,Sales low,Sales usual,Sales high,Staff"),
        ("shop,Sales,,,Staff\nshop,low,usual,high,Staff", "shop,Sales low,Sales usual,Sales high,Staff"),
        (
            "Place,Sales,,,Staff\nshop,low,usual,high,all",
            "Place shop,Sales low,Sales usual,Sales high,Staff all",
        ),
        ("shop,a,b,c,d\n가게,가,나,다,라", "shop 가게,a 가,b 나,c 다,d 라"),
        ("Details,,,Values,\nshop,a,b,c,d", "shop,a,b,c,d"),
        ("Sales in thousands\nshop,a,a,c,d", "shop,a (1),a (2),c,d"),
    ],
)
async def test_a_header_of_two_rows_gives_one_name_for_each_column(header, names):
    Path("t.csv").write_text(f"{header}\nNorth,1,2,3,4\nSouth,5,6,7,9\n", "utf-8")
    found = await query(SqlTools("t.csv"), "SELECT * FROM t")
    assert found["columns"] == names.split(",")
    assert found["rows"] == [["North", 1, 2, 3, 4], ["South", 5, 6, 7, 9]]
    assert header[:7] in str(found["remarks"]) or "read as one header" in str(found["remarks"])


async def test_merged_cells_of_a_header_give_the_same_names():
    book = workbook(A=[["shop", "Sales", None, "Staff"], [None, "Q1", "Q2"], ["N", 1, 2, 3], ["S", 4, 5, 7]])
    for cells in ("A1:A2", "B1:C1", "D1:D2"):
        book["A"].merge_cells(cells)
    Path("t.xlsx").write_bytes(saved(book))
    found = await query(SqlTools("t.xlsx"), "SELECT * FROM t")
    assert (found["columns"], len(found["rows"])) == (["shop", "Sales Q1", "Sales Q2", "Staff"], 2)


@pytest.mark.parametrize(
    "text",
    [
        "shop,a,b\nEast,n/a,n/a",
        "shop,a,b\nEast,n/a,unknown",
        "shop,a,b\nEast,about 5,over 6",
        "shop,a,,b\nEast,1,x,",
        ",a,b\nEast,1,2",
    ],
)
async def test_an_odd_first_row_is_still_data(text):
    Path("t.csv").write_text(f"{text}\nNorth,1,2\nSouth,5,6\n")
    assert [row[0] for row in (await query(SqlTools("t.csv"), "SELECT * FROM t"))["rows"]] == [
        "East",
        "North",
        "South",
    ]


async def test_numbers_that_may_be_dates_stay_numbers_and_the_remark_converts_them():
    Path("t.csv").write_text("salary,hire_date\n41000,47863\n52000,48213\n")
    found = await query(SqlTools("t.csv"), "SELECT * FROM t")
    [remark] = found["remarks"]
    assert (
        found["rows"][1] == [52000, 48213] and "hire_date" in remark and "48213 would be 2031-12-31" in remark
    )
    formula = remark[remark.index("date('") : remark.index(" gives")]
    converted = await query(SqlTools("t.csv"), f"SELECT {formula} FROM (SELECT hire_date AS x FROM t)")
    assert converted["rows"] == [["2031-01-15"], ["2031-12-31"]]
