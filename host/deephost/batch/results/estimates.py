"""Means, pass@k and their 95% intervals. The task is the unit, as its samples are not independent."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import NormalDist, fmean, stdev

Interval = tuple[float, float]
_Z = NormalDist().inv_cdf(0.975)


def pass_at_k(tasks: Iterable[tuple[int, int]]) -> dict[int, tuple[float, Interval]]:
    """Estimate pass@k from each task's number of samples and of passes.

    A task with fewer than k samples is left out of k. The estimator is 1 - C(n - c, k) / C(n, k), from Chen
    et al., 2021 (arXiv:2107.03374).
    """
    sums = defaultdict[int, float](float)
    counts = Counter[int]()
    for (samples, passes), alike in Counter(tasks).items():
        all_fail = 1.0
        for k in range(1, samples + 1):
            all_fail *= max(samples - passes - k + 1, 0) / (samples - k + 1)
            sums[k] += (1 - all_fail) * alike
            counts[k] += alike
    return {k: (sums[k] / count, wilson(sums[k] / count, count)) for k, count in sorted(counts.items())}


def wilson(mean: float, count: int) -> Interval:
    """Return Wilson's score interval. It is conservative for values between 0 and 1 that are not binary."""
    weight = _Z**2 / count
    middle = (mean + weight / 2) / (1 + weight)
    half = _Z * math.sqrt((mean * (1 - mean) + weight / 4) / count) / (1 + weight)
    return max(min(middle - half, mean), 0), min(max(middle + half, mean), 1)


def mean_interval(values: Sequence[float]) -> Interval | None:
    """Return Wilson's interval if all values lie between 0 and 1, or else the normal approximation."""
    if all(0 <= value <= 1 for value in values):
        return wilson(fmean(values), len(values))
    return normal_interval(values)


def normal_interval(values: Sequence[float]) -> Interval | None:
    """Return the normal approximation's interval, or None for fewer than two values."""
    mean = fmean(values)
    if len(values) < 2:
        return None
    half = _Z * stdev(values) / math.sqrt(len(values))
    return mean - half, mean + half


def sign_test(better: int, worse: int) -> float:
    """Return the two-sided p-value of the sign test on the tasks that got better and worse."""
    count = better + worse
    ways = total = 1
    for fewer in range(min(better, worse)):
        ways = ways * (count - fewer) // (fewer + 1)
        total += ways
    return min(2 * total / (1 << count), 1)
