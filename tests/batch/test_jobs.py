import asyncio
import csv
import itertools
import sqlite3
import threading
from dataclasses import dataclass
from pathlib import Path

import openpyxl
import pytest

from ferrule import Agent, ConfigError, FerruleError, LimitReached, ModelError, SessionBusy, tool
from ferrule.batch import arun_batch, pace, read_results, run_batch, runner
from tests.support.postgres import new_postgres_database, postgres_url  # noqa: F401
from tests.support.processes import until
from tests.support.provider import Raw, call, error


def rows(count):
    return ({"text": f"t{number}"} for number in range(1, count + 1))


def asked(body):
    return next(message["content"] for message in body["messages"] if message["role"] == "user")


@pytest.fixture
def run(provider):
    def run(given, agent=None, prompt="{{text}}", out="out.jsonl", **options):
        agent = agent or Agent(provider.model("gpt-4o-mini", max_retries=0))
        return run_batch(
            agent, rows(given) if isinstance(given, int) else given, prompt=prompt, out=out, **options
        )

    return run


def test_the_output_is_in_input_order_and_nothing_else_is_left(run, provider, lines, tmp_path):
    others_done = threading.Event()
    provider.script = lambda body: (asked(body) == "t1" and others_done.wait(60), asked(body).upper())[1]
    progress = run(20, on_progress=lambda now: now.completed == 19 and others_done.set())
    assert [(line["row"], line["content"]) for line in lines()] == [(n, f"T{n}") for n in range(1, 21)]
    assert list(lines()[0].items())[:5] == [
        *{"row": 1, "input": {"text": "t1"}, "content": "T1", "output": None, "error": None}.items()
    ]
    assert (progress.completed, progress.tokens) == (20, 300)
    assert [path.name for path in tmp_path.iterdir()] == ["out.jsonl"]
    assert (run(20).tokens, len(provider.requests)) == (300, 20)


def test_rows_may_come_from_the_callers_own_cursor(run, lines):
    connection = sqlite3.connect(":memory:")
    run({"text": text} for (text,) in connection.execute("SELECT 'a' UNION SELECT 'b'"))
    connection.close()
    assert [line["content"] for line in lines()] == ["A", "B"]


def test_a_trial_estimates_the_cost_and_the_full_job_goes_on_from_it(run, provider):
    trial = run(40, limit=4)
    assert (trial.completed, trial.remaining) == (4, 36)
    assert run(40).cost == pytest.approx(trial.estimated_cost)
    assert trial.estimated_cost > 0
    assert len(provider.requests) == 40


@pytest.mark.parametrize("kept", [0, 3, 30, -1])
def test_a_line_that_a_kill_tore_is_made_again_without_paying(run, provider, lines, kept):
    run(5, limit=3)
    *whole, last = Path("out.jsonl").read_bytes().splitlines(keepends=True)
    Path("out.jsonl").write_bytes(b"".join(whole) + last[:kept])
    run(5)
    assert [line["row"] for line in lines()] == [1, 2, 3, 4, 5]
    assert len(provider.requests) == 5


def test_failed_rows_are_recorded_and_retried_only_when_asked(run, provider, lines):
    provider.script = lambda body: error(500, "broken") if asked(body) in ("t2", "t4") else "fine"
    assert run(5).failed == run(5).failed == 2
    assert "broken" in lines()[1]["error"]
    provider.script = lambda body: "mended"
    assert run(5, retry_failed=True).completed == 5
    assert [line["content"] for line in lines()] == ["fine", "mended", "fine", "mended", "fine"]
    assert len(provider.requests) == 7


def test_a_retry_repeats_no_tool_call(run, provider):
    sent = []

    def send(text: str) -> str:
        sent.append(text)
        return "sent"

    provider.script = [call("send", text="hi"), error(500, "broken"), "done"]
    agent = Agent(provider.model(max_retries=0), tools=[send])
    assert run(1, agent).failed == 1
    progress = run(1, agent, retry_failed=True)
    assert (progress.completed, progress.tokens, sent) == (1, 30, ["hi"])


