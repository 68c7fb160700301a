"""Scoring, the same for `ferrule batch score` and for evaluations.

`checks` and `path_checks` give an outcome its verdicts, `tally` adds those up, and `statistics` says how far the
sums can be trusted. `files` does all that for results files.
"""
