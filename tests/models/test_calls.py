"""Tool calls as hosts really send them over Chat Completions, through a whole agent."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrule import Agent, LimitReached, Tool, tool
from ferrule.codecs.calls import CallAssembler
from ferrule.codecs.markup import MarkupFilter, ThinkFilter, extract_calls
from tests.support.provider import Provider, Raw, call, chunk, sse

K7, M2 = '{"sku":"K7"}', '{"sku":"M2"}'


def delta(index=None, id=None, name=None, arguments=None, **extra):
    function = {key: value for key, value in (("name", name), ("arguments", arguments)) if value is not None}
    fields = {"index": index, "id": id, "function": function, **extra}
    return chunk(tool_calls=[{key: value for key, value in fields.items() if value is not None}])


def stream(*chunks, finish="tool_calls"):
    return Raw(sse(*chunks, chunk(finish), "[DONE]"))


@pytest.fixture
def depot():
    ran = []

    @tool
    def stock(sku: str) -> int:
        ran.append(sku)
        return 17

    @tool
    def list_depots() -> str:
        ran.append("depots")
        return "north"

    return [stock, list_depots], ran


def run(provider, tools, **options):
    with Agent(provider.model(), tools=tools, **options).stream("Go") as events:
        shown = "".join(event.text for event in events if event.type == "text_delta")
    return events.result, shown


def sent_calls(provider):
    return provider.requests[1]["messages"][-1 - len(results(provider))]["tool_calls"]


def results(provider):
    return [message["content"] for message in provider.requests[1]["messages"] if message["role"] == "tool"]


def test_a_delta_with_no_index_and_no_id_continues_the_last_call(serve, depot):
    deltas = delta(None, "c1", "stock", ""), delta(None, "", None, '{"sku":'), delta(None, "", None, '"K7"}')
    provider = serve(stream(*deltas), "Done")
    run(provider, depot[0])
    assert depot[1] == ["K7"]
    assert [item["id"] for item in sent_calls(provider)] == ["c1"]


def test_a_new_id_opens_a_new_call_whatever_the_index(serve, depot):
    provider = serve(stream(delta(0, "c1", "stock", K7), delta(0, "c2", "stock", M2)), "Done")
    run(provider, depot[0])
    assert depot[1] == ["K7", "M2"]
    assert [item["id"] for item in sent_calls(provider)] == ["c1", "c2"]


def test_a_repeated_name_and_id_are_not_appended(serve, depot):
    provider = serve(stream(delta(0, "c1", "stock", '{"sku"'), delta(0, "c1", "stock", ':"K7"}')), "Done")
    run(provider, depot[0])
    assert depot[1] == ["K7"]
    assert [(item["id"], item["function"]["name"]) for item in sent_calls(provider)] == [("c1", "stock")]


def test_empty_arguments_are_an_empty_object(serve, depot):
    provider = serve(stream(delta(0, "c1", "list_depots", "")), "Done")
    run(provider, depot[0])
    assert depot[1] == ["depots"]
    assert sent_calls(provider)[0]["function"]["arguments"] == "{}"


A, B = K7[:7], K7[7:]
C, D = M2[:7], M2[7:]
# fmt: off
DIALECTS = {
    "interleaved": [(0, "a", "stock", ""), (1, "b", "stock", ""), (0, None, None, A), (1, None, None, C),
                    (1, None, None, D), (0, None, None, B)],
    "interleaved by id": [(None, "a", "stock", A), (None, "b", "stock", C), (None, "a", None, B),
                          (None, "b", None, D)],
    "interleaved by id at one index": [(0, "a", "stock", A), (0, "b", "stock", C), (0, "a", None, B),
                                       (0, "b", None, D)],
    "a new index on each chunk": [(0, "a", "stock", ""), (1, None, None, A), (2, None, None, B),
                                  (3, "b", "stock", C), (4, "b", "stock", D)],
    "a new id on each chunk": [(0, "a", "stock", ""), (0, "b", None, A), (0, "c", "stock", B),
                               (1, "d", "stock", C), (1, "e", None, D)],
    "opened at index 0 and continued at its own": [(0, "a", "stock", ""), (0, None, None, K7),
                                                   (0, "b", "stock", ""), (1, None, None, M2)],
    "numbered from one": [(1, "a", "stock", K7), (3, "b", "stock", M2)],
    "no ids": [(0, None, "stock", K7), (1, None, "stock", M2)],
    "no ids and no index": [(None, None, "stock", K7), (None, None, "stock", M2)],
    "no ids and one index": [(0, None, "stock", ""), (0, None, None, K7), (0, None, "stock", ""),
                             (0, None, None, M2)],
    "one id for all": [(0, "a", "stock", ""), (1, "a", "stock", ""), (0, "a", None, K7), (1, "a", None, M2)],
    "one id and one index": [(0, "a", "stock", K7), (0, "a", "stock", M2)],
    "run together": [(0, "a", "stock", K7 + "\n" + M2)],
    "cumulative": [(0, "a", "stock", A), (0, None, None, K7), (1, "b", "stock", C), (1, None, None, M2)],
    "repeated whole at the end": [(0, "a", "stock", A), (0, None, None, B), (1, "b", "stock", M2),
                                  (0, "a", "stock", K7), (2, "b", "stock", M2)],
    "an empty object first": [(0, "a", "stock", "{}"), (0, None, None, K7), (1, "b", "stock", M2)],
    "the name in pieces": [(0, "a", "st", None), (0, None, "ock", None), (0, None, None, K7),
                           (1, "b", "stock", M2)],
    "the name last": [(0, "a", None, K7), (0, None, "stock", None), (1, "b", None, M2), (1, None, "stock", "")],
    "objects for text": [(0, "a", "stock", {"sku": "K7"}), (1, "b", "stock", {"sku": "M2"})],
    "encoded twice": [(0, "a", "stock", json.dumps(K7)), (1, "b", "stock", M2)],
    "an empty delta at the end": [(0, "a", "stock", K7), (1, "b", "stock", M2), (2, "", "", "")],
}
# fmt: on


@pytest.mark.parametrize("dialect", DIALECTS)
def test_both_calls_are_recovered(serve, depot, dialect):
    provider = serve(stream(*(delta(*fields) for fields in DIALECTS[dialect])), "Done")
    run(provider, depot[0])
    assert depot[1] == ["K7", "M2"]
    assert results(provider) == ["17", "17"]


TEXTS = st.sampled_from(["", "{", "}", '"}{"', "\\", "a\n€"])
VALUES = TEXTS | st.integers(0, 99) | st.dictionaries(TEXTS, TEXTS | st.just({}), max_size=2)


@given(st.lists(st.dictionaries(TEXTS, VALUES, max_size=3), max_size=3), st.integers(1, 9), st.data())
def test_arguments_survive_any_split_and_numbering(arguments, size, data):
    numbered, repeats = data.draw(st.sampled_from(["own", "zero", "none"])), data.draw(st.booleans())
    assembler = CallAssembler({"f"})
    for number, value in enumerate(arguments):
        text, index = json.dumps(value), {"own": number, "zero": 0, "none": None}[numbered]
        for start in range(0, len(text), size):
            head = (f"c{number}", "f") if repeats or not start else (None, None)
            assembler.add(
                delta(index, *head, text[start : start + size])["choices"][0]["delta"]["tool_calls"][0]
            )
    expected = [{"id": f"c{n}", "name": "f", "args": value} for n, value in enumerate(arguments)]
    assert assembler.finish(cut_off=False) == expected


@pytest.mark.parametrize("finish", ["length", "stop"])
def test_a_cut_off_call_never_runs(tmp_path, finish):
    def write_file(path: str, text: str) -> None:
        (tmp_path / path).write_text(text)

    cut = stream(delta(0, "c1", "write_file", '{"path":"plan.txt","text":"step 1\\nste'), finish=finish)
    with Provider(lambda body: cut) as provider, pytest.raises(LimitReached):
        run(provider, [write_file])
    assert not (tmp_path / "plan.txt").exists()
    assert "cut off" in results(provider)[0]
    assert not provider.rejections


@pytest.mark.parametrize("rest", [[delta(1, "b", "list_depots", "")], [delta(0, None, None, C)]])
def test_complete_calls_before_the_cut_still_run(serve, depot, rest):
    provider = serve(stream(delta(0, "a", "stock", K7), *rest, finish="length"), "Done")
    run(provider, depot[0])
    assert depot[1] == ["K7"]
    assert "cut off" in results(provider)[1]


@pytest.mark.parametrize(
    "arguments",
    ["[1]", "7", "{'sku': 'K7'}", '{"sku": NaN}', '{"a":' * 5000 + "1" + "}" * 5000],
    ids=lambda text: text[:12],
)
def test_arguments_that_are_no_object_go_back_to_the_model(serve, depot, arguments):
    provider = serve(call("list_depots", arguments), "Done")
    assert Agent(provider.model(), tools=depot[0]).run("Go").content == "Done"
    assert depot[1] == []
    assert "did not run" in results(provider)[0]


def test_a_raw_line_break_in_arguments_is_forgiven(serve, depot):
    run(serve(call("stock", '{"sku": "K\n7"}'), "Done"), depot[0])
    assert depot[1] == ["K\n7"]


def test_unknown_fields_of_a_call_go_back(serve, depot):
    signature = {"google": {"thought_signature": "c2ln"}}
    provider = serve(stream(delta(0, "c1", "stock", K7, extra_content=signature)), "Done")
    run(provider, depot[0])
    assert sent_calls(provider)[0]["extra_content"] == signature


def test_reasoning_is_echoed_also_after_a_reload(serve, depot, tmp_path):
    thoughts = chunk(reasoning_content="Need the "), chunk(reasoning_content="count.")
    provider = serve(stream(*thoughts, delta(0, "c1", "stock", K7)), "Done", "Again")
    Agent(provider.model(), tools=depot[0], store=tmp_path / "s.db").print_response(
        "Go", session="s", stream=True
    )
    Agent(provider.model(), tools=depot[0], store=tmp_path / "s.db").run("More", session="s")
    for request in provider.requests[1:]:
        reply = next(message for message in request["messages"] if message["role"] == "assistant")
        assert reply["reasoning_content"] == "Need the count."


QWEN = "<function=stock>\n<parameter=sku>\nK7\n</parameter>\n</function>"
HERMES = '<tool_call>\n{"name": "stock", "arguments": {"sku": "K7"}}\n</tool_call>'
MARKUP = [QWEN, HERMES, f"<tool_call>\n{QWEN}\n</tool_call>", f"{QWEN}\n</tool_call>", HERMES[:-12]]


@pytest.mark.parametrize("markup", MARKUP)
@pytest.mark.parametrize("size", [1, 15, 999])
def test_a_call_written_as_text_runs_and_is_never_shown(serve, depot, markup, size):
    text = f"Checking.\n{markup}"
    pieces = [chunk(content=text[start : start + size]) for start in range(0, len(text), size)]
    result, shown = run(serve(stream(*pieces, finish="stop"), "Done"), depot[0])
    assert (depot[1], shown, result.content) == (["K7"], "Checking.\nDone", "Done")


def test_in_a_whole_reply(serve, depot):
    provider = serve(HERMES + HERMES.replace("K7", "M2"), "Done")
    assert Agent(provider.model(), tools=depot[0]).run("Go").content == "Done"
    assert depot[1] == ["K7", "M2"]


@pytest.mark.parametrize("markup", [QWEN[:-20], HERMES[:-17]])
def test_cut_off_markup_does_not_run(serve, depot, markup):
    provider = serve(markup, "Done")
    assert run(provider, depot[0])[1] == "Done"
    assert depot[1] == []
    assert "cut off" in results(provider)[0]


@pytest.mark.parametrize(
    "text",
    [
        f"Like so:\n```xml\n{QWEN}\n```\nSee?",
        f"~~~\n```\n{HERMES}\n~~~",
        "Write `<function=stock>` to begin.",
        QWEN.replace("stock", "other"),
        HERMES.replace("stock", "other"),
        "A <tool_call> is a tag, and 1 < 2 <func",
    ],
)
def test_code_and_other_names_stay_text(serve, depot, text):
    result, shown = run(serve(text), depot[0])
    assert (result.content, shown, depot[1]) == (text, text, [])


def test_the_schema_gives_the_types_of_values():
    @tool
    def order(sku: str, note: str | None, count: int, tags: list[str], rush: bool): ...

    values = {"sku": "007", "note": "7", "count": "7", "tags": '["a"]', "rush": "True"}
    body = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    _, calls = extract_calls(f"<function=order>\n{body}</function>", {"order": order})
    assert calls[0]["args"] == {"sku": "007", "note": "7", "count": 7, "tags": ["a"], "rush": True}


@given(
    st.lists(st.sampled_from([*MARKUP, "<", "<tool", "_call>", "```", "\n", "`", " a "])), st.integers(1, 30)
)
def test_filtering_a_stream_equals_reading_it_whole(parts, size):
    tools, text = {"stock": Tool("stock", handler=print)}, "".join(parts)
    markup = MarkupFilter(tools)
    shown = "".join(markup.feed(text[start : start + size]) for start in range(0, len(text), size))
    rest, calls = markup.finish()
    whole, expected = extract_calls(text, tools)
    assert (shown + rest, len(calls)) == (whole, len(expected))


@pytest.mark.parametrize("size", [1, 4, 99])
@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("\n<think>a < b</think>\n\nYes <think>", ("a < b", "Yes <think>")),
        ("<think>cut </th", ("cut </th", "")),
        (" <thin", ("", " <thin")),
        (" <b>x</b>", ("", " <b>x</b>")),
    ],
)
def test_a_leading_think_block_is_reasoning(text, parts, size):
    thoughts, seen = ThinkFilter(), []
    for start in range(0, len(text), size):
        piece = text[start : start + size]
        seen.append(("", piece) if thoughts.passing else thoughts.feed(piece))
    assert tuple(map("".join, zip(*seen, thoughts.finish(), strict=True))) == parts


def test_any_tool_name_reaches_the_wire_and_comes_back():
    names, ran = ["depot.stock", "depot_stock", "q" * 70 + "a", "q" * 70 + "b", "재고", "2fa"], []
    tools = [Tool(name, handler=lambda args, name=name: ran.append(name)) for name in names]

    def wire_names(body):
        return [item["function"]["name"] for item in body["tools"]]

    with Provider([lambda body: [call(name) for name in wire_names(body)], "Done", "Hi"]) as provider:
        Agent(provider.model(), tools=tools).run("Go")
        Agent(provider.model(), tools=tools[:1]).run("Go")
    offered = wire_names(provider.requests[0])
    assert ran == names
    assert len(set(offered)) == len(names)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in offered)
    assert [item["function"]["name"] for item in sent_calls(provider)] == offered
    assert wire_names(provider.requests[2]) == offered[:1]
