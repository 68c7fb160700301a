import random

import pytest

from ferrule.batch.scoring.statistics import Differences, percentile, wilson_interval

stats = pytest.importorskip("scipy.stats", reason="pip install scipy")


def differences(values, **settings):
    made = Differences(**settings)
    for value in values:
        made.add(value)
    return made


@pytest.mark.parametrize("cases", [1, 2, 7, 30, 1000, 100_000])
def test_a_scores_interval_is_scipys_wilson_interval(cases):
    for passed in {0, 1, cases // 3, cases - 1, cases}:
        theirs = stats.binomtest(passed, cases).proportion_ci(method="wilson")
        assert wilson_interval(passed, cases) == pytest.approx(tuple(theirs), abs=1e-12)


@pytest.mark.parametrize(("better", "worse"), [(1, 0), (5, 0), (0, 6), (4, 4), (3, 12), (20_300, 19_700)])
def test_passes_and_fails_get_the_exact_binomial_test(better, worse):
    mine = differences([1] * better + [-1] * worse + [0] * 9)
    assert mine.p_value == pytest.approx(stats.binomtest(better, better + worse).pvalue, rel=1e-8)
    assert mine.is_noise == (mine.interval[0] <= 0 <= mine.interval[1])


@pytest.mark.parametrize("seed", range(20))
def test_partial_marks_get_the_exact_permutation_test(seed):
    pick = random.Random(seed)
    repeats = pick.choice([2, 3, 5, 7])
    whole = [pick.randint(1 - repeats, repeats) for _ in range(pick.randint(2, 11))]
    theirs = stats.permutation_test([whole], lambda x, axis: x.sum(axis), permutation_type="samples")
    assert differences(n / repeats for n in whole).p_value == pytest.approx(theirs.pvalue)


def test_many_continuous_marks_agree_with_the_paired_t_test():
    pick = random.Random(1)
    values = [pick.uniform(-0.5, 0.52) for _ in range(3000)]
    mine, theirs = differences(values), stats.ttest_1samp(values, 0)
    assert mine.p_value == pytest.approx(theirs.pvalue, rel=0.03)
    assert mine.interval == pytest.approx(tuple(theirs.confidence_interval()), abs=2e-4)


@pytest.mark.parametrize("cases", [5, 20, 60])
@pytest.mark.parametrize(("gain", "loss"), [(0.1, 0.1), (0.4, 0.4), (0.3, 0.05), (0.02, 0.5)])
def test_the_interval_covers_the_truth_and_noise_is_rarely_called_real(cases, gain, loss):
    counts = [(up, down, cases - up - down) for up in range(cases + 1) for down in range(cases + 1 - up)]
    covered = called_real = 0
    for (up, down, same), chance in zip(
        counts, stats.multinomial.pmf(counts, cases, [gain, loss, 1 - gain - loss]), strict=True
    ):
        if chance > 1e-7:
            mine = differences([1] * up + [-1] * down + [0] * same)
            covered += chance * (mine.interval[0] <= gain - loss <= mine.interval[1])
            called_real += chance * (not mine.is_noise)
    assert covered > 0.93
    assert gain != loss or called_real <= 0.05


def test_percentiles_are_scipys():
    values = sorted(random.Random(2).random() * n for n in range(37))
    for share in (0, 0.5, 0.95, 1):
        assert percentile(values, share) == pytest.approx(stats.scoreatpercentile(values, 100 * share))
