import json
import re

import pytest

from ferrule import Agent, Hook, ModelError, tool
from ferrule.errors import ContextOverflow
from ferrule.journal.view import tokens
from ferrule.messages import AIMessage, to_messages
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import SkillTools, ToolSearch
from tests.support import provider as wire


def is_summary_request(request):
    return request.messages[0].content.startswith("Summarise")


def check_requests(model):
    for request in model.requests:
        assert sum(map(tokens, request.messages)) <= model.context_window
        assert to_messages(request.messages) == list(request.messages), "a call was parted from its result"


def test_old_tool_output_goes_first_and_can_be_read_again():
    script = [call("read", n=n) for n in range(12)] + [call("read_result", call_id="call_1"), "ok"]
    model = ScriptedModel(script, context_window=4000)
    result = Agent(model, tools=tool(lambda n: f"{n} " * 1000, name="read")).run("go")
    check_requests(model)
    assert "Old output removed" in model.requests[-1].messages[2].content
    assert result.messages[2].content == "0 " * 1000
    assert result.messages[-2].content.startswith("0 " * 1000)


@pytest.mark.parametrize("summary", ["They like tea.", ModelError("down")])
def test_then_old_turns_are_summarised_with_or_without_the_model(tmp_path, summary):
    model = ScriptedModel(
        lambda request: summary if is_summary_request(request) else "w " * 300, context_window=2000
    )
    for turn in range(20):
        result = Agent(model, store=tmp_path / "runs.db").run(f"I like tea, {turn}.", "s")
    check_requests(model)
    opening, *_, newest = model.requests[-1].messages
    assert opening.content.startswith("[Summary") and "like tea" in opening.content
    assert newest.content == "I like tea, 19."
    assert len(result.messages) == 40
    assert 1 <= sum(map(is_summary_request, model.requests)) <= 5


def test_the_task_outlives_the_summary_of_a_long_run():
    steps = iter([call("write", text="t " * 500)] * 15 + ["ok"])
    model = ScriptedModel(lambda r: "Wrote." if is_summary_request(r) else next(steps), context_window=2000)
    Agent(model, tools=tool(lambda text: "written", name="write")).run("The exact task.")
    check_requests(model)
    assert model.requests[-1].messages[1].content == "The exact task."


def test_one_result_larger_than_the_window_is_clipped():
    model = ScriptedModel([call("read"), "ok"], context_window=1000)
    Agent(model, tools=tool(lambda: "한" * 20_000, name="read")).run("go")
    check_requests(model)
    assert "clipped" in model.requests[1].messages[-1].content


@pytest.mark.parametrize("summaries_work", [True, False])
def test_an_overflow_is_recovered_in_a_bounded_number_of_requests(summaries_work):
    def small_window(body):
        summarising = body["messages"][0]["content"].startswith("Summarise")
        if len(json.dumps(body)) > 8000 or (summarising and not summaries_work):
            return wire.error(
                400, "This model's maximum context length is exceeded.", code="context_length_exceeded"
            )
        return "ok"

    agent = Agent(ScriptedModel(lambda request: "w" * 1000))
    for _ in range(30):
        agent.run("w" * 1000, "s")
    with wire.Provider(small_window) as provider:
        result = agent.replace(model=provider.model()).run("next", "s")
    assert (result.content, len(result.messages)) == ("ok", 62)
    assert len(provider.requests) <= 30 and provider.rejections == []
    assert provider.requests[-1]["messages"][-1]["content"].endswith("next")


def test_a_prompt_that_cannot_fit_is_refused_not_shortened_and_the_session_goes_on():
    def small_window(request):
        return ContextOverflow("too long") if sum(map(tokens, request.messages)) > 1000 else "ok"

    agent = Agent(ScriptedModel(small_window))
    with pytest.raises(ContextOverflow, match="alone do not fit"):
        agent.run("w" * 50_000, "s")
    assert agent.run("A short one.", "s").content == "ok"


def test_an_oversized_result_is_stored_and_paged(tmp_path):
    text = "".join(f"{n:07}\n" for n in range(10_000))
    read = tool(lambda: text, name="read")
    model = ScriptedModel([call("read"), "ok", call("read_result", call_id="call_1", offset=40_000), "ok"])
    first = Agent(model, tools=read, store=tmp_path / "runs.db").run("go", "s")
    assert len(first.messages[2].content) < 31_000 and "read_result" in first.messages[2].content
    assert [len(request.tools) for request in model.requests] == [1, 2]
    page = Agent(model, tools=read, store=tmp_path / "runs.db").run("more", "s").messages[-2].content
    assert page.startswith(text[40_000:60_000]) and "offset=60000" in page


def test_compacting_on_request():
    agent = Agent(ScriptedModel(lambda request: "Gist." if is_summary_request(request) else "w " * 500))
    for _ in range(10):
        agent.run("more", "s")
    before, after = agent.compact("s")
    assert after < before / 3
    assert agent.sessions.list()[0].status == "completed"


