import re

from hypothesis import given
from hypothesis import strategies as st

from ferrule.runtime.output import Captured, Output
from ferrule.runtime.protected import protect_key


@given(st.lists(st.sampled_from("a\né한😀")).map("".join), st.integers(1, 5))
def test_polling_never_splits_a_character(text, step):
    output, data, seen = Output(), text.encode(), ""
    for start in range(0, len(data), step):
        output.add(data[start : start + step])
        seen += output.take(final=False).text(10_000)
    assert seen == text


@given(st.sampled_from(["a", "é", "한", "😀"]), st.integers(201, 2_000_000))
def test_shown_and_omitted_bytes_add_up(character, count):
    output = Output()
    output.add(character.encode() * count)
    text = output.take(final=True).text(200)
    head, omitted, tail = re.fullmatch(r"(.*)\n\[\.\.\. ([\d,]+) bytes omitted \.\.\.\]\n(.*)", text).groups()
    assert len(text) <= 200
    assert len((head + tail).encode()) + int(omitted.replace(",", "")) == len(character.encode()) * count


def test_a_cut_does_not_leave_half_a_key():
    key = "QQQQQQQQ-cut-in-two-QQQQQQQQ"
    protect_key(key)
    for padding in range(100):
        assert "Q" not in Captured(b"." * padding + key.encode() + b"." * 500).text(200)
