"""Scores in words and tables, for the terminal, the page and a failed test alike."""

from collections.abc import Mapping

from ferrule.batch.scoring.tally import Comparison, Rate, Score

_ROUNDING = 1e-9


def percent(share: float) -> str:
    """Only all is 100.0%, and only none is 0.0%."""
    return f"{share if share in (0, 1) else min(max(share, 0.001), 0.999):.1%}"


def interval_text(rate: Rate) -> str:
    low, high = rate.interval
    return f"{low:.0%} to {high:.0%}" if high - low > 0.1 else f"{low:.1%} to {high:.1%}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "price unknown"
    return "under $0.0001" if 0 < cost < 0.0001 else f"${cost:,.{4 if 0 < cost < 1 else 2}f}"


def difference_text(both: Comparison) -> str:
    difference = both.difference
    if not both.better and not both.worse:
        return "No mark changed."
    low, high = (f"{100 * end:+.1f}" for end in difference.interval)
    p_value = difference.p_value
    chance = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.{3 if p_value < 0.1 else 2}f}"
    verdict = "The gain is" if difference.mean > 0 else "The fall is"
    verdict = "This could be noise" if difference.is_noise else f"{verdict} more than noise"
    counts = f"{both.better:,} better, {both.worse:,} worse"
    return f"{counts}: {100 * difference.mean:+.1f} points ({low} to {high}). {verdict} ({chance})."


def checks_table(scores: Mapping[str, Score]) -> list[list[str]]:
    """Empty where it would only repeat the score."""
    names = list(dict.fromkeys(name for score in scores.values() for name in score.checks))

    def cell(rate: Rate | None) -> str:
        return f"{percent(rate.score)} of {rate.rows:,} ({interval_text(rate)})" if rate else "-"

    rows = [[name, *(cell(score.checks.get(name)) for score in scores.values())] for name in names]
    return [["CHECK", *scores], *rows] if len(rows) > 1 else []


def confusion_table(matrix: Mapping[str, Mapping[str, int]]) -> list[list[str]]:
    header = ["EXPECTED \\ ANSWER", *next(iter(matrix.values()))]
    return [header, *([label, *(f"{n:,}" for n in counts.values())] for label, counts in matrix.items())]


def below_threshold(name: str, score: Score, threshold: float | None) -> list[str]:
    if threshold is None or score.score >= threshold - _ROUNDING:
        return []
    return [f"{name} scores {percent(score.score)}, under the threshold of {100 * threshold:g}%."]


def fell_too_far(name: str, both: Comparison, max_drop: float | None) -> list[str]:
    drop = -both.difference.mean
    if max_drop is None or drop <= max_drop + _ROUNDING:
        return []
    return [f"{name} fell by {100 * drop:.1f} points, and at most {100 * max_drop:g} are allowed."]
