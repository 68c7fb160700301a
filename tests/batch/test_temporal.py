import os
from pathlib import Path

from tests.support.provider import error
from tests.support.temporal import ferrule_process, temporal  # noqa: F401


def test_rows_run_on_a_worker_under_the_jobs_budget(temporal, provider, ferrule, lines, tmp_path):  # noqa: F811
    Path("in.csv").write_text("text\n" + "".join(f"t{number}\n" for number in range(1, 7)))
    Path("agents.py").write_text("from ferrule import Agent\njudge = Agent(instructions='Judge.')\n")
    shared = [
        "--temporal",
        temporal,
        "--task-queue",
        os.urandom(4).hex(),
        "--store",
        str(tmp_path / "shared.db"),
    ]
    batch = [
        "batch",
        "in.csv",
        "--prompt",
        "{{text}}",
        "--out",
        "out.jsonl",
        "--agent",
        "agents.py:judge",
        *shared,
    ]
    echo = provider.script
    provider.script = lambda body: error(400, "bad row") if echo(body) == "T4" else echo(body)
    # Only the worker has a key, which shows who sent each request.
    worker = ["worker", f"{tmp_path}/agents.py:judge", *shared]
    with ferrule_process(tmp_path / "worker.log", *worker, environment={"OPENAI_API_KEY": "of-the-worker"}):
        assert ferrule(*batch, "--max-tokens", "30", "--concurrency", "1").exit_code == 4
        assert len(lines()) == 2
        assert ferrule(*batch).exit_code == 5
        assert "bad row" in lines()[3]["error"]
        provider.script = echo
        assert ferrule(*batch, "--retry-failed").exit_code == 0
    assert [line["content"] for line in lines()] == [f"T{number}" for number in range(1, 7)]
    assert [headers["Authorization"] for headers in provider.headers] == ["Bearer of-the-worker"] * 7


def test_flags_that_would_not_reach_the_workers_are_refused(ferrule):
    batch = ["batch", "in.csv", "--prompt", "{{text}}", "--out", "out.jsonl", "--temporal", "127.0.0.1:0"]
    refused = ferrule(*batch, "--instructions", "Be brief.")
    assert refused.exit_code == 2 and "--instructions would not change" in refused.stderr
