"""Lost kernels and absurd durations, and the steps that they spoil."""

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, distinct, encode, find, group_by, nearest, neighbours, pick
from msprof_py.calculators.checks.lost_kernels import every_launch_ran, launch_calls
from msprof_py.calculators.checks.missing_rows import after_missing_steps, less_than_reported
from msprof_py.calculators.checks.overruns import overrunning
from msprof_py.calculators.common.work import window_at
from msprof_py.stages import Calculator
from msprof_py.store.schema import analysed, ascend, checks, common, reported
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer
from msprof_py.units import duration, shortened

_TOLERATED_SHARE = 0.01
"""A few launches run nothing in any capture, such as those of an empty grid."""
_FOREVER = 2**62


class Damage(Calculator):
    reads = (
        *(common.capture, common.task_records, common.operators, common.communication_ops, common.communication_tasks),
        *(common.span_records, common.span_kinds, analysed.steps, ascend.host_tasks),
        *(analysed.step_breakdown, reported.reported_steps),
    )
    writes = (checks.damaged_steps,)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        steps, operators = (
            view.columns(analysed.steps),
            view.columns(common.operators, "id", "name", "category", "task_type"),
        )
        found = {
            **_lost_kernels(operators, steps, view, out),
            "overrunning_task": _overruns(_work(operators, view), operators, steps, out),
            "missing_records": _cut_short(_last_tasks(view), steps, bool(view.column(common.capture, "partial").any())),
            "less_than_reported": less_than_reported(steps, view, out),
            "missing_steps": after_missing_steps(steps, out),
        }
        for code, counts in found.items():
            ids = steps.only("device_id", "model_id", "index_id").take(counts > 0)
            out.write(checks.damaged_steps, **ids, code=code, count=counts[counts > 0])


def _work(operators: Frame, view: ViewModel) -> Frame:
    """The kernels and copies that should run one at a time on their stream."""
    # Communication tasks that are no kernels are parts of an op, even where the source does not say of which.
    is_kernel = (operators.category == "communication") & (operators.task_type == "kernel")
    is_work, parts = np.isin(operators.category, ("compute", "memory")) | is_kernel, []
    names = ("id", "device_id", "stream_id", "context_id", "start_ns", "end_ns", "operator_id", "span_id")
    for tasks in view.blocks(common.task_records, *names):
        tasks["operator"] = find(operators.id, tasks.pop("operator_id"))
        # The parts of an Ascend collective or FFTS+ task run side by side under one stream id.
        in_ops = view.among(common.communication_tasks, "id", tasks.id).column(common.communication_tasks, "id")
        is_whole = (tasks.pop("context_id") == NULL) & (find(in_ops, tasks.pop("id")) == NULL)
        parts.append(tasks.take(is_work[tasks.operator] & is_whole))
    return Frame.concatenate(parts)


def _last_tasks(view: ViewModel) -> Frame:
    """Each device's last end in each window of tasks."""
    parts = []
    for tasks in view.blocks(common.task_records, "device_id", "end_ns"):
        devices = group_by(tasks.device_id)
        parts.append(Frame(device_id=tasks.device_id[devices.first], end_ns=devices.max(tasks.end_ns)))
    return Frame.concatenate(parts)


def _lost_kernels(operators: Frame, steps: Frame, view: ViewModel, out: Writer) -> dict[str, Ints]:
    if every_launch_ran(view):
        return {}
    tasks, is_compute = (
        view.columns(common.task_records, "device_id", "start_ns", "span_id"),
        operators.category == "compute",
    )
    tasks["is_compute"] = view.mapped(
        common.task_records, "operator_id", lambda ids: is_compute[find(operators.id, ids)]
    )
    calls = launch_calls(tasks, view)
    lost, ran = calls.take(calls.task == NULL), calls.take(calls.task != NULL)
    if not lost.length:
        return {}
    # Kernels that name no launch may well be those of these calls: then links were lost, and no work.
    unlinked = np.count_nonzero(tasks.is_compute & (tasks.span_id == NULL) & (tasks.start_ns > lost.start_ns.min()))
    if unlinked >= lost.length:
        return {}
    # A raw Ascend dump also logs what was queued, and its own calculator has counted the loss from that.
    code = "launch_without_run" if view.length(ascend.host_tasks) else "launch_without_kernel"
    counts = _lost_by_step(lost, ran, tasks, steps)
    if code == "launch_without_kernel":
        message = f"{lost.length:,} of {calls.length:,} launches have no kernel in the capture, "
        message += "so the device looks idler than it was." if tasks.length else "which has no device work at all."
        note = out.warn if counts.any() or lost.length > _TOLERATED_SHARE * calls.length else out.inform
        note(code, "spans", lost.length, message)
    return {code: counts}


