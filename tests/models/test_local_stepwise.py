"""The profile of Qwen3 and SmolLM3, on their real templates and tiny models."""

import dataclasses
import json
import os
from itertools import pairwise
from pathlib import Path
from typing import Literal

import pytest

from ferrule import Agent, Tool, tool
from ferrule.events import ignore
from ferrule.messages import AIMessage, HumanMessage, Instructions, SystemMessage, ToolMessage
from ferrule.models import Local, Request
from ferrule.models.local import process, writing
from ferrule.models.local.engine import Engine
from ferrule.models.local.metadata import read_metadata, smollm3_template
from ferrule.tools.toolkit import as_tool
from tests.support.tiny_model import NEWLINE, PLAIN, WITH_TOOLS, write_gguf

CLOSERS = ['"', "}", "]", ","]
SPACE = "Ġ"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def tiny(tmp_path):
    engines = []

    def build(favourites, follows=(), template=WITH_TOOLS, model_type="llama", **settings):
        path = write_gguf(tmp_path, favourites, template, follows, model_type)
        engines.append(process.start(str(path), None, 1)[1])
        return Local(path, threads=1, **{"max_tokens": 200, **settings})

    yield build
    for engine in engines:
        engine.stop()


@pytest.fixture
def prompts(monkeypatch):
    """Every prompt that the engine is given."""
    seen, events = [], Engine.events

    def record(self, path, **body):
        seen.append(body["prompt"])
        return events(self, path, **body)

    monkeypatch.setattr(Engine, "events", record)
    return seen


def paint(colour: Literal["빨강"], note: str | None = None) -> str:
    """Paint the wall."""
    return "painted"


def sweep() -> str:
    """Sweep the floor."""
    return "swept"


def step(result, **fields):
    call = {"id": "1", "name": "sweep", "args": {}}
    return [HumanMessage("Go"), AIMessage(tool_calls=[call]), ToolMessage(result, "1", "sweep", **fields)]


@pytest.mark.parametrize("family", ["qwen3", "smollm3"])
def test_a_run_on_the_real_template(tiny, prompts, family):
    if family == "qwen3":
        if not (path := os.environ.get("FERRULE_TEST_QWEN3_TEMPLATE")):
            pytest.skip("FERRULE_TEST_QWEN3_TEMPLATE does not name a copy of Qwen3's chat template")
        template = Path(path).read_text(encoding="utf-8")
    else:
        template = smollm3_template()
    model = tiny(["<|im_end|>", "}", '"', "p"], template=template)
    result = Agent(model, tools=[paint], instructions="Be brief.").run("Paint it")
    assert [message.content for message in result.messages if message.role == "tool"] == ["painted"]
    prompt = prompts[-1]
    assert prompt.count("<|im_start|>") - 1 == prompt.count("<|im_end|>") == 4
    assert "Be brief." in prompt
    assert '<tool_call>\n{"name": "paint", "arguments": {"colour": "빨강"}}\n</tool_call><|im_end|>' in prompt
    before, _, after = prompt.rpartition("<think>\n\n</think>")
    assert before.endswith("<tool_response>\npainted\n</tool_response><|im_end|>\n<|im_start|>assistant\n")
    assert after.strip() == '<tool_call>\n{"name": "final_answer", "arguments": {"answer": "'


def test_smollm3s_own_template_is_replaced(tiny, prompts, tmp_path):
    import gguf

    path = write_gguf(tmp_path, ["a"], model_type="smollm3")
    reader = gguf.GGUFReader(path, "r+")
    stored = reader.fields["tokenizer.chat_template"].parts[-1]
    stored[:] = list(b"{{ xml_tools }}".ljust(len(stored)))
    reader.data.flush()
    Local(path, threads=1, max_tokens=1).invoke(step("swept"))
    assert '{"name": "sweep", "arguments": {}}' in prompts[-1]


def test_an_answer_streams_as_plain_text(tiny):
    model = tiny(["f", "x"], [*pairwise(['"', "Q", "\\", "n", "Z"]), ("Z", '"')])
    stream = model.bind_tools([sweep]).stream("Hi")
    assert "".join(event.text for event in stream) == stream.result.content == "Q\nZ"
    assert (stream.result.finish, stream.result.tool_calls) == ("stop", [])


