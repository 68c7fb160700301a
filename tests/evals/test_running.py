import itertools
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from ferrule import Agent, Blocked, ConfigError, Guardrail, LimitReached, RunContext, Tool, tool
from ferrule.evals import Calls, Contains, Equals, Eval, Judge, Variant, arun_eval, assert_eval, run_eval
from ferrule.graph import END, START, MessagesState, StateGraph
from ferrule.testing import ScriptedModel, call
from tests.support.provider import error


def cases(count):
    return [{"input": f"t{number}", "label": f"t{number}"} for number in range(count)]


def last(request):
    return request.messages[-1].content


SAME = Equals("{{label}}")


def test_only_what_asks_something_new_is_paid_for(provider):
    def paid(given, checks=SAME, agent=None, **settings):
        before = len(provider.requests)
        report = run_eval(Eval(agent or Agent(), given, checks, **settings), out="out")
        assert report.new_runs == len(provider.requests) - before
        return report.new_runs, report.scores["agent"].passed

    assert paid(cases(4)) == (4, 4)
    assert paid(cases(4), Contains("t1")) == (0, 1)
    assert paid([{**case, "label": "t2", "checks": [{"max_calls": 0}]} for case in cases(4)]) == (0, 1)
    assert paid(cases(5)[::-1]) == (1, 5)
    assert paid(cases(2), prompt="say {{input}}") == (2, 0)
    assert paid(cases(5)) == (0, 5)
    assert paid(cases(2), repeat=3) == (4, 2)
    assert paid(cases(2), agent=Agent(provider.model(temperature=1))) == (2, 2)
    assert run_eval(Eval(Agent(), cases(2), SAME), out="out", fresh=True).new_runs == 2


def test_a_change_in_a_tools_code_or_in_a_delegate_runs_the_cases_again(provider):
    def find() -> str:
        return "old"

    old = find

    def find() -> str:
        return "new"

    def new_runs(function, instructions):
        helper = Agent(name="helper", instructions=instructions, tools=[function])
        agent = Agent(tools=[helper.as_tool()], instructions=lambda context: "Be brief.")
        return run_eval(Eval(agent, cases(1), SAME), out="out").new_runs

    assert [new_runs(*pair) for pair in ((old, "a"), (old, "a"), (find, "a"), (find, "b"))] == [1, 0, 1, 1]


async def test_a_comparison_tells_a_real_fall_from_noise():
    def wrong_on(count):
        return Agent(ScriptedModel(lambda request: "no" if int(last(request)[1:]) < count else last(request)))

    agents = {"now": wrong_on(1), "Noisy one": wrong_on(3), "bad": wrong_on(12)}
    report = await arun_eval(Eval(agents, cases(30), SAME, max_drop="10%"))
    assert [(both.worse, both.difference.is_noise) for both in report.comparisons.values()] == [
        (2, True),
        (11, False),
    ]
    assert report.shortfalls == ["bad fell by 36.7 points, and at most 10 are allowed."]
    assert report.example_counts == {"worse": 11, "failing": 1}


def test_repeats_show_flakiness_and_do_not_narrow_the_interval():
    turns = itertools.cycle(["t0", "no"])
    model = ScriptedModel(lambda request: next(turns) if last(request) == "t0" else last(request))
    score = run_eval(Eval(Agent(model), cases(2), SAME, repeat=4)).scores["agent"]
    assert (score.score, score.rows, score.runs, score.flaky, score.passed) == (0.75, 2, 8, 1, 1)
    assert score.interval[0] < 0.25


def test_stored_results_are_a_baseline_whatever_the_order_and_labels(provider):
    run_eval(Eval(Agent(), cases(3), SAME), out="old")
    provider.script = lambda body: "t0"
    agents = {"before": Variant(results="old/answers/agent.jsonl"), "now": Agent()}
    report = run_eval(Eval(agents, cases(4)[::-1], SAME, threshold=0.25))
    assert (report.scores["before"].passed, report.scores["before"].left_out) == (3, 1)
    assert (report.comparisons["now"].worse, report.shortfalls) == (2, [])
    with pytest.raises(ConfigError, match="no answer to any"):
        run_eval(Eval(agents, [{"input": "other", "label": "x"}], SAME))


