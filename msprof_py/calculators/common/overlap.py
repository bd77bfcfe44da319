from itertools import chain
from typing import NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, distinct, find, pick
from msprof_py.arrays.intervals import Intervals, covered, margins, merge, subtract
from msprof_py.calculators.common.work import WORK_TABLES, DeviceWork, step_of, work_by_device
from msprof_py.stages import Calculator
from msprof_py.store.schema import analysed, common
from msprof_py.store.view_model import ViewModel, windows
from msprof_py.store.writer import Writer


class Lanes(NamedTuple):
    """One device's time, as unions."""

    compute: Intervals
    communication: Intervals
    busy: Intervals
    copying: Intervals
    waiting_for_launch: Intervals

    @staticmethod
    def of(work: DeviceWork) -> "Lanes":
        compute, communication = merge(work.intervals("compute")), merge(Intervals(work.ops.start_ns, work.ops.end_ns))
        busy = merge(compute, communication)
        copying = subtract(merge(work.intervals("memory")), busy)
        return Lanes(compute, communication, busy, copying, _waiting_for_launch(work, busy))

    def breakdown(self, start: Ints, end: Ints) -> Frame:
        compute, communication, busy, copying, waiting = (covered(lane, start, end) for lane in self)
        return Frame(
            start_ns=start,
            end_ns=end,
            span_ns=end - start,
            compute_ns=compute,
            communication_ns=communication,
            overlap_ns=compute + communication - busy,
            exposed_communication_ns=busy - compute,
            free_ns=end - start - busy,
            margin_ns=margins(self.busy, start, end),
            memory_ns=copying,
            launch_wait_ns=waiting,
        )


class ParallelOverlap(Calculator):
    """Merges all compute intervals of a device, and measures ops, steps and the run against that union."""

    reads = (*WORK_TABLES, analysed.steps)
    writes = (
        *(analysed.operator_overlap, analysed.computation_time),
        *(analysed.run_breakdown, analysed.step_breakdown, analysed.period_breakdown),
    )

    def calculate(self, view: ViewModel, out: Writer) -> None:
        all_steps = view.columns(analysed.steps)
        has_communication = False
        for work in work_by_device(view, _needed_tasks):
            lanes = Lanes.of(work)
            bounds = [(work.tasks, work.tasks.bounds_run), (work.ops, np.ones(work.ops.length, bool))]
            is_idle_host = work.device_id == common.HOST_DEVICE and not len(lanes.busy.start)
            if is_idle_host or not any(counts.any() for _, counts in bounds):
                continue
            has_communication |= work.ops.length > 0
            steps = all_steps.take(all_steps.device_id == work.device_id)
            if work.device_id == common.HOST_DEVICE:  # there a step is itself time that the program ran
                bounds.append((steps, np.ones(steps.length, bool)))
            start = min(rows.start_ns[counts].min() for rows, counts in bounds if counts.any())
            end = max(rows.end_ns[counts].max() for rows, counts in bounds if counts.any())
            run = lanes.breakdown(np.array([start]), np.array([end]))
            out.write(analysed.run_breakdown, device_id=work.device_id, **run)
            _write_steps(lanes, steps, out)
            _write_ops(work, lanes, steps, out)
        message = "The capture holds no communication, so HcclOperatorOverlap is empty."
        out.inform("no_communication", "communication_ops", not has_communication, message)


def _needed_tasks(work: DeviceWork) -> Frame:
    """Compute and copies, and the first and the last of the tasks that bound the run."""
    tasks, is_needed = work.tasks, work.is_of("compute") | work.is_of("memory")
    if len(bounding := np.flatnonzero(tasks.bounds_run)):
        is_needed[bounding[[tasks.start_ns[bounding].argmin(), tasks.end_ns[bounding].argmax()]]] = True
    return tasks.only("start_ns", "end_ns", "launch_ns", "category", "bounds_run").take(is_needed)


def _write_steps(lanes: Lanes, steps: Frame, out: Writer) -> None:
    ids = steps.only("device_id", "model_id", "index_id")
    figures = lanes.breakdown(steps.start_ns, steps.end_ns)
    shared = figures.span_ns.sum() - merge(Intervals(steps.start_ns, steps.end_ns)).total
    message = "Step windows overlap by this many nanoseconds, which count for each step but once for the run."
    out.inform("steps_overlap", "steps", shared, message)
    out.write(analysed.step_breakdown, **ids, **figures)
    periods = lanes.breakdown(steps.period_start_ns, steps.period_start_ns + steps.period_ns)
    out.write(analysed.period_breakdown, **ids, **periods)
    out.write(analysed.computation_time, **ids, step_time=figures.span_ns, computation_time=figures.compute_ns)


def _write_ops(work: DeviceWork, lanes: Lanes, steps: Frame, out: Writer) -> None:
    ops = work.ops.take(np.argsort(work.ops.start_ns, kind="stable"))
    step = step_of(steps, ops)
    for model_id in {*distinct(ops.model_id)} & {*steps.model_id}:  # graphs may run at the same time
        own_steps, own_ops = np.flatnonzero(steps.model_id == model_id), ops.model_id == model_id
        step[own_ops] = pick(own_steps, step_of(steps.take(own_steps), ops.take(own_ops)))
    model_id = np.where(step != NULL, pick(steps.model_id, step), ops.model_id)
    out.write(
        analysed.operator_overlap,
        model_id=np.where(model_id == NULL, common.NO_MODEL, model_id),
        index_id=pick(steps.index_id, step),
        op_name=ops.name,
        op_type=ops.op_type,
        start_time=ops.start_ns,
        end_time=ops.end_ns,
        overlap_time=covered(lanes.compute, ops.start_ns, ops.end_ns),
        device_id=work.device_id,
        op_id=ops.id,
    )
    message = "These communication ops lie outside every step. They count for the run alone."
    out.inform("op_outside_steps", "HcclOperatorOverlap", np.count_nonzero(step == NULL), message)


def _waiting_for_launch(work: DeviceWork, busy: Intervals) -> Intervals:
    """The part of each gap that passed before the host began to launch the work that ended the gap."""
    if work.device_id == common.HOST_DEVICE:
        return Intervals(busy.start[:0], busy.end[:0])
    launch_ns, is_compute = np.full(len(busy.start) + 1, NULL), work.is_of("compute")
    enders = (work.tasks.take(rows).take(is_compute[rows]) for rows in reversed(windows(len(is_compute))))
    for rows in chain([work.ops], enders):  # backwards, so that the first of those that start together has the say
        launch_ns[find(busy.start, rows.start_ns)[::-1]] = rows.launch_ns[::-1]
    gaps = np.flatnonzero(launch_ns[1:-1] > busy.end[:-1])
    return Intervals(busy.end[gaps], np.minimum(launch_ns[gaps + 1], busy.start[gaps + 1]))