def test_a_refusal_is_a_failure_that_can_be_retried(run, provider, lines):
    provider.script = [
        Raw({"choices": [{"message": {"content": ""}, "finish_reason": "content_filter"}]}),
        "ok",
    ]
    assert run(1).failed == 1
    run(1, retry_failed=True)
    assert [line["content"] for line in lines()] == ["ok"]


def test_changes_are_noticed_and_only_changed_rows_are_redone(run, provider, lines):
    run(3)
    before = Path("out.jsonl").read_bytes()
    edited = [{"text": "t1"}, {"text": "other"}, {"text": "t3"}]
    for message, change in {
        "The prompt changed": {"prompt": "Say {{text}}"},
        "The model changed": {"agent": Agent(provider.model("another"))},
        "The model's settings changed": {"agent": Agent(provider.model("gpt-4o-mini", temperature=1))},
        "The schema changed": {"agent": Agent(provider.model("gpt-4o-mini"), output_schema=int)},
        "instructions or tools changed": {
            "agent": Agent(provider.model("gpt-4o-mini"), instructions="Be brief.")
        },
        "since row 2 was answered, first in 'text'": {"given": edited},
        "no longer has a row 3": {"given": 2},
    }.items():
        with pytest.raises(ConfigError, match=message):
            run(**{"given": 3, **change})
    assert Path("out.jsonl").read_bytes() == before
    run([*edited, {"text": "added"}], redo_changed=True)
    assert [line["content"] for line in lines()] == ["T1", "OTHER", "T3", "ADDED"]
    assert len(provider.requests) == 5


def test_deleting_the_output_starts_afresh_even_in_a_shared_store(run, provider):
    agent = Agent(provider.model(), store="shared.db")
    run(3, agent, limit=2)
    Path("out.jsonl").unlink()
    assert run(3, agent).tokens == 45
    assert len(provider.requests) == len(agent.sessions.list()) == 5


def test_sessions_in_postgres_make_up_for_lost_lines(run, provider, lines, postgres_url):  # noqa: F811
    agent = Agent(provider.model(), store=postgres_url)
    run(30, agent, limit=20)
    Path("out.jsonl").write_text("")
    run(30, agent)
    assert len(lines()) == len(provider.requests) == 30


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
@pytest.mark.parametrize("text", ["my notes", '{"row": 1}\n', '{"row": 1}', "a,b\n1,2\n"])
def test_a_file_that_is_not_ours_is_left_alone(run, tmp_path, name, text):
    Path(name).write_text(text)
    with pytest.raises(ConfigError, match="left as it is"):
        run(2, out=name, redo_changed=True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, text)]


def test_the_input_is_never_the_output(run):
    run(2)
    Path("link.jsonl").symlink_to("out.jsonl")
    with pytest.raises(ConfigError, match="both the input and the output"):
        run("link.jsonl", prompt="{{content}}")


def test_a_newer_format_is_refused(run):
    run(1)
    Path("out.jsonl").write_text(Path("out.jsonl").read_text().replace('"v":1', '"v":2'))
    with pytest.raises(ConfigError, match="newer Ferrule"):
        run(1)


async def test_one_job_at_a_time_has_an_output_and_cancelling_frees_it(provider, lines):
    release = threading.Event()
    provider.script = lambda body: (release.wait(60), "ok")[1]

    def start():
        return arun_batch(Agent(provider.model()), rows(3), prompt="{{text}}", out="out.jsonl")

    first = asyncio.create_task(start())
    await until(lambda: len(provider.requests) == 3)
    with pytest.raises(SessionBusy, match="Another batch"):
        await start()
    first.cancel()
    await asyncio.wait([first])
    release.set()
    assert (await start()).completed == len(lines()) == 3


@pytest.mark.parametrize("budget", [{"max_tokens": 60}, {"max_cost": 0.000017}])
def test_the_budget_holds_across_restarts(run, provider, budget):
    for _ in range(3):
        with pytest.raises(LimitReached, match="Raise the budget"):
            run(10, concurrency=1, **budget)
        assert len(provider.requests) == 4
    assert (run(10).completed, len(provider.requests)) == (10, 10)