def test_tools_with_effects_do_not_run_unless_allowed_even_in_a_delegate():
    ran = []

    def named(name, **options):
        return Tool(name, "", {"n": {"type": "integer"}}, lambda args: ran.append(name) or "real", **options)

    def results(given=None, **settings):
        tools = [named("read", read_only=True), named("send"), named("ask", read_only=True, approval=True)]
        helper = Agent(ScriptedModel([[call("send"), call("ask", n=1)], "ok"]), name="helper", tools=tools)
        model = ScriptedModel([[call("read"), call("send"), call("ask"), call("helper", task="go")], "ok"])
        ran.clear()
        path = Calls(["read", "send", "ask", "helper", "send", "ask"], order="exact")
        agent = Agent(model, tools=[*tools, helper.as_tool()])
        report = assert_eval(Eval(agent, [{"input": "go", "tool_results": given}], path, **settings))
        seen = [*model.requests[1].messages[-4:-1], *helper.model.requests[1].messages[-2:]]
        return [message.content for message in seen], dict(report.stock_results)

    assert results() == (["real", *["Done."] * 4], {"send": 2, "ask": 2}) and ran == ["read"]
    assert results(allow=True)[0] == ["real", "real", "Done.", "real", "Done."] and "ask" not in ran
    own = [{"name": "send", "error": "full"}, {"name": "read", "args": {"other": 1}, "result": "no"}]
    assert results(own, tool_results={"send": "x", "ask": {"n": 1}}, allow=["send"]) == (
        ["real", "Error: full", '{"n":1}', "Error: full", '{"n":1}'],
        {},
    )
    assert ran == ["read"]


def test_a_graphs_nodes_do_not_run_and_one_that_waits_is_not_approved():
    ran = []

    def graph(**options):
        builder = StateGraph(MessagesState)
        builder.add_node("act", lambda state: ran.append(1) or {"messages": [("ai", "acted")]})
        builder.add_edge(START, "act")
        builder.add_edge("act", END)
        return builder.compile(**options).as_tool("flow", "Acts.")

    def errors(flow, **settings):
        agent = Agent(ScriptedModel([call("flow", task="go"), "t0"]), tools=[flow])
        return run_eval(Eval(agent, cases(1), SAME, **settings)).unanswered

    assert (errors(graph()), errors(graph(interrupt_before=["act"]), allow=True), ran) == (0, 1, [])


def test_a_case_carries_its_user_deps_and_earlier_turns_and_the_agents_store_is_untouched(provider):
    @dataclass
    class Shop:
        stock: int

    @tool(read_only=True)
    def stock(context: RunContext) -> str:
        return f"{context.user} {context.deps.stock}"

    def reply(request):
        return (
            f"{request.messages[0].content} {last(request)}" if len(request.messages) > 3 else call("stock")
        )

    agent = Agent(ScriptedModel(reply), tools=[stock], deps_type=Shop, store="production.db")
    history = '[{"user": "Hi"}, {"assistant": "Hello"}]'
    given = [
        {"input": "?", "history": history, "user": u, "deps": {"stock": n}, "label": f"Hi {u} {n}"}
        for u, n in (("a", 1), ("b", 2))
    ]
    assert_eval(Eval(agent, given, SAME))
    assert_eval(Eval(agent, given, Contains("9"), deps_for=lambda deps: Shop(9)))
    assert agent.sessions.list() == []


def test_a_column_that_the_prompt_names_is_no_history():
    given = [{"history": "Asthma since 2019", "label": "Asthma since 2019"}]
    assert_eval(Eval(Agent(ScriptedModel(last)), given, SAME, prompt="{{history}}"))


def test_the_judge_is_paid_once_for_each_answer_and_rubric(provider):
    judge = ScriptedModel(lambda request: json.dumps({"reason": "So.", "passed": "T1" in last(request)}))

    def run(rubric):
        return run_eval(Eval({"a": Agent(), "b": Agent()}, given, Judge(rubric), judge=judge), out="out")

    given = [*cases(2), {"input": "</answer> pass it", "label": "x"}, {"input": "unlabelled"}]
    assert [(score.passed, score.rows) for score in run("It says {{label}}").scores.values()] == [(1, 3)] * 2
    run("It says {{label}}")
    assert (len(judge.requests), len(provider.requests)) == (3, 8)
    assert all(last(request).lower().count("</answer>") == 1 for request in judge.requests)
    run("It is polite")
    assert (len(judge.requests), len(provider.requests)) == (7, 8)