def _lost_by_step(lost: Frame, ran: Frame, tasks: Frame, steps: Frame) -> Ints:
    """A lost kernel is taken to be of the device on which its thread's nearest launch ran."""
    near = nearest([ran.thread_id], ran.start_ns, ran.end_ns, [lost.thread_id], lost.start_ns)
    ran["device_id"] = tasks.device_id[ran.task]
    device, counts = pick(ran.device_id, near), np.zeros(steps.length, np.int64)
    for device_id in distinct(steps.device_id).tolist():
        rows = np.flatnonzero(steps.device_id == device_id)
        own, launched = steps.take(rows), ran.take(ran.device_id == device_id)
        times = lost.start_ns[(device == device_id) | (near == NULL)]
        if (own.host_start_ns != NULL).any():
            missing, present = (_count_by_host(own, chosen) for chosen in (times, launched.start_ns))
        else:
            missing = _count_by_device(own, times, launched, tasks)
            present = _count(window_at(own.start_ns, own.end_ns, tasks.start_ns[launched.task]), own)
        counts[rows] = np.where(missing > _TOLERATED_SHARE * (missing + present), missing, 0)
    return counts


def _count_by_host(steps: Frame, times: Ints) -> Ints:
    """A step that lost all its kernels has no row, and its time goes to the period of the next."""
    marked = window_at(steps.host_start_ns, steps.host_end_ns, times)
    by_period = window_at(steps.period_start_ns, steps.period_start_ns + steps.period_ns, times)
    return _count(np.where(marked == NULL, by_period, marked), steps)


def _count_by_device(steps: Frame, times: Ints, ran: Frame, tasks: Frame) -> Ints:
    """A lost kernel ran between those launched before and after it, so it counts for each step in between."""
    before, after = neighbours([np.zeros(ran.length, np.int64)], ran.start_ns, [np.zeros(len(times), np.int64)], times)
    earliest = np.maximum(times, pick(tasks.start_ns[ran.task], before))
    latest = np.maximum(earliest, pick(tasks.start_ns[ran.task], after, _FOREVER))
    begun = np.searchsorted(np.sort(earliest), steps.end_ns, "right")
    return begun - np.searchsorted(np.sort(latest), steps.start_ns, "left")


def _count(step: Ints, steps: Frame) -> Ints:
    return np.bincount(step[step != NULL], minlength=steps.length)


def _overruns(tasks: Frame, operators: Frame, steps: Frame, out: Writer) -> Ints:
    wild = tasks.take(overrunning(tasks, lambda: encode(operators.name)[tasks.operator]))
    counts = np.zeros(steps.length, np.int64)
    for task in wild.rows():
        counts += (steps.device_id == task.device_id) & (steps.start_ns < task.end_ns) & (steps.end_ns > task.start_ns)
    if wild.length:
        worst = int((wild.end_ns - wild.start_ns).argmax())
        message = (
            "These tasks last beyond later tasks on their stream, so their ends are probably wrong, and so is every "
            f"total that includes them. The longest is {shortened(operators.name[wild.operator[worst]])!r} on stream "
            f"{wild.stream_id[worst]} of device {wild.device_id[worst]}, with "
            f"{duration(int(wild.end_ns[worst] - wild.start_ns[worst]))}."
        )
        out.warn("overrunning_task", "tasks", wild.length, message)
    return counts


def _cut_short(tasks: Frame, steps: Frame, is_partial: bool) -> Ints:
    """The steps from the last task on, where the capture was cut short or the marks go on after the tasks."""
    counts = np.zeros(steps.length, np.int64)
    for device_id in distinct(steps.device_id).tolist():
        own, ends = steps.device_id == device_id, tasks.end_ns[tasks.device_id == device_id]
        if len(ends) and (is_partial or (steps.start_ns[own] > ends.max()).any()):
            counts[own & (steps.end_ns >= min(ends.max(), steps.end_ns[own].max()))] = 1
    return counts
