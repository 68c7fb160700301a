import json

import pytest

from ferrule import Agent, ConfigError, tool
from ferrule.evals import Eval, run_eval
from ferrule.testing import ScriptedModel, call


@tool(read_only=True)
def look(order: str, full: bool = False) -> str:
    return "found"


def refund(order: str, amount: float) -> str:
    return "paid"


def passes(check, *replies):
    agent = Agent(ScriptedModel(replies), tools=[look, refund])
    return run_eval(Eval(agent, [{"input": "go", "checks": [check]}])).scores["agent"].score == 1


ORDER = json.dumps({"shop": "Aldi", "total": 12.5, "items": [{"name": "Tea"}], "note": None})


@pytest.mark.parametrize(
    ("check", "right", "wrong"),
    [
        ({"equals": 5}, "**5.0**", "5 or 6"),
        ({"equals": "1.10", "exact": True}, "1.10", "1.1"),
        ({"equals": "{{input}}"}, "{{input}}", "go"),
        ({"contains": ["Refund", "5  days"]}, "Your refund takes 5\ndays.", "Your refund is due."),
        ({"contains": "[1]"}, "As in [1].", "As in 1."),
        ({"excludes": ["sorry", "cannot"]}, "Done.", "I CANNOT."),
        ({"matches": r"^A-\d{3}$"}, "A-123", "a-123"),
        ({"near": 1299.5, "within": 0.1}, "3 items make $1,299.60.", "1,299.61"),
        ({"near": -200, "within": "1%"}, "It is -198", "It is 200"),
        ({"near": "12%"}, "about 12 %", "none"),
        ({"equals": "tea", "field": "items.0.name"}, ORDER, '{"items": []}'),
        (
            {"fields": {"shop": "aldi", "total": {"near": 12, "within": 1}, "note": None}},
            ORDER,
            ORDER.replace("12.5", "14"),
        ),
        ({"fields": {"shop": {"contains": "al"}}}, f"```json\n{ORDER}\n```", "Aldi"),
        ({"max_tokens": 50}, "short", "long " * 100),
    ],
)
def test_a_check_of_the_answer(check, right, wrong):
    assert passes(check, right) and not passes(check, wrong)


A, B, PAY = call("look", order="A"), call("look", order="B", full=True), call("refund", order="A", amount=5)


@pytest.mark.parametrize(
    ("check", "right", "wrong"),
    [
        ({"calls": ["look", "refund"]}, [A, B, PAY], [PAY, A]),
        ({"calls": "look, look"}, [A, PAY, B], [A]),
        ({"calls": [{"refund": {"amount": "5.00"}}]}, [PAY], [call("refund", order="A", amount=50)]),
        ({"calls": ["refund"]}, [PAY], [call("refund", order="A")]),
        ({"calls": ["look", {"name": "look", "args": {"order": "A"}}], "order": "any"}, [A, B], [A, PAY]),
        ({"calls": ["look", "refund"], "order": "exact"}, [A, PAY], [A, B, PAY]),
        ({"calls": []}, [], [A]),
        ({"never_calls": "refund"}, [A], [call("refund")]),
        ({"never_calls": {"look": {"full": True}}}, [A], [B]),
        ({"max_calls": 1}, [A], [A, B]),
    ],
)
def test_a_check_of_the_path(check, right, wrong):
    assert passes(check, *right, "Done.") and not passes(check, *wrong, "Done.")


def test_cost_and_time_are_measured_and_an_unknown_price_does_not_pass(provider):
    checks = [{"max_cost": 1}, {"max_cost": 1e-9}, {"max_seconds": 600}, {"max_seconds": 0}]
    agents = {"priced": Agent(provider.model("gpt-4o-mini")), "unknown": Agent(provider.model())}
    scores = run_eval(Eval(agents, [{"input": "go", "checks": checks}])).scores
    assert [rate.score for rate in scores["priced"].checks.values()] == [1, 0, 1, 0]
    assert scores["unknown"].checks["max_cost"].score == 0


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ({"never_calls": "refunds"}, "Did you mean 'refund'"),
        ({"near": "many"}, "Case 1: near needs a number"),
        ({"matches": "("}, "no regular expression"),
        ({"contains": ""}, "none may be empty"),
        ({"python": "os:abort"}, "cannot name code"),
        ({"calls": [5]}, "is no call"),
    ],
)
def test_a_check_that_could_mislead_is_refused_before_any_request(check, message):
    with pytest.raises(ConfigError, match=message):
        passes(check)
