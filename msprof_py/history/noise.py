"""How large a difference chance alone gives."""

from collections.abc import Sequence
from math import floor, hypot, inf, sqrt
from statistics import median

import numpy as np

SMALLEST_CHANGE = 0.01
"""A share of the step. Two runs differ by this much even where their steps do not."""
_MEDIAN_ERROR = 1.2533
"""The standard error of a median, in those of a mean."""

Sample = tuple[float | None, float]
"""A standard deviation, if it is known, and the number of values behind it."""


def between_samples(a: Sample, b: Sample, at_most: float = inf) -> float | None:
    """How far apart the medians of two samples may lie by chance. None if both are single values.

    That is four standard errors, or `at_most`. It is never less than the spread itself, since the steps of one run
    are not independent.
    """
    known = [spread for spread, count in (a, b) if count > 1 and spread is not None]
    if not known:
        return None
    spreads = known[0], known[-1]
    error = _MEDIAN_ERROR * hypot(spreads[0] / sqrt(a[1]), spreads[1] / sqrt(b[1]))
    return max(min(4 * error, at_most), hypot(*spreads) / sqrt(2))


def by_order(a: Sequence[int], b: Sequence[int]) -> float:
    """How much of the distance between the medians a rank test leaves in doubt (Mann-Whitney, at 99%).

    This sees a run whose steps vary widely but are all slower. It needs about five values on each side.
    """
    pairs = len(a) * len(b)
    doubtful = floor(pairs / 2 - 2.58 * sqrt(pairs * (len(a) + len(b) + 1) / 12))
    if not pairs or doubtful < 0:
        return inf
    low, high = sorted((a, b), key=median)
    return median(high) - median(low) - float(np.partition(np.subtract.outer(high, low).ravel(), doubtful)[doubtful])
