"""Tasks whose duration cannot be true."""

from collections.abc import Callable

import numpy as np

from msprof_py.arrays import Frame, Ints, group_by, order_by, run_starts

_TIMES_AS_LONG = 10
_OVERRUN_SHARE = 0.01
_SUCCESSORS = 3
_MOST_SUSPECTS = 1000


def overrunning(tasks: Frame, names: Callable[[], Ints]) -> Ints:
    """Rows of the kernels and copies that outlast later ones on their stream, which runs one at a time.

    Some overlap is real: a kernel may start early, and profilers put the branches of a graph on one stream. So the
    overrun must matter to the run, and the task must take far longer than its operator does otherwise.
    `names` gives a code for the name of each task. It is slow, and called only if there is a suspect.
    """
    order = order_by(tasks.device_id, tasks.stream_id, then=tasks.start_ns)
    start, end = tasks.start_ns[order], tasks.end_ns[order]
    is_first = run_starts(tasks.device_id[order], tasks.stream_id[order])
    overrun = np.where(is_first[1:] | (end[1:] >= end[:-1]), 0, end[:-1] - start[1:])
    suspects = np.flatnonzero(overrun > _OVERRUN_SHARE * np.ptp(start)) if len(start) else overrun
    if not len(suspects):
        return suspects
    suspects = suspects[np.argsort(-overrun[suspects], kind="stable")[:_MOST_SUSPECTS]]
    stream, durations = np.cumsum(is_first), end - start
    operators = group_by(names()[order])
    sizes, by_duration = operators.sizes(), order_by(operators.of_row, then=durations)
    usual = durations[by_duration[np.cumsum(sizes) - sizes + (sizes - 1) // 2]]
    operator, later = operators.of_row[suspects], np.minimum(suspects + _SUCCESSORS, len(start) - 1)
    covers_several = (
        (later - suspects == _SUCCESSORS) & (stream[later] == stream[suspects]) & (end[later] < end[suspects])
    )
    is_wild = np.where(
        sizes[operator] > 1,
        durations[suspects] > _TIMES_AS_LONG * usual[operator],
        covers_several & (tasks.span_id[order[later]] != tasks.span_id[order[suspects]])
        | (durations[suspects] > _TIMES_AS_LONG * np.ptp(start)),
    )
    wild: Ints = order[suspects[is_wild]]
    return wild