async def test_a_structured_answer_is_written_once_and_streams(tiny):
    inner = {"type": "object", "properties": {"n": {"const": 7}}, "required": ["n"]}
    schema = {"type": "object", "properties": {"in": inner}, "required": ["in"]}
    pieces = []

    async def keep(event):
        pieces.append(event.text)

    request = Request([HumanMessage("Go")], [as_tool(sweep)], stream=True, output_schema=schema)
    reply = await tiny(["f"]).generate(request, keep)
    assert "".join(pieces) == reply.content == '{"in": {"n": 7}}'
    assert reply.usage.output_tokens < 2 * len(reply.content)


def test_a_tool_may_have_the_name_of_the_answer(tiny):
    own = Tool(name="final_answer", description="Hand in.", parameters={}, handler=str)
    (call,) = tiny(["<|im_end|>", *CLOSERS]).bind_tools([own]).invoke("Go").tool_calls
    assert call["name"] == "final_answer"


def test_a_call_is_written_once_in_a_reply(tiny):
    reply = tiny([NEWLINE, "s", *CLOSERS]).bind_tools([sweep]).invoke("Go")
    assert [call["name"] for call in reply.tool_calls] == ["sweep"]


@pytest.mark.parametrize(
    ("verdict", "instructions", "calls"), [("Yes", "Hi.", 1), ("No", "Hi.", 0), ("No", "Always sweep.", 1)]
)
@pytest.mark.parametrize("kind", [SystemMessage, Instructions])
def test_a_doubtful_tool_is_dropped_if_the_model_says_that_it_does_not_fit(
    tiny, monkeypatch, kind, verdict, instructions, calls
):
    async def chances(self, prompt, *starts):  # A tiny model has no tokens for whole words.
        return [0.3 * (start in (verdict, "final")) for start in starts]

    monkeypatch.setattr(Engine, "chances", chances)
    model = tiny(["<|im_end|>", *CLOSERS, "s"]).bind_tools([sweep])
    assert len(model.invoke([kind(instructions), "Go"]).tool_calls) == calls


@pytest.mark.parametrize(
    ("messages", "is_prompted"), [(step("No.", is_error=True), True), (step("[]"), True), (step("0"), False)]
)
def test_a_failed_or_empty_result_prompts_another_way(tiny, prompts, messages, is_prompted):
    tiny(["f", *CLOSERS], max_tokens=1).bind_tools([sweep]).invoke(messages)
    assert ("another function" in prompts[-1]) == is_prompted


def results(*outcomes):
    """A request, and a step for each name. One that ends in ! failed."""
    messages = [HumanMessage("Go")]
    for id, outcome in enumerate(outcomes):
        name = outcome.rstrip("!")
        messages.append(AIMessage(tool_calls=[{"id": str(id), "name": name, "args": {"n": id}}]))
        messages.append(ToolMessage("So.", str(id), name, is_error=name != outcome))
    return messages


@pytest.mark.parametrize(
    ("messages", "undeclared", "first_choice", "called"),
    [
        (results(), "", "paint", "paint"),
        (results(), "", "final_answer", None),
        (results("sweep"), "", "paint", "paint"),
        (results("paint!"), "", "final_answer", "sweep"),
        (results("paint!"), "sweep", "final_answer", None),
        (results("sweep", "paint!"), "", "final_answer", None),
        (results("paint!", "sweep"), "", "final_answer", "paint"),
        (results("paint!", "sweep"), "paint", "final_answer", None),
        (results("paint!", "sweep!"), "", "final_answer", None),
        (results("paint!", "sweep", "paint"), "", "final_answer", None),
        (results("paint!", "sweep", "paint!"), "", "final_answer", None),
        ([*results("paint!"), AIMessage("Sorry."), HumanMessage("Thanks")], "", "final_answer", None),
    ],
)
def test_a_thought_leads_to_a_look_up_once_and_only_to_a_read_only_tool(
    tiny, monkeypatch, messages, undeclared, first_choice, called
):
    async def choose(engine, prompt, names):  # A model that follows every thought.
        return names[-1] if "I must" in prompt else first_choice

    monkeypatch.setattr(writing, "choose", choose)
    tools = [tool(read_only=one.__name__ != undeclared)(one) for one in (paint, sweep)]
    reply = tiny(["<|im_end|>", *CLOSERS, "x"]).bind_tools(tools).invoke(messages)
    assert [call["name"] for call in reply.tool_calls] == [called] * bool(called)


