"""Batches that version 0.1.0 was killed in. `released/record.py` says where each row stood."""

import shutil
from pathlib import Path

import pytest

from ferrule.batch import read_results
from tests.batch.released.record import COMMAND, HERE, answer, has_result, order_of


@pytest.fixture(params=["jsonl", "csv"])
def out(request, provider, tmp_path):
    shutil.copytree(HERE / request.param, tmp_path, dirs_exist_ok=True)
    for name in ("orders.csv", "refunds.py"):
        shutil.copy(HERE / name, tmp_path)
    provider.script = answer
    return f"out.{request.param}"


def asked(provider):
    return sorted((order_of(body), has_result(body)) for body in provider.requests)


def whole(*orders):
    return [(order, second) for order in orders for second in (False, True)]


def test_it_is_finished_and_nothing_is_paid_for_twice(out, provider, ferrule):
    ended = ferrule(*COMMAND, out, "--json")
    assert ended.exit_code == 5, ended.stderr
    assert asked(provider) == [("A5", True), *whole("A6", "A7", "A8")]
    assert sorted(Path("refunded").read_text().split()) == ["A1", "A2", "A5", "A6", "A7", "A8"]
    done = [f"Done: refunded A{row}" for row in range(1, 9)]
    assert [outcome.content for outcome in read_results(out)] == [*done[:2], "I wi", None, *done[4:]]
    assert '"tokens": 195' in ended.stdout  # 13 replies, 6 of them to the old version.


def test_lines_that_were_lost_are_made_again_from_its_sessions(out, provider, ferrule):
    Path(out if out == "out.jsonl" else f"{out}.batch/results.jsonl").write_text("")
    assert ferrule(*COMMAND, out).exit_code in (0, 5)
    assert asked(provider) == [*whole("A4"), ("A5", True), *whole("A6", "A7", "A8")]
    assert sorted(Path("refunded").read_text().split()) == ["A1", "A2", "A4", "A5", "A6", "A7", "A8"]
