"""How far a score can be trusted, and whether two scores differ by more than chance.

The unit is always the case. Repeats of one case are averaged first, as they are not independent of each other.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist

ALPHA = 0.05

# Marks such as 1/3 and 2/7 are whole numbers of this unit, so that ties between sums are exact.
_UNIT = 2520
_MAX_EXACT_STEPS = 2_000_000


def wilson_interval(points: float, cases: int, alpha: float = ALPHA) -> tuple[float, float]:
    """For marks between 0 and 1 it is on the wide side, since none vary more than passes and fails do."""
    if not cases:
        return 0.0, 1.0
    z, share = _z(alpha), points / cases
    middle = points + z * z / 2
    spread = z * math.sqrt(max(cases * share * (1 - share), 0) + z * z / 4)
    return max((middle - spread) / (cases + z * z), 0.0), min((middle + spread) / (cases + z * z), 1.0)


def percentile(ordered: Sequence[float], share: float) -> float:
    """Between the two nearest values, by linear interpolation."""
    place = share * (len(ordered) - 1)
    low = int(place)
    return ordered[low] + (ordered[min(low + 1, len(ordered) - 1)] - ordered[low]) * (place - low)


@dataclass
class Differences:
    """The differences between the marks of two runs, case by case."""

    alpha: float = ALPHA
    """Divide it by the number of comparisons that are made together."""
    _counts: Counter[int] = field(default_factory=Counter, repr=False)

    def add(self, difference: float) -> None:
        self._counts[round(difference * _UNIT)] += 1

    @property
    def cases(self) -> int:
        return self._counts.total()

    def _sum(self, power: int) -> int:
        return int(sum(size**power * count for size, count in self._counts.items()))

    @property
    def mean(self) -> float:
        return self._sum(1) / _UNIT / self.cases if self.cases else 0.0

    @property
    def p_value(self) -> float:
        """The chance of a total at least this far from 0 if each case could as well have gone the other way.

        This is the paired permutation test. For passes and fails it is McNemar's exact test.
        """
        sizes: Counter[int] = Counter()
        for size, count in self._counts.items():
            sizes[abs(size)] += count
        del sizes[0]
        if not (observed := abs(self._sum(1))):
            return 1.0
        step, changed = math.gcd(*sizes), sizes.total()
        if len(sizes) == 1:
            return _sign_test((changed - observed // step) // 2, changed)
        whole = sum(size // step * count for size, count in sizes.items())
        if changed * whole > _MAX_EXACT_STEPS:
            return min(2 * NormalDist().cdf((step - observed) / math.sqrt(self._sum(2))), 1.0)
        # The chances of each sum of the sizes that count against the total, as far as the tail reaches.
        chances = [1.0] + [0.0] * ((whole - observed // step) // 2)
        for size in sizes.elements():
            shifted = [0.0] * (size // step) + chances
            chances = [(without + with_it) / 2 for without, with_it in zip(chances, shifted, strict=False)]
        return min(2 * sum(chances), 1.0)

    @property
    def is_noise(self) -> bool:
        return self.p_value >= self.alpha

    @property
    def interval(self) -> tuple[float, float]:
        """Bonett and Price's: a normal interval with one made-up case each way, which keeps it honest for few cases.

        Where the exact test cannot rule out no difference, it reaches to 0.
        """
        cases = self.cases + 2
        mean = self._sum(1) / _UNIT / cases
        spread = _z(self.alpha) * math.sqrt(((self._sum(2) / _UNIT**2 + 2) / cases - mean * mean) / cases)
        low, high = max(mean - spread, -1.0), min(mean + spread, 1.0)
        if self.is_noise:
            return min(low, 0.0), max(high, 0.0)
        return (max(low, 0.0), high) if mean > 0 else (low, min(high, 0.0))


def _sign_test(fewer: int, changed: int) -> float:
    ways = math.lgamma(changed + 1) - changed * math.log(2)
    tail = sum(math.exp(ways - math.lgamma(k + 1) - math.lgamma(changed - k + 1)) for k in range(fewer + 1))
    return min(2 * tail, 1.0)


def _z(alpha: float) -> float:
    return NormalDist().inv_cdf(1 - alpha / 2)
