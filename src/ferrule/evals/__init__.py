"""Evaluations: cases, checks, and the agents, prompts or models to compare on them.

`running` takes the steps in order: `cases` are read and checked; each variant answers them as a batch, with
`stand_ins` for its tools; the `judge` is one more batch; and the batch's own scoring fills the `report`.
"""

from ferrule.batch.scoring.checks import Contains, Equals, Excludes, Fields, Matches, Near
from ferrule.batch.scoring.path_checks import Calls, MaxCalls, MaxCost, MaxSeconds, MaxTokens, NeverCalls
from ferrule.evals.definition import Eval, Variant
from ferrule.evals.file import load_eval
from ferrule.evals.from_sessions import cases_from_sessions
from ferrule.evals.judge import Judge
from ferrule.evals.report import Report
from ferrule.evals.running import EvalOptions, arun_eval, assert_eval, run_eval

__all__ = [
    "Calls",
    "Contains",
    "Equals",
    "Eval",
    "EvalOptions",
    "Excludes",
    "Fields",
    "Judge",
    "Matches",
    "MaxCalls",
    "MaxCost",
    "MaxSeconds",
    "MaxTokens",
    "Near",
    "NeverCalls",
    "Report",
    "Variant",
    "arun_eval",
    "assert_eval",
    "cases_from_sessions",
    "load_eval",
    "run_eval",
]
