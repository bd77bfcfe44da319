import numpy as np

from msprof_py.arrays import NULL, Frame, group_by
from msprof_py.calculators.common.work import WORK_TABLES, DeviceWork, window_at, work_by_device
from msprof_py.stages import Calculator
from msprof_py.store.schema import analysed, common
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer


class StepWindows(Calculator):
    """Chooses each device's steps: framework marks on the device, else graph iterations, else host marks, else one."""

    reads = (*WORK_TABLES, analysed.iterations, common.host_steps)
    writes = (analysed.steps,)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        iterations = view.columns(analysed.iterations)
        host_steps = view.columns(common.host_steps)
        for work in work_by_device(view):
            marked = iterations.take(iterations.device_id == work.device_id)
            if (is_framework := marked.kind == "framework").any():
                marked = marked.take(is_framework)
            steps = marked.only("model_id", "index_id", "start_ns", "end_ns")
            if not steps.length:
                steps = _from_host_marks(work, host_steps, out)
            if not steps.length:
                steps = _whole_run(work)
            steps = steps.take(np.argsort(steps.start_ns, kind="stable"))
            out.write(analysed.steps, device_id=work.device_id, **steps, **_periods(work, steps))


def _periods(work: DeviceWork, steps: Frame) -> Frame:
    """A step is done when the host has left it and the device has finished its work. The next one begins there."""
    if "host_start_ns" in steps:
        order, done = np.argsort(steps.host_start_ns, kind="stable"), np.maximum(steps.end_ns, steps.host_end_ns)
        first = _first_period_start(work, steps.take(order[:1]))
    else:
        order, done, first = np.argsort(steps.end_ns, kind="stable"), steps.end_ns, steps.start_ns.min()
    edges = np.maximum.accumulate(np.append(first, done[order]))
    place = np.argsort(order)
    return Frame(period_start_ns=edges[place], period_ns=np.diff(edges)[place])


def _first_period_start(work: DeviceWork, step: Frame) -> int:
    """Where the host runs ahead, the device is still busy with earlier work when the host begins the first step."""
    tasks = work.bounding()
    is_earlier = (tasks.request_ns < step.host_start_ns) & (tasks.start_ns < step.end_ns)
    is_earlier &= (tasks.request_ns != NULL) | (tasks.start_ns < step.start_ns)
    busy_until = tasks.end_ns[is_earlier].max(initial=0) if work.device_id != common.HOST_DEVICE else 0
    return int(max(min(step.host_start_ns[0], step.start_ns[0]), min(busy_until, step.end_ns[0])))


def _from_host_marks(work: DeviceWork, marks: Frame, out: Writer) -> Frame:
    if work.device_id == common.HOST_DEVICE:
        windows = marks.only("start_ns", "end_ns")
    else:
        launched = work.bounding()
        mark = np.where(launched.request_ns == NULL, NULL, window_at(marks.start_ns, marks.end_ns, launched.request_ns))
        launched, mark = launched.take(mark != NULL), mark[mark != NULL]
        groups = group_by(mark)
        message = f"These steps launched nothing on device {work.device_id}, so they have no window there."
        out.inform("empty_step", "host_steps", marks.length - len(groups.first), message)
        marks = marks.take(mark[groups.first])
        windows = Frame(start_ns=groups.min(launched.start_ns), end_ns=groups.max(launched.end_ns))
    model_id = np.full(marks.length, common.NO_MODEL)
    return Frame(
        windows, model_id=model_id, index_id=marks.index_id, host_start_ns=marks.start_ns, host_end_ns=marks.end_ns
    )


def _whole_run(work: DeviceWork) -> Frame:
    bounds = work.bounding()
    if not bounds.length:
        bounds = work.tasks
    return Frame(
        model_id=np.array([common.NO_MODEL]),
        index_id=np.array([0]),
        start_ns=bounds.start_ns.min(keepdims=True),
        end_ns=bounds.end_ns.max(keepdims=True),
    )
