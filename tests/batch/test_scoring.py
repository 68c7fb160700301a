import asyncio
import json
import shutil
from pathlib import Path

import openpyxl
import pytest

from ferrule import Agent, ConfigError
from ferrule.batch import compare_results, read_results, run_batch, score_results
from ferrule.batch.scoring.matching import same
from ferrule.testing import ScriptedModel


def answer(pairs, out="out.jsonl"):
    """A batch whose rows have these labels and get these answers."""
    rows = [{"n": number, "label": label} for number, (label, _) in enumerate(pairs)]
    model = ScriptedModel(lambda request: pairs[int(request.messages[-1].content)][1])
    run_batch(Agent(model), rows, prompt="{{n}}", out=out)
    return out


@pytest.mark.parametrize(
    ("label", "given"),
    [
        *[("5", "5.0"), (5, "5.00."), ("1,299.50", 1299.5), ("1.299,50 €", "1299.5"), ("$1,500", "1500")],
        *[
            ("12.5%", 0.125),
            ("-3", "−3"),
            ("１２", 12),
            (0.3, 0.1 + 0.2),
            ("1 000", "1,000"),
            ("0.00001", 1e-05),
        ],
        *[
            ("positive", "**Positive**"),
            ("positive", "*positive*."),
            ("a b", '"A  b."'),
            ("x", "```\nx\n```"),
        ],
        *[("긍정", "「긍정」。"), ("TRUE", True), ("no", False), ("null", None), ("...", "...")],
        ('{"a": "5", "b": ["X"]}', {"b": ["x"], "a": 5.0, "c": None}),
        *[("2024-03-01", "March 1, 2024"), ("31/01/2024", "2024/1/31"), ("1.2995E+03", 1299.5)],
        ([1, 2], "```json\n[1, 2.0]\n```"),
    ],
)
def test_the_same_answer_in_another_dress_is_equal(label, given):
    assert same(label, given) and same(given, label)


@pytest.mark.parametrize(
    ("label", "given"),
    [
        *[
            ("007", "7"),
            ("-5", "5"),
            ("€1,500", "¥1,500"),
            ("0.5", "0.5%"),
            ("1,299", "1.299"),
            ("1,2,3", "123"),
        ],
        *[("12345678901234567890", "12345678901234567891"), ("1E3", "1000"), ("5", "5 or 6"), ("1-2", "12")],
        *[
            ("positive", "not positive"),
            ("C", "C++"),
            ("yes", "yes?"),
            ("maybe", False),
            ("0", None),
            ("*", "**"),
        ],
        *[([1, 2], [2, 1]), ({"a": 1}, {"a": 1, "b": 2}), ("102", "10²"), ("01/02/2024", "2024-02-01")],
    ],
)
def test_another_answer_is_not(label, given):
    assert not same(label, given) and not same(given, label)


def test_a_row_without_a_label_is_left_out_and_a_column_that_none_has_is_refused(ferrule):
    score = score_results(answer([("5", "5.0"), (" ", "x"), (None, "x"), (0, "1")]), "label")
    assert (score.score, score.rows, score.left_out) == (0.5, 2, 2)
    assert "2 rows without a label" in ferrule("batch", "score", "out.jsonl", "--expected", "label").stderr
    with pytest.raises(ConfigError, match="Did you mean 'label'"):
        score_results("out.jsonl", "lable")
    with pytest.raises(ConfigError, match="No row has a label"):
        score_results(answer([("", "x")], "blank.jsonl"), "label")


def test_labels_get_a_confusion_matrix_and_objects_a_score_for_each_field(ferrule):
    pairs = [("Yes", "yes"), ("yes", "No."), ("no", "no"), ("no", "who knows"), ("no", ValueError("broken"))]
    assert score_results(answer(pairs), "label").confusion["label"] == {
        "no": {"no": 1, "yes": 0, "(other)": 1, "(no answer)": 1},
        "yes": {"no": 1, "yes": 1, "(other)": 0, "(no answer)": 0},
    }
    wanted = '{"shop": "Aldi", "total": "1,299.50"}'
    pairs = [
        (wanted, '{"shop": "ALDI", "total": 1299.5}'),
        (wanted, '{"shop": "Aldi"}'),
        (wanted, ValueError()),
    ]
    checks = score_results(answer(pairs, "fields.jsonl"), "label").checks
    assert {name: (rate.points, rate.rows) for name, rate in checks.items()} == {
        "label": (1, 3),
        "label: shop": (2, 3),
        "label: total": (1, 3),
    }


