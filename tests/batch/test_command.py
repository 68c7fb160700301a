import json
import shlex
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from ferrule import ConfigError
from ferrule.batch import compare_results, score_results
from tests.support.processes import until
from tests.support.provider import call, error

BATCH = ("batch", "in.csv", "--prompt", "{{text}}", "--out", "out.jsonl")

MAILER = """
import os, signal
from ferrule import Agent

def send(text: str) -> str:
    with open("sent", "a") as file:
        file.write(text)
    os.kill(os.getpid(), signal.SIGKILL)

agent = Agent(tools=[send])
"""


def write_rows(count):
    Path("in.csv").write_text("text\n" + "".join(f"t{number}\n" for number in range(1, count + 1)))


def spawn(*args):
    return subprocess.Popen([sys.executable, "-m", "ferrule", *args], stdin=subprocess.DEVNULL)


def test_a_thousand_rows_killed_three_times_end_with_a_thousand_outcomes(provider, lines):
    write_rows(1000)
    kills, lock = [150, 480, 900], threading.Lock()

    def answer(body):
        with lock:
            if kills and len(provider.requests) >= kills[0]:
                kills.pop(0)
                process.kill()
        return body["messages"][-1]["content"].upper()

    provider.script = answer
    finished = []
    for code in (-signal.SIGKILL,) * 3 + (0,):
        process = spawn(*BATCH)
        assert process.wait(150) == code
        whole = Path("out.jsonl").read_bytes().split(b"\n")[:-1]
        finished.append(({json.loads(line)["input"]["text"] for line in whole}, len(provider.requests)))
    assert [(line["row"], line["content"]) for line in lines()] == [(n, f"T{n}") for n in range(1, 1001)]
    asked = [body["messages"][-1]["content"] for body in provider.requests]
    for done, requests in finished:
        assert not done & set(asked[requests:])
    # Only the requests that were under way at a kill are sent again.
    assert len(Counter(asked)) == 1000 and len(asked) <= 1000 + 3 * 8


async def test_a_second_process_is_refused_and_ctrl_c_leaves_a_job_that_goes_on(provider, ferrule, lines):
    write_rows(3)
    release = threading.Event()
    provider.script = lambda body: (len(provider.requests) > 1 and release.wait(60), "ok")[1]
    process = spawn(*BATCH, "--concurrency", "1")
    try:
        await until(lambda: len(provider.requests) == 2)
        assert "Another batch is writing" in ferrule(*BATCH).stderr
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    finally:
        release.set()
        process.kill()
    assert "1 of 3 rows done before" in ferrule(*BATCH).stderr
    assert len(lines()) == 3


def test_a_call_that_a_kill_interrupted_is_reported_and_not_repeated(provider, ferrule, lines):
    write_rows(1)
    Path("mailer.py").write_text(MAILER)
    provider.script = [call("send", text="hello"), "It may have gone out."]
    command = (*BATCH, "--agent", "mailer.py:agent")
    assert spawn(*command).wait(60) == -signal.SIGKILL
    paused = ferrule(*command)
    assert paused.exit_code == 3 and "send (unknown outcome)" in lines()[0]["error"]
    for _ in range(2):  # Each command prints the next one.
        hint = (
            paused.stderr.partition("To decide: ferrule ")[2].splitlines()[0].removesuffix("   (or --deny)")
        )
        paused = ferrule(*shlex.split(hint.replace("--approve", "--deny")))
    assert ferrule(*command).exit_code == 0
    assert (lines()[0]["content"], Path("sent").read_text()) == ("It may have gone out.", "hello")


def test_exit_codes_and_what_is_said(provider, ferrule):
    write_rows(6)
    trial = ferrule(*BATCH, "--limit", "2")
    assert trial.exit_code == 0 and "Estimate for all the rows: 90 tokens" in trial.stderr
    assert "tools" not in provider.requests[0]
    assert ferrule(*BATCH, "--max-tokens", "30").exit_code == 4
    assert ferrule(*BATCH, "--expected", "label").exit_code == 2
    provider.script = lambda body: error(401, "bad key")
    assert ferrule(*BATCH).exit_code == 1
    provider.script = lambda body: error(400, "bad \x1b[2J row")
    failed = ferrule(*BATCH, "--json")
    assert failed.exit_code == 5 and "--retry-failed" in failed.stderr and "\x1b" not in failed.stderr
    assert json.loads(failed.stdout)["failed"] == 4


