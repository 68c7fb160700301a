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
