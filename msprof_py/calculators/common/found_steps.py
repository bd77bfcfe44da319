"""Steps for a device that has no marks, from the repetition of its kernels."""

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, distinct, encode, find, median, run_starts
from msprof_py.calculators.common.repetition import NoSteps, find_steps
from msprof_py.calculators.common.work import DeviceWork
from msprof_py.store.schema import common
from msprof_py.store.view_model import ViewModel

_LINKED_SHARE = 0.5


def repeating_windows(work: DeviceWork, view: ViewModel) -> tuple[Frame, bool] | NoSteps:
    """Frames of index_id, start_ns and end_ns, and whether those are times of the host rather than of the device."""
    table, kind_id = common.operators, work.tasks.operator_id
    if work.device_id == common.HOST_DEVICE:
        table, kind_id = common.span_kinds, view.column(common.span_records, "kind_id")
    if len(kind_id) != len(work.tasks.start_ns):
        return NoSteps("it ran no kernels")
    kinds = view.columns(table, "id", "name")
    tasks = Frame(work.tasks.only("start_ns", "end_ns", "request_ns", "span_id"), kind_id=kind_id)
    tasks = tasks.take(work.is_of("compute") | work.is_of("memory"))
    if not tasks.length:
        return NoSteps("it ran no kernels")
    tasks["name"] = encode(kinds.name)[find(kinds.id, tasks.kind_id)]
    tasks = tasks.take(np.argsort(tasks.start_ns, kind="stable"))
    if _follow_launches(tasks):
        launched = tasks.take(tasks.request_ns != NULL)
        launched = launched.take(np.argsort(launched.request_ns, kind="stable"))
        edges = find_steps(launched.name, _pauses(launched), launched.end_ns - launched.start_ns)
        if isinstance(edges, NoSteps):
            return edges
        if run_starts(launched.request_ns)[edges[:-1]].all():  # else one graph holds several steps
            # The host's time before a step's first launch, such as loading its data, belongs to that step.
            ends = launched.request_ns[edges[1:] - 1] + 1
            lead_ns = int(median(launched.request_ns[edges[1:-1]] - ends[:-1]))
            first = max(launched.request_ns[0] - lead_ns, view.column(common.span_records, "start_ns").min())
            first = launched.request_ns[edges[0] - 1] + 1 if edges[0] else first
            return _numbered(np.append(first, ends[:-1]), ends), True
    edges = find_steps(tasks.name, _pauses(tasks), tasks.end_ns - tasks.start_ns)
    if isinstance(edges, NoSteps):
        return edges
    return _numbered(tasks.start_ns[edges[:-1]], np.maximum.reduceat(tasks.end_ns[: edges[-1]], edges[:-1])), False


def _follow_launches(tasks: Frame) -> bool:
    """The order of launches is steadier than that in which several streams run. But an Ascend graph's kernels were
    launched once, when it was loaded, and come back at each run."""
    span_id = tasks.span_id[tasks.span_id != NULL]
    returns = int(np.count_nonzero(run_starts(span_id))) - len(distinct(span_id))
    return len(span_id) >= _LINKED_SHARE * tasks.length and returns < len(span_id) / 4


def _pauses(tasks: Frame) -> Ints:
    """A clock that counts the time in which the device is idle, and the time between launches."""
    idle = np.maximum(tasks.start_ns[1:] - np.maximum.accumulate(tasks.end_ns)[:-1], 0)
    between_launches = np.maximum(np.diff(tasks.request_ns), 0) * (tasks.request_ns != NULL).all()
    return np.append(0, np.cumsum(idle + between_launches))


def _numbered(start_ns: Ints, end_ns: Ints) -> Frame:
    return Frame(index_id=np.arange(1, len(start_ns) + 1), start_ns=start_ns, end_ns=end_ns)
