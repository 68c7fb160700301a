"""One prompt over many rows, in a job that can be killed and started again; and scoring its results.

`job` takes the steps in order. `output` locks the files, `plan` compares the input with the `results` so far, and
`runner` runs the rows that are left. `pace` limits how fast it goes, and `gate` stops it when the budget is spent.
"""

from ferrule.batch.job import arun_batch, run_batch
from ferrule.batch.options import BatchOptions, Progress
from ferrule.batch.output import read_results
from ferrule.batch.results import Call, Outcome
from ferrule.batch.scoring.files import compare_results, score_results
from ferrule.batch.scoring.tally import Comparison, Mark, Score

__all__ = [
    "BatchOptions",
    "Call",
    "Comparison",
    "Mark",
    "Outcome",
    "Progress",
    "Score",
    "arun_batch",
    "compare_results",
    "read_results",
    "run_batch",
    "score_results",
]