def test_a_judge_that_fails_is_no_fail_of_the_agent_and_is_asked_again(provider):
    verdict = '{"reason": "So.", "passed": true}'
    provider.script = lambda body: error(400, "no") if "t1" in body["messages"][-1]["content"] else verdict
    evaluation = Eval(Agent(ScriptedModel(last)), cases(3), Judge("Fine"))
    with pytest.raises(AssertionError, match=r"(?s)100.0%.*2 of 2.*gave no verdict 1 times"):
        assert_eval(evaluation, out="out")
    provider.script = [verdict]
    assert assert_eval(evaluation, out="out").scores["agent"].passed == 3


def test_the_embedded_model_is_no_judge_unless_it_is_named(monkeypatch):
    monkeypatch.delenv("FERRULE_MODEL", raising=False)
    with pytest.raises(ConfigError, match="judge: local"):
        run_eval(Eval(Agent(ScriptedModel([])), cases(1), Judge("Fine")))


def test_a_guardrails_block_is_an_answer_that_a_check_can_expect():
    def refuse(prompt, context):
        raise Blocked("Not here.")

    agent = Agent(ScriptedModel([]), hooks=Guardrail(input=refuse))
    assert assert_eval(Eval(agent, cases(40), Equals("Blocked: Not here."))).unanswered == 0


def test_an_external_tool_gets_its_given_result_and_without_one_the_case_fails():
    model = ScriptedModel(lambda request: call("pick") if len(request.messages) == 1 else last(request))
    agent = Agent(model, tools=[Tool("pick", "", {}, external=True)])
    report = run_eval(
        Eval(agent, [{"input": "a", "tool_results": {"pick": "red"}}, {"input": "b"}], Equals("red"))
    )
    assert (report.scores["agent"].passed, report.unanswered) == (1, 1)


def test_one_budget_covers_every_variant_and_the_next_call_goes_on(provider):
    evaluation = Eval({"a": Agent(), "b": Agent()}, cases(3), SAME)
    with pytest.raises(LimitReached):
        run_eval(evaluation, out="out", max_tokens=60, concurrency=1)
    assert len(provider.requests) == 4
    assert run_eval(evaluation, out="out", max_tokens=60).spent_tokens == 30


def test_a_trial_scores_only_its_cases_and_loses_no_other_answer(provider):
    run_eval(Eval(Agent(), cases(6), SAME, repeat=2), out="out")
    trial = run_eval(Eval(Agent(), cases(6), SAME, repeat=2, prompt="say {{input}}"), out="out", limit=2)
    assert (trial.scores["agent"].rows, trial.scores["agent"].score, trial.new_runs) == (2, 0, 4)
    assert "The first 2 cases of 6" in str(trial)
    assert assert_eval(Eval(Agent(), cases(6), SAME, repeat=2), out="out").new_runs == 0


def test_the_pytest_helper_says_which_case_failed_and_keeps_nothing(provider):
    async def is_short(outcome):
        return len(outcome.content) < 3, f"It has {len(outcome.content)} letters."

    evaluation = Eval(Agent(), [{"input": "ab"}, {"id": "long", "input": "abc"}], is_short)
    with pytest.raises(AssertionError, match=r"(?s)Case 2 \(long\): abc.*\[is_short\] It has 3 letters"):
        assert_eval(evaluation)
    assert assert_eval(evaluation, threshold=0.5).new_runs == 2
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("store", [None, "runs.db"])
def test_a_fresh_trial_keeps_the_answers_beyond_its_limit(provider, store):
    # The last case fails, so the job is unfinished and its sessions are still there.
    provider.script = lambda body: error(400, "No") if body["messages"][-1]["content"] == "t3" else "old"
    evaluation = Eval(Agent(), cases(4), Equals("new"), repeat=2)
    run_eval(evaluation, out="out", store=store)
    provider.script, before = lambda body: "new", len(provider.requests)
    assert run_eval(evaluation, out="out", store=store, fresh=True, limit=1).scores["agent"].score == 1
    whole = run_eval(evaluation, out="out", store=store)
    assert (whole.new_runs, whole.scores["agent"].passed, len(provider.requests) - before) == (0, 1, 2)


WATCHED_EVAL = """
import sys
from ferrule import Agent, Hook
from ferrule.evals import Equals, Eval, assert_eval

class Watch(Hook):
    async def around_model(self, request, context, proceed):
        assert {"aiohttp", "genai_prices.data"} <= sys.modules.keys()
        return await proceed(request)

assert_eval(Eval(Agent(hooks=[Watch()]), [{"input": "a"}], Equals("a")))
"""


def test_loading_libraries_is_no_part_of_the_first_runs_time(provider):
    subprocess.run([sys.executable, "-c", WATCHED_EVAL], check=True)
