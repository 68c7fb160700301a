from hypothesis import given
from hypothesis import strategies as st

from ferrule.knowledge.passages import MAX_BYTES, Splitter


def split(text, **settings):
    return list(Splitter(**{"markdown": True, **settings}).split(text))


def test_a_passage_ends_at_a_sentence_and_knows_its_headings():
    body = "This sentence is one of many. " * 80
    pieces = split(
        f"# Travel\n\n## Hotels\n\n{body}\n\n```\n# no heading\n```\n\n## Meals\n\nBring your own."
    )
    assert [piece.section for piece in pieces] == ["", "Travel > Hotels", "Travel"]
    assert pieces[0].text.startswith("# Travel\n\n## Hotels\n\nThis") and pieces[0].text.endswith("many.")
    assert pieces[2].text == "## Meals\n\nBring your own."


def test_every_part_of_a_table_has_its_header():
    rows = [f"| City {number}. Old town | {number} |" for number in range(200)]
    for header, settings in (
        ("| City | Rate |\n| --- | --- |\n", {}),
        ("City,Rate\n", {"header": "City,Rate\n"}),
    ):
        texts = [piece.text for piece in split(header + "\n".join(rows), **settings)]
        assert len(texts) > 1 and all(text.startswith(header) for text in texts)
        assert [row for text in texts for row in text.removeprefix(header).splitlines()] == rows


@given(st.lists(st.tuples(st.text("a한。. \n#`😀", max_size=8), st.integers(1, 400)), max_size=6))
def test_nothing_is_lost_and_no_passage_is_too_long(runs):
    text = "".join(run * times for run, times in runs)
    texts = [piece.text for piece in split(text)]
    assert "".join("".join(texts).split()) == "".join(text.split())
    assert all(0 < len(text.encode()) <= MAX_BYTES * 5 // 4 for text in texts)