def test_the_budget_counts_delegates_and_rows_that_have_no_line_yet(run, provider, lines):
    provider.script = [call("helper", task="look"), "found", "done"]
    agent = Agent(provider.model(), tools=[Agent(provider.model(), name="helper").as_tool()])
    for budget, requests in ((15, 1), (15, 1), (30, 2), (30, 2)):
        with pytest.raises(LimitReached):
            run(1, agent, max_tokens=budget)
        assert (lines(), len(provider.requests)) == ([], requests)
    assert run(1, agent).tokens == 45


def test_a_budget_of_cost_needs_a_price(run, provider):
    with pytest.raises(ConfigError, match="price is unknown"):
        run(50, Agent(provider.model()), max_cost=1, concurrency=1)
    assert len(provider.requests) == 1


@pytest.mark.parametrize("retries", [0, 2])
def test_429_lowers_the_concurrency_and_fails_no_row(run, provider, monkeypatch, retries):
    monkeypatch.setattr(runner, "RATE_LIMIT_WAITS", [0.001] * 11)
    wave, count, seen = threading.Barrier(8), itertools.count(), []

    def answer(body):
        return (wave.wait(60), error(429, "slow down"))[1] if next(count) < 8 else "ok"

    provider.script = answer
    agent = Agent(provider.model(max_retries=retries))
    assert run(60, agent, on_progress=lambda now: seen.append(now.concurrency)).completed == 60
    assert min(seen) in (4, 5) and seen[-1] == 8  # Halved once for the whole wave, and then regained.


def test_endless_429s_stop_the_job_and_record_nothing(run, provider, monkeypatch, lines):
    monkeypatch.setattr(runner, "RATE_LIMIT_WAITS", [0.001] * 2)
    provider.script = lambda body: error(429, "slow down")
    with pytest.raises(ModelError, match="slow down"):
        run(100)
    assert lines() == []


def test_one_rate_covers_all_rows_and_the_models_own_retries(run, provider, monkeypatch):
    class Clock:
        now = 0.0
        Lock, Event = asyncio.Lock, asyncio.Event

        def monotonic(self):
            return self.now

        async def sleep(self, seconds):
            self.now += seconds

    clock = Clock()
    monkeypatch.setattr(pace, "time", clock)
    monkeypatch.setattr(pace, "asyncio", clock)
    provider.script = [error(500, "once"), *["ok"] * 10]
    run(10, Agent(provider.model()), rate=30)
    assert clock.now == 20


@pytest.mark.parametrize(
    ("reply", "most"),
    [
        (error(401, "bad key"), 8),
        (error(404, "no such model"), 8),
        (error(429, "pay up", code="insufficient_quota"), 8),
        (error(503, "down"), 30),
        (Raw("{", hang_up=True), 30),
    ],
)
def test_what_would_fail_every_row_stops_the_job_and_records_nothing(run, provider, lines, reply, most):
    provider.script = lambda body: reply
    for count in (3, 500):
        provider.requests.clear()
        with pytest.raises(FerruleError):
            run(count)
        assert lines() == []
        assert len(provider.requests) <= most


def test_requests_that_are_all_bad_stop_a_new_job_but_not_one_that_works(run, provider):
    provider.script = lambda body: "ok" if asked(body) == "t21" else error(400, "bad request")
    with pytest.raises(FerruleError, match=r"20 rows in a row.*bad request"):
        run(70, concurrency=1)
    assert run(70, concurrency=1).failed == 69


def test_one_rows_lost_connection_is_its_own_failure(run, provider, lines):
    provider.script = lambda body: Raw("{", hang_up=True) if asked(body) in ("t1", "t3") else "ok"
    run(3, concurrency=1)
    assert [line["status"] for line in lines()] == ["failed", "completed", "failed"]


