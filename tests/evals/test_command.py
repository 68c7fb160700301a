import json
import os
import re
import signal
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from ferrule import Agent
from ferrule.agentfile import load_agent
from ferrule.evals import cases_from_sessions
from tests.support.provider import call, error
from tests.support.temporal import ferrule_process, temporal  # noqa: F401

TWO_PROMPTS = """
cases: cases.csv
compare:
  plain: {prompt: "{{text}}"}
  chatty: {prompt: "so {{text}}", instructions: Be chatty.}
checks:
  - equals: "{{label}}"
"""
SHOP = """
from ferrule import Agent, tool

@tool(read_only=True)
def look(order: str) -> str:
    return open("stock").read()

@tool(approval=True)
def refund(order: str) -> str:
    open("refunded", "a").write(order)
    return "refunded " + order

agent = Agent(tools=[look, refund], name="shop")
"""


def write(text, count=4):
    Path("cases.csv").write_text("text,label\n" + "".join(f"t{n},t{n}\n" for n in range(count)))
    Path("e.yaml").write_text(text)


def shop_model(body):
    steps = [call("look", order="A1"), call("refund", order="A1")]
    messages = body["messages"]
    if messages[-1]["role"] == "user":
        return "Hello" if messages[-1]["content"] == "Hi" else steps[0]
    results = [message["content"] for message in messages if message["role"] == "tool"]
    return steps[1] if len(results) == 1 else " and ".join(results)


def test_the_encoding_of_the_cases_can_be_named(ferrule, provider):
    Path("cases.csv").write_bytes("input,label\ntrès,TRÈS\n".encode("mac_roman"))
    Path("e.yaml").write_text('cases: cases.csv\nencoding: mac_roman\nchecks: [{equals: "{{label}}"}]')
    assert ferrule("eval", "e.yaml", "--threshold", "100%").exit_code == 0
    assert provider.requests[0]["messages"][-1]["content"] == "très"


def test_exit_codes_and_the_report(ferrule, provider):
    write(TWO_PROMPTS, 8)
    done = ferrule("eval", "e.yaml")
    assert done.exit_code == 0 and "0 better, 8 worse" in done.stdout and "more than noise" in done.stdout
    codes = {"--threshold=50%": 6, "--max-drop=0": 6, "--only=plian": 2, "--limit=0": 2}
    assert {flag: ferrule("eval", "e.yaml", flag).exit_code for flag in codes} == codes
    assert ferrule("eval", "e.yaml", "--only", "plain", "--threshold", "1").exit_code == 0
    report = json.loads(ferrule("eval", "e.yaml", "--json").stdout)
    assert (report["scores"]["plain"]["score"], report["comparisons"]["chatty"]["worse"]) == (1, 8)
    assert len(Path("e.results/scores.jsonl").read_text().splitlines()) == len(provider.requests) == 16
    assert (
        "100.0%" in ferrule("batch", "score", "e.results/answers/plain.jsonl", "--expected", "label").stdout
    )
    write(TWO_PROMPTS, 9)
    echo, provider.script = provider.script, lambda body: error(400, "bad row")
    assert ferrule("eval", "e.yaml").exit_code == 5
    provider.script = echo
    assert ferrule("eval", "e.yaml", "--retry-failed").exit_code == 0


def test_the_example_runs(ferrule, provider):
    provider.script = lambda body: "Positive."
    example = Path(__file__).parents[2] / "examples/review_eval.yaml"
    assert ferrule("eval", str(example), "--out", "out").stdout.count("6 of 12") == 2


def test_a_kill_costs_only_the_request_under_way(ferrule, provider):
    write(TWO_PROMPTS, 6)
    echo = provider.script
    provider.script = lambda body: (len(provider.requests) == 9 and process.kill(), echo(body))[1]
    process = subprocess.Popen([sys.executable, "-m", "ferrule", "eval", "e.yaml", "--concurrency", "1"])
    assert process.wait(100) == -signal.SIGKILL
    assert "4 new, 8 kept from before" in ferrule("eval", "e.yaml").stdout
    assert len(provider.requests) == 13


