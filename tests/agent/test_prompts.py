import pytest

from ferrule import Agent, ConfigError, KeepLast, Media, Ruleset, tool
from ferrule.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from ferrule.testing import ScriptedModel, call
from tests.support import provider as wire


def sent(prompt, context=None, **settings):
    model = ScriptedModel(["ok"])
    Agent(model, **settings).run(prompt, context=context)
    return model.requests[0].messages


@pytest.mark.parametrize(
    ("prompt", "context", "expected"),
    [
        ("A haiku about {{topic}}", {"topic": "swimming"}, "A haiku about swimming"),
        ("A haiku about {{topic}}", None, "A haiku about {{topic}}"),
        ("A haiku about {{topic}}", "Be brief.", "A haiku about {{topic}}\n\nContext:\nBe brief."),
        ("Hi {{ a }}", {"a": "x", "mood": ["calm"]}, 'Hi x\n\nContext:\nmood: ["calm"]'),
        ("{{o.items|join(', ')}} {{7}}", {"o": {"items": [1, 2]}, 7: "x"}, "1, 2 x"),
        ("{% raw %}{{a b}}{% endraw %} {{a b}}", {"a b": 1}, "{{a b}} 1"),
        ("{% for k, v in o.items() %}{{loop.index}} {{k|upper}}{{v}}{% endfor %}", {"o": {"a": 2}}, "1 A2"),
        ("{{a}}", {"a": "{{ 7 * 7 }} <b>"}, "{{ 7 * 7 }} <b>"),
        ("{{First name}} {{주제}} {{e-mail}}", {"First name": "A", "주제": "B", "e-mail": "C"}, "A B C"),
        ("{% for x in xs %}{{x.n}} {% endfor %}${#list}", {"xs": [{"n": 1}, {"n": 2}]}, "1 2 ${#list}"),
    ],
)
def test_context(prompt, context, expected):
    assert sent(prompt, context) == [HumanMessage(expected)]


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("{{topik}}", r"\{\{topik\}\}, which has no value. Did you mean 'topic'"),
        ("{{ topic.__class__ }}", "unsafe"),
        ("{{ topic * 10000000000 }}", "only names"),
        ("{{ topic.ljust(10000000000) }}", "only names"),
        ("{{ topic|center(10000000000) }}", "No filter named"),
        ("{% for a in [1, 2, 3, 4, 5, 6, 7] %}" * 9 + "{% endfor %}" * 9, "over 100,000 steps"),
        ("{{ topic.upper }}", "inserts the function upper"),
        ("{{ topic", "invalid on line 1"),
    ],
)
def test_bad_templates(prompt, message):
    with pytest.raises(ConfigError, match=message):
        sent(prompt, {"topic": "x"})


@pytest.mark.parametrize(
    ("rulesets", "expected"),
    [
        ("Be kind.", "Always follow these rules:\n- Be kind."),
        (Ruleset("Tone", ["A", "B"]), "Always follow these rules (Tone):\n- A\n- B"),
        (
            [Ruleset("Tone", "A"), "B"],
            "Always follow these rules (Tone):\n- A\n\nAlways follow these rules:\n- B",
        ),
    ],
)
def test_rulesets(rulesets, expected):
    assert sent("hi", rulesets=rulesets)[0] == SystemMessage(expected)


def test_system_messages_in_a_prompt_join_the_instructions():
    assert sent([("system", "B"), ("user", "hi")], instructions="A") == [
        SystemMessage("A\n\nB"),
        HumanMessage("hi"),
    ]


def test_media_goes_with_the_text(tmp_path):
    (tmp_path / "chart.dat").write_bytes(b"\x89PNG\r\n")
    image = Media.from_path(tmp_path / "chart.dat")
    assert image.mime == "image/png"
    assert sent(["What is {{x}}?", image], {"x": "this"}) == [HumanMessage("What is this?", (image,))]


@pytest.mark.parametrize("count", range(1, 8))
def test_a_limit_by_count_never_parts_a_call_from_its_results(count):
    calls = [{"id": id, "name": "stock", "args": {}} for id in ("c1", "c2")]
    history = [
        *(SystemMessage("rules"), HumanMessage("count"), AIMessage("", calls)),
        *(ToolMessage("1", "c1"), ToolMessage("2", "c2"), AIMessage("done"), HumanMessage("newest")),
    ]
    with wire.Provider(["ok"]) as provider:
        Agent(provider.model(), hooks=KeepLast(count)).run(history)
    messages = provider.requests[0]["messages"]
    assert (messages[0]["content"], messages[1]["role"], messages[-1]["content"]) == (
        "rules",
        "user",
        "newest",
    )
    assert sum(m["role"] == "tool" or "tool_calls" in m for m in messages) in (0, 3)
    assert len(messages) <= count + 1


@pytest.mark.parametrize("count", [4, 10, 11, 20, 61])
@pytest.mark.parametrize("calls", [0, 1, 7])
def test_a_limit_by_count_keeps_between_half_and_all_of_it(count, calls):
    model = ScriptedModel([*[call("look")] * calls, "ok"] * 40)
    agent = Agent(model, tools=tool(lambda: "seen", name="look"), hooks=KeepLast(count))
    for turn in range(40):
        result = agent.run(f"Question {turn}.", "s")
        kept = model.requests[-1].messages
        assert kept[0].role == "user" and result.new_messages[0] in kept
        assert kept[1:] == result.messages[-len(kept) : -1]
        assert len(kept) <= count + 1
        if count > 10:
            assert len(kept) >= min(count // 2 - 1, len(result.messages) - 1)


def test_what_a_limit_by_count_leaves_out_is_not_summarised():
    model = ScriptedModel(lambda request: "w " * 100, context_window=2000)
    agent = Agent(model, hooks=KeepLast(12))
    for _ in range(60):
        agent.run("more", "s")
    assert len(model.requests) == 60


def test_a_prompts_system_message_replaces_an_earlier_prompts():
    agent = Agent(model := ScriptedModel(["ok", "ok"]))
    for day in ("Monday", "Tuesday"):
        agent.run([("system", day), ("user", "Which day?")], "s")
    assert model.requests[1].messages[0] == SystemMessage("Tuesday")


def test_a_message_prints_itself_and_cannot_drive_the_terminal(capsys):
    AIMessage("Hi\x1b[2J", [{"id": "1", "name": "add", "args": {"a": 1}}]).pretty_print()
    rule, *rest = capsys.readouterr().out.splitlines()
    assert (rule.strip("= "), rest) == ("assistant", ["Hi␛[2J", 'add({"a":1})'])


@pytest.mark.parametrize("count", [0, "20", 2.5])
def test_keep_last_refuses_what_is_no_count(count):
    with pytest.raises(ConfigError, match="a count of 1 or more"):
        KeepLast(count)
