import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ferrule.errors import ConfigError
from ferrule.text.datafile import MAX_BYTES, parse_datafile, read_datafile


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp949"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_any_encoding_and_line_end(tmp_path, codec, end):
    path = tmp_path / "a.yaml"
    path.write_bytes("a: |\n  한국어로 대답하세요\n  짧게\nb: 1\n".replace("\n", end).encode(codec))
    file = read_datafile(path)
    assert file.value == {"a": "한국어로 대답하세요\n짧게\n", "b": 1}
    assert file.line("b") == 4


def test_text_stays_text():
    file = parse_datafile(
        "on: [no, 2024-05-01, 010, 12:30, 0x1F, .nan, '3', !!str 4, =, 1.10, 1e3, -2, True, ~]\n1: x"
    )
    texts = ["no", "2024-05-01", "010", "12:30", "0x1F", ".nan", "3", "4", "="]
    assert file.value == {"on": [*texts, 1.1, 1000.0, -2, True, None], "1": "x"}
    assert file.spelling("on", 9) == "1.10"
    assert file.spelling("on") is file.spelling("off") is None


def test_lines_of_json_with_tabs():
    file = parse_datafile('{\n\t"a": [\n\t\t1,\n\t\t{"b":\n"\\ud83d\\ude00"}\n\t]\n}', "a.json")
    assert file.value == {"a": [1, {"b": "😀"}]}
    assert [file.line("a"), file.line("a", 0), file.line("a", 1, "b"), file.line("a", 1, "x")] == [2, 3, 4, 4]
    assert str(file.error("Wrong.", "a", 0)) == "a.json, line 3: Wrong."


def test_aliases_are_copies_and_merge():
    value = parse_datafile("---\na: &a {x: [1], y: 2}\nb: {y: 3, <<: *a}\nc: {<<: [*a], y: 4}\n---\n").value
    assert (value["b"], value["c"]) == ({"x": [1], "y": 3}, {"x": [1], "y": 4})
    assert value["b"]["x"] is not value["a"]["x"]


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))
REFUSED = [
    ("a.yaml", "a: 1\nb: 2\na: 3", "line 3: The key 'a' is already on line 1"),
    ("a.json", '{"a": 1,\n"a": 2}', "line 2: The key 'a' is already on line 1"),
    ("a.json", '{"a": 1,\n"b": }', "line 2: This is not valid JSON"),
    ("a.yaml", "a:\n\tb: 1", "line 2: .*not tabs"),
    ("a.yaml", "a:\n\xa0\xa0b: 1", "line 2: .*no-break"),
    ("a.yaml", "a: 1\nb:\xa01", "line 2: .*no-break"),
    ("a.yaml", "```yaml\na: 1\n```", "Markdown fence"),
    ("a.yaml", "a: !!python/name:os.getcwd", "The tag"),
    ("a.yaml", "a: {{topic}}", "in quotes"),
    ("a.yaml", "a: &a [*a]", "nested"),
    ("a.yaml", "a: 1\n---\nb: 2", "line 3: A second document"),
    ("a.yaml", "a: 1\nb: \x1b", "line 2: .*U\\+001B"),
    ("a.yaml", LAUGHS, "aliases written out"),
    ("a.yaml", f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 200}]", "aliases written out"),
    ("a.yaml", TOWER, "nested"),
    ("a.yaml", "[" * 100_000, "nest"),
    ("a.json", "[" * 100_000, "nested"),
    ("a.yaml", b"PK\x03\x04\0\0", "not a text file"),
]


@pytest.mark.parametrize(("name", "text", "message"), REFUSED, ids=range(len(REFUSED)))
def test_refusals(name, text, message):
    with pytest.raises(ConfigError, match=message):
        parse_datafile(text, name)


def test_missing_and_empty(tmp_path):
    with pytest.raises(ConfigError, match="Check the path"):
        read_datafile(tmp_path / "none.yaml")
    assert parse_datafile("# nothing\n").value is None


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=10,
)


@given(VALUES)
def test_what_libraries_write_reads_back(value):
    assert parse_datafile(json.dumps([value], indent="\t")).value == [value]
    assert parse_datafile(yaml.safe_dump([value], default_style='"')).value == [value]


@given(st.text("ab:-[]{}&*!|>#'\"\n\t ,?%<", max_size=30))
def test_any_text_is_read_or_refused(text):
    try:
        assert parse_datafile(text).line() >= 1
    except ConfigError as error:
        assert "line" in str(error)


def test_a_file_over_the_limit_is_refused(tmp_path):
    (path := tmp_path / "a.yaml").write_bytes(b" " * (MAX_BYTES + 1))
    with pytest.raises(ConfigError, match="larger than 10 MB"):
        read_datafile(path)
