"""Finds the steps in a sequence of kernel names that repeats.

A kernel that runs once in each step is an anchor: the stretches between its runs are alike. Layers repeat too, so the
rarest anchor that covers the capture is taken, and what looks like the layers of a single step is refused.
"""

from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from msprof_py.arrays import Ints, Mask, distinct, median, order_by

_LENGTH_FACTOR = 1.5
"""Stretches that differ in length by more than this are not runs of the same thing."""
_USUAL_SHARE = 0.7
"""The share of stretches that must have the usual length, and of kernels that must be the same as a stretch earlier."""
_RUNS_PER_NAME_IN_A_MODEL = 6
"""A stretch holds layers if it runs its average kernel this often. A single layer seldom runs it more than thrice."""
_HOUSEKEEPING_SHARE = 0.003
_NAMES_PER_COUNT, _MOST_RUNS_PER_STEP, _MOST_COMPARED, _MOST_KINDS = 8, 16, 64, 3
_EDGE_KERNELS = 3


class NoSteps(NamedTuple):
    reason: str


class _Cycle(NamedTuple):
    anchors: Ints
    """Positions of the anchor's runs."""
    length: int
    """The usual number of kernels from one to the next."""
    sample: int
    """Where a stretch of that length begins."""


def find_steps(names: Ints, times_ns: Ints, durations_ns: Ints) -> Ints | NoSteps:
    """The positions at which steps begin, and after them the position at which the last one ends.

    `names` are codes from 0, in the order of `times_ns`, at which the kernels were launched or began.
    """
    cycles = iter(sorted(_cycles(names), key=lambda cycle: len(cycle.anchors)))
    cycle = next(cycles, None)
    if cycle is None:
        return NoSteps("its kernels do not run in a sequence that repeats throughout")
    for finer in cycles:
        if finer.length * _LENGTH_FACTOR >= cycle.length:
            continue
        holds_layers = _holds_layers(names, finer)
        if not _nests(finer, cycle):  # the rarer anchor is chance, such as a kernel for one unusual batch size
            if not holds_layers:
                return NoSteps("its kernels repeat at two lengths, and neither is clearly the step")
        elif not holds_layers or not (_adds_little(names, durations_ns, finer) or _has_phases(names, finer, cycle)):
            break
        cycle = finer
    edges = _edges(names, times_ns, cycle)
    if len(edges) < 3:
        return NoSteps("it holds fewer than two whole repeats of its kernels")
    if _holds_layers(names, cycle):
        return edges
    doubt = f"{cycle.length:,} kernels repeat {len(edges) - 1:,} times and may be the layers of one step, since"
    if _is_framed(names, times_ns, cycle):
        return NoSteps(f"{doubt} other kernels run before or after them")
    if _usual(np.add.reduceat(durations_ns[: edges[-1]], edges[:-1]))[1].mean() < _USUAL_SHARE:
        return NoSteps(f"{doubt} their times differ widely")
    return edges


