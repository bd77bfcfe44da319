"""Questions about columns of names and about trees of spans. A parent is a row, or -1."""

import re

import numpy as np

from msprof_py.arrays import NULL, Array, Ints, Mask, pick

_DOUBLINGS = 24


def named(names: Array, pattern: str | re.Pattern[str]) -> Mask:
    """Where the regular expression is found. It is tried once for each distinct name."""
    listed, search = names.tolist(), re.compile(pattern).search
    is_found = {name: name is not None and bool(search(name)) for name in set(listed)}
    return np.fromiter(map(is_found.__getitem__, listed), bool, len(listed))


def enclosing(parent: Ints, chosen: Mask) -> Ints:
    """For each span, the nearest chosen one among itself and its ancestors."""
    guess = np.where(chosen, np.arange(len(parent)), parent)
    for _ in range(_DOUBLINGS):
        further = pick(guess, guess)
        if (further == guess).all():
            break
        guess = further
    return guess


def outermost(parent: Ints, chosen: Mask) -> Mask:
    is_outermost: Mask = chosen & (pick(enclosing(parent, chosen), parent) == NULL)
    return is_outermost


def subtree_sums(parent: Ints, values: Array) -> Array:
    """Each span's value plus those of all its descendants."""
    sums, above = values.copy(), parent
    for _ in range(_DOUBLINGS):
        rows = np.flatnonzero(above != NULL)
        if not len(rows):
            break
        np.add.at(sums, above[rows], sums[rows])
        above = pick(above, above)
    return sums