@pytest.mark.parametrize(
    ("messages", "is_reminded"),
    [
        (results(), True),
        (results("paint"), False),
        ([*results("paint"), AIMessage("Done."), HumanMessage("Now the roof")], True),
    ],
)
def test_an_answer_without_a_call_follows_a_reminder_that_the_user_never_sees(
    tiny, prompts, messages, is_reminded
):
    reply = tiny(["f", *CLOSERS], max_tokens=3).bind_tools([sweep]).invoke(messages)
    assert reply.content == "fff"
    assert ("I have done nothing" in prompts[-1]) == is_reminded


def test_a_thought_that_changes_nothing_is_dropped(tiny, prompts):
    model = tiny(["f", *CLOSERS], max_tokens=1).bind_tools([paint, tool(read_only=True)(sweep)])
    assert model.invoke(results("paint!")).tool_calls == []
    assert any("That colour was wrong" in prompt for prompt in prompts)
    assert "was wrong" not in prompts[-1]


@pytest.mark.parametrize(
    ("outcomes", "is_called"),
    [
        ("sweep", False),
        ("sweep paint", True),
        ("sweep! paint", True),
        ("paint sweep paint", True),
        ("paint sweep! paint", False),
        ("sweep! paint sweep! paint", False),
        ("paint sweep! paint dust", True),
    ],
)
def test_a_failed_call_is_made_again_only_after_something_new(tiny, outcomes, is_called):
    messages = results(*outcomes.split())
    for message in messages[1::2]:
        message.tool_calls[0]["args"].clear()
    reply = tiny(["<|im_end|>", *CLOSERS, "s"], max_tokens=30).bind_tools([sweep]).invoke(messages)
    assert [call["name"] for call in reply.tool_calls] == ["sweep"] * is_called


@pytest.mark.parametrize("reason_to_keep", [None, "sure", "writes", "required", "above the minimum"])
def test_a_minimum_that_was_only_copied_is_left_out_of_a_read(tiny, reason_to_keep):
    number = {"enum": [7], "minimum": 1 if reason_to_keep == "above the minimum" else 7}
    parameters = {
        "type": "object",
        "properties": {"n": number},
        "required": ["n"] * (reason_to_keep == "required"),
    }
    read = Tool(
        name="read",
        description="Read.",
        parameters=parameters,
        handler=str,
        read_only=reason_to_keep != "writes",
    )
    model = tiny(["<|im_end|>", '"', "}"], follows=[(SPACE, "7")] * (reason_to_keep == "sure"))
    (call,) = model.bind_tools([read], tool_choice="read").invoke("Go").tool_calls
    assert call["args"] == ({"n": 7} if reason_to_keep else {})


def test_tools_are_listed_without_what_the_grammar_enforces(tiny, prompts):
    tiny(["f"], template=smollm3_template(), max_tokens=1).bind_tools([paint]).invoke("Go")
    (listed,) = [json.loads(line) for line in prompts[-1].splitlines() if line.startswith('{"name": "paint"')]
    assert listed["parameters"].keys() == {"type", "properties", "required"}
    assert listed["parameters"]["properties"]["note"] == {"type": "string"}


async def test_qwen3_samples_its_answers_unless_given_a_temperature(tiny, tmp_path):
    import gguf

    header = gguf.GGUFWriter(tmp_path / "qwen3.gguf", "qwen3")
    header.write_header_to_file()
    header.write_kv_data_to_file()
    header.close()
    model = tiny(["a"], [("a", letter) for letter in "bcde"], max_tokens=12)
    engine = process.start(model.id, None, 1)[1]
    sampling = read_metadata(tmp_path / "qwen3.gguf").sampling
    engine.metadata = dataclasses.replace(engine.metadata, sampling=sampling)

    async def answers(**settings):
        requests = [Request([HumanMessage("Hi")], sampling={"seed": n, **settings}) for n in range(3)]
        return {(await model.generate(request, ignore)).content for request in requests}

    assert (len(await answers()), len(await answers(temperature=0))) == (3, 1)


@pytest.mark.parametrize("template", [PLAIN, WITH_TOOLS], ids=["prompted", "stepwise"])
def test_changed_instructions_are_read_but_start_no_new_request(tiny, prompts, template):
    model = tiny(["<", "s", *CLOSERS], template=template, max_tokens=30).bind_tools([sweep])
    assert model.invoke([*step("swept"), Instructions("Speak French.")]).tool_calls == []
    assert "Speak French." in prompts[-1]
