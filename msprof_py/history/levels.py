"""The statistics of a series of step times: its noise, its lasting levels, and whether its latest job is slower."""

from collections.abc import Sequence
from itertools import pairwise
from math import log, sqrt
from statistics import median
from typing import Literal, NamedTuple

import numpy as np

from msprof_py.arrays import robust_spread
from msprof_py.history.noise import SMALLEST_CHANGE

LEAST_JOBS = 5
"""A shorter series is not judged."""
LASTING = 3
"""So many jobs in a row make a lasting change."""
ACCEPTED_AFTER = 7
"""A slower level that has lasted longer than this many jobs becomes the baseline."""
_BASELINE_JOBS = 20
_LEAST_NOISE = SMALLEST_CHANGE / 2


class Judgement(NamedTuple):
    verdict: Literal["slower", "faster", "unchanged"]
    baseline: list[int]
    """The places of the jobs that it was held against."""
    baseline_ns: float
    noise_ns: float
    """How far a job may lie from the baseline by chance."""
    levels: list[list[int]]


def judge(times: Sequence[int], least_share: float = SMALLEST_CHANGE) -> Judgement:
    """Hold the last of the times against those before it, of which there are at least `LASTING`."""
    found, latest = levels(times), len(times) - 1

    def level_ns(places: Sequence[int]) -> float:
        return median(times[place] for place in places)

    # A regression must not become its own baseline on the second night, nor on the third.
    is_lasting = len(found) > 1 and len(found[-1]) <= ACCEPTED_AFTER
    is_lasting = is_lasting and level_ns(found[-1]) > level_ns(found[-2])
    baseline = [place for place in found[-1 - is_lasting] if place != latest] if found else list(range(latest))
    baseline = baseline[-_BASELINE_JOBS:]
    baseline_ns, earlier = level_ns(baseline), times[: baseline[-1] + 1][-_BASELINE_JOBS:]
    if len(earlier) < LEAST_JOBS - 1:
        earlier = times[:-1]
    deviation = max(_deviation(earlier) * baseline_ns, robust_spread([times[place] for place in baseline]))
    # The factor is close to Student's t at 99%. The root allows for the error of the baseline itself.
    noise_ns = (2.4 + 4 / (len(earlier) - 1)) * deviation * sqrt(1 + 1 / len(baseline))
    if is_lasting and latest in found[-1]:
        noise_ns /= sqrt(len(found[-1]))
    change_ns = times[-1] - baseline_ns
    if abs(change_ns) <= max(noise_ns, least_share * baseline_ns):
        return Judgement("unchanged", baseline, baseline_ns, noise_ns, found)
    return Judgement("slower" if change_ns > 0 else "faster", baseline, baseline_ns, noise_ns, found)


def _deviation(times: Sequence[int]) -> float:
    """The standard deviation as a share of the level.

    It comes from each job's move since the job before, so that a lasting change is only one outlier to leave out.
    """
    values = np.log(np.maximum(times, 1))
    moves = np.abs(np.diff(values)) / sqrt(2)
    # A freak night spoils two moves, so a few of them can spoil the median move too.
    typical = min(np.median(moves), 2 * robust_spread(values.tolist()))
    usual = moves[moves <= max(4.5 * max(typical, _LEAST_NOISE), moves.min())]
    return float(np.sqrt(np.mean(usual**2)))


def levels(times: Sequence[int]) -> list[list[int]]:
    """The places of the jobs on each lasting level, in order. A job that lies on none is left out."""
    if len(times) < LASTING:
        return []
    values, places = np.log(np.maximum(times, 1)), np.arange(len(times))
    price = 4.5 * log(len(times) + 10) * max(_deviation(times), _LEAST_NOISE) ** 2
    middle, runs = np.median(values), []
    while len(places) >= LASTING:
        runs = [places[start:end] for start, end in pairwise(_cuts(values[places], price))]
        if not (short := [run for run in runs if len(run) < LASTING]):
            break
        # The oddest go first, since the ordinary jobs between two freak nights are a short run too.
        short.sort(key=lambda run: -abs(values[run[0]] - middle))
        places, runs = np.setdiff1d(places, np.concatenate(short[: len(short) // 2 or 1])), []
    found: list[list[int]] = []
    for run in runs:
        if found and abs(np.median(values[run]) - np.median(values[found[-1]])) <= SMALLEST_CHANGE:
            found[-1] += run.tolist()
        else:
            found.append(run.tolist())
    return found


def _cuts(values: np.ndarray, price: float) -> list[int]:
    """The edges of the flat pieces that fit best by least squares, where each piece costs `price`."""
    centred = values - values.mean()
    sums, squares = (np.append(0, np.cumsum(centred**power)) for power in (1, 2))
    best, start_of = np.zeros(len(values) + 1), np.zeros(len(values) + 1, int)
    for end in range(1, len(values) + 1):
        errors = squares[end] - squares[:end] - (sums[end] - sums[:end]) ** 2 / np.arange(end, 0, -1)
        start_of[end] = np.argmin(best[:end] + errors)
        best[end] = best[start_of[end]] + errors[start_of[end]] + price
    edges = [len(values)]
    while edges[-1]:
        edges.append(int(start_of[edges[-1]]))
    return edges[::-1]