def _usual(sizes: Ints) -> tuple[int, Mask]:
    """The median, and which sizes are near it."""
    middle = int(np.partition(sizes, len(sizes) // 2)[len(sizes) // 2])
    return middle, (sizes * _LENGTH_FACTOR >= middle) & (sizes <= middle * _LENGTH_FACTOR)


def _cycles(names: Ints) -> Iterator[_Cycle]:
    counts = np.bincount(names)
    in_order, ends = order_by(names), np.cumsum(counts)
    codes = np.flatnonzero(counts > 1)
    first, last = in_order[ends[codes] - counts[codes]], in_order[ends[codes] - 1]
    # Up to a step may lie before the first run and after the last. The steps must be most of the capture.
    covers = (last - first) * counts[codes] / (counts[codes] - 1) >= _USUAL_SHARE * len(names)
    codes, first = codes[covers], first[covers]
    codes = codes[np.lexsort((first, counts[codes]))]
    # A few names of each count will do, since the names that run once a step are all alike.
    place = np.arange(len(codes)) - np.searchsorted(counts[codes], counts[codes])
    runs = [in_order[ends[code] - counts[code] : ends[code]] for code in codes[place < _NAMES_PER_COUNT].tolist()]
    for positions in runs:
        # Where no kernel runs just once in a step, every second or third run of the rarest may be an anchor.
        strides = range(1, min(_MOST_RUNS_PER_STEP, len(positions) // 2) + 1) if len(positions) == len(runs[0]) else [1]
        tried = (_cycle(names, positions[::stride], exact=stride > 1) for stride in strides)
        yield from islice(filter(None, tried), 1)
        if 2 < len(bursts := _burst_starts(positions)) <= len(positions) // 2:
            yield from filter(None, [_cycle(names, bursts, exact=False)])


def _burst_starts(positions: Ints) -> Ints:
    """An optimizer runs one kernel many times in a row, once in each step."""
    gaps = np.diff(positions)
    return positions.compress(np.append(True, 2 * gaps > gaps.max()))


def _cycle(names: Ints, anchors: Ints, exact: bool) -> _Cycle | None:
    lengths = np.diff(anchors)
    length, is_usual = _usual(lengths)
    if is_usual.mean() < _USUAL_SHARE or lengths[is_usual].sum() + length < _USUAL_SHARE * len(names):
        return None
    if len(anchors) == 2:  # there is one whole stretch, so compare what lies around it with it
        alike = float((names[length:] == names[:-length]).mean())
    else:
        chosen = range(1, len(lengths), len(lengths) // _MOST_COMPARED + 1)
        # Prefill and decode may alternate, so a stretch need only be like one of the last few.
        earlier = (range(max(at - _MOST_KINDS, 0), at) for at in chosen)
        best = [
            max(_likeness(names, anchors, at, other) for other in others)
            for at, others in zip(chosen, earlier, strict=True)
        ]
        alike = float(median(np.array(best)))
    if alike < (0.95 if exact or len(anchors) == 2 else _USUAL_SHARE):
        return None
    return _Cycle(anchors, length, int(anchors[:-1][lengths == length][-1]))


def _likeness(names: Ints, anchors: Ints, one: int, other: int) -> float:
    """How alike two stretches are. They are laid together at either end, so that an added kernel shifts nothing."""
    first, second = (names[anchors[at] : anchors[at + 1]] for at in (one, other))
    size = min(len(first), len(second))
    same = (first[:size] == second[:size]) | (first[-size:] == second[-size:])
    return np.count_nonzero(same) / max(len(first), len(second))


def _holds_layers(names: Ints, cycle: _Cycle) -> bool:
    return cycle.length >= _RUNS_PER_NAME_IN_A_MODEL * len(distinct(names[cycle.sample :][: cycle.length]))


def _nests(fine: _Cycle, coarse: _Cycle) -> bool:
    """Whether each long stretch holds the same number of short ones, as a step does layers."""
    counts = np.diff(np.searchsorted(fine.anchors, coarse.anchors))
    return bool(np.bincount(counts)[1:].max(initial=0) >= _USUAL_SHARE * np.count_nonzero(counts))


def _adds_little(names: Ints, durations_ns: Ints, cycle: _Cycle) -> bool:
    """Whether the kernels outside this cycle are mere housekeeping. Logging every tenth step does not make ten steps
    one, whereas an optimizer after every tenth micro-batch does."""
    is_extra = ~np.isin(names, names[cycle.sample :][: cycle.length])
    return bool(durations_ns[is_extra].sum() < _HOUSEKEEPING_SHARE * durations_ns.sum())


def _has_phases(names: Ints, fine: _Cycle, coarse: _Cycle) -> bool:
    """Whether some short stretch runs other kernels in place of the usual ones, as a prefill does among decodes."""
    usual = set(names[fine.sample :][: fine.length].tolist())
    first, last = np.searchsorted(fine.anchors, [coarse.sample, coarse.sample + coarse.length]).tolist()
    stretches = (set(names[start:end].tolist()) for start, end in pairwise(fine.anchors[max(first - 1, 0) : last + 1]))
    return any(stretch - usual and usual - stretch for stretch in stretches)


def _is_framed(names: Ints, times_ns: Ints, cycle: _Cycle) -> bool:
    """Whether kernels that are no part of the repeats follow them, or come before them with no time for a warm-up."""
    # The last layers may hold the anchor too, so look for newcomers from a little before its last run.
    first, last = cycle.anchors[0], cycle.anchors[2:][-3:][0] if len(cycle.anchors) > 2 else cycle.anchors[-1]
    is_foreign = ~np.isin(names, names[first:last])
    is_warm_up = times_ns[first] - times_ns[0] > 2 * median(np.diff(times_ns[cycle.anchors]))
    return bool(is_foreign[last:].any() or (is_foreign[:first].any() and not is_warm_up))


def _edges(names: Ints, times_ns: Ints, cycle: _Cycle) -> Ints:
    anchors, length = cycle.anchors, cycle.length
    head, tail = int(anchors[0]), len(names) - int(anchors[-1])
    if (head + tail) % length == 0:  # a whole number of steps: the capture began where a step does
        offset = -head % length
    else:  # a step begins after the longest pause
        whole = anchors[:-1][np.diff(anchors) == length][-_MOST_COMPARED:]
        pauses = np.diff(times_ns[whole[:, None] + np.arange(length + 1)])
        offset = (int(np.sort(pauses, axis=0)[len(pauses) // 2].argmax()) + 1) % length
    # Count from the nearer anchor, since steps may differ in length.
    inner = anchors[:-1] + offset if 2 * offset <= length else anchors[1:] - (length - offset)
    inner = distinct(inner[(inner >= anchors[:-1]) & (inner <= anchors[1:])])
    usual = np.roll(names[cycle.sample :][:length], -offset)
    edges = inner.tolist()
    # A step at either end has no anchor beyond it. It reaches to the edge, or has the usual length.
    edges[:0] = [at for at in (0, edges[0] - length) if _could_be_step(names, at, edges[0], usual)][:1]
    while end := [at for at in (len(names), edges[-1] + length) if _could_be_step(names, edges[-1], at, usual)]:
        edges.append(end[0])
    return np.array(edges, np.int64)


def _could_be_step(names: Ints, start: int, end: int, usual: Ints) -> bool:
    """A stretch at the edge of the capture is a whole step if it begins and ends as steps do."""
    if start < 0 or end > len(names) or not len(usual) / _LENGTH_FACTOR <= end - start <= len(usual) * _LENGTH_FACTOR:
        return False
    size, stretch = min(_EDGE_KERNELS, end - start, len(usual)), names[start:end]
    if len(stretch) == len(usual) and (stretch == usual).mean() >= _USUAL_SHARE:
        return True
    return bool((stretch[:size] == usual[:size]).all() and (stretch[-size:] == usual[-size:]).all())