def test_a_paused_row_waits_for_its_decision(run, provider, lines):
    paid = []

    @tool(approval=True)
    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    provider.script = [call("pay", amount=5), "done"]
    agent = Agent(provider.model(), tools=[pay], store="shared.db")
    assert run(1, agent).paused == run(1, agent, retry_failed=True).paused == 1
    (line,) = lines()
    assert line["session"] in line["error"] and paid == []
    agent.resume(line["session"], {agent.sessions.pending(line["session"])[0].id: True})
    run(1, agent)
    assert ([line["content"] for line in lines()], paid) == (["done"], [5])


def test_csv_output_holds_no_formula_and_can_be_continued(run, provider):
    @dataclass
    class Verdict:
        label: str

    provider.script = lambda body: '{"label": "@좋아요"}'
    agent = Agent(provider.model(), output_schema=Verdict)
    given = [{"text": text, "=head": "-5", "error": "mine"} for text in ("=1+1", " +cmd", "\t-2+3")]
    run(given, agent, out="out.csv", limit=1)
    run(given, agent, out="out.csv")
    data = Path("out.csv").read_bytes()
    assert data.startswith(b"\xef\xbb\xbf")
    table = list(csv.DictReader(data.decode("utf-8-sig").splitlines()))
    assert [row["text"] for row in table] == ["'=1+1", "' +cmd", "'\t-2+3"]
    assert [table[0][key] for key in ("'=head", "input.error", "output.label", "error")] == [
        "-5",
        "mine",
        "'@좋아요",
        "",
    ]
    assert [outcome.input for outcome in read_results("out.csv")] == given
    Path("out.csv").write_bytes(data + b"my own note")
    with pytest.raises(ConfigError, match="edited"):
        run(given, agent, out="out.csv")
    Path("out.csv").write_bytes(b"")
    run(given, agent, out="out.csv")
    assert (Path("out.csv").read_bytes(), len(provider.requests)) == (data, 3)


@pytest.mark.parametrize(
    "options",
    [
        {"concurrency": 0},
        {"limit": True},
        {"concurrency": 10**6},
        {"rate": float("nan")},
        {"limt": 1},
        {"out": "a.xls"},
        {"out": "."},
    ],
)
def test_bad_options_are_refused(run, options):
    with pytest.raises(ConfigError):
        run(1, **options)


def finished(text, reason):
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    return Raw({"choices": [{"message": {"content": text}, "finish_reason": reason}], "usage": usage})


@pytest.mark.parametrize(("text", "reason"), [("It is po", "length"), ("", "length"), (" ", "stop")])
def test_a_cut_off_or_empty_answer_fails_and_its_retry_repeats_no_call(run, provider, lines, text, reason):
    sent = []

    def send() -> str:
        sent.append(1)
        return "sent"

    provider.script = lambda body: finished(text, reason) if len(body["messages"]) > 1 else call("send")
    assert run(1, Agent(provider.model(max_retries=0, max_tokens=5), tools=[send])).failed == 1
    assert lines()[0]["error"]
    provider.script = lambda body: "whole"
    assert run(1, Agent(provider.model(max_tokens=500), tools=[send]), retry_failed=True).completed == 1
    assert (lines()[0]["content"], sent) == ("whole", [1])


def test_a_job_whose_every_answer_is_cut_off_stops_early(run, provider):
    provider.script = lambda body: finished("It is po", "length")
    with pytest.raises(FerruleError, match=r"20 rows in a row.*cut off"):
        run(500, concurrency=1)


def test_a_trial_of_a_new_prompt_loses_no_paid_answer(run, provider, lines):
    full = run(30)
    before = lines()
    trial = run(30, prompt="say {{text}}", limit=2, redo_changed=True)
    assert (trial.completed, trial.outdated, trial.estimated_tokens) == (2, 28, full.tokens)
    assert trial.estimated_cost == pytest.approx(full.cost)
    assert lines()[2:] == before[2:] and lines()[0]["content"] == "SAY T1"
    assert run(30).completed == 30
    assert (lines(), len(provider.requests)) == (before, 32)
    run(30, prompt="say {{text}}", redo_changed=True)
    run(30)
    assert (lines(), len(provider.requests)) == (before, 60)


