"""What each device did, as the shared calculators see it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, Mask, find, neighbours, pick, run_starts
from msprof_py.intervals import Intervals
from msprof_py.store.schema import common
from msprof_py.store.view_model import ViewModel

CATEGORIES = ("compute", "communication", "memory", "other", "envelope")
WORK_TABLES = (
    *(common.task_records, common.operators, common.communication_ops),
    *(common.span_records, common.span_kinds, common.span_causes),
)


@dataclass(frozen=True)
class DeviceWork:
    device_id: int
    tasks: Frame
    """id, start_ns, end_ns, span_id, launch_ns, request_ns, operator_id, category (see CATEGORIES), bounds_run.

    The request is when the program asked for the work: the launch, or under a task queue the enqueue behind it.
    """
    ops: Frame
    """The columns of `communication_ops` that overlap needs, launch_ns and request_ns."""

    def is_of(self, category: str) -> Mask:
        chosen: Mask = self.tasks.category == CATEGORIES.index(category)
        return chosen

    def intervals(self, category: str) -> Intervals:
        chosen = self.is_of(category)
        return Intervals(self.tasks.start_ns[chosen], self.tasks.end_ns[chosen])

    def bounding(self) -> Frame:
        """The work that a run or a step extends over."""
        names = ("start_ns", "end_ns", "request_ns")
        return Frame.concatenate([self.tasks.only(*names).take(self.tasks.bounds_run), self.ops.only(*names)])


def work_by_device(view: ViewModel) -> Iterator[DeviceWork]:
    """A capture with no device work is analysed as one device, the host, with its spans as the tasks."""
    tasks = view.columns(common.task_records, "id", "device_id", "start_ns", "end_ns", "operator_id", "span_id")
    ops = view.columns(
        common.communication_ops, "id", "device_id", "name", "op_type", "model_id", "start_ns", "end_ns", "span_id"
    )
    operators = view.columns(common.operators, "id", "category", "bounds_run")
    rows = find(operators.id, tasks.operator_id)
    tasks.update(category=_category_codes(operators.category)[rows], bounds_run=operators.bounds_run.astype(bool)[rows])
    span_id = np.append(tasks.span_id, ops.span_id)
    launch_ns = view.lookup(common.span_records, span_id, "start_ns").start_ns
    tasks["launch_ns"], ops["launch_ns"] = np.split(launch_ns, [tasks.length])
    tasks["request_ns"], ops["request_ns"] = np.split(_request_times(view, span_id, launch_ns), [tasks.length])
    if not tasks.length:
        tasks = _host_tasks(view)
    task_device = tasks.pop("device_id")
    for device_id in np.union1d(task_device[run_starts(task_device)], ops.device_id).tolist():
        is_own = task_device == device_id
        yield DeviceWork(device_id, tasks if is_own.all() else tasks.take(is_own), ops.take(ops.device_id == device_id))


def _request_times(view: ViewModel, span_id: Ints, launch_ns: Ints) -> Ints:
    causes = view.columns(common.span_causes)
    if not causes.length:
        return launch_ns
    caused = view.lookup(common.span_records, causes.id, "thread_id", "start_ns", "end_ns")
    thread_id = view.lookup(common.span_records, span_id, "thread_id").thread_id
    around, _ = neighbours([caused.thread_id], caused.start_ns, [thread_id], launch_ns)
    asked_ns = pick(view.lookup(common.span_records, causes.cause_id, "start_ns").start_ns, around)
    return np.where((around != NULL) & (launch_ns <= pick(caused.end_ns, around)), asked_ns, launch_ns)


def _category_codes(categories: Array) -> Array:
    return np.array([CATEGORIES.index(category or "other") for category in categories], np.int8)


def _host_tasks(view: ViewModel) -> Frame:
    spans = view.columns(common.span_records, "kind_id", "start_ns", "end_ns")
    kinds = view.columns(common.span_kinds, "id", "category")
    category = _category_codes(kinds.category)[find(kinds.id, spans.pop("kind_id"))]
    is_work = category != CATEGORIES.index("other")
    return Frame(
        spans,
        id=np.full(spans.length, NULL),
        device_id=np.full(spans.length, common.HOST_DEVICE),
        span_id=np.full(spans.length, NULL),
        launch_ns=spans.start_ns,
        request_ns=spans.start_ns,
        operator_id=np.full(spans.length, NULL),
        category=category,
        bounds_run=is_work | (not is_work.any()),
    )


def step_of(steps: Frame, work: Frame) -> Ints:
    """The row in one device's `steps` of each task or op: by its request under host marks, else by when it ran."""
    by_request = window_at(steps.host_start_ns, steps.host_end_ns, work.request_ns)
    by_start = window_at(steps.start_ns, steps.end_ns, work.start_ns)
    by_end = window_at(steps.start_ns, steps.end_ns, np.maximum(work.end_ns - 1, work.start_ns))
    is_host_marked = (work.request_ns != NULL) & (steps.host_start_ns != NULL).any()
    return np.where(is_host_marked, by_request, np.where(by_start != NULL, by_start, by_end))


def window_at(start: Ints, end: Ints, time: Ints) -> Ints:
    """The latest window [start, end) that holds each time; failing that, the earlier one that reaches furthest."""
    order = np.argsort(start, kind="stable")
    latest = np.searchsorted(start[order], time, "right") - 1
    reach = np.maximum.accumulate(end[order])
    furthest = order[np.maximum.accumulate(np.where(end[order] == reach, np.arange(len(order)), 0))]
    candidate, fallback = pick(order, latest), pick(furthest, latest)
    return np.where(time < pick(end, candidate), candidate, np.where(time < pick(end, fallback), fallback, NULL))