def test_a_threshold_sets_the_exit_code(ferrule):
    answer([("a", "a")] * 3, "old.jsonl")
    answer([("a", "a"), ("a", "b"), ("a", "b")], "new.jsonl")
    compare = ("batch", "compare", "old.jsonl", "new.jsonl", "--expected", "label")
    assert "could be noise (p = 0.50)" in ferrule(*compare).stdout
    codes = {
        "--threshold=90%": 6,
        "--threshold=0.3": 0,
        "--max-drop=0": 6,
        "--max-drop=70%": 0,
        "--threshold=90": 2,
    }
    assert {flag: ferrule(*compare, flag).exit_code for flag in codes} == codes
    assert json.loads(ferrule(*compare, "--json").stdout)["difference"]["mean"] == pytest.approx(-2 / 3)
    assert ferrule("batch", "score", "new.jsonl", "--expected", "label", "--threshold", "0.5").exit_code == 6
    assert ferrule("batch", "score", "old.jsonl", "--expected", "label", "--threshold", "100%").exit_code == 0


@pytest.mark.parametrize("kind", ["csv", "tsv", "xlsx"])
def test_a_copied_spreadsheet_scores_like_the_output(provider, kind):
    out = answer([("=a", "=A"), (5, "5.0"), ("b\nc", "b, c"), ("d", ValueError("broken"))], f"out.{kind}")
    shutil.copy(out, f"copy.{kind}")
    both = compare_results(out, f"copy.{kind}", "label")
    assert (both.after.score, both.after.errors, both.changes) == (0.5, 1, [])
    assert next(read_results(f"copy.{kind}")).input == {"n": "0", "label": "=a"}


def test_labels_that_were_corrected_in_the_output_count_even_after_sorting(provider):
    book = openpyxl.load_workbook(answer([("a", "b"), ("c", "c")], "out.xlsx"))
    book.active["C2"] = "b"
    book.active.move_range("A2:F2", rows=2)
    book.active.row_dimensions[3].hidden = True
    book.save("out.xlsx")
    assert [outcome.row for outcome in read_results("out.xlsx")] == [1, 2]
    assert score_results("out.xlsx", "label").passed == 2


def test_answers_from_before_a_change_are_kept_out_of_a_trials_score(ferrule):
    Path("in.csv").write_text("text,label\na,a\nb,b\nc,c\n")
    batch = ("batch", "in.csv", "--out", "out.jsonl", "--expected", "label", "--prompt")
    ferrule(*batch, "{{text}}")
    assert "0 of 1 row passed" in ferrule(*batch, "say {{text}}", "--limit", "1", "--redo-changed").stdout
    assert "mixes answers" in ferrule("batch", "score", "out.jsonl", "--expected", "label").stderr


def test_async_functions_run_side_by_side(provider):
    everyone = asyncio.Barrier(3)

    async def wait_for_the_others(outcome):
        await everyone.wait()
        return outcome.content == "a", "It is not a."

    assert score_results(answer([("", "a"), ("", "a"), ("", "b")]), wait_for_the_others).passed == 2


def test_old_answers_do_not_carry_a_changed_prompt_over_a_limit(ferrule):
    Path("in.csv").write_text("text,label\na,a\nb,b\nc,c\n")
    for out in ("old.jsonl", "new.jsonl"):
        ferrule("batch", "in.csv", "--out", out, "--prompt", "{{text}}")
    ferrule(
        "batch", "in.csv", "--out", "new.jsonl", "--prompt", "say {{text}}", "--limit", "1", "--redo-changed"
    )
    score, compare = ("batch", "score", "new.jsonl"), ("batch", "compare", "old.jsonl", "new.jsonl")
    assert ferrule(*score, "--expected", "label").exit_code == 0
    assert ferrule(*score, "--expected", "label", "--threshold", "50%").exit_code == 6
    assert ferrule(*compare, "--expected", "label", "--max-drop", "50%").exit_code == 6