def test_a_redo_that_stops_at_once_loses_nothing_either(run, provider, lines):
    run(5)
    before, provider.script = lines(), lambda body: error(401, "bad key")
    with pytest.raises(ModelError):
        run(5, prompt="say {{text}}", redo_changed=True)
    assert (run(5).completed, lines()) == (5, before)


def test_rows_that_move_or_change_in_an_unused_column_are_not_paid_for_again(run, provider, lines, tmp_path):
    run([{"text": text, "label": "x"} for text in "abb"], concurrency=1)
    run([{"text": text, "label": "y"} for text in "abb"])
    assert [line["input"]["label"] for line in lines()] == ["y"] * 3
    run([{"text": text} for text in "cbbba"], redo_changed=True)
    assert [(line["row"], line["content"]) for line in lines()] == list(enumerate("CBBBA", 1))
    assert sorted(map(asked, provider.requests[3:])) == ["b", "c"]
    assert [path.name for path in tmp_path.iterdir()] == ["out.jsonl"]


def test_a_changed_temperature_resumes_no_old_session(run, provider, lines):
    run(2, Agent(provider.model(temperature=0)), limit=1)
    provider.script = ["warmer"]
    run(2, Agent(provider.model(temperature=1)), limit=1, redo_changed=True)
    run(2, Agent(provider.model(temperature=1.0, timeout=5)), limit=1)
    assert [line["content"] for line in lines()] == ["warmer"]


def test_a_line_has_the_calls_of_the_agent_and_its_delegates_in_order(run, provider, lines):
    def look(item: str) -> str:
        return "there"

    provider.script = [[call("helper", task="go"), call("absent")], call("look", item="x"), "found", "done"]
    run(1, Agent(provider.model(), tools=[Agent(provider.model(), name="helper", tools=[look]).as_tool()]))
    assert [list(made.values()) for made in lines()[0]["calls"]] == [
        ["helper", {"task": "go"}, True, False],
        ["look", {"item": "x"}, True, False],
        ["absent", {}, False, True],
    ]
    assert lines()[0]["seconds"] > 0


def test_rows_carry_their_own_user_deps_and_earlier_turns(run, provider, lines):
    agent = Agent(provider.model(), instructions=lambda context: f"{context.user} {context.deps}")
    provider.script = lambda body: " | ".join(message["content"] for message in body["messages"])
    given = [{"text": "b", "Who": "mina", "shop": '{"n": 1}', "before": '[{"user": "a", "assistant": "A"}]'}]
    columns = {"user_column": "who", "deps_column": "shop", "history_column": "before"}
    run([*given, {"text": "c", "before": "[oops"}], agent, **columns)
    assert lines()[0]["content"] == "mina {'n': 1} | a | A | b" and "not valid JSON" in lines()[1]["error"]
    with pytest.raises(ConfigError, match="user_column names 'hwo'"):
        run(given, agent, out="other.jsonl", user_column="hwo")


def test_xlsx_output_keeps_text_as_text_and_can_be_continued(run, provider):
    given = [{"text": text} for text in ("=1+1", "007", "#N/A", "bell\a", "x" * 40_000)]
    run(given, out="out.xlsx", limit=2)
    run(given, out="out.xlsx")
    header, *cells = openpyxl.load_workbook("out.xlsx").active.iter_rows()
    assert [cell.value for cell in header] == ["row", "text", "content", "output", "error"]
    assert [(row[0].value, row[1].value) for row in cells[:4]] == [
        *enumerate(["=1+1", "007", "#N/A", "bell\ufffd"], 1)
    ]
    assert {cell.data_type for row in cells for cell in row[1:3]} == {"s"}
    assert "characters omitted" in cells[4][2].value
    assert [outcome.input for outcome in read_results("out.xlsx")] == given
    assert len(provider.requests) == 5
