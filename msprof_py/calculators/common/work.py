"""What each device did, as the shared calculators see it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, Mask, distinct, find, neighbours, pick, run_starts
from msprof_py.arrays.intervals import Intervals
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


def work_by_device(view: ViewModel, keep: Callable[[DeviceWork], Frame] | None = None) -> Iterator[DeviceWork]:
    """Each device's work. A capture with no device work is analysed as one device, the host, with spans as its tasks.

    All columns of ten million tasks take 500 MB. To save that, `keep` turns each window of `work_in_windows` into the
    rows and columns of its tasks that the caller needs.
    """
    parts: dict[int, list[DeviceWork]] = defaultdict(list)
    for work in work_in_windows(view):
        parts[work.device_id].append(replace(work, tasks=keep(work)) if keep else work)
    for device_id in sorted(parts):
        own = parts.pop(device_id)
        yield DeviceWork(device_id, *map(_joined, ([work.tasks for work in own], [work.ops for work in own])))


def _joined(frames: list[Frame]) -> Frame:
    is_one_column = all("launch_ns" in frame and frame.launch_ns is frame.get("request_ns") for frame in frames)
    for frame in frames if is_one_column else ():
        del frame["request_ns"]
    whole = Frame.concatenate(frames) if len(frames) > 1 else frames[0]
    return Frame(whole, request_ns=whole.launch_ns) if is_one_column else whole


def work_in_windows(view: ViewModel) -> Iterator[DeviceWork]:
    """The same work in pieces of bounded size, each of one device. Every task and every op is in one piece."""
    names = ("id", "device_id", "name", "op_type", "model_id", "start_ns", "end_ns", "span_id")
    ops, caused = view.columns(common.communication_ops, *names), _caused_spans(view)
    ops.update(_launch_times(view, ops.span_id, caused))
    for tasks in _task_blocks(view):
        task_device = tasks.pop("device_id")
        for device_id in distinct(np.append(task_device[run_starts(task_device)], ops.device_id)).tolist():
            is_own = task_device == device_id
            own = Frame(tasks) if is_own.all() else tasks.take(is_own)
            if "span_id" in own:
                own.update(_launch_times(view, own.span_id, caused))
            else:
                own.update(span_id=own.id, launch_ns=own.start_ns, request_ns=own.start_ns)
            yield DeviceWork(device_id, own, ops.take(ops.device_id == device_id))
        ops = ops.take(slice(0))


def _task_blocks(view: ViewModel) -> Iterator[Frame]:
    operators = view.columns(common.operators, "id", "category", "bounds_run")
    category, bounds_run = _category_codes(operators.pop("category")), operators.bounds_run.astype(bool)
    for tasks in view.blocks(common.task_records, "id", "device_id", "start_ns", "end_ns", "operator_id", "span_id"):
        rows = find(operators.id, tasks.operator_id)
        yield Frame(tasks, category=category[rows], bounds_run=bounds_run[rows]) if tasks.length else _host_tasks(view)


def _caused_spans(view: ViewModel) -> Frame:
    causes = view.columns(common.span_causes)
    caused = view.lookup(common.span_records, causes.id, "thread_id", "start_ns", "end_ns")
    return Frame(caused, asked_ns=view.lookup(common.span_records, causes.cause_id, "start_ns").start_ns)


def _launch_times(view: ViewModel, span_id: Ints, caused: Frame) -> Frame:
    calls = view.lookup(common.span_records, span_id, "start_ns", *["thread_id"] * bool(caused.length))
    launch_ns = request_ns = calls.start_ns
    if caused.length:
        around, _ = neighbours([caused.thread_id], caused.start_ns, [calls.thread_id], launch_ns)
        is_inside = (around != NULL) & (launch_ns <= pick(caused.end_ns, around))
        request_ns = np.where(is_inside, pick(caused.asked_ns, around), launch_ns)
    return Frame(launch_ns=launch_ns, request_ns=request_ns)


def _category_codes(categories: Array) -> Array:
    codes = {name: code for code, name in enumerate(CATEGORIES)} | {None: CATEGORIES.index("other")}
    return np.fromiter(map(codes.__getitem__, categories.tolist()), np.int8, len(categories))


def _host_tasks(view: ViewModel) -> Frame:
    """They have no `span_id`, since nothing launched them."""
    spans = view.columns(common.span_records, "kind_id", "start_ns", "end_ns")
    kinds = view.columns(common.span_kinds, "id", "category")
    category = _category_codes(kinds.category)[find(kinds.id, spans.pop("kind_id"))]
    is_work = category != CATEGORIES.index("other")
    return Frame(
        spans,
        id=np.full(spans.length, NULL),
        device_id=np.full(spans.length, common.HOST_DEVICE),
        operator_id=np.full(spans.length, NULL),
        category=category,
        bounds_run=is_work | (not is_work.any()),
    )


def step_of(steps: Frame, work: Frame) -> Ints:
    """The row in one device's `steps` of each task or op: by its request under host marks, else by when it ran."""
    is_host_marked = (work.request_ns != NULL) & (steps.host_start_ns != NULL).any()
    step = np.full(len(is_host_marked), NULL)
    step[is_host_marked] = window_at(steps.host_start_ns, steps.host_end_ns, work.request_ns[is_host_marked])
    step[~is_host_marked] = window_at(steps.start_ns, steps.end_ns, work.start_ns[~is_host_marked])
    rows = np.flatnonzero(~is_host_marked & (step == NULL))
    step[rows] = window_at(steps.start_ns, steps.end_ns, np.maximum(work.end_ns[rows] - 1, work.start_ns[rows]))
    return step


def window_at(start: Ints, end: Ints, time: Ints) -> Ints:
    """The latest window [start, end) that holds each time; failing that, the earlier one that reaches furthest."""
    order = np.argsort(start, kind="stable")
    latest = np.searchsorted(start[order], time, "right") - 1
    reach = np.maximum.accumulate(end[order])
    furthest = order[np.maximum.accumulate(np.where(end[order] == reach, np.arange(len(order)), 0))]
    candidate, fallback = pick(order, latest), pick(furthest, latest)
    return np.where(time < pick(end, candidate), candidate, np.where(time < pick(end, fallback), fallback, NULL))
