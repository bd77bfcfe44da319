"""Which of one rank's collectives is which of another's, when captures begin at different ops or lose some.

A collective ends at one moment on all its ranks. So under the right shift, types and sizes agree, and the ends differ
by a constant: the offset between the two clocks, whatever it is.
"""

from typing import NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, Mask, find

_REACH = 64
"""Shifts tried around the expected one, besides those that the counts and the clocks suggest."""
_WINDOW, _SMALLEST_WINDOW = 32, 8
_DECISIVE = 4
"""Timing overrules the expected shift only if it fits this many times better."""
_ODDS = 10_000
"""A fit over n gaps is k times better by chance about once in k**n tries, so a few gaps must fit better still."""
_STEADY = 0.05
"""Timing says nothing unless the offset wavers by less than this share of the time from op to op."""
_CLOCK_NOISE_NS = 1000
_MOST_SEARCHES = 200
_SAME_IN_STEP = ("position", "type", "size")


class _Fit(NamedTuple):
    shift: int
    is_steady: bool


def align(ops: Frame, reference: Frame) -> Ints:
    """For each op, its row in `reference`. No row is given twice, and rows rise."""
    if _keep_in_step(ops, reference):
        return np.arange(ops.length)
    shifts = np.zeros(ops.length, np.int64)
    pieces, shift = [(0, ops.length)], 0
    for _ in range(_MOST_SEARCHES):
        if not pieces:
            break
        low, high = pieces.pop()
        width = min(_WINDOW, (high - low) // 2) if high - low >= 2 * _SMALLEST_WINDOW else high - low
        head = _best_shift(ops, slice(low, low + width), reference, shift)
        tail = head if width == high - low else _best_shift(ops, slice(high - width, high), reference, head.shift)
        if head.shift == tail.shift and (tail.is_steady or not head.is_steady):
            shifts[low:] = shift = head.shift
        else:  # an op was lost in between
            pieces += [((low + high) // 2, high), (low, (low + high) // 2)]
    rows = find(reference.position, ops.position + shifts)
    rows[1:][rows[1:] <= np.maximum.accumulate(rows)[:-1]] = NULL
    return rows


def _keep_in_step(ops: Frame, reference: Frame) -> bool:
    """The usual case, which needs no search: the same ops, whose ends agree or differ by a constant."""
    if ops.length != reference.length or any((ops[name] != reference[name]).any() for name in _SAME_IN_STEP):
        return False
    offsets = ops.end_ns - reference.end_ns
    slack_ns = _STEADY * (ops.end_ns[-1] - ops.end_ns[0]) / ops.length
    return bool(offsets.max() - offsets.min() <= _CLOCK_NOISE_NS or np.abs(offsets).max() <= slack_ns)


def disagree(ops: Frame, reference: Frame, rows: Ints) -> Mask:
    """True where an op and its row differ in a type or a size that both state."""
    differs = _differ(ops.type, reference.type[rows]) | _differ(ops.size, reference.size[rows])
    differs[rows == NULL] = False
    return differs


def _differ(ours: Array, theirs: Array) -> Mask:
    differs: Mask = (ours != theirs) & (ours != NULL) & (theirs != NULL)
    return differs


def _best_shift(ops: Frame, window: slice, reference: Frame, expected: int) -> _Fit:
    sample = ops.take(window)
    by_clock = min(int(np.searchsorted(reference.end_ns, sample.end_ns[0])), reference.length - 1)
    guesses = [reference.position[-1] - ops.position[-1], reference.position[by_clock] - sample.position[0]]
    shifts = np.concatenate(
        [expected + np.arange(-_REACH, _REACH + 1), *(guess + np.arange(-1, 2) for guess in guesses)]
    )
    shifts = shifts[np.argsort(np.abs(shifts - expected), kind="stable")]
    rows = find(reference.position, (sample.position + shifts[:, None]).ravel()).reshape(len(shifts), -1)
    paired = np.count_nonzero(rows != NULL, axis=1)
    if 2 * paired[0] < sample.length and window.start:  # the reference ends before this window
        return _Fit(expected, is_steady=True)
    usable = paired >= max(min(sample.length, 3), (sample.length + 1) // 2)
    usable[0] = paired[0] > 0
    if not usable.any():
        return _Fit(expected, is_steady=False)
    shifts, rows, paired = shifts[usable], rows[usable], paired[usable]

    wrong = np.count_nonzero(disagree(sample, reference, rows), axis=1) / paired
    both = (rows[:, 1:] != NULL) & (rows[:, :-1] != NULL)
    offsets = (sample.end_ns - reference.end_ns[rows]) * (rows != NULL)
    gaps = np.maximum(both.sum(axis=1), 1)
    unrest = (np.abs(np.diff(offsets, axis=1)) * both).sum(axis=1) / gaps
    fits, slack_ns = wrong <= wrong.min() + 0.1, _STEADY * np.ptp(sample.end_ns) / sample.length
    is_steady = bool(unrest[fits].min() <= slack_ns)
    if is_steady:
        fits &= unrest <= (unrest * np.maximum(_DECISIVE, _ODDS ** (1 / gaps)))[fits].min() + _CLOCK_NOISE_NS
    # Where the rhythm cannot tell, clocks and counts that point to the same shift can.
    confirmed = fits & (shifts == guesses[0]) & (np.abs(offsets).sum(axis=1, dtype=float) <= slack_ns * paired)
    return _Fit(int(shifts[np.argmax(confirmed if confirmed.any() else fits)]), is_steady)
