"""Steps by a stopwatch."""

import numpy as np

from msprof_py.arrays import NULL, Frame, group_by
from msprof_py.calculators.common.work import CATEGORIES, DeviceWork
from msprof_py.store.schema import common, reported
from msprof_py.store.view_model import ViewModel

_QUEUED_NS = 10**6
"""An idle device starts a task far sooner than this after its launch."""
_FAR_LONGER = 3
_STAGING = 20
"""Before a copy from pageable memory starts, staging it may take up to this many times as long as the copy."""


def periods(work: DeviceWork, steps: Frame, view: ViewModel) -> Frame:
    """A step is done when the host has left it and the device has finished its work. The next one begins there."""
    if "host_start_ns" in steps:
        order, done = np.argsort(steps.host_start_ns, kind="stable"), np.maximum(steps.end_ns, steps.host_end_ns)
        first = _first_start(work, steps.take(order[:1]), view)
        # Work that far outlasts the next step, such as a task with a wrong duration, has held no later step up.
        own, following = order[:-1], order[1:]
        outlasts = done[own] - done[following] > _FAR_LONGER * (done - steps.host_start_ns)[following]
        done[own[outlasts]] = np.maximum(steps.host_end_ns[own], steps.start_ns[following])[outlasts]
    else:
        order, done = np.argsort(steps.end_ns, kind="stable"), steps.end_ns
        first = min(int(steps.start_ns.min()), _reported_start(work, steps.take(order[:1]), view))
    edges = np.maximum.accumulate(np.append(first, done[order]))
    place = np.argsort(order)
    return Frame(period_start_ns=edges[place], period_ns=np.diff(edges)[place])


def _reported_start(work: DeviceWork, step: Frame, view: ViewModel) -> int:
    """CSV files list no host calls, so only the vendor's totals tell how long the first step waited for its work."""
    start_ns, totals = int(step.start_ns[0]), view.columns(reported.reported_steps)
    totals = totals.take((totals.device_id == work.device_id) & (totals.index_id == step.index_id[0]))
    if not totals.length or not step.index_id[0] or view.length(common.span_records):
        return start_ns
    # Older releases leave the preparing out of the step's length, and newer ones count it in.
    return int(min(start_ns - max(totals.preparing_ns[0], 0), step.end_ns[0] - totals.span_ns[0]))


def _first_start(work: DeviceWork, step: Frame, view: ViewModel) -> int:
    """Where the host runs ahead, the device is still busy with earlier work when the host begins the first step."""
    host_start_ns, start_ns, end_ns = (int(step[name][0]) for name in ("host_start_ns", "start_ns", "end_ns"))
    tasks = work.tasks.take(work.tasks.bounds_run & ~work.is_of("other") & (work.tasks.start_ns < end_ns))
    is_own = tasks.request_ns >= host_start_ns
    if work.device_id == common.HOST_DEVICE or not is_own.any():
        return min(host_start_ns, start_ns)
    # A task with no launch in the capture is earlier work if it ran before the step's own tasks on its stream.
    streams = group_by(view.lookup(common.task_records, tasks.id, "stream_id").stream_id)
    own_from = streams.min(np.where(is_own, tasks.start_ns, end_ns))[streams.of_row]
    own_from[own_from == end_ns] = start_ns
    is_earlier = ~is_own & ((tasks.request_ns != NULL) | (tasks.start_ns < own_from))
    busy_until = int(tasks.end_ns[is_earlier].max(initial=0))
    # That work may be missing from the capture. Then it shows in how long the step's first task was queued.
    first = tasks.take(np.flatnonzero(is_own)[[tasks.start_ns[is_own].argmin()]])
    staging_ns = _STAGING * (first.end_ns - first.start_ns) * (first.category == CATEGORIES.index("memory"))
    if first.start_ns - view.lookup(common.span_records, first.span_id, "end_ns").end_ns > _QUEUED_NS + staging_ns:
        busy_until = max(busy_until, int(first.start_ns[0]))
    # A side stream may run ahead, as when it prefetches. But once the main stream computes, the step has begun.
    is_compute = is_own & (tasks.category == CATEGORIES.index("compute"))
    main = streams.sum((tasks.end_ns - tasks.start_ns) * is_compute).argmax()
    begun_ns = int(tasks.start_ns[is_compute & (streams.of_row == main)].min(initial=end_ns))
    return max(min(host_start_ns, start_ns), min(busy_until, begun_ns))