def test_text_stays_text_on_the_page_and_in_the_terminal(ferrule, provider):
    attack = "<script>alert(1)</script><img src=x onerror=alert(1)>\x1b[2J"
    case = {
        "id": attack,
        "input": attack,
        "history": [{"user": attack}],
        "checks": [{"equals": "x", "name": attack}],
    }
    Path("e.json").write_text(
        json.dumps({"name": attack, "compare": {attack: {}, "../b": {}}, "cases": [case]})
    )
    shown = ferrule("eval", "e.json").stdout
    tags, parser, page = [], HTMLParser(), Path("e.results/report.html").read_text("utf-8")
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.feed(page)
    assert not {"script", "img", "src", "link"} & set(tags) and "\x1b" not in page + shown
    assert "&lt;SCRIPT&gt;ALERT(1)" in page
    assert len(list(Path("e.results/answers").glob("*.jsonl"))) == 2


def test_paths_start_at_the_file_and_values_stay_as_written(ferrule, provider):
    Path("project").mkdir()
    Path("project/bot.yaml").write_text("instructions: Be brief.\nstore: production.db\n")
    Path("project/own.py").write_text("async def always(outcome):\n    return True\n")
    Path("project/e.yaml").write_text("""
agent: bot.yaml
prompt: "{{input}} {{zip}} {{day}} {{yes}}"
checks: [{python: "own.py:always"}, {contains: 1.10}, {equals: "{{all}}", exact: yes}]
cases:
  - {input: 1.10, zip: 01234, day: 2024-05-01, yes: no, all: 1.10 01234 2024-05-01 NO}
threshold: 100% # All of them.
""")
    assert ferrule("eval", "project/e.yaml").exit_code == 0
    assert provider.requests[0]["messages"][0]["content"] == "Be brief."
    assert not Path("project/production.db").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no cases"),
        ("cases: [a]", "No check applies"),
        ("cases: [a]\nchecks:\n- equal: a", "line 3: There is no check 'equal'. Did you mean 'equals'"),
        ("cases: [a]\nchecks:\n- equals: a\n  contains: b", "line 3: equals and contains are two checks"),
        ("cases: [a]\nchecks:\n- near: 1\n  witin: 2", "line 3: near has no option 'witin'"),
        ("cases: [a]\nchecks:\n- contains: #1", "line 3: contains has no value"),
        ("cases: [a]\nchecks:\n- equals: {{label}}", "line 3: .*in quotes"),
        ("cases: [a]\nchecks:\n- python: absent.py:check", "line 3: Cannot import"),
        ("cases:\n- input: a\n  checks:\n  - contians: a", "line 4: There is no check"),
        ("cases:\n- {input: a, history: Hi, checks: {equals: a}}", "Case 1: Earlier turns must be a list"),
        ("cases:\n- {input: a, checks: {equals: a}}\n- {id: b, inptu: b}", r"Case 2 \(b\): .*input"),
        ("cases: cases.csv\nprompt: '{{text}}'\nchecks: {equals: '{{lable}}'}", "Did you mean 'label'"),
        ("cases: [a]\nthreshold: 90", "line 2: threshold must be a share"),
        ("cases: [a]\nthreshold:", "line 2: threshold has no value"),
        ("cases: [a]\ncompare:\n  short:\n  prompt: '{{input}}'", "line 4: prompt belongs to a variant"),
        ("cases: [a]\nchecks: {equals: a}\nmax_drop: 1%", "nothing to compare"),
        ("cases: [a]\njudge: {id: 'openai:x', api_key: hunter2}", "line 2: api_key holds a key"),
        ("cases:\n- input: Where is order #17?", "line 2: The text is cut off at #"),
        (
            "cases:\n- {input: Good, but slow, label: a}",
            "line 2: input is cut off at a comma, before 'but slow'",
        ),
        ("version: 2\ncases: [a]", "line 1: .*upgrade Ferrule"),
    ],
)
def test_a_mistake_is_named_before_anything_is_paid_for_or_written(ferrule, provider, text, message):
    write(text)
    ended = ferrule("eval", "e.yaml")
    assert ended.exit_code == 2 and re.search(message, ended.stderr), ended.stderr
    assert provider.requests == [] and not Path("e.results").exists()


