"""The count, sum, minimum and maximum of durations. Totals of parts add up to the totals of the whole."""

import numpy as np

from msprof_py.arrays import Frame, Ints, group_by


def single_times(duration: Ints) -> Frame:
    return Frame(count=np.ones_like(duration), total_ns=duration, min_ns=duration, max_ns=duration)


def add_up_times(times: Frame, *keys: str) -> Frame:
    """One row for each distinct value of `keys`. Every other column is summed, but for `min_ns` and `max_ns`."""
    groups = group_by(*times.only(*keys).values())
    combine = {"min_ns": groups.min, "max_ns": groups.max}
    return Frame({n: times[n][groups.first] if n in keys else combine.get(n, groups.sum)(times[n]) for n in times})