def test_tools_that_a_search_hides_take_no_room():
    many = [tool(lambda: 1, name=f"t{n}", description="word " * 200) for n in range(100)]
    agent = Agent(ScriptedModel(lambda request: "w " * 500, context_window=8000), tools=ToolSearch(many))
    for _ in range(8):
        agent.run("more", "s")
    assert "compacted" not in {record.type for record in agent.sessions.records("s")}


def test_hooks_see_the_request_for_a_summary_too():
    seen = []

    class Watch(Hook):
        async def around_model(self, request, context, proceed):
            seen.append(request)
            return await proceed(request)

    model = ScriptedModel(lambda request: "w " * 300, context_window=1000)
    agent = Agent(model, hooks=Watch())
    for _ in range(8):
        agent.run("more", "s")
    assert any(map(is_summary_request, seen)) and seen == model.requests


def test_very_many_results_in_one_turn_give_way_to_notes():
    model = ScriptedModel([[call("read")] * 150, "ok"], context_window=8000)
    Agent(model, tools=tool(lambda: "x" * 1000, name="read")).run("go")
    check_requests(model)


def test_compacting_after_a_hand_off_asks_the_agent_that_has_the_conversation():
    first, second = ScriptedModel([call("transfer_to_billing")]), ScriptedModel(lambda request: "w " * 600)
    agent = Agent(first, name="desk", tools=Agent(second, name="billing").as_handoff())
    for _ in range(4):
        agent.run("more", "s")
    agent.compact("s")
    assert len(first.requests) == 1 and is_summary_request(second.requests[-1])


REQUIREMENTS = "\n".join(f"R{number}: " + "the report must do this, " * 8 for number in range(40))


def long_session(model):
    agent = Agent(ScriptedModel(lambda request: "w " * 900))
    for prompt in [REQUIREMENTS, *["more"] * 19]:
        agent.run(prompt, "s")
    return agent.replace(model=model)


def listing_summariser(request):
    return " ".join(dict.fromkeys(re.findall(r"R\d+:", request.messages[1].content))) or "Nothing."


@pytest.mark.parametrize(("window", "parts"), [(128_000, 1), (None, 1), (2500, 8)])
def test_the_summariser_reads_all_that_was_said_in_parts_if_need_be(window, parts):
    model = ScriptedModel(
        lambda r: listing_summariser(r) if is_summary_request(r) else "ok", context_window=window
    )
    agent = long_session(model)
    agent.compact("s")
    assert len(model.requests) == parts
    agent.run("next", "s")
    assert model.requests[-1].messages[0].content.count(":") == 40
    if window:
        check_requests(model)


def test_a_long_result_does_not_push_the_users_words_out_of_the_summary():
    steps = iter([call("read"), "w " * 4000, "ok"])
    model = ScriptedModel(
        lambda r: listing_summariser(r) if is_summary_request(r) else next(steps), context_window=12_000
    )
    agent = Agent(model, tools=tool(lambda: "x " * 14_000, name="read"))
    agent.run(REQUIREMENTS, "s")
    agent.run("next", "s")
    agent.compact("s")
    summarised = [request.messages[1].content for request in model.requests if is_summary_request(request)]
    assert len(summarised) == 1 and REQUIREMENTS in summarised[0]


@pytest.mark.parametrize("failure", [ModelError("down"), "", AIMessage("R0: half", finish="length")])
def test_without_a_summary_a_run_goes_on_with_an_excerpt(failure):
    model = ScriptedModel(lambda r: failure if is_summary_request(r) else "ok", context_window=8000)
    assert long_session(model).run("next", "s").content == "ok"
    assert "R0: the report" in model.requests[-1].messages[0].content


@pytest.mark.parametrize("filler", ["results", "arguments"])
def test_a_loaded_skill_outlives_clearing_and_summaries(tmp_path, filler):
    rules = "\n".join(f"Rule {number}: never skip it." for number in range(150))
    (tmp_path / "audit").mkdir()
    (tmp_path / "audit" / "SKILL.md").write_text(f"---\nname: audit\ndescription: Audits.\n---\n{rules}")
    said = "w " * 1000 if filler == "arguments" else ""
    steps = iter(
        [call("load_skill", name="audit"), *(call("read", n=n, note=said) for n in range(12)), "ok", "ok"]
    )
    model = ScriptedModel(lambda r: "Gist." if is_summary_request(r) else next(steps), context_window=4000)
    agent = Agent(model, tools=[SkillTools(tmp_path), tool(lambda n, note: f"{n} " * 1000, name="read")])
    agent.run("go", "s")
    agent.compact("s")
    agent.run("more", "s")
    check_requests(model)
    assert filler == "results" or any(map(is_summary_request, model.requests))
    for request in model.requests[1:]:
        assert (
            is_summary_request(request) or sum(rules in message.content for message in request.messages) == 1
        )


@pytest.mark.parametrize("failure", [ModelError("down"), ""])
def test_a_failed_summary_on_request_changes_nothing(failure):
    agent = long_session(ScriptedModel(lambda request: failure))
    before = agent.sessions.records("s")
    with pytest.raises(ModelError, match="as it was"):
        agent.compact("s")
    assert agent.sessions.records("s") == before