def test_a_stored_session_becomes_a_test_that_repeats_no_effect(ferrule, provider):
    Path("shop.py").write_text(SHOP)
    Path("stock").write_text("3 left")
    provider.script = shop_model
    agent = load_agent("shop.py:agent", store="live.db")
    agent.run("Hi", session="s", user="mina")
    paused = agent.run("Refund A1", session="s", user="mina")
    agent.resume("s", {paused.pending[0].id: True})
    agent.run("Refund A1", session="waiting")
    command = ("eval", "cases", "--last", "5", "--store", "live.db", "--out", "cases.jsonl")
    made = ferrule(*command)
    assert (
        "waiting#1 is left out: its run is paused" in made.stderr
        and "0 cases added" in ferrule(*command).stderr
    )
    second = json.loads(Path("cases.jsonl").read_text().splitlines()[1])
    assert (second["user"], [turn["content"] for turn in second["history"]]) == ("mina", ["Hi", "Hello"])
    Path("stock").write_text("none left")
    Path("e.yaml").write_text(
        made.stdout.replace("your_agent.yaml", "shop.py:agent") + '  - equals: "{{answer}}"\n'
    )
    provider.script = lambda body: (
        shop_model(body) if "tools" in body else '{"reason": "Same.", "passed": true}'
    )
    assert ferrule("eval", "e.yaml", "--threshold", "1").exit_code == 0
    assert Path("refunded").read_text() == "A1"


def test_a_case_from_a_session_has_the_calls_of_delegates_and_no_turn_that_was_rewound(provider):
    def look(order: str) -> str:
        raise ValueError("gone")

    agent = Agent(tools=[Agent(name="helper", tools=[look]).as_tool()], store="live.db")
    provider.script = ["oops", call("helper", task="go"), call("look", order="A"), "none", "Sorry."]
    agent.run("Taken back", session="s")
    agent.sessions.rewind("s")
    agent.run("Find A", session="s")
    assert cases_from_sessions("live.db", ["s"]) == [
        {
            "id": "s#1",
            "input": "Find A",
            "answer": "Sorry.",
            "calls": [{"name": "helper", "args": {"task": "go"}}, {"name": "look", "args": {"order": "A"}}],
            "tool_results": [{"name": "look", "args": {"order": "A"}, "error": "ValueError: gone"}],
        }
    ]


def test_variants_run_on_a_worker_with_their_stand_ins(temporal, ferrule, provider, tmp_path):  # noqa: F811
    Path("shop.py").write_text(SHOP)
    Path("e.yaml").write_text("""
agent: shop.py:agent
compare: {a: {}, b: {instructions: Be kind.}}
cases: [{input: Refund, tool_results: {look: 7 left}}]
checks: {equals: 7 left and Done.}
""")
    provider.script = shop_model
    shared = [
        "--temporal",
        temporal,
        "--task-queue",
        os.urandom(4).hex(),
        "--store",
        str(tmp_path / "shared.db"),
    ]
    worker = ["eval", "worker", str(tmp_path / "e.yaml"), *shared]
    with ferrule_process(tmp_path / "worker.log", *worker, environment={"OPENAI_API_KEY": "of-the-worker"}):
        ended = ferrule("eval", "e.yaml", "--threshold", "1", *shared)
    assert ended.exit_code == 0, ended.output
    assert {headers["Authorization"] for headers in provider.headers} == {"Bearer of-the-worker"}
    assert provider.requests[-1]["messages"][0]["content"] == "Be kind."