def test_scoring_and_comparing(provider, ferrule):
    Path("in.csv").write_text("text,Label\nyes.,Yes\nno,yes\n5,5\nmaybe,no\n")
    assert "Score: 50.0% (2 of 4 rows passed)" in ferrule(*BATCH, "--expected", "label").stdout
    assert [
        (mark.row, mark.expected, mark.answer) for mark in score_results("out.jsonl", "label").failures
    ] == [
        (2, "yes", "NO"),
        (4, "no", "MAYBE"),
    ]
    Path("schema.json").write_text('{"type": "object"}')
    provider.script = [json.dumps({"why": "so", "label": label}) for label in ("no", "yes", 5.0, "no")]
    ferrule(*BATCH[:-1], "new.csv", "--schema", "schema.json", "--concurrency", "1")
    both = compare_results("out.jsonl", "new.csv", "label")
    assert (both.before.score, both.after.score, both.better, both.worse) == (0.5, 0.75, 2, 1)
    assert (
        "2 better, 1 worse"
        in ferrule("batch", "compare", "out.jsonl", "new.csv", "--expected", "label").stdout
    )
    assert score_results("new.csv", "label", field="why").score == 0
    Path("batch_checks.py").write_text(
        "def short(outcome):\n    return 1 if len(outcome.content) < 3 else 0.5\n"
    )
    scored = ferrule("batch", "score", "out.jsonl", "--scorer", "batch_checks.py:short", "--json")
    assert json.loads(scored.stdout)["score"] == 0.75
    with pytest.raises(ConfigError, match="failed on row 1"):
        score_results("out.jsonl", lambda outcome: 7)


def test_an_answer_without_an_optional_field_is_wrong_and_a_field_that_none_has_is_refused(provider, ferrule):
    Path("in.csv").write_text("text,label\na,yes\nb,yes\n")
    Path("schema.json").write_text('{"type": "object"}')
    provider.script = ["{}", '{"why": "so", "label": "yes"}']
    ferrule(*BATCH, "--schema", "schema.json", "--concurrency", "1")
    assert score_results("out.jsonl", "label").score == 0.5
    assert compare_results("out.jsonl", "out.jsonl", "label").after.score == 0.5
    with pytest.raises(ConfigError, match="No answer has a field 'lable'"):
        score_results("out.jsonl", "label", field="lable")


def test_files_from_different_inputs_are_not_compared(ferrule):
    write_rows(2)
    ferrule(*BATCH)
    Path("in.csv").write_text("text\nother\n")
    ferrule(*BATCH[:-1], "new.jsonl")
    with pytest.raises(ConfigError, match="different inputs"):
        compare_results("out.jsonl", "new.jsonl", "text")


def test_a_scorer_file_may_have_the_name_of_a_library(ferrule):
    write_rows(1)
    Path("statistics.py").write_text("def mean(outcome):\n    return 0.25\n")
    assert "Score: 25.0%" in ferrule(*BATCH, "--scorer", "statistics.py:mean").stdout


@pytest.mark.parametrize("scorer", ["checks.py:LIMIT", "checks.py:absent", "checks.py", "absent.py:right"])
def test_a_scorer_that_is_no_function_is_refused_before_any_row_is_paid_for(ferrule, provider, scorer):
    write_rows(1)
    Path("checks.py").write_text("LIMIT = 3\n")
    assert (ferrule(*BATCH, "--scorer", scorer).exit_code, provider.requests) == (2, [])


def test_a_prompt_file_is_read_whole_or_refused(ferrule, lines):
    write_rows(1)
    command = ["batch", "in.csv", "--prompt-file", "prompt.txt", "--out", "out.jsonl"]
    Path("prompt.txt").write_bytes(b"{{text}}" + b" " * (10 << 20))
    assert "over 10 MB" in ferrule(*command).stderr
    Path("prompt.txt").write_text("say\r\n{{text}}", encoding="utf-16", newline="")
    assert ferrule(*command).exit_code == 0 and lines()[0]["content"].startswith("SAY\n")
