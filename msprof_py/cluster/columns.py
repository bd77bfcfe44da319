"""Array helpers for working on many ranks at once."""

import numpy as np

from msprof_py.arrays import Array, Ints


def end_to_end(member: Array, start: Array, end: Array) -> Ints:
    """What to add to each member's times so that the members follow each other, and one union serves them all."""
    count = member.max(initial=0) + 1
    low = np.zeros(count, np.int64)
    low[member] = start
    high = low.copy()
    np.minimum.at(low, member, start)
    np.maximum.at(high, member, end)
    shift: Ints = np.cumsum(high - low + 1) - high
    return shift


def components(count: int, first: Array, second: Array) -> Ints:
    """For each of `count` nodes, the lowest node that the edges from `first` to `second` connect it with."""
    label = np.arange(count)
    while (label[first] != label[second]).any():
        ends = label[first], label[second]
        np.minimum.at(label, np.maximum(*ends), np.minimum(*ends))
        while (label != label[label]).any():
            label = label[label]
    return label
