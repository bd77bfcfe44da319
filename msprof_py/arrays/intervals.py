"""Arithmetic on sets of half-open intervals. A union is sorted, and its intervals neither touch nor are empty."""

from typing import NamedTuple

import numpy as np

from msprof_py.arrays import Ints


class Intervals(NamedTuple):
    start: Ints
    end: Ints

    @property
    def total(self) -> int:
        return int((self.end - self.start).sum())


def merge(*sets: Intervals) -> Intervals:
    """The union of intervals that may be in any order, touch, overlap or be empty."""
    start, end = (np.concatenate(edges) for edges in zip(*sets, strict=True))
    solid = end > start
    # Sorted apart, the k-th end precedes the next start exactly where no interval is open.
    start, end = np.sort(start[solid]), np.sort(end[solid])
    gap = np.flatnonzero(start[1:] > end[:-1])
    return Intervals(np.concatenate([start[:1], start[gap + 1]]), np.concatenate([end[gap], end[-1:]]))


def intersect(first: Intervals, second: Intervals) -> Intervals:
    """What two unions have in common."""
    start = np.sort(np.concatenate([first.start, second.start]))[1:]
    end = np.sort(np.concatenate([first.end, second.end]))[:-1]
    both_open = start < end
    return Intervals(start[both_open], end[both_open])


def shared(some: Intervals) -> Intervals:
    """The union of the times at which two or more of the intervals are open."""
    return merge(Intervals(np.sort(some.start)[1:], np.sort(some.end)[:-1]))


def subtract(first: Intervals, second: Intervals) -> Intervals:
    """What is in the union `first` and not in the union `second`."""
    limits = np.iinfo(np.int64)
    return intersect(first, Intervals(np.append(limits.min, second.end), np.append(second.start, limits.max)))


def covered(union: Intervals, start: Ints, end: Ints) -> Ints:
    """How much of each [start, end) the union covers. The queries may overlap each other."""
    return _length_before(union, end) - _length_before(union, start)


def _length_before(union: Intervals, time: Ints) -> Ints:
    finished = np.searchsorted(union.end, time, "right")
    lengths = np.append(0, np.cumsum(union.end - union.start))
    open_since = np.append(union.start, np.iinfo(np.int64).max)[finished]
    before: Ints = lengths[finished] + time - np.minimum(open_since, time)
    return before


def margins(union: Intervals, start: Ints, end: Ints) -> Ints:
    """How much of each [start, end) lies before the union first enters it or after the union last leaves it."""
    first = np.append(union.start, np.iinfo(np.int64).max)[np.searchsorted(union.end, start, "right")]
    last = np.append(np.iinfo(np.int64).min, union.end)[np.searchsorted(union.start, end, "left")]
    inside = np.maximum(np.clip(last, start, end) - np.clip(first, start, end), 0)
    outside: Ints = end - start - inside
    return outside
