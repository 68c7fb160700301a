"""Reading, writing and editing: the bytes that result, and what the model is told."""

import os
import re
import subprocess
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ferrule.runtime.blocking import run_blocking
from ferrule.toolkits import EditTool, FileTools, ReadTool, WriteTool
from ferrule.toolkits.files.disk import CHUNK
from ferrule.tools.result import MAX_RESULT_CHARS

FILE = Path("f")


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def read(data=None, **args):
    if data is not None:
        FILE.write_bytes(data)
    return await FileTools()["read_file"].execute(path="f", **args)


async def edit(data, old, new, **args):
    FILE.write_bytes(data)
    return await FileTools()["edit_file"].execute(path="f", old_str=old, new_str=new, **args)


async def write(data, content):
    FILE.write_bytes(data)
    return await FileTools()["write_file"].execute(path="f", content=content)


EDITS = {
    "d1_crlf": (b"w=1\r\nh=2\r\nd=3\n", "w=1\nh=2", "w=5\nh=6", b"w=5\r\nh=6\r\nd=3\n"),
    "d2_bom": (b"\xef\xbb\xbf$n = 1\n", "$n = 1", "$n = 2", b"\xef\xbb\xbf$n = 2\n"),
    "d3_utf16": (b"\xff\xfen\0=\x001\0\r\0\n\0", "n=1", "n=2", b"\xff\xfen\0=\x002\0\r\0\n\0"),
    "d5_legacy": (b"; 5\x80 f\xfcr\nqty=1\n", "qty=1", "qty=2", b"; 5\x80 f\xfcr\nqty=2\n"),
    "d6_tabs": (b"V=1\nshow:\n\t@echo $(V)\n", "V=1", "V=2", b"V=2\nshow:\n\t@echo $(V)\n"),
    "d7_trailing_spaces": (b"roses\nviolets\n", "roses", "roses  ", b"roses  \nviolets\n"),
    "added_line_ends_like_its_own": (b"a\nb\nc\r\n", "c", "c\nd", b"a\nb\nc\r\nd\r\n"),
    "added_last_line": (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
    "mixed_ends_in_the_match": (b"a\r\nb\nc\r\n", "a\nb\nc", "x\ny\nz", b"x\r\ny\nz\r\n"),
    "leading_line_break": (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
    "old_mac": (b"a\rb\r", "a\nb", "a\nx\nb", b"a\rx\rb\r"),
    "spelt_out_crlf": (b"a\r\nb", "\r\n", "\n", b"a\nb"),
    "spelt_out_crlf_in_an_lf_file": (b"a\nb", "a\r\nb", "c\r\nd", b"c\nd"),
    "backslashes": (b"a.*", ".*", r"\1\g<0>", rb"a\1\g<0>"),
    "torn_utf8": (
        "한글 문서입니다 ".encode() + b"\xed a",
        " a",
        " b",
        "한글 문서입니다 ".encode() + b"\xed b",
    ),
    "second_byte_is_a_backslash": ("表示する\\".encode("cp932"), "\\", "/", "表示する/".encode("cp932")),
    "utf16_units_straddled": ("\ufeff愀戀b".encode("utf-16-le"), "b", "c", "\ufeff愀戀c".encode("utf-16-le")),
    "second_code_of_a_character": (
        b"\x82\xb1\x82\xea\x82\xcd\xfa\x5c",
        "纊",
        "x",
        b"\x82\xb1\x82\xea\x82\xcdx",
    ),
}


@pytest.mark.parametrize(("data", "old", "new", "expected"), EDITS.values(), ids=EDITS)
async def test_an_edit_changes_only_the_match(data, old, new, expected):
    result = await edit(data, old, new)
    assert result.success, result.error
    assert FILE.read_bytes() == expected


FORMS = [
    ("utf-8", "", "한é😀"),
    ("utf-8", "\ufeff", "한é😀"),
    ("utf-16-le", "\ufeff", "한ਊ😀"),
    ("utf-16-be", "\ufeff", "한ਊ😀"),
    ("gbk", "这是一个测试文件\n", "中文的"),
    ("cp949", "안녕하세요 여러분\n", "한글은"),
    ("cp932", "これはテストです\n", "表ソあ"),
    ("cp1252", "Größe für café\n", "é€’"),
]


@given(st.data(), st.sampled_from(FORMS), st.sampled_from(["\n", "\r\n"]), st.integers(0, 1200))
def test_edits_keep_all_other_bytes(data, form, line_end, distance):
    codec, head, letters = form
    noise = st.lists(st.sampled_from([*letters, *"ab\\ \t", "\n", "\r\n", "\r"]), max_size=8).map("".join)
    text = st.text([*letters, *"ab\\ \n"], max_size=6)
    old, new = f"<{data.draw(text)}>", data.draw(text)
    gaps = data.draw(st.lists(noise, min_size=2, max_size=4))
    # Half of the files put their matches around the end of the first chunk.
    padding = "." * (CHUNK // len(".".encode(codec)) - distance) * data.draw(st.booleans())

    def build(middle):
        joint = f"{middle}.\n".replace("\n", line_end)
        return (head + padding + joint.join(gaps)).encode(codec)

    result = run_blocking(
        edit(build(old), old, new, replace_all=True, encoding=None if "utf" in codec else codec)
    )
    assert result.success, result.error
    assert FILE.read_bytes() == build(new)


async def test_a_match_cannot_start_inside_a_character():
    data = "这是中文测试".encode("gbk")
    result = await edit(data, data[5:7].decode("gbk"), "x")
    assert "not found" in result.error
    assert FILE.read_bytes() == data


async def test_a_miss_shows_the_nearest_text_and_changes_nothing():
    data = "a — ‘b’  \nsay “hi”\n".encode()
    result = await edit(data, 'say "hi"', "say bye")
    assert result.error.endswith("2|say “hi”")
    assert FILE.read_bytes() == data


async def test_the_nearest_text_is_found_deep_in_a_file():
    data = b"filler = 0\n" * 50_000 + b"def total(items):\n\treturn sum(items)\n" + b"filler = 0\n" * 50_000
    result = await edit(data, "def total(items):\n    return sum(items)", "")
    assert result.error.endswith("50001|def total(items):\n50002|\treturn sum(items)")


async def test_an_ambiguous_edit_names_the_lines():
    data = b"[a]\nport=1\n[b]\nport=1\n"
    assert "2 matches in f, on lines 2 and 4" in (await edit(data, "port=1", "port=2")).error
    assert FILE.read_bytes() == data
    assert "on lines 1 and 2" in (await edit(b"x\r\nx\r\nx", "x\nx", "y")).error
    far = b"k\r\n" + b"-\r\n" * 100_000 + b"k"
    assert "on lines 1 and 100002" in (await edit(far, "k", "y")).error


async def test_edits_that_make_no_sense_are_refused():
    assert "old_str is empty" in (await edit(b"a", "", "b")).error
    assert "limit for one edit" in (await edit(b"a" * 100_001, "a", "b", replace_all=True)).error
    missing = await FileTools()["edit_file"].execute(path="none", old_str="a", new_str="b")
    assert "not found" in missing.error
    assert os.listdir() == ["f"]


async def test_a_success_shows_a_short_diff():
    data = "".join(f"第{n}行的内容\r\n" for n in range(1, 2001)).encode("gbk")
    result = await edit(data, "第1000行", "新的一行")
    assert result.content.split("\n") == [
        "Replaced 1 occurrence in f. The encoding is gb18030.",
        "@@ -998,5 +998,5 @@",
        *(
            " 第998行的内容",
            " 第999行的内容",
            "-第1000行的内容",
            "+新的一行的内容",
            " 第1001行的内容",
            " 第1002行的内容",
        ),
    ]
    result = await edit(data, "内容", "文字", replace_all=True)
    assert "2,000 occurrences" in result.content and "clipped" in result.content
    assert len(result.content) < 3500


@pytest.mark.parametrize(
    ("codec", "text", "new"), [("cp1252", "Größe für café", "한"), ("cp932", "こんにちは", "¢")]
)
async def test_text_that_the_encoding_cannot_hold_is_refused(codec, text, new):
    data = text.encode(codec)
    for result in (await edit(data, text, new), await write(data, new)):
        assert f"encoded as {codec}, which cannot hold {new!r}" in result.error
        assert FILE.read_bytes() == data


async def test_an_edit_keeps_the_mode():
    FILE.touch()
    FILE.chmod(0o750)
    await edit(b"#!/bin/sh\necho 1\n", "echo 1", "echo 2")
    assert FILE.stat().st_mode & 0o7777 == 0o750
    assert subprocess.run(["sh", "f"], capture_output=True).stdout == b"2\n"


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("new", ["", "much longer"])
async def test_links_survive(link, new):
    Path("target").touch()
    link("target", "f")
    assert (await edit(b"<old>", "old", new)).success
    assert Path("target").read_text() == f"<{new}>"
    assert FILE.samefile("target") and FILE.is_symlink() == (link is os.symlink)
    assert sorted(os.listdir()) == ["f", "target"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
async def test_the_owner_survives():
    FILE.touch()
    os.chown(FILE, 1234, 5678)
    assert (await edit(b"a", "a", "b")).success
    assert (FILE.stat().st_uid, FILE.stat().st_gid) == (1234, 5678)


async def test_a_failed_write_leaves_the_old_file(monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in (await write(b"old", "new")).error
    assert FILE.read_bytes() == b"old" and os.listdir() == ["f"]


@pytest.mark.parametrize(
    ("codec", "old", "expected"),
    [
        ("utf-8", "\ufeffa\r\nb\r\n", "\ufeff새 글\r\n"),
        ("utf-16-be", "\ufeffa\n", "\ufeff새 글\n"),
        ("cp949", "안녕하세요\r\n", "새 글\r\n"),
        ("utf-8", "", "새 글\n"),
    ],
)
async def test_overwriting_keeps_the_form_of_the_file(codec, old, expected):
    assert (await write(old.encode(codec), "새 글\n")).success
    assert FILE.read_bytes() == expected.encode(codec)


async def test_a_new_file_is_exactly_what_was_given():
    tool = FileTools()["write_file"]
    assert (
        await tool.execute(path="a/b/c.txt", content="é\r\nb\n")
    ).content == "Created a/b/c.txt (6 bytes)."
    assert Path("a/b/c.txt").read_bytes() == "é\r\nb\n".encode()
    assert (await tool.execute(path="empty", content="")).success
    FILE.touch()
    assert Path("empty").stat().st_mode == FILE.stat().st_mode


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
async def test_the_model_sees_plain_numbered_lines(codec):
    assert (await read("첫 번째\r\n\r\n끝\f.".encode(codec))).content == "1|첫 번째\n2|\n3|끝\f."


async def test_a_legacy_encoding_is_named_and_can_be_corrected():
    result = await read("안녕하세요 여러분".encode("cp949"))
    assert result.content.startswith("1|안녕하세요 여러분\n[Read as cp949.")
    data = "it’s ÉTÉ".encode("mac-roman")
    assert (await read(data, encoding="Mac Roman")).content == "1|it’s ÉTÉ"
    assert (await edit(data, "ÉTÉ", "Noël", encoding="mac-roman")).success
    assert FILE.read_bytes() == "it’s Noël".encode("mac-roman")
    for name in ("klingon", "unicode_escape", "zlib", "\0"):
        assert "not a known encoding" in (await read(data, encoding=name)).error


@pytest.mark.parametrize(
    ("codec", "text"), [("cp949", "안녕하세요 여러분 n=1"), ("gb18030", "顾客可以在收货后退货 n=1")]
)
async def test_an_encoding_that_would_garble_the_file_is_refused(codec, text):
    data = text.encode(codec)
    for result in (await read(data, encoding="UTF-8"), await edit(data, "n=1", "é", encoding="UTF-8")):
        assert f"is not utf-8: it looks like {codec}" in result.error
        assert FILE.read_bytes() == data


async def test_a_damaged_file_is_read_in_the_encoding_given():
    shown = (await read("déjà vu à Noël".encode() + b"\xff", encoding="utf-8")).content
    assert shown.startswith("1|déjà vu à Noël\ufffd\n[\ufffd stands for bytes that are not utf-8.")


async def test_a_text_file_is_its_own_first_page():
    assert (await read(b"a", page=1)).content == "1|a"
    assert "has no pages" in (await read(b"a", page=2)).error


async def test_broken_utf16_can_be_edited_once_it_is_named():
    assert (await edit(b"\xff\xfea\0\0\xd8b\0x", "b", "c", encoding="utf-16")).success
    assert FILE.read_bytes() == b"\xff\xfea\0\0\xd8c\0x"


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16", "cp1252"])
async def test_a_new_file_takes_the_encoding_given(codec):
    assert (await FileTools()["write_file"].execute(path="f", content="é", encoding=codec)).success
    assert FILE.read_bytes() == "é".encode(codec)


@pytest.mark.parametrize("text", ["a\0b", "Café\0 notes", "x" * 5000 + "\0"])
async def test_one_stray_nul_does_not_make_text_binary(text):
    assert (await read(text.encode())).content == "1|" + text.replace("\0", "␀")


async def test_offset_and_limit():
    assert (
        await read(b"a\nb\nc\n", offset=2, limit=1)
    ).content == "2|b\n[More follows. Continue with offset=3.]"
    assert (await read(offset=2, limit=2)).content == "2|b\n3|c"
    assert "which has 3 lines" in (await read(offset=4)).error
    assert "which has 2 lines" in (await read(b"a\nb", offset=9)).error
    assert "limit" in (await read(limit=-1)).error
    assert (await read(b"")).content == "(empty file)"


@given(st.lists(st.sampled_from([0, 1, 70, 27_995, 28_000, 28_001, CHUNK - 1, CHUNK, 140_000]), max_size=5))
@example([1] * 4500)
@settings(max_examples=30)
def test_following_the_notes_reads_everything(lengths):
    lines = ["start", *(("0123456789é" * (length // 11 + 1))[:length] for length in lengths)]
    FILE.write_text("\n".join(lines) + "\n", encoding="utf-8")
    found, place = {}, {"offset": 1}
    while place:
        result = run_blocking(read(**place))
        assert result.success and result.full is None
        for number, text in re.findall(r"(?m)^(\d+)\|(.*)", result.content):
            found[number] = found.get(number, "") + text
        note = re.search(r"offset=(?P<offset>\d+)(, column=(?P<column>\d+))?", result.content)
        place = note and {key: int(value) for key, value in note.groupdict().items() if value}
    assert list(found.values()) == lines


async def test_a_huge_line_is_clipped():
    result = await read(b"a" * 1_000_000 + b"MARK" + b"z" * 1_000_000)
    assert "clipped" in result.content and len(result.content) < MAX_RESULT_CHARS


async def test_a_binary_file_is_named_and_kept():
    data = b"PK\x03\x04\x14\0\0\0\x08\0\x9c\xfe"
    for result in (await read(data), await edit(data, "PK", "x"), await write(data, "x")):
        assert "binary file, 12 bytes" in result.error and "\0" not in result.error
    assert FILE.read_bytes() == data


@pytest.mark.parametrize("unit", [b"ok\n", b"ok "])
async def test_memory_does_not_grow_with_the_file(unit):
    FILE.write_bytes(unit * 7_000_000 + b"MARK")
    files = FileTools()
    tracemalloc.start()
    try:
        assert (await files["read_file"].execute(path="f", limit=10)).success
        assert "+" in (await files["edit_file"].execute(path="f", old_str="MARK", new_str="DONE")).content
        assert tracemalloc.get_traced_memory()[1] < 4_000_000
    finally:
        tracemalloc.stop()


async def test_listing_pages_and_marks_kinds():
    os.mkdir("d")
    FILE.write_text("abc")
    os.symlink("f", "link")
    tool = FileTools()["list_directory"]
    assert (await tool.execute()).content == "d/\nf (3 bytes)\nlink -> f"
    assert (await tool.execute(path="d")).content == "(empty directory)"
    assert "is a file" in (await tool.execute(path="f")).error
    for number in range(1001):
        Path(f"d/{number:04}").touch()
    assert "offset=1001" in (await tool.execute(path="d")).content
    assert (await tool.execute(path="d", offset=1001)).content == "1000 (0 bytes)"


async def test_single_tools_called_directly_do_as_told(tmp_path_factory):
    path = tmp_path_factory.mktemp("elsewhere") / "note.txt"
    assert (await WriteTool().execute(path=path, content="tea\nmore tea")).success
    result = await EditTool().execute(path=str(path), old_str="tea", new_str="rice")
    assert "2 occurrences" in result.content
    assert (await ReadTool().execute(path=str(path))).content == "1|rice\n2|more rice"
    assert not (await EditTool().execute(path=path, old_str="rice", new_str="", replace_all=False)).success
    path.write_text("changed since")
    assert (await WriteTool().execute(path=path, content="mine")).success
